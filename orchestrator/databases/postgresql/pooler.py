"""Detects a connection pooler that moves a client between server sessions.

Session locks, settings and temporary tables all need one server session for the life of a
connection. PgBouncer does not report its `pool_mode` to clients, so the mode is probed.
"""

import time
from contextlib import closing, suppress
from typing import Any

import psycopg

from orchestrator.system.polling import wait_for_descriptor

# Linux's PID_MAX_LIMIT. PgBouncer sends 32 random bits in place of the backend's PID.
_MAX_PID = 2**22
_PROBE_COUNT = 3
_PROBE_TIMEOUT_SECONDS = 1
# The SET changes nothing, but some proxies pin a client to its session at the first SET.
_PID_QUERY = "SET lock_timeout FROM CURRENT; SELECT pg_backend_pid()"


class SharedSessionError(psycopg.NotSupportedError):
    def __init__(self) -> None:
        super().__init__(
            "The connection goes through a pooler that shares server sessions between clients, "
            "such as PgBouncer with pool_mode=transaction or pool_mode=statement. Locks and "
            "settings would pass to other clients. Connect to PostgreSQL directly, or use "
            "pool_mode=session."
        )


def reject_shared_session(connection: psycopg.Connection[Any]) -> None:
    """Call `require_dedicated_session`, unless the reported backend PID can be a real PID."""
    if not 0 < connection.info.backend_pid <= _MAX_PID:
        require_dedicated_session(connection)


def require_dedicated_session(connection: psycopg.Connection[Any]) -> None:
    """Close `connection` and raise SharedSessionError if its server session is shared."""
    try:
        if _is_session_shared(connection):
            raise SharedSessionError
    except BaseException:
        connection.close()
        raise


def _is_session_shared(connection: psycopg.Connection[Any]) -> bool:
    """Return whether the backend of `connection` changes, or also serves a second client."""
    backend_pid = _query_backend_pid(connection)
    if backend_pid == connection.info.backend_pid:
        return False
    # A pool in session mode can be full. The second client then fails or times out.
    with (
        suppress(psycopg.OperationalError, TimeoutError),
        closing(psycopg.connect(connection.info.dsn, password=connection.info.password)) as probe,
    ):
        for _ in range(_PROBE_COUNT):
            if _probe_backend_pid(probe) == backend_pid:
                return True
            if _query_backend_pid(connection) != backend_pid:
                return True
    return _query_backend_pid(connection) != backend_pid


def _query_backend_pid(connection: psycopg.Connection[Any]) -> int:
    cursor = connection.execute(_PID_QUERY, prepare=False)
    cursor.nextset()
    return int(cursor.fetchall()[0][0])


def _probe_backend_pid(probe: psycopg.Connection[Any]) -> int | None:
    """Return the backend PID of `probe`, or None if the query returns no row.

    Raise TimeoutError if the pooler queues the query for `_PROBE_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + _PROBE_TIMEOUT_SECONDS
    backend_pid = None
    probe.pgconn.send_query(b"SELECT pg_backend_pid()")
    while True:
        while probe.pgconn.is_busy():
            if not wait_for_descriptor(probe.fileno(), max(0, deadline - time.monotonic())):
                raise TimeoutError
            probe.pgconn.consume_input()
        if (result := probe.pgconn.get_result()) is None:
            return backend_pid
        if result.ntuples:
            backend_pid = int(result.get_value(0, 0) or 0)
