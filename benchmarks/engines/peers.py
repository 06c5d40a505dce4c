"""Other orchestrators, each tuned for its lowest overhead. `benchmarks.drivers` has their code."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

from benchmarks.drivers import GRAPH_FILE
from benchmarks.engines.base import BenchmarkEngine
from benchmarks.engines.loopback import LOOPBACK, is_http_ready
from benchmarks.engines.virtual_environment import VirtualEnvironment
from benchmarks.errors import EngineError
from benchmarks.graph import WorkloadGraph
from benchmarks.machine import get_postgresql_version
from benchmarks.workspace import BenchmarkWorkspace, Command
from tests.support.servers import PostgresqlTestServer, find_free_port


class PeerEngine(BenchmarkEngine):
    """Another orchestrator. `name` also names its virtual environment and its driver."""

    #: The versions that the driver supports. The first requirement is the peer itself.
    requirements: ClassVar[tuple[str, ...]]
    #: The newest Python that the peer supports.
    python: ClassVar[str] = sys.executable

    def __init__(self, peers_directory: Path) -> None:
        self._environment = VirtualEnvironment(peers_directory / self.name)
        self._environment.install_missing(self.python, *self.requirements)

    def get_version(self) -> str:
        return self._environment.describe_version(self.requirements[0])

    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        graph.write_json(workspace.directory / GRAPH_FILE)
        driver = f"benchmarks.drivers.{self.name}_driver"
        return [self._environment.python, "-m", driver, handler_count]


class LuigiEngine(PeerEngine):
    """Luigi, with an in-memory scheduler in the command's process."""

    name = "luigi"
    requirements = ("luigi~=3.8",)
    python = "python3.13"


class PostgresqlPeerEngine(PeerEngine):
    def get_version(self) -> str:
        return f"{super().get_version()} on {get_postgresql_version()}"

    def _create_database(self, workspace: BenchmarkWorkspace, scheme: str) -> str:
        server = workspace.cleanup.enter_context(PostgresqlTestServer())
        _, _, address = server.build_url(server.create_database()).partition("://")
        return f"{scheme}://{address}"


class PrefectEngine(PostgresqlPeerEngine):
    """Prefect as a benchmark engine.

    Its server continues to record task states after the command exits. That time is not measured.
    """

    name = "prefect"
    requirements = ("prefect~=3.10",)

    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        database_url = self._create_database(workspace, "postgresql+asyncpg")
        port = find_free_port()
        workspace.environment.update(
            PREFECT_HOME=str(workspace.directory),
            PREFECT_API_URL=f"http://{LOOPBACK}:{port}/api",
            PREFECT_SERVER_DATABASE_CONNECTION_URL=database_url,
            PREFECT_LOGGING_LEVEL="WARNING",
            PREFECT_LOGGING_TO_API_ENABLED="false",
            PREFECT_SERVER_UI_ENABLED="false",
            PREFECT_SERVER_ANALYTICS_ENABLED="false",
            PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS="false",
            PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        )
        prefect = self._environment.get_program_path("prefect")
        server = [prefect, "server", "start", "--host", LOOPBACK, "--port", port]
        workspace.start_services([server], lambda: is_http_ready(port, "/api/health"))
        return super().prepare_run(workspace, graph, handler_count)


class DbosEngine(PostgresqlPeerEngine):
    """DBOS, whose durable queue makes it the closest equivalent of the fleet engine."""

    name = "dbos"
    requirements = ("dbos~=3.9",)

    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        database_url = self._create_database(workspace, "postgresql")
        workspace.environment["DBOS_SYSTEM_DATABASE_URL"] = database_url
        # Run an empty graph, so that the timed run does not create the tables and the queue.
        workspace.run(super().prepare_run(workspace, WorkloadGraph([]), handler_count))
        return super().prepare_run(workspace, graph, handler_count)


class TemporalEngine(PeerEngine):
    """Temporal's development server on a SQLite file, which is not a tuned cluster."""

    name = "temporal"
    requirements = ("temporalio~=1.39",)

    def __init__(self, peers_directory: Path) -> None:
        if not shutil.which("temporal"):
            raise EngineError("The engine temporal needs the program `temporal` on the PATH.")
        super().__init__(peers_directory)

    def get_version(self) -> str:
        server_version = subprocess.check_output(["temporal", "--version"], text=True).strip()
        return f"{super().get_version()} on {server_version}"

    def prepare_run(
        self, workspace: BenchmarkWorkspace, graph: WorkloadGraph, handler_count: int
    ) -> Command:
        port, http_port = find_free_port(), find_free_port()
        workspace.environment["TEMPORAL_ADDRESS"] = f"{LOOPBACK}:{port}"
        server: Command = [
            *("temporal", "server", "start-dev", "--headless", "--ip", LOOPBACK, "--port", port),
            *("--http-port", http_port, "--db-filename", "temporal.db"),
            *("--sqlite-pragma", "journal_mode=WAL"),
        ]
        workspace.start_services(
            [server], lambda: is_http_ready(http_port, "/api/v1/namespaces/default")
        )
        return super().prepare_run(workspace, graph, handler_count)
