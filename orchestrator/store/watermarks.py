"""Stores the watermark of each process, or of each of its targets."""

from collections.abc import Iterable

from sqlalchemy import Connection, delete, func, insert, select, update

from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import ExecutionStatus
from orchestrator.store.executions import BATCH_PROCESS_JOIN, BATCH_TARGET_JOIN
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import (
    batch,
    batch_process,
    batch_target,
    execution,
    process,
    target_watermark,
)

_SUCCEEDED = execution.c.EndStatus == ExecutionStatus.DONE.value


def promote_watermark(connection: Connection, execution_id: int) -> None:
    """Make the watermark of `execution_id` the current watermark of its job.

    Do nothing if the execution belongs to a backfill, or is not the job's latest success.
    """
    query = select(*execution.c["ProcessId", "Target", "Watermark"], batch.c.Origin).join(batch)
    row = connection.execute(query.where(execution.c.ExecutionId == execution_id)).one()
    latest = select(func.max(execution.c.ExecutionId)).where(
        execution.c.ProcessId == row.ProcessId, execution.c.Target == row.Target, _SUCCEEDED
    )
    if row.Origin != BatchOrigin.BACKFILL and connection.scalar(latest) == execution_id:
        set_watermark(connection, row.ProcessId, row.Target, row.Watermark)


def set_watermark(
    connection: Connection, process_id: int, target: str | None, value: str | None
) -> None:
    """Set the watermark of a process, or of its `target`. A `value` of None clears it."""
    if target is None:
        statement = update(process).where(process.c.ProcessId == process_id)
        connection.execute(statement.values(CurrentWatermark=value))
        return
    columns = target_watermark.c
    connection.execute(
        delete(target_watermark).where(columns.ProcessId == process_id, columns.Target == target)
    )
    if value is not None:
        row = {"ProcessId": process_id, "Target": target, "CurrentWatermark": value}
        connection.execute(insert(target_watermark), row)


def load_target_watermarks(connection: Connection, process_id: int) -> dict[str, str]:
    """Return the target watermarks of `process_id`, by target name."""
    query = select(*target_watermark.c["Target", "CurrentWatermark"])
    rows = connection.execute(query.where(target_watermark.c.ProcessId == process_id))
    return {row.Target: row.CurrentWatermark for row in rows}


def find_advanced_process_ids(connection: Connection, batch_id: int) -> set[int]:
    """Return the ids of the processes whose watermark the batch advanced.

    A process is omitted if its watermark has since been reset or cleared.
    """
    columns = target_watermark.c
    process_query = (
        select(process.c.ProcessId, process.c.CurrentWatermark, batch_process.c.StartWatermark)
        .join_from(batch_process, process)
        .where(batch_process.c.BatchId == batch_id, process.c.CurrentWatermark.is_not(None))
    )
    is_same_target = (columns.ProcessId == batch_target.c.ProcessId) & (
        columns.Target == batch_target.c.Target
    )
    target_query = (
        select(columns.ProcessId, columns.CurrentWatermark, batch_target.c.StartWatermark)
        .join_from(batch_target, target_watermark, is_same_target)
        .where(batch_target.c.BatchId == batch_id)
    )
    queries = [
        query.join(execution, condition).where(_SUCCEEDED, execution.c.Watermark.is_not(None))
        for query, table, is_job_execution in (
            (process_query, batch_process, BATCH_PROCESS_JOIN),
            (target_query, batch_target, BATCH_TARGET_JOIN),
        )
        # The latest execution can belong to another batch, whose result this batch has adopted.
        for condition in (is_job_execution, execution.c.ExecutionId == table.c.LatestExecutionId)
    ]
    return {
        process_id
        for query in queries
        for process_id, current, start in connection.execute(query)
        if current not in (start, None)
    }


def find_process_ids_with_target_watermarks(connection: Connection) -> set[int]:
    """Return the ids of the processes that have a watermark on any target."""
    return set(connection.scalars(select(target_watermark.c.ProcessId).distinct()))


def find_logging_process_ids(
    connection: Connection, batch_ids: Iterable[int], first_execution_id: int
) -> set[int]:
    """Return the ids of the processes with a successful execution that logged a watermark.

    Only executions in `batch_ids` whose id is at least `first_execution_id` count.
    """
    query = select(execution.c.ProcessId).where(
        execution.c.ExecutionId >= first_execution_id,
        execution.c.Watermark.is_not(None),
        _SUCCEEDED,
    )
    return {
        process_id
        for chunk in iter_chunks(batch_ids)
        for process_id in connection.scalars(query.where(execution.c.BatchId.in_(chunk)))
    }


def find_previous_backfill_process_ids(connection: Connection, batch_id: int) -> set[int]:
    """Return the ids of the processes that logged a watermark in the previous batch.

    The previous batch is the one before `batch_id` in the same group. Return an empty set
    unless it is a backfill, since any other batch has stored the watermarks that it logged.
    """
    group = select(batch.c.ProcessGroup).where(batch.c.BatchId == batch_id)
    previous_id = connection.scalar(
        select(func.max(batch.c.BatchId)).where(
            batch.c.ProcessGroup == connection.scalar(group), batch.c.BatchId < batch_id
        )
    )
    query = (
        select(execution.c.ProcessId)
        .join(batch)
        .where(batch.c.BatchId == previous_id, batch.c.Origin == BatchOrigin.BACKFILL.value)
    )
    return set(connection.scalars(query.where(execution.c.Watermark.is_not(None))))
