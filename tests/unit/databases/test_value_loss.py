"""Detection of lossy column values, and the text format of timestamps in SQLite."""

from datetime import datetime, timedelta, timezone
from decimal import Context, Decimal

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.databases.results import Column, ValueType
from orchestrator.databases.sqlite.timestamps import compare_timestamps, normalize_timestamp
from orchestrator.databases.value_loss import build_loss_check

OFFSETS = st.integers(-14 * 60, 14 * 60).map(lambda minutes: timezone(timedelta(minutes=minutes)))
DATETIMES = st.datetimes(datetime(2025, 12, 29), datetime(2026, 1, 4), timezones=OFFSETS)  # noqa: DTZ001


@given(st.integers(-(10**30), 10**30), st.integers(-12, 4), st.integers(-3, 10))
def test_a_decimal_is_rejected_exactly_if_its_scale_would_change_it(digits, exponent, scale):
    number = Decimal(f"{digits}e{exponent}")
    check = build_loss_check(Column("v", ValueType.DECIMAL), Column("v", ValueType.DECIMAL, scale))

    stored = number.quantize(Decimal(f"1e{-scale}"), context=Context(prec=99))
    assert (check(number) is None) == (stored == number)


@given(DATETIMES, DATETIMES)
def test_normalized_timestamps_sort_by_time(left, right):
    left_text, right_text = (normalize_timestamp(value.isoformat()) for value in (left, right))

    assert (left_text < right_text) == (left < right)


@given(DATETIMES, DATETIMES)
def test_the_collation_compares_timestamps_of_any_form_by_time(left, right):
    expected = (left > right) - (left < right)

    assert compare_timestamps(left.isoformat("T"), right.isoformat(" ")) == expected
