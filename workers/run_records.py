"""Skips an execution whose job is unchanged, and builds the record of one that has succeeded."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from orchestrator.changes.signature import (
    PER_BATCH_KEYS,
    compute_code_digest,
    compute_parameter_digests,
)
from orchestrator.model.execution_errors import ProcessFailed, SkipExecution
from orchestrator.model.parameters import FOLLOW_ON_KEY
from orchestrator.model.run_records import RunRecord
from workers.context import ExecutionContext, ExecutionInterruptedError, ProcessCode
from workers.runners.base import Runner
lazy from orchestrator.changes.tracker import ChangeTracker, TrackedJob
lazy from workers.sql.checks import run_checks

_MAX_CACHED_FUNCTION_COUNT = 10_000

_function_code: dict[object, ProcessCode] = {}


def skip_if_unchanged(context: ExecutionContext, runner: Runner) -> None:
    """Raise SkipExecution if the job is unchanged, and otherwise start to track its resources."""
    # Before the work, since a file that is edited meanwhile must count as changed.
    context.code = code = _describe_code(context, runner)
    if (spec := context.spec.skip) is None:
        return
    job = TrackedJob(
        context.definition,
        context.target,
        context.batch_context,
        context.spec.watermark,
        code.digest,
    )
    context.change_tracker = tracker = ChangeTracker(context.project, job, spec, context)
    with context.register_cancel(tracker.cancel_observation), _record_no_effect(context):
        reason = tracker.find_run_reason()
        if reason is None and not _do_checks_pass(context):
            tracker.override_skip(reason := "a check does not pass")
        context.raise_if_stopped()
        if reason is None:
            record = tracker.build_skip_record()
            context.reports.set_run_record(record)
            raise SkipExecution(record.describe_outcome())
        context.say(f"Not skipped, because {reason}.")
        # `run_and_commit` observes the inputs of the other kinds, if their transactions need it.
        if context.definition.traits.is_transfer or not context.definition.traits.runs_sql:
            tracker.observe_inputs()
        context.raise_if_stopped()


def record_success(context: ExecutionContext) -> None:
    """Add the record of the completed work to the final update, unless a stop prevents that."""
    tracker, batch = context.change_tracker, context.batch_context
    if (code := context.code) is None:
        return
    names = (
        context.declared_parameter_keys if code.parameter_names is None else code.parameter_names
    )
    digests = compute_parameter_digests(
        set(context.parameters) - PER_BATCH_KEYS if names is None else names,
        context.definition,
        batch.parameters,
        context.spec.watermark,
        batch.installation_id,
    )
    context.reports.set_run_record(record := RunRecord(code.digest, digests))
    if tracker is None:
        return
    # Like maintenance, the remaining fingerprints cannot change the execution's outcome.
    context.effects.publish_completion()
    record = record._replace(
        takes_every_parameter=names is None or context.definition.traits.is_shell_command,
        execution_id=context.execution_id,
        work_seconds=context.elapsed_seconds,
    )
    with suppress(ExecutionInterruptedError), context.register_cancel(tracker.cancel_observation):
        record = tracker.complete_record(record)
        if context.reports.has_property(FOLLOW_ON_KEY):
            record = record._replace(forced_run_reason="it requested a follow-on batch")
        elif not record.forced_run_reason and context.reports.watermark not in (
            None,
            context.spec.watermark,
        ):
            # After a reset to the earlier value, a skip would not advance the watermark again.
            record = record._replace(forced_run_reason="it changed its watermark")
        forced_run_reason = record.forced_run_reason and context.mask_text(record.forced_run_reason)
        record = record._replace(
            reason=context.mask_text(record.reason), forced_run_reason=forced_run_reason
        )
        context.reports.set_run_record(record)


def _describe_code(context: ExecutionContext, runner: Runner) -> ProcessCode:
    """Return the digest and the parameter names of the code, without a request to any server."""
    project, definition = context.project, context.definition
    traits = definition.traits
    # A script can change during a batch. A Python module cannot, as `check_machine` verifies.
    location = definition.connection, definition.target_group, definition.credentials
    key = project.root, context.claim.run, definition.body, location, definition.checks
    if traits.calls_function and (code := _function_code.get(key)):
        return code
    has_remote_signature = traits.calls_procedure or traits.catalog_connection
    names = None
    if not has_remote_signature:
        # A plugin's method may raise anything, which must not fail its work.
        with suppress(Exception):
            names = runner.get_parameter_names(definition, project)
    if names is not None and traits.is_shell_command:
        # A program can read any parameter from its environment.
        names |= set(context.parameters) - PER_BATCH_KEYS
    code = ProcessCode(compute_code_digest(project, definition), names)
    if traits.calls_function:
        if len(_function_code) >= _MAX_CACHED_FUNCTION_COUNT:
            _function_code.clear()
        _function_code[key] = code
    return code


@contextmanager
def _record_no_effect(context: ExecutionContext) -> Iterator[None]:
    """Record that the work has not started, if the block ends the execution."""
    try:
        yield
    except BaseException:
        context.effects.record_start_failure()
        raise


def _do_checks_pass(context: ExecutionContext) -> bool:
    """Run the checks, which may read other tables or the clock."""
    try:
        if context.definition.checks:
            run_checks(context)
    except ProcessFailed:
        context.reports.set_transient_error(False)
        return False
    return True
