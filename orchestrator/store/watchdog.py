"""Detects stalled store operations, so that a blocking session can be terminated.

A blocking session is one that has stalled inside a transaction.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakSet

_MIN_INTERVAL_SECONDS = 1.0
#: Each check opens a connection, which slows a server that is merely busy.
_CHECKS_PER_LEASE = 10

_watchdogs: WeakSet[Watchdog] = WeakSet()


def get_longest_wait_seconds() -> float:
    """Return the elapsed seconds of the oldest store operation in progress, or 0.

    The result covers every store that this program has opened.
    """
    return max((watchdog.get_wait_seconds() for watchdog in list(_watchdogs)), default=0)


class Watchdog:
    """A thread that calls `on_stall` periodically while a store operation is stalled.

    An operation is stalled once its elapsed time reaches the check interval, which is
    derived from `lease_seconds`.
    """

    def __init__(self, on_stall: Callable[[], None], lease_seconds: float) -> None:
        self._on_stall = on_stall
        self._interval_seconds = max(_MIN_INTERVAL_SECONDS, lease_seconds / _CHECKS_PER_LEASE)
        self._start_times: dict[object, float] = {}
        self._thread: threading.Thread | None = None
        _watchdogs.add(self)

    def get_wait_seconds(self) -> float:
        """Return the elapsed seconds of the oldest operation in progress, or 0 if none."""
        now = time.monotonic()
        return now - min(self._start_times.copy().values(), default=now)

    @contextmanager
    def track_store_access(self) -> Iterator[None]:
        """Track the `with` block as a store operation, and start the thread if necessary."""
        use_key = object()
        self._start_times[use_key] = time.monotonic()
        if self._thread is None:
            self._thread = threading.Thread(target=self._monitor_store_accesses, daemon=True)
            self._thread.start()
        try:
            yield
        finally:
            del self._start_times[use_key]

    def close(self) -> None:
        self._thread = None

    def _monitor_store_accesses(self) -> None:
        while self._thread is threading.current_thread():
            time.sleep(self._interval_seconds)
            if self.get_wait_seconds() >= self._interval_seconds:
                self._on_stall()
