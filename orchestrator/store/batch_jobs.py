"""Stores the jobs of a batch, in BatchProcess and BatchTarget."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import (
    Connection,
    Table,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from orchestrator.databases import get_database
from orchestrator.model.execution import InDoubtExecution, PollState
from orchestrator.model.job import UNSELECTED_REASON, BatchJob, JobState
from orchestrator.model.records import decode_record, encode_record
from orchestrator.model.status import FAILED_STATUSES, ProcessStatus
from orchestrator.model.targets import Target
from orchestrator.store import compiled_statements
from orchestrator.store.definition_cache import get_definition
from orchestrator.store.store import execute_in_chunks, iter_chunks
from orchestrator.store.tables import batch_process, batch_target, process, process_definition

_INSERT_CHUNK_SIZE = 10_000
_GROUP_UPDATE_SIZE = 100
_GROUP_ID_NAMES = [f"id_{index}" for index in range(_GROUP_UPDATE_SIZE)]
#: With a chunk of batch ids, this many values stay below SQL Server's 2,100 parameters.
_MAX_FILTER_SIZE = 500
_STATE_COLUMNS = (
    *("Status", "LatestExecutionId", "StartWatermark", "SkipNote"),
    *("RetriesUsed", "NotBeforeDateTime", "InDoubtExecution", "EarlierExecutionIds", "PollState"),
)
_STATUS_BY_VALUE = {status.value: status for status in ProcessStatus}
IS_SELECTED = func.coalesce(batch_process.c.SkipReason, "") != UNSELECTED_REASON
_INSERT_PROCESS = insert(batch_process)
_UPDATE_PROCESS = update(batch_process).where(
    batch_process.c.BatchId == bindparam("batch"), batch_process.c.ProcessId == bindparam("id")
)
_UPDATE_PROCESS_GROUP = update(batch_process).where(
    batch_process.c.BatchId == bindparam("batch"),
    batch_process.c.ProcessId.in_(
        [bindparam(name, type_=batch_process.c.ProcessId.type) for name in _GROUP_ID_NAMES]
    ),
    # Without statistics for a new batch, PostgreSQL may apply the IN list to all of its rows.
    batch_process.c.ProcessId.between(bindparam("first_id"), bindparam("last_id")),
)
_UPDATE_TARGET = update(batch_target).where(
    batch_target.c.BatchId == bindparam("batch"),
    batch_target.c.ProcessId == bindparam("id"),
    batch_target.c.TargetNumber == bindparam("number"),
)
_LATEST_EXECUTION_ID = func.coalesce(batch_process.c.LatestExecutionId, process.c.LatestExecutionId)
_SYNC_STATUSES = (
    update(process)
    .where(
        batch_process.c.BatchId == bindparam("batch"),
        batch_process.c.ProcessId == process.c.ProcessId,
        IS_SELECTED,
    )
    .where(
        (process.c.Status != batch_process.c.Status)
        | (func.coalesce(process.c.LatestExecutionId, 0) != func.coalesce(_LATEST_EXECUTION_ID, 0))
    )
    .values(Status=batch_process.c.Status, LatestExecutionId=_LATEST_EXECUTION_ID)
)
_SYNC_STATUS = _SYNC_STATUSES.where(process.c.ProcessId == bindparam("id"))


class ProcessRun(NamedTuple):
    """The status of a selected process in one batch."""

    batch_id: int
    status: ProcessStatus
    execution_id: int | None
    is_skipped: bool


def find_failed_process_ids(connection: Connection, batch_ids: Iterable[int]) -> set[int]:
    """Return the ids of the processes that have started and failed in any of `batch_ids`."""
    columns = batch_process.c
    query = select(columns.ProcessId).where(
        columns.Status.in_(sorted(status.value for status in FAILED_STATUSES)),
        columns.LatestExecutionId.is_not(None),
    )
    return {
        process_id
        for chunk in iter_chunks(batch_ids)
        for process_id in connection.scalars(query.where(columns.BatchId.in_(chunk)))
    }


def load_runs(
    connection: Connection, batch_ids: Iterable[int], process_ids: Collection[int] | None = None
) -> defaultdict[int, list[ProcessRun]]:
    """Return the process runs of the batches in `batch_ids`, by process id.

    `process_ids` filters the result only if it has at most `_MAX_FILTER_SIZE` ids, so
    the result may include other processes.
    """
    query = select(
        *batch_process.c[
            "ProcessId", "BatchId", "Status", "LatestExecutionId", "SkipReason", "SkipNote"
        ]
    )
    if process_ids is not None and len(process_ids) <= _MAX_FILTER_SIZE:
        query = query.where(batch_process.c.ProcessId.in_(process_ids))
    runs = defaultdict(list)
    for chunk in iter_chunks(batch_ids):
        rows = connection.execute(query.where(batch_process.c.BatchId.in_(chunk), IS_SELECTED))
        for process_id, batch_id, status, execution_id, reason, note in rows:
            run = ProcessRun(batch_id, ProcessStatus(status), execution_id, bool(reason or note))
            runs[process_id].append(run)
    return runs


def load_jobs(connection: Connection, batch_id: int) -> list[BatchJob]:
    """Return the batch's process jobs in declaration order, each with its targets."""
    columns = batch_process.c
    query = (
        select(
            *columns["ProcessId", "DefinitionVersion"],
            process_definition.c.Definition,
            *columns["LogLevel", "SkipReason"],
            process.c.AvgDuration,
            *columns[_STATE_COLUMNS],
        )
        .join_from(batch_process, process)
        .join(
            process_definition,
            (process_definition.c.ProcessId == columns.ProcessId)
            & (process_definition.c.DefinitionVersion == columns.DefinitionVersion),
        )
        .where(columns.BatchId == batch_id)
        .order_by(columns.DeclarationOrder)
    )
    rows = connection.execute(query).all()
    jobs = [
        BatchJob(
            process_id,
            version,
            get_definition(text),
            log_level,
            skip_reason,
            seconds,
            _build_state(*state_values),
        )
        for process_id, version, text, log_level, skip_reason, seconds, *state_values in rows
    ]
    targets_by_process_id = _load_targets(connection, batch_id)
    for job in jobs:
        if job.process_id in targets_by_process_id:
            job.set_targets(targets_by_process_id[job.process_id])
    return jobs


