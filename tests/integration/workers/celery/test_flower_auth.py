"""Flower requires a login, rejects other host names, and is read-only."""

import json
import re
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from orchestrator.config.access import FLOWER_LOGIN_VARIABLE
from orchestrator.model.errors import InvalidInputError
from tests.support.dashboard import Dashboard, launch_chromium
from tests.support.http_client import send_request
from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture
from tests.support.servers import find_free_port
from tests.support.tls_redis import SPECIAL_CHARACTER_PASSWORD, TlsRedisTestServer
from tests.support.waiting import wait_until
from workers.celery.flower_auth import FlowerAuthenticator

LOGIN = f"ops:{SPECIAL_CHARACTER_PASSWORD}"
FLOWER_PATHS = ("/", "/tasks", "/broker", "/metrics", "/api/tasks", "/api/workers")


@pytest.fixture(scope="module")
def tls_redis():
    with TlsRedisTestServer() as server:
        yield server


def start_flower(project, redis_server):
    port = find_free_port()
    flower = project.start("flower", "--port", port, ORCHESTRATOR_BROKER=redis_server.url)
    flower.wait_for_output("Flower is at")
    return flower, port


@pytest.fixture(scope="module")
def generated_login(tmp_path_factory, redis_server):
    """Flower's statuses without a login, with invalid logins, and then with the generated one."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        # The `installed` mark does not apply to module-scoped fixtures.
        local.fork_server = None
        _, port = start_flower(local, redis_server)

        recording.anonymous_statuses = [
            send_request(port, path).status for path in ("/api/tasks", "/healthcheck", "/metrics")
        ]
        recording.invalid_login_statuses = [
            send_request(port, "/", f"admin:{index}").status for index in range(11)
        ]
        token = (local.root / ".orchestrator/flower-token").read_text().strip()
        recording.valid_login_status = send_request(port, "/api/tasks", f"admin:{token}").status
    return recording


@pytest.mark.xdist_group("generated_login")
def test_flower_needs_the_generated_login(generated_login):
    assert generated_login.anonymous_statuses == [401, 200, 200]
    assert generated_login.valid_login_status == 200


@pytest.mark.xdist_group("generated_login")
def test_flower_throttles_invalid_logins(generated_login):
    assert generated_login.invalid_login_statuses == [401] * 10 + [429]


@pytest.fixture(scope="module")
def login_links(tmp_path_factory, redis_server):
    """A browser's state after it opens the link that the dashboard prints, and then Flower's."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        # The `installed` mark does not apply to module-scoped fixtures.
        local.fork_server = None
        dashboard = Dashboard(local)
        flower, recording.flower_port = start_flower(local, redis_server)
        recording.dashboard_url = dashboard.url

        with launch_chromium() as browser:
            page = browser.new_page()
            recording.dashboard_status = page.goto(dashboard.login_link).status
            recording.dashboard_page_url = page.url
            recording.flower_status = page.goto(re.search(r"link: (\S+)", flower.output)[1]).status
            recording.flower_page_url = page.evaluate("document.baseURI")
            recording.flower_api_status = page.evaluate(
                "fetch('/api/tasks').then(response => response.status)"
            )
    return recording


@pytest.mark.xdist_group("login_links")
def test_the_dashboards_link_logs_a_browser_in(login_links):
    assert login_links.dashboard_status == 200


@pytest.mark.xdist_group("login_links")
def test_flowers_link_logs_a_browser_in(login_links):
    assert (login_links.flower_status, login_links.flower_api_status) == (200, 200)


@pytest.mark.xdist_group("login_links")
def test_the_printed_links_keep_no_token_in_the_url(login_links):
    assert login_links.dashboard_page_url == f"{login_links.dashboard_url}/"
    assert login_links.flower_page_url == f"http://127.0.0.1:{login_links.flower_port}/"


