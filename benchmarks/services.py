"""Starts a complete installation: PostgreSQL, Redis, a coordinator service and workers."""

from benchmarks.engines.orchestrator import build_process_xml
from benchmarks.graph import WorkloadGraph
from benchmarks.workspace import BenchmarkWorkspace
from tests.support.project import COMMAND
from tests.support.servers import PostgresqlTestServer, RedisTestServer


def start_services(
    workspace: BenchmarkWorkspace, graph: WorkloadGraph, worker_count: int, handler_count: int
) -> PostgresqlTestServer:
    """Start services that run until `workspace` closes, and return the store's server."""
    server = workspace.cleanup.enter_context(PostgresqlTestServer())
    workspace.environment.update(
        ORCHESTRATOR_PROJECT=str(workspace.directory),
        ORCHESTRATOR_STORE=server.build_url(server.create_database()),
        ORCHESTRATOR_BROKER=workspace.cleanup.enter_context(RedisTestServer()).url,
    )
    process_file = workspace.directory / "processes.xml"
    process_file.write_text(
        f"<Processes>{''.join(map(build_process_xml, graph.nodes.values()))}</Processes>"
    )
    workspace.run([COMMAND, "configure", process_file])
    workspace.run([COMMAND, "property", "set", "MaxConcurrentHandlers", handler_count])
    worker_command = [COMMAND, "worker", "--concurrency", handler_count // worker_count]
    workspace.start_services(
        [[COMMAND, "coordinator"], *[worker_command] * worker_count],
        lambda: workspace.output.count("is ready") == worker_count,
    )
    return server
