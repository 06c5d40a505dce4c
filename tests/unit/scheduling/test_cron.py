"""The due times of cron schedules over a year, including daylight saving changes."""

from collections import Counter
from datetime import UTC, datetime, time, timedelta
from itertools import pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest

from orchestrator.operations.batches.jobs import get_next_time_of_day
from orchestrator.scheduling.cron import check_cron, find_latest_due_time, iterate_due_times

# The last changes its clocks by half an hour, and in the southern hemisphere's seasons.
ZONES = list(map(ZoneInfo, ("America/Chicago", "Europe/London", "Australia/Lord_Howe")))


def list_due_times_in_year(expression, zone):
    start, end = (datetime(year, 1, 1, tzinfo=zone).astimezone(UTC) for year in (2027, 2028))
    return list(
        takewhile(end.__gt__, iterate_due_times(expression, start - timedelta(seconds=1), zone))
    )


@pytest.mark.parametrize("zone", ZONES, ids=str)
@pytest.mark.parametrize("clock", ["00:00", "01:00", "01:45", "02:00", "02:15", "03:00"])
def test_a_daily_schedule_fires_once_on_every_day(zone, clock):
    expected = time.fromisoformat(clock)
    local = [
        due.astimezone(zone)
        for due in list_due_times_in_year(f"{expected.minute} {expected.hour} * * *", zone)
    ]

    assert list(Counter(due.date() for due in local).values()) == [1] * 365
    assert sum(due.time() != expected for due in local) <= 1
    assert not any(due.fold for due in local)


@pytest.mark.parametrize("zone", ZONES, ids=str)
@pytest.mark.parametrize("expression", ["30 1 * * *", "45 1 * * *", "15 2 * * *", "*/30 * * * *"])
def test_polling_from_the_last_checked_time_yields_every_due_time_once(zone, expression):
    """Check that polling with `find_latest_due_time` returns every due time once.

    The test polls every seven minutes on the days around each daylight saving change.
    """
    times = list_due_times_in_year(expression, zone)
    changes = [b for a, b in pairwise(times) if len({t.astimezone(zone).dst() for t in (a, b)}) > 1]
    assert len(changes) == 2
    for change in changes:
        start = position = change - timedelta(days=2, seconds=1)
        fired = []
        while position < change + timedelta(days=1):
            now = position + timedelta(minutes=7)
            fired += filter(None, [find_latest_due_time(expression, position, now, zone)])
            position = now
        assert fired == [due for due in times if start < due <= position]


@pytest.mark.parametrize(
    ("expression", "hours"), [("20 */4 * * *", {0, 4, 8, 12, 16, 20}), ("0 7,9 * * *", {7, 9})]
)
def test_times_increase_and_keep_their_local_hours(expression, hours):
    zone = ZoneInfo("America/Los_Angeles")
    times = list_due_times_in_year(expression, zone)

    assert all(earlier < later for earlier, later in pairwise(times))
    assert Counter(due.astimezone(zone).hour for due in times) == dict.fromkeys(hours, 365)


def test_after_years_of_downtime_only_the_last_time_is_due():
    now = datetime(2027, 6, 1, 12, 0, 30, tzinfo=UTC)
    long_ago = now.replace(year=2020)

    assert find_latest_due_time("* * * * *", long_ago, now, UTC) == now.replace(second=0)
    assert find_latest_due_time("0 0 29 2 *", long_ago, now, UTC) == datetime(
        2024, 2, 29, tzinfo=UTC
    )


@pytest.mark.parametrize("expression", ["", "0 2 * *", "0 0 2 * * *", "61 * * * *", "0 0 30 2 *"])
def test_an_expression_that_is_invalid_or_never_due_is_rejected(expression):
    with pytest.raises(ValueError, match="not a cron expression"):
        check_cron(expression)


def test_a_deadline_is_the_next_occurrence_of_its_time_of_day_after_the_start():
    zone = ZoneInfo("Europe/London")
    start = datetime(2027, 3, 27, 23, tzinfo=zone)

    assert get_next_time_of_day(time(6), start, zone) == datetime(2027, 3, 28, 5, tzinfo=UTC)
    assert get_next_time_of_day(time(23, 30), start, zone) == start + timedelta(minutes=30)
