"""`restart` resumes a batch with the current definitions."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.batches import build_chain
from tests.support.process_xml import build_command, build_process, build_python
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store


@pytest.fixture(scope="module", params=["local", "fleet"])
def restarted_batch(request, tmp_path_factory, postgresql, redis_server):
    """A batch in which `load` fails, and which is then restarted twice."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        # The `installed` mark does not apply to module-scoped fixtures.
        project.fork_server = None
        project.configure(
            *build_chain("extract", "load", "mart", "report"), build_process("unrelated")
        )
        project.inject_failure("load")

        recording.summary = project.run("submit-batch", exit_code=1).stdout
        recording.failed_status = project.run_json("status")

        project.clear_failure("load")
        recording.report = project.run_json("restart")
        recording.trace = project.trace
        recording.load_statuses = project.get_attempt_statuses("load")
        recording.second_restart_output = project.run("restart").stdout
    return recording


@pytest.mark.xdist_group("restarted_batch")
def test_the_summary_explains_a_failure(restarted_batch):
    summary = restarted_batch.summary

    assert "Errored: load\n  RuntimeError: load is broken\n" in summary
    assert "Blocks: mart, report" in summary
    assert "orchestrator restart" in summary


@pytest.mark.xdist_group("restarted_batch")
def test_a_failure_blocks_only_its_descendants(restarted_batch):
    status = restarted_batch.failed_status

    assert status["batch"]["status"] == "Errored"
    assert [(p["status"], p["waiting_for"]) for p in status["processes"]] == [
        ("Done", None),
        ("Errored", None),
        ("Blocked", "load, which is Errored"),
        ("Blocked", "load, which is Errored"),
        ("Done", None),
    ]


@pytest.mark.xdist_group("restarted_batch")
def test_restart_repeats_no_done_process(restarted_batch):
    report = restarted_batch.report

    assert (report["batch"]["id"], report["batch"]["status"]) == (1, "Done")
    assert sorted(restarted_batch.trace.starts) == [
        "extract",
        "load",
        "load",
        "mart",
        "report",
        "unrelated",
    ]
    assert restarted_batch.load_statuses == ["Errored", "Done"]


@pytest.mark.xdist_group("restarted_batch")
def test_restart_of_a_done_batch_has_nothing_to_run(restarted_batch):
    assert "Nothing is left to run" in restarted_batch.second_restart_output


def test_a_changed_definition_applies_to_a_running_batch_only_after_a_restart(project):
    def build_second_process(text):
        return build_process(
            "second", build_command(f"echo {text} >> versions; test {text} = new"), reads=["t"]
        )

    project.configure(
        build_process("first", writes=["t"]),
        build_second_process("old"),
        build_process("third", reads=["t"]),
    )
    project.block_steps("first")
    batch = project.start("submit-batch")
    project.wait_until_steps_start("first")

    project.configure(
        build_process("first", writes=["t"]), build_second_process("new"), build_process("added")
    )
    project.unblock_steps("first")

    assert batch.wait() == 1
    assert project.trace.starts == ["first", "third"]
    assert "changed definition of: second" in project.run("restart").stdout
    assert (project.root / "versions").read_text() == "old\nnew\n"
    assert project.trace.starts == ["first", "third"]


def test_restart_adds_a_new_process_only_if_unfinished_work_needs_it(local):
    local.configure(build_process("load", reads=["staged"]))
    local.inject_failure("load")
    local.run("submit-batch", exit_code=1)
    local.clear_failure("load")
    local.configure(
        build_process("load", reads=["staged"]),
        build_process("stage", writes=["staged"]),
        build_process("other"),
    )

    output = local.run("restart").stdout

    assert local.trace.starts == ["load", "stage", "load"]
    assert "Added to the batch: stage" in output


def test_restart_after_renaming_neither_repeats_finished_work_nor_drops_unfinished(local):
    local.configure(build_process("extract", writes=["t"]), build_process("lod", reads=["t"]))
    local.inject_failure("lod")
    local.run("submit-batch", exit_code=1)
    local.configure(build_process("extract v2", writes=["t"]), build_process("load", reads=["t"]))

    output = local.run("restart").stdout

    assert local.trace.starts == ["extract", "lod", "load"]
    assert "no longer in the group: lod" in output


def test_restart_runs_edited_python_code(project):
    project.write_file("job.py", "def run(): assert 1 == 2")
    project.configure(build_process("job", build_python("job:run")))
    project.run("submit-batch", exit_code=1)

    project.write_file("job.py", "def run(): assert 1 == 1")

    project.run("restart")


def test_restart_of_a_running_batch_repeats_failed_work_while_other_work_runs(project):
    project.configure(build_process("slow"), build_process("flaky"))
    project.block_steps("slow")
    project.inject_failure("flaky")
    batch = project.start("submit-batch")
    batch.wait_for_output("flaky is broken")
    project.clear_failure("flaky")

    restart = project.start("restart")
    project.wait_until_steps_start("flaky", "flaky")
    project.unblock_steps("slow")

    assert (batch.wait(), restart.wait()) == (0, 0)
    assert sorted(project.trace.starts) == ["flaky", "flaky", "slow"]
