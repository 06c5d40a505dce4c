"""Upgrades the stores that commit 475f66d wrote. See tests/support/release_scenario.py."""

import json
from collections import Counter

import pytest
import sqlalchemy

from orchestrator.store.schema import FORMAT, FORMAT_TABLE
from tests.support.release_scenario import (
    DIALECTS,
    DUMP_DIRECTORY,
    create_project,
    read_reports,
    restore_dumps,
)
from tests.support.sql import open_connection

pytestmark = pytest.mark.parametrize("dialect", DIALECTS)

RENAMED_COLUMNS = {
    "doubt": "indoubtexecution",
    "earlierattempts": "earlierexecutionids",
    "findings": "executionresult",
    "gatenumber": "barriernumber",
    "ispassingfault": "istransienterror",
    "orders": "executionspec",
    "passoverreason": "skipreason",
    "receipt": "recoverytoken",
    "sighting": "pollstate",
}
#: The migration re-encodes these. test_upgrade_records.py checks their values.
RECORD_COLUMNS = {"context", "definition", "recoverytoken"}


@pytest.fixture
def project(tmp_path, dialect, postgresql):
    with create_project(tmp_path, dialect, postgresql) as project:
        restore_dumps(project, dialect, postgresql)
        yield project


def normalize_row(row):
    """Return `row` with its keys converted to the current lower-case column names.

    The value of each column in RECORD_COLUMNS is replaced by whether it is NULL.
    """
    values = {RENAMED_COLUMNS.get(name.lower(), name.lower()): row[name] for name in row}
    return values | {name: values[name] is None for name in RECORD_COLUMNS & values.keys()}


def read_tables(url):
    """Return the normalized rows of each table and view of the store, except its SQL cache."""
    schema = None if url.startswith("sqlite") else "sprockit"
    with open_connection(url) as connection:
        inspector = sqlalchemy.inspect(connection)
        rows_by_table = {}
        for name in inspector.get_table_names(schema) + inspector.get_view_names(schema):
            result = connection.exec_driver_sql(f"SELECT * FROM {schema or 'main'}.{name}")
            rows_by_table[name.lower()] = list(map(normalize_row, result.mappings()))
    del rows_by_table[FORMAT_TABLE], rows_by_table["parsedsql"]
    # An upgrade counts as a change to the lease, and records its version.
    del rows_by_table["lease"][0]["revision"]
    rows_by_table["property"] = [
        row for row in rows_by_table["property"] if row["propertyname"] != "SprockitVersion"
    ]
    return rows_by_table


def restrict_to_keys(actual, expected):
    """Return `actual` without the keys that `expected` lacks, since a version may add some."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {
            key: restrict_to_keys(actual[key], expected[key]) for key in expected if key in actual
        }
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(restrict_to_keys, actual, expected, strict=True))
    return actual


def find_missing_rows(old_tables, new_tables):
    missing_rows = {}
    for name, old_rows in old_tables.items():
        new_rows = (restrict_to_keys(row, old_rows[0]) for row in new_tables[name] if old_rows)
        if difference := Counter(map(repr, old_rows)) - Counter(map(repr, new_rows)):
            missing_rows[name] = list(difference)
    return missing_rows


def read_ids(project, table):
    return sorted(
        row[0] for row in project.run_query(f"SELECT id FROM {table}", project.urls["warehouse"])
    )


def test_an_upgrade_keeps_every_row_and_report(project, dialect):
    old_tables = read_tables(project.store)
    old_reports = json.loads((DUMP_DIRECTORY / f"{dialect}-reports.json").read_text())
    assert len(old_tables["batch"]) == 4

    assert project.run_json("upgrade") == {"from": "0001", "to": FORMAT}

    assert find_missing_rows(old_tables, read_tables(project.store)) == {}
    assert restrict_to_keys(read_reports(project), old_reports) == old_reports
    columns = "ResourceKey, Target, BatchId, Outcome"
    writes = project.run_query(
        f"SELECT {columns} FROM sprockit.ResourceWrite WHERE NOT IsSuperseded"
    )
    assert sorted((key.rpartition(".")[2], *others) for key, *others in writes) == [
        ("all_orders", "east/east", 4, "Complete"),
        ("all_orders", "west/west", 3, "Complete"),
        ("all_refunds", None, 4, "Complete"),
        ("totals", None, 3, "Complete"),
    ]
    assert [row["resource"] for row in project.run_json("freshness", "--stale")] == [
        "warehouse..totals"
    ]


def test_the_failed_batch_and_the_next_one_load_every_row_once(project):
    project.run("upgrade")
    project.run_query("UPDATE orders SET quantity = 1", project.urls["west"])

    batch = project.run_json("restart", "--group", "default")["batch"]

    assert (batch["id"], batch["status"]) == (4, "Done")
    assert read_ids(project, "all_orders") == [*range(1, 7), *range(101, 107)]
    assert project.run_query("SELECT order_count FROM totals", project.urls["warehouse"]) == [(12,)]

    project.run_query(
        "INSERT INTO orders VALUES (7, 1); INSERT INTO refunds VALUES (7)", project.urls["east"]
    )
    project.run("submit-batch", "--group", "default")

    assert read_ids(project, "all_orders") == [*range(1, 8), *range(101, 107)]
    assert read_ids(project, "all_refunds") == [*range(1, 8)]
    assert project.run_query("SELECT order_count FROM totals", project.urls["warehouse"]) == [(13,)]


def test_a_rewind_replaces_the_rows_that_the_release_stored(project):
    project.run("upgrade")
    project.run_query("UPDATE orders SET quantity = 1", project.urls["west"])
    for name in ("extract orders", "extract refunds"):
        project.run("rewind", name, "--group", "default")

    project.run("restart", "--group", "default")

    assert read_ids(project, "all_orders") == [*range(1, 7), *range(101, 107)]
    assert read_ids(project, "all_refunds") == [*range(1, 7)]


def test_an_upgrade_does_not_supersede_a_done_selection_after_the_last_full_batch(project):
    project.run_query("UPDATE sprockit.Batch SET IsPartial = true WHERE BatchId > 2")

    project.run("upgrade")

    current_query = (
        "SELECT BatchId FROM sprockit.Batch WHERE SupersededByBatchId IS NULL ORDER BY 1"
    )
    assert project.run_query(current_query) == [(1,), (3,), (4,)]


def test_a_store_that_two_environments_have_used_must_be_adopted(project):
    project.run_query(
        "UPDATE sprockit.Batch SET Context = "
        """replace(Context, '"environment": null', '"environment": "dev"') WHERE BatchId = 4"""
    )
    project.run("upgrade")

    message = project.run("restart", "--group", "default", exit_code=2).stderr
    project.run("adopt-store")

    assert "batches of environment 'dev'" in message
    project.run("restart", "--group", "default", exit_code=1)
