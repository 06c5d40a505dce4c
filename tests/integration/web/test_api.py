"""The HTTP API's reports, actions and errors."""

import sqlite3
from contextlib import closing
from datetime import datetime
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.dashboard import Dashboard, start_dashboard
from tests.support.dialects import build_dialect_params
from tests.support.process_xml import build_process, build_sql
from tests.support.project import ProjectFixture

CHAIN = (
    build_process("a", writes=["x"]),
    build_process("b", reads=["x"], writes=["y"]),
    build_process("c", reads=["y"]),
)
BATCH_PATH = "/api/batches/1"
TARGET_GROUP = '[target_groups.tenants]\ninclude = [{ connection = "one" }, { connection = "two" }]'


def read_metrics(dashboard):
    """Return each sample's value, by its name and `status` label."""
    return {
        (sample.name, sample.labels.get("status")): sample.value
        for family in text_string_to_metric_families(dashboard.get("/metrics").text)
        for sample in family.samples
    }


def submit_failing_batch(dashboard):
    """Run the first batch of `CHAIN`, in which `b` fails."""
    dashboard.project.inject_failure("b")
    assert dashboard.submit_batch() == BATCH_PATH
    dashboard.wait_for_status(BATCH_PATH, "Errored")


def preview_action(dashboard, action, **body):
    """Return the dry run of `action`, and assert that the batch and its events are unchanged."""

    def read_state():
        return dashboard.get_json(BATCH_PATH), dashboard.get_json(f"{BATCH_PATH}/events")

    initial_state = read_state()
    preview = dashboard.post_json(f"{BATCH_PATH}/{action}", dry_run=True, **body)
    assert read_state() == initial_state
    return preview


@pytest.fixture(scope="module", params=build_dialect_params("failed_batch"))
def failed_batch(request, tmp_path_factory, create_module_database):
    """A dashboard whose only batch has failed. Tests must not change it."""
    store_url = create_module_database(request.param, is_store=True)
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), store_url)) as project:
        dashboard = start_dashboard(project, *CHAIN)
        dashboard.submit_preview = dashboard.post_json("/api/batches", dry_run=True, select=["b+"])
        dashboard.batches_after_preview = dashboard.get_json("/api/batches")
        submit_failing_batch(dashboard)
        yield dashboard


def test_the_reports_of_a_failed_batch_match_the_commands(failed_batch):
    for path, arguments in {
        BATCH_PATH: ["status"],
        f"{BATCH_PATH}/executions": ["executions"],
        f"{BATCH_PATH}/logs?process=b": ["logs", "b"],
        f"{BATCH_PATH}/why?process=c": ["why", "c"],
        "/api/lineage?name=x": ["lineage", "x"],
    }.items():
        assert failed_batch.get_json(path) == failed_batch.project.run_json(*arguments)


def test_the_pages_show_a_failed_batch(failed_batch):
    for path in ("/", "/batches/1", "/batches/1/timeline", "/batches/1/events", "/process?name=b"):
        assert "Batch 1" in failed_batch.get(path).text


def test_the_metrics_count_a_failed_batch_and_its_blocked_process(failed_batch):
    metrics = read_metrics(failed_batch)

    assert metrics["orchestrator_batch_status", "Errored"] == 1
    assert metrics["orchestrator_processes", "Blocked"] == 1


def test_a_dry_run_of_a_submission_starts_no_batch(failed_batch):
    assert failed_batch.submit_preview["processes"] == ["b", "c"]
    assert failed_batch.batches_after_preview == []


def test_a_dry_run_of_a_restart_lists_the_unfinished_processes(failed_batch):
    assert preview_action(failed_batch, "restart")["processes"] == ["b", "c"]


def test_a_dry_run_of_a_rewind_lists_the_process_and_its_descendants(failed_batch):
    assert preview_action(failed_batch, "rewind", process="a")["processes"] == ["a", "b", "c"]


def test_a_dry_run_of_a_skip_lists_the_unblocked_processes(failed_batch):
    preview = preview_action(failed_batch, "skip", process="b")

    assert (preview["processes"], preview["unblocked"]) == (["b"], ["c"])


