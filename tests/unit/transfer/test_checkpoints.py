"""The position from which an incremental copy reads."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from orchestrator.databases.results import ValueType
from orchestrator.model.records import decode_record, encode_record
from orchestrator.transfer.checkpoints import Checkpoint, Observation, Position


def apply_observations(*observations):
    """Return the floor after each of `observations`: (maximum, seconds, open transactions)."""
    checkpoint, floors = Checkpoint("", "", ()), []
    for maximum, seconds, transactions in observations:
        ids = None if transactions is None else frozenset(transactions)
        observation = Observation(Position.from_value(maximum, None), seconds, ids)
        stored = encode_record(checkpoint.apply_observation(observation))
        checkpoint = decode_record(stored, Checkpoint)
        floors.append(checkpoint.floor and checkpoint.floor.value)
    return floors


def test_the_floor_waits_for_the_transactions_that_were_open():
    floors = apply_observations(
        (10, 0, "a"), (20, 9000, "ab"), (30, 9001, "bc"), (40, 9002, "d"), (50, 9003, "")
    )
    assert floors == [None, None, 10, 30, 50]


def test_the_floor_lags_by_an_hour_if_the_server_lists_no_transactions():
    floors = apply_observations((10, 0, None), (20, 3600, None), (30, 7199, None), (40, 7200, None))
    assert floors == [10, 10, 10, 20]


@pytest.mark.parametrize(
    ("maximum", "expected"),
    [
        ("2026-01-02T00:30:00+00:00", "2026-01-01T23:30:00+00:00"),
        ("2026-03-01T09:00:00", "2026-03-01T08:00:00"),
        ("9999-12-31T00:00:00+00:00", "2026-02-28T23:00:00+00:00"),
        ("9999-12-31T00:00:00", "2026-02-28T09:00:00"),
    ],
)
def test_a_timestamp_has_a_margin_of_an_hour_and_is_not_in_the_future(maximum, expected):
    now = datetime(2026, 3, 1, tzinfo=UTC).timestamp()
    (floor,) = apply_observations((datetime.fromisoformat(maximum), now, None))
    assert floor.isoformat() == expected


def test_an_empty_source_keeps_the_floor():
    assert apply_observations((10, 0, ""), (None, 1, "")) == [10, 10]


@pytest.mark.parametrize(
    ("value", "column_type", "expected"),
    [
        (Decimal("-1.5"), ValueType.DECIMAL, -2),
        ("12345678901234567890.9", ValueType.DECIMAL, 12345678901234567890),
        ("2026-01-02 03:04:05.9999999+00", ValueType.ZONED, datetime(2026, 1, 2, 3, 4, 5, 0, UTC)),
        ("2026-01-02 23:59:59", ValueType.DATE, date(2026, 1, 2)),
        (1767225600, ValueType.TIMESTAMP, 1767225600),
        (b"\0\1", ValueType.BINARY, b"\0\1"),
        ("007", ValueType.TEXT, "007"),
        ("infinity", ValueType.TIMESTAMP, None),
        (float("inf"), ValueType.FLOAT, None),
    ],
)
def test_a_position_is_rounded_down_or_unknown(value, column_type, expected):
    position = Position.from_value(value, column_type)
    assert (position and position.value) == expected
