"""What `discover` schedules, orders and omits, without a server."""

import pytest

from orchestrator.model.errors import InvalidInputError
from orchestrator.operations.definitions.discover import discover_processes
from orchestrator.operations.definitions.discovery.candidates import NameFilter
from orchestrator.operations.definitions.script_expansion import load_process_files
from orchestrator.operations.definitions.validate import validate_process_files
from tests.support.project_files import UNREACHABLE_SQL_SERVER, write_project
from tests.support.ssis_packages import (
    build_copy_flow,
    build_package,
    build_package_task,
    build_sql_task,
)

POSTGRESQL = "postgresql://${UNSET_HOST}/dw"
LOAD = {"load.sql": "INSERT INTO dbo.fact SELECT n FROM dbo.source"}
WRITERS = {
    "adjust.sql": "CREATE PROC dbo.adjust AS INSERT dbo.fact VALUES (1)",
    "load.sql": "CREATE PROC dbo.[load] AS INSERT dbo.fact SELECT n FROM dbo.source",
    "truncate.sql": "CREATE PROC dbo.[truncate] AS TRUNCATE TABLE dbo.fact",
}
MASTER = "CREATE PROC dbo.nightly AS EXEC dbo.[truncate]; EXEC dbo.[load]; EXEC dbo.adjust"


class DiscoveredProject:
    """A project whose process file `discover` has generated from `files`."""

    def __init__(
        self, root, files, url=UNREACHABLE_SQL_SERVER, source=None, definitions=None, **patterns
    ):
        files = {f"sql/{name}": text for name, text in files.items()}
        self.project = write_project(root, files, url, definitions=definitions)
        source = source or str(root / "sql")
        self.result = discover_processes(
            self.project, source, None, "default", NameFilter(**patterns)
        )
        self.reasons = {o.name.removeprefix("sql/"): o.reason for o in self.result.omissions}
        (root / "processes").mkdir()
        (root / "processes/found.xml").write_text(self.result.xml)
        declarations = load_process_files(self.project, [root / "processes"]).declarations
        self.definitions = {d.definition.name: d.definition for d in declarations.values()}

    def list_errors(self):
        result = validate_process_files(self.project, (), offline=True, strict=False)
        return [error.message for error in result.errors]


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("table.sql", "CREATE TABLE dbo.t (n INT REFERENCES dbo.u (n))", "definition"),
        ("table.sql", "DROP TABLE IF EXISTS dbo.t; CREATE TABLE dbo.t (n INT)", "definition"),
        ("view.sql", "CREATE VIEW dbo.v AS SELECT n FROM dbo.fact", "definition"),
        ("index.sql", "CREATE INDEX i ON dbo.fact (n)", "definition"),
        ("drop.sql", "IF OBJECT_ID('dbo.fact') IS NOT NULL DROP TABLE dbo.fact", "drop"),
        ("drop.sql", "DROP TABLE dbo.fact; DELETE dbo.log", "drop"),
        ("drop.sql", "EXEC sp_MSforeachtable 'DROP TABLE ?'", "drop"),
        ("drop.sql", "DROP PROCEDURE dbo.old", "drop"),
        ("drop.sql", "DROP VIEW dbo.v; INSERT dbo.log VALUES ('dropped')", "drop"),
        (
            "seed.sql",
            "CREATE TABLE source (n INT); CREATE TABLE t (n INT); INSERT t VALUES (1)",
            "definition",
        ),
        ("login.sql", "EXEC sp_addlogin 'etl'", "no_effect"),
        ("security.sql", "CREATE ROLE etl; GRANT SELECT ON dbo.fact TO etl", "no_effect"),
        ("checks.sql", "SELECT 1 FROM dbo.a\nSELECT 2 FROM dbo.b", "no_effect"),
        ("init.sql", "DROP DATABASE Dw\nGO\nCREATE DATABASE Dw", "deployment"),
        ("Script.PostDeployment.sql", "INSERT dbo.t VALUES (1)", "deployment"),
        ("migrations/1.sql", "UPDATE dbo.t SET n = 1", "deployment"),
        ("source.sql", "SELECT * FROM dbo.source", "existing_table"),
        ("latin.sql", b"SELECT '\xe9'", "unreadable"),
        ("driver.sql", ":r missing.sql", "unreadable"),
        ("package.dtsx", "<not a package", "unreadable"),
    ],
)
def test_a_file_that_is_not_a_load_is_omitted_and_listed(tmp_path, name, text, reason):
    discovered = DiscoveredProject(tmp_path, {**LOAD, name: text})

    assert discovered.reasons == {name: reason}
    assert list(discovered.definitions) == ["load"]
    assert f"sql/{name}" in discovered.result.xml


