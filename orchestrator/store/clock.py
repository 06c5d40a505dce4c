"""Reads the store's clock, detects its steps, and corrects the times that a step invalidates."""

import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, select, update

from orchestrator.store import tables
from orchestrator.store.columns import Now

#: A smaller clock step is accepted immediately.
MAX_ACCEPTED_STEP = timedelta(minutes=1)
#: How long a larger step must last before it is accepted, as a multiple of `lease_seconds`.
_CONFIRMATION_LEASES = 2
#: Longer than any delay between two attempts to deliver an alert.
_MAX_DELIVERY_DELAY = timedelta(minutes=20)
_SELECT_TIME = select(Now())


class FilteredClock:
    """The store's time without transient steps, for decisions that cannot be undone."""

    def __init__(
        self, lease_seconds: float, get_monotonic_time: Callable[[], float] = time.monotonic
    ) -> None:
        self._confirmation_seconds = _CONFIRMATION_LEASES * lease_seconds
        self._get_monotonic_time = get_monotonic_time
        self._lock = threading.Lock()
        self._offset: float | None = None
        self._first_sample_at = 0.0
        #: False during a step, and while the first sample may itself have been taken during one.
        self.is_confirmed = False
        #: The offset of an unconfirmed step, and the monotonic time of its first sample.
        self._step: tuple[float, float] | None = None

    @property
    def has_unconfirmed_step(self) -> bool:
        return self._step is not None

    def read_time(self, connection: Connection) -> datetime:
        """Query the store's clock, and return the filtered time."""
        return self.filter_time(get_store_time(connection))

    def filter_time(self, store_time: datetime) -> datetime:
        """Return `store_time`, excluding the offset of any unconfirmed clock step."""
        with self._lock:
            monotonic_time = self._get_monotonic_time()
            offset = store_time.timestamp() - monotonic_time
            if self._offset is None:
                self._first_sample_at = monotonic_time
            elif _is_clock_step(offset - self._offset):
                if self._step is None or _is_clock_step(offset - self._step[0]):
                    self._step = offset, monotonic_time
                if monotonic_time - self._step[1] < self._confirmation_seconds:
                    self.is_confirmed = False
                    return datetime.fromtimestamp(monotonic_time + self._offset, UTC)
            self._offset, self._step = offset, None
            self.is_confirmed = monotonic_time - self._first_sample_at >= self._confirmation_seconds
            return store_time


def get_store_time(connection: Connection) -> datetime:
    """Return the current time on the store's clock, without filtering."""
    return connection.execute(_SELECT_TIME).scalar_one()


def get_previous_batch_start(connection: Connection, batch_id: int) -> datetime | None:
    """Return the start of the last batch before `batch_id`, in any group, or None."""
    columns = tables.batch.c
    query = select(columns.StartDateTime).where(columns.BatchId < batch_id)
    start: datetime | None = connection.scalar(query.order_by(columns.BatchId.desc()).limit(1))
    return start


def set_run_start(connection: Connection, batch_id: int, run_start: datetime) -> None:
    """Set `run_start` as the time from which BatchTimeout counts for `batch_id`."""
    statement = update(tables.batch).where(tables.batch.c.BatchId == batch_id)
    connection.execute(statement.values(RunStartDateTime=run_start))


def reset_future_alert_times(connection: Connection, now: datetime) -> None:
    """Reset to `now` the alert times that were written while the clock was ahead."""
    for column, max_time in (
        (tables.alert.c.RaisedDateTime, now + MAX_ACCEPTED_STEP),
        (tables.alert_delivery.c.NotBeforeDateTime, now + _MAX_DELIVERY_DELAY),
    ):
        connection.execute(update(column.table).where(column > max_time).values({column: now}))


def _is_clock_step(seconds: float) -> bool:
    return abs(seconds) > MAX_ACCEPTED_STEP.total_seconds()
