"""The coordinators, workers and pools, and the executions that occupy them."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.model.status import ProcessStatus, WorkerStatus
from orchestrator.scheduling.locks import CountedLock, LockKind, LockRequest
from orchestrator.state.active_batch import ActiveBatch, build_dispatcher, get_pool_sizes
from orchestrator.store import batches, lease, properties
from orchestrator.store.queries.executions import Execution, load_running_executions_by_worker
from orchestrator.store.services import (
    ServiceRecord,
    ServiceType,
    load_last_heartbeats,
    load_live_services,
)
from orchestrator.store.store import Store


class WorkerReport(NamedTuple):
    name: str
    status: WorkerStatus
    #: None if the status is Leaving.
    last_heartbeat: datetime | None
    #: None unless the status is Ready.
    service: ServiceRecord | None
    running: list[Execution]


class CoordinationReport(NamedTuple):
    leader: str | None
    service_names: list[str]
    max_concurrent_handlers: int
    #: The executions on local handlers, which belong to no worker.
    local_executions: list[Execution]


class PoolUsage(NamedTuple):
    name: str
    size: int
    #: The names of the jobs that hold a slot.
    holders: list[str]
    #: The number of Ready jobs that need a slot.
    waiting_count: int


def list_workers(project: Project, store: Store) -> list[WorkerReport]:
    """Return the workers, including those that were lost within the last day."""
    with store.connect() as connection:
        live_workers = load_live_services(connection, ServiceType.WORKER, project.lease_seconds)
        heartbeats = load_last_heartbeats(connection, ServiceType.WORKER)
        executions_by_worker = load_running_executions_by_worker(connection)
    statuses = (
        dict.fromkeys(filter(None, executions_by_worker), WorkerStatus.LEAVING)
        | dict.fromkeys(heartbeats, WorkerStatus.LOST)
        | dict.fromkeys(live_workers, WorkerStatus.READY)
    )
    return [
        WorkerReport(
            name,
            status,
            heartbeats.get(name),
            live_workers.get(name),
            executions_by_worker.get(name, []),
        )
        for name, status in sorted(statuses.items())
    ]


def build_coordination_report(project: Project, store: Store) -> CoordinationReport:
    with store.connect() as connection:
        return CoordinationReport(
            lease.read_lease(connection).leader,
            sorted(load_live_services(connection, ServiceType.COORDINATOR, project.lease_seconds)),
            properties.load_properties_or_defaults(connection).max_concurrent_handlers,
            load_running_executions_by_worker(connection).get(None, []),
        )


def list_pools(project: Project, store: Store) -> list[PoolUsage]:
    if not project.pools:
        return []
    with store.connect() as connection:
        active_batches = {
            batch.id: ActiveBatch.load(connection, batch)
            for batch in batches.list_running_batches(connection)
        }
    locks = build_dispatcher(active_batches.values()).locks
    pool_sizes = project.pools | get_pool_sizes(active_batches.values())
    waiting_counts = Counter(
        pool_name
        for active_batch in active_batches.values()
        for job, status in zip(active_batch.jobs, active_batch.state.statuses, strict=True)
        if status is ProcessStatus.READY
        for pool_name in job.definition.pools
    )
    pools = []
    for name, size in sorted(pool_sizes.items()):
        holders = locks.get_conflicting_holders(LockRequest(CountedLock(LockKind.POOL, name, size)))
        holder_names = [active_batches[job.batch_id].jobs[job.job_index].name for job in holders]
        pools.append(PoolUsage(name, size, holder_names, waiting_counts[name]))
    return pools
