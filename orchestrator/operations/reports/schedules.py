"""The due times and last runs of the schedules, and the conditions that prevent them running."""

from datetime import datetime
from itertools import islice
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker, mask_parameter
from orchestrator.model.formatting import format_names
from orchestrator.model.names import normalize_name
from orchestrator.model.schedules import Schedule
from orchestrator.scheduling.cron import iterate_due_times
from orchestrator.store import batches, lease, processes, schedules, services
from orchestrator.store.queries.display_status import get_batch_display_status
from orchestrator.store.schedules import ScheduleRun
from orchestrator.store.store import Store


class SchedulePreview(NamedTuple):
    name: str
    schedule: Schedule
    timezone: str
    #: Empty if the schedule is disabled.
    next_times: list[datetime]
    last_run: ScheduleRun | None
    #: The display status of the batch of `last_run`, unless it has none or that has been purged.
    last_batch_status: str | None = None


def preview_schedules(
    project: Project, store: Store, count: int, after: datetime | None
) -> list[SchedulePreview]:
    """Return each schedule with its next `count` due times. `after` defaults to now."""
    with store.connect() as connection:
        current_lease = lease.read_lease(connection)
        after = after or current_lease.now
        latest_runs = schedules.load_latest_runs(connection)
        last_batches = {
            name: batches.find_batch(connection, run.batch_id)
            for name, run in latest_runs.items()
            if run.batch_id
        }
    previews = []
    for name, schedule in project.schedules.items():
        timezone = project.get_schedule_timezone(schedule)
        due_times = iterate_due_times(schedule.cron, after, timezone)
        next_times = list(islice(due_times, count)) if schedule.enabled else []
        last_run = latest_runs.get(name)
        batch = last_batches.get(name)
        status = get_batch_display_status(batch.status, current_lease) if batch else None
        previews.append(
            SchedulePreview(name, schedule, str(timezone), next_times, last_run, status)
        )
    return previews


def list_schedules(
    project: Project, store: Store, count: int, after: datetime | None
) -> list[SchedulePreview]:
    """Return the result of `preview_schedules` with its secrets masked, for display."""
    mask = SecretMasker(project).mask

    def mask_preview(preview: SchedulePreview) -> SchedulePreview:
        schedule, run = preview.schedule, preview.last_run
        parameters = {
            name: mask(mask_parameter(name, value)) for name, value in schedule.parameters.items()
        }
        return preview._replace(
            schedule=schedule._replace(parameters=parameters),
            last_run=run and run._replace(message=run.message and mask(run.message)),
        )

    return list(map(mask_preview, preview_schedules(project, store, count, after)))


def list_schedule_blockers(project: Project, store: Store) -> list[str]:
    """Return a message for each condition that prevents enabled schedules from starting batches."""
    messages = []
    has_enabled_schedule = any(schedule.enabled for schedule in project.schedules.values())
    with store.connect() as connection:
        if has_enabled_schedule and not services.has_live_coordinator(
            connection, project.lease_seconds
        ):
            messages.append("No `orchestrator coordinator` is running, so no schedule will fire.")
        if message := describe_unknown_groups(connection, project):
            messages.append(message)
    return messages


def describe_unknown_groups(connection: Connection, project: Project) -> str | None:
    """Return a message that names the enabled schedules whose group has no process, or None."""
    groups = processes.list_groups(connection)
    schedule_names = [
        name
        for name, schedule in project.schedules.items()
        if schedule.enabled and normalize_name(schedule.group) not in groups
    ]
    if not schedule_names:
        return None
    return (
        f"No process is in the group of: {format_names(schedule_names)}. "
        "Correct the `group` setting of those schedules."
    )
