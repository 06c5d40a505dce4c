"""Evaluates cron expressions in a time zone."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import takewhile

from cronsim import CronSim, CronSimError

#: Growing windows avoid iterating over a frequent schedule's due times in a long downtime.
_LOOKBACK_WINDOWS = (
    timedelta(minutes=1),
    timedelta(hours=1),
    timedelta(days=1),
    timedelta(days=32),
)


def check_cron(expression: str) -> str:
    try:
        if len(expression.split()) != 5:
            raise CronSimError("it must have five fields: minute, hour, day, month and weekday")
        next(CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration) as error:
        cause = str(error).lower() or "it never comes"
        raise ValueError(f"'{expression}' is not a cron expression: {cause}") from None
    return expression


def iterate_due_times(expression: str, after: datetime, zone: tzinfo) -> Iterator[datetime]:
    """Yield the due times later than `after`, in UTC.

    At a daylight saving change, a skipped time is due at the change, and a repeated time once.
    """
    for local_time in CronSim(expression, after.astimezone(zone)):
        # From the second occurrence of a repeated hour, CronSim returns a time in the first.
        if (due_at := local_time.astimezone(UTC)) > after:
            yield (after := due_at)


def find_latest_due_time(
    expression: str, after: datetime, now: datetime, zone: tzinfo
) -> datetime | None:
    """Return the latest due time in the interval (`after`, `now`], or None."""
    for start in (*(now - window for window in _LOOKBACK_WINDOWS if now - window > after), after):
        if due_times := list(takewhile(now.__ge__, iterate_due_times(expression, start, zone))):
            return due_times[-1]
    return None
