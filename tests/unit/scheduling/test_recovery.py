"""The leader's recovery decisions, on an injected clock."""

from copy import replace
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.model.execution import Effect, ExecutionPurpose, FailedAttempt, InDoubtExecution
from orchestrator.model.job import BatchJob, JobState
from orchestrator.model.process import Definition, RetryOverrides, RetryPolicy, WaitCondition
from orchestrator.model.recovery_token import RecoveryToken
from orchestrator.model.status import ExecutionStatus, ProcessStatus
from orchestrator.scheduling.recovery import (
    AwaitTermination,
    FailedExecution,
    FailJob,
    MarkLost,
    RepublishReservation,
    ResolveInDoubt,
    ScheduleRetry,
    TickTimeContext,
    WithdrawReservation,
    apply_failure_action,
    decide_failure_action,
    decide_heartbeat_action,
    decide_reservation_action,
    has_batch_timed_out,
)

NOW = datetime(2027, 1, 1, tzinfo=UTC)
CLOCK = TickTimeContext(NOW, lease=timedelta(seconds=30))
GRACE_CLOCK = replace(CLOCK, can_expire=False)
TOKEN = RecoveryToken("742")
IN_DOUBT = InDoubtExecution(1, TOKEN, {"rows": "5"}, "9")


def get_time_before_now(seconds):
    return NOW - timedelta(seconds=seconds)


def build_job(*, is_safe_to_repeat=False, waits=(), **state):
    retry = RetryOverrides() if is_safe_to_repeat else None
    return BatchJob(
        1, 1, Definition("a", "Sql", retry=retry, waits=waits), 1, None, None, JobState(**state)
    )


def build_attempt(status, effect, **fields):
    return FailedAttempt(ExecutionStatus(status), Effect(effect), **fields)


def decide_action(attempt, job, clock=CLOCK, *, age_seconds=0, is_stop_requested=False):
    failed = FailedExecution(7, attempt, get_time_before_now(age_seconds))
    return decide_failure_action(
        failed, job, RetryPolicy(), clock, is_stop_requested=is_stop_requested
    )


@pytest.mark.parametrize(
    ("age_seconds", "is_claimable", "is_republish_due", "expected"),
    [
        (29, True, False, None),
        (29, True, True, RepublishReservation()),
        (30, True, True, WithdrawReservation()),
        (-30, True, False, WithdrawReservation()),
        (0, False, True, WithdrawReservation()),
    ],
)
def test_an_unclaimed_reservation_is_republished_until_it_is_withdrawn(
    age_seconds, is_claimable, is_republish_due, expected
):
    action = decide_reservation_action(
        get_time_before_now(age_seconds),
        CLOCK,
        is_claimable=is_claimable,
        is_republish_due=is_republish_due,
    )

    assert action == expected


@pytest.mark.parametrize(
    ("age_seconds", "clock", "expected"),
    [
        (29, CLOCK, None),
        (30, CLOCK, MarkLost()),
        (-29, CLOCK, None),
        (-30, CLOCK, MarkLost()),
        (3000, GRACE_CLOCK, None),
    ],
)
def test_a_heartbeat_expires_after_one_lease(age_seconds, clock, expected):
    assert decide_heartbeat_action(get_time_before_now(age_seconds), clock) == expected


@pytest.mark.parametrize(("age_seconds", "expected"), [(59, False), (60, True), (-600, False)])
def test_a_batch_times_out_at_its_timeout(age_seconds, expected):
    assert has_batch_timed_out(get_time_before_now(age_seconds), 1, NOW) is expected


@pytest.mark.parametrize(
    ("attempt", "default_action", "safe_action"),
    [
        (build_attempt("Errored", "RolledBack"), FailJob, ScheduleRetry),
        (build_attempt("Errored", "RolledBack", is_transient=True), ScheduleRetry, ScheduleRetry),
        (build_attempt("Errored", "Partial", is_transient=True), FailJob, ScheduleRetry),
        (build_attempt("TimedOut", "RolledBack"), FailJob, ScheduleRetry),
        (build_attempt("Stopped", "Nothing"), FailJob, FailJob),
        (build_attempt("Lost", "Nothing"), ScheduleRetry, ScheduleRetry),
        (build_attempt("Lost", "Unknown"), FailJob, ScheduleRetry),
        (build_attempt("Lost", "Unknown", could_overlap=True), FailJob, AwaitTermination),
        (build_attempt("Lost", "Unknown", recovery_token=TOKEN), ResolveInDoubt, ResolveInDoubt),
        (
            build_attempt("Errored", "Complete", recovery_token=TOKEN),
            ResolveInDoubt,
            ResolveInDoubt,
        ),
    ],
)
def test_the_recovery_action_depends_on_the_effect_and_the_retry_policy(
    attempt, default_action, safe_action
):
    actions = [decide_action(attempt, build_job(is_safe_to_repeat=safe)) for safe in (False, True)]

    assert list(map(type, actions)) == [default_action, safe_action]


@pytest.mark.parametrize(
    ("age_seconds", "clock", "expected"),
    [(299, CLOCK, AwaitTermination), (300, CLOCK, FailJob), (3000, GRACE_CLOCK, AwaitTermination)],
)
def test_unconfirmed_lost_work_fails_after_ten_leases(age_seconds, clock, expected):
    attempt = build_attempt("Lost", "Unknown", could_overlap=True)
    job = build_job(is_safe_to_repeat=True)

    assert type(decide_action(attempt, job, clock, age_seconds=age_seconds)) is expected


