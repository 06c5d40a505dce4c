"""Stores a handler's claims and updates. Each write is conditional, so a late one has no effect."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, exists, insert, select, update

from orchestrator.model.execution import ExecutionSpec, ExecutionUpdate, UpdateResult
from orchestrator.model.records import decode_record, encode_record
from orchestrator.model.status import ExecutionStatus
from orchestrator.store import compiled_statements, samples
from orchestrator.store.columns import Now
from orchestrator.store.execution_log import add_errors, add_events, build_property_columns
from orchestrator.store.executions import BY_ID, RESERVED, RUNNING
from orchestrator.store.lost_executions import confirm_termination, finish_if_complete
from orchestrator.store.tables import batch, execution, handler

_IS_OWNER = (execution.c.EndStatus == RUNNING) & (execution.c.HandlerId == bindparam("handler"))
_IS_STOPPING = exists().where(
    batch.c.BatchId == bindparam("batch"), batch.c.StopStatus.is_not(None)
)
_CLAIM = (
    update(execution)
    .where(BY_ID, execution.c.BatchId == bindparam("batch"))
    # After a crash of the store, the id may be reused for a process that has another queue.
    .where(execution.c.ProcessId == bindparam("process"))
    # The owner may repeat its claim, in case the reply to the first one was lost.
    .where(((execution.c.EndStatus == RESERVED) & ~_IS_STOPPING) | _IS_OWNER)
    .values(
        HandlerId=bindparam("handler"),
        EndStatus=RUNNING,
        StartDateTime=Now(),
        HeartbeatDateTime=Now(),
    )
    .returning(execution.c.StartDateTime, execution.c.ExecutionSpec)
)
_UPDATE_IF_OWNER = update(execution).where(BY_ID, _IS_OWNER)
_HEARTBEAT = _UPDATE_IF_OWNER.values(HeartbeatDateTime=Now()).returning(execution.c.IsStopRequested)


def add_handler(connection: Connection, batch_id: int, name: str, worker: str | None = None) -> int:
    """Insert a running handler `name` for `batch_id`, and return the handler id."""
    statement = insert(handler).values(
        BatchId=batch_id, HandlerName=name, WorkerName=worker, Status=RUNNING, StartDateTime=Now()
    )
    return int(connection.execute(statement.returning(handler.c.HandlerId)).scalar_one())


def claim_execution(
    connection: Connection, batch_id: int, execution_id: int, process_id: int, handler_id: int
) -> tuple[datetime, ExecutionSpec] | None:
    """Claim an execution, and return its start time and spec, or None if the claim fails.

    A claim fails if another handler owns the execution, or if it was withdrawn or its batch is
    stopping.
    """
    values = {"batch": batch_id, "id": execution_id, "process": process_id, "handler": handler_id}
    for start, spec_json in compiled_statements.fetch_rows(connection, _CLAIM, values):
        return (start, decode_record(spec_json, ExecutionSpec)) if spec_json else None
    return None


def load_worker_by_execution_id(connection: Connection) -> dict[int, str | None]:
    """Return the worker of each claimed open execution. It is None for a local handler."""
    query = select(execution.c.ExecutionId, handler.c.WorkerName).join_from(execution, handler)
    rows = connection.execute(query.where(execution.c.EndDateTime.is_(None)))
    return {row.ExecutionId: row.WorkerName for row in rows}


def is_transaction_required(execution_update: ExecutionUpdate) -> bool:
    """Return whether `record_update` writes more than one row for `execution_update`."""
    return bool(
        execution_update.events or execution_update.failures or execution_update.observations
    )


def record_update(connection: Connection, execution_update: ExecutionUpdate) -> UpdateResult:
    """Store a heartbeat or a final result, if its handler still owns the execution."""
    execution_id, status = execution_update.execution_id, execution_update.status
    end, failures = execution_update.end, execution_update.failures
    if status is ExecutionStatus.LOST and end:
        is_owner = execution.c.HandlerId == execution_update.handler_id
        if finish_if_complete(connection, execution_id, is_owner, failures[0].message, end):
            return UpdateResult.ACCEPTED
    values = _build_update_values(execution_update)
    is_stop_requested = False
    if end is None:
        rows = compiled_statements.fetch_rows(connection, _HEARTBEAT, values)
        if not rows:
            return UpdateResult.OWNERSHIP_LOST
        ((is_stop_requested,),) = rows
    else:
        values.update(EndStatus=status.value, EndDateTime=end, ExecutionSpec=None)
        if not compiled_statements.execute_write(connection, _UPDATE_IF_OWNER, values):
            if status is not ExecutionStatus.LOST:
                # The result is too late to store, but proves that the work is no longer running.
                confirm_termination(connection, execution_id)
            return UpdateResult.OWNERSHIP_LOST
        add_errors(connection, execution_id, failures, end)
    if execution_update.observations:
        samples.record_observations(connection, execution_update)
    add_events(connection, execution_update.batch_id, execution_id, execution_update.events)
    return UpdateResult.STOP_REQUESTED if is_stop_requested else UpdateResult.ACCEPTED


def _build_update_values(source: ExecutionUpdate) -> dict[str, Any]:
    """Return the key parameters, and a value for each Execution column that `source` sets."""
    values: dict[str, Any] = {"id": source.execution_id, "handler": source.handler_id}
    if source.output is not None:
        values["OutputText"] = source.output
    if source.properties is not None:
        values.update(build_property_columns(source.properties))
    if source.watermark is not None:
        values.update(Watermark=source.watermark, WatermarkDateTime=source.watermark_time)
    if source.failures and source.status is not ExecutionStatus.DONE:
        values["ErrorMessage"] = source.failures[0].message
        values["ErrorNumber"] = source.failures[0].number
    if source.effect is not None:
        values["Effect"] = source.effect.value
    if (token := source.recovery_token) is not None:
        values["RecoveryToken"] = encode_record(token)
    if source.is_fenced:
        values["IsFenced"] = True
    if source.is_transient:
        values["IsTransientError"] = True
    if source.result is not None:
        values["ExecutionResult"] = encode_record(source.result)
    if record := source.run_record:
        values["RunRecord"] = encode_record(record)
        if source.status is ExecutionStatus.SKIPPED:
            values["SavedSeconds"] = record.work_seconds
    if source.status is ExecutionStatus.LOST:
        values["UnconfirmedSince"] = source.end
    return values
