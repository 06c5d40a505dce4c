"""The SQL types of SSIS parameters."""

import pytest

from orchestrator.databases.sqlserver.ssis_types import convert_parameter
from orchestrator.model.execution import ProcessFailed


@pytest.mark.parametrize(
    ("data_type", "text", "expected"),
    [
        ("Byte", "255", ("tinyint", 255)),
        ("SByte", "-128", ("smallint", -128)),
        ("UInt32", "4294967295", ("bigint", 2**32 - 1)),
        ("UInt64", "9223372036854775807", ("bigint", 2**63 - 1)),
        (
            "Decimal",
            "123456789012345678901234.50",
            ("decimal(38, 1)", "123456789012345678901234.50"),
        ),
        ("Single", "1.5", ("real", 1.5)),
        ("DateTime", "2026-01-07T23:59:59.999456", ("datetime2", "2026-01-07T23:59:59.999456")),
    ],
)
def test_a_value_gets_a_type_that_holds_it(data_type, text, expected):
    assert convert_parameter("p", data_type, text)[0] == expected


@pytest.mark.parametrize(
    ("data_type", "text", "expected_cause"),
    [
        ("Byte", "256", "from 0 to 255"),
        ("SByte", "128", "from -128 to 127"),
        ("UInt32", "-1", "from 0 to 4294967295"),
        ("UInt64", str(2**63), "from 0 to 9223372036854775807"),
        ("Int32", "1.5", "must be an integer"),
        ("Decimal", "1e28", "at most 28 digits"),
        ("Decimal", "NaN", "at most 28 digits"),
        ("Single", "1e39", "out of range"),
        ("Object", "x", "no SQL type"),
    ],
)
def test_a_value_outside_its_type_is_rejected(data_type, text, expected_cause):
    with pytest.raises(ProcessFailed, match=f"Parameter 'p' is {data_type}.*{expected_cause}"):
        convert_parameter("p", data_type, text)
