"""Dependencies from SQL: `configure`, the start of a batch, `validate` and `discover`."""

import os
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.dialects import build_dialect_params
from tests.support.process_xml import build_process, build_sql
from tests.support.project import ProjectFixture, WarehouseFixture


def get_predecessors_by_process(project, *arguments):
    return {
        node["name"]: node["needs"] for node in project.run_json("graph", *arguments)["processes"]
    }


def create_procedure(project, name, body, *, replace=False):
    project.run_statements(
        postgresql=[
            f"CREATE OR REPLACE PROCEDURE dbo.{name}() LANGUAGE plpgsql AS $$ BEGIN {body}; END $$"
        ],
        sqlserver=[f"{'ALTER' if replace else 'CREATE'} PROCEDURE dbo.{name} AS {body}"],
    )


def create_tables(project, *names):
    for name in names:
        project.run_query(f"CREATE TABLE dbo.{name} (v VARCHAR(9))", project.url)


@pytest.fixture(
    scope="module", params=build_dialect_params("redeployment", ["postgresql", "sqlserver"])
)
def redeployment(request, tmp_path_factory, create_module_database):
    """Configured procedures, after which a view is redefined and a procedure gains dynamic SQL."""
    recording = SimpleNamespace()
    root = tmp_path_factory.mktemp("project")
    with closing(WarehouseFixture(root, request.param, create_module_database)) as warehouse:
        create_tables(warehouse, "a", "b")
        warehouse.run_query("CREATE VIEW dbo.v_a AS SELECT v FROM dbo.a", warehouse.url)
        create_procedure(warehouse, "publish", "INSERT INTO dbo.t SELECT v FROM dbo.v_a")
        create_procedure(warehouse, "load_a", "INSERT INTO dbo.a VALUES ('a')")
        create_procedure(warehouse, "load_b", "INSERT INTO dbo.b VALUES ('b')")
        warehouse.run("property", "set", "MaxConcurrentHandlers", 1)
        warehouse.configure(
            build_process("MyDb.dbo.publish", "", priority=1),
            build_process("MyDb.dbo.load_a", "", priority=2),
            build_process("MyDb.dbo.load_b", ""),
        )
        recording.predecessors = get_predecessors_by_process(warehouse)

        warehouse.run_query("DROP VIEW dbo.v_a", warehouse.url)
        warehouse.run_query("CREATE VIEW dbo.v_a AS SELECT v FROM dbo.b", warehouse.url)
        recording.batch_output = warehouse.run("submit-batch").stderr
        recording.rows = warehouse.read_rows()
        recording.configure_report = warehouse.run_json("configure")

        dynamic = {
            "postgresql": "EXECUTE 'DELETE FROM ' || user",
            "sqlserver": "DECLARE @t SYSNAME = DB_NAME() EXEC (@t)",
        }
        create_procedure(warehouse, "load_a", dynamic[warehouse.dialect], replace=True)
        recording.dynamic_sql_error = warehouse.run("submit-batch", exit_code=2).stderr
        recording.latest_batch = warehouse.run_json("status")["batch"]
    return recording


def test_procedures_are_ordered_through_views(redeployment):
    assert redeployment.predecessors["MyDb.dbo.publish"] == ["MyDb.dbo.load_a"]


def test_a_batch_infers_the_order_again_after_a_view_is_redefined(redeployment):
    assert "Inferred again" in redeployment.batch_output
    assert redeployment.rows == ["b"]


def test_the_resources_that_a_batch_infers_are_stored(redeployment):
    assert redeployment.configure_report["updated"] == []


def test_a_procedure_that_gains_dynamic_sql_rejects_the_batch(redeployment):
    assert "cannot be analyzed" in redeployment.dynamic_sql_error
    assert redeployment.latest_batch["id"] == 1


