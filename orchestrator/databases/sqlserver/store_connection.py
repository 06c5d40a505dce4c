"""The DB-API connection through which SQLAlchemy reaches a store on SQL Server."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple, Self

from sqlalchemy import URL, Connection
lazy import pyodbc

from orchestrator.databases.base import (
    CONNECT_TIMEOUT_SECONDS,
    MAX_DEADLOCK_ATTEMPTS,
    STORE_APPLICATION_NAME,
)
from orchestrator.databases.odbc_driver import iterate_results, open_driver_connection
from orchestrator.databases.odbc_errors import DiagnosticRecord
from orchestrator.databases.sqlserver import errors, store_isolation, store_triggers
from orchestrator.databases.sqlserver.binding import execute_with_types
from orchestrator.databases.sqlserver.connection_string import build_connection_string
from orchestrator.databases.sqlserver.constants import BEGIN_SQL, ROLLBACK_SQL
from orchestrator.databases.sqlserver.store_isolation import WRITE_SETTINGS, ReadIsolation

# Conditional writes need row counts, and filtered indexes need the ANSI settings.
_SESSION_SETTINGS = (
    "SET NOCOUNT OFF; SET XACT_ABORT ON; SET ANSI_NULLS ON; SET ANSI_PADDING ON; "
    "SET ANSI_WARNINGS ON; SET CONCAT_NULL_YIELDS_NULL ON; SET QUOTED_IDENTIFIER ON; "
    f"{WRITE_SETTINGS}"
)
_ALTER_DATABASE_TIMEOUT_SECONDS = 5


class _StatementResponse(NamedTuple):
    """The last result set and the last row count of a statement.

    Earlier result sets and row counts come from triggers.
    """

    description: Any = None
    rows: Sequence[Any] = ()
    row_count: int = -1


def connect_to_store(url: URL) -> SqlServerStoreConnection:
    connection_string = build_connection_string(url, STORE_APPLICATION_NAME)
    connection = SqlServerStoreConnection(open_driver_connection(connection_string))
    connection.set_timeout(CONNECT_TIMEOUT_SECONDS)
    connection.run_query(_SESSION_SETTINGS)
    return connection


def fetch_rows(connection: Connection, sql: str) -> Sequence[Any]:
    return connection.exec_driver_sql(sql).all()


def enable_row_versioning(connection: Connection) -> None:
    """Try to allow snapshot isolation. Reads work without it, so a failure is ignored."""
    store_connection = connection.connection.driver_connection
    assert isinstance(store_connection, SqlServerStoreConnection)
    # ALTER DATABASE waits for every open transaction, and changes nothing if it is cancelled.
    previous_timeout = store_connection.timeout
    store_connection.set_timeout(_ALTER_DATABASE_TIMEOUT_SECONDS)
    with suppress(pyodbc.Error):
        store_isolation.allow_snapshot_if_dedicated(store_connection.run_query)
    store_connection.set_timeout(previous_timeout)
    store_connection.read_isolation = None


class SqlServerStoreConnection:
    """The store's DB-API connection, which wraps a pyodbc connection.

    pyodbc's connection class cannot be subclassed.
    """

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._cursor: Any = None
        self._is_in_transaction = False
        self._settings: str | None = WRITE_SETTINGS
        #: None until the first read outside a transaction.
        self.read_isolation: ReadIsolation | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "autocommit":
            setattr(self._connection, name, value)
        else:
            super().__setattr__(name, value)

    def set_timeout(self, timeout_seconds: float) -> None:
        self._connection.timeout = math.ceil(timeout_seconds)
        # A cursor keeps the timeout with which it was created.
        self._cursor = None

    def cursor(self) -> StoreCursor:
        return StoreCursor(self)

    def run_query(self, sql: str) -> Sequence[Any]:
        """Run `sql` under the session's current settings, without retries; return its rows."""
        with closing(self._connection.cursor()) as cursor:
            return _fetch_response(cursor, sql, ()).rows

    def run_statement(self, sql: str, values: Sequence[object]) -> _StatementResponse:
        try:
            if self._is_in_transaction:
                response = self._execute_statement(sql, values)
            else:
                response = self._run_autocommitted(sql, values)
        except pyodbc.Error as error:
            self._raise_for_conflicting_triggers(DiagnosticRecord.from_exception(error))
            raise
        if sql in (BEGIN_SQL, ROLLBACK_SQL, "COMMIT"):
            self._is_in_transaction = sql == BEGIN_SQL
        return response

    def _run_autocommitted(self, sql: str, values: Sequence[object]) -> _StatementResponse:
        """Run `sql` outside a transaction, and retry it after a deadlock or a lock timeout."""
        is_read = store_isolation.is_read_statement(sql)
        failure_count = timeout_count = 0
        deadline = time.monotonic() + self._connection.timeout
        while True:
            self._apply_settings(
                self._get_read_settings(timeout_count) if is_read else WRITE_SETTINGS
            )
            try:
                return self._execute_statement(sql, values)
            except pyodbc.Error as error:
                record = DiagnosticRecord.from_exception(error)
                if is_read and record.number == errors.LOCK_TIMEOUT:
                    # Retry until `deadline` without counting a failure, so that a read waits for a
                    # lock as long as a write would.
                    if time.monotonic() >= deadline:
                        raise
                    timeout_count += 1
                    continue
                if is_read and record.number in store_isolation.SNAPSHOT_ERRORS:
                    self.read_isolation = ReadIsolation.LOCKING
                elif is_read and record.is_informational:
                    # The warning hides the error, which may be a deadlock or a lock timeout.
                    timeout_count += 1
                elif record.number != errors.DEADLOCK_VICTIM:
                    raise
                failure_count += 1
                if failure_count == MAX_DEADLOCK_ATTEMPTS:
                    raise

    def _execute_statement(self, sql: str, values: Sequence[object]) -> _StatementResponse:
        """Run `sql` on one reused cursor, so that a repeated statement is prepared once."""
        cursor, self._cursor = self._cursor or self._connection.cursor(), None
        try:
            response = _fetch_response(cursor, sql, values)
        except BaseException:
            # A failed cursor keeps the connection busy until it is closed.
            with suppress(pyodbc.Error):
                cursor.close()
            raise
        self._cursor = cursor
        return response

    def _get_read_settings(self, timeout_count: int) -> str:
        if self.read_isolation is None:
            self.read_isolation = store_isolation.detect_read_isolation(self.run_query)
        return store_isolation.get_read_settings(self.read_isolation, timeout_count)

    def _apply_settings(self, settings: str) -> None:
        if settings != self._settings:
            # The session's settings are unknown if the query is interrupted.
            self._settings = None
            self.run_query(settings)
            self._settings = settings

    def _raise_for_conflicting_triggers(self, record: DiagnosticRecord) -> None:
        """Raise an error that names the triggers, if `record` reports a trigger conflict.

        The server's message names only the table that has the triggers.
        """
        if record.number == store_triggers.TRIGGER_FORBIDS_OUTPUT and (
            message := store_triggers.describe_conflicting_triggers(self.run_query)
        ):
            raise pyodbc.ProgrammingError(record.state, f"{record.text} {message}")


