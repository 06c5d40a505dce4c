"""`submit-batch`, with the local executor and with Celery workers."""

import random
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.batches import (
    build_chain,
)
from tests.support.process_xml import build_parameters, build_process
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store
from tests.support.waiting import wait_until


def test_each_process_runs_once_in_order_and_within_the_handler_limit(project):
    rng = random.Random(2)
    predecessors = {
        f"p{i}": rng.sample([f"p{j}" for j in range(i)], 2) if i >= 8 else [] for i in range(60)
    }
    definitions = [
        build_process(name, reads=[f"t_{n}" for n in names], writes=[f"t_{name}"])
        for name, names in predecessors.items()
    ]
    rng.shuffle(definitions)
    project.configure(*definitions)
    project.run("property", "set", "MaxConcurrentHandlers", 3)
    roots = [name for name in predecessors if not predecessors[name]]
    project.block_steps(*roots)

    batch = project.start("submit-batch")
    wait_until(lambda: len(project.trace.starts) >= 3)
    project.unblock_steps(*roots)

    assert batch.wait() == 0
    trace = project.trace
    assert sorted(trace.starts) == sorted(trace.ends) == sorted(predecessors)
    assert all(
        trace.has_run_before(predecessor, name)
        for name in predecessors
        for predecessor in predecessors[name]
    )
    assert trace.get_peak_concurrency() == 3
    executions = {execution["process"]: execution for execution in project.run_json("executions")}
    assert [execution["status"] for execution in executions.values()] == ["Done"] * 60
    assert all(
        executions[e]["end"] <= executions[n]["start"]
        for n in predecessors
        for e in predecessors[n]
    )


def test_start_order_is_priority_then_branch_weight_then_duration_then_declaration(project):
    project.configure(
        build_process("tie_first"),
        build_process("tie_second"),
        build_process("quick_head", writes=["a"], estimate=2),
        build_process("quick_tail", reads=["a"], estimate=3),
        build_process("slow", estimate=5),
        build_process("heaviest_head", writes=["b"], estimate=0.5),
        build_process("heavy_tail", reads=["b"], estimate=9),
        build_process("urgent", priority=1, estimate=0),
        build_process("last", priority=200, estimate=99),
    )
    project.run("property", "set", "MaxConcurrentHandlers", 1)

    project.run("submit-batch")

    assert project.trace.starts == [
        *("urgent", "heaviest_head", "heavy_tail", "slow", "quick_head", "quick_tail"),
        *("tie_first", "tie_second", "last"),
    ]


@pytest.fixture(scope="module", params=["local", "fleet"])
def superseded_batch(request, tmp_path_factory, postgresql, redis_server):
    """A failed batch that is followed by a new, successful one."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        project.configure(*build_chain("a", "b"))
        project.inject_failure("b")
        project.run("submit-batch", exit_code=1)
        project.clear_failure("b")

        project.run("submit-batch")

        recording.trace = project.trace
        recording.first_statuses = project.get_statuses("--batch", 1)
        recording.restart_error = project.run("restart", "--batch", 1, exit_code=2).stderr
    return recording


@pytest.mark.xdist_group("superseded_batch")
def test_a_new_batch_after_a_failure_runs_every_process(superseded_batch):
    assert superseded_batch.trace.starts == ["a", "b", "a", "b"]


@pytest.mark.xdist_group("superseded_batch")
def test_a_superseded_batch_keeps_its_statuses(superseded_batch):
    assert superseded_batch.first_statuses == {"a": "Done", "b": "Errored"}


@pytest.mark.xdist_group("superseded_batch")
def test_a_superseded_batch_cannot_be_restarted(superseded_batch):
    assert "batch 2" in superseded_batch.restart_error


def test_a_changed_handler_limit_applies_to_the_running_batch(project):
    names = [f"p{i}" for i in range(14)]
    project.configure(*map(build_process, names))
    project.run("property", "set", "MaxConcurrentHandlers", 2)
    project.block_steps(*names)
    batch = project.start("submit-batch")
    project.wait_until_steps_start(*names[:2])

    # This exceeds the two workers' initial slots, so they must add handlers.
    project.run("property", "set", "MaxConcurrentHandlers", 10)
    project.wait_until_steps_start(*names[:10])
    project.run("property", "set", "MaxConcurrentHandlers", 1)
    project.unblock_steps(*names)

    assert batch.wait() == 0
    assert project.trace.get_peak_concurrency() == 10
    assert project.trace.entries[-8:] == [
        (e, name) for name in names[10:] for e in ("start", "end")
    ]


def test_a_disabled_process_is_skipped_and_preserves_the_order(project):
    project.configure(
        build_process("a", writes=["x"], extra=build_parameters(seconds=0.2)),
        build_process("off", reads=["x"], writes=["y"], enabled="false"),
        build_process("c", reads=["y"]),
    )

    project.run("submit-batch")

    assert project.trace.entries == [("start", "a"), ("end", "a"), ("start", "c"), ("end", "c")]
    assert project.get_attempt_statuses("off") == ["Skipped"]


def test_writers_of_a_shared_output_never_overlap(project):
    writers = [f"w{i}" for i in range(5)]
    project.configure(
        *(
            build_process(name, shares=["log"], extra=build_parameters(seconds=0.05))
            for name in writers
        ),
        build_process("reader", reads=["log"]),
    )

    project.run("submit-batch")

    assert project.trace.get_peak_concurrency() == 1
    assert project.trace.starts == [*writers, "reader"]


@pytest.fixture(scope="module", params=["local", "fleet"])
def two_groups(request, tmp_path_factory, postgresql, redis_server):
    """Overlapping batches of two groups, and the commands that are rejected meanwhile."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        project.configure(
            build_process("night", group="nightly"), build_process("hour", group="Hourly")
        )
        project.block_steps("night", "hour")
        recording.submit_error = project.run("submit-batch", exit_code=2).stderr
        nightly = project.start("submit-batch", "--group", "nightly")
        project.wait_until_steps_start("night")

        recording.duplicate_error = project.run(
            "submit-batch", "--group", "nightly", exit_code=3
        ).stderr
        hourly = project.start("submit-batch", "--group", "hourly")
        project.wait_until_steps_start("hour")
        recording.stop_error = project.run("stop", exit_code=2).stderr

        # The first command leads both batches, and hands over when its own has ended.
        project.unblock_steps("night")
        wait_until(lambda: project.get_statuses("--group", "nightly") == {"night": "Done"})
        project.unblock_steps("hour")
        recording.exit_codes = nightly.wait(), hourly.wait()
        recording.trace = project.trace
    return recording


@pytest.mark.xdist_group("two_groups")
def test_commands_require_a_group_if_there_are_several(two_groups):
    assert "--group" in two_groups.submit_error
    assert "--group" in two_groups.stop_error


@pytest.mark.xdist_group("two_groups")
def test_a_group_has_one_running_batch(two_groups):
    assert "still running" in two_groups.duplicate_error


@pytest.mark.xdist_group("two_groups")
def test_groups_run_concurrently(two_groups):
    assert two_groups.exit_codes == (0, 0)
    assert two_groups.trace.starts == ["night", "hour"]
    assert two_groups.trace.get_peak_concurrency() == 2


def test_only_one_of_several_concurrent_submissions_starts_a_batch(project):
    project.configure(build_process("only"))
    project.block_steps("only")

    commands = [project.start("submit-batch") for _ in range(4)]
    wait_until(lambda: sum(command.process.poll() == 3 for command in commands) == 3)
    project.unblock_steps("only")

    assert sorted(command.wait() for command in commands) == [0, 3, 3, 3]
    assert project.trace.starts == ["only"]
