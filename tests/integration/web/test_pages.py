"""The dashboard's HTML pages. Type checking does not cover templates, so these render each one."""

import html
import re
from contextlib import closing
from types import SimpleNamespace

import pytest

from orchestrator.config.project import Project
from orchestrator.store.schema import open_store
from orchestrator.store.services import ServiceType, record_heartbeat
from tests.support.dashboard import Dashboard, start_dashboard
from tests.support.process_xml import build_command, build_parameters, build_process, build_sql
from tests.support.project import ProjectFixture
from tests.support.waiting import wait_until

SETTINGS = """
pools.source = 1
target_groups.tenants.include = [{ connection = "one" }, { connection = "two" }]
schedules.leap_day.cron = "0 0 29 2 *"
"""
CONNECTIONS = {
    "one": "sqlite:///one.db",
    "two": "sqlite:///two.db",
    "server": "postgresql://etl:s3cret-pw@127.0.0.1:1/db",
}
PROCESSES = (
    build_process(
        "extract",
        build_command("orchestrator log-property rows 3; orchestrator log-event read --warning"),
        writes=["raw"],
    ),
    build_process("failing", reads=["raw"], writes=["staged"], owner="finance"),
    build_process("blocked", reads=["staged"]),
    build_process("running", reads=["raw"], writes=["mart"], pools="source"),
    build_process("waiting", reads=["mart"]),
    build_process("each", build_sql("SELECT 1"), writes=["t", "u"], targetGroup="tenants"),
    build_process("only", build_sql("SELECT 1"), reads=["u"], connection="two", infer="false"),
    build_process(
        "secrets",
        build_command("connect --with s3cret-pw")
        + build_parameters(password="in-clear", key="${KEY}"),
        group="other",
    ),
)

shared_dashboard = pytest.mark.xdist_group("populated dashboard")


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    """A dashboard whose batch 1 is running, with data for every section of every page."""
    with closing(ProjectFixture(tmp_path_factory.mktemp("pages"))) as project:
        project.write_settings(SETTINGS, **CONNECTIONS)
        project.write_file("one.db", "")
        project.write_file("two.db", "")
        project.configure(*PROCESSES)
        project.inject_failure("failing")
        project.block_steps("running")
        dashboard = Dashboard(project, KEY="expanded")
        batch_path = dashboard.submit_batch(group="default")
        expected = {("failing", "Errored"), ("running", "Running"), ("only", "Done")}

        def has_expected_statuses():
            processes = dashboard.get_json(batch_path)["processes"]
            return expected <= {(process["name"], process["status"]) for process in processes}

        wait_until(has_expected_statuses, f"the statuses {expected}")
        insert_monitoring_rows(project)
        yield dashboard


def insert_monitoring_rows(project):
    """Insert an activity sample, a schedule run, alert deliveries and heartbeats into the store.

    Otherwise each of these rows would require a running service.
    """
    project.run_query(
        "INSERT INTO SqlActivity (SampleDateTime, IntervalSeconds, ExecutionId, ConnectionName,"
        " ChainDepth, SessionId, WaitType, BlockingSessionId, BlockingStatementText)"
        " SELECT strftime('%Y-%m-%d %H:%M:%f000'), 600, ExecutionId, 'Db', 0, 51, 'Lock', 52,"
        " 'DELETE FROM t' FROM Reservation"
    )
    project.run_query(
        "INSERT INTO ScheduleRun (ScheduleName, DueDateTime, Outcome, BatchId)"
        " VALUES ('leap_day', '2024-02-29 00:00:00.000000', 'Started', 1)"
    )
    project.run_query(
        "INSERT INTO AlertDelivery (AlertId, Receiver, Attempts, NotBeforeDateTime, ErrorMessage,"
        " ReceiverName) SELECT AlertId, 'key', 2, strftime('%Y-%m-%d %H:%M:%f000'), 'Status 500',"
        " 'Slack' FROM Alert"
    )
    with open_store(Project(project.root)) as store, store.transaction() as connection:
        for name in ("worker-1", "killed"):
            record_heartbeat(connection, name, ServiceType.WORKER, 2, ["default"])
    project.run_query(
        "UPDATE Service SET HeartbeatDateTime = strftime('%Y-%m-%d %H:%M:%f000', 'now', '-1 hour')"
        " WHERE ServiceName = 'killed'"
    )


