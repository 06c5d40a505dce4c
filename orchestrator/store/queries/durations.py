"""Read-only queries for the durations of past executions."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, Select, bindparam, func, select

from orchestrator.model.execution import MAX_ID
from orchestrator.model.status import BatchStatus, ExecutionStatus, ProcessStatus
from orchestrator.scheduling.durations import DurationSample
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import batch, batch_process, execution, process

_DONE = ExecutionStatus.DONE.value
_PROCESS_DONE = (execution.c.EndStatus == _DONE) & (execution.c.TargetNumber == 0)
_BATCH_TIMES = (
    select(*execution.c["ProcessId", "StartDateTime", "EndDateTime"])
    .where(execution.c.BatchId == bindparam("batch_id"), _PROCESS_DONE)
    .order_by(execution.c.ExecutionId.desc())
)
#: An unchanged target counts with the duration of its last run, so that its process's sum is whole.
_TARGET_DONE = (execution.c.TargetNumber > 0) & (
    (execution.c.EndStatus == _DONE) | execution.c.SavedSeconds.is_not(None)
)
_TARGET_COLUMNS = execution.c["Target", "StartDateTime", "EndDateTime", "SavedSeconds"]


def load_latest_durations(
    connection: Connection, group: str, max_count: int, before_batch_id: int = MAX_ID
) -> dict[int, list[DurationSample]]:
    """Return the latest `max_count` successful durations of the processes in `group`, by id.

    Only batches before `before_batch_id` count. The latest `max_count` batches are read in one
    scan, which is several times faster than a search for each process.
    """
    batch_query = (
        select(*batch.c["BatchId", "StartDateTime"])
        .where(batch.c.ProcessGroup == group, batch.c.BatchId < before_batch_id)
        .order_by(batch.c.BatchId.desc())
        .limit(max_count)
    )
    process_query = select(process.c.ProcessId).where(process.c.ProcessGroup == group)
    samples: dict[int, list[DurationSample]] = {n: [] for n in connection.scalars(process_query)}
    for batch_id, batch_start in connection.execute(batch_query).all():
        for process_id, start, end in connection.execute(
            _BATCH_TIMES, {"batch_id": batch_id}
        ).all():
            if process_id in samples:
                samples[process_id].append(
                    DurationSample(batch_start, (end - start).total_seconds())
                )
        before_batch_id = batch_id
    older_batch_query = select(batch.c.BatchId).where(batch.c.BatchId < before_batch_id).limit(1)
    if connection.scalar(older_batch_query) is not None:
        incomplete_ids = [n for n, found in samples.items() if len(found) < max_count]
        for chunk in iter_chunks(incomplete_ids):
            query = _build_search_query(chunk, max_count, before_batch_id)
            for process_id, batch_start, start, end in connection.execute(query):
                samples[process_id].append(
                    DurationSample(batch_start, (end - start).total_seconds())
                )
    return {process_id: found[:max_count] for process_id, found in samples.items() if found}


def _build_search_query(
    process_ids: Sequence[int], max_count: int, before_batch_id: int
) -> Select[int, datetime, datetime, datetime]:
    """Return a query for the latest `max_count` successes of each process, latest first."""
    earlier = execution.alias("earlier")
    oldest_id = (
        select(earlier.c.ExecutionId)
        .where(earlier.c.ProcessId == process.c.ProcessId, earlier.c.EndStatus == _DONE)
        .where(earlier.c.TargetNumber == 0, earlier.c.BatchId < before_batch_id)
        .order_by(earlier.c.ExecutionId.desc())
        .offset(max_count - 1)
        .limit(1)
        .scalar_subquery()
    )
    # DISTINCT keeps the planner from recomputing the bound for every execution.
    bounds = (
        select(process.c.ProcessId, func.coalesce(oldest_id, 0).label("oldest"))
        .where(process.c.ProcessId.in_(process_ids))
        .distinct()
        .subquery("bounds")
    )
    return (
        select(
            execution.c.ProcessId,
            batch.c.StartDateTime,
            execution.c.StartDateTime,
            execution.c.EndDateTime,
        )
        .join_from(
            bounds,
            execution,
            (execution.c.ProcessId == bounds.c.ProcessId)
            & (execution.c.ExecutionId >= bounds.c.oldest),
        )
        .join(batch, batch.c.BatchId == execution.c.BatchId)
        .where(_PROCESS_DONE, batch.c.BatchId < before_batch_id)
        .order_by(execution.c.ExecutionId.desc())
    )


def list_fan_out_durations(
    connection: Connection, process_id: int, max_count: int, before_batch_id: int = MAX_ID
) -> list[tuple[datetime, list[float]]]:
    """Return (batch start time, duration of each target in seconds) for each batch.

    Only the latest `max_count` batches before `before_batch_id` in which `process_id`
    was Done are considered.
    """
    columns = batch_process.c
    done_batch_ids = (
        select(columns.BatchId)
        .where(columns.ProcessId == process_id, columns.Status == ProcessStatus.DONE.value)
        .where(columns.BatchId < before_batch_id)
        .order_by(columns.BatchId.desc())
        .limit(max_count)
    )
    query = (
        select(batch.c.StartDateTime, *_TARGET_COLUMNS)
        .join_from(execution, batch)
        .where(
            execution.c.ProcessId == process_id,
            execution.c.BatchId.in_(done_batch_ids),
            _TARGET_DONE,
        )
        .order_by(execution.c.ExecutionId)
    )
    durations: dict[datetime, dict[str, float]] = {}
    for batch_start, target, *times in connection.execute(query):
        durations.setdefault(batch_start, {})[target] = _get_seconds(*times)
    return [(batch_start, list(targets.values())) for batch_start, targets in durations.items()]


def load_last_fan_out_durations(
    connection: Connection, process_ids: Sequence[int]
) -> dict[int, dict[str, float]]:
    """Return target durations in seconds, by process id and then by target name.

    For each of `process_ids`, they are from the last batch in which the process executed
    targets and ended Done. A process with no such batch is omitted.
    """
    columns, earlier = batch_process.c, execution.alias("earlier")
    is_done = (columns.BatchId == earlier.c.BatchId) & (columns.Status == ProcessStatus.DONE.value)
    last_batch = (
        select(earlier.c.BatchId)
        .join(batch_process, is_done & (columns.ProcessId == earlier.c.ProcessId))
        .where(earlier.c.ProcessId == process.c.ProcessId, earlier.c.TargetNumber > 0)
        .order_by(earlier.c.ExecutionId.desc())
        .limit(1)
        .scalar_subquery()
    )
    durations: dict[int, dict[str, float]] = {}
    for chunk in iter_chunks(process_ids):
        # DISTINCT keeps the planner from recomputing the batch for every execution.
        batch_query = select(process.c.ProcessId, last_batch.label("BatchId")).distinct()
        last_batches = batch_query.where(process.c.ProcessId.in_(chunk)).subquery("last_batches")
        query = (
            select(last_batches.c.ProcessId, *_TARGET_COLUMNS)
            .where(
                execution.c.ProcessId == last_batches.c.ProcessId,
                execution.c.BatchId == last_batches.c.BatchId,
            )
            .where(_TARGET_DONE)
            .order_by(execution.c.ExecutionId)
        )
        for process_id, target, *times in connection.execute(query):
            durations.setdefault(process_id, {})[target] = _get_seconds(*times)
    return durations


def load_target_durations(
    connection: Connection, process_id: int, max_count: int
) -> dict[str, float]:
    """Return the latest duration in seconds of each target of `process_id`, by name.

    Only the latest `max_count` successful target executions are considered.
    """
    query = (
        select(*_TARGET_COLUMNS)
        .where(execution.c.ProcessId == process_id, _TARGET_DONE)
        .order_by(execution.c.ExecutionId.desc())
        .limit(max_count)
    )
    rows = reversed(connection.execute(query).all())
    return {target: _get_seconds(*times) for target, *times in rows}


def find_latest_clean_batch(
    connection: Connection, group: str
) -> tuple[int, datetime, datetime] | None:
    """Return (id, start time, end time) of the last Done batch of `group`, or None.

    Batches that were restarted are excluded.
    """
    query = (
        select(*batch.c["BatchId", "StartDateTime", "EndDateTime"])
        .where(batch.c.ProcessGroup == group, batch.c.Status == BatchStatus.DONE.value)
        .where(batch.c.RunNumber == 1)
        .order_by(batch.c.BatchId.desc())
        .limit(1)
    )
    return next(((row[0], row[1], row[2]) for row in connection.execute(query)), None)


def list_handler_spans(
    connection: Connection, batch_id: int, max_count: int
) -> Sequence[tuple[int, datetime, datetime]]:
    """Return (handler id, start time, end time) for executions of `batch_id`.

    Only the first `max_count` executions that have a handler are included. The result
    is sorted by handler id, and then by start time.
    """
    query = (
        select(*execution.c["HandlerId", "StartDateTime", "EndDateTime"])
        .where(execution.c.BatchId == batch_id, execution.c.HandlerId.is_not(None))
        .order_by(execution.c.ExecutionId)
        .limit(max_count)
    )
    return sorted((row[0], row[1], row[2]) for row in connection.execute(query))


def find_last_end_time(connection: Connection, batch_id: int) -> datetime | None:
    """Return the latest end time of the batch's executions, or None."""
    query = select(func.max(execution.c.EndDateTime)).where(execution.c.BatchId == batch_id)
    end: datetime | None = connection.scalar(query)
    return end


def _get_seconds(start: datetime, end: datetime, saved_seconds: float | None) -> float:
    return (end - start).total_seconds() if saved_seconds is None else saved_seconds
