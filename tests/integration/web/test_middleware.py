"""Authentication, host checks and cross-site checks. Every connection is to 127.0.0.1."""

import re
from contextlib import closing

import pytest

from tests.support.dashboard import FORM_HEADERS, Dashboard
from tests.support.project import ProjectFixture

pytestmark = pytest.mark.xdist_group("dashboard middleware")

WRITE_HEADERS = {"Authorization": "Bearer full-token"}
READ_HEADERS = {"Authorization": "Bearer read-token"}
#: The status of an authorized submission, since the project has no processes.
AUTHORIZED_STATUS = 400


@pytest.fixture(scope="module")
def empty_project(tmp_path_factory):
    with closing(ProjectFixture(tmp_path_factory.mktemp("middleware"))) as empty_project:
        yield empty_project


@pytest.fixture(scope="module")
def loopback_dashboard(empty_project):
    return Dashboard(empty_project)


@pytest.fixture(scope="module")
def public_dashboard(empty_project):
    tokens = {"ORCHESTRATOR_TOKEN": "full-token", "ORCHESTRATOR_READ_TOKEN": "read-token"}
    return Dashboard(
        empty_project, "--address", "0.0.0.0", ORCHESTRATOR_HOSTS="etl.example", **tokens
    )


def test_a_non_loopback_address_needs_a_token(empty_project):
    assert (
        "ORCHESTRATOR_TOKEN"
        in empty_project.run("serve", "--address", "0.0.0.0", exit_code=2).stderr
    )


def test_the_two_tokens_must_differ(empty_project):
    tokens = {"ORCHESTRATOR_TOKEN": "one", "ORCHESTRATOR_READ_TOKEN": "one"}
    assert "must differ" in empty_project.run("serve", exit_code=2, **tokens).stderr


@pytest.fixture(scope="module")
def protected_paths(public_dashboard):
    document = public_dashboard.get("/openapi.json", **READ_HEADERS).text
    paths = [re.sub("{.*}", "1", path) for path in re.findall(r'"(/[^"]*)":\s*{', document)]
    assert len(paths) > 15
    return {*paths, "/", "/openapi.json", "/submit", "/batches/1/stop"} - {"/healthz"}


def test_only_the_health_check_is_public(public_dashboard, protected_paths):
    for path in protected_paths:
        assert public_dashboard.get(path).status == 401, path
        assert public_dashboard.get(path, Authorization="Bearer full-tokén").status == 401, path
    assert public_dashboard.get("/healthz").status == 200


def test_the_read_token_can_only_read(public_dashboard, protected_paths):
    for path in protected_paths:
        assert public_dashboard.post(path, **READ_HEADERS).status == 403, path
    assert public_dashboard.get("/metrics", **READ_HEADERS).status == 200


def test_the_read_token_cannot_cause_a_query_of_the_databases(public_dashboard):
    previews = ("/submit", "/batches/1/restart", "/batches/1/rewind?process=a")
    queries = ("skip_unchanged=true", "select=state:modified%2B", "exclude=a%0ASTATE:Modified")
    for path in (*previews, *(f"/plan?{query}" for query in queries)):
        assert public_dashboard.get(path, **READ_HEADERS).status == 403, path
    assert public_dashboard.get("/plan?select=state:stale", **READ_HEADERS).status == 200


def test_the_full_token_can_write(public_dashboard):
    assert public_dashboard.post("/api/batches", **WRITE_HEADERS).status == AUTHORIZED_STATUS


def log_in(dashboard, token):
    return dashboard.post("/login", f"token={token}&then=//other.example", **FORM_HEADERS)


@pytest.mark.parametrize(
    ("token", "expected_status"), [("full-token", AUTHORIZED_STATUS), ("read-token", 403)]
)
def test_logging_in_sets_a_cookie_with_the_access_level_of_the_token(
    public_dashboard, token, expected_status
):
    cookie = log_in(public_dashboard, token).headers["Set-Cookie"].partition(";")[0]

    assert public_dashboard.get("/", Cookie=cookie).status == 200
    assert public_dashboard.post("/api/batches", Cookie=cookie).status == expected_status


@pytest.mark.parametrize("token", ["full-token", "read-token"])
def test_logging_in_does_not_redirect_to_another_site(public_dashboard, token):
    assert log_in(public_dashboard, token).headers["Location"] == "/"


@pytest.mark.parametrize("token", ["full-token", "read-token"])
def test_the_login_cookie_exposes_no_credential(public_dashboard, token):
    cookie, _, attributes = log_in(public_dashboard, token).headers["Set-Cookie"].partition(";")

    assert "HttpOnly" in attributes and "SameSite=lax" in attributes and token not in cookie


@pytest.mark.parametrize("token", ["full-token", "read-token"])
def test_an_altered_login_cookie_is_rejected(public_dashboard, token):
    cookie = log_in(public_dashboard, token).headers["Set-Cookie"].partition(";")[0]

    assert public_dashboard.get("/", Cookie=cookie.replace("=", "=9")).status == 401


def test_a_browser_without_a_session_is_redirected_to_the_login_form(public_dashboard):
    response = public_dashboard.get("/workers", Accept="text/html")

    assert response.headers["Location"] == "/login?then=%2Fworkers"


def test_an_invalid_token_sets_no_cookie(public_dashboard):
    response = public_dashboard.post("/login", "token=full", **FORM_HEADERS)

    assert (response.status, response.headers["Set-Cookie"]) == (401, None)


def test_an_unknown_host_name_is_rejected(loopback_dashboard, public_dashboard):
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "[", ""):
        assert loopback_dashboard.get("/api/batches", Host=host).status == 403, host
        assert public_dashboard.get("/api/batches", Host=host, **WRITE_HEADERS).status == 403, host
    assert loopback_dashboard.get("/", Host="localhost:1").status == 200
    assert loopback_dashboard.get("/", Host="etl.example").status == 403
    assert public_dashboard.get("/", Host="ETL.example:443", **READ_HEADERS).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
def test_a_cross_origin_request_is_rejected(loopback_dashboard, public_dashboard, headers):
    for dashboard in (loopback_dashboard, public_dashboard):
        assert dashboard.get("/api/batches", **WRITE_HEADERS, **headers).status == 403
        assert dashboard.post("/api/batches", **WRITE_HEADERS, **headers).status == 403


def test_a_cross_site_link_opens_a_page_that_runs_no_inline_script(loopback_dashboard):
    navigation_headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}

    response = loopback_dashboard.get("/", **navigation_headers)

    assert response.status == 200
    policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self';" in policy and "frame-ancestors 'none'" in policy
    assert (
        loopback_dashboard.post(
            "/submit", "group=default", **FORM_HEADERS, **navigation_headers
        ).status
        == 403
    )
    assert (
        loopback_dashboard.post("/api/batches", Origin=loopback_dashboard.url).status
        == AUTHORIZED_STATUS
    )
