"""Follow-on batches, which a process requests by logging SprockitFollowOn."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.batches import list_batches
from tests.support.process_xml import build_command, build_parameters, build_process
from tests.support.project import ProjectFixture
from tests.support.store_templates import create_postgresql_store
from tests.support.waiting import wait_until


def build_follow_on_requester(name, value, **options):
    return build_process(
        name, build_command(f"orchestrator log-property SprockitFollowOn {value}"), **options
    )


@pytest.fixture(scope="module", params=["local", "fleet"])
def follow_on_chain(request, tmp_path_factory, postgresql, redis_server):
    """A batch that requests a repeating follow-on, and requests another group twice."""
    urls = ()
    if request.param == "fleet":
        urls = postgresql.build_url(create_postgresql_store(postgresql)), redis_server.url
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"), *urls)) as project:
        loop_condition = "echo $SPROCKIT_PARAM_TAG >> tags; [ $(wc -l < tags) -ge 3 ] || "
        project.configure(
            build_process(
                "loop",
                build_command(loop_condition + "orchestrator log-property sprockitfollowon true"),
                group="loop",
            ),
            build_process("uses the tag", build_command("echo $SPROCKIT_PARAM_TAG")),
            *(
                build_follow_on_requester(f"request{n}", group)
                for n, group in enumerate(["Loop", "once", "once", "false"])
            ),
            build_process("once", group="once"),
        )

        recording.result = project.run_json(
            "submit-batch", "--group", "default", "--param", "tag=x"
        )

        recording.batches = list_batches(project)
        recording.tags = (project.root / "tags").read_text()
    return recording


@pytest.mark.xdist_group("follow_on_chain")
def test_submit_batch_waits_for_every_follow_on(follow_on_chain):
    assert follow_on_chain.result["followed"] == [1, 2, 3, 4, 5]
    assert len(follow_on_chain.batches) == 5
    assert follow_on_chain.batches[0] == ("default", "Manual", "Done")


@pytest.mark.xdist_group("follow_on_chain")
def test_follow_ons_repeat_while_requested(follow_on_chain):
    assert follow_on_chain.batches.count(("loop", "FollowOn", "Done")) == 3


@pytest.mark.xdist_group("follow_on_chain")
def test_equal_requests_share_a_batch(follow_on_chain):
    assert follow_on_chain.batches.count(("once", "FollowOn", "Done")) == 1


@pytest.mark.xdist_group("follow_on_chain")
def test_follow_ons_inherit_the_parameters(follow_on_chain):
    assert follow_on_chain.tags == "x\n" * 3


@pytest.fixture(scope="module")
def endless_follow_ons(tmp_path_factory):
    """The results of a batch whose process requests a follow-on on every run.

    They are recorded after the batch fails, and again after it is restarted.
    """
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.write_settings("max_follow_ons = 2")
        local.configure(build_follow_on_requester("request", "true"), build_process("other"))
        local.inject_failure("other")
        local.run("submit-batch", exit_code=1)
        recording.batches_after_failure = list_batches(local)

        local.clear_failure("other")
        recording.restart_error = local.run("restart", exit_code=3).stderr
        recording.batches = list_batches(local)
        recording.alerts = local.run_json("alerts")
    return recording


@pytest.mark.xdist_group("endless_follow_ons")
def test_a_failed_batch_starts_no_follow_on(endless_follow_ons):
    assert len(endless_follow_ons.batches_after_failure) == 1


@pytest.mark.xdist_group("endless_follow_ons")
def test_follow_ons_stop_at_the_limit(endless_follow_ons):
    assert "max_follow_ons" in endless_follow_ons.restart_error
    assert [status for _, _, status in endless_follow_ons.batches] == ["Done"] * 3
    assert "max_follow_ons" in endless_follow_ons.alerts[-1]["cause"]


def test_the_service_starts_a_follow_on_once_its_group_is_idle(local):
    local.configure(
        build_follow_on_requester("request", "other", extra=build_parameters(tag="")),
        build_process("work", group="other"),
    )
    local.run("property", "set", "LogRetentionPeriod", 0)
    local.block_steps("work")
    local.start("coordinator").wait_for_output("leads")
    local.run("submit-batch", "--group", "other", "--detach")
    command = local.start("submit-batch", "--group", "default")
    command.wait_for_output("Waiting for the running batch of 'other'")

    for tag in ("", "other"):
        local.run(
            "submit-batch", "--group", "default", "--detach", *["--param", "tag=x"] * bool(tag)
        )
        wait_until(lambda: local.run_json("status")["batch"]["status"] == "Done")
    local.run("property", "set", "LogRetentionPeriod", -1)

    local.unblock_steps("work")

    assert command.wait() == 0
    # The two requests with equal parameters share one batch.
    wait_until(lambda: list_batches(local).count(("other", "FollowOn", "Done")) == 2)
    assert local.run_query("SELECT COUNT(StartedBatchId) FROM sprockit.FollowOn") == [(3,)]


def test_only_the_latest_execution_of_a_process_requests_a_follow_on(local):
    local.configure(
        build_process(
            "decide",
            build_command('orchestrator log-property SprockitFollowOn "$(cat next_group)"'),
        ),
        build_process("load", after=["decide"]),
        build_process("purge", group="purge"),
    )
    local.write_file("next_group", "purge")
    local.inject_failure("load")
    local.run("submit-batch", "--group", "default", exit_code=1)
    local.write_file("next_group", "false")
    local.clear_failure("load")
    local.run("rewind", "decide", "--group", "default")

    local.run("restart", "--group", "default")

    assert "purge" not in local.trace.starts


def test_a_follow_on_request_is_kept_beyond_the_limit_on_properties(local):
    local.write_file(
        "job.py",
        "from orchestrator import log_property\n"
        "def run():\n"
        "    for n in range(201): log_property(f'p{n}', n)\n"
        "    log_property('SprockitFollowOn', 'later')",
    )
    local.configure(
        build_process("request", "<Python>job:run</Python>"), build_process("next", group="later")
    )

    local.run("submit-batch", "--group", "default")

    assert local.trace.starts == ["next"]
