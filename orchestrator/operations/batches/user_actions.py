"""Helpers shared by the operations that change a batch."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.execution_log import Event
from orchestrator.state.orphans import terminate_local_orphans
from orchestrator.store import execution_log
from orchestrator.store.batches import Batch
from orchestrator.store.store import Store
from orchestrator.system.identity import get_user_name
lazy from orchestrator.operations.definitions.configure import apply_requests

log = logging.getLogger(__name__)


@contextmanager
def open_batch_transaction(store: Store, *, dry_run: bool) -> Iterator[tuple[Connection, datetime]]:
    """Terminate local orphans, and yield a write transaction and the store's time.

    With `dry_run`, no orphan is terminated and the transaction only reads, so it takes no
    lock and delays no coordinator.
    """
    if not dry_run:
        terminate_local_orphans(store)
    with store.write_transaction(dry_run=dry_run) as (connection, now):
        yield connection, now


def log_user_action(
    connection: Connection, batch: Batch, action: str, now: datetime, by: str | None = None
) -> None:
    """Add the event "`action` by `by`" to `batch`. `by` defaults to the current user."""
    event = Event(now, f"{action} by {by or get_user_name()}.")
    execution_log.add_events(connection, batch.id, None, [event])


def apply_queued_definitions(project: Project, store: Store) -> list[str]:
    """Apply the pending configuration requests. Log and return the reasons for any rejections.

    A rejection does not block the batch, which uses the previous definitions.
    """
    result = apply_requests(project, store)
    rejections = result.rejections if result else []
    for rejection in rejections:
        log.warning("%s", rejection)
    return rejections
