"""How a timeline merges and clips its bars."""

from datetime import UTC, datetime, timedelta

from orchestrator.operations.reports.timing import Timeline
from orchestrator.store.queries.batches import ExecutionSpan
from orchestrator.web.timeline_layout import TimeWindow, lay_out_lanes

BATCH_START = datetime(2026, 1, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)


def lay_out_crowded_lane(window_start=0, window_length=0, search=""):
    """Return the bars of 1,000 consecutive one-second executions, of which p700 failed.

    The visible window starts `window_start` seconds into the batch, and is
    `window_length` seconds long. A `window_length` of 0 selects the whole batch.
    """
    spans = []
    for index, status in enumerate(["Done"] * 700 + ["Errored"] + ["Done"] * 299):
        start = BATCH_START + index * SECOND
        spans.append(ExecutionSpan(f"p{index}", None, "handler", status, start, start + SECOND))
    window = TimeWindow.clamp_to_batch(1000, window_start, window_length)
    return lay_out_lanes(Timeline({"handler": spans}, [], [BATCH_START]), window, search)["handler"]


def test_short_successes_are_merged():
    bars = lay_out_crowded_lane()

    assert len(bars) < 40
    assert sum(bar.execution_count for bar in bars) == 1000


def test_a_failure_is_drawn_last_and_never_merged():
    last_bar = lay_out_crowded_lane()[-1]

    assert (last_bar.span.process, last_bar.execution_count) == ("p700", 1)


def test_a_window_shows_only_the_executions_that_overlap_it():
    assert [bar.span.process for bar in lay_out_crowded_lane(10.5, 2)] == ["p10", "p11", "p12"]


def test_a_search_match_is_never_merged_with_other_executions():
    bars = [bar for bar in lay_out_crowded_lane(search="P123") if not bar.is_dimmed]

    assert [(bar.span.process, bar.execution_count) for bar in bars] == [("p123", 1)]
