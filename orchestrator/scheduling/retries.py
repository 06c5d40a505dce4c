"""Decides whether a failed attempt is retried.

An attempt that may have had side effects is not retried.
"""

import re
from typing import NamedTuple

from orchestrator.graph.resources import are_all_ignored
from orchestrator.model.batch import BatchContext
from orchestrator.model.execution import Effect, ExecutionPurpose, FailedAttempt
from orchestrator.model.process import Definition, RetryPolicy
from orchestrator.model.status import ExecutionStatus

_HARMLESS_EFFECTS = (Effect.NOTHING, Effect.ROLLED_BACK)
_RETRY_HINT = "If it is safe to repeat, give the process a <Retry/>."


class RetryDecision(NamedTuple):
    #: The time until the next attempt. None if there is no next attempt.
    delay_seconds: float | None
    #: Appended to the error message.
    note: str = ""
    consumes_retry: bool = True
    #: The next attempt does no work: it queries the outcome of an earlier one on its server.
    is_recovery_attempt: bool = False


def needs_user_decision(
    definition: Definition, context: BatchContext, effect: Effect, has_logged_rows: bool = False
) -> bool:
    """Return whether a restart leaves a job with `effect` for the user to rewind or skip."""
    if effect in _HARMLESS_EFFECTS or definition.get_retry_policy(context.retry).safe_to_repeat:
        return False
    if effect is Effect.UNKNOWN:
        return True
    if effect is Effect.PARTIAL and not definition.traits.records_effect_intent:
        # Every failed command is Partial, so only a logged row count shows that it loaded rows.
        return has_logged_rows
    if definition.traits.is_transfer and not definition.appends_whole_result:
        return False
    tables = definition.accumulated_tables
    return tables is None or not are_all_ignored(tables, definition, context.scopes)


def decide_retry(
    attempt: FailedAttempt,
    policy: RetryPolicy,
    retry_count: int,
    purpose: ExecutionPurpose = ExecutionPurpose.RUN,
) -> RetryDecision:
    """Return the retry decision for the failed `attempt`, after `retry_count` retries."""
    is_stopped = attempt.status is ExecutionStatus.STOPPED
    is_transient = attempt.is_transient or attempt.status is ExecutionStatus.LOST
    # A failed attempt is Complete if only the collection of its log entries is outstanding.
    is_in_doubt = attempt.effect in (Effect.UNKNOWN, Effect.COMPLETE)
    # The attempt stays in doubt, across stops and restarts, until the server reports its outcome.
    needs_recovery = is_in_doubt and bool(attempt.recovery_token)
    if needs_recovery and purpose is not ExecutionPurpose.RECOVER:
        note = "Its outcome will be queried on the server."
        return RetryDecision(
            None if is_stopped else 0, note, consumes_retry=False, is_recovery_attempt=True
        )
    if is_stopped:
        return RetryDecision(None, is_recovery_attempt=needs_recovery)
    is_timeout = attempt.status is ExecutionStatus.TIMED_OUT and attempt.effect is Effect.NOTHING
    if is_timeout and purpose is ExecutionPurpose.POLL:
        return RetryDecision(None)
    if needs_recovery and not is_transient:
        note = "A restart will query the server again."
        return RetryDecision(None, note, is_recovery_attempt=True)

    is_harmless = attempt.effect in _HARMLESS_EFFECTS
    is_covered = policy.safe_to_repeat and (
        policy.on is None or re.search(policy.on, attempt.error, re.IGNORECASE)
    )
    if not (needs_recovery or is_covered or (is_harmless and is_transient)):
        if policy.safe_to_repeat or is_harmless:
            return RetryDecision(None)
        cause = "its outcome is unknown" if is_in_doubt else "it may have changed something"
        return RetryDecision(None, f"It was not retried, because {cause}. {_RETRY_HINT}")
    if retry_count >= policy.attempts:
        return RetryDecision(None, "No retry is left.", is_recovery_attempt=needs_recovery)
    delay_seconds = compute_backoff_seconds(policy, retry_count)
    note = f"Retry {retry_count + 1} of {policy.attempts} follows in {delay_seconds:g} s."
    return RetryDecision(delay_seconds, note, is_recovery_attempt=needs_recovery)


def compute_backoff_seconds(policy: RetryPolicy, retry_count: int) -> float:
    try:
        return min(policy.max_interval, policy.initial_interval * policy.multiplier**retry_count)
    except OverflowError:
        return policy.max_interval
