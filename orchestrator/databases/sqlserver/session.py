"""An execution's connection to SQL Server."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from sqlalchemy import URL

from orchestrator.databases.catalog import CatalogListing
from orchestrator.databases.odbc import OdbcSession, ResultSets
from orchestrator.databases.results import Column, RowSample
from orchestrator.databases.script import Statement
from orchestrator.databases.session import Procedure, SessionListener
from orchestrator.databases.sqlserver import catalog, locks, procedures, signatures, syntax
from orchestrator.databases.sqlserver.binding import execute_with_types
from orchestrator.databases.sqlserver.bulk_copy import BulkCopier
from orchestrator.databases.sqlserver.connection_reuse import acquire_connection, release_connection
from orchestrator.databases.sqlserver.connection_string import build_connection_string
from orchestrator.databases.sqlserver.context_values import ContextValues, can_store_in_context
from orchestrator.databases.sqlserver.diagnostics import capture_diagnostics
from orchestrator.databases.sqlserver.engines import get_engine_expressions
from orchestrator.databases.sqlserver.result_columns import (
    describe_columns,
    preserve_time_precision,
)
from orchestrator.databases.sqlserver.script_parameters import bind_parameters
from orchestrator.databases.sqlserver.table import SqlServerTable
from orchestrator.databases.sqlserver.transaction import STATE_COLUMN, SqlServerTransaction
from orchestrator.model.execution import Effect
from orchestrator.model.execution_errors import Failure, ProcessFailed
from orchestrator.model.names import split_name
from orchestrator.model.parameters import WATERMARK
lazy from orchestrator.databases.compile_errors import CompileError
lazy from orchestrator.databases.sqlserver import compilation

_WATERMARK_KEY, _EXECUTION_KEY = "N'sprockit.watermark'", "N'sprockit.execution'"
_FINAL_STATE = f"SELECT @@TRANCOUNT, CAST(SESSION_CONTEXT({_WATERMARK_KEY}) AS NVARCHAR(4000))"
_RESULT_TABLE = "#sprockit_result"
_PRIMARY_KEY = """
    SELECT c.name FROM sys.indexes i
    JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
    JOIN sys.columns c ON c.object_id = k.object_id AND c.column_id = k.column_id
    WHERE i.object_id = OBJECT_ID(?) AND i.is_primary_key = 1 ORDER BY k.key_ordinal