def replace_jobs(
    connection: Connection,
    batch_id: int,
    jobs: Sequence[BatchJob],
    stored_jobs: Sequence[BatchJob] = (),
    *,
    write_all: bool = False,
) -> None:
    """Replace the batch's `stored_jobs`, which `load_jobs` returned, with `jobs`.

    The row of a job that keeps its position, its settings and its `JobState` object is left as it
    is. Pass `write_all` if any such object has been modified since it was stored.
    """
    unchanged_ids = {
        job.process_id
        for job, stored_job in zip(jobs, stored_jobs, strict=False)
        if not write_all and _is_unchanged(job, stored_job)
    }
    stale_ids = (job.process_id for job in stored_jobs if job.process_id not in unchanged_ids)
    table: Table
    for chunk in iter_chunks(stale_ids):
        for table in (batch_process, batch_target):
            conditions = table.c.BatchId == batch_id, table.c.ProcessId.in_(chunk)
            connection.execute(delete(table).where(*conditions))
    rows = (
        {
            "BatchId": batch_id,
            "ProcessId": job.process_id,
            "DefinitionVersion": job.version,
            "DeclarationOrder": index,
            "LogLevel": job.log_level,
            "SkipReason": job.skip_reason,
            **_build_state_columns(job.state),
        }
        for index, job in enumerate(jobs)
        if job.process_id not in unchanged_ids
    )
    database = get_database(connection.dialect.name)
    for row_chunk in iter_chunks(rows, _INSERT_CHUNK_SIZE):
        if not database.try_bulk_insert(connection, batch_process, row_chunk):
            compiled_statements.execute_many(connection, _INSERT_PROCESS, row_chunk)
    add_targets(connection, batch_id, [target for job in jobs for target in job.targets])


def add_targets(connection: Connection, batch_id: int, targets: Sequence[BatchJob]) -> None:
    rows = [
        {
            "BatchId": batch_id,
            "ProcessId": job.process_id,
            "TargetNumber": job.target_number,
            "Target": target.name,
            "ConnectionName": target.connection,
            "DatabaseName": target.database,
            "ExpectedSeconds": job.average_seconds,
            **_build_state_columns(job.state),
        }
        for job in targets
        if (target := job.target)
    ]
    execute_in_chunks(connection, insert(batch_target), rows)


def save_states(connection: Connection, batch_id: int, jobs: Iterable[BatchJob]) -> None:
    """Store every field of the `JobState` of each of `jobs`."""
    _update_jobs(connection, batch_id, jobs, _build_state_columns)


def save_statuses(connection: Connection, batch_id: int, jobs: Sequence[BatchJob]) -> None:
    """Store only the status and the execution id of each of `jobs`."""
    if len(jobs) >= _GROUP_UPDATE_SIZE:
        jobs = _save_grouped_statuses(connection, batch_id, jobs)
    _update_jobs(connection, batch_id, jobs, _build_status_columns)


def sync_process_statuses(
    connection: Connection, batch_id: int, now: datetime, process_ids: Iterable[int] | None = None
) -> None:
    """Copy the batch's statuses to the Process table, which Sprockit's reports read.

    Without `process_ids`, it updates every process whose row differs.
    """
    values = {"batch": batch_id, "LastStatusUpdate": now}
    if process_ids is None:
        connection.execute(_SYNC_STATUSES, values)
    else:
        compiled_statements.execute_many(
            connection, _SYNC_STATUS, [{**values, "id": process_id} for process_id in process_ids]
        )


def load_process_ids(connection: Connection, batch_id: int) -> set[int]:
    query = select(batch_process.c.ProcessId).where(batch_process.c.BatchId == batch_id)
    return set(connection.scalars(query))


