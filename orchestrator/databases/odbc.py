"""Runs scripts through pyodbc, on any database that has an ODBC driver.

`SqlServerSession` extends this module's `OdbcSession`.
"""

import struct
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from sqlalchemy import URL
from sqlalchemy.connectors.pyodbc import PyODBCConnector
lazy import pyodbc

from orchestrator.databases.generic import DriverSession, GenericDatabase
from orchestrator.databases.odbc_connection import OdbcConnection
from orchestrator.databases.odbc_driver import consume_messages, iterate_results
from orchestrator.databases.odbc_errors import DiagnosticRecord
from orchestrator.databases.results import VALUE_TYPES, Column, Spool, ValueType, ZonedTimestamp
from orchestrator.databases.script import Statement
from orchestrator.databases.session import Session, SessionListener, build_statement_error
from orchestrator.model.execution_errors import Failure, ProcessFailed
from orchestrator.model.formatting import collapse_whitespace

# Without a converter, pyodbc cannot fetch these types, even in rows that are discarded.
_VARIANTS, _USER_DEFINED, _DATETIMEOFFSET = (-16, -150), -151, -155
_DRIVER_STATES = (None, "07002", "HY000")
#: The SQLSTATE classes with which a live server can reject `SELECT 1`: an aborted transaction, and
#: a dialect that requires FROM.
_PROBE_REJECTION_CLASSES = ("25", "37", "42")
_MAX_ERROR_COUNT = 100

#: The rows of each result set that was kept.
ResultSets = list[list[Any]]


class OdbcDatabase(GenericDatabase):
    def connect(self, url: URL, listener: SessionListener) -> Session:
        return OdbcSession(self.open_connection(url), listener)

    def open_connection(self, url: URL) -> OdbcConnection:
        (connection_string,), _ = PyODBCConnector().create_connect_args(url)
        return OdbcConnection(connection_string)


