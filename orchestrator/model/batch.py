"""The identifier of a batch run, and a batch's configuration snapshot."""

from collections.abc import Collection, Mapping, Sequence

from orchestrator.model.names import DatabaseScopes
from orchestrator.model.parameters import BatchParameters
from orchestrator.model.process import RetryPolicy
from orchestrator.model.records import Record

#: The first words of the events that record a restart and a rewind. Reports find them by these.
RESTART_ACTION, REWIND_ACTION = "Restarted", "Rewound to"


class BatchRun(Record, frozen=True):
    """One run of a batch: from its start, or from a restart, to its next end."""

    batch_id: int
    run_number: int


class BatchContext(Record, frozen=True):
    """A batch's snapshot of the settings and the store, which later changes do not affect."""

    parameters: BatchParameters
    scopes: DatabaseScopes
    #: The connections on which other sessions may leave log entries for the batch's executions.
    logging_connections: Sequence[str]
    retry: RetryPolicy
    installation_id: str
    #: The ORCHESTRATOR_ENV under which the batch was submitted.
    environment: str | None
    #: The size of each pool, by name.
    pools: Mapping[str, int]
    #: The scheduled start, or else the actual one, in ISO 8601. A deadline is the first
    #: occurrence of its time of day after this.
    due_at: str
    selection: Sequence[str] = ()
    exclusion: Sequence[str] = ()
    #: A backfill neither reads nor advances watermarks, and has no deadlines or follow-ons.
    is_backfill: bool = False
    #: Incremental transfers discard what they have loaded, and start again.
    is_full_refresh: bool = False
    #: A job is skipped if its code, parameters and resources are as its last success left them.
    skips_unchanged: bool = False
    #: The number of consecutive follow-on requests that led to this batch.
    follow_on_depth: int = 0
    #: No execution with a lower id started after the batch did.
    first_execution_id: int = 0
    #: The process statuses reflect the executions of other batches up to this id.
    merged_execution_id: int = 0
    #: Digests of the addresses of connections and target groups. A handler whose settings give
    #: another digest rejects the execution.
    location_digests: Mapping[str, str] = {}
    #: The connections' digests with `${NAME}` expanded. None in a batch of format 0001.
    database_digests: Mapping[str, str] | None = None
    #: Digests of the project's Python files that the batch runs, by path.
    source_digests: Mapping[str, str] = {}
    #: The connections and targets from whose catalogs the batch's order was inferred.
    verified_catalogs: Collection[str] | None = None

    @property
    def is_partial(self) -> bool:
        """Whether selectors or exclusions chose the batch's processes."""
        return bool(self.selection or self.exclusion)