def test_a_retry_is_delayed_by_its_backoff():
    action = decide_action(build_attempt("Lost", "Nothing"), build_job(retry_count=1))

    assert action == ScheduleRetry(NOW + timedelta(seconds=2), "Retry 2 of 2 follows in 2 s.")


def test_the_first_recovery_attempt_needs_no_retry():
    attempt = build_attempt("Lost", "Unknown", recovery_token=TOKEN)
    job = build_job(retry_count=2)

    apply_failure_action(job, attempt, decide_action(attempt, job))

    assert (job.execution_spec.purpose, job.state.retry_count) == (ExecutionPurpose.RECOVER, 2)


def test_a_stop_keeps_the_in_doubt_execution_for_the_restart():
    attempt = build_attempt("Lost", "Unknown", recovery_token=TOKEN, properties={"rows": "5"})

    action = decide_action(attempt, build_job(), is_stop_requested=True)

    expected = InDoubtExecution(7, TOKEN, {"rows": "5"}, None)
    assert action == FailJob(ProcessStatus.ERRORED, in_doubt_execution=expected)


def test_a_lost_recovery_attempt_advances_the_token_of_the_original_execution():
    token = RecoveryToken("743")
    attempt = build_attempt("Lost", "Unknown", recovery_token=token, properties={"more": "1"})

    action = decide_action(attempt, build_job(in_doubt_execution=IN_DOUBT))

    assert action.execution == InDoubtExecution(1, token, {"rows": "5", "more": "1"}, "9")


def test_a_commit_that_was_rolled_back_is_no_longer_in_doubt():
    attempt = build_attempt("Errored", "RolledBack", is_transient=True)
    job = build_job(in_doubt_execution=IN_DOUBT)

    apply_failure_action(job, attempt, decide_action(attempt, job))

    assert job.execution_spec.purpose is ExecutionPurpose.RUN


@pytest.mark.parametrize(("effect", "expected"), [("Nothing", "POLL"), ("RolledBack", "RUN")])
def test_a_retry_waits_again_only_if_the_work_had_not_begun(effect, expected):
    attempt = build_attempt("Errored", effect, is_transient=True)
    job = build_job(waits=(WaitCondition(file="orders.csv"),))

    apply_failure_action(job, attempt, decide_action(attempt, job))

    assert job.execution_spec.purpose is ExecutionPurpose[expected]


failed_attempts = st.builds(
    FailedAttempt,
    status=st.sampled_from(
        [ExecutionStatus(s) for s in ("Errored", "TimedOut", "Stopped", "Lost")]
    ),
    effect=st.sampled_from(Effect),
    is_transient=st.booleans(),
    recovery_token=st.sampled_from([None, TOKEN]),
    could_overlap=st.booleans(),
)


@settings(max_examples=300, derandomize=True)
@given(failed_attempts, st.integers(0, 3), st.sampled_from([None, IN_DOUBT]))
def test_by_default_work_is_repeated_only_if_it_provably_changed_nothing(
    attempt, retry_count, in_doubt
):
    job = build_job(retry_count=retry_count, in_doubt_execution=in_doubt)

    if isinstance(decide_action(attempt, job), ScheduleRetry):
        assert attempt.effect in (Effect.NOTHING, Effect.ROLLED_BACK)
        assert attempt.is_transient or attempt.status is ExecutionStatus.LOST


@settings(max_examples=300, derandomize=True)
@given(failed_attempts, st.booleans(), st.sampled_from([0, 3000]))
def test_no_attempt_overlaps_work_that_may_still_run(attempt, is_safe, age_seconds):
    attempt = replace(attempt, could_overlap=True)

    action = decide_action(attempt, build_job(is_safe_to_repeat=is_safe), age_seconds=age_seconds)

    assert isinstance(action, AwaitTermination | FailJob)


@settings(max_examples=300, derandomize=True)
@given(failed_attempts, st.integers(0, 3), st.booleans(), st.booleans())
def test_a_commit_stays_in_doubt_until_the_server_reports_its_outcome(
    attempt, retry_count, is_safe, is_stop_requested
):
    attempt = replace(attempt, effect=Effect.UNKNOWN, recovery_token=TOKEN, could_overlap=False)
    job = build_job(is_safe_to_repeat=is_safe, retry_count=retry_count, in_doubt_execution=IN_DOUBT)

    action = decide_action(attempt, job, is_stop_requested=is_stop_requested)
    apply_failure_action(job, attempt, action)

    assert job.state.in_doubt_execution.execution_id == IN_DOUBT.execution_id


@settings(max_examples=300, derandomize=True)
@given(st.lists(failed_attempts, min_size=6, max_size=6), st.booleans())
def test_any_sequence_of_failures_ends_within_the_retry_budget(attempts, is_safe):
    job, run_count = build_job(is_safe_to_repeat=is_safe), 0
    for attempt in attempts:
        run_count += job.execution_spec.purpose is ExecutionPurpose.RUN
        action = decide_action(attempt, job, age_seconds=3000)
        if isinstance(action, FailJob):
            break
        apply_failure_action(job, attempt, action)

    assert isinstance(action, FailJob)
    assert run_count <= 1 + RetryPolicy().attempts
