"""The dashboard requires a token by default, and throttles invalid attempts."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.dashboard import FORM_HEADERS, Dashboard
from tests.support.http_client import send_request
from tests.support.project import ProjectFixture

LONG_TOKEN = "t" * 32


def log_in(dashboard, token):
    return dashboard.post("/login", f"token={token}", **FORM_HEADERS)


def get_cookie(response):
    return response.headers["Set-Cookie"].partition(";")[0]


def test_without_a_token_only_health_and_metrics_are_public(local):
    port = Dashboard(local).port

    statuses = [
        send_request(port, path).status for path in ("/", "/api/batches", "/healthz", "/metrics")
    ]

    assert statuses == [401, 401, 200, 200]
    assert send_request(port, "/api/batches", method="POST").status == 401
    assert send_request(port, "/metrics", Host="other.example").status == 403


def test_the_generated_token_is_reused_until_its_file_is_readable_by_others(local):
    path = local.root / ".orchestrator/dashboard-token"
    first, second = Dashboard(local), Dashboard(local)

    assert first.headers == second.headers == {"Authorization": f"Bearer {path.read_text()[:-1]}"}
    path.chmod(0o644)
    assert Dashboard(local).headers != first.headers
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_token_that_cannot_be_saved_is_still_required(local):
    (local.root / ".orchestrator/dashboard-token").mkdir(parents=True)

    dashboard = Dashboard(local)

    assert send_request(dashboard.port, "/api/batches").status == 401
    assert dashboard.get_json("/api/batches") == []
    assert "Cannot write" in dashboard.command.output


def test_a_cookie_is_rejected_after_logout_even_by_a_restarted_server(local):
    dashboard = Dashboard(local, ORCHESTRATOR_TOKEN="secret")
    cookie, other_cookie = (get_cookie(log_in(dashboard, "secret")) for _ in range(2))

    dashboard.post("/logout", "", Cookie=cookie, **FORM_HEADERS)

    assert dashboard.post("/api/batches", Cookie=cookie).status == 401
    assert dashboard.get("/api/batches", Cookie=other_cookie).status == 200
    dashboard.command.kill()
    restarted = local.start("serve", "--port", dashboard.port, ORCHESTRATOR_TOKEN="secret")
    restarted.wait_for_output("The dashboard is at")
    assert dashboard.post("/api/batches", Cookie=cookie).status == 401


def test_a_throttled_login_form_affects_neither_sessions_nor_bearer_tokens(local):
    dashboard = Dashboard(local, ORCHESTRATOR_TOKEN="short")
    cookie = get_cookie(log_in(dashboard, "short"))

    statuses = [log_in(dashboard, token).status for token in (*range(11), "short")]

    assert statuses == [401] * 10 + [429] * 2
    assert dashboard.get("/api/batches", Cookie=cookie).status == 200
    assert dashboard.get("/api/batches", Authorization="Bearer short").status == 200


@pytest.fixture(scope="module")
def throttled_client(tmp_path_factory):
    """The HTTP status codes of three sequences of requests from one client.

    The client sends one invalid token repeatedly, then ten distinct invalid tokens, and
    then the valid token.
    """
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        dashboard = Dashboard(local, ORCHESTRATOR_TOKEN=LONG_TOKEN)

        def get_status(token):
            return dashboard.get("/api/batches", Authorization=f"Bearer {token}").status

        recording.repeated_statuses = {get_status("outdated") for _ in range(20)}
        recording.distinct_statuses = [get_status(index) for index in range(10)]
        recording.long_token_status = get_status(LONG_TOKEN)
    return recording


@pytest.mark.xdist_group("throttled_client")
def test_only_distinct_invalid_bearer_tokens_count(throttled_client):
    assert throttled_client.repeated_statuses == {401}
    assert throttled_client.distinct_statuses == [401] * 9 + [429]


@pytest.mark.xdist_group("throttled_client")
def test_a_long_token_passes_while_its_client_is_throttled(throttled_client):
    assert throttled_client.long_token_status == 200
