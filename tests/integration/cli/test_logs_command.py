"""The `logs` command."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.process_xml import build_command, build_process, build_sql
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store
from tests.support.waiting import wait_until


@pytest.fixture(scope="module", params=["local", "fleet"])
def verbose_process(request, tmp_path_factory, postgresql, redis_server):
    """The `logs` of a process with a long output, while it runs and after it has ended."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        text = "echo first; while [ -e hold-x ]; do sleep 0.02; done; seq 500000; echo last >&2"
        project.configure(build_process("x", build_command(text)))
        project.block_steps("x")
        batch = project.start("submit-batch")
        batch.wait_for_output("Running   x")
        recording.running_output = wait_until(
            lambda: "first" in (output := project.run("logs", "x").stdout) and output
        )
        project.unblock_steps("x")
        assert batch.wait() == 0
        recording.attempts = project.run_json("logs", "x")
    return recording


@pytest.mark.xdist_group("verbose_process")
def test_output_is_shown_while_a_process_runs(verbose_process):
    assert "first" in verbose_process.running_output


@pytest.mark.xdist_group("verbose_process")
def test_long_output_is_truncated_to_its_head_and_tail(verbose_process):
    (attempt,) = verbose_process.attempts

    assert attempt["output"].startswith("first\n1\n2\n")
    assert attempt["output"].endswith("499999\n500000\nlast\n")
    assert "bytes omitted" in attempt["output"]
    assert len(attempt["output"]) < 70_000


def test_follow_prints_each_line_once_across_a_retry(local):
    text = (
        "echo attempt $SPROCKIT_EXECUTION_ID; while [ -e hold-x ]; do sleep 0.02; done; "
        "printf end; test $SPROCKIT_EXECUTION_ID = 2"
    )
    local.configure(build_process("x", build_command(text) + '<Retry initialInterval="0.5"/>'))
    local.block_steps("x")
    local.start("submit-batch").wait_for_output("Running   x")

    follower = local.start("logs", "x", "--follow")
    follower.wait_for_output("attempt 1")
    local.unblock_steps("x")

    assert follower.wait() == 0
    lines = follower.output.splitlines()
    output_lines = [line for line in lines if not line.startswith(("---", "Retry 1 of 2"))]
    assert output_lines == ["attempt 1", "end", "attempt 2", "end"]
    assert "Execution 1: Errored" in follower.output
    assert lines[-1] == "--- x is Done in batch 1."


def test_follow_covers_all_targets_or_one(local):
    local.write_settings(
        'target_groups.all.include = [{ connection = "a" }, { connection = "b" }]',
        a="sqlite:///a.db",
        b="sqlite:///b.db",
    )
    local.configure(
        build_process("first"),
        build_process("x", build_sql("SELECT 1"), after=["first"], targetGroup="all"),
    )
    target = local.run_json("targets", "all")[0]["name"]
    local.block_steps("first")
    local.start("submit-batch").wait_for_output("Running   first")

    followers = [local.start("logs", "x", "--follow", *o) for o in ((), ("--target", target))]
    local.unblock_steps("first")

    assert [follower.wait() for follower in followers] == [0, 0]
    assert [follower.output.count(", Done, ") for follower in followers] == [2, 1]
