from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from orchestrator.scheduling.durations import DurationSample, compute_rolling_average

SUNDAY, MONDAY, SATURDAY = 1, 2, 64
SAMPLES = [
    DurationSample(datetime(2026, 3, 7, 23, 30, tzinfo=UTC), 10),  # Saturday
    DurationSample(datetime(2026, 3, 8, 12, 0, tzinfo=UTC), 20),
    DurationSample(datetime(2026, 3, 9, 12, 0, tzinfo=UTC), 60),
]


def test_the_weekday_mask_starts_at_sunday():
    assert compute_rolling_average(SAMPLES, 127, UTC) == 30
    assert compute_rolling_average(SAMPLES, SUNDAY, UTC) == 20
    assert compute_rolling_average(SAMPLES, MONDAY + SATURDAY, UTC) == 35


def test_the_weekday_is_in_the_project_timezone():
    tokyo = ZoneInfo("Asia/Tokyo")

    assert compute_rolling_average(SAMPLES, SUNDAY, tokyo) == 15
    assert compute_rolling_average(SAMPLES, SATURDAY, tokyo) is None