@pytest.mark.parametrize(
    "text",
    [
        "DROP TABLE IF EXISTS dbo.t; SELECT n INTO dbo.t FROM dbo.fact",
        "SELECT n INTO work FROM dbo.fact; INSERT dbo.t SELECT n FROM work; DROP TABLE work",
        "TRUNCATE TABLE dbo.t",
        "EXEC dbo.sp_load_sales",
        "CREATE TABLE dbo.t (n INT); EXEC dbo.fill",
        "DROP TABLE IF EXISTS t; CREATE TABLE t (n INT); INSERT t VALUES (1)",
        "ALTER INDEX ALL ON dbo.fact REBUILD",
        "CREATE OR ALTER VIEW dbo.v AS SELECT n FROM dbo.fact",
        "DECLARE @s NVARCHAR(99) = DB_NAME(); EXEC (@s)",
    ],
)
def test_a_load_is_scheduled(tmp_path, text):
    assert list(DiscoveredProject(tmp_path, {"step.sql": text}).definitions) == ["step"]


def test_a_view_and_an_index_follow_the_rebuild_of_their_table(tmp_path):
    files = {
        "build.sql": "DROP TABLE IF EXISTS t CASCADE; CREATE TABLE t AS SELECT 1 AS n",
        "index.sql": "CREATE INDEX ON t (n)",
        "view.sql": "CREATE VIEW v AS SELECT n FROM t",
    }

    assert list(DiscoveredProject(tmp_path, files, POSTGRESQL).definitions) == [
        "build",
        "index",
        "view",
    ]


def test_a_load_that_drops_a_defined_table_is_omitted(tmp_path):
    files = {
        "table.sql": "CREATE TABLE dbo.t (n INT)",
        "reset.sql": "DROP TABLE dbo.t; INSERT dbo.log VALUES (1)",
    }

    assert DiscoveredProject(tmp_path, LOAD | files).reasons["reset.sql"] == "drop"


def test_a_load_that_relies_on_an_omitted_reset_is_marked(tmp_path):
    files = {"reset.sql": "DROP TABLE IF EXISTS dbo.fact; CREATE TABLE dbo.fact (n INT)", **LOAD}

    assert "only the omitted sql/reset.sql empties" in DiscoveredProject(tmp_path, files).result.xml


def test_only_the_procedures_of_a_database_project_are_scheduled(tmp_path):
    files = {
        "dw/dw.sqlproj": "<Project/>",
        "dw/Tables/fact.sql": "CREATE TABLE dbo.fact (n INT)",
        "dw/Scripts/seed.sql": "INSERT dbo.fact VALUES (0)",
        "dw/Procedures/load.sql": WRITERS["load.sql"],
        "dw/Procedures/get.sql": "CREATE PROC dbo.get AS SELECT n FROM dbo.fact",
        "dw/Procedures/teardown.sql": "CREATE PROC dbo.teardown AS DROP TABLE dbo.fact",
    }

    discovered = DiscoveredProject(tmp_path, files)

    assert list(discovered.definitions) == ["db.dbo.load"]
    assert discovered.result.definitions == "sql/dw"


def test_a_source_with_nothing_to_run_is_an_error_that_gives_the_reasons(tmp_path):
    with pytest.raises(InvalidInputError, match=r"no script or procedure to run.\n.*drop.sql"):
        DiscoveredProject(tmp_path, {"drop.sql": "DROP TABLE t"}, "sqlite:///w.db")


