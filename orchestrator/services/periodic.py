"""Runs each background task in its own thread, where it cannot delay a batch or another task."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial

from orchestrator.model.errors import OrchestratorError, StoreUnavailableError

log = logging.getLogger(__name__)

#: Each task opens connections. A stalled task no longer counts towards the limit.
_MAX_CONCURRENT_TASKS, _STALLED_AFTER_SECONDS = 8, 5
_SHUTDOWN_TIMEOUT_SECONDS = 10


class PeriodicTasks:
    """Runs tasks in daemon threads, and logs a task's error only when its message changes."""

    def __init__(self) -> None:
        self._shutdown_event = threading.Event()
        self._threads: dict[Hashable, threading.Thread] = {}
        self._last_errors: dict[Hashable, str] = {}
        #: The latest tasks, each with the monotonic time from which it counts as stalled.
        self._recent_tasks: deque[tuple[threading.Thread, float]] = deque(
            maxlen=_MAX_CONCURRENT_TASKS
        )

    def start_periodic_task(self, task: Callable[[], None], interval_seconds: float) -> None:
        """Run `task` now, and again `interval_seconds` after each run."""
        self._start_thread(object(), partial(self._run_periodically, task, interval_seconds))

    def start_task(self, key: Hashable, task: Callable[[], None]) -> None:
        """Run `task` once, unless the previous task with this `key` is still running.

        This blocks for up to `_STALLED_AFTER_SECONDS` while too many tasks are running.
        """
        if key in self._threads and self._threads[key].is_alive():
            return
        if len(self._recent_tasks) == _MAX_CONCURRENT_TASKS:
            oldest_thread, stalled_at = self._recent_tasks[0]
            oldest_thread.join(stalled_at - time.monotonic())
        if not self._shutdown_event.is_set():
            thread = self._start_thread(key, task)
            self._recent_tasks.append((thread, time.monotonic() + _STALLED_AFTER_SECONDS))

    def shut_down(self) -> None:
        """Stop scheduling tasks, and wait up to `_SHUTDOWN_TIMEOUT_SECONDS` for threads.

        Every task is safe to interrupt, because the next coordinator resumes it.
        """
        self._shutdown_event.set()
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        for thread in list(self._threads.values()):
            thread.join(max(0, deadline - time.monotonic()))

    def _start_thread(self, key: Hashable, task: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=self._call_and_log_errors, args=(key, task), daemon=True)
        thread.start()
        self._threads[key] = thread
        return thread

    def _run_periodically(self, task: Callable[[], None], interval_seconds: float) -> None:
        while True:
            self._call_and_log_errors(task, task)
            if self._shutdown_event.wait(interval_seconds):
                return

    def _call_and_log_errors(self, key: Hashable, task: Callable[[], None]) -> None:
        try:
            task()
            self._last_errors.pop(key, None)
        except StoreUnavailableError:
            # The coordinator's own loop reports an outage.
            pass
        except Exception as error:
            if str(error) != self._last_errors.get(key):
                log.warning("%s", error, exc_info=not isinstance(error, OrchestratorError))
            self._last_errors[key] = str(error)
