"""The geometry of a timeline: a lane for each handler, and a bar for each execution."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self

from orchestrator.model.names import normalize_search_text
from orchestrator.model.status import ExecutionStatus
from orchestrator.operations.reports.timing import Timeline
from orchestrator.store.queries.batches import ExecutionSpan

# Widths are percentages of the window.
#: A successful execution narrower than this is merged with its neighbors.
_MERGE_THRESHOLD_WIDTH = 0.4
_MAX_MERGED_WIDTH = 4.0
_MIN_BAR_WIDTH = 0.15
_MIN_WINDOW_SECONDS = 0.001
_MERGEABLE_STATUSES = (ExecutionStatus.DONE, ExecutionStatus.SKIPPED)


class TimeWindow(NamedTuple):
    """The visible part of a timeline, in seconds from the start of the batch."""

    start: float
    length: float
    batch_seconds: float

    @classmethod
    def clamp_to_batch(cls, batch_seconds: float, start: float, length: float) -> Self:
        """Return the window nearest to `start` and `length` that lies within the batch.

        A `length` of 0 selects the whole batch.
        """
        batch_seconds = max(batch_seconds, _MIN_WINDOW_SECONDS)
        length = min(max(length, _MIN_WINDOW_SECONDS), batch_seconds) if length else batch_seconds
        return cls(min(start, batch_seconds - length), length, batch_seconds)

    def build_query(self, shift: float = 0, scale: float = 1) -> dict[str, float]:
        """Return the query parameters of this window after panning and zooming.

        The center moves later by `shift` times the window's length, and the length is multiplied by
        `scale`.
        """
        length = self.length * scale
        start = self.start + self.length * (shift + 0.5) - length / 2
        return {"start": round(max(0, start), 4), "length": round(length, 4)}

    def get_x(self, seconds: float) -> float:
        """Return the position of the time `seconds` after the start of the batch."""
        return 100 * (seconds - self.start) / self.length


@dataclass(slots=True)
class TimelineBar:
    x: float
    width: float
    #: The first execution, if the bar represents several.
    span: ExecutionSpan
    is_critical: bool
    #: There is a search, and the execution does not match it.
    is_dimmed: bool
    is_mergeable: bool
    execution_count: int = 1


class TimelineRun(NamedTuple):
    number: int
    #: The position of the run's start, or None if that is outside the window.
    x: float | None
    #: The query parameters of the window that shows the run.
    query: dict[str, float]


def lay_out_lanes(
    timeline: Timeline, window: TimeWindow, search: str = ""
) -> dict[str, list[TimelineBar]]:
    """Return the bars of each handler that has an execution in `window`."""
    run_starts, search_text = timeline.run_starts, normalize_search_text(search)
    critical_runs = {(segment.process, segment.run_number) for segment in timeline.critical_path}

    def is_critical(span: ExecutionSpan) -> bool:
        return (span.process, bisect_right(run_starts, span.start) or 1) in critical_runs

    def is_dimmed(span: ExecutionSpan) -> bool:
        return bool(search_text) and not any(
            search_text in normalize_search_text(name or "") for name in (span.process, span.target)
        )

    return {
        handler: bars
        for handler, spans in timeline.spans_by_handler.items()
        if (bars := _lay_out_lane(spans, is_critical, is_dimmed, run_starts[0], window))
    }


def lay_out_runs(timeline: Timeline, window: TimeWindow) -> list[TimelineRun]:
    """Return the runs of the batch. The window of a run ends with its last execution."""
    run_starts = timeline.run_starts
    starts = [(time - run_starts[0]).total_seconds() for time in run_starts]
    ends = list(starts)
    for spans in timeline.spans_by_handler.values() if len(starts) > 1 else ():
        for span in spans:
            index = max(0, bisect_right(run_starts, span.start) - 1)
            end = (span.end - run_starts[0]).total_seconds() if span.end else window.batch_seconds
            ends[index] = max(ends[index], end)
    return [
        TimelineRun(
            number,
            round(x, 2) if 0 <= (x := window.get_x(start)) <= 100 else None,
            _build_interval_query(start, end),
        )
        for number, (start, end) in enumerate(zip(starts, ends, strict=True), 1)
    ]


def build_span_query(span: ExecutionSpan, batch_start: datetime, now: datetime) -> dict[str, float]:
    """Return the query parameters of a window around `span`."""
    start, end = ((time - batch_start).total_seconds() for time in (span.start, span.end or now))
    return _build_interval_query(start, end, scale=3)


def _build_interval_query(start: float, end: float, scale: float = 1.04) -> dict[str, float]:
    return TimeWindow(start, max(end - start, _MIN_WINDOW_SECONDS), end).build_query(scale=scale)


def _lay_out_lane(
    spans: Iterable[ExecutionSpan],
    is_critical: Callable[[ExecutionSpan], bool],
    is_dimmed: Callable[[ExecutionSpan], bool],
    batch_start: datetime,
    window: TimeWindow,
) -> list[TimelineBar]:
    def get_x(time: datetime | None) -> float:
        return window.get_x((time - batch_start).total_seconds() if time else window.batch_seconds)

    bars: list[TimelineBar] = []
    for span in spans:
        left, right = max(get_x(span.start), 0), min(get_x(span.end), 100)
        if left > right:
            continue
        is_mergeable = right - left < _MERGE_THRESHOLD_WIDTH and span.status in _MERGEABLE_STATUSES
        width = max(right - left, _MIN_BAR_WIDTH)
        bar = TimelineBar(
            min(left, 100 - width), width, span, is_critical(span), is_dimmed(span), is_mergeable
        )
        if bars and _can_merge_bars(bars[-1], bar):
            bars[-1].width = max(bars[-1].width, right - bars[-1].x)
            bars[-1].execution_count += 1
        else:
            bars.append(bar)
    # Matching, unsuccessful and critical bars are drawn last, so that no other bar covers them.
    return sorted(
        bars,
        key=lambda bar: (
            not bar.is_dimmed,
            bar.span.status not in _MERGEABLE_STATUSES,
            bar.is_critical,
        ),
    )


def _can_merge_bars(bar: TimelineBar, next_bar: TimelineBar) -> bool:
    max_offset = min(bar.width + _MERGE_THRESHOLD_WIDTH, _MAX_MERGED_WIDTH)
    return (
        bar.is_mergeable
        and next_bar.is_mergeable
        and bar.span.status == next_bar.span.status
        and (bar.is_critical, bar.is_dimmed) == (next_bar.is_critical, next_bar.is_dimmed)
        and 0 <= next_bar.x - bar.x < max_offset
    )
