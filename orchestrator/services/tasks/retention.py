"""Purges the rows of the log tables that are older than their retention periods."""

import time
from collections.abc import Iterable
from datetime import timedelta

from orchestrator.operations.batches.obsolete_selections import supersede_obsolete_selections
from orchestrator.store import batches, clock, properties, retention, tables
from orchestrator.store.store import Store

_MAX_INTERVAL_SECONDS = 3600
_MAX_UNCONFIRMED_ADVANCE = timedelta(days=1)


class RetentionTask:
    """Purges expired history hourly, and when a batch starts or a retention period changes."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._last_purge_key: object = None
        self._next_purge_at = 0.0

    def run_once(self) -> None:
        with self._store.connect() as connection:
            retention_days = properties.load_properties(connection).retention_days
            latest_batch = batches.find_latest_batch(connection)
            now = self._store.clock.read_time(connection)
            is_confirmed = self._store.clock.is_confirmed
            purge_key = retention_days, latest_batch and latest_batch.id, is_confirmed
            if purge_key == self._last_purge_key and time.monotonic() < self._next_purge_at:
                return
            if latest_batch and not is_confirmed:
                # A program that has just started cannot detect that the store's clock is ahead, and
                # it may have started `latest_batch` itself.
                previous_start = clock.get_previous_batch_start(connection, latest_batch.id)
                now = min(now, (previous_start or latest_batch.start) + _MAX_UNCONFIRMED_ADVANCE)
            log_days, activity_days, counter_days = retention_days
            # A negative period keeps the rows forever.
            if log_days >= 0:
                before = now - timedelta(log_days)
                obsolete_ids = supersede_obsolete_selections(connection, before)
                _run_throttled_steps(retention.purge_history(connection, before, obsolete_ids))
            for table, days in (
                (tables.sql_activity, activity_days),
                (tables.ssis_performance_counters, counter_days),
            ):
                if days >= 0:
                    _run_throttled_steps(
                        retention.purge_samples(connection, table, now - timedelta(days))
                    )
        self._last_purge_key = purge_key
        self._next_purge_at = time.monotonic() + _MAX_INTERVAL_SECONDS


def _run_throttled_steps(steps: Iterable[object]) -> None:
    """Iterate over `steps`, and sleep after each step for its duration, up to 1 second.

    This leaves the store idle for about half of the time.
    """
    step_started_at = time.monotonic()
    for _ in steps:
        time.sleep(min(time.monotonic() - step_started_at, 1))
        step_started_at = time.monotonic()