def list_links(page_text):
    return {html.unescape(url) for url in re.findall(r'(?:href|src)="([^"#]+)', page_text)}


@shared_dashboard
@pytest.mark.parametrize(
    ("path", "expected_pattern"),
    [
        ("/workers", r"worker-1.*0 of 2.*Local handlers.*source.*1 of 1.*running"),
        ("/", r"1 of 2 groups needs attention.*Batch 1.*failing.*owner: finance.*20\d\d-02-29"),
        ("/batches/1", r"failing is broken.*Blocks 1 process.*Waits for running"),
        ("/batches/1/timeline", r"extract.*Critical path"),
        ("/batches/1/graph", r'data-name="blocked"'),
        ("/batches/1/graph?search=blocked", r"blocked is blocked by.*failing.*writes staged"),
        ("/batches/1/timeline?search=EXTR", r"dimmed.*1 matching execution"),
        ("/grid?search=block", r'name=blocked&amp;batch=1" title="Batch 1: Blocked"[^>]*>⊘'),
        ("/batches/1/events?warnings=true", r"Warning</span> read"),
        ("/batches/1/activity", r"session 52.*DELETE FROM t"),
        ("/batches/1/stop", r"1 process will be terminated"),
        ("/batches/1/skip?process=failing", r"1 blocked process can then run"),
        ("/activity", r"session 52.*DELETE FROM t"),
        ("/process?name=extract", r"rows = 3.*rows by batch"),
        ("/process?name=blocked", r"Wait reason.*failing.*staged"),
        ("/resource?name=raw", r"Last refreshed.*extract.*Downstream.*waiting"),
        ("/resource?name=u", r"name=tenants\.main\.u.*name=two\.main\.u"),
        ("/schedules", r"leap_day.*2024-02-29 00:00:00: Started.*batch 1.*Running.*0 0 29 2 \*"),
        ("/alerts", r"failing failed in batch 1.*failing is broken.*/batches/1/restart"),
        ("/workers", r"<td[^>]*>killed</td>.*?Lost</span>.*?Last heartbeat"),
        ("/alerts", r"Failed</span> Slack.*Status 500 \(2 attempts\)"),
        ("/docs", r"/api/pools.*Request body of skip.*reason"),
    ],
)
def test_page_shows_its_data(dashboard, path, expected_pattern):
    assert re.search(expected_pattern, dashboard.get(path).text, re.DOTALL)


@shared_dashboard
def test_every_link_within_three_clicks_of_the_home_page_works(dashboard):
    visited_urls, urls = set(), {"/"}
    for _ in range(4):
        responses = {url: dashboard.get(url) for url in urls}
        assert {url: page.status for url, page in responses.items() if page.status != 200} == {}
        visited_urls |= urls
        urls = {url for page in responses.values() for url in list_links(page.text)} - visited_urls
    assert len(visited_urls) > 40


@shared_dashboard
@pytest.mark.parametrize(
    ("path", "expected_pattern"),
    [
        ("/batches/1/report", r"Most handlers at once.*Longest.*extract.*Critical path"),
        ("/plan?handlers=", r"Recommended: \d.*Critical path"),
        ("/plan?handlers=3&select=failing%2B", r"with 3 handlers.*Critical path.*name=blocked"),
        ("/plan?select=extract&skip_unchanged=true", r"1 process would run.*name=extract"),
        ("/plan?select=absent", r'role="alert">[^<]*absent'),
    ],
)
def test_page_shows_its_background_result(dashboard, path, expected_pattern):
    def has_result():
        responses.append(dashboard.get(path))
        return "pending-result" not in responses[-1].text

    responses = []
    wait_until(has_result, f"the result of {path}")

    assert re.search(expected_pattern, responses[-1].text, re.DOTALL)


@shared_dashboard
def test_pool_usage_names_the_holder(dashboard):
    expected = {"name": "source", "size": 1, "holders": ["running"], "waiting": 0}
    assert dashboard.get_json("/api/pools") == [expected]


