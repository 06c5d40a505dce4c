"""Copies a table or a query's result to an output table, incrementally if it has a cursor."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from orchestrator.config.project import Project
from orchestrator.databases.base import Database
from orchestrator.databases.session import Session
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.kinds import CopyOptions
from orchestrator.model.process import Definition, WriteMode
from orchestrator.model.targets import format_job_label
from orchestrator.transfer.checkpoints import Checkpoint
from orchestrator.transfer.deduplication import RowIdentity
from orchestrator.transfer.incremental import CursorQuery
from orchestrator.transfer.sources import Query, RowSource
from orchestrator.transfer.state import TransferState
from workers.context import ExecutionContext
from workers.runners.sql import SqlRunner
from workers.runners.transfer_base import TransferRunnerBase, open_sink, write_and_commit
from workers.sql.output_table import OutputTableSink, StoredRows
from workers.sql.query_results import prepare_result
from workers.sql.sessions import (
    is_process_login,
    open_locked_session,
    resolve_process_database,
)
from workers.sql.source_labels import get_source_digest


class CopyRunner(TransferRunnerBase):
    def execute_sql(self, context: ExecutionContext) -> None:
        options = context.definition.get_options(CopyOptions)
        database, _ = resolve_process_database(context.project, context.definition, context.target)
        with (
            open_sink(context) as (destination, sink),
            _open_source_session(context, destination) as session,
            ExitStack() as cleanup,
        ):
            query = _build_query(context, database, session)
            increment = None
            if options.cursor:
                is_merge = sink.output.mode is WriteMode.MERGE
                cursor_query = CursorQuery(query, database, options.cursor, is_merge=is_merge)
                increment = _Increment(context, sink, cursor_query)
                query = increment.prepare_query()
            get_source = prepare_result(
                context, query, sink.progress, cleanup, session is destination
            )

            def write_rows() -> StoredRows:
                source = get_source()
                return increment.store_rows(source) if increment else sink.store_rows(source)

            write_and_commit(context, destination, write_rows)

    @classmethod
    def get_parameter_names(cls, definition: Definition, project: Project) -> set[str]:
        return SqlRunner.get_parameter_names(definition, project)


class _Increment:
    """One run of an incremental copy."""

    def __init__(
        self, context: ExecutionContext, sink: OutputTableSink, query: CursorQuery
    ) -> None:
        self._context, self._sink, self._query = context, sink, query
        self._options = context.definition.get_options(CopyOptions)
        self._is_refresh = context.batch_context.is_full_refresh
        self._state = TransferState(sink.table, Checkpoint, "cursor")
        self._checkpoints = self._state.load_entries()
        self._name = format_job_label(
            context.definition.name if sink.output.shared else "",
            context.target and context.target.name,
        )
        self._checkpoint = self._choose_checkpoint()
        self._primary_key: list[str] = []

    def prepare_query(self) -> Query:
        """Return the query for the rows that the table may lack, before the transaction begins."""
        sink = self._sink
        self._query.restrict_to_new_rows(
            self._checkpoint, sink.table, sink.get_source_scope(), self._options.overlap_row_count
        )
        observation = self._query.observe_source()
        self._checkpoint = self._checkpoint.apply_observation(observation)
        query = self._query.build_query()
        if self._options.table and not sink.output.key:
            self._primary_key = query.session.load_primary_key(self._options.table)
        return query

    def store_rows(self, source: RowSource) -> StoredRows:
        """Store the rows of `source`, and the new checkpoint, in the open transaction."""
        sink = self._sink
        assert self._options.cursor
        identity = RowIdentity(
            self._options.cursor, self._primary_key, self._checkpoint.initial_columns
        )
        stored_rows = sink.store_rows(
            source,
            identity,
            replaces_source_rows=self._is_refresh,
            requires_source_rows=self._query.is_restricted,
        )
        # In a shared merge, the deleted rows may have had keys that other processes also supply.
        obsolete_names = self._checkpoints if self._is_refresh and sink.output.shared else ()
        self._state.save_entries({self._name: self._checkpoint}, obsolete_names)
        return stored_rows

    def _choose_checkpoint(self) -> Checkpoint:
        """Return the stored checkpoint if it is for this query and source, or else a new one."""
        source_digest = get_source_digest(self._context, self._context.target)
        checkpoint = Checkpoint(self._query.digest, source_digest, self._query.column_names)
        if self._is_refresh or not (stored := self._checkpoints.get(self._name)):
            return checkpoint
        if (stored.query_digest, stored.source_digest) == (self._query.digest, source_digest):
            return stored
        return checkpoint._replace(initial_columns=stored.initial_columns)


@contextmanager
def _open_source_session(context: ExecutionContext, destination: Session) -> Iterator[Session]:
    """Yield a session in the source, which is `destination` if that has the same login."""
    assert context.definition.output_table
    if is_process_login(context, context.definition.output_table.connection):
        yield destination
        return
    database, url = resolve_process_database(context.project, context.definition, context.target)
    with open_locked_session(context, database, url, context.lock_id) as session:
        session.set_read_only()
        yield session


def _build_query(context: ExecutionContext, database: Database, session: Session) -> Query:
    sql = context.definition.body
    if table_name := context.definition.get_options(CopyOptions).table:
        sql = f"SELECT * FROM {session.resolve_table_name(table_name)}"
    statements = database.split_script(sql)
    if len(statements) != 1 or not statements[0].is_plain_query:
        raise ProcessFailed(
            "The query of a <Copy> must be one SELECT statement that changes nothing. For any "
            "other SQL, use <Sql> with the same <OutputTable>."
        )
    statement = statements[0]._replace(line=0) if table_name else statements[0]
    return Query(session, statement, context.parameters)
