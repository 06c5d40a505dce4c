"""Loads into SQL Server: a bulk copy has the effect of an INSERT, and managed columns adapt."""

import re
from decimal import Decimal

import pytest

from orchestrator.config.project import Project
from orchestrator.databases.results import Column, ValueType
from orchestrator.databases.sqlserver.bulk_copy import BulkCopier
from orchestrator.databases.table import RejectedRowError
from orchestrator.databases.targets import resolve_connection
from tests.support.transfers import TransferHarness, build_copy

ROW_COUNT = 501


@pytest.fixture(scope="module")
def urls(create_module_database):
    return create_module_database("postgresql"), create_module_database("sqlserver")


@pytest.fixture
def harness(tmp_path, urls):
    harness = TransferHarness(tmp_path, *urls)
    yield harness
    harness.run_sql(*(f"DROP TABLE IF EXISTS {name}" for name in ("copied", "other")), on="sink")


@pytest.fixture
def copied_tables(monkeypatch):
    """The table of each bulk copy."""
    names, copy_rows = [], BulkCopier.copy_rows

    def record_copy(copier, table_name, *arguments):
        names.append(table_name)
        copy_rows(copier, table_name, *arguments)

    monkeypatch.setattr(BulkCopier, "copy_rows", record_copy)
    return names


def build_series_copy(value_sql, **output):
    sql = f"SELECT n AS id, {value_sql} AS v FROM generate_series(1, {ROW_COUNT}) n"
    return build_copy(sql, **output)


def test_a_null_is_not_replaced_by_the_default(harness, copied_tables):
    harness.run_sql("CREATE TABLE copied (v int NULL DEFAULT 7, id int)", on="sink")

    harness.run_transfer(build_series_copy("NULLIF(n, 2)"))

    rows = dict(harness.read_rows("id, v"))
    assert copied_tables == ["[dbo].[copied]"]
    assert (len(rows), rows[1], rows[2]) == (ROW_COUNT, 1, None)


def test_an_identity_continues_after_the_loaded_values(harness):
    harness.run_sql("CREATE TABLE copied (v int, id int IDENTITY)", on="sink")

    harness.run_transfer(build_series_copy("n"))
    harness.run_sql("INSERT copied (v) VALUES (0)", on="sink")

    assert dict(harness.read_rows("v, id"))[0] == ROW_COUNT + 1


@pytest.mark.parametrize("definition", ["int IDENTITY", "AS 1 + 1", "int NULL"])
def test_an_omitted_column_does_not_shift_the_later_columns(harness, definition):
    harness.run_sql(f"CREATE TABLE copied (omitted {definition}, id int, v int)", on="sink")

    harness.run_transfer(build_series_copy("-n"))

    assert dict(harness.read_rows("id, v")) == {n: -n for n in range(1, ROW_COUNT + 1)}


def test_a_dropped_column_does_not_shift_the_later_columns(harness, copied_tables):
    harness.run_sql(
        "CREATE TABLE copied (dropped int, id int, v int)",
        "ALTER TABLE copied DROP COLUMN dropped",
        on="sink",
    )

    harness.run_transfer(build_series_copy("-n"))

    assert copied_tables == ["[dbo].[copied]"]
    assert dict(harness.read_rows("id, v")) == {n: -n for n in range(1, ROW_COUNT + 1)}


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("int CHECK (v <> 400)", "(?i)check"),
        ("int NOT NULL", "(?i)null"),
        ("int REFERENCES other", "(?i)foreign key"),
    ],
)
def test_a_violated_constraint_fails_the_load(harness, definition, expected):
    harness.run_sql(
        "CREATE TABLE other (id int PRIMARY KEY)",
        f"CREATE TABLE copied (id int, v {definition})",
        on="sink",
    )

    error = harness.try_transfer(build_series_copy("NULLIF(n, 500)"))

    assert re.search(expected, error)
    assert harness.read_rows("id") == []


def test_a_trigger_receives_every_row(harness):
    harness.run_sql(
        "CREATE TABLE other (id int)",
        "CREATE TABLE copied (id int, v int)",
        "CREATE TRIGGER audit ON copied AFTER INSERT AS INSERT other SELECT id FROM inserted",
        on="sink",
    )

    harness.run_transfer(build_series_copy("n"))

    assert len(harness.read_rows("id", "other")) == ROW_COUNT


def test_an_omitted_column_gets_its_default(harness):
    harness.run_sql("CREATE TABLE copied (id int, v int, other int DEFAULT 7)", on="sink")

    harness.run_transfer(build_series_copy("n"))

    assert harness.read_rows("DISTINCT other") == [(7,)]


