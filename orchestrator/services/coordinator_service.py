"""Runs this program's coordinator and its periodic tasks in background threads."""

import logging
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from functools import partial

from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.coordinator.loop import Coordinator
from orchestrator.services.background_tasks import run_background_tasks
from orchestrator.services.periodic import PeriodicTasks
from orchestrator.store.store import Store
lazy from orchestrator.services.tasks.follow_on_trigger import start_pending_follow_ons
lazy from orchestrator.services.tasks.schedule_trigger import ScheduleTrigger
lazy from orchestrator.services.tasks.settings_monitor import SettingsMonitor

log = logging.getLogger(__name__)

_TRIGGER_INTERVAL_SECONDS = 1


class CoordinatorService:
    """Runs at most one coordinator at a time, in a background thread. It is thread-safe.

    Without `get_batch_ids`, the service is permanent: it runs until it is shut down, and it also
    fires schedules and starts follow-ons. With `get_batch_ids`, the service does neither, and exits
    once none of those batches is running and its local handlers have finished. In both cases its
    coordinator leads all running batches whenever no other coordinator holds the lease. See
    `Coordinator` for `can_resume`.
    """

    def __init__(
        self,
        settings: SettingsReloader,
        store: Store,
        get_batch_ids: Callable[[], Collection[int]] | None = None,
        *,
        can_resume: bool = False,
    ) -> None:
        self._settings = settings
        self._store = store
        self._get_batch_ids = get_batch_ids
        self._can_resume = can_resume
        self._lock = threading.Lock()
        #: Not None while a thread exists that will see the next call of `start`.
        self._future: Future[None] | None = None
        self._coordinator: Coordinator | None = None
        self._is_stop_only = False
        #: The `may_start` values of the calls of `start` since `_coordinator` was created.
        self._start_requests: set[bool] = set()
        self._is_shutting_down = self._is_aborting = False

    def start(self, *, may_start: bool = True) -> Future[None]:
        """Ensure that a coordinator runs. Return a future that completes when it has exited.

        Call this again after adding a batch to `get_batch_ids`. With `may_start=False`, a
        coordinator that only completes stops, and starts no job, is sufficient.
        """
        with self._lock:
            self._start_requests.add(may_start)
            self._signal_coordinator()
            if self._future is None:
                self._future = Future()
                threading.Thread(
                    target=self._run_thread, args=[self._future], name="coordinator", daemon=True
                ).start()
            return self._future

    def shut_down(self) -> None:
        """Release the lease, and exit once the local handlers have finished."""
        with self._lock:
            self._is_shutting_down = True
            self._signal_coordinator()

    def abort(self) -> None:
        """Exit immediately, which stops the work of the local handlers."""
        with self._lock:
            self._is_shutting_down = self._is_aborting = True
            self._signal_coordinator()

    def _signal_coordinator(self) -> None:
        """Abort or shut down the current coordinator, if `abort` or `shut_down` was called.

        A stop-only coordinator is also shut down if `start` has requested one that may start jobs.
        """
        if self._coordinator is None:
            return
        if self._is_aborting:
            self._coordinator.abort()
        elif self._is_shutting_down or (self._is_stop_only and any(self._start_requests)):
            self._coordinator.shut_down()

    def _run_thread(self, future: Future[None]) -> None:
        try:
            self._run_coordinators()
        except BaseException as error:
            with self._lock:
                if self._future is future:
                    self._future = self._coordinator = None
            future.set_exception(error)
        else:
            future.set_result(None)

    def _run_coordinators(self) -> None:
        # This comes first, so that no schedule fires if the coordinator cannot be created.
        coordinator = self._create_next_coordinator()
        if coordinator is None:
            return
        is_permanent = self._get_batch_ids is None
        with run_background_tasks(self._settings, self._store, is_permanent=is_permanent) as tasks:
            if is_permanent:
                log.info("%s has started.", coordinator.name)
                self._start_triggers(tasks)
            while coordinator:
                coordinator.run()
                coordinator = self._create_next_coordinator()

    def _create_next_coordinator(self) -> Coordinator | None:
        """Return a new coordinator, or None if no call to `start` is pending.

        A call is pending if it followed the creation of the previous coordinator, which may have
        exited just before a batch was added. The result is also None during shutdown.
        """
        with self._lock:
            self._coordinator = None
            if self._is_shutting_down or not self._start_requests:
                self._future = None
                return None
            may_start = any(self._start_requests)
            self._start_requests.clear()
        coordinator = Coordinator(
            self._settings,
            self._store,
            self._get_batch_ids,
            may_start=may_start,
            can_resume=self._can_resume,
        )
        with self._lock:
            self._coordinator, self._is_stop_only = coordinator, not may_start
            self._signal_coordinator()
        return coordinator

    def _start_triggers(self, tasks: PeriodicTasks) -> None:
        def run_unless_shutting_down(task: Callable[[], None]) -> None:
            if not self._is_shutting_down:
                task()

        for task in (
            ScheduleTrigger(self._settings, self._store, tasks).run_once,
            lambda: start_pending_follow_ons(self._settings.current, self._store, tasks),
            SettingsMonitor(self._settings, self._store).run_once,
        ):
            tasks.start_periodic_task(
                partial(run_unless_shutting_down, task), _TRIGGER_INTERVAL_SECONDS
            )
