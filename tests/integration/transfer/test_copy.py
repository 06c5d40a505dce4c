"""<Copy> without a cursor, and the routes on which rows are not decoded."""

import uuid
from pathlib import Path

import pytest
import sqlalchemy

from orchestrator.databases import resolve_url
from orchestrator.databases.results import Spool
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.process import DataCheck
from tests.support.project import build_odbc_url
from tests.support.transfers import build_copy

CREATE_TABLE = "CREATE TABLE t (id int, name varchar(20))"
INSERT_ROWS = "INSERT INTO t VALUES (1, 'it''s'), (2, NULL)"
ROWS = [(1, "it's"), (2, None)]
COLUMN_TYPES = """
    SELECT format_type(atttypid, atttypmod) FROM pg_attribute
    WHERE attrelid = 'copied'::regclass AND attnum > 0 ORDER BY attnum
"""


@pytest.fixture
def forbid_spooling(monkeypatch):
    def add_rows(_, rows):
        assert not rows, "Rows were read into the handler"

    monkeypatch.setattr(Spool, "add_rows", add_rows)


def test_a_table_is_copied_with_metadata_and_counts(harness):
    harness.run_sql(CREATE_TABLE, INSERT_ROWS)
    harness.run_transfer(build_copy("T"))
    assert harness.read_rows("id, name, sprockit_process") == [(*row, "copy") for row in ROWS]
    assert (
        harness.properties["TransferRowsRead"] == harness.properties["TransferRowsWritten"] == "2"
    )
    assert int(harness.properties["TransferRowsPerSecond"]) > 0


def test_a_query_with_parameters_and_top_level_clauses_is_copied(harness):
    harness.run_sql(CREATE_TABLE, INSERT_ROWS)
    query = (
        "WITH w AS (SELECT * FROM t) SELECT id, name FROM w WHERE name = :name ORDER BY id; -- x"
    )
    harness.run_transfer(build_copy(query, has_metadata_columns=False), name="it's")
    assert harness.read_rows("*") == ROWS[:1]


@pytest.mark.parametrize("route", ["sqlite", "postgresql", "sqlserver"])
def test_a_select_can_replace_the_table_that_it_reads(open_harness, route):
    harness = open_harness(route)
    harness.run_sql("CREATE TABLE copied (id int)", "INSERT INTO copied VALUES (1), (2)")
    query = "SELECT id + 1 AS id FROM copied"
    harness.run_transfer(build_copy(query, kind=ProcessKind.SQL, mode="replace"))
    assert harness.read_rows("id") == [(2,), (3,)]


@pytest.mark.parametrize("route", ["postgresql", "postgresql-postgresql", "sqlserver"])
@pytest.mark.parametrize("kind", [ProcessKind.SQL, ProcessKind.COPY])
@pytest.mark.usefixtures("forbid_spooling")
def test_rows_are_not_decoded_within_a_dialect(open_harness, route, kind):
    harness = open_harness(route)
    harness.run_sql(CREATE_TABLE, INSERT_ROWS)
    for mode in ({"mode": "replace"}, {"mode": "merge", "key": "id"}):
        harness.run_transfer(
            build_copy("SELECT * FROM t WHERE id > :low", kind=kind, **mode), low="0"
        )
    assert harness.read_rows("id, name") == ROWS


@pytest.mark.parametrize("route", ["postgresql", "postgresql-postgresql"])
def test_values_are_converted_for_other_column_types(open_harness, route):
    harness = open_harness(route)
    harness.run_sql(
        "CREATE TYPE mood AS ENUM ('ok')",
        "CREATE TABLE t AS SELECT 0.1::real r, 1 i, 'ok'::mood m, ARRAY['ok'::mood] a, "
        "'7'::text n, E'a\\t\\\\\\n' s",
    )
    harness.run_sql(
        "CREATE TABLE copied (r float8, i numeric, m text, a text, n int, s varchar)", on="sink"
    )
    for columns in ("r, i, m, a, s", "*"):
        harness.run_transfer(build_copy(f"SELECT {columns} FROM t"))
    assert harness.read_rows("*") == [
        (0.1, 1, "ok", "{ok}", 7, "a\t\\\n"),
        (0.1, 1, "ok", "{ok}", None, "a\t\\\n"),
    ]


