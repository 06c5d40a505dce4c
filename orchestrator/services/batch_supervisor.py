"""Coordinates the batches that the dashboard starts while no coordinator service is running."""

import logging
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from itertools import groupby

from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.model.errors import OrchestratorError, PreconditionError, StoreUnavailableError
from orchestrator.model.status import BatchStatus
from orchestrator.operations.batches.follow_ons import FollowOnChain
from orchestrator.operations.batches.stop import request_stop
from orchestrator.operations.lookup import BatchSelector, has_coordinator_service, require_batch
from orchestrator.services.coordinator_service import CoordinatorService
from orchestrator.services.periodic import PeriodicTasks
from orchestrator.store import batches, lease
from orchestrator.store.batches import Batch
from orchestrator.store.retry import retry_while_unavailable
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.25
_MAX_RESTART_COUNT = 3


class BatchSupervisor:
    """Runs any number of batches and their follow-ons with one background coordinator.

    The caller does not wait for the batches to end, except in `close`.
    """

    def __init__(self, settings: SettingsReloader, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._service = CoordinatorService(settings, store, self._get_batch_ids, can_resume=True)
        self._tasks = PeriodicTasks()
        self._lock = threading.RLock()
        #: The future of the service's latest thread.
        self._future: Future[None] | None = None
        #: Maps each followed chain to whether `close` stops it.
        self._chains: dict[FollowOnChain, bool] = {}
        #: The batches that need a coordinator only to complete their stop.
        self._stopping_ids: set[int] = set()
        self._is_closing = self._is_aborting = False
        #: The coordinator failures since a batch was last added.
        self._failure_count = 0

    def has_leader(self, selector: BatchSelector) -> bool:
        """Return whether the selected batch is running and a coordinator holds the lease."""
        with self._store.connect() as connection:
            is_running = require_batch(connection, selector).status is BatchStatus.RUNNING
            return is_running and lease.read_lease(connection).leader is not None

    def follow_batch(self, batch: Batch, *, is_owned: bool = True) -> None:
        """Coordinate `batch` and its follow-ons, unless a coordinator service is running.

        If `is_owned`, `close` stops these batches.
        """
        if self._is_coordinator_needed(batch):
            with self._lock:
                self._chains[FollowOnChain(self._store, batch)] = is_owned
                self._start_following_batch(batch)

    def finish_stop(self, batch: Batch) -> None:
        """Complete the requested stop of `batch`, if no coordinator holds the lease."""
        with self._store.connect() as connection:
            has_leader = lease.read_lease(connection).leader is not None
        # A stop-only standby could miss the batch's end, and then lead a restart of it.
        if not has_leader and self._is_coordinator_needed(batch):
            with self._lock:
                self._stopping_ids.add(batch.id)
                self._start_service(may_start=False)

    def close(self) -> None:
        """Stop the owned batches, and wait for the local handlers to finish.

        The batches are not stopped if a coordinator service has started in the meantime.
        """
        self._tasks.shut_down()
        with self._lock:
            owned_ids = {
                chain.batch.id
                for chain, is_owned in self._chains.items()
                if is_owned and chain.batch
            }
        with suppress(PreconditionError):
            if owned_ids and has_coordinator_service(self._settings.current, self._store):
                owned_ids = set()
        with self._lock:
            self._is_closing, self._stopping_ids = True, owned_ids
            self._chains.clear()
        if not owned_ids:
            self._service.shut_down()
        for batch_id in sorted(owned_ids):
            retry_while_unavailable(
                partial(self._request_stop, batch_id), rejection_timeout_seconds=0
            )
        if self._future:
            wait([self._future])

    def abort(self) -> None:
        """Stop the local handlers' work, so that `close` returns without waiting for it."""
        self._is_aborting = True
        self._service.abort()

    def _is_coordinator_needed(self, batch: Batch) -> bool:
        is_running = batch.status is BatchStatus.RUNNING
        return is_running and not has_coordinator_service(self._settings.current, self._store)

    def _get_batch_ids(self) -> set[int]:
        with self._lock:
            if self._is_closing:
                return set(self._stopping_ids)
            return self._stopping_ids | {
                batch.id for chain in self._chains if (batch := chain.batch)
            }

    def _start_following_batch(self, batch: Batch) -> None:
        log.info("Following batch %d, since no coordinator service is running.", batch.id)
        self._failure_count = 0
        self._start_service(may_start=True)

    def _start_service(self, *, may_start: bool) -> None:
        with self._lock:
            if self._is_closing:
                return
            if self._future is None:
                self._tasks.start_periodic_task(self._poll_batches, _POLL_INTERVAL_SECONDS)
            future = self._service.start(may_start=may_start)
            if future is not self._future:
                self._future = future
                future.add_done_callback(self._handle_service_exit)

    def _handle_service_exit(self, future: Future[None]) -> None:
        """Start a new coordinator if `future` has failed, up to `_MAX_RESTART_COUNT` times.

        After that limit, the batches are no longer followed, and the user must restart them.
        """
        if error := future.exception():
            log.warning(
                "%s", error, exc_info=None if isinstance(error, OrchestratorError) else error
            )
            with self._lock:
                if future is not self._future:
                    return
                self._failure_count += 1
                if self._failure_count <= _MAX_RESTART_COUNT:
                    self._start_service(may_start=bool(self._chains))
                else:
                    self._chains.clear()
                    self._stopping_ids = set()

    def _poll_batches(self) -> None:
        """Remove ended batches from `_stopping_ids`, and advance the idle follow-on chains."""
        with self._lock:
            chains, stopping_ids = list(self._chains), set(self._stopping_ids)
        if not (chains or stopping_ids):
            return
        with self._store.connect() as connection:
            running_ids = {batch.id for batch in batches.list_running_batches(connection)}
        with self._lock:
            self._stopping_ids = self._stopping_ids - (stopping_ids - running_ids)
        idle_chains = sorted(
            (chain for chain in chains if not ((batch := chain.batch) and batch.id in running_ids)),
            key=lambda chain: chain.first_batch.group,
        )
        # Each group has its own task, because a submission can block on the user's databases.
        for group, group_chains in groupby(idle_chains, lambda chain: chain.first_batch.group):
            self._tasks.start_task(group, partial(self._start_next_batches, list(group_chains)))

    def _start_next_batches(self, chains: Sequence[FollowOnChain]) -> None:
        for chain in chains:
            has_failed = False
            try:
                if batch := chain.start_next_batch(self._settings.current):
                    self._start_following_batch(batch)
            except StoreUnavailableError:
                raise
            except OrchestratorError as error:
                log.warning("%s", error)
                has_failed = True
            if has_failed or chain.is_finished:
                with self._lock:
                    self._chains.pop(chain, None)

    def _request_stop(self, batch_id: int) -> None:
        if not self._is_aborting:
            selector = BatchSelector(batch_id=batch_id)
            request_stop(self._store, selector, "the dashboard, as it shut down")
