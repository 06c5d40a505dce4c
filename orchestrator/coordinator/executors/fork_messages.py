"""The messages that a coordinator sends to the fork server and to its handlers.

They are pickled, since a `Project` is not plain data and both ends run the same installation.
"""

from collections.abc import Set
from datetime import datetime

from orchestrator.config.project import Project
from orchestrator.model.batch import BatchContext, BatchRun
from orchestrator.model.execution import ExecutionSpec
from orchestrator.model.records import Record


class LoadRequest(Record, frozen=True):
    """A request to import the modules that `kinds` need. The reply is 0."""

    project: Project
    kinds: Set[str]


class ForkRequest(Record, frozen=True):
    """A request to fork a handler, whose pipe descriptor follows. The reply is its pid."""

    project: Project


class KillRequest(Record, frozen=True):
    """A request to kill a handler, unless it has exited. The reply is its exit code."""

    pid: int


class RunRequest(Record, frozen=True):
    """A request that a handler run a claimed execution. The reply is its final update."""

    execution_id: int
    handler_id: int
    run: BatchRun
    start: datetime
    #: None if it is that of the handler's previous request, since it can be large.
    context: BatchContext | None
    spec: ExecutionSpec
