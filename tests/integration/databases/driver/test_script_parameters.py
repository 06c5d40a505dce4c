"""The types in which a script's parameters reach the server."""

import re
from contextlib import closing

import pytest
from sqlalchemy import make_url

from orchestrator.databases import get_database
from orchestrator.databases.session import NullListener

BATCH_START = "2027-01-07T01:02:03.456789+00:00"


@pytest.fixture
def send_script(engine, tds_server):
    """Return a function that runs a script with `:p`, and returns its SQL type and value."""
    database = get_database("mssql")

    def run_script(script, value):
        with closing(database.connect(make_url(tds_server.build_url()), NullListener())) as session:
            session.execute_statement(
                *database.split_script(script), {"p": value, "batch_start": BATCH_START}
            )
        (sent_value,) = next(r.values for r in tds_server.requests if r.sql and r.values)
        variables = tds_server.find_requests("^DECLARE @sprockit_1")
        return re.search(r"_1 (\S+)", variables[0].sql)[1] if variables else "text", sent_value

    return run_script


@pytest.mark.parametrize(
    ("script", "value", "expected"),
    [
        ("SELECT :p", "2027-01-07", ("DATE", "2027-01-07")),
        ("EXEC dbo.p :p", "2027-01-07", ("DATE", "2027-01-07")),
        ("SELECT :p", "2027-01-07 10:00", ("DATETIME2(0)", "2027-01-07T10:00:00")),
        ("SELECT :p", "2027-01-07 10:00:00.003", ("text", "2027-01-07T10:00:00.003")),
        ("SELECT DATEADD(hour, 6, :p)", "2027-01-07", ("text", "2027-01-07T00:00:00.000")),
        ("SELECT 'file_' + :p", "2027-01-07", ("text", "2027-01-07")),
        ("SELECT SUBSTRING(:p, 1, 4)", "2027-01-07", ("text", "2027-01-07")),
        ("SELECT CONVERT(CHAR(10), :p)", "2027-01-07", ("text", "2027-01-07")),
        ("SELECT CONCAT('x', IIF(d >= :p, 1, 0))", "2027-01-07", ("DATE", "2027-01-07")),
        ("SELECT LEN(CASE WHEN d >= :p THEN s END)", "2027-01-07", ("DATE", "2027-01-07")),
        ("SELECT LEN(CASE WHEN a=1 THEN :p ELSE 'all' END)", "2027-01-07", ("text", "2027-01-07")),
        (
            "SELECT CONCAT(1, :batch_start AT TIME ZONE 'UTC')",
            "",
            ("DATETIMEOFFSET(6)", BATCH_START),
        ),
        (
            "SELECT CONVERT(CHAR(8), CASE WHEN 1=1 THEN :p END, 112)",
            "2027-01-07",
            ("DATE", "2027-01-07"),
        ),
        ("SELECT ISDATE(:batch_start)", "", ("text", BATCH_START)),
        ("SELECT TRIM('Z' FROM :batch_start)", "", ("text", BATCH_START)),
        ("SELECT ISDATE(:p)", "2027-01-20", ("text", "2027-01-20T00:00:00.000")),
        ("SET DATEFORMAT ymd; SELECT :p", "2027-01-07", ("text", "2027-01-07")),
        ("SELECT :p", "2027-13-45", ("text", "2027-13-45")),
    ],
)
def test_a_date_is_unambiguous_under_a_british_login(engine, send_script, script, value, expected):
    engine.converted_date = "20000201"

    assert send_script(script, value) == expected


@pytest.mark.parametrize(
    ("script", "expected_type"),
    [
        ("SELECT :p", "text"),
        ("UPDATE t SET Language = :p", "text"),
        ("SET NOCOUNT ON; SET LANGUAGE 'us_english'; SELECT :p", "text"),
        ("SELECT CONVERT(CHAR(8), :p, 112)", "DATE"),
        ("SELECT FORMAT(:p, 'yyyyMMdd')", "DATE"),
        ("SET DATEFORMAT dmy; SELECT :p", "DATE"),
        ("SET LANGUAGE British; SELECT :p", "DATE"),
    ],
)
def test_a_date_is_typed_for_an_english_login_only_if_text_would_be_misread(
    send_script, script, expected_type
):
    assert send_script(script, "2027-01-07") == (expected_type, "2027-01-07")


@pytest.mark.parametrize(
    ("script", "expected_ending"),
    [
        ("SELECT * FROM t FOR SYSTEM_TIME AS OF :batch_start", "AS OF @sprockit_1"),
        ("dbo.p :batch_start", "; EXEC dbo.p @sprockit_1"),
    ],
)
def test_batch_start_is_a_timestamp_variable(send_script, tds_server, script, expected_ending):
    assert send_script(script, "") == ("DATETIMEOFFSET(6)", BATCH_START)
    assert tds_server.requests[-1].sql.endswith(expected_ending)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("2027-01-07 10:00:00.123", ("DATETIME2(3)", "2027-01-07T10:00:00.123")),
        ("2027-01-07T10:00:00.1234567", ("DATETIME2(7)", "2027-01-07T10:00:00.1234567")),
        ("2027-01-07T10:00", ("DATETIME2(0)", "2027-01-07T10:00:00")),
    ],
)
def test_a_formatted_timestamp_is_typed_with_all_its_decimals(send_script, value, expected):
    assert send_script("SELECT CONVERT(VARCHAR(27), :p, 121)", value) == expected
