"""Stores and reads activity samples, SSIS counters, index maintenance tasks and batch warnings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from orchestrator.model.execution import MAX_ID, ExecutionUpdate
from orchestrator.model.samples import (
    ActivitySample,
    BatchWarning,
    BlockingSession,
    IndexTask,
    SsisCounter,
)
from orchestrator.model.targets import format_job_label
from orchestrator.store.store import execute_in_chunks, iter_chunks
from orchestrator.store.tables import (
    event,
    execution,
    handler,
    index_maintenance_task,
    process,
    sql_activity,
    ssis_performance_counters,
)

# Each tuple of column names is in the order of its record's fields.
_ACTIVITY_COLUMNS = (
    *("SampleDateTime", "IntervalSeconds", "ConnectionName", "ChainDepth", "SessionId"),
    *("SessionStatus", "WaitType", "WaitResource", "WaitSeconds", "StatementText"),
)
_BLOCKER_COLUMNS = (
    *("BlockingSessionId", "BlockingExecutionId", "BlockingLogin", "BlockingApplication"),
    *("BlockingStatus", "BlockingStatementText"),
)
_SAMPLE_COLUMNS = (*_ACTIVITY_COLUMNS, *_BLOCKER_COLUMNS)
_COUNTER_COLUMNS = ("SampleDateTime", "CounterName", "CounterValue")
_TASK_COLUMNS = (
    *("FqResourceName", "IndexName", "Fragmentation", "ActionTaken"),
    *("StartDateTime", "EndDateTime", "ErrorMessage"),
)


class WaitTotal(NamedTuple):
    """The totals of one execution's samples that have the same wait type and blocker."""

    sample_count: int
    seconds: float
    longest_wait_seconds: float | None
    execution_id: int
    last_sample: ActivitySample


def record_observations(connection: Connection, execution_update: ExecutionUpdate) -> None:
    """Store the observations of `execution_update`.

    Call it in a transaction, after verifying that the handler owns the execution.
    """
    key, observations = (
        {"ExecutionId": execution_update.execution_id},
        execution_update.observations,
    )
    if warnings := [item for item in observations if isinstance(item, BatchWarning)]:
        _add_batch_warnings(connection, execution_update.batch_id, warnings)
    if samples := [item for item in observations if isinstance(item, ActivitySample)]:
        known_ids = _find_known_execution_ids(connection, samples)
        rows = [{**key, **_build_activity_columns(sample, known_ids)} for sample in samples]
        execute_in_chunks(connection, insert(sql_activity), rows)
    for table, column_names, record_type in (
        (ssis_performance_counters, _COUNTER_COLUMNS, SsisCounter),
        (index_maintenance_task, _TASK_COLUMNS, IndexTask),
    ):
        rows = [
            key | dict(zip(column_names, item, strict=True))
            for item in observations
            if isinstance(item, record_type)
        ]
        execute_in_chunks(connection, insert(table), rows)


def delete_samples(connection: Connection, execution_id: int) -> None:
    """Delete the activity samples of `execution_id`.

    `execution_id` identifies an execution that only polled or listed targets.
    """
    connection.execute(delete(sql_activity).where(sql_activity.c.ExecutionId == execution_id))


def list_latest_samples(connection: Connection) -> list[tuple[int, ActivitySample]]:
    """Return the rows of each open execution's latest sample, with its execution id."""
    columns = sql_activity.c
    latest = (
        select(columns.ExecutionId, func.max(columns.SampleDateTime).label("sampled"))
        .join_from(sql_activity, execution)
        .where(execution.c.EndDateTime.is_(None))
        .group_by(columns.ExecutionId)
        .subquery()
    )
    is_latest = (latest.c.ExecutionId == columns.ExecutionId) & (
        latest.c.sampled == columns.SampleDateTime
    )
    query = select(columns.ExecutionId, *columns[_SAMPLE_COLUMNS]).join(latest, is_latest)
    rows = connection.execute(query.order_by(columns.ExecutionId, columns.SqlActivityId))
    return [(execution_id, _build_activity_sample(values)) for execution_id, *values in rows]


