"""Sends statements to PostgreSQL, and converts their results and errors."""

import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import pq
from psycopg.errors import Diagnostic
from sqlalchemy import URL

from orchestrator.databases.postgresql.connection_reuse import (
    acquire_connection,
    release_connection,
)
from orchestrator.databases.postgresql.parameters import bind_parameters
from orchestrator.databases.postgresql.results import (
    UNAMBIGUOUS_OUTPUT,
    ResultReader,
)
from orchestrator.databases.results import ResultSink, Spool
from orchestrator.databases.script import Statement
from orchestrator.databases.session import (
    Session,
    SessionListener,
    build_statement_error,
)
from orchestrator.databases.table import RejectedRowError
from orchestrator.model.execution_errors import ERROR_DETAIL_MARKER, Failure, ProcessFailed
from orchestrator.model.formatting import collapse_whitespace
from orchestrator.system.network import duplicate_socket
from orchestrator.system.polling import wait_for_descriptor

_NOT_IN_TRANSACTION = ("25001", "2D000")
#: The SQLSTATE classes of errors in the text of a statement.
_STATEMENT_ERROR_CLASSES = ("0A", "22", "3F", "42")
_FETCH_SIZE = 100
_ROW_STATUSES = (pq.ExecStatus.TUPLES_CHUNK, pq.ExecStatus.TUPLES_OK)
_VOID = 2278
_COPIED_LINE = re.compile(r"^COPY .*?, line (\d+)", re.MULTILINE)
_COPIED_COLUMN = re.compile(r"COPY .*?, line \d+, column ([^:]+)")
_ROUTINE_CONTEXT = re.compile(r"PL/pgSQL function (?:([^.(\s]+)\.)?([^(\s]+)\(.*\) line (\d+)")


