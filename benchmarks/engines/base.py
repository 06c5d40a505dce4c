"""The interface between the replay benchmark and an engine."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import ClassVar

from benchmarks.graph import WorkloadGraph
from benchmarks.task import TRACE_FILE
from benchmarks.trace import TaskTrace
from benchmarks.workspace import BenchmarkWorkspace, Command


class NodeWorkload(Enum):
    CALL_FUNCTION = auto()
    CREATE_VIEW = auto()


class BenchmarkEngine(ABC):
    name: ClassVar[str]
    #: Only engines with the same node workload are compared.
    node_workload: ClassVar[NodeWorkload] = NodeWorkload.CALL_FUNCTION
    #: The engine takes minutes on the built-in graphs, so `--slow-repeats` applies to it.
    is_slow: ClassVar[bool] = False

    @abstractmethod
    def get_version(self) -> str: ...

    @abstractmethod
    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        """Set up `workspace` to run `graph`, and return the command to time.

        The setup runs once, and is not timed.
        """

    def read_trace(self, workspace: BenchmarkWorkspace) -> TaskTrace:
        """Return the trace of the command that has just run."""
        return TaskTrace(workspace.directory / TRACE_FILE)
