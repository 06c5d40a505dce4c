"""<Copy cursor>: every source row reaches the table exactly once."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import pytest
from sqlalchemy import make_url

from orchestrator.model.process import Parameter
from orchestrator.model.targets import Target
from orchestrator.transfer.column_mapping import ColumnMapping
from tests.support.transfers import TransferHarness, build_copy
from workers.sql import source_labels

BY_ID = build_copy(cursor="id", overlap=2)
BY_TIME = build_copy(cursor="Modified", overlap=2)


def create_table(harness, *rows, primary_key=""):
    """Create the source table. Each of `rows` is (id, day of January, name)."""
    time_type = {"mssql": "datetime", "sqlite": "DATETIME"}.get(harness.get_dialect(), "timestamp")
    harness.run_sql(
        f"CREATE TABLE t (id int {primary_key}, modified {time_type}, name varchar(20))"
    )
    if rows:
        insert_rows(harness, *rows)


def build_insert(*rows):
    values = (
        f"({row_id}, '2026-01-{day:02}T00:00:00.997', '{name}')" for row_id, day, name in rows
    )
    return f"INSERT INTO t (id, modified, name) VALUES {', '.join(values)}"


def insert_rows(harness, *rows):
    harness.run_sql(build_insert(*rows))


def build_rows(first_id, last_id):
    return [(row_id, row_id, "a") for row_id in range(first_id, last_id + 1)]


def read_ids(harness, table="copied"):
    return sorted(row_id for (row_id,) in harness.read_rows("id", table))


@pytest.mark.parametrize("copy", [BY_ID, BY_TIME], ids=["id", "time"])
def test_a_later_run_reads_only_the_overlap_and_the_new_rows(harness, copy):
    create_table(harness, *build_rows(1, 20))
    harness.run_transfer(copy)
    insert_rows(harness, *build_rows(21, 23))
    harness.run_transfer(copy)
    assert read_ids(harness) == list(range(1, 24))
    assert harness.read_count == 5


def test_ties_and_identical_rows_at_the_position_are_copied_once(harness):
    create_table(harness, *build_rows(1, 5), (6, 9, "a"), (6, 9, "a"), (7, 9, "b"))
    harness.run_transfer(BY_TIME)
    insert_rows(harness, (6, 9, "a"), (7, 9, "B"), (8, 9, "c"))
    harness.run_transfer(BY_TIME)
    harness.run_transfer(BY_TIME)
    assert harness.read_rows("id, name") == sorted(
        harness.run_sql("SELECT id, name FROM t"), key=repr
    )


def test_a_new_column_does_not_double_the_overlap(harness):
    create_table(harness, *build_rows(1, 5))
    harness.run_transfer(BY_TIME)
    harness.run_sql("ALTER TABLE t ADD region int", "UPDATE t SET region = 1")
    insert_rows(harness, (5, 5, "a"), (6, 6, "a"))
    harness.run_sql("UPDATE t SET region = 2 WHERE region IS NULL")
    for _ in range(2):
        harness.run_transfer(BY_TIME)
    assert harness.read_rows("id, region")[-3:] == [(5, 2), (5, None), (6, 2)]


@pytest.mark.parametrize(
    ("copy", "primary_key"),
    [(BY_TIME, "PRIMARY KEY"), (build_copy(cursor="modified", key="id"), "")],
    ids=["primary key", "key attribute"],
)
def test_a_row_that_changes_under_the_same_cursor_value_is_not_doubled(harness, copy, primary_key):
    create_table(harness, *build_rows(1, 3), primary_key=primary_key)
    harness.run_transfer(copy)
    harness.run_sql("UPDATE t SET name = 'changed'")
    insert_rows(harness, (4, 3, "tie"))
    harness.run_transfer(copy)
    assert read_ids(harness) == [1, 2, 3, 4]


@pytest.mark.parametrize("copy", [BY_ID, BY_TIME], ids=["id", "time"])
def test_a_changed_row_without_any_key_asks_for_one(harness, copy):
    create_table(harness, *build_rows(1, 3))
    harness.run_sql("UPDATE t SET name = NULL")
    harness.run_transfer(copy)
    harness.run_sql("UPDATE t SET name = 'changed' WHERE id = 3")
    assert "Set 'key' on <OutputTable>" in harness.try_transfer(copy)
    assert read_ids(harness) == [1, 2, 3]


def test_a_merge_fills_a_new_column_in_every_row(piped):
    merge = build_copy(cursor="id", overlap=2, mode="merge", key="id")
    create_table(piped, *build_rows(1, 9))
    piped.run_transfer(merge)
    piped.run_sql("ALTER TABLE t ADD currency text DEFAULT 'USD'")
    piped.run_transfer(merge)
    assert piped.read_rows("DISTINCT currency") == [("USD",)]


def test_a_new_column_does_not_make_an_append_read_old_rows(open_harness):
    harness = open_harness("sqlite")
    create_table(harness, *build_rows(1, 9))
    harness.run_transfer(BY_ID)
    harness.run_sql("DELETE FROM copied WHERE id = 1", on="sink")
    harness.run_sql("UPDATE t SET name = 'changed' WHERE id = 2", "ALTER TABLE t ADD currency text")
    insert_rows(harness, (10, 10, "a"))
    harness.run_transfer(BY_ID)
    assert read_ids(harness) == list(range(2, 11))


def test_null_cursors_are_rejected_by_an_append_and_copied_by_a_merge(harness):
    merge = build_copy(cursor="modified", overlap=2, mode="merge", key="id")
    create_table(harness, *build_rows(1, 5))
    harness.run_transfer(merge)
    harness.run_sql("INSERT INTO t (id) VALUES (6)")
    assert "the cursor 'modified' is NULL" in harness.try_transfer(BY_TIME)
    harness.run_transfer(merge)
    assert read_ids(harness) == [1, 2, 3, 4, 5, 6]


def test_a_full_refresh_starts_again(harness):
    create_table(harness, *build_rows(1, 9))
    harness.run_transfer(BY_ID)
    harness.run_sql("DELETE FROM t WHERE id > 2", "UPDATE t SET name = 'reset'")
    assert "--full-refresh" in harness.try_transfer(BY_ID)
    harness.run_transfer(BY_ID, is_full_refresh=True)
    assert harness.read_rows("id, name") == [(1, "reset"), (2, "reset")]


@pytest.mark.parametrize(
    "change",
    [
        "DROP TABLE copied",
        "DELETE FROM copied",
        "DELETE FROM copied WHERE id > 4",
        "DROP TABLE sprockit_transfer_state",
    ],
)
def test_the_position_follows_the_table(piped, change):
    create_table(piped, *build_rows(1, 9))
    piped.run_transfer(BY_ID)
    piped.run_sql(change, on="sink")
    piped.run_transfer(BY_ID)
    assert read_ids(piped) == list(range(1, 10))


def test_a_renamed_process_and_table_continue(piped):
    create_table(piped, *build_rows(1, 9))
    piped.run_transfer(BY_ID)
    piped.run_sql("ALTER TABLE copied RENAME TO orders", on="sink")
    piped.run_sql("ALTER TABLE t ADD extra int")
    insert_rows(piped, (10, 10, "a"))
    piped.run_transfer(build_copy(cursor="id", key="id", name="orders")._replace(name="renamed"))
    assert read_ids(piped, "orders") == list(range(1, 11))


def test_a_backfill_copies_rows_below_the_position(harness):
    copy = build_copy("SELECT * FROM t WHERE name = :day", "id", overlap=2)
    create_table(harness, (1, 1, "mon"), (2, 1, "mon"), *((n, 2, "tue") for n in range(3, 9)))
    for day in ("tue", "mon", "mon", "tue"):
        harness.run_transfer(copy, day=day)
    assert read_ids(harness) == list(range(1, 9))


@pytest.mark.parametrize("route", ["postgresql", "postgresql-sqlite", "sqlserver-postgresql"])
def test_a_transaction_that_commits_far_behind_the_position_is_copied(open_harness, route):
    harness = open_harness(route)
    create_table(harness, *build_rows(1, 5))
    harness.run_transfer(BY_ID)
    with harness.open_connection() as writer:
        writer.exec_driver_sql(build_insert((6, 6, "late")))
        for first_id in (7, 12):
            insert_rows(harness, *build_rows(first_id, first_id + 4))
            harness.run_transfer(BY_ID)
        writer.commit()
    harness.run_transfer(BY_ID)
    assert read_ids(harness) == list(range(1, 17))


def test_a_transaction_that_has_not_yet_written_holds_the_position_back(piped):
    piped.run_sql("CREATE TABLE t (id int, modified bigint)")
    insert_sql = "INSERT INTO t VALUES ({}, extract(epoch FROM now()) * 1000000)"
    with piped.open_connection() as writer:
        writer.exec_driver_sql("SELECT 1")
        piped.run_sql(*map(insert_sql.format, range(1, 6)))
        piped.run_transfer(BY_TIME)
        writer.exec_driver_sql(insert_sql.format(0))
        writer.commit()
    piped.run_transfer(BY_TIME)
    assert read_ids(piped) == list(range(6))


def test_each_target_has_its_own_position_through_a_renamed_connection(
    open_harness, create_database
):
    harness = open_harness("sqlite-postgresql")
    create_table(harness, *build_rows(1, 9))
    harness.run_transfer(BY_ID, target=Target("source", None))
    harness.urls |= {"renamed": harness.urls["source"], "other": create_database("sqlite")}
    harness.urls["source"] = harness.urls["other"]
    create_table(harness, *build_rows(1, 3))
    del harness.urls["source"]
    for name in ("other", "renamed"):
        harness.run_transfer(BY_ID._replace(connection=name), target=Target(name, None))
    assert harness.run_sql(
        "SELECT sprockit_target, count(*) FROM copied GROUP BY 1 ORDER BY 1", on="sink"
    ) == [("other", 3), ("renamed", 9)]


def test_targets_whose_names_differ_only_in_case_keep_their_own_rows_on_sqlserver(
    open_harness, postgresql
):
    harness = open_harness("postgresql-sqlserver")
    copies = {
        "replaced": build_copy(name="replaced", mode="replace"),
        "merged": build_copy(name="merged", mode="merge", key="id"),
        "appended": build_copy(name="appended", cursor="id"),
    }
    for name in ("Sales", "sales"):
        postgresql.create_database(f'"{name}"')
        harness.urls["source"] = postgresql.build_url(name)
        create_table(harness, *build_rows(1, 1))
        for copy in copies.values():
            harness.run_transfer(copy, target=Target("source", name))

    for table in copies:
        assert harness.read_rows("sprockit_target", table) == [("source/Sales",), ("source/sales",)]


def test_processes_that_share_a_table_keep_their_own_rows_through_a_rename(open_harness):
    harness = open_harness("sqlite")
    create_table(harness, *build_rows(1, 6))
    harness.run_sql("CREATE TABLE u AS SELECT * FROM t")
    for name, table in (("first", "t"), ("second", "u"), ("first", "t"), ("renamed", "u")):
        harness.run_transfer(build_copy(table, "id", shared=True)._replace(name=name))
    assert read_ids(harness) == sorted([*range(1, 7)] * 2)


@pytest.fixture
def regional_processes(monkeypatch):
    """Make the processes `eu` and `us` count as defined, because the harness has no store."""
    monkeypatch.setattr(source_labels, "_load_process_keys", lambda context: {"eu", "us"})


@pytest.mark.usefixtures("regional_processes")
def test_processes_that_differ_only_in_parameters_keep_their_own_rows(open_harness):
    harness = open_harness("sqlite")
    harness.run_sql("CREATE TABLE t AS SELECT 1 AS id, 'eu' AS region UNION SELECT 1, 'us'")
    copy = build_copy("SELECT * FROM t WHERE region = :region", "id", shared=True, key="id")
    for name in ("eu", "us"):
        harness.run_transfer(copy._replace(name=name, parameters=(Parameter("region", name),)))
    assert harness.read_rows("region, sprockit_process") == [("eu", "eu"), ("us", "us")]


@pytest.mark.usefixtures("regional_processes")
def test_processes_that_differ_only_in_the_default_schema_keep_their_own_rows(piped):
    copy = build_copy("SELECT * FROM t", "id", shared=True, key="id")
    for name in ("eu", "us"):
        piped.run_sql(f"CREATE SCHEMA {name} CREATE VIEW t AS SELECT 1 AS id, '{name}' AS region")
        url = make_url(piped.urls["source"]).update_query_dict({"options": f"-csearch_path={name}"})
        piped.urls[name] = url.render_as_string(hide_password=False)
        piped.run_transfer(copy._replace(name=name, connection=name))
    assert piped.read_rows("region, sprockit_process") == [("eu", "eu"), ("us", "us")]


@pytest.mark.parametrize("is_full_refresh", [False, True], ids=["increment", "refresh"])
def test_parallel_targets_add_a_column_without_a_deadlock(
    tmp_path, create_database, monkeypatch, is_full_refresh
):
    sink_url, copy = create_database("postgresql"), build_copy(cursor="id", overlap=1)
    harnesses = {}
    for name in ("eu", "us"):
        harness = harnesses[name] = TransferHarness(tmp_path, create_database("sqlite"), sink_url)
        harness.urls[name] = harness.urls["source"]
        harness.run_sql("CREATE TABLE t AS SELECT 1 AS id UNION SELECT 2")
        harness.run_transfer(copy, target=Target(name, None))
        harness.run_sql("ALTER TABLE t ADD note text", "INSERT INTO t VALUES (3, 'new')")
    barrier, prepare_table = Barrier(2, timeout=60), ColumnMapping.prepare_table

    def prepare_table_concurrently(mapping):
        barrier.wait()
        return prepare_table(mapping)

    def copy_target(name):
        target = Target(name, None)
        return harnesses[name].try_transfer(copy, target=target, is_full_refresh=is_full_refresh)

    monkeypatch.setattr(ColumnMapping, "prepare_table", prepare_table_concurrently)
    with ThreadPoolExecutor(2) as executor:
        assert list(executor.map(copy_target, harnesses)) == [None, None]
    assert read_ids(harness) == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("options", [{"cursor": "id"}, {"mode": "merge"}], ids=["append", "merge"])
@pytest.mark.parametrize(("name", "keeps_old_name"), [("Source", False), ("other", True)])
def test_a_renamed_target_keeps_its_rows(piped, options, name, keeps_old_name):
    create_table(piped, *build_rows(1, 3))
    copy = build_copy(key="id", **options)
    piped.run_transfer(copy, target=Target("source", None))
    piped.urls[name] = piped.urls["source"] if keeps_old_name else piped.urls.pop("source")
    piped.run_transfer(copy._replace(connection=name), target=Target(name, None))
    assert piped.read_rows("id, sprockit_target") == [(1, name), (2, name), (3, name)]


def test_a_copy_that_gets_a_target_group_keeps_its_rows(piped):
    create_table(piped, *build_rows(1, 3))
    piped.run_transfer(BY_ID)
    piped.run_transfer(BY_ID, target=Target("source", None))
    assert read_ids(piped) == [1, 2, 3]


def test_rows_of_an_unknown_target_are_not_doubled(piped):
    create_table(piped, *build_rows(1, 3))
    merge = build_copy(mode="merge", key="id")
    piped.run_transfer(merge)
    assert "no sprockit_target" in piped.try_transfer(merge, target=Target("source", None))


def test_a_new_cursor_column_is_rejected_until_a_full_refresh(piped):
    create_table(piped, *build_rows(1, 3))
    piped.run_transfer(BY_ID)
    copy = build_copy("SELECT *, id + 1 AS version FROM t", "version", key="id")
    assert "--full-refresh" in piped.try_transfer(copy)
    piped.run_transfer(copy, is_full_refresh=True)
    assert read_ids(piped) == [1, 2, 3]


def test_a_reset_source_is_noticed_in_a_table_smaller_than_the_overlap(piped):
    copy = build_copy(cursor="id")
    create_table(piped, *build_rows(1, 9), primary_key="PRIMARY KEY")
    piped.run_transfer(copy)
    piped.run_sql("DELETE FROM t WHERE id > 7")
    piped.run_transfer(copy)
    piped.run_sql("TRUNCATE t", build_insert((1, 20, "new")))
    assert "--full-refresh" in piped.try_transfer(copy)


def test_another_source_database_is_read_from_its_start(piped, create_database):
    create_table(piped, *build_rows(5, 9))
    piped.run_transfer(BY_ID)
    piped.urls["source"] = create_database("postgresql")
    create_table(piped, *build_rows(1, 9))
    piped.run_transfer(BY_ID)
    assert read_ids(piped) == list(range(1, 10))


def test_a_full_refresh_of_a_shared_merge_makes_the_other_processes_read_again(piped):
    create_table(piped, *build_rows(1, 9))
    piped.run_sql("CREATE TABLE u AS SELECT id, modified, 'b' AS name FROM t WHERE id = 1")
    first, second = (
        build_copy(name, "id", overlap=1, mode="merge", key="id", shared=True)._replace(name=name)
        for name in "tu"
    )
    piped.run_transfer(first)
    piped.run_transfer(second)
    piped.run_sql("DELETE FROM u")
    piped.run_transfer(second, is_full_refresh=True)
    piped.run_transfer(first)
    assert read_ids(piped) == list(range(1, 10))


def test_an_existing_table_gets_indexes_for_its_key_and_cursor(piped):
    create_table(piped, *build_rows(1, 3))
    piped.run_transfer(build_copy(mode="replace", has_metadata_columns=False))
    for _ in range(2):
        piped.run_transfer(build_copy(cursor="modified", mode="merge", key="id"))
    indexes = piped.read_rows(
        "substring(indexdef FROM '[(].*')", "pg_indexes WHERE tablename = 'copied'"
    )
    assert indexes == [("(id)",), ("(modified)",)]


def test_an_unknown_cursor_gets_a_suggestion(piped):
    create_table(piped)
    assert "Did you mean 'modified'?" in piped.try_transfer(build_copy(cursor="modifed"))


@pytest.mark.parametrize("seed", range(2))
def test_random_writers_and_runs_leave_every_row_once(piped, monkeypatch, seed):
    monkeypatch.setattr("orchestrator.transfer.incremental._TRANSACTION_WAIT_SECONDS", 0)
    generator = random.Random(seed)
    # The division gives ties, and the random value gives identical rows.
    piped.run_sql("CREATE SEQUENCE s", "CREATE TABLE t (id int DEFAULT nextval('s') / 3, v int)")
    with ExitStack() as cleanup:
        writers = [cleanup.enter_context(piped.open_connection()) for _ in range(3)]
        for _ in range(120):
            writer, choice = generator.choice(writers), generator.random()
            if choice < 0.55:
                writer.exec_driver_sql(f"INSERT INTO t (v) VALUES ({generator.randrange(2)})")
            elif choice < 0.85:
                writer.commit() if generator.random() < 0.9 else writer.rollback()
            else:
                piped.run_transfer(build_copy(cursor="id", overlap=1, mode="append"))
        for writer in writers:
            writer.commit()
    piped.run_transfer(build_copy(cursor="id", overlap=1))
    assert piped.read_rows("id, v") == sorted(piped.run_sql("SELECT id, v FROM t"), key=repr)
