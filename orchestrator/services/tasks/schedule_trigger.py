"""Starts batches when their schedules are due. Any number of services may do so at once."""

import logging
from collections import defaultdict
from collections.abc import Collection
from datetime import date, datetime, timedelta
from functools import partial
from itertools import starmap

from sqlalchemy import Connection

from orchestrator.alerts.messages import format_group_owners, format_submit_hint, raise_alert
from orchestrator.alerts.pages import SCHEDULES_PAGE
from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.model.errors import OrchestratorError, StoreUnavailableError
from orchestrator.model.names import normalize_name
from orchestrator.model.schedules import BatchOrigin, Schedule
from orchestrator.operations.batches.abandoned import GroupBusyError
from orchestrator.operations.batches.request import BatchRequest, BatchTrigger, ParameterOverride
from orchestrator.operations.batches.submit import TriggerConsumedError, start_batch
from orchestrator.operations.due_times import get_due_times
from orchestrator.scheduling.cron import iterate_due_times
from orchestrator.services.periodic import PeriodicTasks
from orchestrator.services.tasks.missed_runs import record_missed_runs
from orchestrator.store import batches, schedules
from orchestrator.store.alerts import Alert
from orchestrator.store.batches import Batch
from orchestrator.store.clock import MAX_ACCEPTED_STEP
from orchestrator.store.schedules import ScheduleRun
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

#: The maximum age of a position, which limits how far back a changed schedule can fire.
_POSITION_LAG = timedelta(seconds=10)
#: A position that is further in the future was written while the clock was ahead.
_MAX_POSITION_LEAD = timedelta(minutes=5)
#: A run that started early by less than this is not repeated at its due time.
_MAX_EARLY_START = timedelta(hours=3)


class ScheduleTrigger:
    """Starts a batch for each schedule that is due.

    A schedule's stored position is the time up to which its due times have been handled.
    """

    def __init__(self, settings: SettingsReloader, store: Store, tasks: PeriodicTasks) -> None:
        self._tasks = tasks
        self._settings = settings
        self._store = store
        #: The settings, store time and clock confirmation of the last `_sync_positions`.
        self._last_sync: tuple[Project, datetime, bool] | None = None

    def run_once(self) -> None:
        project = self._settings.current
        if self._last_sync and self._last_sync[0] is project and not project.schedules:
            return
        with self._store.connect() as connection:
            now = self._store.clock.read_time(connection)
            due_times = get_due_times(connection, project, now)
        self._sync_positions(project, now, due_times)
        due_times_by_group: defaultdict[str, dict[str, datetime]] = defaultdict(dict)
        for name, due_at in sorted(due_times.items(), key=lambda item: item[1]):
            due_times_by_group[normalize_name(project.schedules[name].group)][name] = due_at
        # Each group has its own task, because a submission can block on that group's databases.
        for group, group_times in due_times_by_group.items():
            self._tasks.start_task(group, partial(self._fire_schedules, project, group_times))

    def _sync_positions(self, project: Project, now: datetime, due_names: Collection[str]) -> None:
        """Store the schedules of `project`, and advance to `now` those not in `due_names`.

        Do nothing if the last sync was within `_POSITION_LAG`, and neither `project` nor the
        clock's confirmation state has changed.
        """
        is_clock_confirmed = self._store.clock.is_confirmed
        if self._last_sync:
            synced_project, synced_at, was_clock_confirmed = self._last_sync
            if (
                synced_project is project
                and abs(now - synced_at) < _POSITION_LAG
                and was_clock_confirmed == is_clock_confirmed
            ):
                return
        with self._store.write_transaction() as (connection, locked_at):
            schedules.sync_schedules(connection, project.schedules, now)
            if is_clock_confirmed:
                _rewind_future_positions(connection, project, max(now, locked_at))
            for name in project.schedules.keys() - due_names:
                schedules.advance_position(connection, name, now)
        self._last_sync = project, now, is_clock_confirmed

    def _fire_schedules(self, project: Project, due_times: dict[str, datetime]) -> None:
        for name, due_at in due_times.items():
            self._fire_schedule(project, name, due_at)

    def _fire_schedule(self, project: Project, name: str, due_at: datetime) -> None:
        """Start, skip, reject or defer the run of schedule `name` at `due_at`."""
        schedule = project.schedules[name]
        batch_date = due_at.astimezone(project.get_schedule_timezone(schedule)).date()
        with self._store.connect() as connection:
            if _restore_position(connection, name, due_at):
                return
            last_batch = batches.find_last_started_batch(connection, normalize_name(schedule.group))
            manual_batch = _find_equivalent_manual_batch(connection, schedule, due_at, batch_date)
        if last_batch and _is_run_delayed_by(last_batch, name, schedule, due_at):
            return
        if manual_batch:
            message = f"Batch {manual_batch.id} was started manually after this run was due."
            run = ScheduleRun(due_at, "Skipped", manual_batch.id, message)
            self._record_unstarted_run(project, name, run, None)
        else:
            self._submit_run(project, name, due_at, batch_date)

    def _submit_run(self, project: Project, name: str, due_at: datetime, batch_date: date) -> None:
        def record_started_run(connection: Connection, batch_id: int) -> None:
            if not _record_run(connection, project, name, ScheduleRun(due_at, "Started", batch_id)):
                raise TriggerConsumedError

        schedule = project.schedules[name]
        overrides = list(
            starmap(ParameterOverride.from_qualified_name, schedule.parameters.items())
        )
        request = BatchRequest(
            schedule.group,
            schedule.select,
            overrides,
            batch_date,
            skip_unchanged=schedule.skip_unchanged,
            exclusion=schedule.exclude,
        )
        trigger = BatchTrigger(
            BatchOrigin.SCHEDULE, _format_submitter(name), record_started_run, due_at
        )
        try:
            batch = start_batch(project, self._store, request, trigger=trigger)
            log.info("Schedule '%s' has started batch %d.", name, batch.id)
        except TriggerConsumedError, StoreUnavailableError:
            pass
        except OrchestratorError as error:
            outcome = "Skipped" if isinstance(error, GroupBusyError) else "Refused"
            run = ScheduleRun(due_at, outcome, None, SecretMasker(project).mask(str(error)))
            hint = format_submit_hint(
                schedule.group,
                schedule.select,
                batch_date,
                schedule.parameters,
                exclude=schedule.exclude,
            )
            self._record_unstarted_run(project, name, run, hint)

    def _record_unstarted_run(
        self, project: Project, name: str, run: ScheduleRun, hint: str | None
    ) -> None:
        """Record and log `run`. If there is a `hint`, raise an alert too."""
        local_time = run.due_at.astimezone(project.get_schedule_timezone(project.schedules[name]))
        title = f"Schedule '{name}' was {run.outcome.lower()} for {local_time:%Y-%m-%d %H:%M}"
        with self._store.write_transaction() as (connection, now):
            if not _record_run(connection, project, name, run):
                return
            if hint:
                key = f"schedule {name[:300]} {run.due_at}"
                owners = format_group_owners(connection, project.schedules[name].group)
                alert = Alert(key, None, title + owners, str(run.message), hint, SCHEDULES_PAGE)
                raise_alert(connection, project, alert, now)
        log.warning("%s. %s", title, run.message)