@pytest.fixture(scope="module", params=build_dialect_params("recovered_batch"))
def recovered_batch(request, tmp_path_factory, create_module_database):
    """A failed batch that is rewound to `a` and restarted through the API, with `b` skipped."""
    recording = SimpleNamespace()
    store_url = create_module_database(request.param, is_store=True)
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), store_url)) as project:
        dashboard = start_dashboard(project, *CHAIN)
        submit_failing_batch(dashboard)

        dashboard.post_json(f"{BATCH_PATH}/rewind", process="a")
        dashboard.post_json(f"{BATCH_PATH}/skip", process="b", reason="not today")
        recording.restart_preview = dashboard.post_json(f"{BATCH_PATH}/restart", dry_run=True)
        dashboard.post_json(f"{BATCH_PATH}/restart")
        dashboard.wait_for_status(BATCH_PATH, "Done")

        recording.trace = project.trace
        recording.events = dashboard.get_json(f"{BATCH_PATH}/events")
        recording.report = project.run_json("report")
    return recording


def test_a_restart_runs_the_rewound_processes_except_the_skipped_one(recovered_batch):
    assert recovered_batch.restart_preview["processes"] == ["a", "c"]
    assert recovered_batch.trace.starts == ["a", "b", "a", "c"]


def test_each_action_is_recorded_with_its_origin(recovered_batch):
    messages = [event["message"] for event in recovered_batch.events]

    for action in ("Submitted", "Rewound to 'a'", "Restarted"):
        assert f"{action} by the API, from 127.0.0.1." in messages
    assert "Skipped by the API, from 127.0.0.1: not today" in messages


def test_the_critical_path_of_a_recovered_batch_fits_in_its_duration(recovered_batch):
    report = recovered_batch.report

    run_seconds = sum(segment["seconds"] for segment in report["critical_path"])
    wait_seconds = sum(segment["waited_seconds"] for segment in report["critical_path"])
    assert wait_seconds + run_seconds <= report["seconds"]
    assert run_seconds <= report["work_seconds"] + 1e-6


def test_process_list_is_paged_and_searched_without_like_wildcards(any_store):
    names = ["a", "b[1]/x_y", "c1/xzy"]
    dashboard = start_dashboard(any_store, *map(build_process, names))

    def list_names(query):
        return [process["name"] for process in dashboard.get_json(f"/api/processes?{query}")]

    assert list_names(f"search={quote('[b[1]/x')}") == list_names("search=x_y") == ["b[1]/x_y"]
    assert list_names("search=%25") == list_names(f"search={quote('[ab]')}") == []
    assert list_names("size=2&page=2") == ["c1/xzy"]


def test_no_batch_starts_while_the_settings_are_invalid(local):
    dashboard = start_dashboard(local, *CHAIN)
    local.write_settings("[invalid")

    assert "not valid TOML" in dashboard.post_json("/api/batches", 400)["error"]
    assert "not valid TOML" in dashboard.get("/processes?path=x&page=2").text
    local.write_settings("")
    dashboard.wait_for_status(dashboard.submit_batch(), "Done")


