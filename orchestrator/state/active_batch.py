"""A batch's in-memory state, and the store writes from which that state can be rebuilt."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

from orchestrator.alerts import messages
from orchestrator.graph.dag import Graph
from orchestrator.graph.output_tables import MaintenancePlanner
from orchestrator.model.batch import BatchContext
from orchestrator.model.execution import PollResult, TargetList
from orchestrator.model.execution_log import Event
from orchestrator.model.job import BatchJob, JobState, flatten_jobs
from orchestrator.model.status import (
    BatchStatus,
    ExecutionStatus,
    ProcessStatus,
    has_ended,
    is_claimed,
)
from orchestrator.model.targets import Target
from orchestrator.scheduling import recovery
from orchestrator.scheduling.batch_state import BatchState
from orchestrator.scheduling.dispatcher import Dispatcher
from orchestrator.scheduling.durations import get_expected_seconds
from orchestrator.scheduling.recovery import TickTimeContext
from orchestrator.state.batch_graph import load_batch_graph
from orchestrator.state.skip_specs import SkipSpecBuilder
from orchestrator.state.write_recorder import WriteRecorder
from orchestrator.store import batch_jobs, execution_log, executions, watermarks
from orchestrator.store.alerts import Alert
from orchestrator.store.batches import Batch
from orchestrator.store.executions import ExecutionProgress
from orchestrator.store.queries import durations as duration_queries

#: Scanning this many rows on the server costs about as much as sending the server one process id.
_ROWS_SCANNED_PER_UPDATE = 30


class ActiveBatch:
    """The jobs and state machine of one batch.

    Its methods may write only under the store's write lock. Discard it if that transaction fails.
    """

    def __init__(
        self, batch: Batch, process_jobs: list[BatchJob], graph: Graph, context: BatchContext
    ) -> None:
        self.batch = batch
        self.process_jobs = process_jobs
        self.context = context
        self.kinds = {job.definition.kind for job in process_jobs if not job.is_skipped}
        self.maintenance_planner = MaintenancePlanner(graph)
        self._write_recorder = WriteRecorder(batch.id, process_jobs, graph, context.environment)
        self._skip_specs = SkipSpecBuilder(batch.id, context) if context.skips_unchanged else None
        #: The processes and their targets, by their indexes in `state`.
        self.jobs = jobs = flatten_jobs(process_jobs)
        self.state = BatchState(
            graph,
            [
                0.0 if job.is_skipped else get_expected_seconds(job.definition, job.average_seconds)
                for job in process_jobs
            ],
            [job.state.status for job in jobs],
            self.list_skipped_jobs(),
            {
                index: job.state.not_before.timestamp()
                for index, job in enumerate(jobs)
                if job.state.not_before
            },
            [process for process, job in enumerate(process_jobs) for _ in job.targets],
        )
        #: The alerts that the leader must raise in the same transaction.
        self.alerts: list[Alert] = []
        #: None means all processes, since an earlier leader may have left any of them unsynced.
        self._unsynced_process_ids: set[int] | None = None
        #: The index of the job of each open execution.
        self.job_by_execution_id = {
            execution_id: index
            for index in sorted(self.state.in_flight)
            if (execution_id := jobs[index].state.execution_id)
        }

    @classmethod
    def load(cls, connection: Connection, batch: Batch) -> ActiveBatch:
        return cls(batch, *load_batch_graph(connection, batch.id))

    @property
    def final_status(self) -> BatchStatus:
        """The status with which the batch ends, once `state.is_finished`."""
        if self.state.is_complete:
            return BatchStatus.DONE
        return self.batch.stop_status or BatchStatus.ERRORED

    def list_skipped_jobs(self) -> list[int]:
        return [index for index, job in enumerate(self.jobs) if job.is_skipped]

    def apply_update(
        self, connection: Connection, progress: ExecutionProgress, clock: TickTimeContext
    ) -> None:
        """Apply the status or result of an open execution to its job."""
        if not is_claimed(progress.status):
            return
        index = self.job_by_execution_id[progress.execution_id]
        self.state.mark_started(index)
        if self._skip_specs and has_ended(progress.status) and not progress.result:
            has_run = progress.saved_seconds is None
            self._skip_specs.apply_end(self.jobs[index], progress.run_record, has_run=has_run)
        if progress.result:
            executions.delete_execution(connection, progress.execution_id)
            self._discard_execution(progress.execution_id)
            match progress.result:
                case PollResult():
                    self._schedule_poll(connection, index, progress.result, clock.now)
                case TargetList():
                    self._add_targets(connection, index, progress.result.targets)
        elif progress.status in (ExecutionStatus.DONE, ExecutionStatus.SKIPPED):
            self._write_recorder.add_success(connection, self.jobs[index], progress, clock.now)
            self._apply_success(connection, index, progress)
        elif has_ended(progress.status):
            self._apply_failure(connection, index, progress, clock)

    def reset_jobs(self, job_indexes: Sequence[int], *, keep_in_doubt: bool) -> list[BatchJob]:
        """Reset the jobs at `job_indexes` in memory, so that they run again.

        Return the jobs whose retry state must be saved. With `keep_in_doubt`, each job
        retains its `in_doubt_execution`.
        """
        reset = []
        for job in map(self.jobs.__getitem__, job_indexes):
            state = job.state
            if (
                state.retry_count
                or state.not_before
                or state.in_doubt_execution
                or state.poll_state
            ):
                state.retry_count, state.not_before, state.poll_state = 0, None, None
                state.in_doubt_execution = state.in_doubt_execution if keep_in_doubt else None
                reset.append(job)
        self.state.reset_jobs(job_indexes, self.list_skipped_jobs())
        return reset

    def withdraw_reservation(self, connection: Connection, execution_id: int) -> None:
        """Delete the reservation `execution_id` and requeue its job, unless it is claimed."""
        if executions.withdraw_reservation(connection, execution_id):
            self.state.withdraw_job(self._discard_execution(execution_id))

    def stop_jobs(self, connection: Connection) -> None:
        self.state.stop_jobs()
        for execution_id in list(self.job_by_execution_id):
            self.withdraw_reservation(connection, execution_id)
        executions.request_stop(connection, list(self.job_by_execution_id))

    def open_executions(
        self, connection: Connection, choices: Sequence[tuple[int, int | None]], now: datetime
    ) -> list[int]:
        """Insert an execution for each (job index, handler id) in `choices`, and return the ids."""
        rows = [(self.jobs[index], handler_id) for index, handler_id in choices]
        for index, _ in choices if self._skip_specs else ():
            self._set_skip_spec(connection, index, now)
        execution_ids = executions.reserve_executions(connection, self.batch.id, rows, now)
        for (index, handler_id), execution_id in zip(choices, execution_ids, strict=True):
            self.jobs[index].state.execution_id = execution_id
            self.job_by_execution_id[execution_id] = index
            if handler_id is not None:
                self.state.mark_started(index)
        return execution_ids

    def save_changes(self, connection: Connection, now: datetime) -> None:
        """Write the statuses that have changed in `state`, and the new resource writes."""
        self._write_recorder.save_writes(connection)
        changed_indexes, skipped_indexes = self.state.pop_changes()
        if skipped_indexes:
            self._record_skipped_jobs(connection, skipped_indexes, now)
        changed_jobs = [self.jobs[index] for index in changed_indexes]
        for index, job in zip(changed_indexes, changed_jobs, strict=True):
            status = self.state.statuses[index]
            if status is ProcessStatus.READY and job.pending_conditions:
                status = ProcessStatus.NOT_READY
            job.state.status = status
            if status in (ProcessStatus.NOT_READY, ProcessStatus.BLOCKED):
                job.state.execution_id = None
        for job in changed_jobs:
            if job.targets and not job.is_skipped:
                job.state.execution_id = _get_representative_execution_id(job)
        batch_jobs.save_statuses(connection, self.batch.id, changed_jobs)
        if self._unsynced_process_ids is not None:
            self._unsynced_process_ids.update(job.process_id for job in changed_jobs)

    def sync_process_statuses(self, connection: Connection, now: datetime) -> None:
        """Copy the changed process statuses to the Process table.

        Calling this in every tick would double the number of writes.
        """
        process_ids = self._unsynced_process_ids
        if process_ids and len(process_ids) * _ROWS_SCANNED_PER_UPDATE > len(self.process_jobs):
            process_ids = None
        batch_jobs.sync_process_statuses(connection, self.batch.id, now, process_ids)
        self._unsynced_process_ids = set()

    def _set_skip_spec(self, connection: Connection, index: int, now: datetime) -> None:
        assert self._skip_specs
        job, process_job = self.jobs[index], self.process_jobs[self.state.process_by_job[index]]
        job.skip_spec = self._skip_specs.build_spec(connection, job, len(process_job.targets), now)

    def _apply_success(
        self, connection: Connection, index: int, progress: ExecutionProgress
    ) -> None:
        job = self.jobs[index]
        self._close_execution(progress.execution_id)
        self.state.mark_ended(index, ProcessStatus.DONE)
        if job.definition.output_table:
            batch_jobs.save_states(connection, self.batch.id, [job])
        if progress.watermark is not None and not self.context.is_backfill:
            target_name = job.target and job.target.name
            watermarks.set_watermark(connection, job.process_id, target_name, progress.watermark)

    def _apply_failure(
        self,
        connection: Connection,
        index: int,
        progress: ExecutionProgress,
        clock: TickTimeContext,
    ) -> None:
        job, execution_id = self.jobs[index], progress.execution_id
        attempt = executions.load_failed_attempt(connection, execution_id)
        failed = recovery.FailedExecution(
            execution_id, attempt, progress.last_heartbeat_at, progress.watermark
        )
        action = recovery.decide_failure_action(
            failed, job, self.context.retry, clock, is_stop_requested=bool(self.batch.stop_status)
        )
        if isinstance(action, recovery.AwaitTermination):
            return
        self._close_execution(execution_id)
        self._write_recorder.add_failure(connection, job, progress, attempt.effect, clock.now)
        if action.note:
            message = f"{attempt.error}\n{action.note}".strip()
            executions.set_error_message(connection, execution_id, message)
        recovery.apply_failure_action(job, attempt, action)
        if isinstance(action, recovery.FailJob):
            self.state.mark_ended(index, action.status)
            if action.status is ProcessStatus.ERRORED:
                self.alerts.append(
                    messages.build_failure_alert(
                        self.batch, job, execution_id, attempt, self.context
                    )
                )
        else:
            self.state.schedule_retry(index, action.not_before.timestamp())
        batch_jobs.save_states(connection, self.batch.id, [job])

    def _close_execution(self, execution_id: int) -> None:
        job = self.jobs[self.job_by_execution_id.pop(execution_id)]
        if job.definition.output_table:
            job.state.earlier_execution_ids = (*job.state.earlier_execution_ids, execution_id)

    def _discard_execution(self, execution_id: int) -> int:
        """Detach a deleted execution from its job, and return the index of that job."""
        index = self.job_by_execution_id.pop(execution_id)
        self.jobs[index].state.execution_id = None
        return index

    def _schedule_poll(
        self, connection: Connection, index: int, result: PollResult, now: datetime
    ) -> None:
        job = self.jobs[index]
        job.state.poll_state = result.poll_state
        job.state.not_before = now + timedelta(seconds=result.delay_seconds)
        self.state.schedule_retry(index, job.state.not_before.timestamp())
        batch_jobs.save_states(connection, self.batch.id, [job])

    def _add_targets(self, connection: Connection, index: int, targets: Sequence[Target]) -> None:
        job = self.jobs[index]
        if job.state.poll_state:
            job.state.poll_state = None
            batch_jobs.save_states(connection, self.batch.id, [job])
        target_watermarks = (
            {}
            if self.context.is_backfill
            else watermarks.load_target_watermarks(connection, job.process_id)
        )
        seconds = duration_queries.load_target_durations(connection, job.process_id, len(targets))
        job.set_targets(
            (
                target,
                seconds.get(target.name),
                JobState(
                    watermark=target_watermarks.get(target.name),
                    earlier_execution_ids=job.state.earlier_execution_ids,
                ),
            )
            # The slowest target starts first, so that it does not run alone at the end.
            for target in sorted(targets, key=lambda target: -seconds.get(target.name, 0))
        )
        batch_jobs.add_targets(connection, self.batch.id, job.targets)
        self.jobs += job.targets
        self.state.add_targets(index, len(targets))

    def _record_skipped_jobs(
        self, connection: Connection, indexes: Sequence[int], now: datetime
    ) -> None:
        jobs = [job for job in map(self.jobs.__getitem__, indexes) if job.is_selected]
        execution_ids = executions.add_skipped_executions(connection, self.batch.id, jobs, now)
        for job, execution_id in zip(jobs, execution_ids, strict=True):
            job.state.execution_id = execution_id
            if job.state.skip_note:
                event = Event(now, job.state.skip_note, is_warning=True)
                execution_log.add_events(connection, self.batch.id, execution_id, [event])


def build_dispatcher(running: Collection[ActiveBatch]) -> Dispatcher:
    return Dispatcher(
        {active.batch.id: active.state for active in running}, get_pool_sizes(running)
    )


def get_pool_sizes(running: Collection[ActiveBatch]) -> dict[str, int]:
    """Return the size of each pool, by name.

    If the `running` batches disagree, the size from the last batch to start or restart applies.
    """
    pools: dict[str, int] = {}
    for active in sorted(running, key=lambda active: active.batch.run_start):
        pools.update(active.context.pools)
    return pools


def _get_representative_execution_id(job: BatchJob) -> int | None:
    """Return the id of the execution that represents the targets of `job`, or None.

    This is the latest execution of an Errored target, or else the latest execution of any target.
    """
    states = [target.state for target in job.targets]
    failed = [state for state in states if state.status is ProcessStatus.ERRORED]
    return max(
        (state.execution_id for state in failed or states if state.execution_id), default=None
    )
