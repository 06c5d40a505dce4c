"""Read-only queries that list batches, and that summarize one batch."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, exists, func, select, true

from orchestrator.model.status import BatchStatus
from orchestrator.store.tables import batch, event, execution, handler, process


class ListedBatch(NamedTuple):
    """A batch as batch lists show it."""

    id: int
    group: str
    status: str
    origin: str
    submitted_by: str
    date: str
    start: datetime
    end: datetime | None
    #: The number of restarts, plus one.
    run_count: int
    is_partial: bool


class ExecutionSpan(NamedTuple):
    """The time span of an execution that has started."""

    process: str
    target: str | None
    handler: str | None
    status: str
    start: datetime
    end: datetime | None


_LISTED_BATCHES = select(
    *batch.c["BatchId", "ProcessGroup", "Status", "Origin", "SubmittedBy", "BatchDate"],
    *batch.c["StartDateTime", "EndDateTime", "RunNumber", "IsPartial"],
).order_by(batch.c.BatchId.desc())


def list_batches(
    connection: Connection, group: str | None, status: str | None, offset: int, limit: int
) -> list[ListedBatch]:
    """Return a page of the batches that match `group` and `status`, newest first."""
    query = _LISTED_BATCHES.offset(offset).limit(limit)
    if group:
        query = query.where(batch.c.ProcessGroup == group)
    if status:
        query = query.where(batch.c.Status == status)
    return list(map(ListedBatch._make, connection.execute(query)))


def list_latest_batches_per_group(connection: Connection, max_count: int) -> list[ListedBatch]:
    """Return the latest `max_count` batches of each group, newest first."""
    position = func.row_number().over(
        partition_by=batch.c.ProcessGroup, order_by=batch.c.BatchId.desc()
    )
    ranked = select(batch.c.BatchId, position.label("position")).subquery("ranked")
    latest_ids = select(ranked.c.BatchId).where(ranked.c.position <= max_count)
    return list(
        map(
            ListedBatch._make,
            connection.execute(_LISTED_BATCHES.where(batch.c.BatchId.in_(latest_ids))),
        )
    )


def load_last_success_times(connection: Connection) -> dict[str, datetime]:
    """Return the end time of each group's latest Done batch.

    A batch does not count while an earlier batch of its group is unfinished.
    """
    earlier = batch.alias("earlier").c
    follows_unfinished = exists().where(
        earlier.SupersededByBatchId.is_(None),
        earlier.ProcessGroup == batch.c.ProcessGroup,
        earlier.BatchId < batch.c.BatchId,
        earlier.Status != BatchStatus.DONE.value,
    )
    query = (
        select(batch.c.ProcessGroup, func.max(batch.c.EndDateTime))
        .where(batch.c.Status == BatchStatus.DONE.value, ~follows_unfinished)
        .group_by(batch.c.ProcessGroup)
    )
    return {row[0]: row[1] for row in connection.execute(query)}


def count_warnings(connection: Connection, batch_id: int) -> int:
    query = select(func.count()).where(event.c.BatchId == batch_id, event.c.IsWarning == true())
    return connection.execute(query).scalar_one()


def list_action_times(connection: Connection, batch_id: int, action: str) -> list[datetime]:
    """Return the sorted times of the batch's own events whose message starts with `action`."""
    query = select(event.c.EventDateTime).where(
        event.c.BatchId == batch_id,
        event.c.ExecutionId.is_(None),
        event.c.Message.like(f"{action} %"),
    )
    return sorted(connection.scalars(query))


def list_execution_spans(connection: Connection, batch_id: int) -> Sequence[ExecutionSpan]:
    """Return the spans of the started executions of `batch_id`, in execution id order.

    Polls and target listings are omitted.
    """
    query = (
        select(process.c.FqProcessName, execution.c.Target, handler.c.HandlerName)
        .add_columns(*execution.c["EndStatus", "StartDateTime", "EndDateTime"])
        .join_from(execution, process)
        .outerjoin(handler, handler.c.HandlerId == execution.c.HandlerId)
        .where(execution.c.BatchId == batch_id, execution.c.StartDateTime.is_not(None))
        .where(execution.c.ExecutionResult.is_(None))
        .order_by(execution.c.ExecutionId)
    )
    return list(map(ExecutionSpan._make, connection.execute(query).all()))