def test_text_is_converted_to_the_code_page_of_its_column(harness, copied_tables):
    harness.run_sql("CREATE TABLE copied (id int, v varchar(4))", on="sink")

    harness.run_transfer(build_series_copy("(ARRAY['', 'é€ a', NULL])[n % 3 + 1]"))

    assert copied_tables == ["[dbo].[copied]"]
    assert set(harness.read_rows("v")) == {("",), ("é€ a",), (None,)}


def test_a_value_that_the_driver_rejects_identifies_its_row(harness, tmp_path):
    harness.run_sql("CREATE TABLE copied (v date, id int)", on="sink")
    database, url = resolve_connection(Project(tmp_path, connections=harness.urls), "sink")
    rows = [(n, "infinity" if n == 400 else "2027-01-01") for n in range(ROW_COUNT)]

    with database.open_internal_session(url) as session:
        table = session.open_table("copied")
        table.load_columns()
        with pytest.raises(RejectedRowError, match="Column 'v'") as caught:
            table.insert_rows(
                [Column("id", ValueType.INTEGER), Column("v", ValueType.DATE)], [rows]
            )

    assert caught.value.row_index == 400


def test_a_text_key_is_bounded_until_a_value_is_too_long(harness):
    sql = "SELECT max_length FROM sys.columns WHERE object_id = OBJECT_ID('copied')"
    sql += " AND name = 'code'"
    byte_counts = []

    for length in (1, 2000):
        query = f"SELECT repeat('x', {length}) AS code"
        harness.run_transfer(build_copy(query, mode="merge", key="code"))
        byte_counts += harness.run_sql(sql, on="sink")

    assert byte_counts == [(510,), (-1,)]
    assert harness.read_rows("LEN(code)") == [(1,), (2000,)]


def test_a_merge_distinguishes_trailing_zero_bytes(harness):
    for rows_sql in (r"('\x01', '\x')", r"('\x01', '\x00'), ('\x0100', '\x')"):
        query = f"SELECT k::bytea, v::bytea FROM (VALUES {rows_sql}) r (k, v)"
        harness.run_transfer(build_copy(query, mode="merge", key="k"))

    assert dict(harness.read_rows("k, v")) == {b"\1": b"\0", b"\1\0": b""}


def test_a_merge_updates_text_that_a_collation_or_code_page_would_equate(harness):
    for values in (["東", "a", "a", "a"], ["京", "A", "a ", "a"]):
        query = f"SELECT * FROM unnest(ARRAY{values}) WITH ORDINALITY r (v, id)"
        harness.run_transfer(build_copy(query, mode="merge", key="id"))

    assert harness.read_rows("id, v") == list(enumerate(values, 1))
    assert "3 updated" in harness.output


@pytest.mark.parametrize(
    ("cursor_type", "first_value"),
    [
        ("datetime", "timestamp '2027-01-02 03:04:05.997'"),
        ("datetime2(3)", "timestamp '1899-01-02 03:04:05.997'"),
        ("smalldatetime", "timestamp '2027-01-02 03:04'"),
        ("datetimeoffset(3)", "timestamptz '2027-01-02 03:04:05.997Z'"),
    ],
)
def test_a_large_first_load_is_matched_by_the_next_run(harness, cursor_type, first_value):
    harness.run_sql(f"CREATE TABLE copied (id int, v {cursor_type})", on="sink")
    query = (
        f"SELECT n AS id, {first_value} + n * interval '1 min' AS v "
        f"FROM generate_series(1, {ROW_COUNT}) n"
    )

    for _ in range(2):
        harness.run_transfer(build_copy(query, "v", key="id"))

    assert harness.read_rows("COUNT(*)") == [(ROW_COUNT,)]


@pytest.mark.parametrize(
    ("column_type", "value_sql"),
    [
        ("time(3)", "time '10:00:00.008'"),
        ("char(5)", "'a'::text"),
        ("nchar(5)", "'a'::text"),
    ],
)
def test_a_large_load_stores_the_same_value_as_an_insert(harness, column_type, value_sql):
    harness.run_sql(f"CREATE TABLE copied (id int, v {column_type})", on="sink")

    harness.run_transfer(build_series_copy(value_sql))
    harness.run_transfer(build_copy(f"SELECT 0 AS id, {value_sql} AS v"))

    assert len(set(harness.read_rows("CAST(v AS nvarchar(20)), DATALENGTH(v)"))) == 1


def test_a_decimal_column_loses_scale_only_if_no_row_is_rounded(harness):
    harness.run_transfer(build_copy("SELECT 0.123456789012::numeric AS v"))

    error = harness.try_transfer(build_copy("SELECT 1e30::numeric AS v"))
    harness.run_transfer(build_copy("SELECT 1e24::numeric AS v"))

    assert "would round or reject" in error
    assert harness.read_rows("v") == [(Decimal("0.123456789012"),), (Decimal("1e24"),)]
