"""Terminates the session of a client that has stalled inside a store transaction."""

from functools import partial

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from orchestrator.databases.base import (
    FROZEN_SESSION_ENDED_MESSAGE,
    STORE_APPLICATION_NAME,
    STORE_SCHEMA,
)
from orchestrator.databases.sqlserver.permissions import find_missing_permissions
from orchestrator.databases.sqlserver.store_connection import fetch_rows

# Without the permission to view sessions, this returns no rows and no error.
_FROZEN_SESSIONS = text(
    "SELECT session_id FROM sys.dm_exec_sessions "
    "WHERE program_name = :client AND database_id = DB_ID() AND open_transaction_count > 0 "
    # The second status is Babelfish's.
    "AND status IN ('sleeping', 'idle in transaction') "
    "AND DATEDIFF(SECOND, last_request_end_time, GETDATE()) > :seconds"
)
# READPAST finds no row only while a transaction has the lease locked.
_FROZEN_LEADER = text(
    f"SELECT Holder FROM {STORE_SCHEMA}.Lease WITH (READUNCOMMITTED) "
    "WHERE DATEDIFF(SECOND, RenewedDateTime, SYSUTCDATETIME()) > :seconds AND NOT EXISTS "
    f"(SELECT 1 FROM {STORE_SCHEMA}.Lease WITH (READPAST, READCOMMITTEDLOCK))"
)


def end_frozen_sessions(connection: Connection, idle_seconds: float) -> str | None:
    """Kill the store's sessions that have been idle in a transaction for `idle_seconds`.

    Return a message to log if a session was killed, or if the login lacks the permissions
    to kill a stalled session. Otherwise return None.
    """
    values = {"client": STORE_APPLICATION_NAME, "seconds": idle_seconds}
    if session_ids := connection.scalars(_FROZEN_SESSIONS, values).all():
        killed_ids = [
            session_id for session_id in session_ids if _kill_session(connection, session_id)
        ]
        if killed_ids:
            return FROZEN_SESSION_ENDED_MESSAGE
        subject = f"Session {session_ids[0]}"
    elif holder := connection.scalar(_FROZEN_LEADER, values):
        subject = f"The leader, {holder},"
    else:
        return None
    if missing_permissions := find_missing_permissions(partial(fetch_rows, connection)):
        return (
            f"{subject} appears to be frozen while the store is locked, and this login cannot "
            f"end its session. Grant {' and '.join(missing_permissions)} to the login, "
            "or end that program."
        )
    return None


def _kill_session(connection: Connection, session_id: int) -> bool:
    """Kill the session `session_id`, and return whether it was killed.

    Return False if the login lacks the permission, or if the session has already ended.
    """
    try:
        connection.exec_driver_sql(f"KILL {int(session_id)}")
    except DBAPIError as error:
        if error.connection_invalidated:
            raise
        return False
    return True
