"""Stores each schedule's position, and the outcome of each of its due times."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, update

from orchestrator.model.log_values import sanitize_text
from orchestrator.store.tables import schedule, schedule_run

#: A schedule that is not in the settings is deleted once its position is this old.
_MAX_POSITION_AGE = timedelta(minutes=5)


class ScheduleRun(NamedTuple):
    """The outcome of one due time of a schedule."""

    due_at: datetime
    #: Started, Skipped, Refused or Missed.
    outcome: str
    batch_id: int | None = None
    message: str | None = None


def load_positions(connection: Connection) -> dict[str, datetime]:
    """Return each schedule's position: the time up to which all its due times are handled."""
    rows = connection.execute(select(*schedule.c["ScheduleName", "CheckedDateTime"]))
    return {row.ScheduleName: row.CheckedDateTime for row in rows}


def sync_schedules(connection: Connection, names: Collection[str], now: datetime) -> None:
    """Insert each new schedule in `names` with position `now`, and delete stale ones.

    A schedule is stale if it is not in `names` and its position is older than
    `_MAX_POSITION_AGE`. The caller must hold the store's write lock.
    """
    positions = load_positions(connection)
    for name in set(names) - positions.keys():
        connection.execute(insert(schedule).values(ScheduleName=name, CheckedDateTime=now))
    for name in positions.keys() - set(names):
        if now - positions[name] > _MAX_POSITION_AGE:
            connection.execute(delete(schedule).where(schedule.c.ScheduleName == name))


def advance_position(connection: Connection, name: str, position: datetime) -> bool:
    """Advance schedule `name` to `position`, and return whether it was updated.

    Return False if a coordinator has already advanced it to `position` or later.
    """
    conditions = schedule.c.ScheduleName == name, schedule.c.CheckedDateTime < position
    return bool(
        connection.execute(
            update(schedule).where(*conditions).values(CheckedDateTime=position)
        ).rowcount
    )


def rewind_position(connection: Connection, name: str, position: datetime) -> None:
    statement = update(schedule).where(schedule.c.ScheduleName == name)
    connection.execute(statement.values(CheckedDateTime=position))


def add_run(connection: Connection, name: str, run: ScheduleRun) -> None:
    connection.execute(
        insert(schedule_run).values(
            ScheduleName=name,
            DueDateTime=run.due_at,
            Outcome=run.outcome,
            BatchId=run.batch_id,
            Message=run.message and sanitize_text(run.message),
        )
    )


def find_last_batch_due_time(connection: Connection, name: str, until: datetime) -> datetime | None:
    """Return the latest due time up to `until` for which schedule `name` ran a batch.

    Return None if there is no such due time.
    """
    columns = schedule_run.c
    conditions = (
        columns.ScheduleName == name,
        columns.BatchId.is_not(None),
        columns.DueDateTime <= until,
    )
    due_at: datetime | None = connection.scalar(
        select(func.max(columns.DueDateTime)).where(*conditions)
    )
    return due_at


def load_latest_runs(connection: Connection) -> dict[str, ScheduleRun]:
    """Return the latest run of each schedule, by name."""
    columns = schedule_run.c
    latest = select(func.max(columns.ScheduleRunId)).group_by(columns.ScheduleName)
    query = select(*columns["ScheduleName", "DueDateTime", "Outcome", "BatchId", "Message"])
    rows = connection.execute(query.where(columns.ScheduleRunId.in_(latest)))
    return {name: ScheduleRun(*values) for name, *values in rows}
