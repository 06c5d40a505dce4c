"""Implements the tick of the leader, which is the coordinator that holds the lease."""

import logging
import time
from collections import defaultdict
from datetime import datetime, timedelta

from sqlalchemy import Connection

from orchestrator.alerts import messages
from orchestrator.alerts.messages import raise_alert
from orchestrator.config.secrets import SecretMasker
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.coordinator.clock_steps import clamp_job_delays
from orchestrator.coordinator.executors.base import Executor, Reservation
from orchestrator.coordinator.pending_logs import apply_pending_logs
from orchestrator.coordinator.unserved_queues import UnservedQueueMonitor
from orchestrator.databases import get_database
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.properties import Properties
from orchestrator.model.status import BatchStatus, ExecutionStatus
from orchestrator.scheduling import recovery
from orchestrator.scheduling.dispatcher import Dispatcher
from orchestrator.scheduling.recovery import TickTimeContext
from orchestrator.state.active_batch import ActiveBatch, build_dispatcher
from orchestrator.state.averages import AverageUpdateQueue
from orchestrator.state.worker_slots import WorkerSlots
from orchestrator.store import (
    batches,
    compiled_statements,
    executions,
    follow_ons,
    lost_executions,
    properties,
    resource_writes,
)
from orchestrator.store.batches import Batch
from orchestrator.store.clock import get_store_time
from orchestrator.store.executions import ExecutionProgress
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

#: For changes that send no wake-up: commands, properties, workers and expired heartbeats.
POLL_INTERVAL_SECONDS = 0.25