class LibpqSession(Session):
    """A session that uses libpq directly, to discard uncaptured rows without converting them."""

    def __init__(self, url: URL, listener: SessionListener) -> None:
        super().__init__(listener)
        self._connection = acquire_connection(url)
        self._connection.add_notice_handler(self._handle_notice)

    def is_connected(self) -> bool:
        return self._connection.pgconn.status == pq.ConnStatus.OK

    def abort_connection(self) -> None:
        with (
            suppress(psycopg.Error, OSError),
            duplicate_socket(self._connection.fileno()) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)

    def execute_statement(self, statement: Statement, parameters: Mapping[str, str]) -> None:
        sql, values, type_oids, _ = bind_parameters(
            self._describe_parameters, statement, parameters
        )
        if failure := self._run_statement(sql, values, statement.line, type_oids=type_oids):
            raise build_statement_error(statement, parameters, failure)

    def run_query(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        with self._translate_errors(sql):
            cursor = self._connection.execute(self._encode_text(sql), values or None)
            return cursor.fetchall() if cursor.rownumber is not None else []

    def execute_dml(self, sql: str, *values: object) -> int:
        with self._translate_errors(sql):
            return self._connection.execute(self._encode_text(sql), values or None).rowcount

    @contextmanager
    def capture_result(self, sink: ResultSink) -> Iterator[None]:
        if isinstance(sink, Spool):
            self.run_query(UNAMBIGUOUS_OUTPUT)
        with super().capture_result(sink):
            yield

    def is_in_transaction(self) -> bool:
        return self._connection.pgconn.transaction_status != pq.TransactionStatus.IDLE

    def cancel_statement(self) -> None:
        with suppress(psycopg.Error):
            self._connection.cancel_safe(timeout=2)

    def close(self) -> None:
        if self.is_stateless and not self.is_in_transaction():
            self._connection.remove_notice_handler(self._handle_notice)
            release_connection(self._connection)
        else:
            self._connection.close()

    def _encode_text(self, text: str) -> bytes:
        """Return `text` in the session's client_encoding, which a dump or a script can set."""
        if text.isascii():
            return text.encode()
        # psycopg calls SQL_ASCII "ascii", but the server then accepts any bytes.
        encoding = self._connection.info.encoding
        try:
            return text.encode("utf-8" if encoding == "ascii" else encoding)
        except UnicodeEncodeError as error:
            raise ProcessFailed(
                f"The character {text[error.start]!r} does not exist in the session's "
                f"client_encoding, {encoding}. Remove the SET client_encoding from the script."
            ) from None

    def _describe_parameters(self, sql: str, type_oids: Sequence[int]) -> list[int] | Diagnostic:
        """Return the parameter type OIDs that the server infers for `sql`, or the parse error."""
        result = self._describe_statement(sql, type_oids)
        if isinstance(result, Diagnostic):
            return result
        return [result.param_type(index) for index in range(result.nparams)]

    def _describe_statement(
        self, sql: str, type_oids: Sequence[int]
    ) -> pq.abc.PGresult | Diagnostic:
        """Return the server's description of `sql`, or the parse error.

        `sql` is not executed, and a parse error leaves an open transaction usable.
        """
        server, has_savepoint = self._connection.pgconn, self.is_in_transaction()
        if has_savepoint:
            self.run_query("SAVEPOINT sprockit_describe")
        with self._translate_errors(sql):
            result = server.prepare(b"", self._encode_text(sql), type_oids)
            if result.status == pq.ExecStatus.COMMAND_OK:
                result = server.describe_prepared(b"")
        error = Diagnostic(result) if result.status != pq.ExecStatus.COMMAND_OK else None
        if error and not (error.sqlstate or "").startswith(_STATEMENT_ERROR_CLASSES):
            # A cancel, a timeout or a lost connection.
            raise ProcessFailed(self._build_failure(error, 0, sql))
        if has_savepoint:
            rollback = "ROLLBACK TO sprockit_describe; " if error else ""
            self.run_query(f"{rollback}RELEASE sprockit_describe")
        return error or result

    def _run_statement(
        self,
        sql: str,
        values: Sequence[str | None],
        line: int,
        output_values: list[str | None] | None = None,
        type_oids: Sequence[int] | None = None,
    ) -> Failure | None:
        """Run `sql`, and return its failure or None.

        If `output_values` is given, the result's values are appended to that list, in the server's
        text form.
        """
        failure = reader = None
        sink = self.pending_sink
        try:
            chunk_size = sink.batch_size if sink else _FETCH_SIZE
            for result in self._stream_results(sql, values, type_oids, chunk_size):
                if sink and result.status in _ROW_STATUSES and has_non_void_column(result):
                    reader = reader or ResultReader(self._connection, sink, result)
                    reader.read_chunk(result)
                if result.status == pq.ExecStatus.TUPLES_CHUNK:
                    if output_values is not None:
                        texts = (result.get_value(0, column) for column in range(result.nfields))
                        output_values += (None if text is None else text.decode() for text in texts)
                elif result.status == pq.ExecStatus.FATAL_ERROR:
                    failure = failure or self._build_failure(Diagnostic(result), line, sql)
                elif result.command_tuples is not None and result.command_status:
                    self.listener.say(result.command_status.decode())
        except psycopg.Error as error:
            return failure or Failure(f"The connection was lost: {collapse_whitespace(error)}")
        return failure

    @contextmanager
    def _translate_errors(self, sql: str) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if error.pgresult is not None:
                failure = ProcessFailed(self._build_failure(error.diag, 0, sql))
                if line := _COPIED_LINE.search(error.diag.context or ""):
                    raise RejectedRowError(failure, int(line[1]) - 1) from None
                raise failure from None
            cause = "" if self.is_connected() else "The connection was lost: "
            raise ProcessFailed(cause + collapse_whitespace(error)) from None

    def _stream_results(
        self,
        sql: str,
        values: Sequence[str | None],
        type_oids: Sequence[int] | None,
        chunk_size: int,
    ) -> Iterator[pq.abc.PGresult]:
        server = self._connection.pgconn
        encoded_values = [value if value is None else self._encode_text(value) for value in values]
        server.send_query_params(self._encode_text(sql), encoded_values, type_oids)
        server.set_chunked_rows_mode(chunk_size)
        while result := self._wait_for_result():
            if result.status == pq.ExecStatus.COPY_IN:
                server.put_copy_end(b"a script has no standard input to copy from")
                server.flush()
            elif result.status == pq.ExecStatus.COPY_OUT:
                while (size := server.get_copy_data(1)[0]) >= 0:
                    if not size:
                        self._wait_for_socket()
            else:
                yield result

    def _wait_for_result(self) -> pq.abc.PGresult | None:
        server = self._connection.pgconn
        while server.flush():
            self._wait_for_socket(or_writable=True)
        while server.is_busy():
            self._wait_for_socket()
        return server.get_result()

    def _wait_for_socket(self, *, or_writable: bool = False) -> None:
        wait_for_descriptor(self._connection.pgconn.socket, or_writable=or_writable)
        self._connection.pgconn.consume_input()

    def _handle_notice(self, notice: Diagnostic) -> None:
        if not self.consume_log_message(notice.message_primary or ""):
            self.listener.say(f"{notice.severity}: {notice.message_primary}")

    def _build_failure(self, error: Diagnostic, line: int, sql: str) -> Failure:
        detail = error.message_detail and ERROR_DETAIL_MARKER + error.message_detail
        parts = [error.message_primary or "The connection was lost", detail]
        parts.append(error.message_hint)
        if column := _COPIED_COLUMN.match(error.context or ""):
            parts.append(f"The error is in column {column[1]}")
        if error.sqlstate in _NOT_IN_TRANSACTION:
            parts.append('Set transaction="false" on the process.')
        message = " ".join(part.strip().rstrip(".") + "." for part in parts if part)
        # PostgreSQL has no error numbers, but most of its SQLSTATEs are all digits.
        number = int(state) if (state := error.sqlstate or "").isdigit() else None
        failure = Failure(message, number, error.sqlstate, database=self._connection.info.dbname)
        if routine := _ROUTINE_CONTEXT.search(error.context or ""):
            return failure._replace(schema=routine[1], routine=routine[2], line=int(routine[3]))
        if error.statement_position and line:
            line_offset = sql.count("\n", 0, int(error.statement_position))
            return failure._replace(line=line + line_offset)
        return failure


def has_non_void_column(result: pq.abc.PGresult) -> bool:
    """Return whether `result` has a column whose type is not void.

    The result of `SELECT do_something()` can have only void columns.
    """
    return any(result.ftype(index) != _VOID for index in range(result.nfields))
