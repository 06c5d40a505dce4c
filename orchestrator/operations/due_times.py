"""Finds the schedules that are due."""

from datetime import datetime

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.scheduling.cron import find_latest_due_time
from orchestrator.store import schedules


def get_due_times(connection: Connection, project: Project, now: datetime) -> dict[str, datetime]:
    """Return the latest unhandled due time of each enabled schedule that has one, by name."""
    positions = schedules.load_positions(connection)
    due_times = {}
    for name, schedule in project.schedules.items():
        if schedule.enabled:
            timezone = project.get_schedule_timezone(schedule)
            if due_at := find_latest_due_time(
                schedule.cron, positions.get(name, now), now, timezone
            ):
                due_times[name] = due_at
    return due_times
