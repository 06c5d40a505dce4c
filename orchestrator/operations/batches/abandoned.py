"""Tells a busy group from one whose running batch is abandoned, and stops such a batch."""

import logging
import time

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.errors import PreconditionError
from orchestrator.model.status import BatchStatus, ExecutionStatus
from orchestrator.operations.batches.stop import stop_batch
from orchestrator.operations.lookup import BatchSelector
from orchestrator.scheduling.grace_period import TAKEOVER_GRACE_SECONDS
from orchestrator.store import batches, executions, lease
from orchestrator.store.batches import Batch
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.queries import executions as execution_queries
from orchestrator.store.store import Store

log = logging.getLogger(__name__)


class GroupBusyError(PreconditionError):
    """The group has a running batch."""

    def __init__(self, batch: Batch) -> None:
        super().__init__(
            f"Batch {batch.id} of group '{batch.group}' is still running. Check its progress with "
            "`orchestrator status`, or stop it with `orchestrator stop`."
        )


def find_abandoned_batch(connection: Connection, project: Project, group: str) -> Batch | None:
    """Return the running batch of `group` if it is abandoned, or None if no batch is running.

    A batch is abandoned if the lease and the heartbeats of all its running executions have expired.
    Raise GroupBusyError for any other running batch.
    """
    batch = batches.find_last_started_batch(connection, group)
    if batch is None or batch.status is not BatchStatus.RUNNING:
        return None
    current_lease = lease.read_lease(connection)
    open_ids = execution_queries.list_open_execution_ids(connection, batch.id)
    if not current_lease.has_expired or any(
        progress.status == ExecutionStatus.RUNNING
        and abs(current_lease.now - progress.last_heartbeat_at).total_seconds()
        < project.lease_seconds
        for progress in executions.load_progress(connection, open_ids)
    ):
        raise GroupBusyError(batch)
    return batch


@retry_on_deadlock
def stop_abandoned_batch(project: Project, store: Store, group: str) -> None:
    """Stop the running batch of `group`, if it is still abandoned after a grace period."""
    # An outage or a long lock also expires the lease and the heartbeats. Acquiring the write lock
    # proves that a live coordinator or handler can renew them during the grace period.
    with store.write_transaction():
        pass
    time.sleep(min(TAKEOVER_GRACE_SECONDS, project.lease_seconds))
    with store.connect() as connection:
        batch = find_abandoned_batch(connection, project, group)
    if batch:
        log.warning("Batch %d has lost its coordinator. Stopping that batch first.", batch.id)
        stop_batch(project, store, BatchSelector(batch_id=batch.id))
