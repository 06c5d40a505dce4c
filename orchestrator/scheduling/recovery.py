"""Selects the leader's recovery action for each execution, by state and time.

`decide_reservation_action` handles a Reserved execution, `decide_heartbeat_action`
a Running execution, and `decide_failure_action` an execution that has ended without
success. The leader performs the actions.
"""

from copy import replace
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from orchestrator.model.execution import Effect, FailedAttempt, InDoubtExecution, PollState
from orchestrator.model.job import BatchJob
from orchestrator.model.process import RetryPolicy
from orchestrator.model.status import PROCESS_STATUS_BY_END_STATUS, ProcessStatus
from orchestrator.scheduling.retries import decide_retry

#: Long enough for a host to restart and confirm that its lost work has ended.
TERMINATION_TIMEOUT_LEASES = 10
_UNCONFIRMED_NOTE = "It was not retried, because its machine has not confirmed that it has ended."


class TickTimeContext(NamedTuple):
    """The store time, lease duration and expiry permission of one leader tick."""

    #: On the store's clock, which can step in either direction.
    now: datetime
    lease: timedelta
    #: False during a grace period, in which a missing heartbeat or confirmation proves nothing.
    can_expire: bool = True


@dataclass(frozen=True)
class RepublishReservation:
    """An action: publish the reservation again, since its message may have been lost."""


@dataclass(frozen=True)
class WithdrawReservation:
    """An action: delete the reservation and make its job Ready, without consuming a retry."""


@dataclass(frozen=True)
class MarkLost:
    """An action: end the execution as Lost, unless its handler has sent a heartbeat meanwhile."""


@dataclass(frozen=True)
class AwaitTermination:
    """An action: keep a lost execution's slot and locks until its host confirms termination."""


@dataclass(frozen=True)
class ScheduleRetry:
    """An action: run the job again at or after `not_before`."""

    not_before: datetime
    #: Appended to the error message.
    note: str


@dataclass(frozen=True)
class ResolveInDoubt:
    """An action: query the server for the outcome of `execution`, without repeating its work.

    The query runs at or after `not_before`.
    """

    not_before: datetime
    note: str
    execution: InDoubtExecution
    consumes_retry: bool


@dataclass(frozen=True)
class FailJob:
    """An action: end the job with `status`. A restart first resolves any `in_doubt_execution`."""

    status: ProcessStatus
    note: str = ""
    in_doubt_execution: InDoubtExecution | None = None


type FailureAction = ScheduleRetry | ResolveInDoubt | FailJob


class FailedExecution(NamedTuple):
    """An execution that has ended without success."""

    execution_id: int
    attempt: FailedAttempt
    last_heartbeat_at: datetime
    #: The watermark that the execution logged, which takes effect only if its commit is confirmed.
    watermark: str | None = None


def has_batch_timed_out(run_start: datetime, timeout_minutes: float, now: datetime) -> bool:
    return now - run_start >= timedelta(minutes=timeout_minutes)


def decide_reservation_action(
    reserved_at: datetime, clock: TickTimeContext, *, is_claimable: bool, is_republish_due: bool
) -> RepublishReservation | WithdrawReservation | None:
    """Return the action for an unclaimed reservation, or None to keep waiting.

    `is_claimable` is whether a worker has a free slot for the reservation.
    """
    if not is_claimable or abs(clock.now - reserved_at) >= clock.lease:
        return WithdrawReservation()
    return RepublishReservation() if is_republish_due else None


def decide_heartbeat_action(last_heartbeat_at: datetime, clock: TickTimeContext) -> MarkLost | None:
    """Return MarkLost if the heartbeat has expired and `clock.can_expire`, or else None.

    A heartbeat has expired if `last_heartbeat_at` differs from `clock.now` by at least
    `clock.lease`. A heartbeat in the future indicates a backward clock step, so the caller must
    refresh `clock.now` if the heartbeat may have been sent after the clock was read.
    """
    is_expired = abs(clock.now - last_heartbeat_at) >= clock.lease
    return MarkLost() if is_expired and clock.can_expire else None


def decide_failure_action(
    failed: FailedExecution,
    job: BatchJob,
    default_policy: RetryPolicy,
    clock: TickTimeContext,
    *,
    is_stop_requested: bool,
) -> AwaitTermination | FailureAction:
    """Return the action for `job`, whose latest execution is `failed`."""
    attempt, policy = failed.attempt, job.definition.get_retry_policy(default_policy)
    decision = decide_retry(attempt, policy, job.state.retry_count, job.execution_spec.purpose)
    status = PROCESS_STATUS_BY_END_STATUS[attempt.status]
    in_doubt = None
    if decision.is_recovery_attempt:
        in_doubt = _build_in_doubt_execution(failed, job.state.in_doubt_execution)
    if is_stop_requested:
        return FailJob(status, in_doubt_execution=in_doubt)
    if decision.delay_seconds is None:
        return FailJob(status, decision.note, in_doubt)
    if attempt.could_overlap:
        termination_timeout = clock.lease * TERMINATION_TIMEOUT_LEASES
        if clock.can_expire and abs(clock.now - failed.last_heartbeat_at) >= termination_timeout:
            return FailJob(status, _UNCONFIRMED_NOTE)
        return AwaitTermination()
    not_before = clock.now + timedelta(seconds=decision.delay_seconds)
    if in_doubt:
        return ResolveInDoubt(not_before, decision.note, in_doubt, decision.consumes_retry)
    return ScheduleRetry(not_before, decision.note)


def apply_failure_action(job: BatchJob, attempt: FailedAttempt, action: FailureAction) -> None:
    """Update the retry state of `job`, in memory, for the `action` that follows `attempt`."""
    state = job.state
    if job.definition.waits and attempt.effect is not Effect.NOTHING:
        # The work has begun and may have moved the file, so a retry does not wait again.
        state.poll_state = PollState(0, "", {})
    match action:
        case ScheduleRetry():
            state.retry_count += 1
            state.not_before, state.in_doubt_execution = action.not_before, None
        case ResolveInDoubt():
            state.retry_count += action.consumes_retry
            state.not_before, state.in_doubt_execution = action.not_before, action.execution
        case FailJob():
            state.not_before, state.in_doubt_execution = None, action.in_doubt_execution


def _build_in_doubt_execution(
    failed: FailedExecution, earlier: InDoubtExecution | None
) -> InDoubtExecution | None:
    attempt = failed.attempt
    if not attempt.recovery_token:
        return earlier
    if earlier is None:
        return InDoubtExecution(
            failed.execution_id, attempt.recovery_token, attempt.properties, failed.watermark
        )
    # A recovery attempt can update the token, as when it begins to stop a package.
    return replace(
        earlier,
        recovery_token=attempt.recovery_token,
        properties={**earlier.properties, **attempt.properties},
        watermark=failed.watermark or earlier.watermark,
    )
