"""<OutputTable mode="merge">, on every route."""

import pytest

from orchestrator.databases.table import DestinationTable
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.targets import Target
from tests.support.transfers import build_copy

CREATE_TABLE = "CREATE TABLE t (id int, name varchar(20), amount int)"
MERGE = build_copy(mode="merge", key="ID")


def test_a_merge_updates_changed_rows_inserts_new_rows_and_keeps_the_rest(harness):
    harness.run_sql(
        CREATE_TABLE,
        "INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', NULL), (4, 'd', 4), (5, 'e', 5), "
        "(6, NULL, NULL)",
    )
    harness.run_transfer(MERGE)
    harness.run_sql(
        "UPDATE t SET name = 'A' WHERE id = 1",
        "UPDATE t SET name = 'b ' WHERE id = 2",
        "UPDATE t SET amount = 3 WHERE id = 3",
        "DELETE FROM t WHERE id = 4",
        "INSERT INTO t VALUES (7, 'g', 7)",
    )
    harness.run_transfer(MERGE)
    assert harness.read_rows("id, name, amount, sprockit_batch_id") == [
        (1, "A", 1, 2),
        (2, "b ", 2, 2),
        (3, "c", 3, 2),
        (4, "d", 4, 1),
        (5, "e", 5, 1),
        (6, None, None, 1),
        (7, "g", 7, 2),
    ]
    assert "1 inserted, 3 updated, of 6 read" in harness.output


@pytest.mark.parametrize("has_rows", [False, True])
def test_duplicate_keys_are_shown_and_nothing_is_stored(harness, has_rows):
    harness.run_sql(CREATE_TABLE, "INSERT INTO t VALUES (1, 'a', 1)")
    harness.run_transfer(MERGE)
    if not has_rows:
        harness.run_sql("DELETE FROM copied", on="sink")
    harness.run_sql("INSERT INTO t VALUES (7, 'b', 2), (7, 'c', 3), (8, 'd', 4)")
    error = harness.try_transfer(MERGE)
    assert "duplicate keys (id)" in error
    assert error.endswith("Detail: id=7 in 2 rows.")
    assert harness.read_rows("id") == [(1,)] * has_rows


def test_a_null_key_is_rejected(harness):
    harness.run_sql(CREATE_TABLE, "INSERT INTO t VALUES (1, NULL, 1)")
    error = harness.try_transfer(build_copy(mode="merge", key="id,name"))
    assert "NULL in its key (id, name)" in error
    assert "id=1, name=NULL in 1 row." in error


def test_a_key_that_the_result_lacks_gets_a_suggestion(open_harness):
    harness = open_harness("sqlite")
    harness.run_sql(CREATE_TABLE)
    error = harness.try_transfer(build_copy(mode="merge", key="nmae"))
    assert "'key' names 'nmae'" in error
    assert "Did you mean 'name'?" in error


def test_keys_that_differ_only_in_case_stay_distinct(harness):
    if harness.get_dialect() == "mssql":
        pytest.skip("The source's collation makes the keys equal")
    merge = build_copy(mode="merge", key="name")
    harness.run_sql(CREATE_TABLE, "INSERT INTO t VALUES (1, 'a', 1)")
    harness.run_transfer(merge)
    harness.run_sql("DELETE FROM t", "INSERT INTO t VALUES (2, 'A', 2)")
    harness.run_transfer(merge)
    assert harness.read_rows("id, name") == [(1, "a"), (2, "A")]


def test_a_merge_into_a_user_table_keeps_identities_and_other_columns(harness):
    identity = {
        "sqlite": "INTEGER PRIMARY KEY",
        "postgresql": "int GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "mssql": "int IDENTITY PRIMARY KEY",
    }[harness.get_dialect("sink")]
    harness.run_sql(CREATE_TABLE, "INSERT INTO t VALUES (1, 'new', 1), (101, 'b', 2)")
    harness.run_sql(
        f"CREATE TABLE copied (id {identity}, name varchar(20), amount int, note int DEFAULT 0)",
        "INSERT INTO copied (name, note) VALUES ('old', 9)",
        on="sink",
    )
    harness.run_transfer(MERGE)
    harness.run_sql("INSERT INTO copied (name) VALUES ('next')", on="sink")
    assert harness.read_rows("id, name, note") == [(1, "new", 9), (101, "b", 0), (102, "next", 0)]


def test_a_merge_adds_a_new_column_to_a_table_without_metadata(harness):
    merge = build_copy(mode="merge", key="id", has_metadata_columns=False)
    harness.run_sql(CREATE_TABLE, "INSERT INTO t VALUES (1, 'a', 1)")
    harness.run_transfer(merge)
    harness.run_sql("ALTER TABLE t ADD extra int", "UPDATE t SET extra = 5")
    harness.run_transfer(merge)
    assert harness.read_rows("*") == [(1, "a", 1, 5)]


def test_the_result_of_a_script_can_be_merged(open_harness):
    harness = open_harness("sqlite")
    for amount in (1, 2):
        script = f"CREATE TEMP TABLE w AS SELECT 1 AS id, {amount} AS amount; SELECT * FROM w"
        harness.run_transfer(build_copy(script, kind=ProcessKind.SQL, mode="merge", key="id"))
    assert harness.read_rows("id, amount") == [(1, 2)]


def test_each_target_merges_only_its_own_rows(open_harness, create_database):
    harness = open_harness("sqlite-postgresql")
    harness.urls["other"] = create_database("sqlite")
    for name, amount in (("source", 1), ("other", 2), ("source", 3)):
        harness.run_sql(
            "DROP TABLE IF EXISTS t", f"CREATE TABLE t AS SELECT 1 id, {amount} amount", on=name
        )
        harness.run_transfer(MERGE, target=Target(name, None))
    assert harness.read_rows("sprockit_target, amount") == [("other", 2), ("source", 3)]


def test_keys_that_a_sqlite_collation_makes_equal_are_duplicates(open_harness):
    harness = open_harness("sqlite")
    harness.run_sql(
        CREATE_TABLE,
        "INSERT INTO t VALUES (1, 'a', 1), (2, 'A', 2)",
        "CREATE TABLE copied (id, name text COLLATE NOCASE PRIMARY KEY, amount)",
        "INSERT INTO copied VALUES (0, 'a', 0)",
    )
    assert "duplicate keys" in harness.try_transfer(build_copy(mode="merge", key="name"))


def test_concurrent_merges_insert_a_key_once_under_any_default_isolation_level(piped, monkeypatch):
    ((name,),) = piped.run_sql("SELECT current_database()", on="sink")
    piped.run_sql(
        CREATE_TABLE,
        "INSERT INTO t VALUES (1, 'a', 1)",
        f"ALTER DATABASE {name} SET default_transaction_isolation = 'repeatable read'",
    )
    piped.run_transfer(MERGE)
    piped.run_sql("INSERT INTO t VALUES (2, 'b', 2)")
    acquire_lock = DestinationTable.acquire_lock

    def merge_before_lock(table, *scope):
        monkeypatch.undo()
        piped.run_transfer(MERGE._replace(name="other"))
        acquire_lock(table, *scope)

    monkeypatch.setattr(DestinationTable, "acquire_lock", merge_before_lock)
    piped.run_transfer(MERGE)
    assert piped.read_rows("id, sprockit_process") == [(1, "copy"), (2, "other")]
