"""The `coordinator` command."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.batches import build_chain
from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store


@pytest.fixture(scope="module", params=["local", "fleet"])
def service_run(request, tmp_path_factory, postgresql, redis_server):
    """The results of a coordinator service that runs two batches and receives SIGTERM.

    The first batch is submitted with `--detach`, and the second without it.
    """
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        # The `installed` mark does not apply to module-scoped fixtures.
        project.fork_server = None
        project.configure(*build_chain("a", "b"))
        recording.detach_error = project.run("submit-batch", "--detach", exit_code=3).stderr
        project.run("property", "set", "ProcessManagerAgentJobName", "NightShift")
        service = project.start("coordinator")
        service.wait_for_output("leads")
        project.block_steps("a")

        recording.report = project.run_json("submit-batch", "--detach")
        project.wait_until_steps_start("a")
        recording.status = project.run_json("status")
        project.unblock_steps("a")
        service.wait_for_output("ended Done")
        project.run("submit-batch")
        recording.trace = project.trace
        service.process.terminate()
        recording.exit_code = service.wait()
    return recording


@pytest.mark.xdist_group("service_run")
def test_detach_requires_a_coordinator_service(service_run):
    assert "orchestrator coordinator" in service_run.detach_error


@pytest.mark.xdist_group("service_run")
def test_the_coordinator_service_runs_detached_and_followed_batches(service_run):
    assert service_run.report["batch"]["status"] == "Running"
    assert [(p["status"], p["waiting_for"]) for p in service_run.status["processes"]] == [
        ("Running", None),
        ("Not ready", "a"),
    ]
    assert service_run.trace.starts == ["a", "b", "a", "b"]


@pytest.mark.xdist_group("service_run")
def test_the_coordinator_name_starts_with_the_agent_job_name(service_run):
    assert service_run.status["batch"]["coordinator"].startswith("NightShift")


@pytest.mark.xdist_group("service_run")
def test_the_coordinator_service_exits_with_0_on_sigterm(service_run):
    assert service_run.exit_code == 0


def test_a_batch_never_runs_with_the_settings_of_another_environment(local):
    local.write_file("orchestrator.test.toml", f'store = "{local.store}"')
    local.configure(build_process("a"))
    local.start("coordinator").wait_for_output("leads")

    assert (
        "ORCHESTRATOR_ENV=test"
        in local.run("submit-batch", exit_code=1, ORCHESTRATOR_ENV="test").stdout
    )
    assert "environment 'test'" in local.run("restart", exit_code=2).stderr
    assert local.trace.starts == []


def test_a_command_does_not_rejoin_its_batch_after_another_command_restarts_it(local):
    local.configure(build_process("a", group="first"), build_process("b", group="second"))
    local.block_steps("a", "b")
    local.inject_failure("a")
    first = local.start("submit-batch", "--group", "first")
    local.wait_until_steps_start("a")
    local.start("submit-batch", "--group", "second")
    local.wait_until_steps_start("a", "b")
    local.unblock_steps("a")
    first.wait_for_output("still running work for another")
    local.block_steps("a")
    local.start("restart", "--group", "first")
    local.wait_until_steps_start("a", "a", "b")

    local.unblock_steps("b")

    first.wait()
    assert local.get_statuses("--group", "first") == {"a": "Running"}
