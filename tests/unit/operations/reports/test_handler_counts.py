"""The search for a handler count, on batches whose durations follow a formula."""

import pytest

from orchestrator.operations.reports.handler_counts import HandlerCountSearch
from orchestrator.scheduling.simulation import SimulatedInterval

WORK_SECONDS = 100_000


def create_search(simulated_counts, *, is_exact):
    def simulate_batch(count):
        simulated_counts.append(count)
        return [SimulatedInterval(0, max(500, WORK_SECONDS / count))]

    return HandlerCountSearch(
        simulate_batch, work_seconds=WORK_SECONDS, fixed_seconds=0, is_exact=is_exact
    )


@pytest.mark.parametrize(("is_exact", "expected"), [(True, 191), (False, 192)])
def test_recommendation_is_within_the_tolerance_of_the_minimum_duration(is_exact, expected):
    assert create_search([], is_exact=is_exact).find_recommended_count() == expected


def test_table_does_not_simulate_counts_below_a_saturated_one():
    simulated_counts = []

    table = create_search(simulated_counts, is_exact=False).build_table(3)

    assert table == create_search([], is_exact=True).build_table(3)
    assert list(table) == [1, 2, 3, 4, 8, 16, 32, 64, 128, 256]
    assert simulated_counts == [1024, 256, 128]


def test_batch_without_work_needs_one_handler():
    search = HandlerCountSearch(lambda _: [], work_seconds=0, fixed_seconds=1, is_exact=True)

    assert (search.find_recommended_count(), search.build_table()) == (1, {1: 1})