class Leader:
    """Holds the running batches in memory. Replace it if a transaction fails."""

    def __init__(
        self,
        settings: SettingsReloader,
        executor: Executor,
        pending_averages: AverageUpdateQueue,
    ) -> None:
        self._settings = settings
        self._project = project = settings.current
        self._executor = executor
        self._masker = SecretMasker(project)
        self._lease = timedelta(seconds=project.lease_seconds)
        self.batches: dict[int, ActiveBatch] = {}
        self.revision = -1
        self._next_poll_at = 0.0
        self._properties = Properties.from_stored_values({})
        self._property_error = ""
        self._dispatcher = Dispatcher({}, {})
        self._worker_slots = WorkerSlots({}, {})
        self._unassignable_execution_ids: set[int] = set()
        self._queue_monitor = UnservedQueueMonitor(project.lease_seconds)
        self._pending_averages = pending_averages

    def run_tick(
        self,
        connection: Connection,
        now: datetime,
        revision: int,
        *,
        may_start: bool,
        can_expire_heartbeats: bool,
    ) -> list[Reservation]:
        """Apply execution progress, and return the reservations to dispatch.

        If `may_start` is true, also reserve executions for the jobs that can start.
        """
        is_poll = revision != self.revision or time.monotonic() >= self._next_poll_at
        if is_poll:
            self._refresh_state(connection, now, may_start)
            self.revision = revision
            self._next_poll_at = time.monotonic() + POLL_INTERVAL_SECONDS
        clock = TickTimeContext(now, self._lease, can_expire_heartbeats)
        reservations = self._apply_progress(connection, clock, is_poll)
        if may_start:
            reservations += self._reserve_jobs(connection, now)
        batch_count = len(self.batches)
        self._save_batches(connection, now, is_poll)
        if len(self.batches) < batch_count:
            self._dispatcher = build_dispatcher(self.batches.values())
        elif self._executor.handlers_claim and not is_poll:
            # No work starts before its claim, whose commit flushes this transaction too.
            compiled_statements.defer_log_flush(connection)
        return reservations

    def update_average_durations(self, store: Store) -> None:
        """Update the average durations of ended batches. Call it after the tick has committed."""
        self._pending_averages.update_groups(store, self._properties, self._project.tzinfo)

    def _refresh_state(self, connection: Connection, now: datetime, may_start: bool) -> None:
        if (project := self._settings.current) is not self._project:
            self._project, self._masker = project, SecretMasker(project)
        self._refresh_properties(connection)
        self._apply_pending_logs(connection)
        self.batches = {
            batch.id: self._refresh_batch(connection, batch, now)
            for batch in batches.list_running_batches(connection)
        }
        states = {batch_id: active.state for batch_id, active in self.batches.items()}
        if self._dispatcher.states != states:
            self._dispatcher = build_dispatcher(self.batches.values())
        if self.batches and may_start:
            self._refresh_worker_slots(connection)

    def _refresh_batch(self, connection: Connection, batch: Batch, now: datetime) -> ActiveBatch:
        """Stop `batch` if it has timed out, and reload it if its row has changed."""
        timeout_minutes = self._properties.batch_timeout_minutes
        if not batch.stop_status and recovery.has_batch_timed_out(
            batch.run_start, timeout_minutes, now
        ):
            log.warning("Batch %d has reached BatchTimeout, and is being stopped.", batch.id)
            batch = batches.request_stop(connection, batch.id, BatchStatus.TIMED_OUT)
            jobs = ActiveBatch.load(connection, batch).jobs
            alert = messages.build_timeout_alert(batch, timeout_minutes, jobs)
            raise_alert(connection, self._project, alert, now)
        active = self.batches.get(batch.id)
        if active is None or active.batch != batch:
            active = ActiveBatch.load(connection, batch)
            if clamp_job_delays(connection, active, now):
                active = ActiveBatch.load(connection, batch)
            if batch.stop_status:
                active.stop_jobs(connection)
        return active

    def _refresh_worker_slots(self, connection: Connection) -> None:
        self._worker_slots = slots = self._executor.load_worker_slots(connection)
        running = self.batches.values()
        capacity, self._unassignable_execution_ids = slots.compute_capacity(running)
        for active, queue in self._queue_monitor.find_overdue_queues(
            running, capacity, time.monotonic(), has_workers=bool(slots.workers)
        ):
            is_disconnected = self._executor.is_disconnected
            alert = messages.build_unserved_queue_alert(
                active.batch, queue, is_disconnected, active.jobs
            )
            active.alerts.append(alert)

    def _refresh_properties(self, connection: Connection) -> None:
        try:
            self._properties = properties.load_properties(connection)
        except InvalidInputError as error:
            if str(error) != self._property_error:
                log.warning("Keeping the last valid properties. %s", error)
            self._property_error = str(error)

    def _apply_pending_logs(self, connection: Connection) -> bool:
        has_routines = get_database(connection.dialect.name).routines_directory is not None
        return has_routines and apply_pending_logs(connection, self._masker.mask)

    def _apply_progress(
        self, connection: Connection, clock: TickTimeContext, is_poll: bool
    ) -> list[Reservation]:
        """Apply the status of each active execution, and return reservations to publish.

        The reservations either republish an unclaimed execution, or request termination of a
        lost execution's orphans. The result is empty unless `is_poll` is true.
        """
        reservations = []
        for active in self.batches.values():
            for progress in executions.load_progress(connection, list(active.job_by_execution_id)):
                execution_id = progress.execution_id
                match (
                    self._decide_recovery_action(connection, progress, clock) if is_poll else None
                ):
                    case recovery.WithdrawReservation():
                        active.withdraw_reservation(connection, execution_id)
                    case recovery.RepublishReservation():
                        reservations.append(_build_reservation(active, execution_id, clock.now))
                    case recovery.MarkLost() if self._mark_lost(connection, progress, clock.now):
                        progress = progress._replace(status=ExecutionStatus.LOST)
                        # The handler that receives a lost execution's id terminates its orphans.
                        cleanup = _build_reservation(active, execution_id, clock.now)
                        if cleanup.spec.definition.traits.can_leave_orphans:
                            reservations.append(cleanup)
                if progress.status == ExecutionStatus.LOST:
                    self._worker_slots.worker_by_execution_id[execution_id] = None
                active.apply_update(connection, progress, clock)
        return reservations

    def _decide_recovery_action(
        self, connection: Connection, progress: ExecutionProgress, clock: TickTimeContext
    ) -> recovery.RepublishReservation | recovery.WithdrawReservation | recovery.MarkLost | None:
        execution_id, executor = progress.execution_id, self._executor
        if progress.status == ExecutionStatus.RESERVED:
            interval_seconds = self._properties.poll_interval_seconds
            return recovery.decide_reservation_action(
                progress.last_heartbeat_at,
                clock,
                is_claimable=executor.handlers_claim
                and execution_id not in self._unassignable_execution_ids,
                is_republish_due=executor.is_republish_due(execution_id, interval_seconds),
            )
        if progress.status != ExecutionStatus.RUNNING:
            return None
        if progress.last_heartbeat_at - clock.now >= clock.lease:
            # Either the clock has stepped back since that heartbeat, or this tick has been slow.
            clock = clock._replace(now=min(get_store_time(connection), progress.last_heartbeat_at))
        return recovery.decide_heartbeat_action(progress.last_heartbeat_at, clock)

    def _mark_lost(
        self, connection: Connection, progress: ExecutionProgress, now: datetime
    ) -> bool:
        message = f"Its handler sent no heartbeat for {self._project.lease_seconds:g} s."
        return lost_executions.mark_lost(connection, progress, message, now)

    def _reserve_jobs(self, connection: Connection, now: datetime) -> list[Reservation]:
        free_count = self._properties.max_concurrent_handlers - self._dispatcher.in_flight_count
        kinds = {kind for active in self.batches.values() for kind in active.kinds}
        if free_count <= 0 or not self.batches or not self._executor.is_ready_for(kinds):
            return []
        capacity, _ = self._worker_slots.compute_capacity(self.batches.values())
        choices: defaultdict[ActiveBatch, list[tuple[int, int | None]]] = defaultdict(list)
        while free_count and (reference := self._dispatcher.reserve_job(now.timestamp(), capacity)):
            active = self.batches[reference.batch_id]
            job = active.jobs[reference.job_index]
            job.maintenance = active.maintenance_planner.build_spec(
                job.definition, self._properties
            )
            handler_id = self._executor.choose_handler(connection, active.batch.run)
            choices[active].append((reference.job_index, handler_id))
            free_count -= 1
        reservations: list[Reservation] = []
        for active, batch_choices in choices.items():
            execution_ids = active.open_executions(connection, batch_choices, now)
            reservations += (
                _build_reservation(active, execution_id, now, handler_id)
                for execution_id, (_, handler_id) in zip(execution_ids, batch_choices, strict=True)
            )
        return reservations

    def _save_batches(self, connection: Connection, now: datetime, is_poll: bool) -> None:
        for active in list(self.batches.values()):
            active.save_changes(connection, now)
            while active.alerts:
                raise_alert(connection, self._project, active.alerts.pop(0), now)
            if is_poll or active.state.is_finished:
                active.sync_process_statuses(connection, now)
            if active.state.is_finished:
                self._end_batch(connection, active, now)

    def _end_batch(self, connection: Connection, active: ActiveBatch, now: datetime) -> None:
        batch = self.batches.pop(active.batch.id).batch
        batches.end_batch(connection, batch.id, active.final_status, now)
        resource_writes.mark_superseded(connection, batch.id)
        while self._apply_pending_logs(connection):
            pass
        if active.final_status is BatchStatus.DONE and not active.context.is_backfill:
            follow_ons.collect_requests(connection, batch)
        self._pending_averages.add_group(batch.group, active.context.scopes)
        log.info("Batch %d of group '%s' ended %s.", batch.id, batch.group, active.final_status)


def _build_reservation(
    active: ActiveBatch, execution_id: int, now: datetime, handler_id: int | None = None
) -> Reservation:
    job = active.jobs[active.job_by_execution_id[execution_id]]
    run, spec = active.batch.run, job.execution_spec
    return Reservation(execution_id, job.process_id, handler_id, run, now, active.context, spec)
