"""Purges expired history, a few rows per statement, so that no lock is held for long."""

from collections.abc import Iterator, Set
from datetime import datetime

from sqlalchemy import (
    ColumnElement,
    Connection,
    Table,
    delete,
    exists,
    false,
    func,
    select,
    true,
    update,
)

from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import BatchStatus
from orchestrator.store import tables
from orchestrator.store.follow_ons import IS_PENDING
from orchestrator.store.store import iter_chunks

_MAX_ROWS_PER_STATEMENT = 500
#: An iterator that yields after each statement. A purge can be abandoned and started again.
PurgeSteps = Iterator[None]


def purge_samples(connection: Connection, table: Table, before: datetime) -> PurgeSteps:
    """Return the steps that delete the samples in `table` that are older than `before`."""
    return _delete_rows(connection, table, table.c.SampleDateTime < before)


def purge_history(
    connection: Connection, before: datetime, obsolete_ids: Set[int] = frozenset()
) -> PurgeSteps:
    """Delete the batches, alerts, schedule runs and superseded writes older than `before`.

    Yield after each step. Keep a batch that is not superseded, a batch whose follow-on is pending,
    and a partial batch that no full batch has followed, unless it is in `obsolete_ids`.
    """
    later = tables.batch.alias("later")
    has_successor = exists().where(
        later.c.ProcessGroup == tables.batch.c.ProcessGroup,
        later.c.BatchId > tables.batch.c.BatchId,
        tables.batch.c.SupersededByBatchId.is_not(None),
        (tables.batch.c.IsPartial == false())
        | ((later.c.IsPartial == false()) & (later.c.Origin != BatchOrigin.BACKFILL.value)),
    )
    has_pending_follow_on = exists().where(
        tables.follow_on.c.BatchId == tables.batch.c.BatchId, IS_PENDING
    )
    query = select(tables.batch.c.BatchId, tables.batch.c.Status).where(
        tables.batch.c.EndDateTime < before, ~has_pending_follow_on
    )
    expired = {tuple(row) for row in connection.execute(query.where(has_successor))}
    for chunk in iter_chunks(obsolete_ids):
        expired.update(
            map(tuple, connection.execute(query.where(tables.batch.c.BatchId.in_(chunk))))
        )
    for batch_id, status in sorted(expired):
        yield from _purge_batch(connection, batch_id, status == BatchStatus.DONE)
    is_expired = (tables.alert.c.RaisedDateTime < before) & tables.alert.c.ClosedDateTime.is_not(
        None
    )
    for ids in _iter_id_chunks(connection, tables.alert.c.AlertId, is_expired):
        for table in (tables.alert_delivery, tables.alert):
            connection.execute(delete(table).where(table.c.AlertId.in_(ids)))
        yield
    writes = tables.resource_write.c
    yield from _delete_rows(
        connection,
        tables.resource_write,
        (writes.IsSuperseded == true()) & (writes.EndDateTime < before),
    )
    runs = tables.schedule_run.c
    latest = select(func.max(runs.ScheduleRunId)).group_by(runs.ScheduleName)
    latest_run_ids = list(connection.scalars(latest))
    yield from _delete_rows(
        connection,
        tables.schedule_run,
        (runs.DueDateTime < before) & runs.ScheduleRunId.not_in(latest_run_ids),
    )


def _purge_batch(connection: Connection, batch_id: int, is_done: bool) -> PurgeSteps:
    yield from _delete_rows(connection, tables.event, tables.event.c.BatchId == batch_id)
    for ids in _iter_id_chunks(
        connection, tables.execution.c.ExecutionId, tables.execution.c.BatchId == batch_id
    ):
        for table in (tables.error, tables.index_maintenance_task):
            yield from _delete_rows(connection, table, table.c.ExecutionId.in_(ids))
        # Samples have retention periods of their own.
        for table in (tables.sql_activity, tables.ssis_performance_counters):
            (key,) = table.primary_key
            for sample_ids in _iter_id_chunks(connection, key, table.c.ExecutionId.in_(ids)):
                connection.execute(
                    update(table).where(key.in_(sample_ids)).values(ExecutionId=None)
                )
                yield
        connection.execute(delete(tables.execution).where(tables.execution.c.ExecutionId.in_(ids)))
        yield
    for table in (tables.batch_target, tables.batch_process):
        is_in_batch = table.c.BatchId == batch_id
        for ids in _iter_id_chunks(connection, table.c.ProcessId, is_in_batch):
            connection.execute(delete(table).where(is_in_batch, table.c.ProcessId.in_(ids)))
            yield
    # A backfill's Done day is kept, so that resuming the backfill does not repeat it.
    for table in (
        tables.handler,
        tables.deadline,
        tables.follow_on,
        *([] if is_done else [tables.backfill_day]),
        tables.batch,
    ):
        connection.execute(delete(table).where(table.c.BatchId == batch_id))
    yield


def _delete_rows(
    connection: Connection, table: Table, condition: ColumnElement[bool]
) -> PurgeSteps:
    (key,) = table.primary_key
    for ids in _iter_id_chunks(connection, key, condition):
        connection.execute(delete(table).where(key.in_(ids)))
        yield


def _iter_id_chunks(
    connection: Connection, key: ColumnElement[int], condition: ColumnElement[bool]
) -> Iterator[list[int]]:
    """Yield chunks of the `key` values that match `condition`, until no row matches.

    Before it requests the next chunk, the caller must delete or update the rows of the
    current chunk so that they no longer match `condition`.
    """
    while ids := list(
        connection.scalars(select(key).where(condition).limit(_MAX_ROWS_PER_STATEMENT))
    ):
        yield ids
