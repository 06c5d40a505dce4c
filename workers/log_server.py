"""Receives the entries that users' programs send with `log_property` and `log_event`."""

import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from orchestrator.model.execution_log import apply_log_entry
from orchestrator.system.unix_sockets import PrivateSocketFile
from workers.context import ExecutionContext

_MAX_ENTRY_BYTES = 1_000_000
_OVERSIZE_MESSAGE = "A log entry may hold at most 1 MB."
_CLIENT_TIMEOUT_SECONDS = 10


class LogServer:
    """The socket server for `orchestrator.log_client`.

    Clients wait for the reply to each entry, so no backlog of entries forms.
    """

    def __init__(self, get_context: Callable[[], ExecutionContext | None]) -> None:
        self._get_context = get_context
        self._socket_file = PrivateSocketFile("log")
        self.address = self._socket_file.address
        self._lock = threading.Lock()
        self.ensure_listening()

    def ensure_listening(self) -> None:
        """Bind the socket again if a temporary-file cleanup has deleted its path."""
        with self._lock:
            if not self._socket_file.is_bound:
                listener = self._socket_file.bind_listener()
                threading.Thread(target=self._serve_clients, args=[listener], daemon=True).start()

    def close(self) -> None:
        self._socket_file.remove_directory()

    def _serve_clients(self, listener: socket.socket) -> None:
        while listener.fileno() >= 0:
            with suppress(OSError), listener.accept()[0] as client:
                client.settimeout(_CLIENT_TIMEOUT_SECONDS)
                with client.makefile("rb") as stream:
                    line = stream.readline(_MAX_ENTRY_BYTES)
                    reply = self._apply_entry(line) if line.endswith(b"\n") else _OVERSIZE_MESSAGE
                    # Read to the end, or the client would get a broken pipe instead of the reply.
                    while line and not line.endswith(b"\n"):
                        line = stream.readline(_MAX_ENTRY_BYTES)
                client.sendall(f"{reply}\n".encode())

    def _apply_entry(self, line: bytes) -> str:
        """Log the entry in `line`. Return an error message, or the empty string on success."""
        context = self._get_context()
        with suppress(ValueError, TypeError, AttributeError):
            entry = json.loads(line)
            if context is None or entry.get("execution") != str(context.execution_id):
                return "The execution that started this program has ended."
            apply_log_entry(context, entry)
            return ""
        return "The message is not a valid log entry."
