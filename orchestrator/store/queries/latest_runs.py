"""Read-only queries for the batches in which processes last ran."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import ProcessStatus
from orchestrator.store.batch_jobs import IS_SELECTED
from orchestrator.store.executions import BATCH_PROCESS_JOIN
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import batch, batch_process, execution, process


class LatestBatches(NamedTuple):
    #: The batch of the process's latest execution, whatever its status.
    execution_batch_id: int | None
    #: The latest batch, except a backfill, in which the process succeeded on all its targets.
    success_batch_id: int | None
    success_batch_start: datetime | None


def load_latest_batches(
    connection: Connection, process_ids: Iterable[int]
) -> dict[int, LatestBatches]:
    """Return the latest batches of each of `process_ids`, by process id."""
    latest = (
        select(execution.c.BatchId)
        .where(execution.c.ProcessId == process.c.ProcessId)
        .order_by(execution.c.ExecutionId.desc())
        .limit(1)
    )
    columns = batch_process.c
    success = (
        latest.join(batch_process, BATCH_PROCESS_JOIN)
        .join(batch, batch.c.BatchId == execution.c.BatchId)
        .where(columns.Status == ProcessStatus.DONE.value)
        .where(columns.SkipReason.is_(None), columns.SkipNote.is_(None))
        .where(batch.c.Origin != BatchOrigin.BACKFILL.value)
    )
    query = select(
        process.c.ProcessId,
        latest.scalar_subquery(),
        success.scalar_subquery(),
        success.with_only_columns(batch.c.StartDateTime).scalar_subquery(),
    )
    return {
        row[0]: LatestBatches._make(row[1:])
        for chunk in iter_chunks(process_ids)
        for row in connection.execute(query.where(process.c.ProcessId.in_(chunk)))
    }


def find_selecting_batch_id(connection: Connection, group: str, process_key: str) -> int | None:
    """Return the id of the last started batch of `group` that selected the process, or None."""
    query = (
        select(batch.c.BatchId)
        .join_from(batch, batch_process)
        .join(process)
        .where(batch.c.ProcessGroup == group, process.c.ProcessKey == process_key, IS_SELECTED)
        .order_by(batch.c.RunStartDateTime.desc(), batch.c.BatchId.desc())
    )
    batch_id: int | None = connection.scalar(query.limit(1))
    return batch_id