def _record_run(connection: Connection, project: Project, name: str, run: ScheduleRun) -> bool:
    """Record `run` of schedule `name`, and any earlier due times that were missed.

    Return True, or False if another coordinator has already handled `run.due_at`.
    """
    position = schedules.load_positions(connection).get(name)
    if position is None or not schedules.advance_position(connection, name, run.due_at):
        return False
    find_manual_batch = partial(_find_equivalent_manual_batch, connection, project.schedules[name])
    record_missed_runs(connection, project, name, position, run.due_at, find_manual_batch)
    schedules.add_run(connection, name, run)
    return True


def _restore_position(connection: Connection, name: str, due_at: datetime) -> bool:
    """Restore the position of schedule `name` if it was reset while the clock was behind.

    Return whether the position was restored. That requires the last loaded due time to be more than
    `MAX_ACCEPTED_STEP` after the position. If the clock was ahead instead, the position advances
    gradually to the due time of the run that started early, so that run is repeated.
    """
    position = schedules.load_positions(connection).get(name)
    loaded_time = schedules.find_last_batch_due_time(connection, name, due_at)
    if not (position and loaded_time and loaded_time - position > MAX_ACCEPTED_STEP):
        return False
    schedules.advance_position(connection, name, loaded_time)
    return True


def _rewind_future_positions(connection: Connection, project: Project, now: datetime) -> None:
    for name, position in schedules.load_positions(connection).items():
        schedule = project.schedules.get(name)
        if schedule is None or position - now <= _MAX_POSITION_LEAD:
            continue
        timezone = project.get_schedule_timezone(schedule)
        next_due_at = next(iterate_due_times(schedule.cron, now, timezone), position)
        last_run = schedules.load_latest_runs(connection).get(name)
        has_run_early = last_run and last_run.due_at == next_due_at < now + _MAX_EARLY_START
        if has_run_early and position - now < _MAX_EARLY_START:
            continue
        schedules.rewind_position(connection, name, now)
        if schedule.enabled:
            owners = format_group_owners(connection, schedule.group)
            alert = Alert(
                f"clock {name[:300]} {position}",
                None,
                f"The store's clock was ahead, and schedule '{name}' has been reset{owners}",
                f"The clock reached {position.astimezone(timezone):%Y-%m-%d %H:%M}, so a batch "
                "may have run with a future batch_date. The schedule continues from the current "
                "time.",
                "Check its last run with: orchestrator schedules",
                SCHEDULES_PAGE,
            )
            raise_alert(connection, project, alert, now)
            log.warning("%s. %s", alert.title, alert.cause)


def _format_submitter(schedule_name: str) -> str:
    return f"schedule {schedule_name}"


def _is_run_delayed_by(batch: Batch, name: str, schedule: Schedule, due_at: datetime) -> bool:
    """Return whether the run of `schedule` at `due_at` must wait for `batch` to end.

    Only a running `batch` can delay the run. A backfill batch does, because a backfill lets due
    schedules fire between its batches. Another schedule's batch does if it started at or after
    `due_at`, or if it is partial and `schedule` has no selection. Otherwise the other schedule
    could cause every run of `schedule` to be skipped.
    """
    if batch.end is not None:
        return False
    if batch.origin == BatchOrigin.SCHEDULE and batch.submitted_by != _format_submitter(name):
        return batch.start >= due_at or (
            batch.is_partial and not (schedule.select or schedule.exclude)
        )
    return batch.origin == BatchOrigin.BACKFILL


def _find_equivalent_manual_batch(
    connection: Connection, schedule: Schedule, due_at: datetime, batch_date: date
) -> Batch | None:
    """Return a full manual batch for `batch_date` that started at or after `due_at`, or None.

    After downtime, a catch-up run would repeat the load of such a batch.
    """
    if schedule.select or schedule.exclude or schedule.parameters:
        return None
    group = normalize_name(schedule.group)
    for batch in batches.list_batches_started_since(connection, group, due_at):
        if batch.origin == BatchOrigin.MANUAL and not batch.is_partial:
            parameters = batches.load_context(connection, batch.id).parameters
            if parameters.request_key == ({}, {}, str(batch_date)):
                return batch
    return None
