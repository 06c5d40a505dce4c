"""The base of runners that only read a source, and write an output table in one transaction."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from orchestrator.config.project import Project
from orchestrator.databases.session import Session
from orchestrator.databases.targets import resolve_connection
from orchestrator.model.execution import InDoubtExecution, OrphanedExecution
from orchestrator.model.execution_errors import ProcessFailed
from workers.context import ExecutionContext
from workers.runners.sql_base import SqlRunnerBase
from workers.sql.output_table import OutputTableSink, StoredRows
from workers.sql.sessions import OUTPUT_LOCK_BIT, open_output_session
from workers.sql.transactions import (
    build_recovery_token,
    commit_sessions,
    resolve_in_doubt,
    run_checks_before_commit,
)
from workers.sql.transfer_progress import TransferProgress


class TransferRunnerBase(SqlRunnerBase):
    def recover_outcome(
        self, context: ExecutionContext, earlier_execution: InDoubtExecution
    ) -> None:
        resolve_in_doubt(context, earlier_execution, open_output_session)

    @classmethod
    def terminate_orphan(cls, project: Project, orphan: OrphanedExecution) -> None:
        definition = orphan.definition
        assert definition.output_table
        database, url = resolve_connection(project, definition.output_table.connection)
        with suppress(ProcessFailed), database.open_internal_session(url) as session:
            session.terminate_lock_holder(orphan.lock_id ^ OUTPUT_LOCK_BIT, orphan.execution_id)
        if definition.traits.runs_sql:
            super().terminate_orphan(project, orphan)


@contextmanager
def open_sink(context: ExecutionContext) -> Iterator[tuple[Session, OutputTableSink]]:
    """Open a session on the output table's connection, with no transaction."""
    assert context.definition.output_table
    with open_output_session(context) as session:
        table = session.open_table(context.definition.output_table.name)
        yield session, OutputTableSink(context, table, TransferProgress(context))


def write_and_commit(
    context: ExecutionContext, session: Session, write_rows: Callable[[], StoredRows]
) -> None:
    """Call `write_rows` and run the checks in one transaction of `session`, and commit it."""
    output = context.definition.output_table
    assert output
    context.effects.begin_transaction()
    session.begin_read_committed()
    stored_rows = write_rows()
    run_checks_before_commit(context, None, session)
    session.prepare_for_commit()
    token = build_recovery_token(context, session, output.connection)
    commit_sessions(context, [session], token._replace(is_idempotent=stored_rows.is_idempotent))
