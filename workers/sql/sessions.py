"""An execution's database sessions. Each holds a lock on its server, and can be cancelled."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress

from sqlalchemy import URL

from orchestrator.config.project import Project
from orchestrator.databases.base import Database
from orchestrator.databases.errors import ErrorCategory
from orchestrator.databases.session import Session
from orchestrator.databases.targets import (
    get_process_target,
    is_same_database,
    is_same_login,
    resolve_connection,
    resolve_target,
)
from orchestrator.model.execution import Effect
from orchestrator.model.execution_errors import ProcessFailed, UnconfirmedStopError
from orchestrator.model.process import Definition
from orchestrator.model.targets import Target
from workers.context import ExecutionContext
from workers.sql.sampling import build_activity_probe
from workers.timeouts import LOCK_RETRY_INTERVAL_SECONDS, SessionCanceller, run_interruptible_call

#: Distinguishes the lock of the output table's session, in case both sessions share a database.
OUTPUT_LOCK_BIT = 1 << 62
_UNCONFIRMED_STOP_MESSAGE = (
    "The server ignored the cancel and did not confirm the end of the session, which may still be "
    "running and may commit later. End it on the server before you check its effect."
)


def resolve_process_database(
    project: Project, definition: Definition, target: Target | None = None
) -> tuple[Database, URL]:
    """Return the database in which a process's SQL runs, and a URL with its credentials."""
    target = get_process_target(project, definition, target)
    return resolve_target(project, target, definition.credentials)


def is_process_login(context: ExecutionContext, connection_name: str) -> bool:
    """Return whether `connection_name` uses the same database and login as the process."""
    _, process_url = resolve_process_database(context.project, context.definition, context.target)
    _, url = resolve_connection(context.project, connection_name)
    return is_process_database(context, connection_name) and is_same_login(process_url, url)


def is_process_database(context: ExecutionContext, connection_name: str) -> bool:
    target = get_process_target(context.project, context.definition, context.target)
    return is_same_database(context.project, target, connection_name)


def open_output_session(context: ExecutionContext) -> AbstractContextManager[Session]:
    """Open a new session on the connection of the process's output table."""
    assert context.definition.output_table
    name = context.definition.output_table.connection
    database, url = resolve_connection(context.project, name)
    return open_locked_session(context, database, url, context.lock_id ^ OUTPUT_LOCK_BIT, name)


@contextmanager
def open_work_session(context: ExecutionContext) -> Iterator[Session]:
    """Open a new session in the process's database, so that no state passes between processes."""
    database, url = resolve_process_database(context.project, context.definition, context.target)
    context.release_session()
    with ExitStack() as cleanup:
        session = cleanup.enter_context(
            open_locked_session(context, database, url, context.lock_id)
        )
        try:
            yield session
        except ProcessFailed:
            if context.effects.effect is Effect.PARTIAL and _is_connection_lost(context, session):
                context.effects.record_connection_loss()
            raise
        if context.needs_maintenance:
            # Reusing the session saves a login, and only this session can immediately see how many
            # rows it changed.
            context.retain_session(session, cleanup.pop_all())


@contextmanager
def open_locked_session(
    context: ExecutionContext,
    database: Database,
    url: URL,
    lock_id: int,
    connection_name: str | None = None,
) -> Iterator[Session]:
    """Open a session that holds `lock_id`, so that no earlier attempt is running on the server.

    `connection_name` labels the activity samples, and defaults to the process's connection.
    """
    probe = build_activity_probe(context, database, url, lock_id, connection_name)
    has_finished = False
    with closing(_connect_session(context, database, url)) as session:
        canceller = SessionCanceller(session, database, url, lock_id, context.execution_id)
        try:
            with (
                context.register_cancel(canceller.escalate_cancel),
                context.register_probe(probe),
                _flag_transient_errors(context, database, session),
            ):
                _acquire_lock(context, session, lock_id)
                yield session
                has_finished = True
        finally:
            if canceller.has_aborted_connection:
                context.effects.record_connection_loss()
            if context.stop_status:
                # A cancel that is still on its way must not reach another execution.
                session.is_stateless = False
                # A driver can return from a cancel that the server has ignored.
                canceller.terminate_session()
            if (
                session.has_lock
                and canceller.is_termination_unconfirmed
                and not has_finished
                and context.effects.effect is Effect.UNKNOWN
            ):
                raise UnconfirmedStopError(_UNCONFIRMED_STOP_MESSAGE)


def _connect_session(context: ExecutionContext, database: Database, url: URL) -> Session:
    if not database.has_logins:
        # Opening a file does not block, and its connection belongs to the thread that opens it.
        return database.connect(url, context)
    return run_interruptible_call(
        context, lambda: database.connect(url, context), lambda session: session.close()
    )


@contextmanager
def _flag_transient_errors(
    context: ExecutionContext, database: Database, session: Session
) -> Iterator[None]:
    try:
        yield
    except ProcessFailed as error:
        is_deadlock = database.classify_error(error) is ErrorCategory.DEADLOCK
        if is_deadlock or _is_connection_lost(context, session):
            context.reports.set_transient_error(True)
        raise


def _is_connection_lost(context: ExecutionContext, session: Session) -> bool:
    return not context.stop_status and not session.is_connected()


def _acquire_lock(context: ExecutionContext, session: Session, lock_id: int) -> None:
    """Acquire `lock_id`, terminating any earlier attempt's session that holds it."""
    has_logged_wait = False
    while not session.try_acquire_lock(lock_id, context.execution_id):
        if not has_logged_wait:
            context.say("An earlier attempt is still running on the server. Terminating it first.")
        has_logged_wait = True
        # This execution may be the one that has been marked Lost.
        context.confirm_ownership()
        with suppress(ProcessFailed):
            session.terminate_lock_holder(lock_id)
        time.sleep(LOCK_RETRY_INTERVAL_SECONDS)
