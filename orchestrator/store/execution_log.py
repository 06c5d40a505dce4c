"""Stores the events, errors and properties of executions."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Connection, func, insert, literal, select, update

from orchestrator.model.execution import InDoubtExecution
from orchestrator.model.execution_errors import Failure
from orchestrator.model.execution_log import Event, ExecutionLog
from orchestrator.model.parameters import FOLLOW_ON_KEY, get_parameter_key
from orchestrator.model.records import decode_record
from orchestrator.model.status import ProcessStatus
from orchestrator.store.executions import BATCH_PROCESS_JOIN, BATCH_TARGET_JOIN, BY_ID
from orchestrator.store.property_xml import format_property_xml, parse_property_xml
from orchestrator.store.store import execute_in_chunks
from orchestrator.store.tables import batch_process, batch_target, error, event, execution

_ADD_EVENT = insert(event)
_ADD_ERROR = insert(error)


class StoredLog(NamedTuple):
    """The stored state of an execution's log, from which an `ExecutionLog` can continue."""

    execution_id: int
    batch_id: int
    log_level: int
    event_count: int
    properties: dict[str, str]
    watermark_time: datetime | None


def load_stored_log(connection: Connection, execution_id: int) -> StoredLog | None:
    """Return the log that receives late entries for `execution_id`, or None if there is none.

    If a recovery attempt has shown that the execution succeeded, this is the recovery attempt's
    log.
    """
    event_count = select(func.count()).where(event.c.ExecutionId == execution.c.ExecutionId)
    query = (
        select(
            *execution.c["BatchId", "ExecutionConfiguration", "WatermarkDateTime"],
            batch_process.c.LogLevel,
            *(
                build_job_state_column(name)
                for name in ("Status", "InDoubtExecution", "LatestExecutionId")
            ),
            event_count.scalar_subquery().label("event_count"),
        )
        .join_from(execution, batch_process, BATCH_PROCESS_JOIN)
        .outerjoin(batch_target, BATCH_TARGET_JOIN)
        .where(execution.c.ExecutionId == literal(execution_id, BigInteger))
    )
    row = connection.execute(query).first()
    if row is None:
        return None
    in_doubt = row.InDoubtExecution and decode_record(row.InDoubtExecution, InDoubtExecution)
    if in_doubt and in_doubt.execution_id == execution_id and row.Status == ProcessStatus.DONE:
        return load_stored_log(connection, row.LatestExecutionId)
    properties = parse_property_xml(row.ExecutionConfiguration)
    return StoredLog(
        execution_id, row.BatchId, row.LogLevel, row.event_count, properties, row.WatermarkDateTime
    )


def build_job_state_column(name: str) -> ColumnElement[Any]:
    """Return the column `name` of an execution's BatchTarget row, or else its BatchProcess row."""
    return func.coalesce(batch_target.c[name], batch_process.c[name]).label(name)


def build_property_columns(properties: Mapping[str, str]) -> dict[str, str | None]:
    """Return the values of the Execution columns that store `properties`."""
    follow_on_values = (
        value for name, value in properties.items() if get_parameter_key(name) == FOLLOW_ON_KEY
    )
    return {
        "ExecutionConfiguration": format_property_xml(properties),
        "FollowOn": next(follow_on_values, None),
    }


def amend_log(connection: Connection, execution_id: int, log: ExecutionLog) -> None:
    """Store the properties and the watermark of `log` for an execution that has ended."""
    values: dict[str, object] = {"id": execution_id, **build_property_columns(log.properties)}
    if log.watermark is not None:
        values.update(Watermark=log.watermark, WatermarkDateTime=log.watermark_time)
    connection.execute(update(execution).where(BY_ID), values)


def add_events(
    connection: Connection, batch_id: int, execution_id: int | None, events: Sequence[Event]
) -> None:
    """Store `events`. With no `execution_id`, they belong to the batch as a whole."""
    rows = [
        {
            "BatchId": batch_id,
            "ExecutionId": execution_id,
            "EventDateTime": logged_event.time,
            "Message": logged_event.message,
            "RowsAffected": logged_event.row_count,
            "IsWarning": logged_event.is_warning,
        }
        for logged_event in events
    ]
    execute_in_chunks(connection, _ADD_EVENT, rows)


def add_errors(
    connection: Connection, execution_id: int, failures: Sequence[Failure], now: datetime
) -> None:
    rows = [
        {
            "ExecutionId": execution_id,
            "ErrorDateTime": now,
            "ErrorNumber": failure.number,
            "SqlState": failure.sql_state,
            "ErrorMessage": failure.message,
            "SourceDb": failure.database,
            "SourceSchema": failure.schema,
            "SourceObject": failure.routine,
            "SourceLine": failure.line,
        }
        for failure in failures
    ]
    execute_in_chunks(connection, _ADD_ERROR, rows)
