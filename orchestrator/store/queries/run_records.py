"""Read-only queries for the `RunRecord` of earlier executions."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, exists, func, select

from orchestrator.databases.base import SelectQuery
from orchestrator.model.records import decode_record
from orchestrator.model.run_records import RunRecord
from orchestrator.model.status import ExecutionStatus, ProcessStatus
from orchestrator.store.executions import BATCH_PROCESS_JOIN
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import batch_process, execution, process

#: The execution ran its work, failed to, or was skipped as unchanged.
_IS_ATTEMPT = execution.c.EndDateTime.is_not(None) & (
    (execution.c.EndStatus != ExecutionStatus.SKIPPED.value) | execution.c.SavedSeconds.is_not(None)
)


class LatestAttempt(NamedTuple):
    batch_id: int
    has_succeeded: bool
    record: RunRecord | None


def load_latest_attempts(
    connection: Connection, process_id: int, max_count: int
) -> dict[str | None, LatestAttempt]:
    """Return the latest attempt of each target, or of the process itself under the key None.

    Only the process's latest `max_count` attempts are considered.
    """
    rows = connection.execute(_build_attempt_query(max_count), {"process_id": process_id})
    attempts: dict[str | None, LatestAttempt] = {}
    for target, batch_id, status, text in rows.all():
        if target not in attempts:
            has_succeeded = status in (ExecutionStatus.DONE, ExecutionStatus.SKIPPED)
            attempts[target] = LatestAttempt(
                batch_id, has_succeeded, text and decode_record(text, RunRecord)
            )
    return attempts


@lru_cache(maxsize=100)
def _build_attempt_query(max_count: int) -> SelectQuery:
    return (
        select(*execution.c["Target", "BatchId", "EndStatus", "RunRecord"])
        .where(execution.c.ProcessId == bindparam("process_id"), _IS_ATTEMPT)
        .order_by(execution.c.ExecutionId.desc())
        .limit(max_count)
    )


def load_success_records(connection: Connection) -> dict[int, RunRecord]:
    """Return the record of each process's last success, by process id.

    A target's success counts only if its whole process is Done in that batch.
    """
    is_process_done = exists().where(
        BATCH_PROCESS_JOIN, batch_process.c.Status == ProcessStatus.DONE.value
    )
    latest_text = (
        select(execution.c.RunRecord)
        .where(execution.c.ProcessId == process.c.ProcessId, execution.c.RunRecord.is_not(None))
        .where((execution.c.TargetNumber == 0) | is_process_done)
        .order_by(execution.c.ExecutionId.desc())
        .limit(1)
        .scalar_subquery()
    )
    rows = connection.execute(select(process.c.ProcessId, latest_text))
    return {process_id: decode_record(text, RunRecord) for process_id, text in rows if text}


def load_run_records(connection: Connection, execution_ids: Iterable[int]) -> dict[int, RunRecord]:
    query = select(*execution.c["ExecutionId", "RunRecord"])
    return {
        execution_id: decode_record(text, RunRecord)
        for chunk in iter_chunks(execution_ids)
        for execution_id, text in connection.execute(
            query.where(execution.c.ExecutionId.in_(chunk))
        )
        if text
    }


def sum_saved_time(connection: Connection, batch_id: int) -> tuple[int, float]:
    """Return the number of the batch's executions that were unchanged, and the seconds saved."""
    saved_seconds = execution.c.SavedSeconds
    query = select(func.count(), func.sum(saved_seconds)).where(
        execution.c.BatchId == batch_id, saved_seconds.is_not(None)
    )
    count, seconds = connection.execute(query).one()
    return count, seconds or 0
