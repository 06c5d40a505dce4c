"""This project as an engine, run only through its command line, with default settings."""

import json
import sqlite3
import subprocess
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from importlib import metadata

from benchmarks.engines.base import BenchmarkEngine
from benchmarks.engines.views import ViewEngine
from benchmarks.graph import WorkloadGraph, WorkloadNode
from benchmarks.machine import get_postgresql_version, get_redis_version
from benchmarks.task import run_node
from benchmarks.trace import TraceEntry
from benchmarks.workspace import BenchmarkWorkspace, Command
from tests.support.process_xml import build_parameters, build_process, build_python, build_sql
from tests.support.project import COMMAND
from tests.support.servers import PostgresqlTestServer, RedisTestServer

_WORKER_COUNT = 2
_DEFAULT_STORE = ".orchestrator/store.db"
_EXECUTIONS_QUERY = """
SELECT FqProcessName, StartDateTime, EndDateTime FROM Execution JOIN Process USING (ProcessId)"""


class _OrchestratorEngine(BenchmarkEngine):
    def get_version(self) -> str:
        return subprocess.check_output([COMMAND, "--version"], text=True).strip()

    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        processes = "\n".join(map(self._build_process_xml, graph.nodes.values()))
        process_file = workspace.directory / "processes.xml"
        process_file.write_text(f"<Processes>\n{processes}\n</Processes>\n", encoding="utf-8")
        workspace.environment["ORCHESTRATOR_PROJECT"] = str(workspace.directory)
        workspace.run([COMMAND, "configure", process_file])
        workspace.run([COMMAND, "property", "set", "MaxConcurrentHandlers", handler_count])
        self._start_workers(workspace, handler_count)
        submit_command = [COMMAND, "submit-batch"]
        if graph.has_durations:
            # Critical-path ordering needs the durations from an earlier batch.
            workspace.run(submit_command)
        return submit_command

    def _build_process_xml(self, node: WorkloadNode) -> str:
        return build_process_xml(node)

    def _start_workers(self, workspace: BenchmarkWorkspace, handler_count: int) -> None:
        """Start the workers, if any. Without a broker, `submit-batch` starts its own handlers."""


class LocalEngine(_OrchestratorEngine):
    """The local pool and a SQLite store."""

    name = "local"


class LocalSqlEngine(ViewEngine, _OrchestratorEngine):
    """The local pool and a SQLite store, with a `Sql` process for each view."""

    name = "local-sql"

    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        self._start_warehouse(workspace, graph)
        settings = f"[connections.warehouse]\nurl = {json.dumps(self._warehouse.url)}\n"
        (workspace.directory / "orchestrator.toml").write_text(settings)
        return super().prepare_run(workspace, graph, handler_count)

    def _build_process_xml(self, node: WorkloadNode) -> str:
        view = self._warehouse.views[node.name]
        script = build_sql(f"CREATE VIEW {view} AS {self._warehouse.build_query(node)}")
        return build_process(node.name, script, reads=node.inputs, writes=node.outputs)

    def _read_recorded_entries(self, workspace: BenchmarkWorkspace) -> Iterable[TraceEntry]:
        def parse_timestamp(text: str) -> float:
            return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()

        with closing(sqlite3.connect(workspace.directory / _DEFAULT_STORE)) as store:
            rows = store.execute(_EXECUTIONS_QUERY).fetchall()
        return (
            TraceEntry(name, parse_timestamp(start), parse_timestamp(end))
            for name, start, end in rows
        )


class FleetEngine(_OrchestratorEngine):
    """Celery workers on Redis, and a PostgreSQL store."""

    name = "fleet"

    def get_version(self) -> str:
        celery = f"Celery {metadata.version('celery')}"
        servers = f"{get_redis_version()}, {get_postgresql_version()}"
        return f"{super().get_version()} on {celery}, {servers}"

    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        store = workspace.cleanup.enter_context(PostgresqlTestServer())
        broker = workspace.cleanup.enter_context(RedisTestServer())
        workspace.environment["ORCHESTRATOR_STORE"] = store.build_url(store.create_database())
        workspace.environment["ORCHESTRATOR_BROKER"] = broker.url
        return super().prepare_run(workspace, graph, handler_count)

    def _start_workers(self, workspace: BenchmarkWorkspace, handler_count: int) -> None:
        concurrencies = [
            (handler_count + worker) // _WORKER_COUNT for worker in range(_WORKER_COUNT)
        ]
        commands = [
            [COMMAND, "worker", "--concurrency", concurrency]
            for concurrency in concurrencies
            if concurrency
        ]
        workspace.start_services(
            commands, lambda: workspace.output.count("is ready") == len(commands)
        )


def build_process_xml(node: WorkloadNode) -> str:
    duration = {"seconds": node.seconds} if node.seconds else {}
    body = build_python(f"{run_node.__module__}:{run_node.__name__}")
    body += build_parameters(name=node.name, **duration)
    return build_process(node.name, body, reads=node.inputs, writes=node.outputs)
