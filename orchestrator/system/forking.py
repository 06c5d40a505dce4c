"""The process primitives of the fork server and its client."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path


def start_program_in_new_session(
    arguments: Sequence[str], directory: Path, descriptor: int
) -> subprocess.Popen[bytes]:
    """Start `arguments` in `directory` in a new session, which Ctrl-C does not reach.

    The program inherits `descriptor` and stderr.
    """
    return subprocess.Popen(
        arguments,
        pass_fds=[descriptor],
        cwd=directory,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )


def kill_process_group(group_id: int) -> None:
    """Send SIGKILL to the process group `group_id`, if it exists."""
    with suppress(ProcessLookupError):
        os.killpg(group_id, signal.SIGKILL)


def send_descriptor(pipe: Connection, descriptor: int, pid: int) -> None:
    """Pass `descriptor` through `pipe` to process `pid`."""
    send_handle(pipe, descriptor, pid)


def receive_descriptor(pipe: Connection) -> int:
    return recv_handle(pipe)


def fork_child(run_child: Callable[[], None]) -> int:
    """Call `run_child` in a forked process, and return its pid.

    The child exits with 0 if the call returns. Otherwise it prints the exception and exits with 1.
    """
    if pid := os.fork():
        return pid
    try:
        run_child()
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)
    os._exit(0)


def kill_child(pid: int) -> int:
    """Kill and reap the child `pid`, and return its exit code.

    A child that had already exited keeps its original exit code.
    """
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def wait_for_children() -> None:
    with suppress(ChildProcessError):
        while True:
            os.wait()
