"""`rewind` and `skip`."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.batches import build_chain
from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store


def test_rewind_runs_a_process_and_its_descendants_again(project):
    project.configure(*build_chain("a", "b", "c"))
    project.run("submit-batch")

    assert project.run_json("rewind", "[B]")["processes"] == ["b", "c"]

    assert project.get_statuses() == {"a": "Done", "b": "Ready", "c": "Not ready"}
    project.run("restart")
    assert project.trace.starts == ["a", "b", "c", "b", "c"]


def test_rewind_includes_a_process_that_has_become_a_descendant(local):
    local.configure(build_process("a", writes=["t"]), build_process("b"))
    local.run("submit-batch")
    local.configure(build_process("a", writes=["t"]), build_process("b", reads=["t"]))

    assert local.run_json("rewind", "a")["processes"] == ["a", "b"]


@pytest.fixture(scope="module", params=["local", "fleet"])
def skipped_failure(request, tmp_path_factory, postgresql, redis_server):
    """A batch that is restarted after its failed process `a` was skipped."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        project.configure(*build_chain("a", "b"))
        project.inject_failure("a")
        project.run("submit-batch", exit_code=1)

        project.run("skip", "a", "--reason", "the feed is empty today")
        project.run("restart")

        recording.trace = project.trace
        recording.attempt_statuses = project.get_attempt_statuses("a")
        recording.event_rows = project.run_query(
            "SELECT Message FROM sprockit.Event WHERE ExecutionId IS NOT NULL"
        )
    return recording


@pytest.mark.xdist_group("skipped_failure")
def test_skip_unblocks_descendants(skipped_failure):
    assert skipped_failure.trace.starts == ["a", "b"]
    assert skipped_failure.attempt_statuses == ["Errored", "Skipped"]


@pytest.mark.xdist_group("skipped_failure")
def test_skip_records_the_user_and_the_reason(skipped_failure):
    (note,) = skipped_failure.event_rows[0]

    assert note.startswith("Skipped by ")
    assert note.endswith(": the feed is empty today")


@pytest.fixture(scope="module", params=["local", "fleet"])
def controlled_batch(request, tmp_path_factory, postgresql, redis_server):
    """A batch that receives `skip` and `rewind` commands while its process `b` runs."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        project.configure(*build_chain("a", "b", "c", "d"), build_process("early"))
        project.block_steps("b")
        batch = project.start("submit-batch")
        project.wait_until_steps_start("b")
        batch.wait_for_output("Done      early")

        project.run("skip", "c")
        project.run("rewind", "early")
        project.wait_until_steps_start("early", "early")
        recording.rewind_error = project.run("rewind", "a", exit_code=3).stderr
        recording.skip_error = project.run("skip", "b", exit_code=3).stderr
        project.unblock_steps("b")

        assert batch.wait() == 0
        recording.trace = project.trace
    return recording


@pytest.mark.xdist_group("controlled_batch")
def test_skip_and_rewind_apply_to_a_running_batch(controlled_batch):
    assert sorted(controlled_batch.trace.starts) == ["a", "b", "d", "early", "early"]


@pytest.mark.xdist_group("controlled_batch")
def test_a_skip_in_a_running_batch_preserves_the_order(controlled_batch):
    assert controlled_batch.trace.has_run_before("b", "d")


@pytest.mark.xdist_group("controlled_batch")
def test_rewind_is_rejected_while_a_descendant_runs(controlled_batch):
    assert "Still running: b" in controlled_batch.rewind_error


@pytest.mark.xdist_group("controlled_batch")
def test_skip_is_rejected_while_the_process_runs(controlled_batch):
    assert "Still running: b" in controlled_batch.skip_error
