"""The input of a batch submission: the request and its trigger."""

from collections.abc import Callable, Container, Iterable, Sequence, Set
from datetime import date, datetime
from typing import NamedTuple, Self

lazy from sqlalchemy import Connection

from orchestrator.model.errors import InvalidInputError
from orchestrator.model.schedules import BatchOrigin
lazy from orchestrator.model.batch import BatchContext


class ParameterOverride(NamedTuple):
    """A parameter value for one batch, as `--param` or a schedule gives it."""

    name: str
    value: str
    #: None if the value applies to every process.
    process: str | None = None

    @classmethod
    def from_qualified_name(cls, qualified_name: str, value: str) -> Self:
        """Return the override for `qualified_name`, which is NAME or PROCESS:NAME."""
        process, separator, name = qualified_name.rpartition(":")
        return cls(name, value, process if separator else None)

    @property
    def qualified_name(self) -> str:
        return self.name if self.process is None else f"{self.process}:{self.name}"


class BatchRequest(NamedTuple):
    """The options of a new batch."""

    #: May be None if the project has only one group.
    group: str | None = None
    #: Selectors, as for `--select`. If there are none, the whole group runs.
    selection: Sequence[str] = ()
    overrides: Sequence[ParameterOverride] = ()
    #: Defaults to the current date in the project's time zone.
    batch_date: date | None = None
    #: Skip the checks against the group's unfinished batches, and supersede those batches.
    abandon: bool = False
    #: The caller will not coordinate the batch, so a coordinator service must be running.
    detach: bool = False
    #: Incremental transfers discard what they have loaded, and start again.
    full_refresh: bool = False
    #: None for the project's setting.
    skip_unchanged: bool | None = None
    #: Selectors, as for `--exclude`.
    exclusion: Sequence[str] = ()
    #: The ids of the selected processes, once any state selectors have been resolved.
    process_ids: Set[int] | None = None

    @property
    def all_selectors(self) -> list[str]:
        return [*self.selection, *self.exclusion]


class BatchTrigger(NamedTuple):
    """The cause of a submission: a user, a schedule, a backfill or a follow-on request."""

    origin: BatchOrigin = BatchOrigin.MANUAL
    #: Defaults to the name of the operating system's user.
    submitted_by: str | None = None
    #: Called with the batch id in the transaction that creates the batch. It raises to prevent a
    #: second batch for the same trigger.
    record_trigger: Callable[[Connection, int], None] = lambda *_: None
    #: The schedule's due time. Defaults to the time of the submission.
    due_at: datetime | None = None
    #: For a follow-on, the context of the requesting batch, whose overrides it inherits.
    parent_context: BatchContext | None = None
    #: Whether to log an event that names the submitter.
    logs_submitter: bool = False
    #: For a backfill, the names of the processes whose code takes a watermark.
    watermark_users: Container[str] = ()


DEFAULT_REQUEST = BatchRequest()
MANUAL_TRIGGER = BatchTrigger()


def parse_overrides(texts: Iterable[str]) -> list[ParameterOverride]:
    """Return the overrides for `texts`, each of which is NAME=VALUE or PROCESS:NAME=VALUE."""
    overrides = []
    for text in texts:
        qualified_name, separator, value = text.partition("=")
        if not separator:
            raise InvalidInputError(f"Write --param {text} as NAME=VALUE or PROCESS:NAME=VALUE.")
        overrides.append(ParameterOverride.from_qualified_name(qualified_name, value))
    return overrides
