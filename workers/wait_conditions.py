"""Evaluates the files and queries of <WaitFor>, once for each poll."""

import hashlib
import os
import time

from orchestrator.databases.results import RowSample
from orchestrator.model.execution import PollResult, PollState
from orchestrator.model.execution_errors import (
    DatabaseConnectionError,
    ProcessFailed,
    WaitTimeoutError,
)
from orchestrator.model.formatting import collapse_whitespace
from orchestrator.model.process import WaitCondition
from workers.context import ExecutionContext
from workers.file_listing import list_matching_files
lazy from workers.sql.checks import is_missing_table_error, run_query_in_new_session

_MAX_QUERY_DISPLAY_LENGTH = 80
#: For the last poll, which starts when the wait's timeout has almost expired.
_MIN_QUERY_TIMEOUT_SECONDS = 2


def check_wait_conditions(context: ExecutionContext) -> PollResult | None:
    """Return the state for the next poll, or None if every condition is met.

    Raise WaitTimeoutError if an unmet condition has reached its timeout.
    """
    now = context.now.timestamp()
    previous_state = context.spec.poll_state or PollState(now, "", {})
    started_at = previous_state.started_at
    file_digests: dict[str, tuple[str, float]] = {}
    descriptions, delays = [], []
    for condition in context.spec.pending_waits:
        if condition.file:
            description = _poll_file(context, condition, previous_state, file_digests)
        else:
            description = _poll_query(context, condition, started_at + condition.timeout)
        if description:
            if context.now.timestamp() - started_at >= condition.timeout:
                raise WaitTimeoutError(
                    f"The process waited {condition.timeout:g} s for {description}."
                )
            descriptions.append(description)
            delays.append(min(condition.every, started_at + condition.timeout - now))
    if not descriptions:
        return None
    pending_conditions = context.mask_text(" and ".join(descriptions))
    return PollResult(
        poll_state=PollState(started_at, pending_conditions, file_digests),
        delay_seconds=min(delays),
    )


def _poll_file(
    context: ExecutionContext,
    condition: WaitCondition,
    previous_state: PollState,
    file_digests: dict[str, tuple[str, float]],
) -> str | None:
    """Poll the files of `condition`. Return a description of what is pending, or None if met.

    The condition is met when every matching file has been unchanged for one poll interval. The
    digest of the matching files is added to `file_digests`.
    """
    template = condition.file or ""
    try:
        display_name, statuses = list_matching_files(context, template, "WaitFor")
    except OSError as error:
        return f"the file {error.filename} to be readable ({error.strerror})"
    if not statuses:
        return f"a file {display_name}"
    files = sorted((name, status.st_size, status.st_mtime_ns) for name, status in statuses.items())
    digest, now = hashlib.sha256(os.fsencode(repr(files))).hexdigest(), context.now.timestamp()
    previous_digest, first_seen_at = previous_state.file_digests.get(template, ("", now))
    stable_since = first_seen_at if digest == previous_digest else now
    file_digests[template] = digest, stable_since
    changed_at = max(max(status.st_mtime, status.st_ctime) for status in statuses.values())
    if max(now - stable_since, time.time() - changed_at) >= condition.every:
        return None
    return f"the file {display_name} to stop changing"


def _poll_query(context: ExecutionContext, condition: WaitCondition, deadline: float) -> str | None:
    """Run the query of `condition`, and return None if the query returns a row.

    Otherwise return a description of the pending condition. A missing table or a
    transient error counts as pending. The query is cancelled at `deadline`, a Unix
    timestamp, but is allowed at least `_MIN_QUERY_TIMEOUT_SECONDS`.
    """
    query, connection_name = condition.query or "", condition.connection
    display_text = collapse_whitespace(query)
    if len(display_text) > _MAX_QUERY_DISPLAY_LENGTH:
        display_text = f"{display_text[:_MAX_QUERY_DISPLAY_LENGTH]}..."
    timeout_seconds = max(_MIN_QUERY_TIMEOUT_SECONDS, deadline - context.now.timestamp())
    sample = RowSample(0)
    try:
        run_query_in_new_session(context, connection_name, query, sample, timeout_seconds)
    except ProcessFailed as error:
        is_pending = (
            context.reports.has_transient_error
            or (isinstance(error, DatabaseConnectionError) and error.is_transient)
            or is_missing_table_error(context, connection_name, error)
        )
        if context.stop_status or not is_pending:
            raise type(error)(f"<WaitFor>: {error}") from None
        context.reports.set_transient_error(False)
        return f"a row from {display_text} ({error})"
    return None if sample.row_count else f"a row from {display_text}"
