"""The timing of a batch: its critical path, its slowest processes and its timeline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.model.batch import RESTART_ACTION, REWIND_ACTION
from orchestrator.model.job import BatchJob
from orchestrator.model.status import ExecutionStatus
from orchestrator.operations.lookup import BatchSelector, require_batch
from orchestrator.operations.reports.critical_path import PathSegment, compute_actual_critical_path
from orchestrator.state.batch_graph import load_batch_graph
from orchestrator.store import batch_jobs, properties
from orchestrator.store.batches import Batch
from orchestrator.store.clock import get_store_time
from orchestrator.store.queries import durations as duration_queries
from orchestrator.store.queries.batches import (
    ExecutionSpan,
    list_action_times,
    list_execution_spans,
)
from orchestrator.store.store import Store

#: A process has regressed if it exceeds its median by both this factor and these seconds.
_REGRESSION_FACTOR, _REGRESSION_SECONDS = 1.5, 0.2
_LONGEST_PROCESS_COUNT = 10
_MEASURED_STATUSES = (ExecutionStatus.DONE, ExecutionStatus.RUNNING)

#: By process name. None for a process with no earlier success.
MedianSeconds = Mapping[str, float | None]


class ProcessTiming(NamedTuple):
    process: str
    seconds: float
    #: The median duration of its earlier successes, or None if it has none.
    median_seconds: float | None


class TimingReport(NamedTuple):
    batch_id: int
    status: str
    elapsed_seconds: float
    #: The total duration of all executions.
    work_seconds: float
    #: The part of `work_seconds` in executions that did not succeed.
    failed_seconds: float
    peak_concurrency: int
    run_count: int
    critical_path: list[PathSegment]
    longest_processes: list[ProcessTiming]
    regressed_processes: list[ProcessTiming]


class Timeline(NamedTuple):
    #: Handlers are in the order of their first execution.
    spans_by_handler: dict[str, list[ExecutionSpan]]
    critical_path: list[PathSegment]
    #: The start of the batch, and then the time of each restart.
    run_starts: Sequence[datetime]


def build_timing_report(
    store: Store, selector: BatchSelector, medians_by_name: MedianSeconds | None = None
) -> TimingReport:
    """Return the batch's report. `medians_by_name` defaults to those of `load_batch_medians`."""
    with store.connect() as connection:
        batch = require_batch(connection, selector)
        end = batch.end or get_store_time(connection)
        batch_graph = load_batch_graph(connection, batch.id)
        spans = list_execution_spans(connection, batch.id)
        run_starts, rewind_times = _load_action_times(connection, batch)
        if medians_by_name is None:
            medians_by_name = _load_median_seconds(connection, batch, batch_graph.jobs)
    medians_by_name = {job.name: medians_by_name.get(job.name) for job in batch_graph.jobs}
    timings = _compute_process_timings(spans, end, medians_by_name)
    non_failure_statuses = (*_MEASURED_STATUSES, ExecutionStatus.SKIPPED)
    failed_spans = (span for span in spans if span.status not in non_failure_statuses)
    longest_first = sorted(timings, key=lambda timing: -timing.seconds)
    return TimingReport(
        batch.id,
        batch.status,
        elapsed_seconds=(end - batch.start).total_seconds(),
        work_seconds=sum(_get_span_seconds(span, end) for span in spans),
        failed_seconds=sum(_get_span_seconds(span, end) for span in failed_spans),
        peak_concurrency=_compute_peak_concurrency(spans, end),
        run_count=len(run_starts),
        critical_path=compute_actual_critical_path(
            batch_graph.graph, spans, run_starts, end, rewind_times
        ),
        longest_processes=longest_first[:_LONGEST_PROCESS_COUNT],
        regressed_processes=sorted(
            filter(_has_regressed, timings),
            key=lambda timing: (timing.median_seconds or 0) - timing.seconds,
        ),
    )


def load_batch_medians(store: Store, batch: Batch) -> MedianSeconds:
    """Return the median durations before `batch`. They are the slowest part of its report."""
    with store.connect() as connection:
        return _load_median_seconds(connection, batch, batch_jobs.load_jobs(connection, batch.id))


def build_timeline(store: Store, batch: Batch, now: datetime) -> Timeline:
    with store.connect() as connection:
        graph = load_batch_graph(connection, batch.id).graph
        spans = list_execution_spans(connection, batch.id)
        run_starts, rewind_times = _load_action_times(connection, batch)
    spans_by_handler: dict[str, list[ExecutionSpan]] = {}
    for span in spans:
        if span.handler:
            spans_by_handler.setdefault(span.handler, []).append(span)
    path = compute_actual_critical_path(graph, spans, run_starts, now, rewind_times)
    return Timeline(spans_by_handler, path, run_starts)


def _load_action_times(
    connection: Connection, batch: Batch
) -> tuple[list[datetime], list[datetime]]:
    """Return the start time of each run of `batch`, and the time of each rewind."""
    restart_times = list_action_times(connection, batch.id, RESTART_ACTION)
    # After a clock step, a restart can precede the start of the batch.
    run_starts = [batch.start, *(max(time, batch.start) for time in restart_times)]
    return run_starts, list_action_times(connection, batch.id, REWIND_ACTION)


def _load_median_seconds(
    connection: Connection, batch: Batch, jobs: Sequence[BatchJob]
) -> dict[str, float | None]:
    """Return each process's median duration in seconds before `batch`, by name.

    The value is None for a process with no earlier duration. The duration of a process
    with targets is the sum of its targets' durations.
    """
    sample_count = properties.load_properties_or_defaults(connection).average_count
    samples_by_process_id = duration_queries.load_latest_durations(
        connection, batch.group, sample_count, before_batch_id=batch.id
    )

    def load_durations(job: BatchJob) -> list[float]:
        if not job.definition.target_group:
            return [sample.seconds for sample in samples_by_process_id.get(job.process_id, ())]
        fan_outs = duration_queries.list_fan_out_durations(
            connection, job.process_id, sample_count, batch.id
        )
        return [sum(target_seconds) for _, target_seconds in fan_outs]

    return {
        job.name: median(durations) if (durations := load_durations(job)) else None for job in jobs
    }


def _compute_process_timings(
    spans: Sequence[ExecutionSpan], now: datetime, medians_by_name: MedianSeconds
) -> list[ProcessTiming]:
    """Return a `ProcessTiming` for each process in both `spans` and `medians_by_name`.

    After a rewind, only a job's last success is included in the duration.
    """
    target_seconds_by_name: defaultdict[str, dict[str | None, float]] = defaultdict(dict)
    for span in spans:
        if span.status in _MEASURED_STATUSES and span.process in medians_by_name:
            target_seconds_by_name[span.process][span.target] = _get_span_seconds(span, now)
    return [
        ProcessTiming(name, sum(target_seconds.values()), medians_by_name[name])
        for name, target_seconds in target_seconds_by_name.items()
    ]


def _get_span_seconds(span: ExecutionSpan, now: datetime) -> float:
    return ((span.end or now) - span.start).total_seconds()


def _has_regressed(timing: ProcessTiming) -> bool:
    baseline = timing.median_seconds
    return baseline is not None and timing.seconds >= max(
        baseline * _REGRESSION_FACTOR, baseline + _REGRESSION_SECONDS
    )


def _compute_peak_concurrency(spans: Sequence[ExecutionSpan], now: datetime) -> int:
    changes = [*((span.start, 1) for span in spans), *((span.end or now, -1) for span in spans)]
    return max(accumulate((delta for _, delta in sorted(changes)), initial=0))