@pytest.mark.parametrize("route", ["postgresql", "postgresql-postgresql"])
def test_postgresql_types_are_kept_and_follow_a_wider_source(open_harness, route):
    harness = open_harness(route)
    types = [
        "integer",
        "character varying(2)",
        "numeric(4,2)",
        "real",
        "timestamp(3) with time zone",
    ]
    harness.run_sql(
        f"CREATE TABLE t ({', '.join(f'c{n} {name}' for n, name in enumerate(types))})",
        "INSERT INTO t VALUES (1, 'ab', 1.25, 0.1, NULL)",
    )
    copy = build_copy(has_metadata_columns=False)
    harness.run_transfer(copy)
    assert harness.run_sql(COLUMN_TYPES, on="sink") == [(name,) for name in types]
    harness.run_sql(
        "ALTER TABLE t ALTER c0 TYPE bigint, ALTER c1 TYPE varchar(9), ALTER c2 TYPE numeric(9, 3)",
        "UPDATE t SET c0 = 5000000000, c1 = 'abcdef', c2 = 1000.125",
    )
    harness.run_transfer(copy)
    assert harness.read_rows("c0, c1, c2::text") == [
        (1, "ab", "1.250"),
        (5_000_000_000, "abcdef", "1000.125"),
    ]


def test_a_value_that_the_table_would_change_fails_the_copy(piped):
    piped.run_sql("CREATE TABLE t AS SELECT 1.125 AS amount")
    piped.run_sql("CREATE TABLE copied (amount numeric(9, 2))", on="sink")
    assert "would round 1.125" in piped.try_transfer(build_copy())


def test_a_source_error_during_the_stream_keeps_the_old_rows(piped):
    piped.run_sql("CREATE TABLE copied AS SELECT 7 AS id", on="sink")
    query = "SELECT 1 / (50000 - n) AS id FROM generate_series(1, 50000) n"
    assert piped.try_transfer(build_copy(query, mode="replace")).startswith("division by zero")
    assert piped.read_rows("id") == [(7,)]


def test_a_check_sees_the_uncommitted_rows_and_prevents_the_commit(piped):
    piped.run_sql(CREATE_TABLE, INSERT_ROWS)
    piped.run_sql("CREATE TABLE copied (id int, name text)", on="sink")
    check = DataCheck("named", "SELECT id FROM copied WHERE name IS NULL", "sink")
    assert "id=2" in piped.try_transfer(build_copy()._replace(checks=(check,)))
    assert piped.read_rows("id") == []


@pytest.mark.parametrize("query", ["DELETE FROM t RETURNING *", "SELECT 1; SELECT 2"])
def test_a_copy_accepts_only_one_query(piped, query):
    assert "must be one SELECT statement" in piped.try_transfer(build_copy(query))


def test_a_copy_cannot_write_its_source_through_a_function(piped):
    piped.run_sql("CREATE SEQUENCE s")
    assert "read-only" in piped.try_transfer(build_copy("SELECT nextval('s') AS id"))


def test_an_incremental_copy_needs_only_select_on_the_source(piped):
    role = f"reader_{uuid.uuid4().hex[:8]}"
    url = sqlalchemy.make_url(piped.urls["source"])
    piped.run_sql(
        CREATE_TABLE,
        INSERT_ROWS,
        f"CREATE ROLE {role} LOGIN PASSWORD 'only-for-tests'",
        f"GRANT SELECT ON t TO {role}",
        f"REVOKE TEMP ON DATABASE {url.database} FROM PUBLIC",
    )
    piped.urls["source"] = url.set(username=role, password="only-for-tests").render_as_string(False)
    for _ in range(2):
        piped.run_transfer(build_copy(cursor="id", overlap=1))
    assert (piped.read_rows("id, name"), piped.read_count) == (ROWS, 1)


