"""Raises alerts when a process is forecast to miss its deadline, and when it has missed it."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, tzinfo

from sqlalchemy import Connection

from orchestrator.alerts.messages import (
    describe_batch,
    format_owners,
    format_restart_command,
    get_error_headline,
    raise_alert,
)
from orchestrator.alerts.pages import format_process_path
from orchestrator.config.project import Project
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.model.status import BatchStatus, ProcessStatus
from orchestrator.operations.reports.batch_status import (
    BatchReport,
    build_batch_report,
    load_report_jobs,
)
from orchestrator.operations.reports.earlier_failures import find_failures_before_restart
from orchestrator.services.throttle import CpuThrottle
from orchestrator.store import alerts, batches, deadlines
from orchestrator.store.alerts import Alert
from orchestrator.store.deadlines import Deadline
from orchestrator.store.queries.executions import Execution
from orchestrator.store.store import Store

_FORECAST_INTERVAL_SECONDS = 2


class DeadlineMonitor:
    """Checks the pending deadlines, and raises alerts for forecast and actual misses.

    Ended batches are checked too, because a failure often causes a missed deadline.
    """

    def __init__(self, settings: SettingsReloader, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._throttle = CpuThrottle(_FORECAST_INTERVAL_SECONDS)

    def run_once(self) -> None:
        project = self._settings.current
        with self._store.connect() as connection:
            pending_deadlines = deadlines.list_pending_deadlines(connection)
            if not pending_deadlines:
                return
            now = self._store.clock.read_time(connection)
        expired_deadlines = [deadline for deadline in pending_deadlines if deadline.due_at <= now]
        self._report_missed_deadlines(project, expired_deadlines, now)
        if self._throttle.is_due:
            with self._throttle.measure_run():
                upcoming_deadlines = [d for d in pending_deadlines if d.due_at > now]
                self._check_forecasts(project, upcoming_deadlines, now)

    def _report_missed_deadlines(
        self, project: Project, expired_deadlines: Sequence[Deadline], now: datetime
    ) -> None:
        """Raise an alert for each missed deadline, and delete all `expired_deadlines`."""
        for batch_id in {deadline.batch_id for deadline in expired_deadlines}:
            report = build_batch_report(project, self._store, batch_id)
            batch_deadlines = [d for d in expired_deadlines if d.batch_id == batch_id]
            with self._store.connect() as connection:
                owners = _load_owners(connection, report)
                failures = find_failures_before_restart(connection, report.batch, batch_deadlines)
            with self._store.write_transaction() as (connection, _):
                for alert in _build_missed_deadline_alerts(
                    report, batch_deadlines, owners, failures, project.tzinfo
                ):
                    raise_alert(connection, project, alert, now)
                deadlines.delete_deadlines(connection, batch_id, now)

    def _check_forecasts(
        self, project: Project, upcoming_deadlines: Sequence[Deadline], now: datetime
    ) -> None:
        with self._store.connect() as connection:
            running_ids = {batch.id for batch in batches.list_running_batches(connection)}
        for batch_id in running_ids & {deadline.batch_id for deadline in upcoming_deadlines}:
            report = build_batch_report(project, self._store, batch_id)
            batch_deadlines = [
                deadline for deadline in upcoming_deadlines if deadline.batch_id == batch_id
            ]
            with self._store.connect() as connection:
                owners = _load_owners(connection, report)
                late_alerts = _build_forecast_miss_alerts(
                    report, batch_deadlines, owners, project.tzinfo
                )
                new_alerts = [
                    alert for alert in late_alerts if not alerts.has_alert(connection, alert.key)
                ]
            if new_alerts:
                with self._store.write_transaction() as (connection, _):
                    for alert in new_alerts:
                        raise_alert(connection, project, alert, now)


def _load_owners(connection: Connection, report: BatchReport) -> dict[int, str | None]:
    """Return the owner of each process of the batch, by process id."""
    jobs = load_report_jobs(connection, report)
    return {job.process_id: job.definition.owner for job in jobs}


def _build_forecast_miss_alerts(
    report: BatchReport,
    upcoming_deadlines: Sequence[Deadline],
    owners: Mapping[int, str | None],
    timezone: tzinfo,
) -> Iterator[Alert]:
    batch, names = report.batch, {state.id: state.name for state in report.processes}
    forecast_times = report.forecast.processes if report.forecast else {}
    for _, process_id, due_at in upcoming_deadlines:
        name = names.get(process_id, "")
        if name in forecast_times and (end := forecast_times[name][1]) > due_at:
            cause = f"The process is expected to end at {end.astimezone(timezone):%H:%M:%S}."
            if waiting_for := report.waiting_for.get(process_id):
                cause += f" It waits for {waiting_for}."
            time_of_day = f"{due_at.astimezone(timezone):%H:%M}"
            title = (
                f"{name} is forecast to miss its deadline of {time_of_day} "
                f"in {describe_batch(batch)}{format_owners([owners.get(process_id)])}"
            )
            hint = f"Check the batch with: orchestrator status --batch {batch.id}"
            page_path = format_process_path(name, batch.id)
            yield Alert(f"late {batch.id} {process_id}", batch.id, title, cause, hint, page_path)


def _build_missed_deadline_alerts(
    report: BatchReport,
    expired_deadlines: Sequence[Deadline],
    owners: Mapping[int, str | None],
    earlier_failures: Mapping[int, Execution],
    timezone: tzinfo,
) -> Iterator[Alert]:
    batch, states = report.batch, {state.id: state for state in report.processes}
    hint = f"Resume the batch with: {format_restart_command(batch)}"
    if batch.status in (BatchStatus.RUNNING, BatchStatus.DONE):
        hint = f"Check the batch with: orchestrator status --batch {batch.id}"
    for _, process_id, due_at in expired_deadlines:
        state = states.get(process_id)
        if state is None or (
            state.status is ProcessStatus.DONE and (state.end or due_at) <= due_at
        ):
            continue
        if waiting_for := report.waiting_for.get(process_id):
            cause = f"The process waits for {waiting_for}."
        elif state.status is ProcessStatus.DONE and state.end:
            cause = f"The process ended at {state.end.astimezone(timezone):%H:%M:%S}."
        else:
            headline = get_error_headline(state.error or "")
            cause = f"The process is {state.status}. {headline}".strip()
        if failure := earlier_failures.get(process_id):
            cause += (
                f"\nThe batch was restarted at {batch.run_start.astimezone(timezone):%H:%M:%S}, "
                f"after {failure.label} ended {failure.status}. "
                f"{get_error_headline(failure.error or '')}"
            ).rstrip()
        title = (
            f"{state.name} missed its deadline of {due_at.astimezone(timezone):%H:%M} in "
            f"{describe_batch(batch)}{format_owners([owners.get(process_id)])}"
        )
        page_path = format_process_path(state.name, batch.id)
        yield Alert(f"missed {batch.id} {process_id}", batch.id, title, cause, hint, page_path)