@pytest.fixture(scope="module")
def undeclared_scripts(tmp_path_factory):
    """Scripts without declared resources, which run and change while sqlglot is unavailable."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.write_settings('ignore_resources = ["*.log"]', db="sqlite:///w.db")
        log = "; CREATE TABLE IF NOT EXISTS log (n); INSERT INTO log VALUES (1)"
        scripts = {
            "report": "CREATE TABLE report AS SELECT sum(n) AS n FROM doubled",
            "view": "CREATE VIEW doubled AS SELECT n * 2 AS n FROM raw",
            "index": "CREATE INDEX ix ON raw (n)",
            "load": "CREATE TABLE raw AS SELECT 21 AS n; DELETE FROM raw WHERE n NOT IN raw" + log,
            "other": "CREATE TABLE other AS SELECT 1" + log,
        }
        local.configure(*(build_process(name, build_sql(text)) for name, text in scripts.items()))
        recording.needs = get_predecessors_by_process(local)

        # With the import of sqlglot blocked, only cached summaries are available.
        local.write_file("blocked/sqlglot.py", "raise SystemExit('parsed')")
        search_path = filter(None, (str(local.root / "blocked"), os.getenv("PYTHONPATH")))
        environment = {"PYTHONPATH": os.pathsep.join(search_path)}
        local.run("submit-batch", "processes", **environment)
        recording.report_rows = local.run_query(
            "SELECT n FROM report", f"sqlite:///{local.root}/w.db"
        )
        local.write_processes(build_process("other", build_sql("SELECT 2")))
        recording.configure_error = local.run("configure", exit_code=1, **environment).stderr
    return recording


@pytest.mark.xdist_group("undeclared_scripts")
def test_undeclared_scripts_run_in_the_inferred_order(undeclared_scripts):
    assert undeclared_scripts.needs == {
        "report": ["view", "index", "load"],
        "view": ["index", "load"],
        "index": ["load"],
        "load": [],
        "other": [],
    }
    assert undeclared_scripts.report_rows == [(42,)]


@pytest.mark.xdist_group("undeclared_scripts")
def test_a_changed_script_is_parsed_again(undeclared_scripts):
    assert "parsed" in undeclared_scripts.configure_error


def test_unresolved_sql_is_rejected_until_its_resources_are_declared(local, create_database):
    local.write_settings(db=create_database("postgresql"))
    dynamic = build_sql("SELECT 1;\nDO $$ BEGIN EXECUTE 'TRUNCATE ' || user; END $$")
    local.write_processes(
        build_process("a", dynamic, reads=["x"]), build_process("b", build_sql("SELEC oops FROM"))
    )

    error_output = local.run("configure", exit_code=2).stderr

    assert (
        "all.xml:2: The SQL of 'a' cannot be analyzed: line 2 of its script, `EXECUTE"
        in error_output
    )
    assert "SELEC oops" in error_output
    local.configure(
        build_process("a", dynamic, writes=["t"]), build_process("b", dynamic, infer="false")
    )


def test_a_stub_or_another_groups_script_does_not_hide_the_live_definition(local, create_database):
    url = create_database("postgresql")
    local.write_settings(db=url)
    local.run_query(
        "CREATE TABLE b (n int); CREATE VIEW v AS TABLE b; CREATE VIEW w AS TABLE b", url
    )
    stub = "DO $$ BEGIN IF to_regclass('w') IS NULL THEN CREATE VIEW w AS SELECT 1; END IF; END $$"
    local.configure(
        build_process("setup", build_sql("CREATE VIEW v AS SELECT 1"), group="setup"),
        build_process("stub", build_sql(stub)),
        build_process("load", build_sql("INSERT INTO b VALUES (1)")),
        *(build_process(f"read {view}", build_sql(f"TABLE {view}")) for view in "vw"),
    )

    report = get_predecessors_by_process(local, "--group", "default")

    assert (report["read v"], report["read w"]) == (["load"], ["stub", "load"])


def test_a_new_unresolved_statement_rejects_the_batch_despite_declared_outputs(
    local, create_database
):
    url = create_database("postgresql")
    local.write_settings(db=url)
    create = "CREATE OR REPLACE PROCEDURE p() LANGUAGE plpgsql AS $$ BEGIN {} END $$"
    local.run_query(create.format(""), url)
    local.configure(build_process("public.p", "", writes=["t"], infer="true"))
    local.run_query(create.format("EXECUTE 'SELECT ' || length(user);"), url)

    assert "run `orchestrator configure`" in local.run("submit-batch", exit_code=2).stderr
    assert "must cover that" in local.run("submit-batch", "processes").stderr


def test_a_database_name_matches_target_groups_and_connections_with_that_name(local):
    local.write_settings(
        '[target_groups.all]\ninclude = [{ connection = "dw", databases = "shop*" }]',
        dw="mssql://${A}/Dw",
        stg_copy="mssql://${B}/Stg",
        staging="mssql://${A}/Stg",
    )
    local.configure(
        build_process("shops", build_sql("DELETE dbo.a"), targetGroup="all"),
        build_process("stage", build_sql("DELETE dbo.b"), connection="staging"),
        build_process("read", build_sql("SELECT 1 FROM Shop1.dbo.a, Stg.dbo.b"), connection="dw"),
        build_process("each", build_sql("SELECT 1 FROM Stg.dbo.b"), targetGroup="all"),
    )

    assert get_predecessors_by_process(local) == {
        "shops": [],
        "stage": [],
        "read": ["shops", "stage"],
        "each": ["stage"],
    }


@pytest.fixture(
    scope="module", params=build_dialect_params("unreachable_database", ["postgresql", "sqlserver"])
)
def unreachable_database(request, tmp_path_factory, create_module_database):
    """A new procedure that is configured and submitted while its database is unreachable."""
    recording = SimpleNamespace()
    root = tmp_path_factory.mktemp("project")
    with closing(WarehouseFixture(root, request.param, create_module_database)) as warehouse:
        create_procedure(warehouse, "load", "INSERT INTO dbo.t VALUES ('a')")
        known_processes = (
            build_process("MyDb.dbo.load", ""),
            build_process("after", reads=["dbo.t"]),
        )
        warehouse.configure(*known_processes)
        warehouse.write_settings(MyDb=warehouse.url + "${UNSET}")

        new_process = build_process("MyDb.dbo.new", "")
        recording.configure_output = warehouse.configure(*known_processes, new_process).stderr
        recording.predecessors = get_predecessors_by_process(warehouse)
        recording.submit_error = warehouse.run("submit-batch", exit_code=2).stderr
    return recording


def test_an_unreachable_database_keeps_inferred_resources(unreachable_database):
    assert "inference is reused" in unreachable_database.configure_output
    assert unreachable_database.predecessors["after"] == ["MyDb.dbo.load"]


def test_a_new_procedure_in_an_unreachable_database_rejects_the_batch(unreachable_database):
    assert "MyDb.dbo.new could not be read" in unreachable_database.submit_error


@pytest.fixture(scope="module")
def validation(tmp_path_factory):
    """The results of `validate` without a store, first with errors and then with warnings."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        # The `installed` mark does not apply to module-scoped fixtures.
        local.fork_server = None
        local.write_settings(db="postgresql://${HOST}/db")
        local.environment["ORCHESTRATOR_STORE"] = "postgresql://${UNSET}/store"
        valid_process = build_process(
            "load", build_sql("INSERT INTO a SELECT * FROM lookup"), writes=["a"]
        )
        derive = build_sql("INSERT INTO b SELECT * FROM a; DELETE FROM c")
        local.write_processes(
            valid_process, build_process("derive", derive, writes=["b"], infer="false")
        )

        recording.report = local.run_json("validate", exit_code=2)

        local.write_settings(db="sqlite:///w.db")
        local.write_processes(
            valid_process.replace("<Outputs>", '<Outputs><Resource name="gone"/>')
        )
        recording.warning_output = local.run("validate").stdout
        recording.strict_result = local.run("validate", "--strict", exit_code=None)
        recording.database_files = list(local.root.glob("**/*.db"))
    return recording


