"""Stores the batches that processes request with the property SprockitFollowOn."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, exists, insert, select, update

from orchestrator.model.log_values import sanitize_text
from orchestrator.model.names import MAX_NAME_LENGTH, normalize_name
from orchestrator.model.parameters import parse_boolean
from orchestrator.model.status import BatchStatus, ExecutionStatus
from orchestrator.store.batches import Batch
from orchestrator.store.tables import execution, follow_on

IS_PENDING = follow_on.c.Status == "Pending"


class FollowOnRequest(NamedTuple):
    """A batch's request for a follow-on batch of one group."""

    #: The batch's last execution that requested `group`.
    execution_id: int
    batch_id: int
    group: str
    #: Pending, Started, Refused or Stopped.
    status: str
    started_batch_id: int | None
    error: str | None


def collect_requests(connection: Connection, done_batch: Batch) -> None:
    """Store one request for each group that a job's latest execution in `done_batch` requested."""
    columns, later = execution.c, execution.alias("later").c
    is_superseded = exists().where(
        later.BatchId == columns.BatchId,
        later.ProcessId == columns.ProcessId,
        later.TargetNumber == columns.TargetNumber,
        later.ExecutionId > columns.ExecutionId,
    )
    query = (
        select(columns.ExecutionId, columns.FollowOn)
        .where(columns.BatchId == done_batch.id, columns.FollowOn.is_not(None))
        .where(columns.EndStatus == ExecutionStatus.DONE.value, ~is_superseded)
        .order_by(columns.ExecutionId)
    )
    execution_id_by_group = {
        group: execution_id
        for execution_id, value in connection.execute(query)
        if (group := _parse_requested_group(value, done_batch.group))
    }
    # A batch that is rewound and restarted ends Done again, with its old executions.
    stored_execution_ids = (
        {request.execution_id for request in list_batch_requests(connection, [done_batch.id])}
        if execution_id_by_group
        else ()
    )
    status = "Stopped" if done_batch.stop_status is BatchStatus.STOPPED else "Pending"
    for group, execution_id in execution_id_by_group.items():
        if execution_id not in stored_execution_ids:
            row = {"ExecutionId": execution_id, "BatchId": done_batch.id, "ProcessGroup": group}
            connection.execute(insert(follow_on), {**row, "Status": status})


def list_pending_requests(connection: Connection) -> list[FollowOnRequest]:
    return _load_requests(connection, IS_PENDING)


def list_batch_requests(
    connection: Connection, batch_ids: Collection[int]
) -> list[FollowOnRequest]:
    """Return the requests that the batches in `batch_ids` made."""
    return _load_requests(connection, follow_on.c.BatchId.in_(batch_ids))


def complete_request(
    connection: Connection, request: FollowOnRequest, batch_id: int | None, error: str | None = None
) -> bool:
    """Mark `request` as Started with `batch_id`, or as Refused if there is an `error`.

    Return False if `request` is not pending.
    """
    statement = update(follow_on).where(IS_PENDING, follow_on.c.ExecutionId == request.execution_id)
    values = {
        "Status": "Refused" if error else "Started",
        "StartedBatchId": batch_id,
        "ErrorMessage": error and sanitize_text(error),
    }
    return bool(connection.execute(statement.values(values)).rowcount)


def cancel_request(connection: Connection, request: FollowOnRequest) -> None:
    """Mark `request` as Stopped, if it is still pending."""
    statement = update(follow_on).where(IS_PENDING, follow_on.c.ExecutionId == request.execution_id)
    connection.execute(statement.values(Status="Stopped"))


def _parse_requested_group(value: str, current_group: str) -> str | None:
    """Return the group that the SprockitFollowOn `value` requests, or None.

    A true value requests `current_group`, and a false or empty value requests no group. Any other
    value is a group name.
    """
    try:
        return current_group if parse_boolean(value) else None
    except ValueError:
        return normalize_name(value)[:MAX_NAME_LENGTH] or None


def _load_requests(connection: Connection, condition: ColumnElement[bool]) -> list[FollowOnRequest]:
    query = select(follow_on).where(condition).order_by(follow_on.c.ExecutionId)
    return list(map(FollowOnRequest._make, connection.execute(query)))
