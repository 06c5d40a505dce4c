"""Computes slow results in threads, so that no request waits long for one."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from datetime import UTC, datetime
from math import inf
from typing import NamedTuple

THREAD_NAME = "background computation"
_MAX_THREAD_COUNT = 2
_MAX_ENTRY_COUNT = 16


class CachedResult[T](NamedTuple):
    value: T
    started_at: datetime


@dataclass
class _Entry[T]:
    future: Future[CachedResult[T]] = field(default_factory=Future)
    #: By `time.monotonic`.
    expires_at: float = inf


class BackgroundCache[T]:
    def __init__(self, lifetime_seconds: float = 60) -> None:
        self._lifetime_seconds = lifetime_seconds
        self._entries: dict[Hashable, _Entry[T]] = {}
        self._lock = threading.Lock()

    def get_result(
        self, key: Hashable, compute_value: Callable[[], T], timeout_seconds: float
    ) -> CachedResult[T] | None:
        """Return the result for `key`, or None if it is not ready within `timeout_seconds`.

        An exception from `compute_value` is raised once, and the next call computes again.
        """
        entry = self._find_or_start_entry(key, compute_value)
        if entry is None or not wait([entry.future], timeout_seconds).done:
            return None
        if entry.future.exception():
            entry.expires_at = -inf
        return entry.future.result()

    def _find_or_start_entry(
        self, key: Hashable, compute_value: Callable[[], T]
    ) -> _Entry[T] | None:
        """Return None if `key` has no entry and `_MAX_THREAD_COUNT` threads are running."""
        with self._lock:
            now = time.monotonic()
            self._entries = entries = {k: e for k, e in self._entries.items() if e.expires_at > now}
            if key in entries:
                return entries[key]
            if sum(not entry.future.done() for entry in entries.values()) >= _MAX_THREAD_COUNT:
                return None
            if len(entries) >= _MAX_ENTRY_COUNT:
                del entries[min(entries, key=lambda other: entries[other].expires_at)]
            entries[key] = entry = _Entry[T]()
        # A daemon thread, so that a query that hangs cannot delay the server's exit.
        threading.Thread(
            target=self._fill_entry, args=(entry, compute_value), name=THREAD_NAME, daemon=True
        ).start()
        return entry

    def _fill_entry(self, entry: _Entry[T], compute_value: Callable[[], T]) -> None:
        started_at = datetime.now(UTC)
        try:
            result = CachedResult(compute_value(), started_at)
        except Exception as error:
            entry.expires_at = time.monotonic() + self._lifetime_seconds
            entry.future.set_exception(error)
        else:
            entry.expires_at = time.monotonic() + self._lifetime_seconds
            entry.future.set_result(result)
