"""docker-compose.yml and deploy/. No test here needs a Docker engine."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.compose import (
    ComposeSimulator,
    resolve_services,
    run_compose_config,
)
from tests.support.http_client import send_request
from tests.support.paths import REPOSITORY_ROOT
from tests.support.process_xml import build_command, build_process
from tests.support.project import ProjectFixture
from tests.support.tls_redis import SPECIAL_CHARACTER_PASSWORD
from tests.support.waiting import wait_until

PASSWORDS = {
    name: SPECIAL_CHARACTER_PASSWORD + name.lower()
    for name in (
        "STORE_PASSWORD",
        "BROKER_PASSWORD",
        "FLOWER_PASSWORD",
        "DASHBOARD_TOKEN",
        "DASHBOARD_READ_TOKEN",
    )
}


@pytest.fixture
def variables(local):
    return {**PASSWORDS, "ORCHESTRATOR_PROJECT": str(local.root)}


def test_compose_rejects_a_missing_password_or_project(variables):
    def run_without_variable(name):
        return run_compose_config({key: value for key, value in variables.items() if key != name})

    with ThreadPoolExecutor() as pool:
        results = dict(zip(variables, pool.map(run_without_variable, variables), strict=True))

    for name, result in results.items():
        assert result.returncode != 0
        assert re.search(
            rf"{name}|password for|token for|project (folder|directory)", result.stderr
        ), result.stderr


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    """The resolved services, including those of the profile `sqlserver`."""
    variables = {**PASSWORDS, "ORCHESTRATOR_PROJECT": str(tmp_path_factory.mktemp("project"))}
    return resolve_services(variables, "--profile", "sqlserver")


@pytest.mark.xdist_group("services")
def test_every_port_is_on_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    # Compose 1 prints text, and later versions a table.
    hosts = [p["host_ip"] if isinstance(p, dict) else p.partition(":")[0] for p in ports]
    assert hosts == ["127.0.0.1"] * 5


@pytest.mark.xdist_group("services")
def test_workers_have_a_grace_period_of_twelve_hours(services):
    assert re.match("12h", services["worker"]["stop_grace_period"])


@pytest.mark.xdist_group("services")
def test_sql_server_is_only_in_its_own_profile(services):
    assert services["sqlserver"]["profiles"] == ["sqlserver"]


@pytest.mark.xdist_group("services")
def test_sql_server_requires_its_password_at_start(services):
    server = services["sqlserver"]

    result = subprocess.run(server["command"], env=server["environment"], capture_output=True)

    assert result.returncode != 0
    assert b"Set SQLSERVER_PASSWORD" in result.stderr


def record_access_checks(simulator, recording):
    recording.flower_port = flower_port = simulator.ports["5555"]
    login = f"admin:{PASSWORDS['FLOWER_PASSWORD']}"
    recording.anonymous_flower_response = send_request(flower_port, "/api/tasks")
    recording.flower_response = send_request(flower_port, "/api/tasks", login)
    dashboard_port = simulator.ports["8080"]
    token = f"Bearer {PASSWORDS['DASHBOARD_READ_TOKEN']}".encode()
    recording.anonymous_dashboard_response = send_request(dashboard_port, "/workers")
    recording.workers_page = send_request(dashboard_port, "/workers", Authorization=token).text
    recording.accepts_wrong_password = simulator.is_healthy("redis", REDISCLI_AUTH="wrong")


def record_shutdown(simulator, project, recording):
    wait_until(lambda: simulator.read_log("worker").count("is ready") == 2, "both workers")
    simulator.stop_service("worker")
    wait_until(lambda: not simulator.is_healthy("worker"), "the workers to stop consuming")
    recording.draining_exit_codes = [worker.poll() for worker in simulator.processes["worker"]]
    project.unblock_steps("slow")
    recording.worker_exit_codes = simulator.wait_for_exit("worker")
    wait_until(lambda: "ended Done" in simulator.read_log("coordinator"), "the batch to end")

    recording.exit_codes, recording.health_after_stop = {}, {}
    for name in ("dashboard", "flower", "coordinator", "redis", "postgres"):
        simulator.stop_service(name)
        recording.exit_codes[name] = simulator.wait_for_exit(name)
        recording.health_after_stop[name] = simulator.is_healthy(name)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """One life cycle of the services: they start, run a batch and stop."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        greet = build_process("greet", build_command('echo "$GREETING" > greeting'))
        local.write_processes(greet, build_process("slow", after=["greet"]))
        local.block_steps("slow")
        variables = {
            **PASSWORDS,
            "ORCHESTRATOR_PROJECT": str(local.root),
            "PROJECT_ENV_FILE": str(local.write_file("project.env", "GREETING=hello\n")),
        }

        with closing(ComposeSimulator(resolve_services(variables))) as simulator:

            def run_orchestrator(*arguments):
                result = simulator.run_command("coordinator", "orchestrator", *arguments, "--json")
                assert result.returncode == 0, result.stdout + result.stderr
                return json.loads(result.stdout)

            simulator.start_all_services()
            recording.service_names = set(simulator.processes)
            run_orchestrator("submit-batch", "processes", "--detach")
            local.wait_until_steps_start("slow")
            recording.greeting = (local.root / "greeting").read_text()
            recording.doctor_checks = run_orchestrator("doctor")["checks"]
            record_access_checks(simulator, recording)
            record_shutdown(simulator, local, recording)
    return recording


