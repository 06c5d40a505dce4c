"""Simulates batches with the real scheduler, on expected durations and a virtual clock."""

from collections.abc import Callable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from orchestrator.graph.dag import Graph
from orchestrator.model.status import ProcessStatus
from orchestrator.scheduling.capacity import UNLIMITED, Capacity
from orchestrator.scheduling.dispatcher import Dispatcher
from orchestrator.scheduling.locks import JobReference


class ExpectedDurations(NamedTuple):
    """The expected durations of one batch, in seconds."""

    #: By job index.
    jobs: Sequence[float]
    #: For processes whose targets have yet to be listed.
    targets: Mapping[int, Sequence[float]] = {}


class SimulatedInterval(NamedTuple):
    start: float
    end: float


def simulate_batches(
    dispatcher: Dispatcher,
    durations: Mapping[int, ExpectedDurations],
    handler_count: int,
    *,
    now: float = 0,
    overhead: float = 0,
    elapsed: Mapping[JobReference, float] = {},
    get_capacity: Callable[[], Capacity] = lambda: UNLIMITED,
) -> dict[JobReference, SimulatedInterval]:
    """Simulate the batches of `dispatcher`, and return each process's run interval.

    All times are in seconds. The simulation modifies the states of `dispatcher`.
    `overhead` is the handler time that each job requires in addition to its duration.
    `get_capacity` returns the free slots for the current states.
    """
    states = dispatcher.states
    seconds = {
        batch_id: list(batch_durations.jobs) for batch_id, batch_durations in durations.items()
    }
    intervals: dict[JobReference, SimulatedInterval] = {}

    def start_job(job: JobReference, start: float) -> tuple[float, JobReference]:
        is_listing = job.job_index in durations[job.batch_id].targets
        end = max(
            now, start + overhead + (0 if is_listing else seconds[job.batch_id][job.job_index])
        )
        process = JobReference(job.batch_id, states[job.batch_id].process_by_job[job.job_index])
        earlier = intervals.get(process)
        intervals[process] = (
            SimulatedInterval(min(start, earlier.start), max(end, earlier.end))
            if earlier
            else SimulatedInterval(start, end)
        )
        return end, job

    open_jobs = (
        JobReference(batch_id, n)
        for batch_id, state in states.items()
        for n in sorted(state.in_flight)
    )
    heapify(running := [start_job(job, now - elapsed.get(job, 0)) for job in open_jobs])
    while True:
        free_capacity = get_capacity()
        while len(running) < handler_count and (job := dispatcher.reserve_job(now, free_capacity)):
            heappush(running, start_job(job, now))
        times = [
            due_at for s in states.values() if (due_at := s.queue.next_due_at) and due_at > now
        ]
        if not (times or running):
            return intervals
        now = min([*times, running[0][0]] if running else times)
        while running and running[0][0] <= now:
            batch_id, job_index = heappop(running)[1]
            if targets := durations[batch_id].targets.get(job_index):
                seconds[batch_id] += targets
                states[batch_id].add_targets(job_index, len(targets))
            else:
                states[batch_id].mark_ended(job_index, ProcessStatus.DONE)


def compute_critical_path(graph: Graph, seconds: Sequence[float]) -> list[int]:
    """Return the chain of processes with the greatest total duration."""
    weights = graph.compute_branch_weights(seconds)
    path = []
    choices = graph.get_roots()
    while choices:
        path.append(process := max(choices, key=weights.__getitem__))
        choices = graph.get_successors(process)
    return path
