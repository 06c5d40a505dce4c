"""What needs attention in each group: its failures, its late work, and when its batch will end."""

from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.job import BatchJob
from orchestrator.model.names import normalize_name
from orchestrator.model.status import IN_FLIGHT_STATUSES, BatchStatus, ProcessStatus
from orchestrator.operations.batches.jobs import compute_deadlines
from orchestrator.operations.reports.batch_list import (
    BatchHeader,
    GroupOverview,
    list_group_overviews,
    load_batch_header,
)
from orchestrator.operations.reports.batch_status import FailedJob, list_failed_jobs
from orchestrator.operations.reports.forecast import Forecast, compute_forecast
from orchestrator.operations.reports.schedules import SchedulePreview, list_schedules
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.state.freshness import FreshnessEvaluator, ResourceFreshness
from orchestrator.state.snapshot import load_snapshot
from orchestrator.store import batch_jobs, batches, services
from orchestrator.store.queries.executions import load_executions
from orchestrator.store.queries.idle_time import load_idle_seconds
from orchestrator.store.store import Store

#: The outcomes of a due time that should have started a batch, and did not.
_FAILED_SCHEDULE_OUTCOMES = ("Missed", "Refused")
_UPCOMING_STATUSES = (ProcessStatus.NOT_READY, ProcessStatus.READY, *IN_FLIGHT_STATUSES)


class LateProcess(NamedTuple):
    """A process that has missed its deadline, or is expected to."""

    name: str
    owner: str | None
    due_at: datetime
    #: When it ended, or else when it is expected to. None if that is unknown.
    end: datetime | None
    is_done: bool


class GroupReport(NamedTuple):
    overview: GroupOverview
    #: The schedules whose last due time started no batch.
    failed_schedules: list[SchedulePreview]
    #: The group has a schedule, but no coordinator service is running to fire it.
    has_unserved_schedule: bool
    #: The time that each recent batch waited for its restarts, by batch id.
    idle_seconds: Mapping[int, float]
    #: The remaining fields describe `overview.representative_batch`, if there is one.
    header: BatchHeader | None = None
    failures: Sequence[FailedJob] = ()
    forecast: Forecast | None = None
    late_processes: Sequence[LateProcess] = ()
    #: The processes that a coordinator is running, or has yet to start.
    upcoming_ids: Set[int] = frozenset()

    @property
    def needs_attention(self) -> bool:
        header = self.header
        return bool(
            self.failed_schedules
            or self.has_unserved_schedule
            or self.failures
            or self.late_processes
            or (header and header.display_status not in (BatchStatus.RUNNING, BatchStatus.DONE))
            or (self.forecast and self.forecast.overdue_seconds)
        )


def list_group_reports(project: Project, store: Store) -> list[GroupReport]:
    """Return a report for each group, with those that need attention first."""
    failed_schedules = [
        preview
        for preview in list_schedules(project, store, 0, None)
        if preview.schedule.enabled
        and preview.last_run
        and preview.last_run.outcome in _FAILED_SCHEDULE_OUTCOMES
    ]
    overviews = list_group_overviews(project, store)
    restarted_ids = [b.id for o in overviews for b in o.recent_batches if b.run_count > 1]
    with store.connect() as connection:
        idle_seconds = load_idle_seconds(connection, restarted_ids)
        has_service = services.has_live_coordinator(connection, project.lease_seconds)
    reports = []
    for overview in overviews:
        schedules = [
            p for p in failed_schedules if normalize_name(p.schedule.group) == overview.name
        ]
        is_unserved = bool(overview.next_due_at) and not has_service
        report = GroupReport(overview, schedules, is_unserved, idle_seconds)
        if batch := overview.representative_batch:
            header = load_batch_header(store, batch.id)
            with store.connect() as connection:
                report = _add_batch_fields(connection, project, report, header)
        reports.append(report)
    return sorted(reports, key=lambda group_report: not group_report.needs_attention)


def list_unattended_stale_resources(
    project: Project, store: Store, reports: Sequence[GroupReport]
) -> list[ResourceFreshness]:
    """Return the stale resources, except those that only await a first run or a running batch."""
    upcoming_ids = set[int]().union(*(report.upcoming_ids for report in reports))
    with store.connect() as connection:
        evaluator = FreshnessEvaluator(connection, project)
    return evaluator.list_unattended_resources(upcoming_ids)


def _add_batch_fields(
    connection: Connection, project: Project, report: GroupReport, header: BatchHeader
) -> GroupReport:
    batch, now = header.batch, header.now
    if batch.status is BatchStatus.DONE:
        jobs = batch_jobs.load_jobs(connection, batch.id)
    elif batch.status is BatchStatus.RUNNING and header.lease.leader and not batch.stop_status:
        snapshot = load_snapshot(connection, project, batch, header.lease)
        jobs = snapshot.batches[batch.id].process_jobs
        failures = list_failed_jobs(connection, snapshot.batches[batch.id], now)
        report = report._replace(
            failures=failures,
            forecast=compute_forecast(connection, snapshot, now),
            upcoming_ids={
                job.process_id
                for job in jobs
                if job.state.status in _UPCOMING_STATUSES and not job.is_skipped
            },
        )
    else:
        active_batch = ActiveBatch.load(connection, batch)
        jobs = active_batch.process_jobs
        report = report._replace(failures=list_failed_jobs(connection, active_batch, now))
    late_processes = _find_late_processes(connection, project, header, jobs, report.forecast)
    return report._replace(header=header, late_processes=list(late_processes))


def _find_late_processes(
    connection: Connection,
    project: Project,
    header: BatchHeader,
    jobs: Sequence[BatchJob],
    forecast: Forecast | None,
) -> Iterator[LateProcess]:
    due_times = compute_deadlines(project, jobs, batches.load_context(connection, header.batch.id))
    due_jobs = [job for job in jobs if job.process_id in due_times]
    end_times = _load_end_times(connection, due_jobs)
    for job in due_jobs:
        due_at, is_done = due_times[job.process_id], job.state.status is ProcessStatus.DONE
        expected_end = forecast and forecast.get_process_end(job.name)
        end = end_times.get(job.process_id) if is_done else expected_end
        if (end or header.now) > due_at:
            yield LateProcess(job.name, job.definition.owner, due_at, end, is_done)


def _load_end_times(connection: Connection, jobs: Sequence[BatchJob]) -> dict[int, datetime]:
    """Return the end time of each Done job in `jobs`, or of its last target, by process id."""
    process_ids = {
        other.state.execution_id: job.process_id
        for job in jobs
        for other in job.jobs
        if job.state.status is ProcessStatus.DONE and other.state.execution_id
    }
    end_times: dict[int, datetime] = {}
    for execution in load_executions(connection, list(process_ids)):
        if end := execution.end:
            process_id = process_ids[execution.id]
            end_times[process_id] = max(end, end_times.get(process_id, end))
    return end_times
