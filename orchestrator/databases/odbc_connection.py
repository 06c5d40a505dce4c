"""A pyodbc connection together with its socket, so that another thread can abort a blocked call."""

import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

lazy import pyodbc

from orchestrator.databases.errors import build_connection_error
from orchestrator.databases.odbc_driver import open_driver_connection
from orchestrator.databases.odbc_errors import DiagnosticRecord
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.system.network import duplicate_socket, list_open_sockets
from orchestrator.system.polling import wait_for_descriptor

_HINTS = {
    "certificate": "Install the server's CA certificate here or, if you accept the risk, add "
    "TrustServerCertificate=yes to the URL.",
    "can't open lib": "Install that ODBC driver; `odbcinst -q -d` lists those that are installed.",
}


class OdbcConnection:
    def __init__(
        self,
        connection_string: str,
        *,
        always_uses_socket: bool = False,
        attributes: Mapping[int, int] | None = None,
    ) -> None:
        """Connect, and identify the connection's socket.

        Unless `always_uses_socket` is true, a newly opened socket is attributed to this connection
        only if its peer port appears in `connection_string`.
        """
        self.connection_string = connection_string
        self.driver_connection, descriptors = _connect_and_find_sockets(
            connection_string, always_uses_socket, attributes
        )
        if len(descriptors) > 1:
            # Another thread opened a socket concurrently, so this connection's socket is ambiguous.
            self.driver_connection.close()
            self.driver_connection, descriptors = _connect_and_find_sockets(
                connection_string, always_uses_socket, attributes
            )
        # A duplicate, since the driver may close its descriptor, and the number be reused.
        self._socket = duplicate_socket(descriptors[0]) if len(descriptors) == 1 else None

    def is_socket_idle(self) -> bool:
        """Return whether the server is known to have sent nothing, not even a disconnection."""
        return self._socket is not None and not wait_for_descriptor(self._socket.fileno(), 0)

    def abort(self) -> None:
        """Shut the socket down, which makes any blocked call fail. Any thread may call this."""
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with suppress(pyodbc.Error):
            self.driver_connection.close()
        self.abort()
        if self._socket:
            self._socket.close()


def _connect_and_find_sockets(
    connection_string: str, always_uses_socket: bool, attributes: Mapping[int, int] | None
) -> tuple[Any, list[int]]:
    """Connect, and return the connection and the descriptors of its candidate sockets.

    ODBC does not expose the socket, so the candidates are the sockets that were opened during the
    call.
    """
    earlier_sockets = list_open_sockets()
    try:
        connection = open_driver_connection(connection_string, attributes)
    except ImportError as error:
        raise ProcessFailed(f"ODBC is not available: {error}. Install unixODBC.") from None
    except pyodbc.Error as error:
        failure = DiagnosticRecord.from_exception(error).to_failure()
        hints = [hint for pattern, hint in _HINTS.items() if pattern in failure.message.lower()]
        message = " ".join(("Cannot connect:", failure.message, *hints))
        raise build_connection_error(failure._replace(message=message)) from None
    descriptors = [
        descriptor
        for inode, descriptor in list_open_sockets().items()
        if inode not in earlier_sockets
    ]
    ports = set(map(int, re.findall(r"(?i)(?:,|port=)\s*(\d+)", connection_string)))
    matching = [descriptor for descriptor in descriptors if _get_peer_port(descriptor) in ports]
    return connection, matching or (descriptors if always_uses_socket else [])


def _get_peer_port(descriptor: int) -> object:
    with suppress(OSError, IndexError), duplicate_socket(descriptor) as duplicate:
        return duplicate.getpeername()[1]
    return None
