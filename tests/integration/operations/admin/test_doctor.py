"""`doctor` and `health`."""

import socket
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture, build_odbc_url
from tests.support.servers import RedisTestServer, find_free_port


def run_doctor(project, *options, exit_code=0, **environment):
    report = project.run_json("doctor", *options, exit_code=exit_code, **environment)
    assert report["ok"] == (exit_code == 0)
    return {check["name"]: f"{check['status']}: {check['message']}" for check in report["checks"]}


def assert_findings(findings, expected):
    for name, (status, text) in expected.items():
        assert findings[name].startswith(status), findings[name]
        assert text in findings[name]


@pytest.fixture(scope="module")
def new_project(tmp_path_factory):
    """The output of `doctor` and `health` in a project without a store."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.write_settings(warehouse="sqlite:///warehouse.db")
        recording.paths_before = set(local.root.rglob("*"))

        recording.doctor_output = local.run("doctor").stdout
        recording.health_error = local.run("health", "worker", exit_code=3).stderr

        recording.paths_after = set(local.root.rglob("*"))
    return recording


@pytest.mark.xdist_group("new_project")
def test_a_new_project_passes(new_project):
    _, *lines = new_project.doctor_output.splitlines()

    statuses = {line[:20].strip(): line[20:].split()[0] for line in lines}
    assert statuses == {
        **dict.fromkeys(["settings", "variables", "ODBC drivers", "broker"], "ok"),
        **dict.fromkeys(["connection warehouse", "store"], "warning"),
        **dict.fromkeys(
            ["store access", "properties", "process files", "workers", "coordinator", "schedules"],
            "skipped",
        ),
    }


@pytest.mark.xdist_group("new_project")
def test_health_fails_without_a_store(new_project):
    assert "no store yet" in new_project.health_error


@pytest.mark.xdist_group("new_project")
def test_doctor_and_health_create_no_files(new_project):
    assert new_project.paths_after == new_project.paths_before


def test_an_unreachable_store_fails_and_the_other_checks_still_run(local):
    findings = run_doctor(
        local, exit_code=3, ORCHESTRATOR_STORE=f"postgresql://127.0.0.1:{find_free_port()}/db"
    )

    assert_findings(
        findings, {"store": ("failed", "`store` setting"), "broker": ("ok", "No broker")}
    )


def test_invalid_settings_exit_with_2(local):
    local.write_settings('borker = "redis://cache"')

    assert "Did you mean 'broker'?" in run_doctor(local, exit_code=2)["settings"]


@pytest.fixture(scope="module")
def broken_project(tmp_path_factory, postgresql, redis_server):
    """The findings for a project with an empty store, a closed broker and broken connections."""
    recording = SimpleNamespace()
    store_url = postgresql.build_url(postgresql.create_database())
    with (
        closing(
            ProjectFixture(tmp_path_factory.mktemp("project"), store_url, redis_server.url)
        ) as fleet,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        unresponsive_url = f"postgresql://etl@127.0.0.1:{listener.getsockname()[1]}/db"
        fleet.write_file("notes.db", "This is not a database, whatever its name may say. " * 9)
        fleet.write_settings(
            '[parameters]\nregion = "${NO_REGION}"',
            **{f"unresponsive{number}": unresponsive_url for number in range(8)},
            good=fleet.store,
            odbc=build_odbc_url(fleet.store),
            # The server repeats the user's name, which is also the password here.
            denied=postgresql.build_url("postgres", "${SECRET}:${SECRET}"),
            unset=postgresql.build_url("postgres", "etl:${NO_PASSWORD}"),
            driverless="mssql://127.0.0.1/db?driver=No+Such+Driver",
            damaged="sqlite:///notes.db",
            misplaced="sqlite:///nowhere/a.db",
        )
        started_at = time.monotonic()
        closed_broker_url = f"redis://:${{SECRET}}@127.0.0.1:{find_free_port()}"
        recording.findings = run_doctor(
            fleet,
            "--timeout",
            2,
            exit_code=3,
            SECRET="hunter22",
            ORCHESTRATOR_BROKER=closed_broker_url,
        )
        recording.seconds = time.monotonic() - started_at
        recording.store_schemas = fleet.run_query("SELECT to_regnamespace('sprockit')")
    return recording


@pytest.mark.xdist_group("broken_project")
def test_every_failure_is_reported(broken_project):
    assert_findings(
        broken_project.findings,
        {
            "variables": ("failed", "NO_PASSWORD, NO_REGION"),
            "ODBC drivers": ("failed", "Not installed: No Such Driver."),
            "connection good": ("ok", "Connected"),
            "connection odbc": ("ok", "Connected"),
            "connection unresponsive7": ("failed", "No response in 2 s"),
            "connection denied": ("failed", 'authentication failed for user "***"'),
            "connection unset": ("failed", "NO_PASSWORD is not set"),
            "connection driverless": ("failed", "Install that ODBC driver"),
            "connection damaged": ("failed", "not a database"),
            "connection misplaced": ("failed", "no directory"),
            "broker": ("failed", "Check that Redis"),
            "store": ("failed", "orchestrator configure"),
        },
    )


@pytest.mark.xdist_group("broken_project")
def test_unresponsive_connections_are_checked_concurrently(broken_project):
    assert broken_project.seconds < 12


@pytest.mark.xdist_group("broken_project")
def test_no_finding_contains_a_password(broken_project):
    assert "hunter22" not in str(broken_project.findings)


@pytest.mark.xdist_group("broken_project")
def test_doctor_creates_no_schema_in_an_empty_store(broken_project):
    assert broken_project.store_schemas == [(None,)]


@pytest.fixture(scope="module")
def reachable_services(tmp_path_factory):
    """The findings for a misconfigured store and broker, and then for an outdated store."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.configure(build_process("a"))
        local.block_steps("a")
        batch = local.start("submit-batch")
        local.wait_until_steps_start("a")
        batch.kill()
        local.run_query("UPDATE sprockit.Lease SET LeaseSeconds = 0")
        local.run_query(
            "UPDATE Property SET PropertyValue = 'x' WHERE PropertyName = 'BatchTimeout'"
        )
        local.write_processes(build_process("b"))

        with RedisTestServer() as redis, redis.create_client() as client:
            client.config_set("maxmemory-policy", "allkeys-lru")
            recording.findings = run_doctor(local, exit_code=3, ORCHESTRATOR_BROKER=redis.url)

        local.run_query("UPDATE store_format SET version_num = '0000'")
        recording.outdated_store_findings = run_doctor(local, exit_code=3)
    return recording


