"""What the commands say about skipped work, with real handlers."""

from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.reports.capacity_plan import build_capacity_plan
from tests.support.inline_batches import REBUILD_B, REBUILD_C, build_sql_process, create_tables


def test_commands_explain_each_decision(project, create_database):
    url = create_database("postgresql")
    project.write_settings("skip_unchanged = true", db=url)
    project.run_query("CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b AS SELECT 1 AS id", url)
    rebuild = "DROP TABLE IF EXISTS {0}2; CREATE TABLE {0}2 AS SELECT * FROM {0}"
    project.configure(*(build_sql_process(n, rebuild.format(n), 'connection="db"') for n in "ab"))
    if project.broker:
        project.start_workers(1)
    project.run("submit-batch")
    project.run_query("INSERT INTO b VALUES (2)", url)
    reason = "its input public.b has changed"

    plan = project.run_json("plan")
    assert (plan["would_run"], plan["unchanged"]) == ([{"name": "b", "reason": reason}], ["a"])
    assert "Skipped 1 unchanged execution, which saved" in project.run("submit-batch").output
    executions = {e["process"]: e["skip_reason"] for e in project.run_json("executions")}
    assert executions == {"a": "unchanged", "b": None}
    assert project.run_json("why", "b")["cause"] == f"It ran because {reason}."
    assert project.run_json("why", "a")["cause"].startswith("Skipped: its code, parameters")
    project.run("submit-batch", "--no-skip-unchanged")
    assert project.get_attempt_statuses() == ["Done", "Done"]


def test_a_plan_says_why_a_successor_always_runs(create_project):
    project = create_project(db="sqlite")
    create_tables(project)
    project.run_sql("CREATE TABLE history (id int)")
    project.configure(
        build_sql_process("b", REBUILD_B),
        build_sql_process("c", REBUILD_C),
        build_sql_process("append", "INSERT INTO history SELECT id FROM b"),
    )
    batch_reasons = project.run_batch()
    project.run_sql("INSERT INTO a VALUES (3, 30)")

    reasons = build_capacity_plan(project.project, project.store, BatchRequest()).run_reasons
    assert reasons["c"] == "it follows 'b', which would run"
    assert reasons["append"] == batch_reasons["append"]
