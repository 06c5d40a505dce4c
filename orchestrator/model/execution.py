"""The records that a coordinator and a handler exchange about an execution."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import Enum, StrEnum, auto
from hashlib import sha256

from orchestrator.model.batch import BatchContext, BatchRun
from orchestrator.model.execution_errors import Failure

# The plugin interface documents this import path.
from orchestrator.model.execution_errors import ProcessFailed as ProcessFailed
from orchestrator.model.execution_log import Event
from orchestrator.model.maintenance import NO_MAINTENANCE, MaintenanceSpec
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Definition, WaitCondition
from orchestrator.model.records import Record
from orchestrator.model.recovery_token import RecoveryToken
from orchestrator.model.run_records import RunRecord, SkipSpec
from orchestrator.model.samples import Observation
from orchestrator.model.status import ExecutionStatus
from orchestrator.model.targets import Target, format_job_label

#: The largest execution or batch id. Users' procedures declare these as 32-bit integers.
MAX_ID = 2**31 - 1


class Effect(StrEnum):
    """What an execution has changed outside the orchestrator."""

    NOTHING = "Nothing"
    ROLLED_BACK = "RolledBack"
    PARTIAL = "Partial"
    UNKNOWN = "Unknown"
    COMPLETE = "Complete"


class ExecutionPurpose(Enum):
    """What a handler does with an execution. It is derived from the `ExecutionSpec`."""

    #: Run the process's work.
    RUN = auto()
    #: Evaluate the <WaitFor> conditions once, and continue if all of them are met.
    POLL = auto()
    #: List the members of the process's target group.
    LIST_TARGETS = auto()
    #: Resolve an in-doubt execution, and run no work.
    RECOVER = auto()


class InDoubtExecution(Record, frozen=True):
    """An execution that may have succeeded, with the results to keep if it did."""

    execution_id: int
    recovery_token: RecoveryToken
    properties: Mapping[str, str]
    watermark: str | None


class PollState(Record, frozen=True):
    """The state of a job's <WaitFor> conditions after a poll. Times are Unix timestamps."""

    started_at: float
    #: A description of the conditions that are not met. Empty once all are.
    pending_conditions: str
    #: By file pattern: a digest of the matching files, and when it was first seen.
    file_digests: Mapping[str, tuple[str, float]]


class ExecutionSpec(Record, frozen=True):
    """The input of one execution."""

    definition: Definition
    watermark: str | None
    log_level: int
    in_doubt_execution: InDoubtExecution | None
    target: Target | None = None
    #: The job's executions whose rows may be in its output table.
    earlier_execution_ids: Sequence[int] = ()
    poll_state: PollState | None = None
    maintenance: MaintenanceSpec = NO_MAINTENANCE
    #: None unless the job may be skipped as unchanged.
    skip: SkipSpec | None = None

    @property
    def purpose(self) -> ExecutionPurpose:
        if self.in_doubt_execution:
            return ExecutionPurpose.RECOVER
        return ExecutionPurpose.POLL if self.pending_waits else self.purpose_after_poll

    @property
    def purpose_after_poll(self) -> ExecutionPurpose:
        """The purpose with which a poll continues once all its conditions are met."""
        if self.definition.target_group and self.target is None:
            return ExecutionPurpose.LIST_TARGETS
        return ExecutionPurpose.RUN

    @property
    def pending_waits(self) -> list[WaitCondition]:
        """The conditions that the execution must evaluate before it does anything else."""
        if self.in_doubt_execution or (self.poll_state and not self.poll_state.pending_conditions):
            return []
        return [
            wait
            for wait in self.definition.waits
            if (self.target is None) == bool(wait.file or wait.connection)
            or not self.definition.target_group
        ]

    @property
    def label(self) -> str:
        return format_job_label(self.definition.name, self.target and self.target.name)

    @property
    def initial_effect(self) -> Effect:
        """The effect that is assumed if the execution is lost before its first update."""
        records_intent = self.pending_waits or (
            self.definition.traits.records_effect_intent and not self.in_doubt_execution
        )
        return Effect.NOTHING if records_intent else Effect.UNKNOWN

    def get_lock_id(self, installation_id: str) -> int:
        """Return the session lock id that all the job's attempts share in one installation."""
        # The text is the same in every version, since the id finds the sessions of lost attempts.
        target = self.target and (
            f"Target(connection={self.target.connection!r}, database={self.target.database!r})"
        )
        text = f"{installation_id} {normalize_name(self.definition.name)} {target}"
        return int.from_bytes(sha256(text.encode()).digest()[:8]) >> 1


class PollResult(Record, frozen=True, tag="poll"):
    """The result of a poll that found a <WaitFor> condition unmet."""

    poll_state: PollState
    #: The delay before the next poll.
    delay_seconds: float


class TargetList(Record, frozen=True, tag="targets"):
    """The members of a target group, as a handler has listed them."""

    targets: Sequence[Target]


#: The result of an execution that ran no work. The coordinator reads it, and deletes the execution.
ExecutionResult = PollResult | TargetList


class ClaimedExecution(Record, frozen=True):
    """An execution that a handler has claimed."""

    execution_id: int
    handler_id: int
    run: BatchRun
    #: The start time on the store's clock, which orders the executions of all machines.
    start: datetime
    context: BatchContext
    spec: ExecutionSpec


class ExecutionUpdate(Record, frozen=True):
    """A handler's heartbeat for a running execution, or its final result."""

    execution_id: int
    handler_id: int
    batch_id: int
    status: ExecutionStatus
    #: None in a heartbeat.
    end: datetime | None = None
    #: All the output so far, or None if it is unchanged.
    output: str | None = None
    #: All the properties so far, or None if they are unchanged.
    properties: Mapping[str, str] | None = None
    #: The events since the last update.
    events: Sequence[Event] = ()
    failures: Sequence[Failure] = ()
    watermark: str | None = None
    watermark_time: datetime | None = None
    #: In a heartbeat, the effect to assume if the execution is lost.
    effect: Effect | None = None
    #: None leaves the stored token unchanged, and an empty token clears it.
    recovery_token: RecoveryToken | None = None
    #: Whether a later attempt can terminate this one on the server, from any machine.
    is_fenced: bool = False
    #: Whether the failure is transient.
    is_transient: bool = False
    result: ExecutionResult | None = None
    #: The observations since the last update.
    observations: Sequence[Observation] = ()
    #: Set if the execution has succeeded, or has been skipped as unchanged.
    run_record: RunRecord | None = None


class UpdateResult(Enum):
    """The store's reply to an `ExecutionUpdate`."""

    ACCEPTED = auto()
    STOP_REQUESTED = auto()
    #: The execution has been marked Lost or has ended, so the update changed nothing.
    OWNERSHIP_LOST = auto()


class OrphanedExecution(Record, frozen=True):
    """A lost execution whose session or package may still be running on its server."""

    spec: ExecutionSpec
    execution_id: int
    lock_id: int
    recovery_token: RecoveryToken | None
    #: Whether its batch is stopping, so that no recovery attempt will resume its work.
    is_stop_requested: bool

    @property
    def definition(self) -> Definition:
        return self.spec.definition


class FailedAttempt(Record, frozen=True):
    """The details of a failed execution that the retry decision needs."""

    status: ExecutionStatus
    effect: Effect
    error: str = ""
    is_transient: bool = False
    recovery_token: RecoveryToken | None = None
    #: Whether the execution was lost, may still be running, and can be terminated only from
    #: its own machine.
    could_overlap: bool = False
    properties: Mapping[str, str] = {}