@pytest.mark.parametrize("driver", ["odbc", "sqlalchemy"])
@pytest.mark.parametrize("cursor", ["id", "modified"])
def test_any_odbc_or_sqlalchemy_source_can_be_copied(piped, monkeypatch, driver, cursor):
    insert_sql = "INSERT INTO t SELECT n, date '2026-01-01' + n FROM generate_series({}, {}) n"
    url = piped.urls["source"]
    piped.urls["admin"] = url
    piped.run_sql("CREATE TABLE t (id int, modified timestamp)", insert_sql.format(1, 5))
    if driver == "odbc":
        piped.urls["source"] = build_odbc_url(url)
    else:
        # A scheme that has no module in `orchestrator.databases`.
        monkeypatch.setitem(
            sqlalchemy.dialects.registry.impls,
            "unlisted",
            lambda: sqlalchemy.make_url("postgresql+psycopg://").get_dialect(),
        )
        piped.urls["source"] = "unlisted://" + url.partition("://")[2]
    piped.run_transfer(build_copy(cursor=cursor, overlap=2))
    piped.run_sql(insert_sql.format(6, 6), on="admin")
    piped.run_transfer(build_copy(cursor=cursor, overlap=2))
    assert (piped.read_rows("id"), piped.read_count) == ([(n,) for n in range(1, 7)], 3)


@pytest.mark.parametrize("route", ["postgresql", "postgresql-postgresql"])
@pytest.mark.parametrize(
    ("expression", "column_type", "expected"),
    [
        ("1e15::float8", "text", "1000000000000000.0"),
        ("100::float8", "numeric", "100.0"),
        ("a || b", "text", "ab"),
        ("ROW(1, 2)", "text", "(1,2)"),
    ],
)
def test_every_route_stores_the_value_that_spooling_would(
    open_harness, route, expression, column_type, expected
):
    harness = open_harness(route)
    harness.run_sql("""CREATE TABLE t AS SELECT 'a' COLLATE "C" a, 'b' COLLATE "POSIX" b""")
    harness.run_sql(f"CREATE TABLE copied (merge {column_type})", on="sink")
    harness.run_transfer(build_copy(f"SELECT {expression} AS merge FROM t"))
    assert harness.read_rows("merge::text") == [(expected,)]


def test_a_decimal_column_is_widened_to_hold_both_its_types(piped):
    for value in ("12345678.12::numeric(10, 2)", "1.5::numeric(11, 6)"):
        piped.run_transfer(build_copy(f"SELECT {value} AS amount"))
    assert piped.read_rows("amount::text") == [("1.500000",), ("12345678.12",)]


def test_a_query_under_another_login_can_read_the_table_that_is_altered(open_harness):
    harness, role = open_harness("postgresql"), f"reader_{uuid.uuid4().hex[:8]}"
    harness.run_sql(CREATE_TABLE, INSERT_ROWS, f"CREATE ROLE {role} LOGIN PASSWORD 'for-tests'")
    harness.run_transfer(build_copy("SELECT id FROM t WHERE id = 1"))
    harness.run_sql(f"GRANT SELECT ON t, copied TO {role}")
    url = sqlalchemy.make_url(harness.urls["source"]).set(username=role, password="for-tests")
    harness.urls["source"] = url.render_as_string(False)
    harness.run_transfer(build_copy("SELECT * FROM t WHERE id > (SELECT max(id) FROM copied)"))
    assert harness.read_rows("id") == [(1,), (2,)]


def test_rows_that_a_trigger_redirects_are_counted(open_harness):
    harness = open_harness("sqlite")
    harness.run_sql(
        "CREATE TABLE base (id)",
        "CREATE VIEW copied AS SELECT id FROM base",
        "CREATE TRIGGER r INSTEAD OF INSERT ON copied BEGIN INSERT INTO base VALUES (new.id); END",
    )
    harness.run_transfer(build_copy("SELECT 1 AS id", kind=ProcessKind.SQL))
    assert "Rows for copied: 1" in harness.output


def test_a_new_table_can_take_the_name_of_a_renamed_one(piped):
    piped.run_sql(CREATE_TABLE, INSERT_ROWS)
    piped.run_transfer(build_copy())
    piped.run_sql("ALTER TABLE copied RENAME TO archive", on="sink")
    piped.run_transfer(build_copy())
    assert piped.read_rows("id, name") == ROWS


def test_a_table_that_is_created_during_the_lock_wait_is_seen(piped):
    database, url = resolve_url(piped.urls["sink"], Path(), "sink")
    with database.open_internal_session(url) as session:
        table = session.open_table("copied")
        session.begin()
        for _ in range(10):
            table.acquire_lock()
            assert table.load_columns() == []
        piped.run_sql("CREATE TABLE copied (id int)", on="sink")
        table.acquire_lock()
        assert [column.name for column in table.load_columns()] == ["id"]
