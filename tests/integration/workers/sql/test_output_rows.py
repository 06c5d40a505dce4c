"""A retry, a restart or a rewind deletes only the rows that its own batch and process wrote."""

import shutil

import pytest

from tests.support.case_batch import build_case_load_process
from tests.support.legacy_tables import create_legacy_table
from tests.support.process_xml import build_process, build_sql

SCRIPT = "SELECT n FROM source"
#: The batch id, process and execution id of the first execution in any store.
FIRST_IDS = (1, "results", 1)
REPLACING = (
    build_sql("SELECT 1 AS n") + '<OutputTable connection="db" name="counts" mode="replace"{}/>'
)


class AppendingLoad:
    """A process that appends the one row of a SQLite table to the table `results`."""

    def __init__(self, project, source_url, url):
        self.project, self.source_url, self.url = project, source_url, url
        project.write_settings(source=source_url, sink=url)
        project.configure(build_case_load_process("results", SCRIPT, "source", "sink"))

    def set_source(self, number):
        """Make `number` the source's one row. With None, drop the source so that the load fails."""
        self.project.run_query("DROP TABLE IF EXISTS source", self.source_url)
        if number is not None:
            self.project.run_query(f"CREATE TABLE source AS SELECT {number} AS n", self.source_url)

    def submit_batch(self, number):
        self.set_source(number)
        self.project.run("submit-batch", exit_code=int(number is None))

    def rewind_and_restart(self, number, exit_code=0):
        self.set_source(number)
        self.project.run("rewind", "results")
        return self.project.run("restart", exit_code=exit_code)

    def execute_statements(self, *statements):
        for statement in statements:
            self.project.run_query(statement, self.url)

    def read_result_numbers(self):
        return sorted(n for (n,) in self.project.run_query("SELECT n FROM results", self.url))


@pytest.fixture
def create_load(local, create_database):
    return lambda dialect: AppendingLoad(local, create_database("sqlite"), create_database(dialect))


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql", "sqlserver"])
def test_a_restored_store_keeps_the_rows_of_the_batch_that_had_its_ids(
    local, create_load, dialect, tmp_path
):
    load, store_directory = create_load(dialect), local.root / ".orchestrator"
    shutil.copytree(store_directory, tmp_path / "backup")
    load.submit_batch(1)
    shutil.rmtree(store_directory)
    shutil.copytree(tmp_path / "backup", store_directory)
    load.submit_batch(2)

    load.rewind_and_restart(3)

    assert load.read_result_numbers() == [1, 3]


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
@pytest.mark.parametrize(
    ("columns", "values"),
    [
        ("sprockit_execution_id int", "1"),
        ("sprockit_batch_id int, sprockit_process text", "1, 'results'"),
    ],
)
def test_a_users_table_keeps_another_stores_rows(create_load, dialect, columns, values):
    load = create_load(dialect)
    load.execute_statements(
        f"CREATE TABLE results (n int, {columns})", f"INSERT INTO results VALUES (1, {values})"
    )
    load.submit_batch(2)

    load.rewind_and_restart(3)

    assert load.read_result_numbers() == [1, 3]


@pytest.mark.parametrize("dialect", ["sqlserver"])
def test_ambiguous_rows_are_kept_until_the_user_tags_them(create_load, dialect):
    load = create_load(dialect)
    load.execute_statements(
        "CREATE TABLE results (n int, sprockit_execution_id int); INSERT results VALUES (1, 1)"
    )
    load.submit_batch(2)

    message = load.rewind_and_restart(3, exit_code=1).stdout
    assert load.read_result_numbers() == [1, 2]

    batch_start = message.partition("set it to '")[2].partition("'")[0]
    load.execute_statements(
        "ALTER TABLE results ADD sprockit_batch_start datetimeoffset",
        f"UPDATE results SET sprockit_batch_start = '{batch_start}' WHERE n = 2",
    )
    load.project.run("restart")
    assert load.read_result_numbers() == [1, 3]


def test_an_attempt_that_stored_nothing_deletes_nothing(local, create_load):
    load = create_load("sqlite")
    create_legacy_table(local, load.url, "results", "n INTEGER", "1", FIRST_IDS)
    load.submit_batch(None)
    load.set_source(2)

    local.run("restart")

    assert load.read_result_numbers() == [1, 2]


def test_an_attempt_whose_commit_is_rejected_deletes_no_other_rows(create_load):
    load = create_load("postgresql")
    load.execute_statements(
        "CREATE TABLE results (n int UNIQUE INITIALLY DEFERRED, sprockit_execution_id int)",
        "INSERT INTO results VALUES (1, 1)",
    )
    load.set_source(1)
    load.project.run("submit-batch", exit_code=1)
    load.set_source(2)

    load.project.run("restart")

    assert load.read_result_numbers() == [1, 2]


@pytest.mark.parametrize(
    ("has_other_rows", "expected_numbers"), [(False, [3]), (True, [1, 2])], ids=["own", "mixed"]
)
def test_rows_from_before_an_upgrade_are_deleted_only_if_their_count_agrees(
    local, create_load, has_other_rows, expected_numbers
):
    load = create_load("sqlite")
    load.submit_batch(2)
    load.execute_statements("DROP TABLE results")
    create_legacy_table(local, load.url, "results", "n INTEGER", "2", FIRST_IDS)
    local.run_query("UPDATE Execution SET OutputText = 'Rows for results: 1' || char(10)")
    if has_other_rows:
        load.execute_statements("INSERT INTO results VALUES (1, 1, 'results', NULL, 1)")

    load.rewind_and_restart(3, exit_code=int(has_other_rows))

    assert load.read_result_numbers() == expected_numbers


def test_another_stores_rows_stay_after_the_user_deletes_those_of_the_batch(local, create_load):
    load = create_load("sqlite")
    load.execute_statements(
        "CREATE TABLE results (n INTEGER PRIMARY KEY, sprockit_execution_id int)",
        "INSERT INTO results VALUES (1, 1)",
    )
    load.submit_batch(2)
    load.rewind_and_restart(3, exit_code=1)
    load.execute_statements("DELETE FROM results WHERE n = 2")

    local.run("restart", exit_code=1)

    assert load.read_result_numbers() == [1]


def test_a_renamed_process_replaces_the_rows_of_its_earlier_attempt(local, create_load):
    load = create_load("sqlite")
    load.submit_batch(1)
    renamed = build_case_load_process("new", SCRIPT, "source", "sink", "results")
    local.configure(renamed.replace('name="new"', 'name="new" renamedFrom="results"'))
    load.set_source(2)

    local.run("rewind", "results")
    local.run("restart")

    assert load.read_result_numbers() == [2]


@pytest.mark.parametrize(
    ("option", "new_value", "expected_processes"),
    [("", 2, ["new"]), (' shared="true"', 1, ["new"]), (' shared="true"', 2, ["new", "old"])],
)
def test_a_pruned_process_leaves_no_rows_in_a_table_that_its_successor_replaces(
    local, create_database, option, new_value, expected_processes
):
    url = create_database("sqlite")
    local.write_settings('[target_groups.all]\ninclude = [{ connection = "db" }]', db=url)
    body = REPLACING.format(option)
    local.configure(build_process("old", body, targetGroup="all"))
    local.run("submit-batch")
    local.configure(build_process("new", body.replace("1", str(new_value)), targetGroup="all"))

    local.run("submit-batch")

    rows = local.run_query("SELECT sprockit_process FROM counts ORDER BY 1", url)
    assert [name for (name,) in rows] == expected_processes