class StoreCursor:
    """A cursor that buffers a whole response, so that a slow caller holds no lock on the server."""

    def __init__(self, connection: SqlServerStoreConnection) -> None:
        self._connection = connection
        self.description: Any = None
        self.rowcount = -1
        self._rows: Iterator[Any] = iter(())

    def execute(self, sql: str, values: Sequence[object] = ()) -> Self:
        response = self._connection.run_statement(sql, values)
        self.description, rows, self.rowcount = response
        self._rows = iter(rows)
        return self

    def executemany(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self.rowcount = sum(self.execute(sql, values).rowcount for values in rows)

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> list[Any]:
        return list(islice(self._rows, size))

    def fetchall(self) -> list[Any]:
        return list(self._rows)

    def nextset(self) -> bool:
        return False

    def close(self) -> None:
        self._rows = iter(())


def _fetch_response(cursor: Any, sql: str, values: Sequence[object]) -> _StatementResponse:
    """Execute `sql`, and return its last result set and its last row count."""
    execute_with_types(cursor, sql, values)
    response = _StatementResponse()
    for _ in iterate_results(cursor, _raise_for_disconnect):
        if cursor.description:
            response = response._replace(description=cursor.description, rows=cursor.fetchall())
        elif cursor.rowcount >= 0:
            response = response._replace(row_count=cursor.rowcount)
    return response


def _raise_for_disconnect(record: DiagnosticRecord) -> None:
    if errors.is_disconnect(record):
        raise pyodbc.OperationalError(record.state, record.text)
