"""Runs the examples of the tutorial and the how-to pages."""

import os
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.manual import DOCS, ExampleRunner, list_code_blocks
from tests.support.paths import REPOSITORY_ROOT
from tests.support.process_xml import build_command, build_parameters, build_process
from tests.support.project import ProjectFixture
from tests.support.servers import find_program

TESTED_PAGES = {
    "tutorial.md",
    "how-to/back-up-and-upgrade.md",
    "how-to/from-airflow.md",
    "how-to/from-elastic-jobs.md",
    "how-to/from-sprockit.md",
    "how-to/from-sql-agent.md",
    "how-to/from-ssis.md",
    "how-to/post-process.md",
    "how-to/recycle-errors.md",
    "how-to/switch-phases.md",
}


@pytest.fixture
def open_page(local):
    """Yield a function that returns the ExampleRunner of a named documentation page.

    Teardown fails unless the test has run every example on that page.
    """
    runners = []

    def create_runner(name):
        assert name in TESTED_PAGES
        runners.append(ExampleRunner(local, DOCS / name))
        return runners[-1]

    yield create_runner
    assert [block.section for runner in runners for block in runner.pending_blocks] == []


def query_warehouse(project, query):
    return sorted(project.run_query(query, f"sqlite:///{project.root}/warehouse.db"))


def get_predecessors(project):
    processes = project.run_json("graph")["processes"]
    return {process["name"]: sorted(process["needs"]) for process in processes}


def list_executions(project, batch_id):
    return project.run_query(
        "SELECT FqProcessName, EndStatus FROM sprockit.Execution JOIN sprockit.Process "
        f"USING (ProcessId) WHERE BatchId = {batch_id} ORDER BY ExecutionId"
    )


def list_batches(project):
    return project.run_query("SELECT ProcessGroup, Origin FROM sprockit.Batch ORDER BY BatchId")


def test_every_how_to_page_is_tested():
    assert {f"how-to/{page.name}" for page in (DOCS / "how-to").iterdir()} <= TESTED_PAGES


