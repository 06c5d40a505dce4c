"""Celery workers and the dashboard, with the store on SQL Server."""

import signal
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from orchestrator.web.routes import api, batches, metrics
from orchestrator.web.routes import project as project_routes
from tests.support.dashboard import Dashboard
from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("sqlserver")

CHAIN = (
    build_process("a", writes=["x"], pools="source"),
    build_process("b", reads=["x"], writes=["y"]),
    build_process("c", reads=["y"]),
)
SETTINGS = '[pools]\nsource = 1\n[schedules.yearly]\ncron = "0 3 29 2 *"\ngroup = "default"\n'


@contextmanager
def open_fleet(root, create_database, redis_server):
    """Yield a project with a SQL Server store. Tests start one handler, as logins can be slow."""
    with closing(ProjectFixture(root, create_database("sqlserver"), redis_server.url)) as project:
        project.write_settings(SETTINGS)
        yield project


@pytest.fixture
def fleet(tmp_path, create_database, redis_server):
    with open_fleet(tmp_path / "project", create_database, redis_server) as project:
        yield project


def start_fleet(project, *processes):
    project.write_processes(*processes)
    project.run("configure")
    return project.start_workers(1, "--concurrency", 1)[0]


def get_end_statuses(project):
    rows = project.run_query("SELECT EndStatus FROM sprockit.Execution ORDER BY ExecutionId")
    return [status for (status,) in rows]


def test_a_failed_batch_is_restarted_from_its_failure(fleet):
    start_fleet(fleet, *CHAIN)
    fleet.inject_failure("b")
    assert "b is broken" in fleet.run("submit-batch", exit_code=1).output
    fleet.clear_failure("b")

    fleet.run("restart")

    assert fleet.trace.starts == ["a", "b", "b", "c"]
    assert get_end_statuses(fleet) == ["Done", "Errored", "Done", "Done"]


def test_stop_ends_the_work_on_a_worker(fleet):
    start_fleet(fleet, *CHAIN)
    fleet.block_steps("a")
    batch = fleet.start("submit-batch")
    fleet.wait_until_steps_start("a")

    assert fleet.run_json("stop")["batch"]["status"] == "Stopped"

    assert batch.wait() == 1
    assert get_end_statuses(fleet) == ["Stopped"]


def test_the_work_of_a_lost_worker_is_retried_on_another(fleet):
    fleet.write_settings("lease_seconds = 8")
    worker = start_fleet(fleet, build_process("a", extra="<Retry/>"))
    fleet.block_steps("a")
    batch = fleet.start("submit-batch")
    fleet.wait_until_steps_start("a")

    worker.kill()
    fleet.unblock_steps("a")
    fleet.start_workers(1, "--concurrency", 1)

    assert batch.wait() == 0
    assert get_end_statuses(fleet) == ["Lost", "Done"]


@pytest.fixture(scope="module")
def service_run(tmp_path_factory, create_module_database, redis_server):
    """A coordinator service that runs a detached batch, and then receives SIGTERM."""
    recording = SimpleNamespace()
    with open_fleet(
        tmp_path_factory.mktemp("project"), create_module_database, redis_server
    ) as fleet:
        start_fleet(fleet, *CHAIN)
        service = fleet.start("coordinator")
        service.wait_for_output("leads")

        fleet.run("submit-batch", "--detach")

        wait_until(lambda: len(fleet.trace.ends) >= len(CHAIN), "the batch to end")
        recording.trace = fleet.trace
        recording.doctor_checks = fleet.run_json("doctor", "--timeout", 60)["checks"]
        service.process.send_signal(signal.SIGTERM)
        recording.exit_code = service.wait()
        recording.output = service.output
    return recording


def test_a_coordinator_service_runs_a_detached_batch(service_run):
    assert service_run.trace.ends == ["a", "b", "c"]


def test_doctor_passes_while_the_services_run(service_run):
    assert {check["status"] for check in service_run.doctor_checks} == {"ok"}


