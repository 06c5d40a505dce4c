"""Forecasts the end time of a running batch and of each of its processes."""

from collections.abc import Mapping, Set
from datetime import UTC, datetime
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.formatting import format_duration
from orchestrator.model.process import DEFAULT_ESTIMATE_SECONDS
from orchestrator.scheduling.capacity import UNLIMITED, Capacity
from orchestrator.scheduling.locks import JobReference
from orchestrator.scheduling.simulation import simulate_batches
from orchestrator.state.durations import load_expected_durations, measure_overhead
from orchestrator.state.snapshot import BatchSnapshot, load_snapshot
from orchestrator.store import batches, lease
from orchestrator.store.queries.executions import load_executions
from orchestrator.store.store import Store

#: A job is overdue once it exceeds its expected duration by both this time and this fraction.
_OVERDUE_MARGIN_SECONDS, _OVERDUE_MARGIN_FRACTION = 2, 0.2


class Forecast(NamedTuple):
    #: When all work that can still run ends. None if some of that work has no worker, or
    #: if there are `unestimated_names`.
    end: datetime | None
    #: The start and end of each process that is expected to run, by name.
    processes: dict[str, tuple[datetime, datetime]]
    #: By name, how long each running process has exceeded its expected duration. If any has, the
    #: end times are only lower bounds.
    overdue_seconds: Mapping[str, float] = {}
    #: The running processes with no history that have exceeded `DEFAULT_ESTIMATE_SECONDS`.
    unestimated_names: Set[str] = frozenset()

    def get_process_end(self, process_name: str) -> datetime | None:
        if process_name in self.overdue_seconds or process_name in self.unestimated_names:
            return None
        return self.processes[process_name][1] if process_name in self.processes else None

    def describe_overdue_work(self) -> str | None:
        """Return a sentence about the process that is most overdue, or None if none is."""
        if not self.overdue_seconds:
            return None
        name, seconds = max(self.overdue_seconds.items(), key=itemgetter(1))
        other_count = len(self.overdue_seconds) - 1
        others = f", and so are {other_count:,} more" if other_count else ""
        return f"'{name}' is overdue by {format_duration(seconds)}{others}."


def load_forecast(project: Project, store: Store, batch_id: int) -> Forecast | None:
    """Return the forecast of batch `batch_id`.

    Return None if the batch does not exist, has ended or is stopping.
    """
    with store.connect() as connection:
        batch = batches.find_batch(connection, batch_id)
        current_lease = lease.read_lease(connection)
        if batch is None or batch.end or batch.stop_status:
            return None
        snapshot = load_snapshot(connection, project, batch, current_lease)
        return compute_forecast(connection, snapshot, current_lease.now)


def compute_forecast(connection: Connection, snapshot: BatchSnapshot, now: datetime) -> Forecast:
    """Return the forecast from simulating the batches of `snapshot` to their end.

    This mutates `snapshot`, so call it after every other use of `snapshot`. An execution that has
    exceeded its average duration is assumed to end now. A wait condition is assumed to be met at
    its next poll. The forecast is therefore optimistic, and its end times move later as the batch
    runs.
    """
    wait_context = snapshot.wait_context
    active_batch = snapshot.batches[wait_context.batch_id]
    durations = {
        batch_id: load_expected_durations(connection, running_batch.process_jobs)
        for batch_id, running_batch in snapshot.batches.items()
    }
    elapsed_seconds = _load_elapsed_seconds(connection, snapshot, now)
    overdue_seconds: dict[str, float] = {}
    unestimated_names = set()
    for (batch_id, index), seconds in elapsed_seconds.items():
        expected_seconds = durations[batch_id].jobs[index]
        margin = max(_OVERDUE_MARGIN_SECONDS, expected_seconds * _OVERDUE_MARGIN_FRACTION)
        if batch_id != active_batch.batch.id or seconds <= expected_seconds + margin:
            continue
        job = active_batch.jobs[index]
        name = job.definition.name
        if job.average_seconds is None and expected_seconds == DEFAULT_ESTIMATE_SECONDS:
            # With neither history nor an `estimate`, the job has no duration to exceed.
            unestimated_names.add(name)
        else:
            overdue_seconds[name] = max(seconds - expected_seconds, overdue_seconds.get(name, 0))
    intervals_by_job = simulate_batches(
        wait_context.dispatcher,
        durations,
        wait_context.max_concurrent_handlers,
        now=now.timestamp(),
        overhead=measure_overhead(connection, active_batch.batch.group).per_execution,
        elapsed=elapsed_seconds,
        get_capacity=partial(_compute_free_capacity, snapshot),
    )
    intervals_by_name = {
        active_batch.process_jobs[job.job_index].name: (
            datetime.fromtimestamp(interval.start, UTC),
            datetime.fromtimestamp(interval.end, UTC),
        )
        for job, interval in intervals_by_job.items()
        if job.batch_id == active_batch.batch.id
    }
    last_end = max((end for _, end in intervals_by_name.values()), default=now)
    end = last_end if active_batch.state.is_finished and not unestimated_names else None
    return Forecast(end, intervals_by_name, overdue_seconds, unestimated_names)


def _load_elapsed_seconds(
    connection: Connection, snapshot: BatchSnapshot, now: datetime
) -> dict[JobReference, float]:
    """Return the seconds from the start of each running job in `snapshot` to `now`."""
    elapsed_seconds = {}
    for batch_id, active_batch in snapshot.batches.items():
        for execution in load_executions(connection, list(active_batch.job_by_execution_id)):
            if execution.start:
                job = JobReference(batch_id, active_batch.job_by_execution_id[execution.id])
                elapsed_seconds[job] = (now - execution.start).total_seconds()
    return elapsed_seconds


def _compute_free_capacity(snapshot: BatchSnapshot) -> Capacity:
    """Return the worker slots not occupied by the in-flight jobs of `snapshot`.

    Return UNLIMITED if `snapshot.worker_slots.workers` is None.
    """
    if snapshot.worker_slots.workers is None:
        return UNLIMITED
    capacity, _ = snapshot.worker_slots.compute_capacity([])
    for state in snapshot.wait_context.dispatcher.states.values():
        for job_index in state.in_flight:
            capacity.acquire_slot(state.graph.definitions[state.process_by_job[job_index]].queue)
    return capacity
