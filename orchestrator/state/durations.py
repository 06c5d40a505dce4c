"""Estimates from history how long jobs take, and the orchestrator's overhead."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.model.job import BatchJob, flatten_jobs
from orchestrator.scheduling.durations import (
    get_expected_seconds,
)
from orchestrator.scheduling.simulation import ExpectedDurations
from orchestrator.store.queries import durations as duration_queries

#: A longer gap between two executions on one handler is idle time, and is not overhead.
_MAX_DISPATCH_GAP_SECONDS = 0.05
_MAX_STARTUP_SECONDS = 2.0
_MAX_SAMPLE_COUNT = 1000


class OrchestrationOverhead(NamedTuple):
    """The orchestrator's own cost, in seconds."""

    per_execution: float = 0
    #: For starting and ending a batch, and for starting its handlers.
    per_batch: float = 0


def load_expected_durations(
    connection: Connection, process_jobs: Sequence[BatchJob]
) -> ExpectedDurations:
    """Return the expected durations of `process_jobs` and their targets.

    A process whose targets have not been listed yet gets the target durations of the last batch in
    which it was Done.
    """
    unlisted = {
        job.process_id: process
        for process, job in enumerate(process_jobs)
        if job.definition.target_group and not job.targets
    }
    targets = {
        unlisted[process_id]: sorted(seconds.values(), reverse=True)
        for process_id, seconds in duration_queries.load_last_fan_out_durations(
            connection, list(unlisted)
        ).items()
    }
    mean_target_seconds = {
        job.process_id: fmean(known)
        for job in process_jobs
        if (known := [t.average_seconds for t in job.targets if t.average_seconds is not None])
    }
    job_seconds = [
        0.0
        if job.is_skipped
        else get_expected_seconds(
            job.definition,
            mean_target_seconds.get(job.process_id)
            if job.average_seconds is None
            else job.average_seconds,
        )
        for job in flatten_jobs(process_jobs)
    ]
    return ExpectedDurations(job_seconds, targets)


def measure_overhead(connection: Connection, group: str) -> OrchestrationOverhead:
    """Return the overhead of the last batch of `group` that was Done with no restart.

    Return the default `OrchestrationOverhead` if there is no such batch, or if none of
    its executions had a handler.
    """
    batch = duration_queries.find_latest_clean_batch(connection, group)
    if batch is None:
        return OrchestrationOverhead()
    batch_id, batch_start, batch_end = batch
    by_handler = defaultdict(list)
    for handler_id, start, end in duration_queries.list_handler_spans(
        connection, batch_id, _MAX_SAMPLE_COUNT
    ):
        by_handler[handler_id].append((start, end))
    if not by_handler:
        return OrchestrationOverhead()
    gaps = [
        [(start - end).total_seconds() for (_, end), (start, _) in pairwise(spans)]
        for spans in by_handler.values()
    ]
    dispatch_gaps = [
        gap for handler_gaps in gaps for gap in handler_gaps[1:] if gap < _MAX_DISPATCH_GAP_SECONDS
    ]
    first_start = min(spans[0][0] for spans in by_handler.values())
    pauses = (
        (first_start - batch_start).total_seconds(),
        # A local handler starts while its first execution is already open.
        min((handler_gaps[0] for handler_gaps in gaps if handler_gaps), default=0),
        (
            batch_end - (duration_queries.find_last_end_time(connection, batch_id) or batch_end)
        ).total_seconds(),
    )
    return OrchestrationOverhead(
        max(0, fmean(dispatch_gaps or [0])), sum(p for p in pauses if 0 < p < _MAX_STARTUP_SECONDS)
    )
