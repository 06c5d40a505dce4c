"""Resets and reuses a connection, so that consecutive procedure calls need no new login."""

import threading

lazy import pyodbc

from orchestrator.databases.idle_connection import IdleConnectionCache
from orchestrator.databases.odbc_connection import OdbcConnection

_RESET_TIMEOUT_SECONDS = 2
_SQL_COPT_SS_BCP, _SQL_COPT_SS_RESET_CONNECTION = 1219, 1246

_idle_connections = IdleConnectionCache[OdbcConnection]()


def acquire_connection(connection_string: str) -> OdbcConnection:
    """Return the idle connection if it matches `connection_string`, or else a new connection."""
    if connection := _idle_connections.take_connection():
        if connection.connection_string == connection_string and connection.is_socket_idle():
            return connection
        connection.close()
    return OdbcConnection(
        connection_string, always_uses_socket=True, attributes={_SQL_COPT_SS_BCP: 1}
    )


def release_connection(connection: OdbcConnection, cleanup_sql: str) -> None:
    """Reset `connection` and keep it for reuse, or close it if the reset fails.

    `cleanup_sql` is the request with which the driver sends the reset.
    """
    if _reset_connection(connection, cleanup_sql):
        _idle_connections.put_connection(connection)
    else:
        connection.close()


def _reset_connection(connection: OdbcConnection, cleanup_sql: str) -> bool:
    """Reset the session, which releases its locks, and return whether that succeeded.

    The driver sends the reset with the next request, which is `cleanup_sql`.
    """
    abort_timer = threading.Timer(_RESET_TIMEOUT_SECONDS, connection.abort)
    abort_timer.start()
    try:
        connection.driver_connection.set_attr(_SQL_COPT_SS_RESET_CONNECTION, 1)
        connection.driver_connection.execute(cleanup_sql).close()
    except pyodbc.Error:
        return False
    finally:
        abort_timer.cancel()
    return True
