"""The conversion of a parameter's text to a SQL Server type."""

import pytest

from orchestrator.databases.sqlserver.values import convert_parameter, convert_text
from orchestrator.model.execution import ProcessFailed


@pytest.mark.parametrize(
    ("type_name", "text", "expected"),
    [
        ("datetime", "2026-01-02", "2026-01-02T00:00:00"),
        ("datetime", "2026-01-02T03:04:05.123000+01:00", "2026-01-02T02:04:05.123"),
        ("smalldatetime", "2026-01-02 03:04", "2026-01-02T03:04:00"),
        ("time(2)", "3:04:05.120 PM", "3:04:05.120 PM"),
        ("datetime2", "2026-01-02 03:04:05.1234567", "2026-01-02T03:04:05.1234567"),
        (
            "datetimeoffset",
            "2026-01-02 03:04:05.1234567 +01:00",
            "2026-01-02T03:04:05.1234567+01:00",
        ),
        ("date", "20260102", "2026-01-02"),
        ("date", "2026-01-01T19:00:00-05:00", "2026-01-02"),
        ("decimal(9, 2)", "1.230", "1.230"),
        ("decimal(9, 0)", "1E+3", "1000"),
        ("binary", "0x00FF", b"\0\xff"),
    ],
)
def test_values_are_sent_in_forms_that_no_language_setting_changes(type_name, text, expected):
    assert convert_text("p", type_name, text) == expected


@pytest.mark.parametrize(
    ("type_sql", "text"),
    [
        ("decimal(9, 2)", "1.239"),
        ("nvarchar(3)", "😀😀"),
        ("binary(1)", "0x0102"),
        ("datetime", "2026-01-31T23:59:59.9994567"),
        ("datetime", "2026-01-31T23:59:59.999"),
        ("smalldatetime", "2026-01-31T23:59:45"),
        ("date", "2026-01-31T10:00:00"),
        ("datetime2(3)", "2026-01-31T23:59:59.9995"),
        ("datetime2", "2026-01-31T23:59:59.99999995"),
        ("datetimeoffset(0)", "2026-01-31T23:59:59.5+01:00"),
        ("time(0)", "23:59:59.5"),
    ],
)
def test_a_value_that_would_be_truncated_or_rounded_is_rejected(type_sql, text):
    with pytest.raises(ProcessFailed, match="without truncating or rounding it"):
        convert_text("p", type_sql, text)


@pytest.mark.parametrize(
    ("type_sql", "expected"),
    [
        ("date", "2026-01-31"),
        ("smalldatetime", "2026-01-31T23:59:00"),
        ("datetime", "2026-01-31T23:59:59.99"),
        ("datetime2(0)", "2026-01-31T23:59:59"),
        ("datetime2(7)", "2026-01-31T23:59:59.999456"),
        ("datetimeoffset(3)", "2026-01-31T23:59:59.999+00:00"),
    ],
)
def test_batch_start_is_rounded_down(type_sql, expected):
    start = "2026-01-31T23:59:59.999456+00:00"

    assert convert_parameter("p", type_sql, {"p": start, "batch_start": start}) == expected