@pytest.mark.xdist_group("validation")
def test_validate_reports_undeclared_writes_and_unordered_reads_as_errors(validation):
    assert [(error["line"], error["message"]) for error in validation.report["errors"]] == [
        (3, "The SQL of 'derive' writes public.c. Add it to <Outputs>."),
        (3, "The SQL of 'derive' reads public.a, and does not wait for load. Add it to <Inputs>."),
    ]


@pytest.mark.xdist_group("validation")
def test_validate_reports_other_declaration_mismatches_as_warnings(validation):
    assert "also reads main.lookup" in validation.warning_output
    assert "does not write gone" in validation.warning_output


@pytest.mark.xdist_group("validation")
def test_strict_validation_fails_on_a_warning(validation):
    assert validation.strict_result.exit_code == 2


@pytest.mark.xdist_group("validation")
def test_validate_creates_no_database(validation):
    assert validation.database_files == []


def test_validate_does_not_report_a_procedure_name_as_a_written_table(warehouse):
    create_procedure(warehouse, "load", "INSERT INTO dbo.t VALUES ('a')")
    warehouse.write_processes(build_process("MyDb.dbo.load", "", writes=["MyDb.dbo.t"]))

    assert warehouse.run_json("validate")["errors"] == []


@pytest.fixture(scope="module")
def discovery(tmp_path_factory, postgresql):
    """The results of `discover`, before and after a script with dynamic SQL is added."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        # The `installed` mark does not apply to module-scoped fixtures.
        local.fork_server = None
        url = postgresql.build_url(postgresql.create_database())
        local.run_query("CREATE TABLE etl_log (n int)", url)
        local.write_settings(db=url)
        log = "; INSERT INTO etl_log VALUES (1)"
        for name, text in {
            "1 report & <more>.sql": "CREATE TABLE report AS SELECT sum(n) FROM raw" + log,
            "staging/2_create.SQL": "\ufeffCREATE TABLE source AS SELECT 42 AS n;\r\n",
            "staging/3_load.sql": "CREATE TABLE raw AS TABLE source -- a comment\n" + log,
            "empty.sql": "",
        }.items():
            local.write_file(f"sql/{name}", text)

        recording.report = local.run_json("discover", "sql")
        local.write_file("processes/found.xml", local.run("discover", "sql").stdout)
        local.run("submit-batch", "processes")
        recording.report_rows = local.run_query("SELECT * FROM report", url)

        local.write_file("sql/odd.sql", "DO $$ BEGIN EXECUTE 'a--b' || user; END $$")
        recording.generated_xml = local.run("discover", "sql").stdout
        local.write_file("processes/found.xml", recording.generated_xml)
        recording.configure_error = local.run("configure", exit_code=2).stderr
    return recording


@pytest.mark.xdist_group("discovery")
def test_discover_generates_a_runnable_file(discovery):
    assert discovery.report_rows == [(42,)]


@pytest.mark.xdist_group("discovery")
def test_discover_proposes_to_ignore_a_log_table(discovery):
    assert discovery.report["ignore_resources"] == ["db.public.etl_log"]


@pytest.mark.xdist_group("discovery")
def test_a_discovered_script_that_cannot_be_analyzed_requires_review(discovery):
    assert "CHECK: Its SQL cannot be analyzed" in discovery.generated_xml
    assert "'odd' cannot be analyzed" in discovery.configure_error


def test_discover_omits_procedures_that_other_procedures_call(warehouse):
    create_tables(warehouse, "a")
    call = "CALL dbo.helper()" if warehouse.dialect == "postgresql" else "EXEC dbo.helper"
    create_procedure(warehouse, "helper", "INSERT INTO dbo.a VALUES ('a')")
    create_procedure(warehouse, "load", call)
    create_procedure(warehouse, "all_out", "INSERT INTO dbo.t SELECT v FROM dbo.a")

    warehouse.write_file("processes/found.xml", warehouse.run("discover", "mydb").stdout)
    warehouse.run("submit-batch", "processes")

    assert warehouse.read_rows() == ["a"]
    assert get_predecessors_by_process(warehouse) == {
        "MyDb.dbo.all_out": ["MyDb.dbo.load"],
        "MyDb.dbo.load": [],
    }


def test_discover_reads_a_directory_of_procedures_without_a_database(local):
    local.write_file(
        "sql/a.sql", "CREATE PROC dbo.a AS\nINSERT [dbo].[x] SELECT TOP 1 * FROM dbo.y\nGO"
    )
    local.write_file("sql/b.sql", "CREATE PROC dbo.b AS UPDATE t SET n = 1 FROM dbo.y t\nGO")

    report = local.run("discover", "sql").stdout

    assert "read as tsql" in report
    local.write_settings(db="mssql://${HOST}/Dw")
    local.write_file("processes/found.xml", report)
    local.run("configure")
    assert get_predecessors_by_process(local) == {"db.dbo.a": ["db.dbo.b"], "db.dbo.b": []}