def test_a_coordinator_service_exits_without_warnings_on_sigterm(service_run):
    assert service_run.exit_code == 0
    assert "WARNING" not in service_run.output


def list_get_paths():
    """Return a path for every GET route, with the query parameters that any route requires."""
    return [
        f"{route.path.format(batch_id=1)}?name=b&process=b"
        for module in (api, batches, metrics, project_routes)
        for route in module.router.routes
        if "GET" in route.methods and route.path != "/resource"
    ] + ["/resource?name=x"]


@pytest.fixture(scope="module")
def dashboard_responses(tmp_path_factory, create_module_database, redis_server):
    """The dashboard's responses while `b` is running, and after it has failed."""
    recording = SimpleNamespace()
    with open_fleet(
        tmp_path_factory.mktemp("project"), create_module_database, redis_server
    ) as fleet:
        start_fleet(fleet, *CHAIN)
        fleet.block_steps("b")
        fleet.inject_failure("b")
        web = Dashboard(fleet)
        batch = web.submit_batch()
        fleet.wait_until_steps_start("b")
        fleet.run_query(
            "INSERT INTO sprockit.SqlActivity (SampleDateTime, IntervalSeconds, ExecutionId, "
            "ConnectionName, ChainDepth, SessionId, WaitType, BlockingSessionId) "
            "VALUES (SYSUTCDATETIME(), 60, 2, 'Db', 0, 51, 'LCK_M_X', 52)"
        )
        filtered = [
            "/?group=default&status=Errored&page=2",
            "/processes?search=%5B",
            "/graph?search=b",
        ]
        paths = [*list_get_paths(), *filtered, "/batches/1/events?warnings=true"]

        recording.statuses_during_batch = {path: web.get(path).status for path in paths}
        recording.activity_page = web.get("/activity").text
        fleet.unblock_steps("b")
        web.wait_for_status(batch, "Errored")

        recording.statuses_after_failure = {path: web.get(path).status for path in paths}
        recording.batch_page = web.get("/batches/1").text
        recording.second_process_page = web.get_json("/api/processes?size=2&page=2")
    return recording


def test_every_page_is_served_during_a_batch(dashboard_responses):
    statuses = dashboard_responses.statuses_during_batch

    assert statuses == dict.fromkeys(statuses, 200)


def test_every_page_is_served_after_a_failure(dashboard_responses):
    statuses = dashboard_responses.statuses_after_failure

    assert statuses == dict.fromkeys(statuses, 200)


def test_the_activity_page_shows_the_blocking_session(dashboard_responses):
    assert "session 52" in dashboard_responses.activity_page


def test_the_batch_page_shows_the_error(dashboard_responses):
    assert "b is broken" in dashboard_responses.batch_page


def test_the_process_list_is_paged(dashboard_responses):
    assert [row["name"] for row in dashboard_responses.second_process_page] == ["c"]


def send_api_action(web, action, **fields):
    if action == "submit":
        web.submit_batch()
    else:
        web.post_json(f"/api/batches/1/{action}", **fields)


def send_form_action(web, action, **fields):
    path = "/submit" if action == "submit" else f"/batches/1/{action}"
    page = web.get(f"{path}?process={fields['process']}" if fields else path)
    extra = {"group": "default"} if action == "submit" else {}
    assert web.submit_form(page, dry_run="false", **fields, **extra).status == 303


@pytest.mark.parametrize("send_action", [send_api_action, send_form_action])
def test_every_action_controls_a_batch(fleet, send_action):
    start_fleet(fleet, *CHAIN)
    fleet.block_steps("b")
    web = Dashboard(fleet)
    send_action(web, "submit")
    fleet.wait_until_steps_start("b")

    send_action(web, "stop")
    web.wait_for_status("/api/batches/1", "Stopped")
    send_action(web, "rewind", process="a")
    send_action(web, "skip", process="b")
    send_action(web, "restart")

    web.wait_for_status("/api/batches/1", "Done")
    assert fleet.trace.starts == ["a", "b", "a", "c"]
