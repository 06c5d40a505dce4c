"""The kinds of fault, each with the processes that it can target and its effect on them."""

import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import psutil

from benchmarks.chaos.clock import ChaosClock
from benchmarks.chaos.installation import LEASE_SECONDS, ChaosInstallation, ChaosTopology
from benchmarks.chaos.leaks import find_project_processes
from benchmarks.chaos.services import SupervisedService
from tests.support.project import is_alive
from tests.support.servers import PostgresqlTestServer, RedisTestServer
from tests.support.silent_proxy import HangInjectionProxy
from tests.support.stepped_clock import DAY_SECONDS

#: The components that one fault affects, main process first. A server keeps its identity across a
#: restart.
FaultTarget = Sequence[
    psutil.Process | RedisTestServer | PostgresqlTestServer | HangInjectionProxy | ChaosClock
]

_SHORT_FREEZE_RANGE = (0.1 * LEASE_SECONDS, 0.7 * LEASE_SECONDS)
_LONG_FREEZE_RANGE = (1.2 * LEASE_SECONDS, 2.2 * LEASE_SECONDS)
_OUTAGE_RANGE = (0, 1.4 * LEASE_SECONDS)
# The upper range exceeds the timeouts of a coordinator, a heartbeat and a Redis connection.
_HANG_RANGE = (0.5 * LEASE_SECONDS, 8 * LEASE_SECONDS)
_CLOCK_STEP_RANGE = (LEASE_SECONDS, 120)


class FaultKind(NamedTuple):
    name: str
    #: The relative frequency. Faults that stall everything are rarer, so that others interrupt
    #: work.
    weight: int
    find_targets: Callable[[ChaosInstallation], list[FaultTarget]]
    #: Takes the fault's duration in seconds, and returns when the fault has ended.
    inject: Callable[[FaultTarget, float], None]
    duration_range: tuple[float, float] = (0, 0)


def _get_process_trees(services: Iterable[SupervisedService]) -> list[FaultTarget]:
    """Return the live process tree of each of `services` that is running."""
    process_trees = []
    for pid in filter(is_alive, (service.command.process.pid for service in services)):
        with suppress(psutil.NoSuchProcess):
            main = psutil.Process(pid)
            descendants = main.children(recursive=True)
            process_trees.append([main, *(child for child in descendants if is_alive(child.pid))])
    return process_trees


def _find_workers(installation: ChaosInstallation) -> list[FaultTarget]:
    return _get_process_trees(installation.services.workers)


def _find_worker_main_processes(installation: ChaosInstallation) -> list[FaultTarget]:
    return [worker[:1] for worker in _find_workers(installation)]


def _find_fleet_handlers(installation: ChaosInstallation) -> list[FaultTarget]:
    return [[handler] for worker in _find_workers(installation) for handler in worker[1:]]


def _find_coordinators(installation: ChaosInstallation) -> list[FaultTarget]:
    return _get_process_trees(installation.services.coordinators)


def _find_local_handlers(installation: ChaosInstallation) -> list[FaultTarget]:
    """Return the local handlers, found by command line because they outlive their fork server."""
    fork_servers = {fault_target[0] for fault_target in _find_fork_servers(installation)}
    handlers = []
    for process in find_project_processes(installation.project):
        with suppress(psutil.NoSuchProcess):
            if process not in fork_servers and "workers.fork_server" in process.cmdline():
                handlers.append([process])
    return handlers


def _find_fork_servers(installation: ChaosInstallation) -> list[FaultTarget]:
    """Return a fault target for each fork server: the server and one of its handlers.

    The handler is included because a fork server is replaced only when a new handler is needed.
    """
    fault_targets = []
    for coordinator, *_ in _find_coordinators(installation):
        with suppress(psutil.NoSuchProcess):
            fault_targets += ([child, *child.children()[:1]] for child in coordinator.children())
    return [fault_target for fault_target in fault_targets if is_alive(fault_target[0].pid)]


def _find_coordinator_main_processes(installation: ChaosInstallation) -> list[FaultTarget]:
    return [coordinator[:1] for coordinator in _find_coordinators(installation)]


def _find_proxy(name: str, installation: ChaosInstallation) -> list[FaultTarget]:
    return [[installation.proxies[name]]]


def _find_clock(installation: ChaosInstallation) -> list[FaultTarget]:
    return [[installation.clock]]


def _find_broker(installation: ChaosInstallation) -> list[FaultTarget]:
    return [[installation.broker]]


def _find_store(installation: ChaosInstallation) -> list[FaultTarget]:
    return [[installation.store_server]]


def _send_signal(fault_target: FaultTarget, signal_number: int) -> None:
    for component in fault_target:
        process = component if isinstance(component, psutil.Process) else component.process
        # A frozen handler may have been declared lost and killed in the meantime.
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal_number)


