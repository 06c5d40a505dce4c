"""The grace period during which a leader must not expire heartbeats."""

import pytest

from orchestrator.scheduling.grace_period import GracePeriod

START = 1000


def measure_grace_seconds(period, now):
    return next(seconds for seconds in range(100) if period.can_expire_heartbeats(now + seconds))


@pytest.mark.parametrize(("lease_seconds", "expected_seconds"), [(30, 3), (2, 2)])
def test_a_takeover_suspends_expiry_for_at_most_one_lease(lease_seconds, expected_seconds):
    period = GracePeriod(lease_seconds, START)

    period.record_takeover(START)

    assert measure_grace_seconds(period, START) == expected_seconds


@pytest.mark.parametrize(
    ("pause_seconds", "expected_seconds"), [(2, 0), (3, 6), (10, 13), (600, 30)]
)
def test_a_pause_of_the_leader_suspends_expiry_for_an_equal_duration(
    pause_seconds, expected_seconds
):
    period = GracePeriod(30, START)

    period.record_progress(START + pause_seconds)

    assert measure_grace_seconds(period, START + pause_seconds) == expected_seconds


def test_a_takeover_does_not_shorten_the_grace_period_of_a_clock_step():
    period = GracePeriod(30, START)
    period.record_clock_step(START)

    period.record_takeover(START + 1)

    assert measure_grace_seconds(period, START) == 30
