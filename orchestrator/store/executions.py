"""Stores a coordinator's changes to executions. Writes are conditional, to ignore stale changes."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, case, delete, false, func, insert, select, update

from orchestrator.model.execution import Effect, ExecutionResult, FailedAttempt
from orchestrator.model.job import DISABLED_REASON, NO_FAILURE_REASON, BatchJob
from orchestrator.model.records import decode_record, encode_record
from orchestrator.model.recovery_token import RecoveryToken
from orchestrator.model.run_records import RunRecord
from orchestrator.model.status import ExecutionStatus
from orchestrator.store import compiled_statements, samples
from orchestrator.store.property_xml import parse_property_xml
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import batch_process, batch_target, event, execution

_MAX_ROWS_PER_STATEMENT = 32
RESERVED = ExecutionStatus.RESERVED.value
RUNNING = ExecutionStatus.RUNNING.value


class ExecutionProgress(NamedTuple):
    """The state of an execution that a coordinator polls."""

    execution_id: int
    status: str
    #: The time of the last heartbeat, or of the reservation if there has been none.
    last_heartbeat_at: datetime
    watermark: str | None
    result_json: str | None
    #: Not None only if the execution was skipped as unchanged.
    saved_seconds: float | None
    start: datetime | None
    end: datetime | None
    run_record_json: str | None = None

    @property
    def run_record(self) -> RunRecord | None:
        return decode_record(self.run_record_json, RunRecord) if self.run_record_json else None

    @property
    def result(self) -> ExecutionResult | None:
        """The result of a poll or a target listing. None for any other execution."""
        return decode_record(self.result_json, ExecutionResult) if self.result_json else None


#: Joins an execution to its process's row in its batch.
BATCH_PROCESS_JOIN = (batch_process.c.BatchId == execution.c.BatchId) & (
    batch_process.c.ProcessId == execution.c.ProcessId
)

BATCH_TARGET_JOIN = (
    (batch_target.c.BatchId == execution.c.BatchId)
    & (batch_target.c.ProcessId == execution.c.ProcessId)
    & (batch_target.c.TargetNumber == execution.c.TargetNumber)
)
#: The execution was lost with an unknown effect, is not fenced, and may still be running.
COULD_OVERLAP = case(
    (
        execution.c.UnconfirmedSince.is_not(None)
        & (execution.c.Effect == Effect.UNKNOWN.value)
        & (execution.c.IsFenced == false()),
        1,
    ),
    else_=0,
).label("could_overlap")
LAST_HEARTBEAT_AT = func.coalesce(execution.c.HeartbeatDateTime, execution.c.ReservedDateTime)
BY_ID = execution.c.ExecutionId == bindparam("id")


def reserve_executions(
    connection: Connection,
    batch_id: int,
    reservations: Sequence[tuple[BatchJob, int | None]],
    now: datetime,
) -> list[int]:
    """Insert an open execution for each job in `reservations`, and return their ids in order.

    A job that is paired with a handler id is claimed for that handler in the same statement.
    """
    rows = []
    for job, handler_id in reservations:
        spec, in_doubt = job.execution_spec, job.state.in_doubt_execution
        rows.append(
            {
                **_build_row(batch_id, job, now),
                "EndStatus": RESERVED if handler_id is None else RUNNING,
                "StartDateTime": None if handler_id is None else now,
                "HandlerId": handler_id,
                "Effect": spec.initial_effect.value,
                "RecoveryToken": in_doubt and encode_record(in_doubt.recovery_token),
                "IsFenced": in_doubt is not None,
                # Stored while the execution is open, so that a claim is one statement with no join.
                "ExecutionSpec": encode_record(spec) if handler_id is None else None,
            }
        )
    return _insert_executions(connection, rows)


def add_skipped_executions(
    connection: Connection, batch_id: int, jobs: Sequence[BatchJob], now: datetime
) -> list[int]:
    """Insert a Skipped execution for each of `jobs`, and return their ids in order."""
    rows = [
        {
            **_build_row(batch_id, job, now),
            "EndStatus": ExecutionStatus.SKIPPED.value,
            "StartDateTime": now,
            "EndDateTime": now,
            "Effect": Effect.NOTHING.value,
            "OutputText": job.state.skip_note or job.skip_reason or NO_FAILURE_REASON,
        }
        for job in jobs
    ]
    return _insert_executions(connection, rows)


def load_progress(connection: Connection, execution_ids: Sequence[int]) -> list[ExecutionProgress]:
    return [
        ExecutionProgress(*row)
        for chunk in iter_chunks(execution_ids, _MAX_ROWS_PER_STATEMENT)
        for row in compiled_statements.fetch_rows(
            connection,
            _build_progress_query(len(chunk)),
            {f"id_{index}": execution_id for index, execution_id in enumerate(chunk)},
        )
    ]


def withdraw_reservation(connection: Connection, execution_id: int) -> bool:
    """Delete the reservation `execution_id`. Return False if a handler has claimed it."""
    statement = delete(execution).where(BY_ID, execution.c.EndStatus == RESERVED)
    return bool(connection.execute(statement, {"id": execution_id}).rowcount)


def delete_execution(connection: Connection, execution_id: int) -> None:
    """Delete `execution_id`, a poll or a target listing, which the history omits."""
    samples.delete_samples(connection, execution_id)
    connection.execute(delete(event).where(event.c.ExecutionId == execution_id))
    connection.execute(delete(execution).where(BY_ID), {"id": execution_id})


def release_claims(connection: Connection, handler_ids: Sequence[int]) -> None:
    """Reset to Reserved the executions that were claimed for `handler_ids` but never dispatched."""
    for chunk in iter_chunks(handler_ids):
        is_unsent = execution.c.HandlerId.in_(chunk) & execution.c.EndDateTime.is_(None)
        connection.execute(
            update(execution)
            .where(is_unsent)
            .values(EndStatus=RESERVED, HandlerId=None, StartDateTime=None)
        )


def load_failed_attempt(connection: Connection, execution_id: int) -> FailedAttempt:
    query = select(
        *execution.c["EndStatus", "Effect", "ErrorMessage", "IsTransientError", "RecoveryToken"],
        execution.c.ExecutionConfiguration,
        COULD_OVERLAP,
    )
    row = connection.execute(query.where(BY_ID), {"id": execution_id}).one()
    return FailedAttempt(
        ExecutionStatus(row.EndStatus),
        Effect(row.Effect),
        row.ErrorMessage or "",
        bool(row.IsTransientError),
        row.RecoveryToken and decode_record(row.RecoveryToken, RecoveryToken),
        bool(row.could_overlap),
        parse_property_xml(row.ExecutionConfiguration),
    )


def set_error_message(connection: Connection, execution_id: int, message: str) -> None:
    values = {"id": execution_id, "ErrorMessage": message}
    connection.execute(update(execution).where(BY_ID), values)


def request_stop(connection: Connection, execution_ids: Sequence[int]) -> None:
    """Request a stop of each open execution in `execution_ids`.

    A handler receives the request at its next heartbeat.
    """
    for chunk in iter_chunks(execution_ids):
        is_open = execution.c.ExecutionId.in_(chunk) & execution.c.EndDateTime.is_(None)
        connection.execute(update(execution).where(is_open).values(IsStopRequested=True))


def _build_row(batch_id: int, job: BatchJob, now: datetime) -> dict[str, Any]:
    return {
        "BatchId": batch_id,
        "ProcessId": job.process_id,
        "Target": job.target and job.target.name,
        "TargetNumber": job.target_number,
        "DefinitionVersion": job.version,
        "ProcessType": str(job.definition.kind),
        "IsEnabled": job.skip_reason != DISABLED_REASON,
        "IsStopRequested": False,
        "ReservedDateTime": now,
    }


def _insert_executions(connection: Connection, rows: list[dict[str, Any]]) -> list[int]:
    """Insert `rows`, and return their ids in row order, which RETURNING does not guarantee."""
    execution_ids = {}
    for chunk in iter_chunks(rows, _MAX_ROWS_PER_STATEMENT):
        values = {
            f"{name}_{index}": value
            for index, row in enumerate(chunk)
            for name, value in row.items()
        }
        for process_id, target_number, execution_id in compiled_statements.fetch_rows(
            connection, _build_insert(tuple(chunk[0]), len(chunk)), values
        ):
            execution_ids[process_id, target_number] = execution_id
    return [execution_ids[row["ProcessId"], row["TargetNumber"]] for row in rows]


@cache
def _build_insert(columns: tuple[str, ...], row_count: int) -> compiled_statements.CachedStatement:
    # Explicit types, since SQLAlchemy would apply the columns' converters only to the first row.
    rows: list[dict[str, Any]] = [
        {name: bindparam(f"{name}_{index}", type_=execution.c[name].type) for name in columns}
        for index in range(row_count)
    ]
    return (
        insert(execution)
        .values(rows)
        .returning(*execution.c["ProcessId", "TargetNumber", "ExecutionId"])
    )


@cache
def _build_progress_query(id_count: int) -> compiled_statements.CachedStatement:
    execution_ids = [
        bindparam(f"id_{index}", type_=execution.c.ExecutionId.type) for index in range(id_count)
    ]
    columns = (
        *execution.c["ExecutionId", "EndStatus"],
        LAST_HEARTBEAT_AT,
        *execution.c["Watermark", "ExecutionResult", "SavedSeconds"],
        *execution.c["StartDateTime", "EndDateTime", "RunRecord"],
    )
    return select(*columns).where(execution.c.ExecutionId.in_(execution_ids))
