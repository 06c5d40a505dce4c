"""SSIS packages, against a stub catalog on a T-SQL server."""

import os
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy

from tests.support.process_xml import build_parameters, build_process
from tests.support.project import ProjectFixture
from tests.support.waiting import wait_until

NAME = "Etl.Sales.Load.dtsx"


@contextmanager
def open_catalog(root, create_database):
    """Yield a project with a stub SSISDB. Creating it fails if the server has a real one."""
    url = create_database("sqlserver")
    local = ProjectFixture(root)
    master = os.environ["ORCHESTRATOR_TEST_MSSQL_URL"]
    local.run_query("CREATE DATABASE SSISDB", master)
    catalog_url = (
        sqlalchemy.make_url(url).set(database="SSISDB").render_as_string(hide_password=False)
    )
    try:
        for batch in (Path(__file__).parents[3] / "support/ssisdb.sql").read_text().split("\nGO\n"):
            local.run_query(batch, catalog_url)
        local.write_settings(SSISDB=url, other="sqlite://")
        local.url = url
        local.query_catalog = lambda statement: local.run_query(statement, catalog_url)
        yield local
    finally:
        local.close()
        local.run_query("DROP DATABASE SSISDB", master)


@pytest.fixture
def catalog(tmp_path, create_database):
    with open_catalog(tmp_path / "project", create_database) as project:
        yield project


def list_catalog_calls(project):
    return [call for (call,) in project.query_catalog("SELECT call FROM dbo.calls ORDER BY id")]


def run_package(project, status, *messages):
    batch = project.start("submit-batch")
    wait_until(lambda: "start" in list_catalog_calls(project) or batch.process.poll())
    for message in messages:
        project.query_catalog(f"INSERT INTO catalog.event_messages VALUES (101, {message})")
    project.query_catalog(f"UPDATE catalog.executions SET status = {status}")
    return batch.wait()


@pytest.fixture(scope="module")
def package_run(tmp_path_factory, create_module_database):
    """A package with parameters and options, which logs three messages and succeeds."""
    recording = SimpleNamespace()
    with open_catalog(tmp_path_factory.mktemp("project"), create_module_database) as catalog:
        options = r"""<Package environment="Shared/Prod" loggingLevel="Verbose"
            use32BitRuntime="true">
            <Property path="\Package\Flow.Properties[EngineThreads]" value="4"/></Package>"""
        catalog.configure(
            build_process(NAME, options + build_parameters(full="true", region="e'u"))
        )

        recording.exit_code = run_package(
            catalog,
            7,
            "110, 1, 'OnWarning', 'Truncation may occur', 'Flow'",
            "70, 2, 'OnInformation', 'Validation phase is beginning', 'Flow'",
            "200, 3, 'BufferSizeTuning', 'Only 2449 rows fit', 'Flow'",
        )

        recording.calls = list_catalog_calls(catalog)
        recording.executions = catalog.run_json("executions")
        recording.events = catalog.run_json("events")
    return recording


def test_a_package_is_created_with_its_environment_and_runtime_and_then_started(package_run):
    assert package_run.exit_code == 0
    assert (package_run.calls[0], package_run.calls[-1]) == (
        "create Etl/Sales/Load.dtsx 8 1",
        "start",
    )


def test_a_package_gets_its_parameters(package_run):
    assert sorted(package_run.calls[1:-3]) == [
        "set 20 Region nvarchar e'u",
        "set 30 Full bit 1",
        "set 30 SprockitExecutionId int 1",
    ]


def test_a_package_gets_its_logging_level(package_run):
    assert package_run.calls[-3] == "set 50 LOGGING_LEVEL smallint 3"


def test_a_package_gets_its_property_overrides(package_run):
    assert package_run.calls[-2] == r"override \Package\Flow.Properties[EngineThreads] 4"


def test_the_catalogs_execution_id_becomes_a_property(package_run):
    assert package_run.executions[0]["properties"] == {"SsisExecutionId": "101"}


def test_a_packages_messages_become_events(package_run):
    assert [(record["message"], record["is_warning"]) for record in package_run.events] == [
        ("Truncation may occur", True),
        ("Only 2449 rows fit", False),
    ]


@pytest.mark.parametrize("status", [4, 9])
def test_only_status_7_is_success_and_the_catalogs_errors_are_recorded(catalog, status):
    catalog.configure(build_process(NAME, ""))

    assert run_package(catalog, status, "120, -1071636471, 'OnError', 'No login', 'Flow'") == 1

    errors = catalog.run_query(
        "SELECT ErrorNumber, ErrorMessage, SourceObject FROM Error ORDER BY ErrorId"
    )
    assert errors[0] == (-1071636471, "No login", "Flow")
    assert f"(status {status})" in errors[1][1]


