"""Starts the servers, the configured project and the services of a chaos run."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil
from sqlalchemy import make_url

from benchmarks.chaos.clock import ChaosClock, remove_shared_memory
from benchmarks.chaos.leaks import find_project_processes
from benchmarks.chaos.services import HANDLER_COUNT, ServiceSupervisor
from benchmarks.chaos.transfer_source import TransferSource
from benchmarks.chaos.transfers import SOURCE_CONNECTION
from benchmarks.chaos.workload import CONNECTION, TargetDatabase
from tests.support.project import ProjectFixture
from tests.support.servers import PostgresqlTestServer, RedisTestServer
from tests.support.silent_proxy import HangInjectionProxy
from tests.support.waiting import wait_until

LEASE_SECONDS = 2

_SETTINGS = f"lease_seconds = {LEASE_SECONDS}\n[retry]\ninitial_interval = 0.25"
# As with the defaults, an unclaimed reservation is republished within one lease.
_PROPERTIES = {"MaxConcurrentHandlers": HANDLER_COUNT, "ProcessManagerPollInterval": 1}


class ChaosTopology(NamedTuple):
    #: The target is on a second PostgreSQL server.
    has_separate_target: bool
    #: There is no broker and no worker: the leading coordinator runs the processes.
    is_local: bool


class ChaosInstallation(NamedTuple):
    project: ProjectFixture
    services: ServiceSupervisor
    broker: RedisTestServer | None
    store_server: PostgresqlTestServer
    target_server: PostgresqlTestServer
    target: TargetDatabase
    #: On its own server, so that only its writers have transactions open there.
    source: TransferSource
    #: The proxies to "store", "broker" and a separate "target".
    proxies: Mapping[str, HangInjectionProxy]
    #: The clock of the orchestrator's processes and the PostgreSQL servers.
    clock: ChaosClock


@contextmanager
def start_installation(
    directory: Path, processes: Sequence[str], topology: ChaosTopology
) -> Iterator[ChaosInstallation]:
    """Yield a running installation. On exit, stop it and leave its logs in `directory`."""
    with ExitStack() as cleanup:
        clock_directory = Path(cleanup.enter_context(TemporaryDirectory(prefix="chaos-clock-")))
        # PostgreSQL may run as another user.
        clock_directory.chmod(0o755)
        clock = ChaosClock(clock_directory)
        proxies = {}

        def start_server[T: RedisTestServer | PostgresqlTestServer](server: T, name: str) -> T:
            if isinstance(server, PostgresqlTestServer):
                server.environment = clock.environment
            cleanup.enter_context(server)
            cleanup.callback(shutil.copy, server.directory / "log", directory / f"{name}.log")
            return server

        def start_proxy(name: str, url: str) -> str:
            """Start a proxy for `url`, and return `url` with the proxy's port."""
            address = make_url(url)
            proxies[name] = cleanup.enter_context(HangInjectionProxy(address.port))
            return str(address.set(port=proxies[name].port))

        broker = None if topology.is_local else start_server(RedisTestServer(), "redis")
        target_server = store_server = start_server(PostgresqlTestServer(), "store")
        clock.check_server_uses_clock(store_server)
        if topology.has_separate_target:
            target_server = start_server(PostgresqlTestServer(), "target")
        target = TargetDatabase(target_server)
        source = TransferSource(start_server(PostgresqlTestServer(), "source"), directory)

        store_url = start_proxy("store", store_server.build_url(store_server.create_database()))
        if topology.has_separate_target:
            target_url = start_proxy("target", target.url)
        else:
            # The same address, from which the orchestrator infers that the two share a server.
            target_url = str(make_url(store_url).set(database=target.database))
        project = ProjectFixture(directory, store_url, broker and start_proxy("broker", broker.url))
        project.environment |= clock.environment
        cleanup.callback(_kill_project_processes, project)
        connections = {CONNECTION: target_url, SOURCE_CONNECTION: source.url}
        _configure_project(project, connections, processes)
        services = ServiceSupervisor(project)
        wait_until(services.restart_exited_services, "the services to start")
        yield ChaosInstallation(
            project, services, broker, store_server, target_server, target, source, proxies, clock
        )


def _configure_project(
    project: ProjectFixture, connections: Mapping[str, str], processes: Sequence[str]
) -> None:
    project.write_settings(_SETTINGS, **connections)
    project.write_processes(*processes)
    project.run("install-logging", CONNECTION)
    project.run("configure")
    for name, value in _PROPERTIES.items():
        project.run("property", "set", name, value)


def _kill_project_processes(project: ProjectFixture) -> None:
    for command in project.background_commands:
        command.kill()
        remove_shared_memory(command.process.pid)
    for orphan in find_project_processes(project):
        with suppress(psutil.Error):
            orphan.kill()