def list_wait_totals(connection: Connection, batch_id: int) -> list[WaitTotal]:
    """Return the wait totals of `batch_id`, in descending order of duration."""
    columns = sql_activity.c
    totals = (
        select(
            func.count().label("samples"),
            func.sum(columns.IntervalSeconds).label("seconds"),
            func.max(columns.WaitSeconds).label("longest"),
            func.max(columns.SqlActivityId).label("last_id"),
        )
        .join_from(sql_activity, execution)
        .where(execution.c.BatchId == batch_id, columns.ChainDepth == 0)
        .group_by(*columns["ExecutionId", "WaitType", "BlockingSessionId"])
        .subquery()
    )
    query = (
        select(*totals.c["samples", "seconds", "longest"], columns.ExecutionId)
        .add_columns(*columns[_SAMPLE_COLUMNS])
        .join_from(totals, sql_activity, columns.SqlActivityId == totals.c.last_id)
        .order_by(totals.c.seconds.desc(), columns.SqlActivityId)
    )
    return [
        WaitTotal(sample_count, seconds, max_seconds, execution_id, _build_activity_sample(values))
        for sample_count, seconds, max_seconds, execution_id, *values in connection.execute(query)
    ]


class SampledJob(NamedTuple):
    process: str
    batch_id: int
    target: str | None

    @property
    def label(self) -> str:
        return format_job_label(self.process, self.target)


def load_sampled_jobs(
    connection: Connection, execution_ids: Sequence[int]
) -> dict[int, SampledJob]:
    """Return the job of each of `execution_ids`, by execution id."""
    query = select(
        execution.c.ExecutionId, process.c.FqProcessName, *execution.c["BatchId", "Target"]
    ).join_from(execution, process)
    return {
        execution_id: SampledJob._make(fields)
        for chunk in iter_chunks(execution_ids)
        for execution_id, *fields in connection.execute(
            query.where(execution.c.ExecutionId.in_(chunk))
        )
    }


def _add_batch_warnings(
    connection: Connection, batch_id: int, warnings: Sequence[BatchWarning]
) -> None:
    """Log each of `warnings` as a batch event, unless an event with the same subject exists."""
    # The batch's first Handler row serves as a mutex. Nothing else updates it until the batch ends.
    first_handler_id = connection.scalar(
        select(func.min(handler.c.HandlerId)).where(handler.c.BatchId == batch_id)
    )
    connection.execute(
        update(handler)
        .where(handler.c.HandlerId == first_handler_id)
        .values(Status=handler.c.Status)
    )
    is_batch_event = (event.c.BatchId == batch_id) & event.c.ExecutionId.is_(None)
    messages = list(connection.scalars(select(event.c.Message).where(is_batch_event)))
    for time, subject, reason in warnings:
        if not any(message.startswith(subject) for message in messages):
            messages.append(f"{subject} {reason}")
            connection.execute(
                insert(event).values(
                    BatchId=batch_id, EventDateTime=time, Message=messages[-1], IsWarning=True
                )
            )


def _find_known_execution_ids(
    connection: Connection, samples: Sequence[ActivitySample]
) -> set[int]:
    """Return the blockers' execution ids that belong to this installation.

    Another installation labels its sessions with ids too, so an id counts only if that execution
    may have been running when the samples were taken.
    """
    blocker_ids = {sample.blocker.execution or 0 for sample in samples if sample.blocker}
    end = execution.c.EndDateTime
    was_alive = (
        end.is_(None)
        | (end >= min(sample.time for sample in samples))
        | execution.c.UnconfirmedSince.is_not(None)
    )
    return {
        execution_id
        for chunk in iter_chunks(value for value in blocker_ids if 0 < value <= MAX_ID)
        for execution_id in connection.scalars(
            select(execution.c.ExecutionId).where(execution.c.ExecutionId.in_(chunk), was_alive)
        )
    }


def _build_activity_columns(sample: ActivitySample, known_ids: set[int]) -> dict[str, Any]:
    blocker = sample.blocker
    if blocker and blocker.execution not in known_ids:
        blocker = blocker._replace(execution=None)
    values = (*sample[:-1], *(blocker or [None] * len(_BLOCKER_COLUMNS)))
    return dict(zip(_SAMPLE_COLUMNS, values, strict=True))


def _build_activity_sample(values: Sequence[Any]) -> ActivitySample:
    sample_values, blocker_values = (
        values[: len(_ACTIVITY_COLUMNS)],
        values[len(_ACTIVITY_COLUMNS) :],
    )
    return ActivitySample._make(
        (*sample_values, None if blocker_values[0] is None else BlockingSession(*blocker_values))
    )
