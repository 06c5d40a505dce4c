"""Finds and terminates the programs that a handler on this machine has started.

Every such program carries the handler's name (see `process_marker`), so it can be found even after
it has left its process group and lost its parent.
"""

import os
import signal
import sys
import time
from collections.abc import Callable, Container, Iterable
from contextlib import suppress

import psutil

from orchestrator.system import process_marker
from orchestrator.system.process_marker import (
    EXECUTION_VARIABLE,
    HANDLER_VARIABLE,
    INTERPRETER_LABELS,
)

_KILL_TIMEOUT_SECONDS = 5
_POLL_INTERVAL_SECONDS = 0.05
#: Start times are accurate only to about a second.
_START_TIME_TOLERANCE_SECONDS = 2


def is_process_running(pid: int) -> bool:
    return psutil.pid_exists(pid)


def find_execution_processes(
    handler_name: str, execution_ids: Container[int], group_id: int | None = None
) -> set[psutil.Process]:
    """Return the programs of `execution_ids`, the members of `group_id`, and their descendants.

    The group's leader is excluded, and so are programs that other executions have detached.
    """
    included: set[psutil.Process] = set()
    excluded: set[psutil.Process] = set()
    for pid in set(psutil.pids()) - {group_id, os.getpid()}:
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if os.getpgid(pid) == group_id:
                included.add(process)
            elif (label := _read_label(process, handler_name)) is not None:
                (included if label in execution_ids else excluded).add(process)
    for process in list(included):
        with suppress(psutil.Error):
            included.update(process.children(recursive=True))
    return included - excluded


def terminate_processes(
    find_processes: Callable[[], set[psutil.Process]],
    grace_seconds: float = 0,
    on_poll: Callable[[], None] = lambda: None,
) -> bool:
    """Terminate the processes that `find_processes` returns. Return whether all exited.

    Send SIGTERM, and SIGKILL after `grace_seconds`. If `grace_seconds` is 0, send only
    SIGKILL. Call `on_poll` on each iteration of the wait.
    """
    kill_at = time.monotonic() + grace_seconds
    running = _filter_running_processes(find_processes())
    _send_signal(running if grace_seconds else (), signal.SIGTERM)
    while running:
        if time.monotonic() >= kill_at + _KILL_TIMEOUT_SECONDS:
            return False
        if time.monotonic() >= kill_at:
            _send_signal(running, signal.SIGKILL)
        on_poll()
        time.sleep(_POLL_INTERVAL_SECONDS)
        running = _filter_running_processes(running | find_processes())
    return True


def terminate_lost_execution(
    handler_name: str, execution_id: int, seconds_since_start: float
) -> bool:
    """Kill the programs of a lost execution on this machine. Return whether all have exited.

    A handler that is still running is not killed: it stops its work when it learns that the
    execution has been marked Lost.
    """
    pid_reused_at = float("inf")
    with suppress(psutil.NoSuchProcess):
        handler = psutil.Process(int(handler_name.rpartition(":")[2]))
        execution_start = time.time() - seconds_since_start
        if handler.create_time() > execution_start + _START_TIME_TOLERANCE_SECONDS:
            pid_reused_at = handler.create_time()
        elif any(
            process.status() == psutil.STATUS_STOPPED
            for process in (handler, *handler.parents()[:2])
        ):
            # The handler, or its worker or coordinator, could resume during the next attempt.
            handler.kill()
        elif handler.status() != psutil.STATUS_ZOMBIE:
            return False

    def find_processes() -> set[psutil.Process]:
        processes = find_execution_processes(handler_name, (execution_id,))
        processes |= find_execution_processes(handler_name, INTERPRETER_LABELS)
        return {process for process in processes if _get_start_time(process) < pid_reused_at}

    return terminate_processes(find_processes)


def _read_label(process: psutil.Process, handler_name: str) -> int | None:
    """Return the execution id or interpreter label set on `process` by `handler_name`, or None."""
    with suppress(psutil.AccessDenied, KeyError, ValueError):
        environment = process.environ()
        if environment[HANDLER_VARIABLE] == handler_name:
            return int(environment[EXECUTION_VARIABLE])
    return process_marker.read_label(process.pid, handler_name)


def _get_start_time(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        return process.create_time()
    return 0


def _filter_running_processes(processes: Iterable[psutil.Process]) -> set[psutil.Process]:
    running = set()
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.add(process)
    return running


def _send_signal(processes: Iterable[psutil.Process], signal_number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signal_number)


def _terminate_after_handler_exit(handler_name: str, label: int) -> None:
    # The watchdog cannot know which execution a reusable interpreter was running.
    labels = range(label, 2**31) if label in INTERPRETER_LABELS else (label,)
    terminate_processes(lambda: find_execution_processes(handler_name, labels, os.getpgrp()))


if __name__ == "__main__":
    # The watchdog of a `ProcessGroup` runs this module when its handler has died.
    _terminate_after_handler_exit(sys.argv[1], int(sys.argv[2]))
