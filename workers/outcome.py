"""Runs an execution according to its purpose, and converts the result to an outcome."""

import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple

from orchestrator.model.errors import OrchestratorError
from orchestrator.model.execution import ExecutionPurpose, ExecutionResult
from orchestrator.model.execution_errors import (
    DatabaseConnectionError,
    Failure,
    ProcessFailed,
    SkipExecution,
    UnconfirmedStopError,
    WaitTimeoutError,
)
from orchestrator.model.status import ExecutionStatus
from workers.context import ExecutionContext, ExecutionInterruptedError
from workers.log_collection import restore_deferred_results
from workers.preconditions import check_catalog, check_machine
from workers.run_records import skip_if_unchanged
from workers.runners.base import Runner
lazy from workers.sql.checks import run_checks
lazy from workers.sql.target_listing import list_group_targets
lazy from workers.wait_conditions import check_wait_conditions


class ExecutionOutcome(NamedTuple):
    status: ExecutionStatus
    failures: Sequence[Failure] = ()
    #: Set by a poll or a target listing. The coordinator applies it and deletes the execution.
    result: ExecutionResult | None = None


def run_execution(
    context: ExecutionContext, get_runner: Callable[[str], Runner]
) -> ExecutionOutcome:
    """Run the execution of `context`, and return its outcome without raising.

    `get_runner` returns the runner for the execution's kind.
    """
    failures: Sequence[Failure] = ()
    try:
        if (
            result := _run_execution_by_purpose(context, get_runner(context.definition.kind))
        ) is not None:
            return ExecutionOutcome(ExecutionStatus.SKIPPED, result=result)
        context.effects.record_completion()
        return ExecutionOutcome(ExecutionStatus.DONE, context.reports.tolerated_errors)
    except SkipExecution as reason:
        context.say(str(reason))
        return ExecutionOutcome(ExecutionStatus.SKIPPED)
    except ExecutionInterruptedError:
        pass
    except UnconfirmedStopError as error:
        cause, *other_failures = error.failures
        if context.stop_status is ExecutionStatus.TIMED_OUT:
            cause = Failure(f"{_describe_timeout(context)} {cause.message}")
        status = context.stop_status or ExecutionStatus.ERRORED
        return ExecutionOutcome(status, [cause, *other_failures])
    except WaitTimeoutError as error:
        return ExecutionOutcome(ExecutionStatus.TIMED_OUT, error.failures)
    except ProcessFailed as error:
        failures = error.failures
        if isinstance(error, DatabaseConnectionError):
            context.reports.set_transient_error(error.is_transient)
    except OrchestratorError as error:
        failures = [Failure(str(error))]
    except Exception as error:
        context.say(traceback.format_exc())
        failures = [Failure(f"The runner failed: {type(error).__name__}: {error}")]
    # After a stop, any error is a consequence of the cancel.
    if context.stop_status is ExecutionStatus.TIMED_OUT:
        return ExecutionOutcome(context.stop_status, [Failure(_describe_timeout(context))])
    if context.stop_status:
        return ExecutionOutcome(context.stop_status)
    return ExecutionOutcome(ExecutionStatus.ERRORED, failures)


def _run_execution_by_purpose(context: ExecutionContext, runner: Runner) -> ExecutionResult | None:
    """Run a poll, a target listing, a recovery or the work, by `context.spec.purpose`.

    Return the result of a poll or a target listing, or None if the work is complete.
    """
    definition, purpose = context.definition, context.spec.purpose
    earlier_execution = context.spec.in_doubt_execution
    try:
        check_machine(context)
    except BaseException:
        if purpose is not ExecutionPurpose.RECOVER:
            context.effects.record_start_failure()
        raise
    if earlier_execution and earlier_execution.recovery_token.deferred_collection:
        restore_deferred_results(context, earlier_execution)
        return None
    if purpose is ExecutionPurpose.POLL:
        if poll_result := check_wait_conditions(context):
            return poll_result
        purpose = context.spec.purpose_after_poll
        if not definition.traits.records_effect_intent:
            # A poll is reserved with the effect Nothing, and this runner will not change that.
            context.effects.record_intent()
            context.effects.begin_irreversible_work()
    check_catalog(context)
    if purpose is ExecutionPurpose.LIST_TARGETS:
        return list_group_targets(context)
    if earlier_execution:
        runner.recover_outcome(context, earlier_execution)
    else:
        skip_if_unchanged(context, runner)
        runner.run(context)
    if definition.checks and not runner.runs_checks:
        run_checks(context)
    return None


def _describe_timeout(context: ExecutionContext) -> str:
    return f"Timed out after {context.definition.timeout_seconds:g} s."
