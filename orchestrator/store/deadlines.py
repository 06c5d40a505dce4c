"""Stores the deadlines that have not been checked yet."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select

from orchestrator.store.batch_jobs import IS_SELECTED
from orchestrator.store.store import execute_in_chunks
from orchestrator.store.tables import batch_process, deadline


class Deadline(NamedTuple):
    """The time by which a process should be Done in a batch."""

    batch_id: int
    process_id: int
    due_at: datetime


def list_pending_deadlines(connection: Connection) -> list[Deadline]:
    return list(map(Deadline._make, connection.execute(select(deadline))))


def replace_deadlines(
    connection: Connection, batch_id: int, due_times: Mapping[int, datetime]
) -> None:
    """Replace the batch's deadlines with `due_times`, which is keyed by process id."""
    connection.execute(delete(deadline).where(deadline.c.BatchId == batch_id))
    rows = [
        {"BatchId": batch_id, "ProcessId": process_id, "DueDateTime": due_at}
        for process_id, due_at in due_times.items()
    ]
    execute_in_chunks(connection, insert(deadline), rows)


def supersede_deadlines(connection: Connection, batch_id: int, now: datetime) -> None:
    """Delete the deadlines after `now` of the processes that the new batch `batch_id` selects."""
    selected_ids = select(batch_process.c.ProcessId).where(
        batch_process.c.BatchId == batch_id, IS_SELECTED
    )
    connection.execute(
        delete(deadline).where(deadline.c.ProcessId.in_(selected_ids), deadline.c.DueDateTime > now)
    )


def delete_deadlines(connection: Connection, batch_id: int, up_to: datetime) -> None:
    """Delete the batch's deadlines that are due at or before `up_to`."""
    connection.execute(
        delete(deadline).where(deadline.c.BatchId == batch_id, deadline.c.DueDateTime <= up_to)
    )
