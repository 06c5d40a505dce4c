"""How `orchestrator serve` runs the batches that it starts, and how it shuts down."""

import signal
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.dashboard import start_dashboard
from tests.support.process_xml import build_command, build_process
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store
from tests.support.waiting import wait_until

CHAIN = (build_process("a"), build_process("b", after=["a"]), build_process("c", after=["b"]))


def shut_down_dashboard(dashboard):
    dashboard.command.process.send_signal(signal.SIGTERM)
    assert dashboard.command.wait() == 0


@pytest.fixture(scope="module")
def interrupted_batch(tmp_path_factory):
    """A batch that is stopped through the API, restarted, and then stopped by a shutdown."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        dashboard = start_dashboard(local, *CHAIN)
        local.block_steps("a")
        batch_path = dashboard.submit_batch()
        local.wait_until_steps_start("a")
        recording.conflict = dashboard.post_json("/api/batches", 409)

        recording.stop_response = dashboard.post_json(f"{batch_path}/stop")
        dashboard.wait_for_status(batch_path, "Stopped")
        dashboard.post_json(f"{batch_path}/restart")
        local.wait_until_steps_start("a", "a")
        shut_down_dashboard(dashboard)

        recording.attempt_statuses = local.get_attempt_statuses("a")
        recording.output = dashboard.command.output
    return recording


@pytest.mark.xdist_group("interrupted_batch")
def test_a_submission_conflicts_with_a_running_batch(interrupted_batch):
    assert "still running" in interrupted_batch.conflict["error"]


@pytest.mark.xdist_group("interrupted_batch")
def test_stop_returns_the_processes_that_it_stops(interrupted_batch):
    assert interrupted_batch.stop_response["processes"] == ["a"]


@pytest.mark.xdist_group("interrupted_batch")
def test_a_shutdown_stops_the_dashboards_batches(interrupted_batch):
    assert interrupted_batch.attempt_statuses == ["Stopped", "Stopped"]
    assert "Traceback" not in interrupted_batch.output


def test_a_shutdown_does_not_stop_a_batch_that_a_command_follows(local):
    dashboard = start_dashboard(local, *CHAIN)
    local.block_steps("a")
    submit_command = local.start("submit-batch")
    local.wait_until_steps_start("a")
    dashboard.post_json("/api/batches/1/restart")
    dashboard.command.wait_for_output("Following batch 1")

    shut_down_dashboard(dashboard)
    local.unblock_steps("a")

    assert submit_command.wait() == 0
    assert local.trace.starts == ["a", "b", "c"]


@pytest.fixture(scope="module", params=["local", "fleet"])
def api_submission(request, tmp_path_factory, postgresql, redis_server):
    """A batch that is submitted with a token, and whose process requests a follow-on."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        script = build_command(
            "env > environment; orchestrator log-property SprockitFollowOn later"
        )
        dashboard = start_dashboard(
            project,
            build_process("requester", script),
            build_process("follow_on", group="later"),
            ORCHESTRATOR_TOKEN="secret-token",
        )

        headers = {"Authorization": "Bearer secret-token"}
        recording.response = dashboard.post("/api/batches", {"group": "default"}, **headers)
        project.wait_until_steps_start("follow_on")
        recording.trace = project.trace
        recording.process_environment = (project.root / "environment").read_text()
    return recording


@pytest.mark.xdist_group("api_submission")
def test_a_submission_returns_the_location_of_its_batch(api_submission):
    assert api_submission.response.headers["Location"] == "/api/batches/1"


@pytest.mark.xdist_group("api_submission")
def test_the_dashboard_runs_follow_on_batches(api_submission):
    assert "follow_on" in api_submission.trace.starts


@pytest.mark.xdist_group("api_submission")
def test_processes_do_not_inherit_the_token(api_submission):
    assert "secret-token" not in api_submission.process_environment


def test_many_batches_run_concurrently(local):
    groups = [f"g{index}" for index in range(17)]
    dashboard = start_dashboard(local, *(build_process(group, group=group) for group in groups))
    local.block_steps(*groups)

    batch_paths = [dashboard.submit_batch(group=group) for group in groups]
    local.unblock_steps(*groups)

    for batch_path in batch_paths:
        dashboard.wait_for_status(batch_path, "Done")
    assert sorted(local.trace.starts) == sorted(groups)


def test_stop_ends_a_batch_whose_coordinator_has_died(local):
    dashboard = start_dashboard(local, *CHAIN, settings="lease_seconds = 1")
    local.block_steps("a")
    submit_command = local.start("submit-batch")
    local.wait_until_steps_start("a")
    submit_command.kill()
    wait_until(lambda: "has no coordinator" in dashboard.get("/batches/1").text, "lease expiry")

    dashboard.post_json("/api/batches/1/stop")

    dashboard.wait_for_status("/api/batches/1", "Stopped")
    assert local.trace.starts == ["a"]


def test_a_coordinator_service_runs_the_dashboards_batches(local):
    dashboard = start_dashboard(local, *CHAIN)
    local.start("coordinator").wait_for_output("leads")
    local.block_steps("a")
    dashboard.submit_batch()
    local.wait_until_steps_start("a")

    shut_down_dashboard(dashboard)
    local.unblock_steps("a")

    wait_until(lambda: local.trace.ends == ["a", "b", "c"], "the service to finish the batch")
    assert "Following" not in dashboard.command.output
