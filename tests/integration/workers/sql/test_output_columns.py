"""An added, renamed or misspelled result column is either stored or reported."""

import pytest

from tests.support.case_batch import build_case_load_process, open_case_project, run_cases
from tests.support.legacy_tables import create_legacy_table
from tests.support.process_xml import build_process, build_sql

LONG_NAME = "é" + "x" * 70
#: By table: the columns of the first batch's result, and those of the second's.
CHANGES = {
    "added": ("1 AS a", "2 AS a, 3 AS b"),
    "renamed": ("1 AS a, 2 AS b", "3 AS a, 4 AS c"),
    "nulled": ("1 AS a, 2 AS b", "3 AS a, NULL AS b"),
    "long": (f"1 AS {LONG_NAME}", f"2 AS {LONG_NAME}"),
    "defaulted": ("1 AS a", "2 AS a"),
    "legacy": (None, "2 AS a, 3 AS b"),
    "own": (None, "1 AS a, 2 AS bb"),
}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def changed_tables(request, tmp_path_factory, postgresql, fork_server):
    """Yield (query function for the destination database, errors of the second batch)."""
    with open_case_project(tmp_path_factory, postgresql, fork_server) as project:
        url = project.urls[request.param]

        def run_batch(index):
            loads = (
                build_case_load_process(name, f"SELECT {results[index]}", "sqlite", request.param)
                for name, results in CHANGES.items()
                if results[index]
            )
            return run_cases(project, *loads)

        run_batch(0)
        create_legacy_table(project, url, "legacy", "a bigint", "1")
        project.run_query("CREATE TABLE own (a int, b int)", url)
        project.run_query("ALTER TABLE defaulted ADD note text DEFAULT 'new'", url)
        yield lambda text: project.run_query(text, url), run_batch(1)


@pytest.mark.parametrize("table", ["added", "legacy"])
def test_a_created_table_gains_a_column(changed_tables, table):
    query, _ = changed_tables

    assert query(f"SELECT a, b FROM {table} ORDER BY a") == [(1, None), (2, 3)]


def test_a_missing_column_fails_and_leaves_the_table_unaltered(changed_tables):
    query, errors = changed_tables

    assert "lacks columns that the table has: b." in (errors["renamed"] or "")
    assert [len(row) for row in query("SELECT * FROM renamed")] == [7]


def test_a_missing_column_can_be_selected_as_null(changed_tables):
    assert changed_tables[0]("SELECT b FROM nulled ORDER BY a") == [(2,), (None,)]


def test_a_column_with_a_default_need_not_be_in_the_result(changed_tables):
    assert changed_tables[0]("SELECT note FROM defaulted WHERE a = 2") == [("new",)]


def test_a_column_with_a_long_name_gets_its_values(changed_tables):
    assert changed_tables[0](f"SELECT {LONG_NAME} FROM long ORDER BY 1") == [(1,), (2,)]


def test_a_users_table_rejects_a_column_that_it_lacks(changed_tables):
    query, errors = changed_tables

    assert "no writable column for: bb." in (errors["own"] or "")
    assert query("SELECT * FROM own") == []


def test_long_names_that_collide_after_truncation_fail(local, create_database):
    local.write_settings(source=create_database("sqlite"), sink=create_database("postgresql"))
    script = f"SELECT 1 AS {LONG_NAME}1, 2 AS {LONG_NAME}2"

    errors = run_cases(local, build_case_load_process("results", script, "source", "sink"))

    assert "two columns called" in errors["results"]


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql", "sqlserver"])
def test_concurrent_targets_add_a_column_once(local, create_database, dialect):
    url, sources = create_database(dialect), {f"t{n}": create_database("sqlite") for n in range(3)}
    rules = ", ".join(f'{{ connection = "{name}" }}' for name in sources)
    local.write_settings(f"[target_groups.all]\ninclude = [{rules}]", sink=url, **sources)
    create_legacy_table(local, url, "results", "a bigint", "1")
    output = '<OutputTable connection="sink" name="results"/>'
    local.configure(
        build_process("collect", build_sql("SELECT 2 AS a, 3 AS b") + output, targetGroup="all")
    )

    local.run("submit-batch")

    assert local.run_query("SELECT b FROM results WHERE a = 2", url) == [(3,)] * 3
    assert local.get_attempt_statuses() == ["Done"] * 3