def has_skipped_process(connection: Connection, batch_id: int) -> bool:
    columns = batch_process.c
    is_skipped = columns.SkipReason.is_not(None) | columns.SkipNote.is_not(None)
    query = select(columns.ProcessId).where(columns.BatchId == batch_id, is_skipped).limit(1)
    return connection.scalar(query) is not None


def _is_unchanged(job: BatchJob, stored_job: BatchJob) -> bool:
    return (
        job.state is stored_job.state
        and not stored_job.targets
        and (job.version, job.log_level, job.skip_reason)
        == (stored_job.version, stored_job.log_level, stored_job.skip_reason)
    )


def _save_grouped_statuses(
    connection: Connection, batch_id: int, jobs: Sequence[BatchJob]
) -> list[BatchJob]:
    """Store the statuses of `jobs` in groups of `_GROUP_UPDATE_SIZE`, and return the other jobs.

    A group's processes have the same status and no execution, as after a rewind or a failure.
    """
    jobs_by_status = defaultdict[ProcessStatus, list[BatchJob]](list)
    other_jobs, rows = [], []
    for job in sorted(jobs, key=attrgetter("process_id")):
        if job.target or job.state.execution_id:
            other_jobs.append(job)
        else:
            jobs_by_status[job.state.status].append(job)
    for status_jobs in jobs_by_status.values():
        for group in iter_chunks(status_jobs, _GROUP_UPDATE_SIZE):
            if len(group) < _GROUP_UPDATE_SIZE:
                other_jobs += group
                continue
            ids = dict(zip(_GROUP_ID_NAMES, (job.process_id for job in group), strict=True))
            ids |= {"first_id": group[0].process_id, "last_id": group[-1].process_id}
            rows.append({"batch": batch_id, **ids, **_build_status_columns(group[0].state)})
    compiled_statements.execute_many(connection, _UPDATE_PROCESS_GROUP, rows)
    return other_jobs


def _load_targets(
    connection: Connection, batch_id: int
) -> dict[int, list[tuple[Target, float | None, JobState]]]:
    """Return the arguments of `BatchJob.set_targets`, by process id."""
    columns = batch_target.c
    query = (
        select(*columns["ProcessId", "ConnectionName", "DatabaseName", "ExpectedSeconds"])
        .add_columns(*columns[_STATE_COLUMNS])
        .where(columns.BatchId == batch_id)
        .order_by(columns.ProcessId, columns.TargetNumber)
    )
    targets_by_process_id = defaultdict(list)
    for process_id, connection_name, database, seconds, *state_values in connection.execute(query):
        targets_by_process_id[process_id].append(
            (Target(connection_name, database), seconds, _build_state(*state_values))
        )
    return targets_by_process_id


def _update_jobs(
    connection: Connection,
    batch_id: int,
    jobs: Iterable[BatchJob],
    build_columns: Callable[[JobState], dict[str, Any]],
) -> None:
    for chunk in iter_chunks(jobs):
        process_rows, target_rows = [], []
        for job in chunk:
            row = {"batch": batch_id, "id": job.process_id, **build_columns(job.state)}
            if job.target:
                target_rows.append({**row, "number": job.target_number})
            else:
                process_rows.append(row)
        compiled_statements.execute_many(connection, _UPDATE_PROCESS, process_rows)
        compiled_statements.execute_many(connection, _UPDATE_TARGET, target_rows)


def _build_state(
    status: str,
    execution_id: int | None,
    watermark: str | None,
    skip_note: str | None,
    retry_count: int,
    not_before: datetime | None,
    in_doubt_json: str | None,
    earlier_ids_json: str | None,
    poll_state_json: str | None,
) -> JobState:
    """Return the state that the values of `_STATE_COLUMNS` describe."""
    return JobState(
        _STATUS_BY_VALUE[status],
        execution_id,
        watermark,
        skip_note,
        retry_count,
        not_before,
        decode_record(in_doubt_json, InDoubtExecution) if in_doubt_json else None,
        decode_record(earlier_ids_json, list[int]) if earlier_ids_json else (),
        decode_record(poll_state_json, PollState) if poll_state_json else None,
    )


def _build_status_columns(state: JobState) -> dict[str, Any]:
    return {"Status": state.status.value, "LatestExecutionId": state.execution_id}


def _build_state_columns(state: JobState) -> dict[str, Any]:
    earlier_ids = state.earlier_execution_ids
    return {
        **_build_status_columns(state),
        "StartWatermark": state.watermark,
        "SkipNote": state.skip_note,
        "RetriesUsed": state.retry_count,
        "NotBeforeDateTime": state.not_before,
        "InDoubtExecution": state.in_doubt_execution and encode_record(state.in_doubt_execution),
        "EarlierExecutionIds": encode_record(earlier_ids) if earlier_ids else None,
        "PollState": state.poll_state and encode_record(state.poll_state),
    }