@pytest.fixture(scope="module")
def tutorial(tmp_path_factory):
    """The executions after each section of the tutorial."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        # The `installed` mark does not apply to module-scoped fixtures.
        local.fork_server = None
        local.environment["LC_ALL"] = "C"
        page = ExampleRunner(local, DOCS / "tutorial.md")

        page.run_section("Run")
        recording.after_run = list_executions(local, 1)

        page.run_section("Break", failing_command="orchestrator submit-batch")
        recording.after_failure = list_executions(local, 2)

        page.run_section("Restart")
        recording.after_restart = list_executions(local, 2)
        recording.is_published = (local.root / "outbox/warehouse.db").exists()

        page.run_section("Rewind")
        recording.after_rewind = list_executions(local, 2)
        assert [block.section for block in page.pending_blocks] == []

        (query,) = list_code_blocks(DOCS / "reference/tables.md", "sql")
        recording.query_rows = local.run_query(query.text)
    return recording


@pytest.mark.xdist_group("tutorial")
def test_the_tutorials_run_example_runs_both_processes(tutorial):
    assert tutorial.after_run == [("greet", "Done"), ("announce", "Done")]


@pytest.mark.xdist_group("tutorial")
def test_the_tutorials_failure_example_fails_only_the_export(tutorial):
    assert sorted(tutorial.after_failure) == [
        ("announce", "Done"),
        ("export", "Errored"),
        ("greet", "Done"),
    ]


@pytest.mark.xdist_group("tutorial")
def test_the_tutorials_restart_example_runs_the_unfinished_processes(tutorial):
    assert tutorial.after_restart == [
        *tutorial.after_failure,
        ("export", "Done"),
        ("publish", "Done"),
    ]
    assert tutorial.is_published


@pytest.mark.xdist_group("tutorial")
def test_the_tutorials_rewind_example_repeats_the_export_and_its_descendant(tutorial):
    assert tutorial.after_rewind == [
        *tutorial.after_restart,
        ("export", "Done"),
        ("publish", "Done"),
    ]


@pytest.mark.xdist_group("tutorial")
def test_the_table_references_query_lists_the_executions_of_the_latest_batch(tutorial):
    assert sorted(row[:2] for row in tutorial.query_rows) == sorted(tutorial.after_rewind)


def test_a_parameter_disables_a_phase(local, open_page):
    page = open_page("how-to/switch-phases.md")

    page.run_section("Mark the phase")
    page.run_section("Switch the phase off")
    local.run("submit-batch", "--param", "delete closed:apply_deletes=0")

    counts = query_warehouse(local, "SELECT sprockit_batch_id, customers FROM customer_counts")
    assert counts == [(1, 2), (2, 3), (3, 3)]
    assert local.run_json("schedules")[0]["parameters"] == {"apply_deletes": "0"}


def test_rejected_rows_are_recycled_on_request(local, open_page):
    page = open_page("how-to/recycle-errors.md")

    page.run_section("Keep the rejects")
    page.run_section("Try it")
    assert query_warehouse(local, "SELECT id FROM orders") == [(1,)]
    assert query_warehouse(local, "SELECT id, batch_id FROM rejects") == [(2, 1)]

    page.run_section("Recycle")
    assert query_warehouse(local, "SELECT id FROM orders") == [(1,), (2,)]
    assert query_warehouse(local, "SELECT id FROM rejects") == []


def test_post_processing_continues_until_the_work_is_finished(local, open_page):
    page = open_page("how-to/post-process.md")
    chain = [("load", "Manual"), ("hierarchy", "FollowOn"), ("hierarchy", "FollowOn")]

    page.run_section("Request batches until the work is finished")
    assert list_batches(local) == chain
    assert query_warehouse(local, "SELECT id, depth FROM units") == [(1, 0), (2, 1), (3, 2)]

    page.run_section("Disable the follow-on batches")
    assert list_batches(local) == [*chain, ("load", "Manual")]
    assert query_warehouse(local, "SELECT id FROM units WHERE depth IS NULL") == [(2,), (3,)]


def test_an_agent_jobs_steps_become_a_graph(local, open_page):
    open_page("how-to/from-sql-agent.md").run_section("Import the job")

    assert get_predecessors(local) == {
        "orders": [],
        "regions": [],
        "shortfall": ["orders", "regions"],
    }


def test_a_master_packages_tasks_become_a_graph(local, open_page):
    open_page("how-to/from-ssis.md").run_section("Import the master package")

    assert get_predecessors(local) == {"Etl.Sales.Orders.dtsx": [], "Clear rejects": []}


def test_a_dag_becomes_a_group(local, open_page):
    open_page("how-to/from-airflow.md").run_section("Move a DAG")

    totals = query_warehouse(local, "SELECT day, amount FROM daily_totals")
    assert totals == [("2026-03-01", 30), ("2026-03-02", 5)]


def test_an_elastic_job_step_runs_on_each_branch(local, open_page, postgresql, create_database):
    reports = local.environment["REPORTS_URL"] = create_database("postgresql")
    local.environment["SERVER_URL"] = postgresql.build_url("postgres")
    for order_count, name in enumerate(("branch_east", "branch_west", "branch_test"), 1):
        local.run_query(f"CREATE DATABASE {name}", reports)
        create_sql = f"CREATE TABLE orders AS SELECT generate_series(1, {order_count}) AS id"
        local.run_query(create_sql, postgresql.build_url(name))

    open_page("how-to/from-elastic-jobs.md").run_section("Move a step")

    assert sorted(local.run_query("SELECT sprockit_target, orders FROM order_counts", reports)) == [
        ("eu/branch_east", 1),
        ("eu/branch_west", 2),
    ]


#: PostgreSQL replaces SQL Server here. It has no cross-database calls, so one database holds
#: both Sprockit and the warehouse.
SPROCKIT_SCHEMA_SQL = """
CREATE SCHEMA sprockit;
CREATE TABLE sprockit.Process (
    ProcessId int, FqProcessName text, IsEnabled bool, LogLevel int, AvgDuration int
);
CREATE TABLE sprockit.Resource (
    ProcessId int, IsInput bool, DbName text, SchemaName text, ResourceName text
);
CREATE TABLE sprockit.Event (Message text);
INSERT INTO sprockit.Process VALUES
    (1, 'Dw.dbo.usp_LoadSales', true, 1, 90),
    (2, 'Dw.dbo.usp_StageSales', true, 0, NULL),
    (3, 'Dw.dbo.usp_Archive', false, 1, 5);
