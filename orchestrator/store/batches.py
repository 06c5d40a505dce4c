"""Creates, loads and updates batches."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, insert, select, true, update

from orchestrator.model.batch import BatchContext, BatchRun
from orchestrator.model.records import decode_record, encode_record
from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import BatchStatus
from orchestrator.store.property_xml import format_property_xml
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import batch, handler


class Batch(NamedTuple):
    """A row of the Batch table, without its context."""

    id: int
    group: str
    status: BatchStatus
    start: datetime
    end: datetime | None
    run_number: int
    run_start: datetime
    #: The status with which the batch will end, once a stop has been requested.
    stop_status: BatchStatus | None
    revision: int
    origin: str
    #: The value of `batch_date`.
    date: str
    #: Whether the batch runs only the processes that `--select` and `--exclude` chose.
    is_partial: bool
    submitted_by: str
    #: The id of the batch that replaces this one, which can be restarted while this is None.
    superseded_by: int | None

    @property
    def is_unfinished(self) -> bool:
        """Whether the batch ended without success and can still be restarted."""
        has_failed = self.status not in (BatchStatus.DONE, BatchStatus.RUNNING)
        return has_failed and self.superseded_by is None

    @property
    def is_full_and_done(self) -> bool:
        return self.status is BatchStatus.DONE and not self.is_partial

    @property
    def run(self) -> BatchRun:
        return BatchRun(self.id, self.run_number)


_BATCHES = select(
    *batch.c["BatchId", "ProcessGroup", "Status", "StartDateTime", "EndDateTime"],
    *batch.c["RunNumber", "RunStartDateTime", "StopStatus", "Revision"],
    *batch.c["Origin", "BatchDate", "IsPartial", "SubmittedBy", "SupersededByBatchId"],
)
_RUNNING_BATCHES = _BATCHES.where(batch.c.EndDateTime.is_(None))


def find_batch(connection: Connection, batch_id: int) -> Batch | None:
    return next(iter(_load_batches(connection, _BATCHES.where(batch.c.BatchId == batch_id))), None)


def find_latest_batch(connection: Connection, group: str | None = None) -> Batch | None:
    """Return the batch with the highest id, or None if there is no batch.

    If `group` is not None, only the batches of `group` are considered.
    """
    query = _BATCHES if group is None else _BATCHES.where(batch.c.ProcessGroup == group)
    return next(
        iter(_load_batches(connection, query.order_by(batch.c.BatchId.desc()).limit(1))), None
    )


def list_current_batches(connection: Connection, group: str | None = None) -> list[Batch]:
    """Return the batches that are not superseded, oldest first."""
    query = _BATCHES.where(batch.c.SupersededByBatchId.is_(None))
    if group is not None:
        query = query.where(batch.c.ProcessGroup == group)
    return sorted(_load_batches(connection, query))


def find_last_started_batch(connection: Connection, group: str) -> Batch | None:
    """Return the batch of `group` that was started or restarted last, or None."""
    return _get_last_started_batch(list_current_batches(connection, group))


def get_representative_batch(current_batches: Sequence[Batch]) -> Batch | None:
    """Return the batch in `current_batches` whose status represents their group.

    This is the last started batch if it is running, otherwise the first unfinished
    batch, and otherwise the last started batch. Return None if there is no batch.
    """
    last_run = _get_last_started_batch(current_batches)
    if last_run is None or last_run.status is BatchStatus.RUNNING:
        return last_run
    return next((candidate for candidate in current_batches if candidate.is_unfinished), last_run)


def is_changeable(connection: Connection, candidate: Batch) -> bool:
    """Return whether restart, rewind and skip accept `candidate`."""
    last_run = find_last_started_batch(connection, candidate.group)
    if last_run is None or last_run.id == candidate.id:
        return True
    return candidate.is_unfinished and last_run.status is not BatchStatus.RUNNING


def list_concurrent_batches(connection: Connection, reference: Batch) -> list[Batch]:
    """Return the other batches of the group that may have run since `reference` started."""
    superseded_by = batch.c.SupersededByBatchId
    query = _BATCHES.where(
        batch.c.ProcessGroup == reference.group,
        batch.c.BatchId != reference.id,
        superseded_by.is_(None) | (superseded_by > reference.id) | (batch.c.BatchId > reference.id),
    )
    return sorted(_load_batches(connection, query))


def mark_superseded(connection: Connection, batch_ids: Sequence[int], by_batch_id: int) -> None:
    for chunk in iter_chunks(batch_ids):
        statement = update(batch).where(batch.c.BatchId.in_(chunk))
        connection.execute(statement.values(SupersededByBatchId=by_batch_id))


def has_stop_request(connection: Connection, group: str, batch_id: int, latest_id: int) -> bool:
    """Return whether a user stopped `batch_id`, or a later batch of `group`.

    A later batch counts only if its id also exceeds `latest_id`.
    """
    query = select(batch.c.BatchId).where(
        batch.c.ProcessGroup == group,
        (batch.c.BatchId == batch_id) | (batch.c.BatchId > max(batch_id, latest_id)),
        batch.c.StopStatus == BatchStatus.STOPPED.value,
    )
    return connection.scalar(query.limit(1)) is not None


def list_batches_started_since(connection: Connection, group: str, start: datetime) -> list[Batch]:
    conditions = batch.c.ProcessGroup == group, batch.c.StartDateTime >= start
    return sorted(_load_batches(connection, _BATCHES.where(*conditions)))


def list_expired_selections(connection: Connection, before: datetime) -> list[Batch]:
    """Return the partial batches that ended before `before`, oldest first."""
    conditions = batch.c.IsPartial == true(), batch.c.EndDateTime < before
    return sorted(_load_batches(connection, _BATCHES.where(*conditions)))


def list_running_batches(connection: Connection) -> list[Batch]:
    return sorted(_load_batches(connection, _RUNNING_BATCHES))


def create_batch(
    connection: Connection,
    group: str,
    now: datetime,
    submitted_by: str,
    properties: Mapping[str, str],
    origin: BatchOrigin,
    batch_date: date,
    is_partial: bool,
) -> int:
    """Insert a running batch and return its id. Call `save_context` in the same transaction."""
    statement = insert(batch).values(
        ProcessGroup=group,
        Status=BatchStatus.RUNNING.value,
        StartDateTime=now,
        RunNumber=1,
        RunStartDateTime=now,
        Revision=0,
        SubmittedBy=submitted_by,
        Origin=origin.value,
        BatchDate=batch_date.isoformat(),
        IsPartial=is_partial,
        Context="",
        SprockitConfiguration=format_property_xml(properties),
    )
    return int(connection.execute(statement.returning(batch.c.BatchId)).scalar_one())


def load_context(connection: Connection, batch_id: int) -> BatchContext:
    query = select(batch.c.Context).where(batch.c.BatchId == batch_id)
    return decode_record(connection.execute(query).scalar_one(), BatchContext)


def save_context(connection: Connection, batch_id: int, context: BatchContext) -> Batch:
    """Store `context`, and return the batch with its new revision."""
    return _update_batch(connection, batch_id, Context=encode_record(context))


def mark_changed(connection: Connection, batch_id: int) -> None:
    """Increment the revision of `batch_id`, so that the leader reloads the batch."""
    _update_batch(connection, batch_id)


def reopen_batch(connection: Connection, batch_id: int, now: datetime) -> Batch:
    """Start the next run of `batch_id` at `now`, and return the updated batch."""
    return _update_batch(
        connection,
        batch_id,
        Status=BatchStatus.RUNNING.value,
        EndDateTime=None,
        StopStatus=None,
        RunNumber=batch.c.RunNumber + 1,
        RunStartDateTime=now,
    )


def request_stop(connection: Connection, batch_id: int, status: BatchStatus) -> Batch:
    """Request that the batch stop and end with `status`. Return the updated batch."""
    return _update_batch(connection, batch_id, StopStatus=status.value)


def end_batch(connection: Connection, batch_id: int, status: BatchStatus, now: datetime) -> None:
    """End the batch with `status`, and mark its handlers as finished."""
    _update_batch(connection, batch_id, Status=status.value, EndDateTime=now)
    connection.execute(
        update(handler)
        .where(handler.c.BatchId == batch_id, handler.c.EndDateTime.is_(None))
        .values(Status="Finished", EndDateTime=now)
    )


def _get_last_started_batch(current_batches: Sequence[Batch]) -> Batch | None:
    return max(
        current_batches,
        key=lambda candidate: (candidate.end is None, candidate.run_start, candidate.id),
        default=None,
    )


def _update_batch(connection: Connection, batch_id: int, **values: Any) -> Batch:
    """Set the columns in `values`, increment the revision, and return the updated batch."""
    statement = update(batch).where(batch.c.BatchId == batch_id)
    connection.execute(statement.values(Revision=batch.c.Revision + 1, **values))
    return _load_batches(connection, _BATCHES.where(batch.c.BatchId == batch_id))[0]


def _load_batches(connection: Connection, query: Select[*tuple[Any, ...]]) -> list[Batch]:
    rows = map(Batch._make, connection.execute(query))
    return [
        row._replace(
            status=BatchStatus(row.status),
            stop_status=row.stop_status and BatchStatus(row.stop_status),
        )
        for row in rows
    ]