@pytest.fixture(scope="module")
def tls_flower(tmp_path_factory, tls_redis):
    """A running Flower that has listed the tasks of one batch, on a broker that requires TLS."""
    root = tmp_path_factory.mktemp("tls_flower")
    with closing(ProjectFixture(root, broker=f"{tls_redis.url}?ssl_ca_certs=ca.pem")) as project:
        project.environment["BROKER_PASSWORD"] = SPECIAL_CHARACTER_PASSWORD
        project.write_file("ca.pem", tls_redis.ca_path.read_text())
        project.write_processes(build_process("first"), build_process("second", after=["first"]))
        project.run("configure")
        project.start_workers(1, "--concurrency", 1)
        port = find_free_port()
        options = ("--address", "0.0.0.0", "--port", port)
        flower = project.start("flower", *options, **{FLOWER_LOGIN_VARIABLE: LOGIN})
        flower.wait_for_output("Flower is at")
        (worker,) = wait_until(lambda: json.loads(send_request(port, "/api/workers", LOGIN).text))

        project.run("submit-batch")

        wait_until(
            lambda: "second" in send_request(port, "/api/tasks", LOGIN).text,
            "Flower to list the task",
        )
        paths = (*FLOWER_PATHS, f"/worker/{worker}")
        yield SimpleNamespace(project=project, port=port, worker=worker, paths=paths)


@pytest.mark.xdist_group("tls_flower")
def test_a_batch_runs_over_tls(tls_flower):
    assert tls_flower.project.trace.ends == ["first", "second"]


@pytest.mark.xdist_group("tls_flower")
def test_every_flower_page_requires_the_login(tls_flower):
    port = tls_flower.port

    for path in tls_flower.paths:
        assert (
            send_request(port, path).status == send_request(port, path, "ops:wrong").status == 401
        )
        assert send_request(port, path, LOGIN).status == 200
    assert "Basic" in send_request(port, "/").headers["WWW-Authenticate"]


@pytest.mark.xdist_group("tls_flower")
def test_no_flower_page_shows_the_password(tls_flower):
    port = tls_flower.port

    for path in tls_flower.paths:
        response = send_request(port, path, LOGIN)
        assert response.status == 200
        assert "p@ss" not in response.text
        assert quote("p@ss") not in response.text


@pytest.mark.xdist_group("tls_flower")
def test_flower_lists_the_queues_of_a_tls_broker(tls_flower):
    assert 'id="default.' in send_request(tls_flower.port, "/broker", LOGIN).text


@pytest.mark.xdist_group("tls_flower")
def test_flower_rejects_actions(tls_flower):
    port, worker = tls_flower.port, tls_flower.worker

    for action in (f"worker/shutdown/{worker}", "task/send-task/any", "task/revoke/any"):
        assert send_request(port, f"/api/{action}", LOGIN, "POST").status == 403


@pytest.fixture(scope="module")
def loopback_flower(tmp_path_factory, redis_server):
    """The port and login of a running Flower that listens on the loopback address."""
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        port = find_free_port()
        variables = {"ORCHESTRATOR_BROKER": redis_server.url, "FLOWER_UNAUTHENTICATED_API": "true"}
        local.start("flower", "--port", port, **variables).wait_for_output("Flower is at")
        login = f"admin:{(local.root / '.orchestrator/flower-token').read_text().strip()}"
        yield port, login


@pytest.mark.xdist_group("loopback_flower")
def test_on_loopback_flower_rejects_other_host_names(loopback_flower):
    port, login = loopback_flower

    for path in FLOWER_PATHS:
        for host in ("other.example", f"localhost.other.example:{port}"):
            assert send_request(port, path, login, Host=host).status == 403


@pytest.mark.xdist_group("loopback_flower")
def test_on_loopback_flower_allows_no_cross_origin_reads(loopback_flower):
    port, login = loopback_flower

    for path in FLOWER_PATHS:
        for host in (f"localhost:{port}", f"[::1]:{port}"):
            response = send_request(port, path, login, Host=host, Origin="http://other.example")
            assert response.status == 200
            assert "Access-Control-Allow-Origin" not in response.headers


@pytest.mark.parametrize(
    ("address", "login"),
    [("0.0.0.0", ""), ("::", ""), ("", ""), ("etl-host", ""), ("0.0.0.0", "ops:"), ("::1", "ops")],
)
def test_flower_does_not_start_without_a_complete_login(address, login, monkeypatch):
    monkeypatch.setenv(FLOWER_LOGIN_VARIABLE, login)
    with pytest.raises(InvalidInputError, match=f"{FLOWER_LOGIN_VARIABLE}.*USER:PASSWORD"):
        FlowerAuthenticator(address)
