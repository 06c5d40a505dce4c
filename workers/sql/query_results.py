"""Chooses the route by which the result of one SELECT statement reaches the output table."""

from collections.abc import Callable
from contextlib import ExitStack

from orchestrator.databases.targets import describe_connection
from orchestrator.transfer.sources import Query, RowSource, StagedResult, StreamedResult
from workers.context import ExecutionContext
from workers.sql.sessions import is_process_database
from workers.sql.transfer_progress import TransferProgress


def prepare_direct_result(
    context: ExecutionContext,
    query: Query,
    progress: TransferProgress,
    cleanup: ExitStack,
    is_output_session: bool,
) -> Callable[[], RowSource] | None:
    """Return a function that opens the result without decoding its rows, or None if none can.

    Call this before the transaction begins, and the returned function inside it.
    `is_output_session` means that `query.session` also writes the output table.
    """
    output = context.definition.output_table
    assert output
    session, statement, parameters = query
    if not (is_output_session or _can_stream(context, query, output.connection)):
        return None
    columns = session.describe_query(statement, parameters)
    if columns is None or (
        is_output_session and not session.can_stage_query(statement, parameters)
    ):
        context.raise_if_stopped()
        return None
    result_class = StagedResult if is_output_session else StreamedResult
    return lambda: cleanup.enter_context(result_class(query, columns, progress, output.batch_size))


def prepare_result(
    context: ExecutionContext,
    query: Query,
    progress: TransferProgress,
    cleanup: ExitStack,
    is_output_session: bool,
) -> Callable[[], RowSource]:
    """Do the same as `prepare_direct_result`, but spool the rows now if it would return None."""
    if get_source := prepare_direct_result(context, query, progress, cleanup, is_output_session):
        return get_source
    assert context.definition.output_table
    result = query.spool_result(progress, context.definition.output_table.batch_size)
    cleanup.enter_context(result)
    return lambda: result


def _can_stream(context: ExecutionContext, query: Query, connection_name: str) -> bool:
    """Return whether the rows of `query` can be streamed to the connection `connection_name`."""
    destination = describe_connection(context.project, connection_name).database
    values = (str(query.parameters.get(t.text[1:], "")) for t in query.statement.placeholders)
    return (
        query.session.can_stream_to(destination.bulk_formats)
        # The query could wait for a lock of the session that waits for its rows.
        and not is_process_database(context, connection_name)
        # A stream has its parameters in the SQL, which other sessions can read.
        and all(context.secrets.mask(value) == value for value in values)
    )