INSERT INTO sprockit.Resource VALUES
    (1, true, 'Dw', 'dbo', 'Staged'), (1, false, 'Dw', 'dbo', 'Sales'),
    (2, false, 'Dw', 'dbo', 'Staged'), (3, false, 'Dw', 'dbo', 'Archive');
INSERT INTO sprockit.Event VALUES ('History');
CREATE PROCEDURE sprockit.usp__LogExecutionEvent(
    sprockitExecutionId integer, msg text, rows bigint = NULL, isWarning boolean = false
) LANGUAGE sql AS 'INSERT INTO sprockit.Event VALUES (msg)';

CREATE SCHEMA dbo;
CREATE TABLE dbo.Staged (amount int);
CREATE TABLE dbo.Sales (amount int);
CREATE TABLE dbo.Archive (amount int);
CREATE PROCEDURE dbo.usp_StageSales() LANGUAGE sql AS 'INSERT INTO dbo.Staged VALUES (7)';
CREATE PROCEDURE dbo.usp_Archive() LANGUAGE sql AS 'INSERT INTO dbo.Archive VALUES (1)';
CREATE PROCEDURE dbo.usp_LoadSales(sprockitExecutionId int = -1) LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO dbo.Sales SELECT amount FROM dbo.Staged;
    CALL sprockit.usp__LogExecutionEvent(sprockitExecutionId, 'Loaded');
END $$;
"""


def test_sprockits_processes_and_their_logging_are_migrated(local, open_page, create_database):
    url = create_database("postgresql")
    local.run_query(SPROCKIT_SCHEMA_SQL, url)
    local.environment.update(DW_URL=url, SPROCKIT_URL=url)
    page = open_page("how-to/from-sprockit.md")

    page.run_section("Export the processes")
    page.run_section("Switch")

    assert local.run_query("SELECT amount FROM dbo.Sales", url) == [(7,)]
    assert local.run_query("SELECT amount FROM dbo.Archive", url) == []
    assert [event["message"] for event in local.run_json("events")] == ["Loaded"]
    assert local.run_query("SELECT Message FROM sprockit.Event", url) == [("History",)]


def test_the_readmes_example_is_ordered_by_its_sql(local):
    example, _ = list_code_blocks(REPOSITORY_ROOT / "README.md", "xml")
    local.run("init")
    local.write_file("processes/example.xml", example.text)

    local.run("configure")

    assert get_predecessors(local) == {"extract orders": [], "daily sales": ["extract orders"]}


def test_the_watermark_example_passes_its_value_to_the_next_batch(local):
    (example,) = list_code_blocks(DOCS / "reference/parameters.md", "xml")
    local.configure(example.text)

    local.run("submit-batch")
    local.run("submit-batch")

    assert "Extracting from 42" in local.run("logs", "extract").stdout


def test_a_restored_store_has_the_watermarks_of_its_backup(local, open_page, postgresql):
    def run_backup_and_restore(section):
        local.configure(build_process("extract", build_command("true") + initial_watermark))
        local.run("watermark", "set", "extract", "10")
        page.run_next_block(section)
        local.run("watermark", "set", "extract", "20")
        page.run_section(section)
        return [watermark["value"] for watermark in local.run_json("watermark", "list")]

    page = open_page("how-to/back-up-and-upgrade.md")
    initial_watermark = build_parameters(SprockitProcessWatermark=0)

    assert run_backup_and_restore("SQLite") == ["10"]
    assert local.run_query("PRAGMA journal_mode") == [("wal",)]

    url = local.environment["ORCHESTRATOR_STORE"] = postgresql.build_url(
        postgresql.create_database()
    )
    local.environment["STORE_DSN"] = url.replace("+psycopg", "")
    local.environment["PATH"] += f"{os.pathsep}{find_program('pg_dump').parent}"
    assert run_backup_and_restore("PostgreSQL") == ["10"]

    page.run_section("Upgrade")