def test_a_query_fills_a_table_that_is_named_after_its_file(tmp_path):
    files = {
        "daily totals.sql": "SELECT n FROM source;",
        "report.sql": "SELECT n FROM daily_totals",
    }

    discovered = DiscoveredProject(tmp_path, files, "sqlite:///w.db")

    tables = [definition.output_table for definition in discovered.definitions.values()]
    assert [(t.name, t.mode) for t in tables] == [
        ("daily_totals", "replace"),
        ("report", "replace"),
    ]
    assert discovered.list_errors() == []


def test_writers_with_no_master_are_rejected_until_they_are_ordered(tmp_path):
    discovered = DiscoveredProject(tmp_path, WRITERS)

    assert ["their order is undefined" in e for e in discovered.list_errors()] == [True, True]
    assert sum("their order is undefined" in check for check in discovered.result.checks) == 2


def test_a_table_that_is_emptied_is_not_taken_for_a_log(tmp_path):
    files = {
        f"{index}.sql": f"{'DELETE log;' * (index == 0)} INSERT log VALUES (1); DELETE t{index}"
        for index in range(3)
    }

    assert DiscoveredProject(tmp_path, files).result.ignore_resources == []


@pytest.mark.parametrize(
    ("output_clause", "is_log_table"), [("", True), ("OUTPUT deleted.n", False)]
)
def test_a_table_whose_rows_are_moved_is_not_a_log_table(tmp_path, output_clause, is_log_table):
    files = {
        f"{index}.sql": f"UPDATE log SET n = 1 {output_clause}; DELETE t{index}"
        for index in range(3)
    }

    ignored_names = DiscoveredProject(tmp_path, files).result.ignore_resources

    assert bool(ignored_names) is is_log_table


@pytest.mark.parametrize("options", [{}, {"source": "db", "definitions": "sql"}])
def test_a_master_procedure_gives_the_order(tmp_path, options):
    discovered = DiscoveredProject(tmp_path, {**WRITERS, "nightly.sql": MASTER}, **options)

    steps = [
        (d.sequence, d.body.rpartition(".")[2].strip("[];"))
        for d in discovered.definitions.values()
    ]
    assert steps == [("dbo.nightly", name) for name in ("truncate", "load", "adjust")]


def test_a_driver_script_gives_the_order(tmp_path):
    files = {
        "a.sql": "INSERT INTO fact VALUES (1);",
        "b.sql": "TRUNCATE fact;",
        "run.sql": "\\ir b.sql\n\\ir a.sql",
    }

    discovered = DiscoveredProject(tmp_path, files, POSTGRESQL)

    steps = [(d.sequence, d.body.split()[0]) for d in discovered.definitions.values()]
    assert steps == [("run", "TRUNCATE"), ("run", "INSERT")]
    assert discovered.list_errors() == []


def test_a_driver_that_includes_a_drop_script_is_a_deployment(tmp_path):
    files = {
        "drop.sql": "DROP TABLE t;",
        "seed.sql": "CREATE TABLE u (n int); INSERT INTO u VALUES (1);",
        "install.sql": "\\ir drop.sql\n\\ir seed.sql",
    }

    assert list(DiscoveredProject(tmp_path, LOAD | files, POSTGRESQL).definitions) == ["load"]


def test_a_required_parameter_is_proposed_without_a_value(tmp_path):
    procedure = "CREATE PROC dbo.p @LoadDate DATE, @n INT = 1, @batch_id INT AS DELETE dbo.t"

    discovered = DiscoveredProject(tmp_path, {"p.sql": procedure})

    assert discovered.list_errors() == [
        "Parameter 'LoadDate' needs either a 'value' or a 'from'. Set one."
    ]


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        ({"includes": ["mart/*"]}, ["mart/sales"]),
        ({"includes": ["**/STAGE.sql", "dbo.usp_*"]}, ["stage", "db.dbo.usp_load"]),
        ({"excludes": ["mart", "usp_load"]}, ["stage"]),
    ],
)
def test_patterns_filter_by_path_or_object_name(tmp_path, patterns, names):
    files = {
        "mart/sales.sql": "DELETE a",
        "stage.sql": "DELETE b",
        "p.sql": "CREATE PROC dbo.usp_load AS DELETE c",
    }

    assert list(DiscoveredProject(tmp_path, files, **patterns).definitions) == names


