"""The retry decision for one failed attempt."""

import pytest

from orchestrator.model.execution import Effect, ExecutionPurpose, FailedAttempt
from orchestrator.model.process import Definition, RetryOverrides, RetryPolicy
from orchestrator.model.status import ExecutionStatus
from orchestrator.scheduling.retries import compute_backoff_seconds, decide_retry


@pytest.mark.parametrize(
    ("retry_count", "expected_seconds"), [(0, 1), (1, 2), (2, 4), (6, 64), (7, 120), (5000, 120)]
)
def test_the_default_backoff_doubles_from_1_to_120_seconds(retry_count, expected_seconds):
    assert compute_backoff_seconds(RetryPolicy(), retry_count) == expected_seconds


@pytest.mark.parametrize(
    ("error", "expected_seconds"), [("Gateway Timeout", 5), ("Bad request", None)]
)
def test_a_retry_element_overrides_only_the_attributes_that_it_sets(error, expected_seconds):
    definition = Definition("a", "Command", retry=RetryOverrides(max_interval=5, on="time ?out"))
    policy = definition.get_retry_policy(RetryPolicy(attempts=9))
    attempt = FailedAttempt(ExecutionStatus.ERRORED, Effect.PARTIAL, error)

    assert decide_retry(attempt, policy, 8).delay_seconds == expected_seconds


def test_a_wait_that_times_out_is_not_retried():
    attempt = FailedAttempt(ExecutionStatus.TIMED_OUT, Effect.NOTHING)
    policy = RetryPolicy(safe_to_repeat=True)

    assert decide_retry(attempt, policy, 0, ExecutionPurpose.POLL).delay_seconds is None
    assert decide_retry(attempt, policy, 0, ExecutionPurpose.RUN).delay_seconds == 1