@shared_dashboard
def test_a_definition_is_shown_without_its_secrets(dashboard):
    page_text = dashboard.get("/process?name=secrets").text

    assert "connect --with ***" in page_text
    assert "key = ${KEY}" in page_text
    assert not re.search("s3cret-pw|in-clear|expanded", page_text)


@shared_dashboard
def test_a_target_groups_table_is_listed_once_unless_one_database_has_other_users(dashboard):
    def list_resource_keys(search):
        page_text = dashboard.get(f"/resources?search={search}").text
        return re.findall(r"/resource\?name=([\w.]+)", page_text)

    assert list_resource_keys("main") == ["tenants.main.t", "tenants.main.u", "two.main.u"]
    assert list_resource_keys("one") == ["one.main.t", "one.main.u"]


@shared_dashboard
def test_a_target_groups_table_is_one_lineage_node_unless_one_database_has_other_users(dashboard):
    def list_node_names(name, direction):
        return [node["name"] for node in dashboard.get_json(f"/api/lineage?name={name}")[direction]]

    assert list_node_names("t", "upstream") == ["each"]
    assert list_node_names("each", "downstream") == ["t", "u", "u", "only"]


@pytest.fixture(scope="module")
def stale_forms(tmp_path_factory):
    """The responses to forms that are posted after a change."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        processes = (
            build_process("a"),
            build_process("b", after=["a"]),
            build_process("c", after=["b"]),
        )
        dashboard = start_dashboard(local, *processes)
        local.inject_failure("b")
        submit_page = dashboard.get("/submit")
        assert dashboard.submit_form(submit_page, group="default").status == 303
        dashboard.wait_for_status("/api/batches/1", "Errored")
        recording.repeated_submission = dashboard.submit_form(submit_page, group="default")

        restart_page = dashboard.get("/batches/1/restart")
        other_pages = [
            dashboard.get(path)
            for path in ("/batches/1/rewind?process=b", "/batches/1/skip?process=b")
        ]
        local.run("rewind", "a")
        recording.other_stale_forms = [
            *(dashboard.submit_form(page, process="b") for page in other_pages),
            dashboard.submit_form(submit_page, group="default", abandon="true"),
        ]
        recording.stale_restart = dashboard.submit_form(restart_page, dry_run="false")
        recording.batches = dashboard.get_json("/api/batches")

        recording.repeated_restart = dashboard.submit_form(recording.stale_restart, dry_run="false")
        local.wait_until_steps_start("a", "a")
    return recording


@pytest.mark.xdist_group("stale_forms")
def test_a_submit_form_starts_only_one_batch(stale_forms):
    assert stale_forms.repeated_submission.status == 303
    assert stale_forms.repeated_submission.headers["Location"] == "/batches/1"
    assert len(stale_forms.batches) == 1


@pytest.mark.xdist_group("stale_forms")
def test_a_stale_confirmation_must_be_repeated(stale_forms):
    assert stale_forms.stale_restart.status == 409
    assert [response.status for response in stale_forms.other_stale_forms] == [409] * 3
    assert "3 processes will run" in stale_forms.stale_restart.text
    assert [batch["runs"] for batch in stale_forms.batches] == [1]
    assert stale_forms.repeated_restart.status == 303


@pytest.fixture(scope="module")
def empty_dashboard(tmp_path_factory):
    """A dashboard whose project has no processes."""
    with closing(ProjectFixture(tmp_path_factory.mktemp("empty"))) as project:
        # The `installed` mark does not apply to module-scoped fixtures.
        project.fork_server = None
        yield Dashboard(project)


@pytest.mark.xdist_group("empty_dashboard")
def test_every_page_renders_before_anything_is_configured(empty_dashboard):
    dashboard = empty_dashboard
    home_text = dashboard.get("/").text
    assert "No process is configured" in home_text

    for url in {"/submit", *list_links(home_text)}:
        assert url.startswith("/"), "no asset may come from another site"
        assert dashboard.get(url).status == 200, url
    assert dashboard.get_json("/healthz") == {"status": "ok"}


@pytest.mark.xdist_group("empty_dashboard")
def test_serve_reports_a_port_that_is_in_use(empty_dashboard):
    result = empty_dashboard.project.run("serve", "--port", empty_dashboard.port, exit_code=3)

    assert "cannot listen" in result.stderr
