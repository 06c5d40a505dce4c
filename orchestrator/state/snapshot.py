"""Loads a batch and the other running batches, as the leader would see them now."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.status import BatchStatus, ExecutionStatus, is_claimed
from orchestrator.scheduling.wait_reasons import WaitContext
from orchestrator.state.active_batch import ActiveBatch, build_dispatcher
from orchestrator.state.worker_slots import WorkerSlots
from orchestrator.store import batches, execution_claims, executions, properties, services
from orchestrator.store.batches import Batch
from orchestrator.store.lease import Lease
from orchestrator.store.services import ServiceType


class BatchSnapshot(NamedTuple):
    #: By id: the batch and, if it is running, the other running batches.
    batches: dict[int, ActiveBatch]
    wait_context: WaitContext
    worker_slots: WorkerSlots


def load_snapshot(
    connection: Connection, project: Project, batch: Batch, lease: Lease
) -> BatchSnapshot:
    is_running = batch.status is BatchStatus.RUNNING
    others = [
        other
        for other in batches.list_running_batches(connection)
        if is_running and other.id != batch.id
    ]
    loaded = {running.id: ActiveBatch.load(connection, running) for running in (batch, *others)}
    workers = services.load_live_services(connection, ServiceType.WORKER, project.lease_seconds)
    worker_slots = WorkerSlots(
        workers if project.broker else None,
        execution_claims.load_worker_by_execution_id(connection),
    )
    batch_blocker = None
    if not is_running:
        batch_blocker = "a restart"
    elif lease.leader is None:
        batch_blocker = "a coordinator"
    wait_context = WaitContext(
        build_dispatcher(loaded.values()),
        batch.id,
        worker_slots.compute_capacity(loaded.values())[0],
        properties.load_properties_or_defaults(connection).max_concurrent_handlers,
        batch_blocker,
        _load_job_wait_reasons(connection, loaded[batch.id], lease.now),
        lambda job: loaded[job.batch_id].jobs[job.job_index].name,
    )
    return BatchSnapshot(loaded, wait_context, worker_slots)


def _load_job_wait_reasons(
    connection: Connection, active: ActiveBatch, now: datetime
) -> dict[int, str]:
    causes = {
        index: job.pending_conditions or f"its retry, in {(not_before - now).total_seconds():.0f} s"
        for index, job in enumerate(active.jobs)
        if (not_before := job.state.not_before)
        and (job.pending_conditions or not_before > now)
        and index not in active.state.in_flight
    }
    for progress in executions.load_progress(connection, list(active.job_by_execution_id)):
        job = active.job_by_execution_id[progress.execution_id]
        if is_claimed(progress.status):
            active.state.mark_started(job)
        if progress.status == ExecutionStatus.LOST:
            causes[job] = "its machine to confirm that the lost attempt has ended"
    return causes
