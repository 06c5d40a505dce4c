"""The base class of engines whose nodes each create a view on PostgreSQL."""

from abc import abstractmethod
from collections.abc import Iterable

from benchmarks.engines.base import BenchmarkEngine, NodeWorkload
from benchmarks.engines.warehouse import ViewWarehouse
from benchmarks.errors import EngineError
from benchmarks.graph import WorkloadGraph
from benchmarks.machine import get_postgresql_version
from benchmarks.task import TRACE_FILE
from benchmarks.trace import TaskTrace, TraceEntry, write_trace
from benchmarks.workspace import BenchmarkWorkspace
from tests.support.servers import PostgresqlTestServer


class ViewEngine(BenchmarkEngine):
    """An engine whose nodes each create a view.

    Node times come from the engine's own records, since tracing would slow every node.
    """

    node_workload = NodeWorkload.CREATE_VIEW

    #: The warehouse of the latest run.
    _warehouse: ViewWarehouse

    def get_version(self) -> str:
        return f"{super().get_version()} on {get_postgresql_version()}"

    def read_trace(self, workspace: BenchmarkWorkspace) -> TaskTrace:
        self._warehouse.check_views()
        write_trace(workspace.directory / TRACE_FILE, self._read_recorded_entries(workspace))
        return super().read_trace(workspace)

    def _start_warehouse(self, workspace: BenchmarkWorkspace, graph: WorkloadGraph) -> None:
        if graph.has_durations:
            raise EngineError(f"{self.name} cannot replay nodes that have durations.")
        self._warehouse = ViewWarehouse(
            workspace.cleanup.enter_context(PostgresqlTestServer()), graph
        )

    @abstractmethod
    def _read_recorded_entries(self, workspace: BenchmarkWorkspace) -> Iterable[TraceEntry]: ...
