"""Collects the entries that other sessions have logged for an execution, such as its watermark.

If the work succeeded but a logged watermark may not have been read, the execution fails with the
effect Complete and a recovery token. The next attempt is then a recovery attempt, which only
collects the entries.
"""

import time
from collections.abc import Callable, Sequence, Set
from concurrent.futures import wait
from contextlib import ExitStack, closing, suppress

from orchestrator.model.errors import OrchestratorError, PreconditionError
from orchestrator.model.execution import Effect, InDoubtExecution
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.execution_log import PendingLogEntry
from orchestrator.model.names import normalize_name
from orchestrator.model.parameters import WATERMARK, get_parameter_key
from orchestrator.model.recovery_token import UncollectedLogResult
from workers.context import ExecutionContext
from workers.runners.base import Runner
from workers.sql.pending_logs import COLLECTION_ERRORS, PendingLogReader
from workers.timeouts import CallTimeoutError, start_background_call, wait_for_result
lazy from orchestrator.databases.errors import is_permanent_connection_failure

_PARAMETER_LOOKUP_TIMEOUT_SECONDS = 5
#: A read is optional if the process has no watermark and does not use the connection.
_OPTIONAL_READ_TIMEOUT_LEASES = 1 / 3
_SKIP_SECONDS = 60

#: By connection name, the monotonic time until which this handler skips optional reads.
_skip_until: dict[str, float] = {}


def restore_deferred_results(
    context: ExecutionContext, earlier_execution: InDoubtExecution
) -> None:
    """Copy the properties, tolerated errors and watermark of `earlier_execution`.

    `earlier_execution` is the attempt that completed the work.
    """
    earlier_id, reports = earlier_execution.execution_id, context.reports
    collection = earlier_execution.recovery_token.deferred_collection or UncollectedLogResult()
    context.say(f"Execution {earlier_id} did the work. Only its log entries are collected.")
    reports.inherit_properties(earlier_execution)
    reports.add_tolerated_errors(collection.tolerated_errors)
    if logged_at := collection.watermark_time:
        # Keep the watermark's original log time, so that an older entry cannot replace it.
        watermark = earlier_execution.watermark
        reports.add_entry(
            PendingLogEntry(0, earlier_id, logged_at, WATERMARK, watermark, None, None)
        )


def collect_logs(context: ExecutionContext, runner: Runner) -> None:
    """Move the pending entries into the execution's log.

    Raise ProcessFailed if the work succeeded and its watermark may have been missed.
    """
    if context.has_lost_ownership or context.effects.is_in_doubt:
        # The entries belong to the recovery attempt that follows.
        return
    has_succeeded = context.effects.effect is Effect.COMPLETE
    names = runner.get_logging_connections(context)
    if not names:
        return

    def is_watermark_at_risk() -> bool:
        return has_succeeded and _has_watermark(context, runner)

    with ExitStack() as stack:
        readers = [stack.enter_context(closing(PendingLogReader(context, name))) for name in names]
        errors = _read_logs(
            readers,
            lambda name: _is_connection_used(context, name) or is_watermark_at_risk(),
            context.project.lease_seconds * _OPTIONAL_READ_TIMEOUT_LEASES,
        )
        for name, error in errors.items():
            if is_watermark_at_risk():
                _defer_log_collection(context, error)
                raise ProcessFailed(
                    "The work succeeded, but its watermark may be among the log entries on "
                    f"connection '{name}', which could not be collected: {error}\n"
                    "`orchestrator restart` collects them, and does not repeat the work.",
                    *context.reports.tolerated_errors,
                )
            context.reports.add_warning(
                f"Anything that other sessions logged on connection '{name}' is missing: {error}"
            )
        readers = [reader for reader in readers if reader.connection_name not in errors]
        if not any(reader.entry_ids for reader in readers):
            return
        for reader in readers:
            reader.log_events()
        # The store gets the entries before they are deleted, in case this handler is then lost.
        if has_succeeded:
            context.effects.publish_completion()
        try:
            context.send_heartbeat()
        except PreconditionError:
            return
        if not context.has_lost_ownership:
            for reader in readers:
                reader.delete_entries()


def _read_logs(
    readers: Sequence[PendingLogReader],
    is_required: Callable[[str], bool],
    optional_timeout_seconds: float,
) -> dict[str, Exception]:
    """Run `readers` concurrently, and return their errors by connection name.

    A reader whose connection is not required is abandoned after `optional_timeout_seconds`.
    """
    started_at = time.monotonic()
    futures = {
        reader: start_background_call(reader.read_entries)
        for reader in readers
        if started_at >= _skip_until.get(reader.connection_name, 0)
        or is_required(reader.connection_name)
    }
    wait(futures.values(), optional_timeout_seconds)
    for reader, future in futures.items():
        if not (future.done() or is_required(reader.connection_name)):
            reader.abandon_requests()
    errors: dict[str, Exception] = {}
    for reader in readers:
        name = reader.connection_name
        if reader not in futures:
            errors[name] = CallTimeoutError("The server did not respond to a recent request.")
            continue
        try:
            futures[reader].result()
            _skip_until.pop(name, None)
        except COLLECTION_ERRORS as error:
            errors[name] = error
            if isinstance(error, CallTimeoutError):
                _skip_until[name] = time.monotonic() + _SKIP_SECONDS
    return errors


def _is_connection_used(context: ExecutionContext, name: str) -> bool:
    """Return whether the process uses the database of connection `name`.

    A process uses the database in which it runs, and the databases of its inputs and outputs.
    """
    definition, scopes = context.definition, context.batch_context.scopes.by_name
    resources = (*definition.all_inputs, *(output.name for output in definition.all_outputs))
    used_names = [context.target and context.target.connection, definition.connection]
    used_names += (resource.partition(".")[0] for resource in resources)
    with suppress(OrchestratorError):
        used_names.append(context.project.get_connection_name(definition))
    used_keys = {normalize_name(used_name) for used_name in used_names if used_name}
    used_databases = {scopes[key].database for key in used_keys & scopes.keys()}
    key = normalize_name(name)
    return key in used_keys or (key in scopes and scopes[key].database in used_databases)


def _has_watermark(context: ExecutionContext, runner: Runner) -> bool:
    """Return whether the process uses a watermark. Always return False in a backfill.

    A stored watermark, a logged watermark and a declared watermark parameter all count.
    """
    if context.batch_context.is_backfill:
        return False
    earlier_execution = context.spec.in_doubt_execution
    if (
        (earlier_execution and earlier_execution.recovery_token.deferred_collection)
        or WATERMARK in context.parameters
        or context.reports.watermark_time
    ):
        return True
    names: Set[str] | None = context.declared_parameter_keys
    if names is None:
        lookup = start_background_call(
            lambda: runner.get_parameter_names(context.definition, context.project)
        )
        try:
            names = wait_for_result(lookup, _PARAMETER_LOOKUP_TIMEOUT_SECONDS)
        except OrchestratorError, ProcessFailed, CallTimeoutError:
            return True
    return get_parameter_key(WATERMARK) in map(get_parameter_key, names or ())


def _defer_log_collection(context: ExecutionContext, error: Exception) -> None:
    masked_errors = tuple(
        failure._replace(message=context.mask_text(failure.message))
        for failure in context.reports.tolerated_errors
    )
    context.effects.defer_collection(
        UncollectedLogResult(context.reports.watermark_time, masked_errors)
    )
    # The retry policy bounds the further attempts. A rejected login is not retried.
    context.reports.set_transient_error(not is_permanent_connection_failure(str(error)))
