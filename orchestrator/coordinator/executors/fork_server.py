"""Controls the fork server, which preloads modules once and forks the local handlers.

The server runs `workers.fork_server`. The standard library's fork server is unsuitable: it imports
from the working directory first, where a user's own package can be called `workers`.
"""

import subprocess
import sys
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe

from orchestrator.config.kinds import get_service_entry_point
from orchestrator.config.project import Project
from orchestrator.coordinator.executors.fork_messages import ForkRequest, KillRequest, LoadRequest
from orchestrator.model.kinds import ProcessKind
from orchestrator.system.forking import (
    kill_process_group,
    send_descriptor,
    start_program_in_new_session,
)

_LOAD_TIMEOUT_SECONDS = 30
_REPLY_TIMEOUT_SECONDS = _EXIT_TIMEOUT_SECONDS = 10


class ForkServer:
    """A client of one fork server process, whose handlers outlive that process.

    Requests raise OSError once the server has exited or become unresponsive.
    """

    def __init__(self, project: Project, kinds: Set[str] = frozenset()) -> None:
        """Start the server process.

        `kinds` are marked as loaded but are not imported, since their imports may have crashed the
        previous server.
        """
        module = get_service_entry_point("local-handler").module
        self._pipe, child_end = Pipe()
        with child_end:
            # In a new session, since Ctrl-C must stop the batch and not only its handlers.
            arguments = [sys.executable, "-P", "-m", module, str(child_end.fileno())]
            self._process = start_program_in_new_session(
                arguments, project.root, child_end.fileno()
            )
        self.kinds = kinds
        #: While it is loading, the monotonic time by which it must have finished.
        self._load_deadline: float | None = None
        self._handler_pids: set[int] = set()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def is_loading(self) -> bool:
        return self._load_deadline is not None

    def load_kinds(self, project: Project, kinds: Set[str]) -> None:
        """Request the imports that `kinds` need, without waiting for them."""
        self.kinds |= kinds
        with suppress(OSError):
            self._pipe.send(LoadRequest(project, kinds))
            self._load_deadline = time.monotonic() + _LOAD_TIMEOUT_SECONDS

    def wait_until_loaded(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for the imports that `load_kinds` requested.

        `is_loading` also becomes false if the server exits, or if the imports exceed
        `_LOAD_TIMEOUT_SECONDS`.
        """
        if self._load_deadline and (
            self._pipe.poll(timeout_seconds) or time.monotonic() > self._load_deadline
        ):
            self._load_deadline = None
            with suppress(OSError):
                self._receive_reply(0)

    def fork_handler(self, project: Project) -> tuple[int, Connection]:
        """Return a new handler's pid and pipe. The server must not be loading."""
        pipe, child_end = Pipe()
        with child_end:
            self._pipe.send(ForkRequest(project))
            send_descriptor(self._pipe, child_end.fileno(), self._process.pid)
        self._handler_pids.add(pid := self._receive_reply(_REPLY_TIMEOUT_SECONDS))
        return pid, pipe

    def kill_handler(self, pid: int) -> int:
        """Kill a handler, unless it has exited, and return its exit code."""
        self._handler_pids.remove(pid)
        while self.is_loading:
            self.wait_until_loaded(1)
        self._pipe.send(KillRequest(pid))
        return self._receive_reply(_REPLY_TIMEOUT_SECONDS)

    def close(self) -> None:
        """Wait for the server and its handlers to exit, and kill any that remain.

        The caller must close the handlers' pipes first.
        """
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_TIMEOUT_SECONDS)
        if self.is_alive or (self._process.returncode and self._handler_pids):
            kill_process_group(self._process.pid)
            self._process.wait()

    def kill_server(self) -> None:
        """End a server that has no handlers, without waiting for its imports."""
        self._process.kill()
        self.close()

    def _receive_reply(self, timeout_seconds: float) -> int:
        with suppress(EOFError, OSError):
            if self._pipe.poll(timeout_seconds):
                return int(self._pipe.recv())
        self._process.kill()
        raise OSError(
            f"The fork server of the local handlers exited with code {self._process.wait()}."
        )


_prestarted_servers: list[ForkServer] = []


@contextmanager
def prestart_fork_server(project: Project) -> Iterator[None]:
    """Start a server for `take_fork_server`, so that its imports overlap the caller's own work."""
    server = ForkServer(project)
    server.load_kinds(project, {ProcessKind.SQL} if project.connections else set())
    _prestarted_servers.append(server)
    try:
        yield
    finally:
        if server in _prestarted_servers:
            _prestarted_servers.remove(server)
            server.kill_server()


def take_fork_server(project: Project, kinds: Set[str]) -> ForkServer:
    """Return the prestarted server if there is one, or else `ForkServer(project, kinds)`."""
    return _prestarted_servers.pop() if _prestarted_servers else ForkServer(project, kinds)
