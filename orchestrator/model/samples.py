"""The observations that a handler records about an execution, beside its log."""

from datetime import datetime
from typing import NamedTuple


class BlockingSession(NamedTuple):
    """A database session that blocks another."""

    session: int
    execution: int | None = None
    login: str | None = None
    application: str | None = None
    status: str | None = None
    #: The current statement, or the last one if the session is idle.
    statement: str | None = None


class ActivitySample(NamedTuple):
    """A row of SqlActivity: the state of a session at one time, with one of its blockers."""

    time: datetime
    interval_seconds: float
    connection: str
    #: The position in the blocking chain: 0 for the execution's session, 1 for a blocker of that
    #: session that is itself blocked, and so on.
    depth: int
    session: int
    status: str | None
    wait_type: str | None
    wait_resource: str | None
    wait_seconds: float | None
    statement: str | None
    blocker: BlockingSession | None


class SsisCounter(NamedTuple):
    """A row of SsisPerformanceCounters."""

    time: datetime
    name: str
    value: int


class IndexTask(NamedTuple):
    """A row of IndexMaintenanceTask: the examination or maintenance of one index."""

    table: str
    #: None if the table's indexes could not be listed.
    index_name: str | None
    fragmentation: float | None
    action: str
    start: datetime
    end: datetime
    error: str | None = None


class BatchWarning(NamedTuple):
    """A warning that is logged once per batch and `subject`, whichever executions report it."""

    time: datetime
    subject: str
    reason: str


Observation = IndexTask | ActivitySample | SsisCounter | BatchWarning
