"""The status of one batch, and its executions, events and logs."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.execution_log import describe_transfer_progress
from orchestrator.model.job import BatchJob
from orchestrator.model.status import FAILED_STATUSES, BatchStatus, ProcessStatus
from orchestrator.operations.batches.unknown_outcomes import (
    find_possibly_running_jobs,
    find_unknown_outcome_jobs,
    load_outcomes,
)
from orchestrator.operations.lookup import (
    BatchSelector,
    find_batch,
    find_process_state,
    find_target,
    require_batch,
    select_representative_batch,
)
from orchestrator.operations.reports.forecast import Forecast, compute_forecast
from orchestrator.scheduling.wait_reasons import (
    compute_wait_reasons,
    describe_wait_reason,
    find_blocked_processes,
)
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.state.snapshot import BatchSnapshot, load_snapshot
from orchestrator.store import batch_jobs, batches, lease, processes
from orchestrator.store.batches import Batch
from orchestrator.store.queries import batches as batch_queries
from orchestrator.store.queries import executions as execution_queries
from orchestrator.store.queries.executions import Execution, ProcessState, RecordedEvent
from orchestrator.store.queries.run_records import sum_saved_time
from orchestrator.store.store import Store

_MAX_WARNING_COUNT = 10
_LATER_RUN_MESSAGE = (
    "Batch {} has run it since, with another batch_date or --param, or before its inputs were "
    "ready. If that run loaded this batch's rows, skip the process."
)


class FailedJob(NamedTuple):
    """A process or target that failed, or that needs the user's decision."""

    process: str
    target: str | None
    #: The end status of its last execution.
    status: str
    error: str | None
    blocked_processes: list[str]
    #: The execution may have taken effect, so `restart` does not repeat it.
    is_outcome_unknown: bool
    #: The handler on whose host the lost execution may still be running.
    orphan_handler: str | None
    owner: str | None = None


class BatchReport(NamedTuple):
    batch: Batch
    processes: list[ProcessState]
    #: The wait reason of each waiting process, by process id.
    waiting_for: dict[int, str]
    failures: list[FailedJob]
    #: The current leader. None if there is none, or if the batch is not running.
    coordinator: str | None
    #: The project has other groups, so a command for this batch needs `--group`.
    requires_group_option: bool
    #: None unless the batch is running.
    forecast: Forecast | None = None
    #: By execution id, the errors of executions that succeeded despite them.
    tolerated_errors: Mapping[int, Sequence[str]] = {}
    #: At most `_MAX_WARNING_COUNT`, newest first.
    warnings: Sequence[RecordedEvent] = ()
    warning_count: int = 0
    #: The id of the batch that `restart` would choose, if that is another batch.
    other_unfinished_id: int | None = None
    #: The executions that were skipped as unchanged, and the duration of their last runs.
    unchanged_count: int = 0
    saved_seconds: float = 0
    #: The job of each process. Empty if the batch is Done.
    jobs: Sequence[BatchJob] = ()

    @property
    def overdue_seconds(self) -> Mapping[str, float]:
        return self.forecast.overdue_seconds if self.forecast else {}

    def get_tolerated_errors(self, process: ProcessState) -> Sequence[str]:
        return self.tolerated_errors.get(process.execution_id or 0, [])

    def get_expected_end(self, process_name: str) -> datetime | None:
        return self.forecast and self.forecast.get_process_end(process_name)


def find_batch_report(
    project: Project, store: Store, selector: BatchSelector
) -> BatchReport | None:
    """Return the report of the selected batch, or None if no batch has run yet."""
    with store.connect() as connection:
        batch = find_batch(connection, select_representative_batch(connection, selector))
    return batch and build_batch_report(project, store, batch.id)


def build_batch_report(project: Project, store: Store, batch_id: int) -> BatchReport:
    with store.connect() as connection:
        batch = require_batch(connection, BatchSelector(batch_id=batch_id))
        states = execution_queries.list_process_states(connection, batch.id)
        current_lease = lease.read_lease(connection)
        leader = current_lease.leader if batch.status is BatchStatus.RUNNING else None
        unchanged_count, saved_seconds = sum_saved_time(connection, batch.id)
        report = BatchReport(
            batch,
            states,
            waiting_for={},
            failures=[],
            coordinator=leader,
            requires_group_option=processes.list_groups(connection) not in ([], [batch.group]),
            tolerated_errors=execution_queries.load_tolerated_errors(connection, batch.id),
            warnings=execution_queries.list_events(
                connection,
                batch.id,
                only_warnings=True,
                newest_first=True,
                limit=_MAX_WARNING_COUNT,
            ),
            warning_count=batch_queries.count_warnings(connection, batch.id),
            other_unfinished_id=_find_other_unfinished_batch_id(connection, batch),
            unchanged_count=unchanged_count,
            saved_seconds=saved_seconds,
        )
        if batch.status is BatchStatus.DONE:
            return report
        now = current_lease.now
        snapshot = load_snapshot(connection, project, batch, current_lease)
        report = report._replace(
            waiting_for=_describe_waits(snapshot, batch.id),
            jobs=snapshot.batches[batch.id].process_jobs,
            failures=list_failed_jobs(connection, snapshot.batches[batch.id], now),
        )
        if leader and not batch.stop_status:
            return report._replace(forecast=compute_forecast(connection, snapshot, now))
    return report


