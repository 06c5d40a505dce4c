"""Read-only queries for the freshness of resources and the state of processes."""

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import Connection, false, select

from orchestrator.model.status import IN_FLIGHT_STATUSES, ExecutionStatus, ProcessStatus
from orchestrator.model.targets import Target
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import (
    batch,
    batch_process,
    batch_target,
    execution,
    process,
    process_definition,
)

_MAX_PAGE_SIZE = 10_000
_FAILURE_STATUSES = (
    ExecutionStatus.ERRORED.value,
    ExecutionStatus.TIMED_OUT.value,
    ExecutionStatus.LOST.value,
    ExecutionStatus.STOPPED.value,
)
#: The execution succeeded, failed or was skipped as unchanged, and is not a poll or a listing.
_HAS_OUTCOME = execution.c.ExecutionResult.is_(None) & (
    execution.c.EndStatus.in_([ExecutionStatus.DONE.value, *_FAILURE_STATUSES])
    | execution.c.SavedSeconds.is_not(None)
)


def load_latest_targets(connection: Connection, process_ids: Sequence[int]) -> list[Target]:
    """Return the targets in the latest batch that listed any for one of `process_ids`."""
    columns = batch_target.c
    listings: list[tuple[int, int]] = []
    for chunk in iter_chunks(process_ids):
        query = select(columns.BatchId, columns.ProcessId).where(columns.ProcessId.in_(chunk))
        rows = connection.execute(query.order_by(columns.BatchId.desc()).limit(1))
        listings += ((row.BatchId, row.ProcessId) for row in rows)
    if not listings:
        return []
    batch_id, process_id = max(listings)
    query = select(columns.ConnectionName, columns.DatabaseName).where(
        columns.BatchId == batch_id, columns.ProcessId == process_id
    )
    return [Target(*row) for row in connection.execute(query)]


def list_pending_process_ids(connection: Connection) -> set[int]:
    """Return the ids of the processes that a running batch is running or has still to run."""
    columns = batch_process.c
    statuses = (ProcessStatus.NOT_READY, ProcessStatus.READY, *IN_FLIGHT_STATUSES)
    query = select(columns.ProcessId).where(
        columns.BatchId.in_(select(batch.c.BatchId).where(batch.c.EndDateTime.is_(None))),
        columns.Status.in_([status.value for status in statuses]),
        columns.SkipReason.is_(None),
        columns.SkipNote.is_(None),
    )
    return set(connection.scalars(query))


def load_creation_times(connection: Connection) -> dict[int, datetime]:
    """Return when each process was first configured, by id."""
    columns = process_definition.c
    query = select(columns.ProcessId, columns.CreatedDateTime).where(columns.DefinitionVersion == 1)
    return {row[0]: row[1] for row in connection.execute(query)}


def list_failed_process_ids(connection: Connection, group: str) -> set[int]:
    """Return the ids of the processes of `group` whose latest outcome is a failure."""
    latest_status = (
        select(execution.c.EndStatus)
        .where(execution.c.ProcessId == process.c.ProcessId, _HAS_OUTCOME)
        .order_by(execution.c.ExecutionId.desc())
        .limit(1)
        .scalar_subquery()
    )
    query = select(process.c.ProcessId, latest_status).where(
        process.c.ProcessGroup == group, process.c.IsRetired == false()
    )
    return {row[0] for row in connection.execute(query) if row[1] in _FAILURE_STATUSES}


def has_failed_target(connection: Connection, process_id: int, targets: Collection[str]) -> bool:
    """Return whether the latest outcome of one of `targets`, or of their listing, is a failure.

    The executions are read from the latest, only until each of `targets` has an outcome.
    """
    columns = execution.c
    query = (
        select(*columns["ExecutionId", "Target", "EndStatus"])
        .where(columns.ProcessId == process_id, _HAS_OUTCOME)
        .order_by(columns.ExecutionId.desc())
    )
    pending_targets, page_size = set(targets), len(targets) + 1
    rows = connection.execute(query.limit(page_size)).all()
    if rows and rows[0].Target is None and rows[0].EndStatus in _FAILURE_STATUSES:
        return True
    while rows:
        for _, target, status in rows:
            if target in pending_targets and status in _FAILURE_STATUSES:
                return True
            pending_targets.discard(target)
        if not pending_targets:
            break
        page_size = min(2 * page_size, _MAX_PAGE_SIZE)
        page = query.where(columns.ExecutionId < rows[-1].ExecutionId).limit(page_size)
        rows = connection.execute(page).all()
    return False
