"""The statuses of processes, executions and batches, and the legal transitions between them."""

from enum import StrEnum


class ProcessStatus(StrEnum):
    """The status of a process, or of one of its targets, in a batch."""

    NOT_READY = "Not ready"
    READY = "Ready"
    RESERVED = "Reserved"
    RUNNING = "Running"
    DONE = "Done"
    ERRORED = "Errored"
    BLOCKED = "Blocked"
    STOPPED = "Stopped"


class ExecutionStatus(StrEnum):
    """The status of one execution. It is open while it is Reserved or Running."""

    RESERVED = "Reserved"
    RUNNING = "Running"
    DONE = "Done"
    ERRORED = "Errored"
    TIMED_OUT = "TimedOut"
    STOPPED = "Stopped"
    LOST = "Lost"
    SKIPPED = "Skipped"


class DisplayStatus(StrEnum):
    """The statuses that only reports have. They replace a stored status that would mislead."""

    #: Of a job that is Done without having run.
    SKIPPED = "Skipped"
    #: Of a waiting job that will not run.
    TO_BE_SKIPPED = "To be skipped"
    #: Of a running batch whose lease has expired.
    NO_COORDINATOR = "No coordinator"


class SkipReason(StrEnum):
    """Why an execution has the status Skipped."""

    UNCHANGED = "unchanged"
    #: By the `skip` command.
    USER = "user"
    #: The process is disabled, has a condition that is not met, or has no work of its own.
    CONFIGURATION = "configuration"


class BatchStatus(StrEnum):
    RUNNING = "Running"
    DONE = "Done"
    ERRORED = "Errored"
    TIMED_OUT = "TimedOut"
    STOPPED = "Stopped"


_P = ProcessStatus

#: A transition to Not ready is a restart, a rewind or a skip. Running to Ready is a retry.
PROCESS_TRANSITIONS: dict[ProcessStatus, frozenset[ProcessStatus]] = {
    _P.NOT_READY: frozenset({_P.READY, _P.BLOCKED, _P.STOPPED}),
    _P.READY: frozenset({_P.RESERVED, _P.DONE, _P.STOPPED, _P.NOT_READY}),
    _P.RESERVED: frozenset({_P.RUNNING, _P.READY, _P.STOPPED}),
    _P.RUNNING: frozenset({_P.READY, _P.DONE, _P.ERRORED, _P.STOPPED}),
    _P.DONE: frozenset({_P.NOT_READY}),
    _P.ERRORED: frozenset({_P.NOT_READY}),
    _P.BLOCKED: frozenset({_P.NOT_READY}),
    _P.STOPPED: frozenset({_P.NOT_READY}),
}

#: A process with one of these statuses has an open execution, and occupies a handler.
IN_FLIGHT_STATUSES = frozenset({_P.RESERVED, _P.RUNNING})

#: A restart reruns a process with one of these statuses, unless that needs the user's decision.
FAILED_STATUSES = frozenset({_P.ERRORED, _P.STOPPED})

#: The status of a process after its execution ends without a retry.
PROCESS_STATUS_BY_END_STATUS: dict[ExecutionStatus, ProcessStatus] = {
    ExecutionStatus.DONE: _P.DONE,
    ExecutionStatus.SKIPPED: _P.DONE,
    ExecutionStatus.ERRORED: _P.ERRORED,
    ExecutionStatus.TIMED_OUT: _P.ERRORED,
    ExecutionStatus.LOST: _P.ERRORED,
    ExecutionStatus.STOPPED: _P.STOPPED,
}

_E = ExecutionStatus

#: Running to Reserved undoes a local claim that was never dispatched. A withdrawn reservation is
#: deleted. The execution of a skipped job is inserted as Skipped, and a local one as Running.
EXECUTION_TRANSITIONS: dict[ExecutionStatus, frozenset[ExecutionStatus]] = {
    _E.RESERVED: frozenset({_E.RUNNING}),
    _E.RUNNING: frozenset({_E.RESERVED, *PROCESS_STATUS_BY_END_STATUS}),
    **dict.fromkeys(PROCESS_STATUS_BY_END_STATUS, frozenset()),
}


def has_ended(execution_status: str) -> bool:
    """Return whether `execution_status` is final."""
    return not EXECUTION_TRANSITIONS[ExecutionStatus(execution_status)]


def is_claimed(execution_status: str | None) -> bool:
    """Return whether `execution_status` indicates that a handler claimed the execution.

    Return False for None. The process of a claimed execution counts as Running, even if
    the coordinator has not yet read the claim.
    """
    return execution_status not in (None, ExecutionStatus.RESERVED)


#: Every status that a report can show for a job, with those that need attention first.
JOB_DISPLAY_STATUSES: tuple[str, ...] = (
    *(_P.ERRORED, _P.RUNNING, _P.RESERVED, _P.STOPPED, _P.READY, _P.BLOCKED, _P.NOT_READY),
    *(DisplayStatus.TO_BE_SKIPPED, DisplayStatus.SKIPPED, _P.DONE),
)


class WorkerStatus(StrEnum):
    READY = "Ready"
    #: It has been told to shut down, and is finishing its executions.
    LEAVING = "Leaving"
    #: It has not shut down, but has sent no heartbeat for one lease.
    LOST = "Lost"
