"""The rows that a SQLite statement selects with its parameters bound, and its query plan."""

import sqlite3
from contextlib import closing
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.databases.sqlite.parameters import TIMESTAMP_COLLATION, bind_parameters
from orchestrator.databases.sqlite.syntax import split_script
from orchestrator.databases.sqlite.timestamps import compare_timestamps

SCHEMA = """
    CREATE TABLE releases (id INTEGER, version TEXT, untyped);
    INSERT INTO releases VALUES (1, '1.1', '1.1'), (2, '1.10', '1.10'), (3, '1', 1.1);
    CREATE TABLE events (at TEXT);
    CREATE INDEX events_at ON events (at);
"""
OFFSETS = st.integers(-14, 14).map(lambda hours: timezone(timedelta(hours=hours)))
DATETIMES = st.datetimes(datetime(2025, 12, 28), datetime(2026, 1, 5), timezones=OFFSETS)  # noqa: DTZ001


def run_statement(text, value, timestamps=()):
    with closing(sqlite3.connect(":memory:")) as connection:

        def run_query(query, *values):
            return connection.execute(query, values).fetchall()

        connection.create_collation(TIMESTAMP_COLLATION, compare_timestamps)
        connection.executescript(SCHEMA)
        connection.executemany("INSERT INTO events VALUES (?)", [(t,) for t in timestamps])
        query, values = bind_parameters(run_query, split_script(text)[0], {"p": value})
        return [row[-1] for row in run_query(query, *values)]


@pytest.mark.parametrize(
    ("condition", "value", "expected_ids"),
    [
        ("version IN (:p)", "1.10", [2]),
        ("r.version NOT IN ('2', :p)", "1.10", [1, 3]),
        ("version IN (:p)", "true", []),
        ("CASE version WHEN :p THEN 1 END", "1.10", [2]),
        ("CASE version + 0 WHEN :p THEN 1 END", "1.10", [1, 2]),
        ("coalesce(version, '') = :p", "1.10", [2]),
        ("untyped=:p", "1.10", [2, 3]),
        ("untyped <> /* comment */ :p", "1.10", [1]),
        ("untyped = :p + 0", "1.10", [3]),
    ],
)
def test_a_value_does_not_match_other_text_of_the_same_number(condition, value, expected_ids):
    assert run_statement(f"SELECT id FROM releases r WHERE {condition}", value) == expected_ids


def test_an_assignment_to_an_untyped_column_keeps_every_digit():
    statement = "UPDATE releases SET untyped = :p WHERE id = 1 RETURNING untyped"

    assert run_statement(statement, "1.10") == ["1.10"]


@pytest.mark.parametrize("condition", ["at > :p", 'e."at" <= :p ORDER BY 1', "(at = :p)"])
def test_a_timestamp_comparison_searches_the_index(condition):
    statement = f"EXPLAIN QUERY PLAN SELECT at FROM events e WHERE {condition}"

    assert run_statement(statement, "2026-01-01 00:00:00")[0].startswith("SEARCH")


@given(st.lists(DATETIMES, max_size=20), DATETIMES, st.sampled_from(["", "NOT"]))
def test_the_index_range_excludes_no_matching_timestamp(datetimes, boundary, negation):
    datetimes = [*datetimes, boundary]
    timestamps = [value.isoformat(" ") for value in datetimes]
    for operator, expected_count in {
        ">": sum(value > boundary for value in datetimes),
        "<=": sum(value <= boundary for value in datetimes),
        "=": sum(value == boundary for value in datetimes),
    }.items():
        statement = f"SELECT at FROM events WHERE {negation} at {operator} :p"

        row_count = len(run_statement(statement, boundary.isoformat(), timestamps))

        assert row_count == (len(datetimes) - expected_count if negation else expected_count)


def test_a_comparison_accepts_the_minimum_timestamp():
    statement = "SELECT at FROM events WHERE at > :p"

    assert run_statement(statement, "0001-01-01 00:00:00", ["2026-01-01"]) == ["2026-01-01"]
