"""Records the due times that a schedule's catch-up batch does not cover, and raises an alert."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from itertools import groupby, islice, takewhile

from sqlalchemy import Connection

from orchestrator.alerts.messages import format_group_owners, list_request_options, raise_alert
from orchestrator.alerts.pages import SCHEDULES_PAGE
from orchestrator.config.project import Project
from orchestrator.model.schedules import Schedule
from orchestrator.scheduling.cron import iterate_due_times
from orchestrator.store import schedules
from orchestrator.store.alerts import Alert
from orchestrator.store.clock import get_store_time
from orchestrator.store.schedules import ScheduleRun

_MAX_RECORDED_RUN_COUNT = 1000
_MAX_COMMAND_COUNT = 10


def record_missed_runs(
    connection: Connection,
    project: Project,
    name: str,
    position: datetime,
    due_at: datetime,
    has_manual_batch: Callable[[datetime, date], object],
) -> None:
    """Record each due time of schedule `name` after `position` and before `due_at` as Missed."""
    schedule = project.schedules[name]
    timezone = project.get_schedule_timezone(schedule)
    later_times = takewhile(due_at.__gt__, iterate_due_times(schedule.cron, position, timezone))
    missed_times = list(islice(later_times, _MAX_RECORDED_RUN_COUNT))
    if not missed_times:
        return
    for missed_time in missed_times:
        schedules.add_run(connection, name, ScheduleRun(missed_time, "Missed"))
    dates = [
        first_time.date()
        for first_time in _iterate_first_daily_due_times(schedule, position, due_at, timezone)
        if not has_manual_batch(first_time, first_time.date())
    ]
    is_truncated = len(missed_times) == _MAX_RECORDED_RUN_COUNT
    run_count = f"{len(missed_times):,}{' or more' if is_truncated else ''}"
    owners = format_group_owners(connection, schedule.group)
    alert = Alert(
        f"missed runs {name[:300]} {due_at}",
        None,
        f"Schedule '{name}' missed {run_count} of its runs{owners}",
        "No batch started for the due times from "
        f"{missed_times[0].astimezone(timezone):%Y-%m-%d %H:%M} until the run at "
        f"{due_at.astimezone(timezone):%Y-%m-%d %H:%M}, because no coordinator was "
        "running or the schedule was waiting.",
        _describe_backfill(schedule, dates),
        SCHEDULES_PAGE,
    )
    raise_alert(connection, project, alert, get_store_time(connection))


def _iterate_first_daily_due_times(
    schedule: Schedule, after: datetime, due_at: datetime, timezone: tzinfo
) -> Iterator[datetime]:
    """Yield the first due time of `schedule` on each day, in `timezone`.

    The times are later than `after`, and on days before the day of `due_at`.
    """
    while True:
        first_time = next(iterate_due_times(schedule.cron, after, timezone)).astimezone(timezone)
        if first_time.date() >= due_at.astimezone(timezone).date():
            return
        yield first_time
        after = datetime.combine(first_time.date(), time(23, 59, 59, fold=1), timezone)


def _describe_backfill(schedule: Schedule, dates: Sequence[date]) -> str:
    """Return a hint with a backfill command for each consecutive range of `dates`."""
    if not dates:
        return "No backfill is needed: each of those dates has a later run."
    options = ["--group", schedule.group]
    options += list_request_options(schedule.select, schedule.exclude, schedule.parameters)
    commands = []
    for _, date_range in groupby(enumerate(dates), lambda item: item[1] - timedelta(item[0])):
        days = [day for _, day in date_range]
        commands.append(
            f"orchestrator backfill --from {days[0]} --to {days[-1]} {shlex.join(options)}"
        )
    hint = f"To load the missed dates, run: {' && '.join(commands[:_MAX_COMMAND_COUNT])}"
    if len(commands) > _MAX_COMMAND_COUNT:
        hint += f"\nRepeat it for the schedule's later dates, up to {dates[-1]}."
    return hint
