"""The database waits of executions, current or past, as the activity samples record them."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.model.samples import ActivitySample
from orchestrator.operations.lookup import BatchSelector, find_batch
from orchestrator.store.clock import get_store_time
from orchestrator.store.samples import (
    SampledJob,
    list_latest_samples,
    list_wait_totals,
    load_sampled_jobs,
)
from orchestrator.store.store import Store

#: The time allowed for a sample to reach the store. An older sample is not current.
_MAX_DELIVERY_SECONDS = 5


class BlockerNode(NamedTuple):
    """A database session that blocks another session, with its own blockers."""

    session_id: int
    execution_id: int | None
    job: SampledJob | None
    login: str | None
    application: str | None
    status: str | None
    statement: str | None
    blockers: Sequence[BlockerNode]

    @property
    def process(self) -> str | None:
        return self.job.label if self.job else None


class CurrentWait(NamedTuple):
    execution_id: int
    #: None if the execution has just been purged.
    job: SampledJob | None
    connection: str
    sampled_at: datetime
    session_id: int
    status: str | None
    wait_type: str | None
    wait_resource: str | None
    wait_seconds: float | None
    statement: str | None
    blockers: Sequence[BlockerNode]

    @property
    def process(self) -> str:
        return self.job.label if self.job else ""


class PastWait(NamedTuple):
    execution_id: int
    #: None if the execution has just been purged.
    job: SampledJob | None
    connection: str
    sample_count: int
    #: The sum of the poll intervals of the samples.
    estimated_seconds: float
    wait_type: str | None
    wait_resource: str | None
    max_wait_seconds: float | None
    statement: str | None
    blockers: Sequence[BlockerNode]

    @property
    def process(self) -> str:
        return self.job.label if self.job else ""


def list_current_waits(store: Store) -> list[CurrentWait]:
    """Return a wait for each running execution that has a recent sample, blocked ones first."""
    with store.connect() as connection:
        now = get_store_time(connection)
        rows = [
            (execution_id, sample)
            for execution_id, sample in list_latest_samples(connection)
            if _is_sample_recent(sample, now)
        ]
        jobs = _load_jobs(connection, rows)
    waits = []
    for execution_id, execution_rows in groupby(rows, key=itemgetter(0)):
        samples = [sample for _, sample in execution_rows]
        # The first sample is of the execution's own session, and the rest are of its blockers.
        sample = samples[0]
        waits.append(
            CurrentWait(
                execution_id,
                jobs.get(execution_id),
                sample.connection,
                sample.time,
                sample.session,
                sample.status,
                sample.wait_type,
                sample.wait_resource,
                sample.wait_seconds,
                sample.statement,
                _build_blocker_tree(sample.session, samples, jobs, set()),
            )
        )
    return sorted(waits, key=lambda wait: not wait.blockers)


def list_past_waits(store: Store, selector: BatchSelector) -> list[PastWait]:
    with store.connect() as connection:
        batch = find_batch(connection, selector)
        totals = list_wait_totals(connection, batch.id) if batch else []
        rows = [(total.execution_id, total.last_sample) for total in totals]
        jobs = _load_jobs(connection, rows)
    return [
        PastWait(
            total.execution_id,
            jobs.get(total.execution_id),
            total.last_sample.connection,
            total.sample_count,
            total.seconds,
            total.last_sample.wait_type,
            total.last_sample.wait_resource,
            total.longest_wait_seconds,
            total.last_sample.statement,
            _build_blocker_tree(total.last_sample.session, [total.last_sample], jobs, set()),
        )
        for total in totals
    ]


def _is_sample_recent(sample: ActivitySample, now: datetime) -> bool:
    age_seconds = (now - sample.time).total_seconds()
    return age_seconds < 2 * sample.interval_seconds + _MAX_DELIVERY_SECONDS


def _load_jobs(
    connection: Connection, rows: Iterable[tuple[int, ActivitySample]]
) -> dict[int, SampledJob]:
    """Return the job of each sampled or blocking execution, by execution id."""
    execution_ids = set()
    for execution_id, sample in rows:
        execution_ids.add(execution_id)
        if sample.blocker and sample.blocker.execution:
            execution_ids.add(sample.blocker.execution)
    return load_sampled_jobs(connection, sorted(execution_ids))


def _build_blocker_tree(
    session_id: int,
    samples: Sequence[ActivitySample],
    jobs: Mapping[int, SampledJob],
    visited_session_ids: set[int],
) -> list[BlockerNode]:
    """Return the sessions that block `session_id`, recursively.

    Each session is expanded once, because blockers can form a cycle. `samples` is short, so the
    linear search is cheap.
    """
    if session_id in visited_session_ids:
        return []
    visited_session_ids.add(session_id)
    blockers_by_session = {
        sample.blocker.session: sample.blocker
        for sample in samples
        if sample.session == session_id and sample.blocker
    }
    return [
        BlockerNode(
            blocker.session,
            blocker.execution,
            jobs.get(blocker.execution or 0),
            blocker.login,
            blocker.application,
            blocker.status,
            blocker.statement,
            _build_blocker_tree(blocker.session, samples, jobs, visited_session_ids),
        )
        for blocker in blockers_by_session.values()
    ]
