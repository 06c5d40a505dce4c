from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.coordinator.clock_steps import ClockStepDetector
from orchestrator.store.clock import FilteredClock

START = datetime(2030, 1, 1, tzinfo=UTC)
LARGE_STEPS = st.integers(61, 10**8) | st.integers(-(10**8), -61)


def filter_samples(offsets):
    """Pass `offsets` to a `FilteredClock`, one sample per second.

    Return (filtered offset in seconds, is_confirmed) for each sample.
    """
    results = []
    clock = FilteredClock(30, lambda: len(results))
    for offset in offsets:
        true_time = START + timedelta(seconds=len(results))
        filtered_time = clock.filter_time(true_time + timedelta(seconds=offset))
        results.append(((filtered_time - true_time).total_seconds(), clock.is_confirmed))
    return results


@given(LARGE_STEPS, st.integers(1, 60))
def test_a_transient_step_is_ignored(step, duration):
    assert {offset for offset, _ in filter_samples([0, *[step] * duration, 0])} == {0}


@given(LARGE_STEPS)
def test_a_persistent_step_is_accepted(step):
    assert filter_samples([0, *[step] * 61])[-1] == (step, True)


@given(LARGE_STEPS, st.integers(1, 60))
def test_a_first_sample_during_a_transient_step_is_never_confirmed(step, duration):
    results = filter_samples([step] * duration + [0] * 100)

    assert {offset for offset, is_confirmed in results if is_confirmed} == {0}


@given(st.lists(st.tuples(st.floats(0, 100), st.floats(0, 1))))
def test_request_latency_is_not_a_step(requests):
    detector, sent_at = ClockStepDetector(), 0
    for latency, fraction in [(0, 0), *requests]:
        store_time = START + timedelta(seconds=sent_at + latency * fraction)
        assert not detector.measure_step(store_time, sent_at, sent_at + latency)
        sent_at += latency
