"""Tracks executions whose heartbeats have expired, until their termination is confirmed."""

from datetime import datetime

from sqlalchemy import ColumnElement, Connection, select, update

from orchestrator.model.execution import Effect, ExecutionSpec
from orchestrator.model.execution_errors import Failure
from orchestrator.model.execution_log import Event
from orchestrator.model.records import decode_record
from orchestrator.model.recovery_token import RecoveryToken
from orchestrator.model.status import ExecutionStatus
from orchestrator.store.columns import Now
from orchestrator.store.execution_log import add_errors, add_events
from orchestrator.store.executions import BY_ID, LAST_HEARTBEAT_AT, RUNNING, ExecutionProgress
from orchestrator.store.tables import batch, execution, handler

_UNCONFIRMED_EXECUTIONS = (
    select(execution.c.ExecutionId, handler.c.HandlerName, execution.c.StartDateTime, Now())
    .join_from(execution, handler)
    .where(execution.c.UnconfirmedSince.is_not(None))
)


def find_unconfirmed_execution(
    connection: Connection, batch_id: int, execution_id: int
) -> tuple[ExecutionSpec, RecoveryToken | None, bool] | None:
    """Return a lost execution's spec, its recovery token, and whether its batch is stopping.

    Return None if its termination is confirmed, or if it has no stored spec.
    """
    query = select(
        execution.c.ExecutionSpec, execution.c.RecoveryToken, batch.c.StopStatus
    ).join_from(execution, batch)
    row = connection.execute(
        query.where(
            BY_ID, execution.c.BatchId == batch_id, execution.c.UnconfirmedSince.is_not(None)
        ),
        {"id": execution_id},
    ).first()
    if row is None or row.ExecutionSpec is None:
        return None
    token = row.RecoveryToken and decode_record(row.RecoveryToken, RecoveryToken)
    return decode_record(row.ExecutionSpec, ExecutionSpec), token, row.StopStatus is not None


def mark_lost(
    connection: Connection, progress: ExecutionProgress, message: str, now: datetime
) -> bool:
    """Mark an execution as Lost. Return False if it has sent a newer heartbeat, or has ended.

    An execution whose effect is Complete ends as Done instead.
    """
    is_still_expired = progress.last_heartbeat_at >= LAST_HEARTBEAT_AT
    if finish_if_complete(connection, progress.execution_id, is_still_expired, message, now):
        return False
    statement = (
        update(execution)
        .where(BY_ID, execution.c.EndStatus == RUNNING, is_still_expired)
        .values(
            EndStatus=ExecutionStatus.LOST.value,
            EndDateTime=now,
            UnconfirmedSince=now,
            ErrorMessage=message,
        )
    )
    if not connection.execute(statement, {"id": progress.execution_id}).rowcount:
        return False
    add_errors(connection, progress.execution_id, [Failure(message)], now)
    return True


def finish_if_complete(
    connection: Connection,
    execution_id: int,
    condition: ColumnElement[bool],
    cause: str,
    now: datetime,
) -> bool:
    """End an execution as Done if its effect is Complete and it meets `condition`.

    The loss of the handler then affects only the maintenance of the outputs, so `cause` is logged
    as a warning. Return whether the execution was ended.
    """
    statement = (
        update(execution)
        .where(BY_ID, execution.c.EndStatus == RUNNING, condition)
        .where(execution.c.Effect == Effect.COMPLETE.value)
        .values(EndStatus=ExecutionStatus.DONE.value, EndDateTime=now, ExecutionSpec=None)
        .returning(execution.c.BatchId)
    )
    batch_id = connection.scalar(statement, {"id": execution_id})
    if batch_id is None:
        return False
    warning = f"{cause} Its work is done, but its outputs may not have been maintained."
    add_events(connection, batch_id, execution_id, [Event(now, warning, is_warning=True)])
    return True


def list_unconfirmed_executions(connection: Connection) -> list[tuple[int, str, float]]:
    """Return the id, handler name and age in seconds of each lost execution that may be running."""
    rows = connection.execute(_UNCONFIRMED_EXECUTIONS)
    return [
        (execution_id, name, (now - start).total_seconds())
        for execution_id, name, start, now in rows
    ]


def confirm_termination(connection: Connection, execution_id: int) -> None:
    """Record that the lost execution `execution_id` is no longer running."""
    connection.execute(
        update(execution).where(BY_ID), {"id": execution_id, "UnconfirmedSince": None}
    )
