"""Runs the queries of <Check> and <WaitFor>, whose rows are counted and not stored."""

import time
from collections.abc import Callable

from orchestrator.databases.base import Database
from orchestrator.databases.errors import ErrorCategory
from orchestrator.databases.results import RowSample
from orchestrator.databases.session import Session
from orchestrator.databases.targets import (
    describe_connection,
    get_process_target,
    resolve_connection,
)
from orchestrator.databases.timeouts import enforce_request_timeout
from orchestrator.model.execution_errors import Failure, ProcessFailed
from orchestrator.model.formatting import collapse_whitespace, format_count
from orchestrator.model.log_values import format_log_value
from orchestrator.model.process import DataCheck
from workers.context import ExecutionContext
from workers.sql.sessions import open_locked_session, resolve_process_database

_MAX_DISPLAY_ROW_COUNT = 5
_MAX_DISPLAY_VALUE_LENGTH = 60
#: Distinguishes these sessions' lock from that of the work, which may be in the same database.
_QUERY_LOCK_BIT = 1 << 61

#: Returns the session that holds uncommitted work on a check's connection, if there is one.
type SessionFinder = Callable[[str | None], tuple[Session, Database] | None]


def run_checks(context: ExecutionContext, find_session: SessionFinder = lambda _: None) -> None:
    """Run every <Check>, and raise ProcessFailed if any returns rows or cannot run.

    The error has one failure for each check that returned rows. `find_session` maps a
    check's connection name to the session that holds uncommitted work and its database,
    or to None to run the check in a new session.
    """
    failures: list[Failure] = []
    for check in context.definition.checks:
        sample = RowSample(_MAX_DISPLAY_ROW_COUNT)
        try:
            if session_and_database := find_session(check.connection):
                _run_query(context, *session_and_database, check.query, sample)
            else:
                run_query_in_new_session(context, check.connection, check.query, sample)
        except ProcessFailed as error:
            cause = error.failures[0]
            message = f"Check '{check.name}' could not run: {cause.message}"
            raise ProcessFailed(*failures, cause._replace(message=message)) from None
        if sample.row_count:
            failures.append(Failure(_describe_failed_check(check, sample, context.mask_text)))
        context.say(failures[-1].message if sample.row_count else f"Check '{check.name}' passed.")
    if failures:
        raise ProcessFailed(*failures)


def run_query_in_new_session(
    context: ExecutionContext,
    connection_name: str | None,
    query: str,
    sample: RowSample,
    timeout_seconds: float | None = None,
) -> None:
    """Run `query` in a new session, and collect its rows in `sample`.

    The session is on `connection_name`, or by default in the process's database. After
    `timeout_seconds` the query is cancelled, and `sample` keeps the rows received so far.
    """
    database, url = (
        resolve_connection(context.project, connection_name)
        if connection_name
        else resolve_process_database(context.project, context.definition, context.target)
    )
    lock_id = context.lock_id ^ _QUERY_LOCK_BIT
    with open_locked_session(context, database, url, lock_id, connection_name) as session:
        if timeout_seconds is None:
            _run_query(context, session, database, query, sample)
            return
        started_at = time.monotonic()
        try:
            with enforce_request_timeout(session, timeout_seconds):
                _run_query(context, session, database, query, sample)
        except ProcessFailed:
            if time.monotonic() - started_at < timeout_seconds:
                raise


def is_missing_table_error(
    context: ExecutionContext, connection_name: str | None, error: ProcessFailed
) -> bool:
    """Return whether the query error `error` reports that a table does not exist."""
    project = context.project
    name = (
        connection_name
        or get_process_target(project, context.definition, context.target).connection
    )
    category = describe_connection(project, name).database.classify_error(error)
    return category is ErrorCategory.MISSING_TABLE


def _run_query(
    context: ExecutionContext, session: Session, database: Database, query: str, sample: RowSample
) -> None:
    with session.capture_result(sample):
        for statement in database.split_script(query):
            context.raise_if_stopped()
            session.execute_statement(statement, context.parameters)
    if sample.columns is None:
        raise ProcessFailed("The SQL is not a query, so it could never return a row.")


def _describe_failed_check(
    check: DataCheck, sample: RowSample, mask_text: Callable[[str], str]
) -> str:
    lines = [f"Check '{check.name}' failed: it returned {format_count(sample.row_count, 'row')}."]
    for row in sample.rows:
        cells = zip(sample.columns or (), row, strict=True)
        lines.append(
            ", ".join(f"{column.name}={_format_value(value, mask_text)}" for column, value in cells)
        )
    return "\n".join(lines)


def _format_value(value: object, mask_text: Callable[[str], str]) -> str:
    if value is None:
        return "NULL"
    # Masked before it is truncated, since part of a secret would not be recognized.
    text = collapse_whitespace(mask_text(format_log_value(value) or ""))
    if len(text) > _MAX_DISPLAY_VALUE_LENGTH:
        return f"{text[:_MAX_DISPLAY_VALUE_LENGTH]}..."
    return text