"""


class SqlServerSession(OdbcSession):
    has_complete_rollback = True

    def __init__(self, url: URL, listener: SessionListener) -> None:
        super().__init__(acquire_connection(build_connection_string(url)), listener)
        self._transaction: SqlServerTransaction | None = None
        self._has_run_script = False
        #: The context keys to clear, if the session's state is known well enough to be reset.
        self._keys_to_reset: list[str] | None = None

    def try_acquire_lock(self, lock_id: int, execution_id: int) -> bool:
        try:
            (result,) = self.fetch_row(locks.build_setup_sql(lock_id, execution_id))
        except ProcessFailed as error:
            raise _build_session_setup_error(error.failures[0]) from None
        self.has_lock = int(result) >= 0
        return self.has_lock

    def terminate_lock_holder(self, lock_id: int, execution_id: int | None = None) -> None:
        is_holder = locks.build_holder_condition("session_id", lock_id, execution_id)
        for (session_id,) in self.run_query(
            f"SELECT session_id FROM sys.dm_exec_sessions WHERE {is_holder}"
        ):
            self.run_query(f"KILL {int(session_id)}")

    def execute_statement(self, statement: Statement, parameters: Mapping[str, str]) -> None:
        self._keys_to_reset = None
        if not self._has_run_script:
            # Otherwise a batch continues after most errors, and can reach its own COMMIT.
            self.run_query("SET XACT_ABORT ON")
            self._has_run_script = True
        if self._transaction:
            self._transaction.apply_isolation_level(statement)
        declarations, text, values = bind_parameters(self, statement, parameters)
        is_watched = syntax.can_batch_end_transaction(statement)
        if is_watched and self._transaction and syntax.can_run_in_block(statement):
            state_sql = self._transaction.build_state_sql()
            text = f"BEGIN TRY {text}\nEND TRY BEGIN CATCH {state_sql} THROW; END CATCH"
        with (
            self._watch_transaction(is_watched) as caught_states,
            self._add_error_location(statement, parameters),
        ):
            self.run_batch(declarations + text, values, STATE_COLUMN.__eq__, caught_states)

    def call_procedure(
        self, procedure: Procedure, parameters: Mapping[str, str], try_catch: bool
    ) -> int:
        context = ContextValues()
        is_watched = procedure.may_end_transaction
        state_sql = self._transaction.build_state_sql() if self._transaction and is_watched else ""
        sql, output_names = procedures.build_call_sql(
            procedure, parameters, context.bind_value, try_catch, state_sql
        )
        context.send_values(self)
        with self._watch_transaction(is_watched) as caught_states:
            results: ResultSets = []
            failures: Sequence[Failure] = ()
            try:
                marker_columns = (procedures.OUTCOME_COLUMN, STATE_COLUMN)
                self.run_batch(sql, context.long_values, marker_columns.__contains__, results)
            except ProcessFailed as error:
                failures = error.failures
            outcomes = [rows[0] for rows in results if hasattr(rows[0], procedures.OUTCOME_COLUMN)]
            caught_states += (rows for rows in results if hasattr(rows[0], STATE_COLUMN))
            return_code, outputs = procedures.parse_outcome(
                procedure, outcomes[-1] if outcomes else None, failures
            )
        self.log_outputs(zip(output_names, outputs, strict=True))
        if not (procedure.has_nested_calls or self._has_run_script):
            # The procedure has no nested calls, so its settings and temporary tables ended with it.
            self._keys_to_reset = [_EXECUTION_KEY, _WATERMARK_KEY, *context.keys]
        return return_code

    def begin(self) -> None:
        self._transaction = SqlServerTransaction(self)

    def commit(self) -> None:
        self.run_query("COMMIT TRANSACTION")
        self._transaction = None

    def is_in_transaction(self) -> bool:
        return bool(self.fetch_row("SELECT @@TRANCOUNT")[0])

    def is_commit_rejected(self) -> bool:
        """Return whether the transaction is still open after `commit` failed.

        An open transaction is the only proof that the commit did not take effect.
        """
        try:
            return self.is_in_transaction()
        except ProcessFailed:
            return False

    def get_rollback_effect(self) -> Effect:
        return self._transaction.rollback_effect if self._transaction else Effect.ROLLED_BACK

    def prepare_for_commit(self) -> bool:
        """Log the watermark from the session context, and return whether a transaction is open.

        The logging routine stores the watermark in the session context as well as sending a
        message, because drivers drop some messages.
        """
        transaction_count, watermark = self.fetch_row(_FINAL_STATE)
        if watermark:
            self.listener.log_property(WATERMARK, watermark)
        if self._transaction:
            self._transaction.verify_state_before_commit(transaction_count)
        return bool(transaction_count)

    def cancel_statement(self) -> None:
        self._keys_to_reset = None
        super().cancel_statement()

    def close(self) -> None:
        if self._keys_to_reset is None or self._transaction:
            super().close()
            return
        # Babelfish's reset leaves the session's context as it is.
        cleanup = (f"EXEC sp_set_session_context {key}, NULL;" for key in self._keys_to_reset)
        release_connection(self._odbc_connection, "".join(cleanup))

    def open_table(self, name: str) -> SqlServerTable:
        return SqlServerTable(self, name)

    def create_bulk_copier(self) -> BulkCopier:
        return BulkCopier(self._connection, get_engine_expressions(self).inexact_bulk_types)

    def execute_dml(self, sql: str, *values: object) -> int:
        return int(self.fetch_row(f"{sql}; SELECT ROWCOUNT_BIG()", *values)[0])

    def quote_name(self, name: str) -> str:
        return syntax.quote_name(name)

    def resolve_table_name(self, name: str) -> str:
        return syntax.quote_name(*split_name(name))

    def load_primary_key(self, table_name: str) -> list[str]:
        if len(split_name(table_name)) > 2:
            return []
        return [
            name for (name,) in self.run_query(_PRIMARY_KEY, self.resolve_table_name(table_name))
        ]

    def read_min_active_rowversion(self) -> bytes | None:
        (value,) = self.fetch_row(f"SELECT {get_engine_expressions(self).min_active_rowversion}")
        return value and bytes(value)

    def describe_query(
        self, statement: Statement, parameters: Mapping[str, str]
    ) -> list[Column] | None:
        values = (parameters.get(token.text[1:], "") for token in statement.placeholders)
        # A temporary table ends with a batch that has bound values. FOR XML changes in a subquery.
        if not all(map(can_store_in_context, values)) or syntax.has_for_clause(statement):
            return None
        # A temporary table loses the order, which determines the identity values of the rows.
        if syntax.has_order_clause(statement):
            return None
        sample = RowSample(0)
        try:
            with self.capture_result(sample):
                self.execute_statement(syntax.build_outer_query(statement, "TOP 0 *"), parameters)
        except ProcessFailed:
            return None
        columns = sample.columns or []
        names = {column.name.lower() for column in columns if column.sqlserver_type}
        return columns if len(names) == len(columns) else None

    def stage_query(
        self, statement: Statement, parameters: Mapping[str, str], columns: list[Column]
    ) -> tuple[str, list[Column]]:
        aliases = (f"{_build_staged_value_sql(c)} AS c{index}" for index, c in enumerate(columns))
        statement = syntax.build_outer_query(
            statement, f"{', '.join(aliases)} INTO {_RESULT_TABLE}"
        )
        declarations, text, values = bind_parameters(
            self, statement, parameters, avoids_markers=True
        )
        with self._add_error_location(statement, parameters):
            self.run_query(declarations + text, *values)
        if any(column.sqlserver_type.has_code_page for column in columns):
            sql = get_engine_expressions(self).code_pages.format(_RESULT_TABLE)
            code_pages = dict(map(tuple, self.run_query(sql)))
            columns = [
                column._replace(code_page=code_pages.get(f"c{index}", code_pages.get(None)))
                for index, column in enumerate(columns)
            ]
        return _RESULT_TABLE, columns

    def read_catalog(self, database: str | None) -> CatalogListing:
        return catalog.read_listing(self, database)

    def find_compile_error(self, statement: Statement) -> CompileError | None:
        return compilation.find_error(self, statement)

    def find_procedure(self, parts: Sequence[str], parameter_names: Container[str]) -> Procedure:
        return signatures.find_procedure(self, parts)

    def _send_batch(self, cursor: Any, sql: str, values: Sequence[object]) -> None:
        execute_with_types(cursor, sql, values)

    def _drain_result(self, cursor: Any) -> None:
        columns = describe_columns(cursor) if self.pending_sink else []
        with preserve_time_precision(cursor, columns):
            self.drain_cursor(cursor, columns)

    def _capture_diagnostics(self, cursor: Any) -> AbstractContextManager[None]:
        return capture_diagnostics(cursor, self._consume_record)

    @contextmanager
    def _watch_transaction(self, may_end_transaction: bool) -> Iterator[ResultSets]:
        transaction = self._transaction
        if transaction is None:
            yield []
            return
        try:
            if may_end_transaction:
                with transaction.watch_batch() as caught_states:
                    yield caught_states
            else:
                yield []
        except ProcessFailed as error:
            raise transaction.add_ended_transaction_hint(error) from None


def _build_staged_value_sql(column: Column) -> str:
    """Return the value of the result's `column`, in a type that a temporary table can have."""
    name, type_sql = syntax.quote_name(column.name), str(column.sqlserver_type)
    # A table can have only one rowversion, which is described as binary(8). XML cannot have the
    # schema collection of another database.
    return f"CAST({name} AS {type_sql})" if type_sql in ("binary(8)", "xml") else name


def _build_session_setup_error(failure: Failure) -> ProcessFailed:
    message = f"The process's lock cannot be acquired: {failure.message}"
    if "sp_getapplock" in failure.message or "not supported" in failure.message:
        message += (
            " The lock needs sp_getapplock and session context, which SQL Server 2016 and Azure "
            "SQL have, and a Fabric or Synapse warehouse does not."
        )
    return ProcessFailed(failure._replace(message=message))
