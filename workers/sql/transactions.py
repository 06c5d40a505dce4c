"""Runs and commits a database process's work, and reports each step to the effect tracker."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress

from orchestrator.databases import describe_url
from orchestrator.databases.base import Database
from orchestrator.databases.session import Session
from orchestrator.databases.targets import (
    describe_connection,
    get_default_target,
    get_process_target,
    get_target_address,
    is_same_database,
    resolve_connection,
)
from orchestrator.model.execution import Effect, InDoubtExecution
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.process import OutputTable, WriteMode
from orchestrator.model.recovery_token import RecoveryToken
from orchestrator.transfer.sources import Query, RowSource, SpooledResult
from workers.context import ExecutionContext
from workers.preconditions import check_locked_tables
from workers.sql.checks import run_checks
from workers.sql.output_table import OutputTableSink
from workers.sql.query_results import prepare_direct_result
from workers.sql.sessions import (
    is_process_database,
    is_process_login,
    open_output_session,
    open_work_session,
    resolve_process_database,
)
from workers.sql.transfer_progress import TransferProgress
from workers.timeouts import run_interruptible_call
lazy from orchestrator.changes.resources import DatabaseLogin

#: For an output table in the source's database. The server cannot detect a deadlock in which the
#: source's session waits for the handler, and the handler for the table's session.
_LOCK_TIMEOUT_SECONDS = 60
_OPEN_TRANSACTION_MESSAGE = (
    "The process left a transaction open, which was rolled back. End it with COMMIT."
)


def run_and_commit(
    context: ExecutionContext,
    session: Session,
    work: Callable[[], None],
    *,
    is_atomic: bool,
    may_end_transaction: bool,
    query: Query | None = None,
) -> None:
    """Call `work`, in one transaction if `is_atomic`, and leave no transaction open.

    `may_end_transaction` means that `work` calls code that can commit outside that transaction.
    If `work` only runs `query`, that can be run in its place to fill the output table.
    """
    effects, output = context.effects, context.definition.output_table
    is_merge = is_atomic and output and output.mode is WriteMode.MERGE
    if (tracker := context.change_tracker) and (output or not is_atomic):
        with context.register_cancel(tracker.cancel_observation):
            tracker.observe_inputs()

    def run_tracked(action: Callable[[], None]) -> None:
        is_reversible = is_atomic and session.has_complete_rollback
        if may_end_transaction or not is_reversible:
            effects.record_intent(is_fenced=session.has_lock)
        if is_reversible:
            effects.begin_transaction()
        else:
            effects.begin_irreversible_work()
        if is_merge:
            session.begin_read_committed()
        elif is_atomic and tracker and not output:
            with context.register_cancel(tracker.cancel_observation):
                tracker.begin_transaction(session)
        elif is_atomic:
            session.begin()
        action()
        if session.prepare_for_commit() and not is_atomic:
            raise ProcessFailed(_OPEN_TRANSACTION_MESSAGE)

    try:
        if output:
            query = query if is_atomic else None
            _run_work_and_store_rows(context, session, run_tracked, work, query, output, is_atomic)
        else:
            run_tracked(work)
            if is_atomic:
                check_locked_tables(context, session)
            run_checks_before_commit(context, session)
            if is_atomic:
                commit_sessions(context, [session], build_recovery_token(context, session))
    except BaseException:
        if effects.effect is Effect.ROLLED_BACK:
            effects.record_rollback(session.get_rollback_effect())
        raise


def resolve_in_doubt(
    context: ExecutionContext,
    earlier_execution: InDoubtExecution,
    open_session: Callable[[ExecutionContext], AbstractContextManager[Session]] = open_work_session,
) -> None:
    """Query whether `earlier_execution` committed. Raise ProcessFailed unless it did."""
    token, subject = earlier_execution.recovery_token, f"execution {earlier_execution.execution_id}"
    has_committed = None
    if token.server_id:
        with open_session(context) as session:
            has_committed = session.has_committed(token.server_id)
    if not has_committed and token.has_untagged_rows:
        # The token is kept, so that neither a retry nor a restart runs the work again.
        raise ProcessFailed(
            f"The rows of {subject} may be in its output table, which has no column "
            "sprockit_execution_id by which to replace them. Check, then `rewind` or `skip` it."
        )
    if has_committed is None and token.is_idempotent:
        context.effects.resolve_in_doubt(False)
        context.reports.set_transient_error(True)
        raise ProcessFailed(f"The outcome of {subject} is unknown, but its rows cannot be doubled.")
    context.effects.resolve_in_doubt(has_committed)
    if has_committed is None:
        raise ProcessFailed(f"The server cannot say whether {subject} committed.")
    if not has_committed:
        context.reports.set_transient_error(True)
        raise ProcessFailed(f"The server reports that {subject} was rolled back.")
    context.say(f"The server reports that {subject} committed, so the work was not repeated.")
    context.reports.inherit_properties(earlier_execution)


def _run_work_and_store_rows(
    context: ExecutionContext,
    session: Session,
    run_tracked: Callable[[Callable[[], None]], None],
    work: Callable[[], None],
    query: Query | None,
    output: OutputTable,
    is_atomic: bool,
) -> None:
    # If one transaction can hold both the work and its rows, neither can block the other.
    is_same_session = is_atomic and is_process_login(context, output.connection)
    table = session.open_table(output.name) if is_same_session else None
    if not (is_atomic and session.has_complete_rollback):
        # The work could not be undone if the output table then proved to be unreachable.
        database, url = resolve_connection(context.project, output.connection)

        def probe_table() -> None:
            with database.open_internal_session(url) as probe_session:
                probe_session.open_table(output.name)

        run_interruptible_call(context, probe_table)
    progress = TransferProgress(context)
    with ExitStack() as cleanup:
        source: RowSource
        if query and (
            get_source := prepare_direct_result(context, query, progress, cleanup, bool(table))
        ):
            sources: list[RowSource] = []
            run_tracked(lambda: sources.append(get_source()))
            (source,) = sources
        else:
            source = result = cleanup.enter_context(SpooledResult(progress, output.batch_size))
            result.capture_rows(session, lambda: run_tracked(work))
        if table:
            check_locked_tables(context, session)
            OutputTableSink(context, table, progress).store_rows(source)
            run_checks_before_commit(context, session)
            commit_sessions(context, [session], build_recovery_token(context, session))
        else:
            _store_rows_in_second_session(context, source, progress, session, is_atomic)


def _store_rows_in_second_session(
    context: ExecutionContext,
    rows: RowSource,
    progress: TransferProgress,
    source: Session,
    is_atomic: bool,
) -> None:
    """Store `rows` through a second session, and commit them before the work.

    If the work in `source` were committed first, a failure could lose the rows.
    """
    output = context.definition.output_table
    assert output
    with open_output_session(context) as destination:
        sink = OutputTableSink(context, destination.open_table(output.name), progress)
        if is_atomic and is_process_database(context, output.connection):
            sink.table.set_lock_timeout(_LOCK_TIMEOUT_SECONDS)
        destination.begin_read_committed()
        stored_rows = sink.store_rows(rows)
        # A streamed query takes its locks only while its rows are stored.
        if is_atomic:
            check_locked_tables(context, source)
        run_checks_before_commit(context, source, destination)
        token = build_recovery_token(context, source) if is_atomic else RecoveryToken()
        token = token._replace(has_untagged_rows=not stored_rows.is_idempotent)
        try:
            commit_sessions(context, [destination, source] if is_atomic else [destination], token)
        except ProcessFailed:
            if context.effects.effect is Effect.ROLLED_BACK:
                with suppress(ProcessFailed):
                    sink.delete_stored_rows(stored_rows)
            raise


def run_checks_before_commit(
    context: ExecutionContext, source: Session | None, destination: Session | None = None
) -> None:
    """Run the checks and take any fingerprints in `source` and `destination`, before they commit.

    The uncommitted work is visible only in those sessions.
    """
    project, output = context.project, context.definition.output_table

    def find_session(connection_name: str | None) -> tuple[Session, Database] | None:
        if connection_name and destination and output:
            output_target = get_default_target(project, output.connection)
            if is_same_database(project, output_target, connection_name):
                return destination, resolve_connection(project, connection_name)[0]
        if source and (connection_name is None or is_process_database(context, connection_name)):
            return source, resolve_process_database(project, context.definition, context.target)[0]
        return None

    def find_login_session(login: DatabaseLogin) -> Session | None:
        address = get_target_address(project, login.target)
        if source and address == get_target_address(
            project, get_process_target(project, context.definition, context.target)
        ):
            is_output_login = output and login == DatabaseLogin(
                get_default_target(project, output.connection)
            )
            return destination if destination and is_output_login else source
        is_output_database = output and is_same_database(project, login.target, output.connection)
        return destination if is_output_database else None

    run_checks(context, find_session)
    if context.change_tracker:
        try:
            context.change_tracker.observe_before_commit(find_login_session)
        except ProcessFailed:
            # A retry takes no fingerprint.
            context.reports.set_transient_error(True)
            raise


def commit_sessions(
    context: ExecutionContext, sessions: Sequence[Session], token: RecoveryToken
) -> None:
    """Record the intent to commit with `token`, and then commit `sessions` in order."""
    effects = context.effects
    effects.record_intent(token, is_fenced=all(session.has_lock for session in sessions))
    for session in sessions:
        try:
            session.commit()
        except ProcessFailed:
            if session.is_commit_rejected():
                effects.record_commit_rejection()
            raise
        if token.has_untagged_rows:
            effects.record_untagged_rows()
    if sessions[-1].is_in_transaction():
        raise ProcessFailed(_OPEN_TRANSACTION_MESSAGE)


def build_recovery_token(
    context: ExecutionContext, session: Session, connection_name: str | None = None
) -> RecoveryToken:
    """Return a recovery token for the open transaction of `session`.

    The token is empty if the server has no id for the transaction. `connection_name` is that of
    `session`, and defaults to the process's connection.
    """
    project = context.project
    name = (
        connection_name
        or get_process_target(project, context.definition, context.target).connection
    )
    store_server = describe_url(project.store, project.root).server
    is_store_server = store_server == describe_connection(project, name).server
    return RecoveryToken(session.get_recovery_token(shares_log_with_store=is_store_server))
