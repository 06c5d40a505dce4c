"""The interface of a database connection that belongs to one execution."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

from orchestrator.databases.catalog import CatalogListing
from orchestrator.databases.results import Column, ResultSink
from orchestrator.databases.script import Statement, quote_identifier
from orchestrator.model.execution import Effect
from orchestrator.model.execution_errors import Failure, ProcessFailed
from orchestrator.model.execution_log import ExecutionLogger, apply_log_entry
from orchestrator.model.log_values import format_log_value
from orchestrator.model.names import split_name
from orchestrator.model.parameters import get_parameter_key
lazy from orchestrator.databases.compile_errors import CompileError
lazy from orchestrator.databases.table import DestinationTable

_FETCH_SIZE = 1000

# The logging routines send a JSON entry as server messages: any number of parts, then the last.
_ENTRY_PART, _ENTRY_END = "sprockit+", "sprockit:"
#: The prefix of a message that only flushes the previous entry from the server's and driver's
#: buffers.
_PADDING = "sprockit padding:"


class SessionListener(ExecutionLogger, Protocol):
    """Receives a session's output and log entries, and signals when the session must stop."""

    def say(self, line: str) -> None:
        """Append `line` to the process's output."""

    def raise_if_stopped(self) -> None: ...


class NullListener:
    """The listener of an internal session. It discards output and log entries."""

    timeout_error: ProcessFailed | None = None

    def say(self, line: str) -> None:
        return

    def log_property(self, name: str, value: str | None) -> None:
        return

    def log_event(self, msg: str | None, rows: int | None = None, is_warning: bool = False) -> None:
        return

    def raise_if_stopped(self) -> None:
        if self.timeout_error:
            raise self.timeout_error


class ProcedureParameter(NamedTuple):
    """A parameter in a procedure's signature."""

    name: str
    type_name: str
    #: The type with its length or precision.
    type_sql: str
    is_input: bool
    is_output: bool
    #: None if the catalog does not report it.
    has_default: bool | None = None
    is_variadic: bool = False


class Procedure(NamedTuple):
    """The database object that a process names, including the signature of a procedure."""

    database: str
    schema: str
    name: str
    #: The object type, such as "view". Only a "procedure" is run.
    kind: str
    parameters: Sequence[ProcedureParameter] = ()
    #: The procedure, or code that it calls, may commit or roll back its caller's transaction.
    may_end_transaction: bool = False
    #: The procedure may call code whose changes to the session outlast the call.
    has_nested_calls: bool = False

    def add_failure_location(self, failure: Failure) -> Failure:
        """Return `failure` with the routine and line at which the error occurred.

        The routine may be one that this procedure calls.
        """
        routine = failure.routine or self.name
        schema = failure.schema or (self.schema if routine == self.name else None)
        location = routine + (f", line {failure.line}" if failure.line else "")
        return failure._replace(
            message=f"{failure.message} ({location})",
            database=self.database,
            schema=schema,
            routine=routine,
        )


class RowStream(NamedTuple):
    """A query's rows in one of `Database.bulk_formats`."""

    data_format: str
    #: Each chunk of data, with the number of rows so far. The last number is exact.
    chunks: Iterator[tuple[bytes, int]]


class LockedTable(NamedTuple):
    """A table on which a transaction holds a lock."""

    name: str
    is_written: bool
    #: The transaction has truncated or altered the table.
    is_redefined: bool


