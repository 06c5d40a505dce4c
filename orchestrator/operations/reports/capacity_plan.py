"""Simulates a batch, to estimate its duration and recommend a number of handlers."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.graph.dag import Graph
from orchestrator.model.job import NO_FAILURE_REASON, BatchJob
from orchestrator.model.process import RunCondition
from orchestrator.model.status import ProcessStatus
from orchestrator.operations.batches.context import build_dry_run_context
from orchestrator.operations.batches.jobs import build_selected_jobs, build_validated_graph
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.batches.state_selectors import resolve_state_selectors
from orchestrator.operations.lookup import find_group
from orchestrator.operations.reports.handler_counts import HandlerCountSearch, compute_makespan
from orchestrator.scheduling.batch_state import BatchState
from orchestrator.scheduling.dispatcher import Dispatcher
from orchestrator.scheduling.simulation import (
    ExpectedDurations,
    SimulatedInterval,
    compute_critical_path,
    simulate_batches,
)
from orchestrator.state.durations import load_expected_durations, measure_overhead
from orchestrator.store import batches, lease, processes, properties
from orchestrator.store.store import Store
lazy from orchestrator.operations.definitions.modified import infer_current_definitions
lazy from orchestrator.operations.reports.skip_preview import predict_run_reasons

#: A smaller batch is cheap to simulate with many handler counts.
_MIN_EXTRAPOLATED_EXECUTION_COUNT = 2000


class CapacityPlan(NamedTuple):
    group: str
    handler_count: int
    #: The expected duration of the batch with `handler_count` handlers.
    seconds: float
    #: The part of `seconds` that the orchestrator adds.
    overhead_seconds: float
    lower_bound_seconds: float
    critical_path: list[str]
    seconds_by_handler_count: dict[int, float]
    recommended_handler_count: int
    #: The processes without history, whose `estimate` was used.
    estimated_processes: list[str]
    #: The start and end of each process that runs, in seconds from the start of the batch.
    intervals_by_process: dict[str, tuple[float, float]]
    #: If the batch skips unchanged work: why each other process would run, by name.
    run_reasons: dict[str, str]
    unchanged_processes: list[str]


def build_capacity_plan(
    project: Project, store: Store, request: BatchRequest, handler_count: int | None = None
) -> CapacityPlan:
    """Simulate the batch of `request`. `handler_count` defaults to MaxConcurrentHandlers."""
    with store.connect() as connection:
        group = find_group(connection, request.group)
    request = resolve_state_selectors(project, store, request, group)
    with store.connect() as connection:
        if handler_count is None:
            handler_count = properties.load_properties(connection).max_concurrent_handlers
        stored_processes = processes.load_processes(connection, group)
        context = build_dry_run_context(connection, project, request, stored_processes)
        jobs = build_selected_jobs(stored_processes, context, request.process_ids)
        for job in jobs:
            if job.definition.run_on is RunCondition.FAILURE:
                job.skip_reason = job.skip_reason or NO_FAILURE_REASON
    reasons: dict[int, str | None] = {}
    if context.skips_unchanged:
        definitions, catalogs = infer_current_definitions(project, store, stored_processes)
        jobs = [replace(job, definition=definitions[job.process_id]) for job in jobs]
        context = context._replace(verified_catalogs=catalogs)
    graph = build_validated_graph(jobs, context.scopes)
    if context.skips_unchanged:
        reasons = predict_run_reasons(project, store, jobs, graph, context)
    unchanged_jobs = [jobs[index] for index in sorted(reasons) if reasons[index] is None]
    for job in unchanged_jobs:
        job.skip_reason = "Unchanged"
    with store.connect() as connection:
        durations = load_expected_durations(connection, jobs)
        overhead = measure_overhead(connection, group)

    def simulate_batch(count: int, overhead_seconds: float) -> dict[int, SimulatedInterval]:
        dispatcher = Dispatcher({0: _build_initial_state(graph, jobs, durations)}, project.pools)
        intervals = simulate_batches(dispatcher, {0: durations}, count, overhead=overhead_seconds)
        return {job.job_index: interval for job, interval in intervals.items()}

    intervals = simulate_batch(handler_count, overhead.per_execution)
    ideal_intervals = simulate_batch(handler_count, 0) if overhead.per_execution else intervals

    job_seconds = _compute_work_seconds(jobs, durations)
    execution_count = sum(
        1 + len(durations.targets.get(index, ()))
        for index, job in enumerate(jobs)
        if not job.is_skipped
    )
    search = HandlerCountSearch(
        lambda count: (
            intervals if count == handler_count else simulate_batch(count, overhead.per_execution)
        ).values(),
        work_seconds=sum(job_seconds) + execution_count * overhead.per_execution,
        fixed_seconds=overhead.per_batch,
        is_exact=execution_count < _MIN_EXTRAPOLATED_EXECUTION_COUNT,
    )
    seconds = search.simulate_seconds(handler_count)
    recommended_count = search.find_recommended_count()
    path = compute_critical_path(graph, durations.jobs)
    return CapacityPlan(
        group,
        handler_count,
        seconds=seconds,
        overhead_seconds=max(0, seconds - compute_makespan(ideal_intervals.values())),
        lower_bound_seconds=_compute_lower_bound(
            jobs, durations, job_seconds, path, handler_count, project.pools
        ),
        critical_path=[jobs[index].name for index in path if not jobs[index].is_skipped],
        seconds_by_handler_count=search.build_table(handler_count, recommended_count),
        recommended_handler_count=recommended_count,
        estimated_processes=[
            job.name for job in jobs if not job.is_skipped and job.average_seconds is None
        ],
        intervals_by_process={
            jobs[index].name: (interval.start, interval.end)
            for index, interval in intervals.items()
        },
        run_reasons={jobs[index].name: reason for index, reason in reasons.items() if reason},
        unchanged_processes=[job.name for job in unchanged_jobs],
    )


def load_plan_version(project: Project, store: Store, group: str) -> Hashable:
    """Return a value that changes with the inputs of a plan for `group`.

    The inputs are the definitions, the settings and the latest batch, but not the databases' data.
    """
    with store.connect() as connection:
        batch = batches.find_latest_batch(connection, find_group(connection, group))
        return (
            lease.read_lease(connection).revision,
            properties.load_properties(connection).max_concurrent_handlers,
            batch and (batch.id, batch.end),
            repr((project.pools, project.parameters)),
        )


def _build_initial_state(
    graph: Graph, jobs: Sequence[BatchJob], durations: ExpectedDurations
) -> BatchState:
    skipped_indexes = [index for index, job in enumerate(jobs) if job.is_skipped]
    statuses = [ProcessStatus.NOT_READY] * len(graph)
    return BatchState(graph, durations.jobs, statuses, skipped_indexes)


def _compute_work_seconds(jobs: Sequence[BatchJob], durations: ExpectedDurations) -> list[float]:
    """Return the handler time of each of `jobs`, including its targets."""
    return [
        0 if job.is_skipped else sum(durations.targets.get(index, [durations.jobs[index]]))
        for index, job in enumerate(jobs)
    ]


def _compute_lower_bound(
    jobs: Sequence[BatchJob],
    durations: ExpectedDurations,
    work_seconds: Sequence[float],
    critical_path: Sequence[int],
    handler_count: int,
    pool_sizes: Mapping[str, int],
) -> float:
    """Return a lower bound on the duration of the batch, in seconds.

    The bound is the maximum of the critical path's duration, the total work per handler, and each
    pool's work per slot.
    """
    path_seconds = sum(min(durations.jobs[index], work_seconds[index]) for index in critical_path)
    seconds_per_slot = (
        sum(work_seconds[index] for index, job in enumerate(jobs) if pool in job.definition.pools)
        / size
        for pool, size in pool_sizes.items()
    )
    return max(path_seconds, sum(work_seconds) / handler_count, *seconds_per_slot)
