"""The coordinator's loop: waits as a standby, acquires the lease, leads, and releases it."""

import logging
import math
import secrets
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from datetime import datetime, timedelta

from sqlalchemy import Connection

from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.coordinator.clock_steps import ClockStepDetector, shift_running_batches
from orchestrator.coordinator.executors.base import Executor, Reservation
from orchestrator.coordinator.executors.local import LocalExecutor
from orchestrator.coordinator.leader import POLL_INTERVAL_SECONDS, Leader
from orchestrator.model.errors import InvalidInputError, PreconditionError, StoreUnavailableError
from orchestrator.scheduling.grace_period import GracePeriod
from orchestrator.state.averages import AverageUpdateQueue
from orchestrator.state.orphans import terminate_local_orphans
from orchestrator.store import batches, lease, properties, schema, services
from orchestrator.store.deadlocks import StoreDeadlockError
from orchestrator.store.services import ServiceType
from orchestrator.store.store import Store
from orchestrator.system.identity import get_program_name
lazy from orchestrator.broker.broker import Broker
lazy from orchestrator.coordinator.executors.celery import CeleryExecutor

log = logging.getLogger(__name__)

_STANDBY_POLL_SECONDS = 0.1
_RECONNECT_DELAY_SECONDS = 0.5
_ORPHAN_CHECK_INTERVAL_SECONDS = 1
_MIN_STORE_TIMEOUT_SECONDS = 5
_DRAINING_MESSAGE = (
    "This batch has ended, but this command is still running work for another, and stays until "
    "that has finished. Interrupting it twice would lose that work."
)