def load_report_jobs(connection: Connection, report: BatchReport) -> Sequence[BatchJob]:
    """Return the process jobs of the report's batch. Query the store only if `report` has none."""
    return report.jobs or batch_jobs.load_jobs(connection, report.batch.id)


def list_executions(store: Store, selector: BatchSelector) -> list[Execution]:
    with store.connect() as connection:
        batch = find_batch(connection, selector)
        return execution_queries.list_executions(connection, batch.id) if batch else []


def list_events(store: Store, selector: BatchSelector) -> list[RecordedEvent]:
    with store.connect() as connection:
        batch = find_batch(connection, selector)
        return execution_queries.list_events(connection, batch.id) if batch else []


def list_process_logs(
    store: Store, selector: BatchSelector, process_name: str, target: str | None = None
) -> list[tuple[Execution, str]]:
    """Return (execution, output) for each execution of `process_name` in the batch.

    `selector` selects the batch. With `target`, only that target's executions are listed.
    """
    with store.connect() as connection:
        batch = require_batch(connection, selector)
        state = find_process_state(connection, batch.id, process_name)
        executions = execution_queries.list_executions(connection, batch.id, process_id=state.id)
        if target is not None:
            target_names = [target_state.name for target_state in state.targets]
            target = find_target(target_names, target, state.name)
            executions = [execution for execution in executions if execution.target == target]
        return attach_outputs(connection, executions)


def attach_outputs(
    connection: Connection, executions: Sequence[Execution]
) -> list[tuple[Execution, str]]:
    """Return each of `executions` with its output text."""
    outputs = execution_queries.load_outputs(connection, [execution.id for execution in executions])
    return [(execution, outputs.get(execution.id, "")) for execution in executions]


def _find_other_unfinished_batch_id(connection: Connection, batch: Batch) -> int | None:
    current_batches = batches.list_current_batches(connection, batch.group)
    first_unfinished = next((other for other in current_batches if other.is_unfinished), batch)
    return None if first_unfinished.id == batch.id else first_unfinished.id


def _describe_waits(snapshot: BatchSnapshot, batch_id: int) -> dict[int, str]:
    """Return the wait reason of each waiting process, by process id."""
    active_batch = snapshot.batches[batch_id]
    graph, statuses = active_batch.state.graph, active_batch.state.statuses
    return {
        active_batch.process_jobs[process_index].process_id: description
        for process_index, reason in compute_wait_reasons(snapshot.wait_context).items()
        if (description := describe_wait_reason(reason, graph, statuses))
    }


def list_failed_jobs(
    connection: Connection, active_batch: ActiveBatch, now: datetime
) -> list[FailedJob]:
    """Return the failed jobs. A failed target is listed even while other targets are running."""
    jobs, batch_state = active_batch.jobs, active_batch.state
    blocked_by_process = find_blocked_processes(batch_state.graph, batch_state.statuses)
    outcomes = load_outcomes(connection, jobs)
    unknown_outcome_jobs = find_unknown_outcome_jobs(outcomes, jobs, active_batch.context)
    orphan_handlers = find_possibly_running_jobs(outcomes, jobs, now)
    failed_states = (job.state for job in jobs if job.state.status in FAILED_STATUSES)
    execution_ids = [state.execution_id for state in failed_states if state.execution_id]
    executions = {e.id: e for e in execution_queries.load_executions(connection, execution_ids)}
    failed_jobs = []
    for job_index, job in enumerate(jobs):
        process_index = batch_state.process_by_job[job_index]
        target = job.target and job.target.name
        has_failed = batch_state.statuses[job_index] is ProcessStatus.ERRORED and not job.targets
        # A stopped job that `restart` will not repeat needs the same decision as a failed job.
        is_outcome_unknown = job_index in unknown_outcome_jobs
        if not (has_failed or is_outcome_unknown):
            continue
        if batch_state.statuses[process_index] is ProcessStatus.DONE:
            continue
        execution = executions.get(job.state.execution_id or 0)
        status, error = (
            (execution.status, execution.error) if execution else (job.state.status, None)
        )
        outcome = outcomes.get(job.state.execution_id or 0)
        if outcome and outcome.batch_id != active_batch.batch.id and not error:
            status, error = job.state.status, _LATER_RUN_MESSAGE.format(outcome.batch_id)
        failed_jobs.append(
            FailedJob(
                job.definition.name,
                target,
                status,
                error,
                [jobs[index].name for index in blocked_by_process.pop(process_index, ())],
                is_outcome_unknown,
                orphan_handlers.get(job_index),
                job.definition.owner,
            )
        )
    return failed_jobs


def describe_running_transfers(store: Store, states: Sequence[ProcessState]) -> dict[int, str]:
    """Return the progress of each of `states` that is transferring rows, by process id."""
    running = {
        state.execution_id: state.id
        for state in states
        if state.execution_id and state.status is ProcessStatus.RUNNING and not state.targets
    }
    with store.connect() as connection:
        return {
            running[execution.id]: text
            for execution in execution_queries.load_executions(connection, list(running))
            if (text := describe_transfer_progress(execution.properties))
        }