@pytest.mark.xdist_group("reachable_services")
def test_failures_of_reachable_services_are_reported(reachable_services):
    assert_findings(
        reachable_services.findings,
        {
            "broker": ("failed", "Set maxmemory-policy noeviction"),
            "store": ("ok", "format"),
            "properties": ("failed", "BatchTimeout"),
            "process files": ("failed", "processes/all.xml. Run `orchestrator configure`"),
            "workers": ("failed", "orchestrator worker"),
            "coordinator": ("failed", "Batch 1 is running, but has no coordinator"),
        },
    )


@pytest.mark.xdist_group("reachable_services")
def test_an_outdated_store_requires_an_upgrade(reachable_services):
    assert "orchestrator upgrade" in reachable_services.outdated_store_findings["store"]


def test_the_write_check_leaves_the_store_unchanged(any_store):
    any_store.run("upgrade")
    lease_rows = any_store.run_query("SELECT * FROM sprockit.Lease")

    assert run_doctor(any_store, "--timeout", 60)["store access"] == "ok: The login can write."

    assert any_store.run_query("SELECT * FROM sprockit.Service") == []
    assert any_store.run_query("SELECT * FROM sprockit.Lease") == lease_rows


def test_a_login_that_cannot_write_to_the_store_fails(fleet, postgresql):
    fleet.run("upgrade")
    database = fleet.store.rpartition("/")[2]
    fleet.run_query(f"CREATE ROLE {database} LOGIN PASSWORD 'reader' IN ROLE pg_read_all_data")
    reader_url = postgresql.build_url(database, login=f"{database}:reader")

    findings = run_doctor(fleet, exit_code=3, ORCHESTRATOR_STORE=reader_url, ORCHESTRATOR_BROKER="")

    assert_findings(findings, {"store access": ("failed", "permission denied")})


@pytest.mark.xdist_group("sqlserver")
def test_doctor_reports_a_trigger_that_is_incompatible_with_a_sql_server_store(
    tmp_path, create_database
):
    with closing(ProjectFixture(tmp_path / "project", create_database("sqlserver"))) as project:
        project.run("upgrade")
        project.run_query(
            "CREATE TRIGGER sprockit.tr_audit ON sprockit.Lease AFTER UPDATE AS RETURN"
        )

        findings = run_doctor(project, "--timeout", 60, exit_code=3)

    assert_findings(findings, {"store access": ("failed", "sprockit.tr_audit")})


def test_health_counts_only_a_live_service_on_this_host(local):
    coordinator = local.start("coordinator")
    coordinator.wait_for_output("leads")
    (name,) = local.run_json("health", "coordinator")

    local.run_query(
        "UPDATE sprockit.Service SET ServiceType = 'Worker', ServiceName = 'etl@other:1'"
    )
    assert "No worker on" in local.run("health", "worker", exit_code=3).stderr

    coordinator.kill()
    local.run_query("DELETE FROM sprockit.Service WHERE ServiceType = 'Coordinator'")
    local.run_query(
        f"UPDATE sprockit.Service SET ServiceType = 'Coordinator', ServiceName = '{name}'"
    )
    assert "No coordinator on" in local.run("health", "coordinator", exit_code=3).stderr
