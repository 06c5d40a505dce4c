"""A value in an output table compares as its type does, or the load fails and names the column."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.support.case_batch import build_case_load_process, open_case_project, run_cases
from tests.support.legacy_tables import create_legacy_table

#: The destination, the type of a user's column, a value from PostgreSQL, and the error or None.
USER_COLUMNS = [
    ("postgresql", "numeric(9, 2)", "1.125", "would round 1.125"),
    ("postgresql", "numeric(9, 2)", "1.120", None),
    ("postgresql", "numeric(9, -1)", "15", "would round 15"),
    ("postgresql", "cents", "1.125::float8", "would round 1.125"),
    ("postgresql", "money", "1.125", "would round 1.125"),
    ("postgresql", "real", "16777217", "would round 16777217"),
    ("postgresql", "real", "0.1::float8", None),
    ("postgresql", "numeric(9, 2)", "0.1::float8 + 0.2::float8", None),
    ("postgresql", "numeric(9, 2)", "10.1::float8 - 10", None),
    ("postgresql", "float8", "1 / 3.0", None),
    ("postgresql", "float8", "(1 / 3.0)::numeric(21, 20)", "would round 0.33333"),
    ("postgresql", "date", "timestamp '2026-01-02 03:04'", "would drop the time"),
    ("postgresql", "date", "timestamp '2026-01-02 00:00'", None),
    ("postgresql", "time", "timestamp '2026-01-02 03:04'", "would drop the date"),
    ("postgresql", "timestamp(0)", "timestamp '2026-01-02 23:59:59.6'", "would round"),
    ("postgresql", "timestamp", "'2026-01-02 03:04+05:30'", "would drop the UTC offset"),
    ("sqlite", "REAL", "'NaN'::float8", "would turn NaN into NULL"),
    ("sqlite", "NUMERIC", "'NaN'::numeric", "would turn NaN into NULL"),
    ("sqlite", "REAL", "'Infinity'::float8", None),
    ("sqlite", "REAL", "9007199254740993", "would round 9007199254740993"),
    ("sqlite", "NUMERIC", "1 / 3.0", None),
    ("sqlite", "NUMERIC", "(1 / 3.0)::numeric(21, 20)", "would round 0.33333"),
    ("sqlite", "NUMERIC", "12345678901234567 + 0.89", "would round 12345678901234567.89"),
    ("sqlite", "NUMERIC", "'Infinity'::numeric", None),
    ("sqlite", "TEXT", "1 / 3.0", None),
    ("sqlite", "INTEGER", "'01234'", "would drop the leading zeros"),
    ("sqlite", "TEXT", "timestamp '10000-01-01'", "outside the years 1 to 9999"),
]
SQLSERVER_COLUMNS = [
    ("decimal(9, 2)", "1.125", "would round 1.125"),
    ("decimal(9, 2)", "0.1::float8 + 0.2::float8", None),
    ("int", "1.5::float8", "would round 1.5"),
    ("int", "''", "would turn blank text into 0"),
    ("bit", "2", "would round 2"),
    ("float", "'NaN'::float8", "would reject nan"),
    ("varchar(9)", "'Жук'", "would replace characters"),
    ("varchar(2)", "123", "would change the length"),
    ("datetime", "timestamp '2026-01-02 23:59:59.999'", "would round"),
    ("char(9)", "'é'", None),
]
SQLITE_SOURCE = """
    CREATE TABLE source (
        units INTEGER, price NUMERIC(10, 2), zip TEXT, is_open BOOLEAN, day DATE, at DATETIME)
"""
ZONED_VALUES = """
    SET LOCAL TimeZone = 'Europe/Berlin';
    SELECT n, at::timestamptz
    FROM (VALUES (1, '2026-10-25 00:45Z'), (2, '2026-10-25 01:15Z')) v(n, at)