def _kill_processes(fault_target: FaultTarget, _: float) -> None:
    _send_signal(fault_target, signal.SIGKILL)


def _freeze_processes(fault_target: FaultTarget, seconds: float) -> None:
    _send_signal(fault_target, signal.SIGSTOP)
    time.sleep(seconds)
    _send_signal(fault_target, signal.SIGCONT)


def _crash_server(fault_target: FaultTarget, seconds: float) -> None:
    (server,) = fault_target
    server.stop()
    time.sleep(seconds)
    server.start()


def _flush_broker(fault_target: FaultTarget, _: float) -> None:
    (broker,) = fault_target
    with broker.create_client() as client:
        client.flushall()


def _hang_connections(fault_target: FaultTarget, seconds: float) -> None:
    """Make the proxy's open connections hang for `seconds`, and then reset them.

    New connections also hang if they are opened in the first quarter of `seconds`.
    """
    (proxy,) = fault_target
    proxy.hang()
    time.sleep(seconds / 4)
    proxy.resume()
    time.sleep(seconds * 3 / 4)
    proxy.close_connections(only_silent=True)


def _step_clock(direction: int, fault_target: FaultTarget, seconds: float) -> None:
    (clock,) = fault_target
    clock.step_offset(direction * round(seconds))


def _step_clock_temporarily(offset_seconds: int, fault_target: FaultTarget, seconds: float) -> None:
    (clock,) = fault_target
    clock.step_offset(offset_seconds)
    time.sleep(seconds)
    clock.step_offset(-offset_seconds)


def _build_process_fault_kinds(
    name: str,
    find_targets: Callable[[ChaosInstallation], list[FaultTarget]],
    weights: tuple[int, int, int],
) -> list[FaultKind]:
    return [
        FaultKind(f"kill {name}", weights[0], find_targets, _kill_processes),
        FaultKind(
            f"freeze {name}, under a lease",
            weights[1],
            find_targets,
            _freeze_processes,
            _SHORT_FREEZE_RANGE,
        ),
        FaultKind(
            f"freeze {name}, over a lease",
            weights[2],
            find_targets,
            _freeze_processes,
            _LONG_FREEZE_RANGE,
        ),
    ]


def _build_hang_fault_kind(proxy_name: str) -> FaultKind:
    find_proxy = partial(_find_proxy, proxy_name)
    return FaultKind(
        f"hang connections to the {proxy_name}", 1, find_proxy, _hang_connections, _HANG_RANGE
    )


def _build_clock_fault_kinds() -> Iterator[FaultKind]:
    for name, direction in (("forward", 1), ("back", -1)):
        step = partial(_step_clock, direction)
        yield FaultKind(f"step the clock {name}", 1, _find_clock, step, _CLOCK_STEP_RANGE)
        step = partial(_step_clock_temporarily, direction * 30 * DAY_SECONDS)
        yield FaultKind(
            f"step the clock 30 days {name}, and return", 1, _find_clock, step, _OUTAGE_RANGE
        )


_FLEET_KINDS = (
    *_build_process_fault_kinds("a handler", _find_fleet_handlers, (7, 2, 5)),
    *_build_process_fault_kinds("a worker", _find_workers, (3, 2, 3)),
    FaultKind(
        "kill a worker, but not its handlers", 2, _find_worker_main_processes, _kill_processes
    ),
    FaultKind("kill Redis", 1, _find_broker, _crash_server, _OUTAGE_RANGE),
    FaultKind(
        "freeze Redis, under a lease", 1, _find_broker, _freeze_processes, _SHORT_FREEZE_RANGE
    ),
    FaultKind("freeze Redis, over a lease", 1, _find_broker, _freeze_processes, _LONG_FREEZE_RANGE),
    FaultKind("flush Redis", 2, _find_broker, _flush_broker),
    _build_hang_fault_kind("broker"),
)
_LOCAL_KINDS = (
    *_build_process_fault_kinds("a handler", _find_local_handlers, (7, 2, 5)),
    *_build_process_fault_kinds("a fork server", _find_fork_servers, (2, 1, 1)),
    FaultKind(
        "kill a coordinator, but not its handlers",
        2,
        _find_coordinator_main_processes,
        _kill_processes,
    ),
)


def list_fault_kinds(topology: ChaosTopology) -> list[FaultKind]:
    """Return the fault kinds for `topology`.

    A target database on the store's server shares the store's proxy, and has no separate fault.
    """
    return [
        *(_LOCAL_KINDS if topology.is_local else _FLEET_KINDS),
        *_build_process_fault_kinds("a coordinator", _find_coordinators, (3, 2, 2)),
        FaultKind("crash the store", 2, _find_store, _crash_server, _OUTAGE_RANGE),
        _build_hang_fault_kind("store"),
        *([_build_hang_fault_kind("target")] if topology.has_separate_target else []),
        *_build_clock_fault_kinds(),
    ]