class Coordinator:
    """Leads all running batches whenever no other coordinator does.

    With `get_batch_ids`, `run` returns once none of those batches is running. Without
    `get_batch_ids`, this is the coordinator service. With `may_start=False`, the coordinator only
    completes stops, and starts no job. With `can_resume`, it leads again if one of the batches
    starts while the local handlers drain.
    """

    def __init__(
        self,
        settings: SettingsReloader,
        store: Store,
        get_batch_ids: Callable[[], Collection[int]] | None = None,
        *,
        may_start: bool = True,
        can_resume: bool = False,
    ) -> None:
        self._settings = settings
        self._project = project = settings.current
        timeout_seconds = max(_MIN_STORE_TIMEOUT_SECONDS, project.lease_seconds / 2)
        self._store = store.with_one_connection().with_timeout(timeout_seconds)
        self._get_batch_ids = get_batch_ids
        self._may_start = may_start
        self._can_resume = can_resume
        with store.connect() as connection:
            job_name = properties.load_raw_values(connection).get("ProcessManagerAgentJobName")
            installation_id = lease.get_installation_id(connection)
        # Containers repeat host names and pids, so those alone would not identify a lease holder.
        self.name = f"{job_name} on {get_program_name()} ({secrets.token_hex(3)})"
        self._executor: Executor = LocalExecutor(settings)
        if project.broker:
            # A stop works without the broker, even on a machine that lacks its password.
            with nullcontext() if may_start else suppress(InvalidInputError):
                self._executor = CeleryExecutor(project, Broker(project, installation_id))
        self._leader: Leader | None = None
        #: Held here so that the pending averages survive when an outage discards `_leader`.
        self._pending_averages = AverageUpdateQueue()
        self._holds_lease = False
        self._last_leader_name: str | None = None
        self.is_shutting_down = self._is_aborting = False
        #: None of the batches of `get_batch_ids` is running.
        self._is_idle = False
        self._is_store_unavailable = False
        self._grace_period = GracePeriod(project.lease_seconds, time.monotonic())
        self._step_detector = ClockStepDetector()
        #: The sum of the clock steps by which the running batches have yet to be shifted.
        self._pending_shift = timedelta()
        # These are monotonic times.
        self._next_renewal_at = self._next_heartbeat_at = self._next_orphan_check_at = 0.0
        self._last_tick_at = self._earliest_takeover_at = 0.0
        self._draining_warning_at = math.inf

    def shut_down(self) -> None:
        """Release the lease, and return from `run` once the local handlers have finished."""
        self.is_shutting_down = True

    def abort(self) -> None:
        """Return from `run` immediately, which stops the work of the local handlers."""
        self.is_shutting_down = self._is_aborting = True

    def run(self) -> None:
        try:
            has_updates = True
            while not self._is_aborting:
                if not self._try_iteration(has_updates):
                    has_updates = True
                    continue
                if self._is_draining and not self._executor.is_busy:
                    break
                self._warn_if_draining()
                has_updates = self._wait_for_updates()
        finally:
            self._executor.close()
            with suppress(PreconditionError):
                terminate_local_orphans(self._store)
                with self._store.connect() as connection:
                    lease.release_lease(connection, self.name)
                    services.delete_service(connection, self.name)
            self._store.release_connection()

    @property
    def _is_draining(self) -> bool:
        return self.is_shutting_down or self._is_idle

    def _set_idle(self, is_idle: bool) -> None:
        self._is_idle = is_idle or (self._is_idle and not self._can_resume)

    def _try_iteration(self, has_updates: bool) -> bool:
        """Run one iteration. Return False if it was rolled back by a deadlock or an outage."""
        try:
            self._run_iteration(has_updates)
        except (StoreDeadlockError, StoreUnavailableError) as error:
            self._leader = None
            self._executor.handle_rollback()
            if not isinstance(error, StoreDeadlockError):
                if not self._is_store_unavailable:
                    log.warning("%s Trying again until it is back.", error)
                self._is_store_unavailable = True
                time.sleep(_RECONNECT_DELAY_SECONDS)
            return False
        self._grace_period.record_progress(time.monotonic())
        if self._is_store_unavailable:
            self._is_store_unavailable = False
            log.warning("The store is back.")
        return True

    def _run_iteration(self, has_updates: bool) -> None:
        if self._get_batch_ids is None and time.monotonic() >= self._next_heartbeat_at:
            with self._store.connect() as connection:
                schema.check_compatibility(self._store, connection)
                services.record_heartbeat(connection, self.name, ServiceType.COORDINATOR)
            self._next_heartbeat_at = time.monotonic() + self._project.lease_seconds / 3
        if self._is_draining or not self._holds_lease:
            self._run_standby_iteration()
        if self._holds_lease and (has_updates or self._is_tick_due()):
            self._run_tick()
        # A frozen local handler would otherwise keep this coordinator from exiting.
        has_work = self._executor.is_busy or (self._leader and self._leader.batches)
        if has_work and time.monotonic() >= self._next_orphan_check_at:
            terminate_local_orphans(self._store)
            self._next_orphan_check_at = time.monotonic() + _ORPHAN_CHECK_INTERVAL_SECONDS

    def _warn_if_draining(self) -> None:
        if not (self._is_draining and self._get_batch_ids):
            self._draining_warning_at = time.monotonic() + 2 * _ORPHAN_CHECK_INTERVAL_SECONDS
        elif time.monotonic() >= self._draining_warning_at:
            log.warning(_DRAINING_MESSAGE)
            self._draining_warning_at = math.inf

    def _wait_for_updates(self) -> bool:
        if self._holds_lease:
            return self._executor.wait_for_updates(POLL_INTERVAL_SECONDS)
        self._store.release_connection()
        # A user is waiting for the end of a followed batch.
        return self._executor.wait_for_updates(
            _STANDBY_POLL_SECONDS if self._get_batch_ids else POLL_INTERVAL_SECONDS
        )

    def _run_standby_iteration(self) -> None:
        """Write the local handlers' updates, and acquire or release the lease as needed.

        Writing the updates does not require the lease.
        """
        if self._executor.is_busy:
            with self._store.transaction() as connection:
                self._executor.write_updates(connection)
            self._executor.dispatch_reservations([])
        with self._store.connect() as connection:
            if self._get_batch_ids:
                # The ids are read first, so that a batch which is added later cannot look ended.
                batch_ids = set(self._get_batch_ids())
                running = batches.list_running_batches(connection)
                self._set_idle(batch_ids.isdisjoint(batch.id for batch in running))
            if self._is_draining:
                if self._holds_lease:
                    lease.release_lease(connection, self.name)
                    self._holds_lease, self._leader = False, None
                return
            if self._holds_lease or not self._is_lease_available(connection):
                return
        with self._store.transaction() as connection:
            is_acquired = lease.acquire_lease(connection, self.name, self._project.lease_seconds)
        if is_acquired:
            self._holds_lease, self._next_renewal_at, self._pending_shift = True, 0.0, timedelta()
            self._grace_period.record_takeover(time.monotonic())
            log.info("%s leads.", self.name)

    def _is_lease_available(self, connection: Connection) -> bool:
        current_lease = self._read_lease(connection)
        if current_lease.holder and time.monotonic() < self._earliest_takeover_at:
            return False
        leader_name = current_lease.leader
        if leader_name in (None, self.name):
            return True
        if leader_name != self._last_leader_name and self._may_start and not self._project.broker:
            log.warning("%s leads, and runs processes in its own environment.", leader_name)
        self._last_leader_name = leader_name
        return False

    def _is_tick_due(self) -> bool:
        """Return whether the leader must run a tick although no handler has an update.

        The result is False only if no batch is running, no lease renewal is due, the lease revision
        is unchanged and no clock step is pending.
        """
        leader = self._leader
        if leader is None or leader.batches or time.monotonic() >= self._next_renewal_at:
            return True
        with self._store.connect() as connection:
            revision = self._read_lease(connection).revision
        return revision != leader.revision or bool(self._pending_shift)

    def _read_lease(self, connection: Connection) -> lease.Lease:
        sent_at = time.monotonic()
        current_lease = lease.read_lease(connection)
        self._detect_clock_step(current_lease.now, sent_at)
        return current_lease

    def _detect_clock_step(self, now: datetime, sent_at: float) -> None:
        """Suspend lease and heartbeat expiry if the store's clock has stepped.

        A step makes the computed ages of leases and heartbeats wrong.
        """
        if step := self._step_detector.measure_step(now, sent_at, time.monotonic()):
            log.warning("The store's clock has stepped by %+.0f s.", step.total_seconds())
            self._pending_shift += step
            self._next_heartbeat_at = 0.0
            self._earliest_takeover_at = time.monotonic() + self._project.lease_seconds
            self._grace_period.record_clock_step(time.monotonic())

    def _run_tick(self) -> None:
        """Renew the lease and call `Leader.run_tick` in one transaction.

        Dispatch the resulting reservations after the commit.
        """
        reservations: list[Reservation] = []
        with self._store.transaction() as connection:
            sent_at = time.monotonic()
            if renewal := lease.renew_lease(connection, self.name):
                self._apply_clock_step(connection, renewal[0], sent_at)
            self._leader = leader = self._leader or Leader(
                self._settings, self._executor, self._pending_averages
            )
            self._executor.write_updates(connection)
            if renewal:
                self._grace_period.record_progress(time.monotonic())
                reservations = leader.run_tick(
                    connection,
                    *renewal,
                    may_start=self._may_start,
                    can_expire_heartbeats=self._grace_period.can_expire_heartbeats(
                        time.monotonic()
                    ),
                )
        self._pending_shift, self._last_tick_at = timedelta(), sent_at
        self._executor.dispatch_reservations(reservations)
        self._next_renewal_at = time.monotonic() + self._project.lease_seconds / 3
        if not renewal:
            log.warning("Another coordinator has taken over from %s.", self.name)
            self._holds_lease, self._leader = False, None
            return
        leader.update_average_durations(self._store)
        if self._get_batch_ids:
            self._set_idle(leader.batches.keys().isdisjoint(self._get_batch_ids()))

    def _apply_clock_step(self, connection: Connection, now: datetime, sent_at: float) -> None:
        self._detect_clock_step(now, sent_at)
        if self._pending_shift:
            last_tick_time = now - timedelta(seconds=time.monotonic() - self._last_tick_at)
            shift_running_batches(connection, self._pending_shift, last_tick_time, now)
            self._leader = None
