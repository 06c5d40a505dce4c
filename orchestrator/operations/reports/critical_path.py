"""The actual critical path of each run of a batch, from its executions."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from orchestrator.graph.barriers import PredecessorMaxTracker
from orchestrator.graph.dag import Graph
from orchestrator.model.status import ExecutionStatus
from orchestrator.store.queries.batches import ExecutionSpan

_Interval = tuple[datetime, datetime]
#: By process index.
_ProcessIntervals = dict[int, list[_Interval]]


class PathSegment(NamedTuple):
    """One process on the critical path.

    The segment lasts from the end of the previous segment, or from the start of its run, to the end
    of the process's last execution in that run.
    """

    process: str
    #: The part of the segment in which no execution of the process ran.
    wait_seconds: float
    run_seconds: float
    #: The number of earlier restarts, plus one.
    run_number: int = 1


def compute_actual_critical_path(
    graph: Graph,
    spans: Iterable[ExecutionSpan],
    run_starts: Sequence[datetime],
    now: datetime,
    rewind_times: Sequence[datetime] = (),
) -> list[PathSegment]:
    """Return, for each run in turn, the chain of processes that determined when it ended.

    `run_starts` and `rewind_times` divide the batch into periods. Each has its own chain, because a
    process that runs again does not follow the executions that preceded it the first time.
    """
    period_starts = sorted({*run_starts, *(t for t in rewind_times if t > run_starts[0])})
    periods = _group_intervals(graph, spans, period_starts, now)
    segments: list[PathSegment] = []
    continued_process = None
    for index in reversed(range(len(periods))):
        start, intervals = period_starts[index], periods[index]
        if not intervals:
            continue
        run_number = bisect_right(run_starts, start)
        chain = _find_chain(graph, intervals, continued_process)
        for process, predecessor in zip(chain, [*chain[1:], None], strict=True):
            previous_end = start if predecessor is None else _get_end(intervals[predecessor])
            wait_seconds, run_seconds = _measure_segment(sorted(intervals[process]), previous_end)
            if process == continued_process and segments[-1].run_number == run_number:
                later_part = segments.pop()
                wait_seconds += later_part.wait_seconds
                run_seconds += later_part.run_seconds
            name = graph.definitions[process].name
            segments.append(PathSegment(name, wait_seconds, run_seconds, run_number))
            continued_process = None
        # An execution that was already running leads the chain of the previous period too.
        if index and any(end == start for _, end in periods[index - 1].get(chain[-1], ())):
            continued_process = chain[-1]
    return segments[::-1]


def _group_intervals(
    graph: Graph, spans: Iterable[ExecutionSpan], period_starts: Sequence[datetime], now: datetime
) -> list[_ProcessIntervals]:
    """Return the intervals of `spans` in each period. A span that crosses a boundary is split.

    An unfinished span ends at `now`. Skips that used no handler are omitted, and so are the
    processes that a restart removed from `graph`.
    """
    indexes_by_name = {definition.name: index for index, definition in enumerate(graph.definitions)}
    periods: list[_ProcessIntervals] = [{} for _ in period_starts]
    for span in spans:
        process = indexes_by_name.get(span.process)
        if process is None or (span.handler is None and span.status == ExecutionStatus.SKIPPED):
            continue
        start, end = span.start, span.end or now
        period_index = max(0, bisect_right(period_starts, start) - 1)
        for boundary in period_starts[period_index + 1 : bisect_left(period_starts, end)]:
            periods[period_index].setdefault(process, []).append((start, boundary))
            start, period_index = boundary, period_index + 1
        periods[period_index].setdefault(process, []).append((start, end))
    return periods


def _find_chain(
    graph: Graph, intervals: Mapping[int, Sequence[_Interval]], last_process: int | None
) -> list[int]:
    """Return `last_process`, its predecessor that ended last, and so on.

    If `last_process` is None, the chain starts at the process that ended last.
    """
    end_times = {process: _get_end(values) for process, values in intervals.items()}
    last_ended = PredecessorMaxTracker[int](graph, end_times.__getitem__)
    last_predecessors: dict[int, int | None] = {}
    for process in graph.topological_order:
        last_predecessors[process] = predecessor = last_ended.get_maximum(process)
        # A process without an execution is represented by its last predecessor to end.
        if (candidate := process if process in end_times else predecessor) is not None:
            last_ended.add_value(process, candidate)
    if last_process is None:
        last_process = max(end_times, key=end_times.__getitem__)
    chain = [last_process]
    while (predecessor := last_predecessors[chain[-1]]) is not None:
        chain.append(predecessor)
    return chain


def _get_end(intervals: Iterable[_Interval]) -> datetime:
    return max(end for _, end in intervals)


def _measure_segment(intervals: Sequence[_Interval], start_time: datetime) -> tuple[float, float]:
    """Return the seconds after `start_time` that are between `intervals`, and those within them."""
    # After a definition change, a process can follow a predecessor that ended later than it did.
    covered_until = min(start_time, intervals[-1][0])
    wait_seconds = run_seconds = 0.0
    for start, end in intervals:
        if end > covered_until:
            wait_seconds += max(0, (start - covered_until).total_seconds())
            run_seconds += (end - max(start, covered_until)).total_seconds()
            covered_until = end
    return wait_seconds, run_seconds
