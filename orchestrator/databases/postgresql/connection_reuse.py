"""Opens a session's connection, or resets and reuses one that has run no user code.

A new backend costs several times as much as a short statement. DISCARD ALL cannot make any session
equal to a new one: it keeps the names of custom settings, the random seed and extensions' state.
"""

from typing import Any, Self

import psycopg
from psycopg import generators, pq
from sqlalchemy import URL, make_url

from orchestrator.databases.errors import build_connection_error
from orchestrator.databases.idle_connection import IdleConnectionCache
from orchestrator.databases.postgresql.pooler import reject_shared_session
from orchestrator.model.execution_errors import Failure
from orchestrator.model.formatting import collapse_whitespace

_DIALECT = make_url("postgresql+psycopg://").get_dialect()()
#: After this time without a reply, an idle connection is replaced.
_RESET_TIMEOUT_SECONDS = 2
# The versions of the rows that affect a login. It returns no row if reuse is unsafe: an event
# trigger is user code, and an idle connection could exhaust a pooler or a connection limit.
# In some releases, such as 16.3, DISCARD ALL also discards a `role` that the login has set.
_LOGIN_VERSION_SQL = b"""
    SELECT concat(current_user, ' ', d.xmin, (
        SELECT array_agg(s.xmin::text ORDER BY setdatabase, setrole) FROM pg_db_role_setting s))
    FROM pg_database d, pg_roles r
    WHERE datname = current_database() AND rolname = session_user AND rolcanlogin
        AND datconnlimit < 0 AND rolconnlimit < 0 AND pg_backend_pid() = $1
        AND NOT EXISTS (SELECT FROM pg_event_trigger)
"""


class SessionConnection(psycopg.Connection[Any]):
    url: URL
    #: The result of `_LOGIN_VERSION_SQL` at the login. None if it is unknown, or forbids reuse.
    login_version: bytes | None = None

    @classmethod
    def open_for_url(cls, url: URL) -> Self:
        _, arguments = _DIALECT.create_connect_args(url)
        try:
            connection = cls.connect(**arguments, autocommit=True, cursor_factory=psycopg.RawCursor)
            reject_shared_session(connection)
        except psycopg.Error as error:
            failure = Failure(f"Cannot connect: {collapse_whitespace(error)}")
            raise build_connection_error(failure) from None
        connection.url = url
        return connection

    def read_login_version(self) -> bytes | None:
        self.pgconn.send_query_params(_LOGIN_VERSION_SQL, [b"%d" % self.info.backend_pid])
        result = self.wait_for_result()
        return result.get_value(0, 0) if result.ntuples else None

    def wait_for_result(self) -> pq.abc.PGresult:
        """Return the result of the statement that was sent. Raise psycopg.Error on a timeout."""
        results: list[pq.abc.PGresult] = self.wait(
            generators.execute(self.pgconn), timeout=_RESET_TIMEOUT_SECONDS
        )
        return results[0]


_idle_connections = IdleConnectionCache[SessionConnection]()


def acquire_connection(url: URL) -> SessionConnection:
    """Return a connection to `url` whose session is as a new one would be."""
    connection = _idle_connections.take_connection()
    if connection is None:
        return SessionConnection.open_for_url(url)
    version = _finish_reset(connection) if connection.url == url else None
    if version is not None and version == connection.login_version:
        return connection
    connection.close()
    connection = SessionConnection.open_for_url(url)
    # Only a version that is equal before and after a login is known to have applied to it.
    try:
        if version is not None and version == connection.read_login_version():
            connection.login_version = version
    except psycopg.Error:
        connection.close()
        return SessionConnection.open_for_url(url)
    return connection


def release_connection(connection: SessionConnection) -> None:
    """Start to reset `connection`, which releases its locks, and keep it for reuse."""
    # psycopg does not see this reset, which deallocates its prepared statements.
    connection.prepare_threshold = None
    try:
        connection.pgconn.send_query(b"DISCARD ALL")
    except psycopg.Error:
        connection.close()
    else:
        _idle_connections.put_connection(connection)


def _finish_reset(connection: SessionConnection) -> bytes | None:
    """Finish the reset of a released connection, and return the present login version or None."""
    try:
        is_reset = connection.wait_for_result().status == pq.ExecStatus.COMMAND_OK
        return connection.read_login_version() if is_reset else None
    except psycopg.Error:
        return None
