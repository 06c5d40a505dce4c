"""`plan`, the forecast, `why`, `lineage`, `graph` and `report`."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store
from tests.support.waiting import wait_until

CHAIN = (
    build_process("a", writes=["db.dbo.ta"], reads=["source.csv"], estimate=100),
    build_process("b", reads=["ta"], writes=["db.dbo.tb"], estimate=200),
    build_process("c", reads=["tb"], writes=["db.dbo.tc"], estimate=50),
)
INDEPENDENT_PROCESSES = tuple(build_process(f"x{index}", estimate=100) for index in range(4))


@pytest.mark.installed
def test_plan_reports_duration_lower_bound_critical_path_and_recommended_handlers(local):
    disabled_process = build_process("off", estimate=999, enabled="false")
    local.configure(*CHAIN, *INDEPENDENT_PROCESSES, disabled_process)

    plan = local.run_json("plan", "--handlers", 2)

    assert (plan["seconds"], plan["lower_bound_seconds"]) == (400, 375)
    assert plan["critical_path"] == ["a", "b", "c"]
    seconds_by_count = {row["handlers"]: row["seconds"] for row in plan["by_handlers"]}
    assert seconds_by_count == {1: 750, 2: 400, 3: 350, 4: 350}
    assert plan["recommended_handlers"] == 3
    assert "MaxConcurrentHandlers 3" in local.run("plan").stdout


def test_plan_covers_only_the_selection(local):
    local.configure(*CHAIN, *INDEPENDENT_PROCESSES)

    assert local.run_json("plan", "--select", "+b")["seconds"] == 300


def test_plan_respects_pool_sizes(local):
    local.write_settings("[pools]\none = 1")
    local.configure(*(build_process(f"p{index}", pools="one", estimate=10) for index in range(5)))

    plan = local.run_json("plan")

    assert (plan["seconds"], plan["lower_bound_seconds"]) == (50, 50)


@pytest.fixture(scope="module", params=["local", "fleet"])
def blocked_chain(request, tmp_path_factory, postgresql, redis_server):
    """The reports on a batch while `a` and `x0` occupy both handlers, and after `a` fails."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        project.configure(*CHAIN, *INDEPENDENT_PROCESSES)
        project.run("property", "set", "MaxConcurrentHandlers", 2)
        project.block_steps("a", "x0")
        submit_command = project.start("submit-batch")
        project.wait_until_steps_start("a", "x0")

        recording.status = project.run_json("status")
        submit_command.wait_for_output("Expected to end at")
        recording.dependency_explanation = project.run("why", "C").stdout
        recording.handler_explanation = project.run_json("why", "x1")
        project.inject_failure("a")
        project.unblock_steps("a", "x0")
        assert submit_command.wait() == 1
        recording.failure_explanation = project.run_json("why", "c")
    return recording


@pytest.mark.xdist_group("blocked_chain")
def test_status_forecasts_each_end(blocked_chain):
    status = blocked_chain.status
    start = datetime.fromisoformat(status["processes"][0]["start"])

    def get_rounded_end_seconds(entry):
        return round((datetime.fromisoformat(entry["expected_end"]) - start).total_seconds(), -1)

    expected_ends = [100, 300, 350, 100, 200, 300, 400]
    assert list(map(get_rounded_end_seconds, status["processes"])) == expected_ends
    assert get_rounded_end_seconds(status["batch"]) == 400


@pytest.mark.xdist_group("blocked_chain")
def test_why_follows_the_dependencies_to_a_running_process(blocked_chain):
    assert blocked_chain.dependency_explanation.splitlines() == [
        "c is Not ready in batch 1.",
        "  It waits for b, which writes db.dbo.tb and is Not ready.",
        "  It waits for a, which writes db.dbo.ta and is Running.",
    ]


