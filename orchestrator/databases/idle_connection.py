"""Keeps a handler's last connection for a short time, so that its next execution needs no login."""

import threading
from typing import Protocol

#: Short, because an idle session blocks a RESTORE or DROP of its database.
_MAX_IDLE_SECONDS = 0.5


class _Closeable(Protocol):
    def close(self) -> None: ...


class IdleConnectionCache[T: _Closeable]:
    """Holds a connection for up to `_MAX_IDLE_SECONDS`, and then closes it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        #: Each idle connection, with the timer that closes it.
        self._timers: dict[T, threading.Timer] = {}

    def put_connection(self, connection: T) -> None:
        timer = threading.Timer(_MAX_IDLE_SECONDS, self._close_if_idle, [connection])
        timer.daemon = True
        with self._lock:
            self._timers[connection] = timer
        timer.start()

    def take_connection(self) -> T | None:
        """Return the idle connection, which the caller must close or put back, or None."""
        with self._lock:
            if not self._timers:
                return None
            connection, timer = self._timers.popitem()
        timer.cancel()
        return connection

    def _close_if_idle(self, connection: T) -> None:
        with self._lock:
            is_idle = self._timers.pop(connection, None) is not None
        if is_idle:
            connection.close()