@pytest.mark.xdist_group("deployment")
def test_the_default_services_start(deployment):
    assert deployment.service_names == {
        "redis",
        "postgres",
        "coordinator",
        "worker",
        "flower",
        "dashboard",
    }


@pytest.mark.xdist_group("deployment")
def test_a_process_gets_the_variables_of_the_project_env_file(deployment):
    assert deployment.greeting == "hello\n"


@pytest.mark.xdist_group("deployment")
def test_the_running_services_pass_doctor(deployment):
    assert {check["status"] for check in deployment.doctor_checks} == {"ok"}


@pytest.mark.xdist_group("deployment")
def test_flower_requires_its_password(deployment):
    assert deployment.anonymous_flower_response.status == 401
    assert deployment.flower_response.status == 200


@pytest.mark.xdist_group("deployment")
def test_the_dashboard_requires_a_token(deployment):
    assert deployment.anonymous_dashboard_response.status == 401


@pytest.mark.xdist_group("deployment")
def test_the_workers_page_links_to_the_running_process_and_to_flower(deployment):
    assert "/process?name=slow" in deployment.workers_page
    assert f"http://127.0.0.1:{deployment.flower_port}/" in deployment.workers_page


@pytest.mark.xdist_group("deployment")
def test_the_redis_health_check_fails_with_a_wrong_password(deployment):
    assert not deployment.accepts_wrong_password


@pytest.mark.xdist_group("deployment")
def test_stopped_workers_drain_before_they_exit(deployment):
    assert None in deployment.draining_exit_codes
    assert deployment.worker_exit_codes == [0, 0]


@pytest.mark.xdist_group("deployment")
def test_a_stopped_service_exits_with_0(deployment):
    assert deployment.exit_codes == {name: [0] for name in deployment.exit_codes}


@pytest.mark.xdist_group("deployment")
def test_a_stopped_service_is_unhealthy(deployment):
    assert [name for name, is_healthy in deployment.health_after_stop.items() if is_healthy] == []


def test_the_agent_job_takes_its_name_from_the_property(local):
    local.run("property", "set", "ProcessManagerAgentJobName", "Nightly load")
    script = (REPOSITORY_ROOT / "deploy/create-agent-job.sql").read_text()

    query = re.search(r"SET @job_name = \((.*?)\);", script, re.DOTALL)[1]

    assert local.run_query(query.replace("N'", "'")) == [("Nightly load",)]


def test_workers_get_the_kerberos_files_where_the_image_expects_them(variables, tmp_path):
    worker = resolve_services({**variables, "KERBEROS_DIRECTORY": str(tmp_path)})["worker"]

    (mount,) = [volume for volume in worker["volumes"] if volume["source"] == str(tmp_path)]
    dockerfile = (REPOSITORY_ROOT / "deploy/Dockerfile").read_text()
    assert mount["read_only"]
    assert f"KRB5_CLIENT_KTNAME={mount['target']}/client.keytab" in dockerfile
    assert f"KRB5_CONFIG={mount['target']}/krb5.conf" in dockerfile