@pytest.fixture(scope="module")
def failed_target(tmp_path_factory):
    """A process that fails on the second of two targets, and succeeds after a restart."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:

        def create_table(database_name, table):
            with closing(sqlite3.connect(local.root / f"{database_name}.db")) as database:
                database.execute(f"CREATE TABLE {table} (n)")

        local.write_settings(TARGET_GROUP, one="sqlite:///one.db", two="sqlite:///two.db")
        create_table("one", "t")
        create_table("two", "other")
        script = build_sql("DELETE FROM t")
        local.configure(build_process("each", script, writes=["t"], targetGroup="tenants"))
        dashboard = Dashboard(local)
        dashboard.wait_for_status(batch_path := dashboard.submit_batch(), "Errored")

        recording.lineage_after_failure = dashboard.get_json("/api/lineage?name=two.main.t")
        recording.restart_preview = dashboard.post_json(f"{batch_path}/restart", dry_run=True)
        recording.rewind_page = dashboard.get("/batches/1/rewind?process=each").text

        create_table("two", "t")
        dashboard.post_json(f"{batch_path}/restart")
        dashboard.wait_for_status(batch_path, "Done")
        recording.lineage_after_restart = dashboard.get_json("/api/lineage?name=two.main.t")
    return recording


@pytest.mark.xdist_group("failed_target")
def test_a_table_is_written_only_by_the_target_in_its_database(failed_target):
    assert failed_target.lineage_after_failure["last_write"] is None
    assert failed_target.lineage_after_restart["last_write"]["target"] == "two"


@pytest.mark.xdist_group("failed_target")
def test_a_restart_preview_lists_only_the_failed_target(failed_target):
    assert failed_target.restart_preview["targets"] == ["each on two"]


@pytest.mark.xdist_group("failed_target")
def test_the_rewind_page_lists_a_target_that_is_done(failed_target):
    assert "each on one" in failed_target.rewind_page


@pytest.fixture(
    scope="module", params=build_dialect_params("target_batch", ["sqlite", "postgresql"])
)
def target_batch(request, tmp_path_factory, create_module_database):
    """A dashboard whose only batch has run one process on two targets."""
    store_url = create_module_database(request.param, is_store=True)
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), store_url)) as project:
        connections = {name: create_module_database("sqlite") for name in ("one", "two")}
        project.write_settings(TARGET_GROUP, **connections)
        project.configure(build_process("each", build_sql("SELECT 1"), targetGroup="tenants"))
        dashboard = Dashboard(project)
        dashboard.wait_for_status(dashboard.submit_batch(), "Done")
        yield dashboard


def test_the_process_page_shows_all_targets_or_one(target_batch):
    assert "2 targets" in target_batch.get("/process?name=each").text
    assert target_batch.get("/process?name=each&target=two").text.count("<details") == 1


def test_a_dry_run_of_a_rewind_lists_only_the_named_target(target_batch):
    preview = preview_action(target_batch, "rewind", process="each", target="two")

    assert preview["processes"] == ["each on two"]


def test_a_plan_counts_the_work_of_every_target(target_batch):
    work_seconds = sum(map(get_execution_seconds, target_batch.project.run_json("executions")))

    plan = target_batch.project.run_json("plan", "--handlers", 1)

    assert plan["lower_bound_seconds"] == pytest.approx(work_seconds)


def get_execution_seconds(execution):
    start, end = (datetime.fromisoformat(execution[key]) for key in ("start", "end"))
    return (end - start).total_seconds()


@pytest.fixture(scope="module")
def idle_dashboard(tmp_path_factory):
    with closing(ProjectFixture(tmp_path_factory.mktemp("idle"))) as project:
        yield start_dashboard(project, build_process("a"))


@pytest.mark.xdist_group("idle dashboard")
@pytest.mark.parametrize(
    ("path", "body", "expected_status", "expected_text"),
    [
        ("/api/batches/7", None, 404, "There is no batch 7"),
        ("/api/batches/99999999999", None, 422, "batch_id"),
        ("/api/lineage?name=%00", None, 400, "NUL"),
        ("/api/nothing", None, 404, "error"),
        ("/process?name=b", None, 404, "There is no process"),
        ("/api/processes?page=0", None, 422, "page"),
        ("/submit?select=zzz", None, 200, "matches nothing"),
        ("/api/batches", {"dryrun": True}, 422, "dryrun"),
        ("/api/batches", {"group": "other"}, 400, "There is no group"),
        ("/api/batches", "{", 422, "JSON"),
        ("/api/batches/7/skip", {}, 422, "process"),
    ],
)
def test_invalid_input_is_explained_and_starts_nothing(
    idle_dashboard, path, body, expected_status, expected_text
):
    response = idle_dashboard.get(path) if body is None else idle_dashboard.post(path, body)

    assert response.status == expected_status, response.text
    assert expected_text in response.text
    assert idle_dashboard.get_json("/api/batches") == []