class OdbcSession(DriverSession):
    """A session on a pyodbc connection."""

    def __init__(self, connection: OdbcConnection, listener: SessionListener) -> None:
        super().__init__(listener)
        self._odbc_connection = connection
        self._connection = connection.driver_connection
        self.connection_string = connection.connection_string
        self._was_cancelled = self._is_capturing = False
        self._cursor: pyodbc.Cursor | None = None
        #: Held during a cancel, since closing the cursor would free the handle that the
        #: cancel uses.
        self._cursor_lock = threading.Lock()
        #: The errors of the current request.
        self._errors: list[DiagnosticRecord] = []
        for sql_type in _VARIANTS:
            self._connection.add_output_converter(sql_type, self._reject_captured_variant)
        self._connection.add_output_converter(_USER_DEFINED, lambda data: data)
        self._connection.add_output_converter(_DATETIMEOFFSET, _decode_datetimeoffset)

    def execute_statement(self, statement: Statement, parameters: Mapping[str, str]) -> None:
        text, names = statement.convert_placeholders_to_markers(parameters, lambda _: "?")
        with self._add_error_location(statement, parameters):
            self.run_batch(text, [parameters[name] for name in names], lambda _: False, [])
        self.track_transaction(statement)

    def run_query(self, sql: str, *values: object) -> list[Any]:
        """Return the rows of the last result set of `sql`."""
        results: ResultSets = [[]]
        self.run_batch(sql, values, lambda _: True, results)
        return results[-1]

    def fetch_row(self, sql: str, *values: object) -> Sequence[Any]:
        """Return the first row of the last result set of `sql`, or raise ProcessFailed."""
        rows = self.run_query(sql, *values)
        if not rows:
            raise ProcessFailed(f"The server returned no row for: {collapse_whitespace(sql)}")
        return tuple(rows[0])

    def run_batch(
        self,
        sql: str,
        values: Sequence[object],
        should_keep: Callable[[str], bool],
        result_sets: ResultSets,
    ) -> None:
        """Send `sql` and read the whole response.

        `should_keep` receives the name of each result set's first column, and returns whether to
        keep the rows. Kept rows are appended to `result_sets` immediately, so that the caller has
        them even if a later statement fails.
        """
        self._errors = []
        with self._translate_errors(), self._open_cursor() as cursor:
            try:
                with self._capture_diagnostics(cursor):
                    self._send_batch(cursor, sql, values)
                    self._read_results(cursor, should_keep, result_sets)
            finally:
                consume_messages(cursor, self._consume_message)
        if self._errors:
            raise self._build_error()
        if self._was_cancelled:
            # A cancelled batch can return without an error.
            self._was_cancelled = False
            self.listener.raise_if_stopped()

    def quote_name(self, name: str) -> str:
        # The driver reports a space if the database has no quoted identifiers.
        quote = str(self._connection.getinfo(pyodbc.SQL_IDENTIFIER_QUOTE_CHAR)).strip() or '"'
        return quote + name.replace(quote, quote * 2) + quote

    def begin(self) -> None:
        with self._translate_errors():
            self._connection.autocommit = False
        self._is_in_transaction = True

    def commit(self) -> None:
        with self._translate_errors():
            self._connection.commit()
        self._is_in_transaction = False

    def is_connected(self) -> bool:
        try:
            self.run_query("SELECT 1")
        except ProcessFailed as error:
            return (error.failures[0].sql_state or "").startswith(_PROBE_REJECTION_CLASSES)
        return True

    def cancel_statement(self) -> None:
        if self._cursor and not self._cursor_lock.locked():
            self._was_cancelled = True
            # Microsoft's driver blocks until the server acknowledges, which may be never.
            threading.Thread(target=self._send_cancel, daemon=True).start()

    def abort_connection(self) -> None:
        self._odbc_connection.abort()

    def close(self) -> None:
        self._odbc_connection.close()

    def _send_batch(self, cursor: Any, sql: str, values: Sequence[object]) -> None:
        cursor.execute(sql, *values)

    def _drain_result(self, cursor: Any) -> None:
        self.drain_cursor(cursor, map(_build_column, cursor.description))

    def _capture_diagnostics(self, cursor: Any) -> AbstractContextManager[None]:
        """Return a context that passes the records which pyodbc omits to `_consume_record`."""
        return nullcontext()

    def _read_results(
        self, cursor: Any, should_keep: Callable[[str], bool], result_sets: ResultSets
    ) -> None:
        for _ in iterate_results(cursor, self._consume_message):
            if cursor.description and should_keep(cursor.description[0][0]):
                result_sets.append(cursor.fetchall())
            elif cursor.description:
                self._is_capturing = isinstance(self.pending_sink, Spool)
                self._drain_result(cursor)
                self._is_capturing = False

    @contextmanager
    def _open_cursor(self) -> Iterator[Any]:
        """Yield a new cursor, and close it on exit. An open cursor keeps the connection busy."""
        self._cursor = cursor = self._connection.cursor()
        try:
            yield cursor
        finally:
            with self._cursor_lock:
                self._cursor = None
            with suppress(pyodbc.Error):
                cursor.close()

    def _send_cancel(self) -> None:
        with self._cursor_lock, suppress(pyodbc.Error):
            if self._cursor:
                self._cursor.cancel()

    def _consume_message(self, record: DiagnosticRecord) -> None:
        self._consume_record(record, is_error=record.is_link_failure)

    def _consume_record(self, record: DiagnosticRecord, is_error: bool) -> None:
        if not is_error:
            if not self.consume_log_message(record.text):
                self.listener.say(record.text)
        elif len(self._errors) < _MAX_ERROR_COUNT and record not in self._errors:
            self._errors.append(record)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except pyodbc.Error as error:
            self._errors = self._errors or [DiagnosticRecord.from_exception(error)]
            raise self._build_error() from None

    def _build_error(self) -> ProcessFailed:
        """Return the collected errors as one ProcessFailed, and clear the list.

        Server errors come first, because they cause the driver errors.
        """
        errors, self._errors = self._errors, []
        errors.sort(key=lambda record: not record.is_from_server)
        return ProcessFailed(*(record.to_failure() for record in errors))

    @contextmanager
    def _add_error_location(
        self, statement: Statement, parameters: Mapping[str, str]
    ) -> Iterator[None]:
        try:
            yield
        except ProcessFailed as error:
            cause, *later_failures = error.failures
            raise build_statement_error(
                statement, parameters, _add_marker_hint(statement, cause), *later_failures
            ) from None

    def _reject_captured_variant(self, data: bytes | None) -> None:
        if data is not None and self._is_capturing:
            raise ProcessFailed("A sql_variant cannot be read for an output table. CAST it.")


def _add_marker_hint(statement: Statement, failure: Failure) -> Failure:
    if "?" not in statement.text or failure.sql_state not in _DRIVER_STATES:
        return failure
    hint = "The ODBC driver may have parsed a ? in the text as a parameter marker."
    return failure._replace(message=f"{failure.message} {hint}")


def _build_column(description: Any) -> Column:
    name, python_type, _, _, _, scale, _ = description
    # pyodbc describes every type that has a converter as text. Only datetimeoffset has a scale.
    value_type = ValueType.ZONED if python_type is str and scale else VALUE_TYPES.get(python_type)
    return Column(name, value_type, scale if value_type is ValueType.DECIMAL else None)


def _decode_datetimeoffset(data: bytes | None) -> ZonedTimestamp | None:
    if data is None:
        return None
    year, month, day, hour, minute, second, nanoseconds, *offset = struct.unpack("<h5HI2h", data)
    sign = "-" if min(offset) < 0 else "+"
    return ZonedTimestamp(
        f"{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{nanoseconds // 100:07}"
        f"{sign}{abs(offset[0]):02}:{abs(offset[1]):02}"
    )


DATABASE = OdbcDatabase()