"""
AVERAGE = "SELECT AVG(n) AS v FROM (VALUES (0), (0), (1)) v(n)"
TOTALS = "SELECT SUM(n::bigint) AS units FROM (VALUES (9), (20), (100)) v(n) GROUP BY n"


@pytest.fixture(scope="module")
def loaded_project(tmp_path_factory, postgresql, fork_server):
    """Yield a project and its errors after two batches.

    The SQLite table `source` was empty in the first.
    """
    with open_case_project(tmp_path_factory, postgresql, fork_server) as project:
        sqlite_url, postgresql_url = project.urls.values()
        project.run_query(SQLITE_SOURCE, sqlite_url)
        project.run_query("CREATE DOMAIN cents AS numeric(9, 2)", postgresql_url)
        project.run_query(
            "CREATE TABLE balances AS SELECT 1.000000000000000001 AS v", postgresql_url
        )
        for index, (destination, type_sql, *_) in enumerate(USER_COLUMNS):
            project.run_query(f"CREATE TABLE user{index} (v {type_sql})", project.urls[destination])
        create_legacy_table(project, sqlite_url, "old_totals", "units TEXT", "'50.5'")
        create_legacy_table(
            project, sqlite_url, "old_long", "units TEXT", "'0.33333333333333333333'"
        )
        create_legacy_table(
            project, sqlite_url, "old_zoned", "n INTEGER, at TEXT", "0, '2026-10-25 02:30:00+02'"
        )
        create_legacy_table(project, postgresql_url, "old_units", "units text", "'20'")
        create_legacy_table(project, postgresql_url, "old_codes", "units text", "'020'")
        from_sqlite = [
            build_case_load_process("declared", "SELECT * FROM source", "sqlite", "postgresql"),
            build_case_load_process(
                "computed", "SELECT units + 0 AS units FROM source", "sqlite", "postgresql"
            ),
            build_case_load_process(
                "summed", "SELECT coalesce(sum(price), 0) AS v FROM source", "sqlite", "postgresql"
            ),
        ]
        run_cases(project, *from_sqlite)
        project.run_query(
            "INSERT INTO source VALUES (9, 10, '01234', 1, '2026-01-02', '2026-01-02 03:04+02:00'),"
            "(100, 10.5, '1234', 0, NULL, NULL)",
            sqlite_url,
        )
        errors = run_cases(
            project,
            *from_sqlite,
            *(
                build_case_load_process(name, "SELECT units FROM source", "sqlite", "postgresql")
                for name in ("old_units", "old_codes")
            ),
            *(
                build_case_load_process(name, TOTALS, "postgresql", "sqlite")
                for name in ("totals", "old_totals", "old_long")
            ),
            build_case_load_process("average", AVERAGE, "postgresql", "sqlite"),
            build_case_load_process("balances", "SELECT v FROM balances", "postgresql", "sqlite"),
            *(
                build_case_load_process(n, ZONED_VALUES, "postgresql", "sqlite")
                for n in ("zoned", "old_zoned")
            ),
            *(
                build_case_load_process(
                    f"user{index}", f"SELECT {value} AS v", "postgresql", destination
                )
                for index, (destination, _, value, _) in enumerate(USER_COLUMNS)
            ),
        )
        yield project, errors


def assert_column_error(error, expected):
    if expected is None:
        assert error is None
    else:
        assert "Column 'v'" in (error or "")
        assert expected in error


@pytest.mark.parametrize("case", USER_COLUMNS, ids=lambda case: " ".join(case[:3]))
def test_a_users_column_keeps_a_value_or_the_load_fails(loaded_project, case):
    assert_column_error(loaded_project[1][f"user{USER_COLUMNS.index(case)}"], case[-1])


@pytest.mark.parametrize(
    ("dialect", "query", "expected"),
    [
        ("sqlite", "SELECT MAX(units), SUM(units > 50) FROM totals", [(100, 1)]),
        ("sqlite", "SELECT v FROM average", [(1 / 3,)]),
        ("sqlite", "SELECT units FROM old_totals ORDER BY 1", [(9,), (20,), (50.5,), (100,)]),
        ("sqlite", "SELECT n, time(at) FROM zoned ORDER BY at", [(1, "00:45:00"), (2, "01:15:00")]),
        ("sqlite", "SELECT n FROM old_zoned ORDER BY at", [(0,), (1,), (2,)]),
        ("postgresql", "SELECT MAX(units), MAX(price) FROM declared", [(100, Decimal("10.5"))]),
        (
            "postgresql",
            "SELECT zip, day, at FROM declared WHERE is_open",
            [("01234", date(2026, 1, 2), datetime(2026, 1, 2, 1, 4, tzinfo=UTC))],
        ),
        ("postgresql", "SELECT MAX(units) FROM computed", [(100,)]),
        ("postgresql", "SELECT v FROM summed ORDER BY v", [(0,), (20.5,)]),
        ("postgresql", "SELECT units FROM old_units ORDER BY 1", [(9,), (20,), (100,)]),
        ("postgresql", "SELECT units FROM old_codes ORDER BY 1", [("020",), ("100",), ("9",)]),
    ],
)
def test_a_created_column_has_the_type_of_its_values(loaded_project, dialect, query, expected):
    project, _ = loaded_project

    assert project.run_query(query, project.urls[dialect]) == expected


def test_a_source_column_without_a_scale_is_not_rounded_to_a_float(loaded_project):
    assert_column_error(loaded_project[1]["balances"], "would round 1.000000000000000001")


def test_stored_decimals_are_not_rounded_to_make_a_column_numeric(loaded_project):
    assert "change column 'units' to NUMERIC: A stored decimal" in (
        loaded_project[1]["old_long"] or ""
    )


@pytest.mark.parametrize("dialect", ["sqlserver"])
def test_a_users_column_on_a_server_keeps_a_value_or_the_load_fails(
    local, create_database, dialect
):
    url = create_database(dialect)
    local.write_settings(source=create_database("postgresql"), sink=url)
    cases = {f"user{index}": case for index, case in enumerate(SQLSERVER_COLUMNS)}
    local.run_query(
        ";".join(f"CREATE TABLE {name} (v {case[0]})" for name, case in cases.items()), url
    )

    errors = run_cases(
        local,
        *(
            build_case_load_process(n, f"SELECT {case[1]} AS v", "source", "sink")
            for n, case in cases.items()
        ),
    )

    for name, case in cases.items():
        assert_column_error(errors[name], case[-1])


@pytest.mark.parametrize("dialect", ["sqlserver"])
def test_a_column_on_a_server_takes_the_type_of_later_values(local, create_database, dialect):
    url = create_database(dialect)
    local.write_settings(source=create_database("sqlite"), sink=url)

    for script in ("SELECT NULL AS a, 1 AS b", "SELECT 100 AS a, 0.1 AS b"):
        assert (
            run_cases(local, build_case_load_process("results", script, "source", "sink"))[
                "results"
            ]
            is None
        )

    assert local.run_query("SELECT a, b FROM results ORDER BY b", url) == [(100, 0.1), (None, 1)]