def test_a_timeout_stops_the_package(catalog):
    catalog.configure(build_process(NAME, "", timeout=3))

    catalog.run("submit-batch", exit_code=1)

    assert list_catalog_calls(catalog)[-2:] == ["start", "stop"]
    assert catalog.get_attempt_statuses() == ["TimedOut"]


@pytest.fixture(scope="module", params=["store", "connection"])
def killed_handler(request, tmp_path_factory, create_module_database):
    """A package that logs a watermark and succeeds after its handler is killed."""
    recording = SimpleNamespace()
    with open_catalog(tmp_path_factory.mktemp("project"), create_module_database) as catalog:
        if request.param == "store":
            catalog.store = catalog.environment["ORCHESTRATOR_STORE"] = catalog.url
        else:
            catalog.run("install-logging", "SSISDB")
        catalog.configure(build_process(NAME, ""))
        batch = catalog.start("submit-batch")
        wait_until(lambda: "start" in list_catalog_calls(catalog))

        catalog.get_handler(NAME).kill()

        catalog.wait_for_attempts(NAME, "Lost", "Running")
        catalog.run_query(
            "EXEC sprockit.usp__LogExecutionProperty 1, 'SprockitProcessWatermark', 9", catalog.url
        )
        catalog.query_catalog("UPDATE catalog.executions SET status = 7")
        recording.exit_code = batch.wait()
        recording.calls = list_catalog_calls(catalog)
        recording.watermarks = catalog.run_json("watermark", "list")
    return recording


def test_a_package_whose_handler_died_is_monitored_again(killed_handler):
    assert killed_handler.exit_code == 0
    assert killed_handler.calls.count("start") == 1


def test_a_package_whose_handler_died_keeps_its_watermark(killed_handler):
    assert killed_handler.watermarks[0]["value"] == "9"


@pytest.fixture(scope="module")
def invalid_packages(tmp_path_factory, create_module_database):
    """A batch with an unknown package, and a package with an unknown environment."""
    recording = SimpleNamespace()
    with open_catalog(tmp_path_factory.mktemp("project"), create_module_database) as catalog:
        catalog.configure(
            build_process("Etl.Sales.Lod.dtsx", ""),
            build_process(NAME, '<Package environment="Test"/>'),
        )

        recording.summary = catalog.run("submit-batch", exit_code=1).stdout
        recording.calls = list_catalog_calls(catalog)
    return recording


def test_an_unknown_package_creates_no_execution(invalid_packages):
    assert "There is no package 'Lod.dtsx'" in invalid_packages.summary
    assert invalid_packages.calls == []


def test_an_unknown_environment_creates_no_execution(invalid_packages):
    assert "It has: Etl/Prod, Shared/Prod" in invalid_packages.summary
    assert invalid_packages.calls == []


def test_each_data_type_reaches_the_catalog_with_its_sql_type(catalog):
    cases = {
        "Byte": ("200", "tinyint 200"),
        "DateTime": ("2026-01-07T23:59:59.999456", "datetime2 2026-01-07 23:59:59.999456"),
        "Decimal": ("-12.50", "decimal -12.5"),
        "SByte": ("-128", "smallint -128"),
        "UInt32": ("4294967295", "bigint 4294967295"),
    }
    rows = ", ".join(f"(2, 30, 'Load.dtsx', '{name}', '{name}')" for name in cases)
    catalog.query_catalog(f"INSERT INTO catalog.object_parameters VALUES {rows}")
    values = {name: text for name, (text, _) in cases.items()}
    catalog.configure(build_process(NAME, build_parameters(**values)))

    assert run_package(catalog, 7) == 0

    # Servers differ in the zeros that end a fraction, and Babelfish calls decimal numeric.
    recorded = {
        call.replace("numeric", "decimal").rstrip("0") for call in list_catalog_calls(catalog)
    }
    assert {f"set 30 {name} {call}".rstrip("0") for name, (_, call) in cases.items()} <= recorded


def test_a_running_package_has_its_counters_sampled(catalog):
    catalog.query_catalog(
        "INSERT INTO dbo.counters VALUES (101, 'Rows read', 5000000000), (102, 'Rows read', 1)"
    )
    catalog.configure(build_process(NAME, ""))
    catalog.run("property", "set", "ProcessManagerPollInterval", 0.2)
    counters = "SELECT ExecutionId, CounterName, CounterValue FROM sprockit.SsisPerformanceCounters"

    batch = catalog.start("submit-batch")
    wait_until(lambda: len(catalog.run_query(counters)) >= 2, "two samples", timeout=9)
    catalog.query_catalog("UPDATE catalog.executions SET status = 7")

    assert batch.wait() == 0
    assert set(catalog.run_query(counters)) == {(1, "Rows read", 5_000_000_000)}
