"""The order and the `runOn` values of a job's steps."""

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.importer.agent.flow import plan_steps
from orchestrator.importer.agent.job import AgentJob, JobStep
from orchestrator.model.errors import SourceLocation
from tests.support.agent_jobs import NEXT_STEP, QUIT_WITH_SUCCESS, build_step, import_job


def list_conditions(definitions):
    return [(definition.name, definition.run_on) for definition in definitions]


def test_the_steps_follow_their_success_actions(tmp_path):
    steps = (
        build_step("a", on_success=3),
        build_step("b", on_success_action=QUIT_WITH_SUCCESS),
        build_step("c", on_success=2),
    )

    assert [definition.name for definition in import_job(tmp_path, *steps)[1]] == ["a", "c", "b"]


def test_a_step_that_the_job_never_reaches_is_disabled(tmp_path):
    _, definitions = import_job(tmp_path, build_step("a"), build_step("b"), start_step_id=2)

    assert [(d.name, d.enabled) for d in definitions] == [("a", False), ("b", True)]


def test_a_failure_step_runs_on_failure(tmp_path):
    result, definitions = import_job(
        tmp_path,
        build_step("a", on_failure=3),
        build_step("b", on_failure=3, on_success_action=QUIT_WITH_SUCCESS),
        build_step("alert", on_success_action=2),
    )

    assert list_conditions(definitions) == [
        ("a", "success"),
        ("b", "success"),
        ("alert", "failure"),
    ]
    assert not [check for check in result.checks if check.startswith("alert")]


def test_a_failure_step_for_only_some_steps_is_marked(tmp_path):
    result, _ = import_job(
        tmp_path,
        build_step("a"),
        build_step("b", on_failure=3, on_success_action=QUIT_WITH_SUCCESS),
        build_step("alert"),
    )

    assert "after a failure of only 1 of the 2 steps" in result.xml


def test_a_step_that_every_failure_reaches_runs_on_completion(tmp_path):
    steps = build_step("a", on_failure=3), build_step("b", on_failure=3), build_step("close")

    assert list_conditions(import_job(tmp_path, *steps)[1])[1:] == [
        ("b", "success"),
        ("close", "completion"),
    ]


def test_an_optional_step_does_not_let_its_successor_ignore_other_failures(tmp_path):
    steps = build_step("a"), build_step("b", on_fail_action=NEXT_STEP), build_step("publish")

    result, definitions = import_job(tmp_path, *steps)

    assert definitions[2].run_on == "success"
    assert "CHECK: If this step failed, the job continued at step 3 (publish)" in result.xml


def test_a_step_whose_failure_ends_the_job_with_success_is_a_barrier(tmp_path):
    steps = build_step("guard", on_fail_action=QUIT_WITH_SUCCESS), build_step("b")

    result, definitions = import_job(tmp_path, *steps)

    assert definitions[0].is_barrier
    assert "It is a barrier, because a failure of step 1 (guard)" in result.xml


def test_a_loop_starts_with_a_process_that_fails(tmp_path):
    steps = build_step("a"), build_step("b"), build_step("c", on_success=2)

    _, definitions = import_job(tmp_path, *steps)

    assert [definition.name for definition in definitions] == ["a", "loop at b", "b", "c"]
    assert "exit 1" in definitions[1].body


def test_the_successor_of_an_empty_step_stays_first(tmp_path):
    steps = build_step("a", "-- unused", on_fail_action=NEXT_STEP), build_step("b"), build_step("c")

    result, definitions = import_job(tmp_path, *steps)

    assert list_conditions(definitions) == [("b", "success"), ("c", "success")]
    assert "No process was made for step 1 (a)" in result.xml


@given(st.data(), st.integers(1, 7))
def test_any_flow_keeps_each_step_once(data, step_count):
    location, step_ids = SourceLocation("job.sql"), range(1, step_count + 1)
    action = st.tuples(st.integers(1, 4), st.sampled_from(step_ids))
    steps = [
        JobStep(location, step_id, "", "TSQL", "", 0, *data.draw(action), *data.draw(action))
        for step_id in step_ids
    ]
    job = AgentJob(location, start_step_id=data.draw(st.sampled_from(step_ids)), steps=steps)

    assert sorted(plan.step.step_id for plan in plan_steps(job)) == list(step_ids)


def test_a_failure_step_that_reports_success_leaves_the_other_steps_parallel(tmp_path):
    _, definitions = import_job(
        tmp_path,
        build_step("a", on_failure=3),
        build_step("b", on_failure=3, on_success_action=QUIT_WITH_SUCCESS),
        build_step("alert", on_success_action=QUIT_WITH_SUCCESS),
    )

    assert not any(definition.is_barrier for definition in definitions)


def test_a_step_that_an_ignored_failure_now_blocks_is_marked(tmp_path):
    steps = build_step("a", on_fail_action=NEXT_STEP), build_step("b"), build_step("c")

    assert any(c.startswith("c: The job also") for c in import_job(tmp_path, *steps)[0].checks)
