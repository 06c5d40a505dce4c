"""What the pages say after the actions of a person on call."""

import html
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest

from orchestrator.config.project import Project
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.reports.timing import load_batch_medians
from orchestrator.store.schema import open_store
from tests.support.dashboard import FORM_HEADERS, Dashboard, start_dashboard
from tests.support.http_client import send_request
from tests.support.process_xml import build_command, build_process, build_sql
from tests.support.project import ProjectFixture

pytestmark = pytest.mark.xdist_group("on call")

BLOCKED_COUNT = 60
PLAN_QUERIES = "", "?skip_unchanged=false", "?skip_unchanged=false&skip_unchanged=true"


def get_text(response):
    main = response.text.partition("<main")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def get_hidden_fields(response):
    last_form = response.text.rpartition('<form class="form-fields"')[2]
    return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', last_form))


def build_processes(load_command):
    after_load = (
        build_process(f"mart {n:02}", after=["load"], enabled="false") for n in range(BLOCKED_COUNT)
    )
    return build_process("load", build_command(load_command)), *after_load


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """The pages at each step of a batch in which `load` fails, is edited and is skipped."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as project:
        dashboard = start_dashboard(
            project, *build_processes("exit 7"), settings="parameters.a = 1\nskip_unchanged = true"
        )
        get = dashboard.get
        dashboard.wait_for_status(
            dashboard.submit_batch(select=["load+"], params=["a=2"]), "Errored"
        )
        recording.blocked = get("/batches/1?blocked_by=load&page=2")
        recording.blocked_process = get("/process?name=mart+00")
        recording.preview_pages = [
            get(f"/batches/1/skip?process=load&{query}")
            for query in ("unblocked_page=99", "unblocked_search=MART+59")
        ]
        project.configure(*build_processes("exit 8"))
        recording.edited_process = get("/process?name=load")

        skip_page = get("/batches/1/skip?process=load")
        fields = get_hidden_fields(skip_page) | {"reason": "empty feed", "by": "Dana"}
        action = re.findall(r'method="post" action="([^"]+)"', skip_page.text)[-1]
        headers = {**FORM_HEADERS, "Accept": "text/html"}
        login_page = send_request(
            dashboard.port, action, None, "POST", urlencode(fields), **headers
        )
        login_fields = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', login_page.text)
        token = dashboard.login_link.rpartition("=")[2]
        body = urlencode([("token", token), *((n, html.unescape(v)) for n, v in login_fields)])
        recording.after_login = send_request(
            dashboard.port, "/login", None, "POST", body, **headers
        )

        with ThreadPoolExecutor(2) as pool:
            recording.skips = list(
                pool.map(lambda _: dashboard.submit_form(skip_page, **fields), range(2))
            )
        recording.before_restart = [get("/"), get("/batches/1")]
        restart_page = get("/batches/1/restart")
        recording.restarts = [dashboard.submit_form(restart_page) for _ in range(2)]
        dashboard.wait_for_status("/api/batches/1", "Done")
        recording.after_restart = get("/batches/1?search=load")
        recording.plans = [get(f"/plan{query}") for query in PLAN_QUERIES]
        recording.processes = get("/processes?search=load&page=99")
        recording.status_text = project.run("status").stdout
        recording.status_json = project.run_json("status")
        recording.batches = dashboard.get_json("/api/batches")
    return recording


def test_every_blocked_process_can_be_reached(pages):
    assert "Page 2 of 2" in get_text(pages.blocked)
    assert "mart 59 ⊘ Blocked" in get_text(pages.blocked)


def test_a_batch_shows_its_selectors_and_parameters(pages):
    assert "Selectors load+ Parameters a=2" in get_text(pages.blocked)


def test_a_preview_can_be_paged_and_searched(pages):
    last_page, search_page = map(get_text, pages.preview_pages)

    assert "mart 59 Previous Page 2 of 2" in last_page
    assert "1 found mart 59" in search_page


def test_work_that_never_ran_cannot_be_rewound(pages):
    assert "/skip?" in pages.blocked_process.text
    assert "/rewind?" not in pages.blocked_process.text


def test_an_edited_process_shows_both_definitions(pages):
    assert re.search(
        "Current definition.*exit 8.*in batch 1.*exit 7", get_text(pages.edited_process)
    )


def test_a_login_keeps_the_fields_of_the_form_that_needed_it(pages):
    assert 'name="reason" value="empty feed"' in pages.after_login.text
    assert 'action="/batches/1/skip?digest=' in pages.after_login.text


def test_a_repeated_action_acts_once_and_leads_to_the_batch(pages):
    responses = *pages.skips, *pages.restarts

    assert {(r.status, r.headers["Location"]) for r in responses} == {(303, "/batches/1")}
    assert [batch["runs"] for batch in pages.batches] == [2]


def test_an_ended_batch_whose_failure_was_skipped_asks_for_a_restart(pages):
    expected_notice = "nothing will start until it is restarted"

    assert all(expected_notice in get_text(page) for page in pages.before_restart)
    assert expected_notice not in get_text(pages.blocked)


def test_the_plan_follows_the_skip_unchanged_setting_until_the_form_overrides_it(pages):
    assert ['value="true" checked' in page.text for page in pages.plans] == [True, False, True]


def test_skipped_work_is_not_shown_as_done(pages):
    reason = "Skipped by Dana, through the dashboard, from 127.0.0.1: empty feed"

    assert re.search(f"load » Skipped .*{reason}", get_text(pages.after_restart))
    assert "Done 0 of 61, and 61 skipped" in get_text(pages.after_restart)
    assert "load » Skipped" in get_text(pages.processes)


def test_the_status_command_shows_the_same_status_and_keeps_its_json_value(pages):
    process = pages.status_json["processes"][0]

    assert re.search(
        r"^load +Skipped .*Done after .*: 61 Skipped\.", pages.status_text, re.M | re.S
    )
    assert (process["status"], process["display_status"]) == ("Done", "Skipped")


def test_front_page_shows_overdue_work_a_missed_deadline_and_a_lost_coordinator(local):
    deadline = f"{datetime.now(UTC) + timedelta(seconds=30):%H:%M:%S}"
    process = build_process("slow", estimate="0", deadline=deadline, owner="finance")
    dashboard = start_dashboard(
        local,
        process,
        build_process("next", after=["slow"]),
        build_process("new"),
        settings='schedules.leap_day.cron = "0 0 29 2 *"',
    )
    local.block_steps("slow", "new")
    dashboard.submit_batch()
    local.wait_until_steps_start("slow", "new")
    # The batch was due a day earlier, and its execution started a minute earlier.
    due_at = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    local.run_query(f"UPDATE Batch SET Context = json_set(Context, '$.due_at', '{due_at}')")
    local.run_query("UPDATE Execution SET StartDateTime = datetime('now', '-60 seconds')")

    dashboard.post_json("/api/batches/1/skip", process="next", reason="no\nfeed")

    text = get_text(dashboard.get("/"))
    assert "1 To be skipped" in text
    # `new` has neither history nor an estimate.
    assert re.search(r"Overdue 'slow' is overdue by 1[^,]*\. Last Done", text)
    assert dashboard.get_json("/api/batches/1")["batch"]["expected_end"] is None
    assert "127.0.0.1: no feed" in get_text(dashboard.get("/process?name=next"))
    assert "Late slow owner: finance Due at" in text

    dashboard.command.kill()
    local.run_query("UPDATE Lease SET LeaseSeconds = 0")
    dashboard = Dashboard(local)
    assert "Batch 1 ! No coordinator" in get_text(dashboard.get("/"))
    local.run_query("UPDATE Execution SET HeartbeatDateTime = datetime('now', '-1 hours')")
    assert "Batch 1 has lost its coordinator" in get_text(dashboard.get("/submit?abandon=true"))
    local.run_query(
        "INSERT INTO ScheduleRun (ScheduleName, DueDateTime, Outcome, BatchId)"
        " VALUES ('leap_day', '2024-02-29 00:00:00.000000', 'Started', 1)"
    )
    assert "Started: batch 1 (No coordinator)" in local.run("schedules").stdout
    assert "batch 1 ! No coordinator" in get_text(dashboard.get("/schedules"))


def test_the_median_of_a_process_is_known_before_its_targets_are_listed(local):
    settings = 'target_groups.all.include = [{ connection = "db" }]'
    local.write_settings(settings, db="sqlite:///:memory:")
    local.configure(build_process("each", build_sql("SELECT 1"), targetGroup="all", infer="false"))
    local.run("submit-batch")
    project = Project.load(local.root)

    with open_store(project) as store:
        assert load_batch_medians(store, start_batch(project, store))["each"] > 0


def test_overview_reports_a_schedule_that_no_coordinator_service_fires(local):
    settings = 'schedules.nightly.cron = "0 2 * * *"'
    text = start_dashboard(local, build_process("a"), settings=settings).get("/").text
    assert "1 of 1 group needs attention" in text
    assert "no schedule will fire" in text