class Session(ABC):
    """A connection that autocommits until `begin`. A SQL error raises ProcessFailed."""

    #: False if changes can survive a rollback, as DDL does on some servers.
    has_complete_rollback = True
    #: The session holds the process's lock, by which a later execution can find and terminate it.
    has_lock = False

    #: Set once the session has finished without calling user code, so that it may be reused.
    is_stateless = False

    def __init__(self, listener: SessionListener) -> None:
        self.listener = listener
        self._partial_entry = ""
        self._logged_keys: set[str] = set()
        self._sink: ResultSink | None = None

    @abstractmethod
    def execute_statement(self, statement: Statement, parameters: Mapping[str, str]) -> None:
        """Run `statement` to completion, and discard the rows that no sink captures."""

    @abstractmethod
    def run_query(self, sql: str, *values: object) -> list[Any]:
        """Run the internal query `sql` and return its rows. `sql` uses the driver's markers."""

    @abstractmethod
    def is_in_transaction(self) -> bool: ...

    @abstractmethod
    def cancel_statement(self) -> None:
        """Cancel the running statement, if any. This is called from another thread."""

    @abstractmethod
    def close(self) -> None:
        """Roll back any open transaction, and disconnect."""

    def begin(self) -> None:
        self.execute_statement(Statement("BEGIN", 0, ("BEGIN",)), {})

    def begin_read_committed(self) -> None:
        """Begin a transaction whose statements see what was committed before a lock was granted."""
        self.begin()

    def commit(self) -> None:
        self.execute_statement(Statement("COMMIT", 0, ("COMMIT",)), {})

    @contextmanager
    def capture_result(self, sink: ResultSink) -> Iterator[None]:
        """Send the first result set of a script or a procedure call to `sink`."""
        self._sink = sink
        try:
            yield
        finally:
            self._sink = None

    @property
    def pending_sink(self) -> ResultSink | None:
        return self._sink if self._sink and self._sink.is_accepting else None

    def drain_cursor(self, cursor: Any, columns: Iterable[Column]) -> None:
        """Fetch the whole result set of `cursor`, and pass the rows to the pending sink, if any.

        `columns` is iterated only if there is a pending sink.
        """
        if sink := self.pending_sink:
            sink.begin_result(list(columns))
        fetch_size = sink.batch_size if sink else _FETCH_SIZE
        while True:
            rows = cursor.fetchmany(fetch_size)
            if sink:
                sink.add_rows(list(map(tuple, rows)))
            # An extra fetch after the last row would make pyodbc discard the following messages.
            if len(rows) < fetch_size:
                return

    def open_table(self, name: str) -> DestinationTable:
        """Return the output table `name`, which need not exist."""
        raise ProcessFailed(f"Output table '{name}' must be in PostgreSQL, SQL Server or SQLite.")

    def execute_dml(self, sql: str, *values: object) -> int:
        """Run the internal statement `sql`, and return the number of rows that it changed."""
        raise NotImplementedError("open_table requires an override of execute_dml")

    # Reading the source of a transfer

    def set_read_only(self) -> None:
        """Make the server reject any change in this session, if it has such a setting."""
        return

    def quote_name(self, name: str) -> str:
        return quote_identifier(name)

    def resolve_table_name(self, name: str) -> str:
        """Return the SQL for the table `name`, as a user has written it.

        An ordinary part stays unquoted, so that the server applies its own rules for case.
        """
        return ".".join(
            part
            if re.fullmatch(r"([^\W\d]\w*)?", part) and not re.search(rf'[\["`]{part}[\]"`]', name)
            else self.quote_name(part)
            for part in split_name(name)
        )

    def load_primary_key(self, table_name: str) -> list[str]:
        """Return the names of the primary key columns of `table_name`, if they can be read."""
        return []

    def list_open_transactions(self) -> frozenset[str] | None:
        """Return ids for the other transactions that may write to this database before they end.

        Return None if the server does not list them.
        """
        return None

    def read_min_active_rowversion(self) -> bytes | None:
        """Return the least row version that may be uncommitted, if the server has row versions."""
        return None

    def describe_query(
        self, statement: Statement, parameters: Mapping[str, str]
    ) -> list[Column] | None:
        """Return the columns of the query `statement`, without running it.

        Return None if it is invalid, or if `stage_query` and `stream_query` cannot run it.
        """
        return None

    def can_stage_query(self, statement: Statement, parameters: Mapping[str, str]) -> bool:
        """Return whether `stage_query` accepts a query that `describe_query` has described."""
        return True

    def stage_query(
        self, statement: Statement, parameters: Mapping[str, str], columns: list[Column]
    ) -> tuple[str, list[Column]]:
        """Store the result of `statement` in a temporary table with the columns c0, c1 and so on.

        `columns` are from `describe_query`. Return the table's name and the result's columns.
        """
        raise NotImplementedError("describe_query requires an override of stage_query")

    def can_stream_to(self, data_formats: Sequence[str]) -> bool:
        """Return whether `stream_query` encodes rows only in formats among `data_formats`."""
        return False

    def stream_query(
        self,
        statement: Statement,
        parameters: Mapping[str, str],
        source_columns: Sequence[Column],
        table_columns: Sequence[Column],
        indexes: Sequence[int],
        constants: Sequence[object],
    ) -> RowStream:
        """Run `statement`, and return its rows encoded for `table_columns`.

        Each row has the values of the `source_columns` at `indexes`, followed by `constants`.
        """
        raise NotImplementedError("can_stream_to requires an override of stream_query")

    # Connection state, locks and recovery

    def check_readable(self) -> None:
        """Raise ProcessFailed if the database accepted the connection but cannot be read."""
        return

    def is_connected(self) -> bool:
        """Return whether the connection is usable.

        After an error, False means that the connection was lost.
        """
        return True

    def is_commit_rejected(self) -> bool:
        """Return whether the transaction is known to be uncommitted, after `commit` failed."""
        return self.is_connected()

    def get_rollback_effect(self) -> Effect:
        """Return the `Effect` of a failed execution after its transaction is rolled back.

        The transaction is the one that `begin` started.
        """
        return Effect.ROLLED_BACK

    def abort_connection(self) -> None:
        """Abort the connection on the client side, so that a blocked call fails.

        This needs no response from the server, and is called from another thread.
        """
        return

    def try_acquire_lock(self, lock_id: int, execution_id: int) -> bool:
        """Try to acquire the lock `lock_id` until disconnection, and return whether it was granted.

        This also makes `execution_id` available to the logging routines.
        """
        return True

    def terminate_lock_holder(self, lock_id: int, execution_id: int | None = None) -> None:
        """Terminate the session that holds the lock `lock_id`.

        If `execution_id` is given, terminate the session only if it belongs to that execution.
        """
        return

    def get_recovery_token(self, *, shares_log_with_store: bool) -> str | None:
        """Return the id of the open transaction for `has_committed`, or None if unsupported.

        `shares_log_with_store` is true if this database and the store use the same write-ahead
        log.
        """
        return None

    def has_committed(self, recovery_token: str) -> bool | None:
        """Return whether the transaction of `recovery_token` committed, or None if unknown."""
        return None

    def prepare_for_commit(self) -> bool:
        """Return whether a transaction is open and needs a commit.

        This is called after the last statement has succeeded.
        """
        return self.is_in_transaction()

    def find_procedure(self, parts: Sequence[str], parameter_names: Container[str]) -> Procedure:
        """Return the object with the name `parts`. `parameter_names` selects among overloads."""
        raise ProcessFailed(
            "Stored procedures can be run by name only on SQL Server and PostgreSQL. "
            "Call this one from <Sql>."
        )

    def call_procedure(
        self, procedure: Procedure, parameters: Mapping[str, str], try_catch: bool
    ) -> int | None:
        """Call `procedure`, and return its return code.

        Return None if the dialect has no return codes. If `try_catch` is true, a SQL Server
        session wraps the call in TRY...CATCH.
        """
        raise NotImplementedError("find_procedure requires an override of call_procedure")

    def read_catalog(self, database: str | None) -> CatalogListing:
        """Return the catalog of `database`, or of the connected database if that is None."""
        raise ProcessFailed("The catalog cannot be read through this type of connection.")

    def list_locked_tables(self) -> list[LockedTable]:
        """Return each table that the open transaction has used.

        The result is empty if the server does not report them.
        """
        return []

    def find_compile_error(self, statement: Statement) -> CompileError | None:
        """Return the server's error for `statement`, which is compiled and never run.

        Return None if the server finds no error, or cannot compile a statement without running it.
        """
        return None

    def log_outputs(self, outputs: Iterable[tuple[str, object]]) -> None:
        """Log `outputs` as properties, skipping the names that the procedure has already logged.

        A logged value takes precedence, since an output parameter may only repeat its input.
        """
        for name, value in outputs:
            if get_parameter_key(name) not in self._logged_keys:
                self.listener.log_property(name, format_log_value(value))

    def consume_log_message(self, message: str) -> bool:
        """Handle `message` if a logging routine sent it, and return whether it was handled."""
        if message.startswith(_ENTRY_PART):
            # Each part ends with a sentinel character, since drivers trim trailing spaces.
            self._partial_entry += message[len(_ENTRY_PART) : -1]
            return True
        if not message.startswith(_ENTRY_END):
            return message.startswith(_PADDING)
        text, self._partial_entry = self._partial_entry + message[len(_ENTRY_END) :], ""
        try:
            apply_log_entry(self.listener, entry := json.loads(text))
            self._logged_keys.add(get_parameter_key(str(entry.get("name"))))
        except ValueError, TypeError, AttributeError:
            return False
        return True


def build_statement_error(
    statement: Statement, parameters: Mapping[str, str], failure: Failure, *later_failures: Failure
) -> ProcessFailed:
    """Return the ProcessFailed for `failure` in `statement`.

    The message gives the script line, and names each placeholder that has no value in `parameters`.
    """
    message = failure.message
    unbound_names = [
        token.text for token in statement.placeholders if token.text[1:] not in parameters
    ]
    if unbound_names:
        message += f" No parameter gives a value to {', '.join(dict.fromkeys(unbound_names))}."
    line = failure.line or statement.line or None
    if statement.line:
        is_exact = (failure.line and not failure.routine) or "\n" not in statement.text.strip()
        script_line = statement.line if failure.routine else line
        message += (
            f" ({'' if is_exact else 'in the part that starts at '}script line {script_line})"
        )
    return ProcessFailed(failure._replace(message=message, line=line), *later_failures)