def test_a_package_is_imported_once_with_its_children(tmp_path):
    files = {
        "Master.dtsx": build_package(build_package_task("Sales"), build_package_task("Stock")),
        "Sales.dtsx": build_package(build_copy_flow("dbo.a", "dbo.b")),
        "Stock.dtsx": build_package(build_sql_task("Load", "EXEC dbo.[load]")),
        "load.sql": WRITERS["load.sql"],
    }

    discovered = DiscoveredProject(tmp_path, files)

    assert [d.kind for d in discovered.definitions.values()] == ["Ssis", "Ssis"]
    called_names = [name for name, reason in discovered.reasons.items() if reason == "called"]
    assert called_names == ["Sales.dtsx", "Stock.dtsx", "db.dbo.load"]


@pytest.mark.parametrize(
    ("body", "is_scheduled"),
    [
        ("DROP TABLE dbo.source; INSERT dbo.log VALUES (1)", False),
        ("DROP TABLE dbo.source; CREATE TABLE dbo.source (n INT)", False),
        ("DROP TABLE dbo.fact; CREATE TABLE dbo.fact (n INT)", True),
        ("DROP TABLE dbo.source; SELECT 1 AS n INTO dbo.source", True),
    ],
)
def test_a_procedure_that_destroys_a_table_is_omitted(tmp_path, body, is_scheduled):
    discovered = DiscoveredProject(tmp_path, {**LOAD, "p.sql": f"CREATE PROC dbo.p AS {body}"})

    assert ("db.dbo.p" in discovered.definitions) == is_scheduled


def test_a_script_that_copies_and_drops_a_defined_table_is_omitted(tmp_path):
    files = {"t.sql": "CREATE TABLE t (n INT)", "x.sql": "SELECT * INTO u FROM t; DROP TABLE t"}

    assert DiscoveredProject(tmp_path, {**LOAD, **files}).reasons["x.sql"] == "drop"


def test_only_the_procedures_that_a_package_calls_are_omitted(tmp_path):
    bodies = {"s.[load all]": "EXEC s.nested", "s.nested": "DELETE t", "dw.[load all]": "DELETE u"}
    files = {f"{i}.sql": f"CREATE PROC {n} AS {bodies[n]}" for i, n in enumerate(bodies)}
    files["p.dtsx"] = build_package(build_sql_task("x", "-- EXEC dw.[load all]\nEXEC s.[load all]"))

    reasons = DiscoveredProject(tmp_path, files).reasons

    assert [name for name in reasons if reasons[name] == "called"] == [
        "db.s.load all",
        "db.s.nested",
    ]


def test_procedures_that_only_call_each_other_are_kept(tmp_path):
    files = {"a.sql": "CREATE PROC a AS DELETE t EXEC b", "b.sql": "CREATE PROC b AS EXEC a"}

    assert list(DiscoveredProject(tmp_path, files).definitions) == ["db.dbo.a", "db.dbo.b"]


@pytest.mark.parametrize("statement", ["DELETE catalog WHERE n = 1", "UPDATE catalog SET n = 1"])
def test_writers_that_change_a_table_differently_need_an_order(tmp_path, statement):
    files = {
        "a.sql": f"{statement}; INSERT a SELECT n FROM source",
        "b.sql": "INSERT catalog SELECT n FROM source; INSERT b SELECT n FROM source",
    }

    (error,) = DiscoveredProject(tmp_path, files).list_errors()

    assert "both write 'dbo.catalog'" in error


def test_a_file_that_one_script_exports_orders_the_script_that_loads_it(tmp_path):
    files = {"a.sql": "\\copy t FROM out/u.csv", "b.sql": "\\copy (TABLE t) TO out/u.csv"}

    (error,) = DiscoveredProject(tmp_path, files, POSTGRESQL).list_errors()

    assert "a reads out/u.csv, which b writes" in error