@pytest.mark.xdist_group("blocked_chain")
def test_why_names_the_handler_limit(blocked_chain):
    expected_reason = "a free handler: MaxConcurrentHandlers is 2"

    assert blocked_chain.handler_explanation["waiting_for"] == expected_reason


@pytest.mark.xdist_group("blocked_chain")
def test_why_names_the_root_cause_of_a_failure(blocked_chain):
    assert "a is broken" in blocked_chain.failure_explanation["cause"]


def test_a_forecast_deadline_miss_raises_an_alert_in_advance(local, webhook):
    local.write_settings(f'[alerts]\nurls = ["{webhook.url}"]')
    deadline = f"{datetime.now(UTC) + timedelta(minutes=10):%H:%M}"
    local.configure(
        build_process("slow", writes=["t"], estimate=3600),
        build_process("report", reads=["t"], deadline=deadline),
        build_process("punctual", deadline=deadline, estimate=60),
    )
    local.block_steps("slow", "punctual")
    submit_command = local.start("submit-batch")

    message = webhook.wait_for_message("report is forecast to miss its deadline")

    assert "waits for slow" in message
    local.unblock_steps("slow", "punctual")
    assert submit_command.wait() == 0
    assert len(local.run_json("alerts")) == 1


def test_lineage_crosses_groups(local):
    local.configure(*CHAIN, build_process("export", reads=["tc"], group="other"))

    lineage = local.run_json("lineage", "[dbo].[TB]")

    assert [node["name"] for node in lineage["upstream"]] == ["b", "db.dbo.ta", "a", "source.csv"]
    assert [node["name"] for node in lineage["downstream"]] == ["c", "db.dbo.tc", "export"]
    assert "Did you mean" in local.run("lineage", "exprot", exit_code=2).stderr


def test_lineage_names_the_last_write(local):
    local.configure(*CHAIN)
    assert local.run_json("lineage", "tb")["last_write"] is None

    local.run("submit-batch")

    last_write = local.run_json("lineage", "tb")["last_write"]
    assert (last_write["id"], last_write["process"]) == (2, "b")
    assert "Last written by execution 3" in local.run("lineage", "c").stdout


def test_graph_keeps_an_edge_through_an_unselected_process(local):
    local.configure(*CHAIN)
    selection = "--select", "a", "--select", "c"

    mermaid_lines = local.run("graph", "--format", "mermaid", *selection).stdout.splitlines()

    assert mermaid_lines[1:] == ['  p0["a"]', '  p1["c"]', "  p0 --> p1"]
    assert "p0 -> p1;" in local.run("graph", "--format", "dot", *selection).stdout


def get_regressions(report):
    return {row["process"]: row["usual_seconds"] for row in report["slower_than_usual"]}


@pytest.fixture(scope="module")
def slow_batch(tmp_path_factory):
    """The `report` of a third batch, in which `b` is slower than in the first two."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.configure(*CHAIN[:2], build_process("x"))
        local.run("submit-batch")
        local.run("submit-batch")
        local.run_query("UPDATE sprockit.Execution SET EndDateTime = StartDateTime")
        local.block_steps("b")
        submit_command = local.start("submit-batch")
        wait_until(
            lambda: "b" in get_regressions(local.run_json("report")), "b to exceed its median"
        )
        local.unblock_steps("b")
        assert submit_command.wait() == 0

        recording.report = local.run_json("report")
        recording.output = local.run("report").stdout
    return recording


@pytest.mark.xdist_group("slow_batch")
def test_report_has_the_critical_path(slow_batch):
    report = slow_batch.report

    path = report["critical_path"]
    assert [segment["process"] for segment in path] == ["a", "b"]
    assert report["work_seconds"] > 0.2
    assert sum(row["waited_seconds"] + row["seconds"] for row in path) <= report["seconds"]


@pytest.mark.xdist_group("slow_batch")
def test_report_has_the_regressed_processes(slow_batch):
    assert get_regressions(slow_batch.report)["b"] == 0
    assert "Slower than usual" in slow_batch.output
