"""`stop` ends a batch, and its backfill or follow-on chain starts nothing more."""

import signal

import pytest

from tests.support.batches import build_chain
from tests.support.process_xml import build_command, build_process
from tests.support.project import is_alive
from tests.support.waiting import wait_until

BACKFILL = "backfill", "--from", "2027-01-01", "--to", "2027-01-03"
FOLLOW_ON = build_command("orchestrator log-property SprockitFollowOn later")


def list_batch_statuses(project):
    return [
        status
        for (status,) in project.run_query("SELECT Status FROM sprockit.Batch ORDER BY BatchId")
    ]


def pause_between_batches(project, *arguments):
    """Start the command `arguments`, suspend it with SIGSTOP, and return it.

    The command is suspended during its first batch. A coordinator service finishes that
    batch before this function returns.
    """
    service = project.start("coordinator")
    service.wait_for_output("has started")
    wait_until(
        lambda: project.run_query("SELECT Holder FROM sprockit.Lease")[0][0], "the service to lead"
    )
    project.block_steps("load")
    command = project.start(*arguments)
    project.wait_until_steps_start("load")
    # While the store is locked, the command cannot be suspended inside a transaction.
    with project.lock_store():
        command.process.send_signal(signal.SIGSTOP)
    project.unblock_steps("load")
    wait_until(lambda: list_batch_statuses(project)[0] == "Done", "the first batch to end")
    return command


def test_a_stop_between_two_days_ends_the_backfill(local):
    local.configure(build_process("load"))
    backfill = pause_between_batches(local, *BACKFILL)

    local.run("stop")
    backfill.process.send_signal(signal.SIGCONT)

    assert backfill.wait() == 1
    assert "stopped before 2027-01-02" in backfill.output
    assert list_batch_statuses(local) == ["Done"]
    local.run(*BACKFILL)
    assert local.trace.starts == ["load"] * 3


@pytest.mark.parametrize("options", [("--group", "default"), ("--batch", 1)])
def test_a_stop_includes_the_follow_on_that_has_just_started(local, options):
    local.configure(build_process("request", FOLLOW_ON), build_process("next", group="later"))
    local.block_steps("next")
    chain = local.start("submit-batch", "--group", "default")
    local.wait_until_steps_start("next")

    local.run("stop", *options)

    assert list_batch_statuses(local) == ["Done", "Stopped"]
    assert chain.wait() == 1


def test_a_stop_cancels_a_follow_on_that_is_waiting(local):
    local.configure(build_process("request", FOLLOW_ON), build_process("next", group="later"))
    local.block_steps("next")
    other_command = local.start("submit-batch", "--group", "later", "--param", "seconds=0")
    local.wait_until_steps_start("next")
    chain = local.start("submit-batch", "--group", "default")
    chain.wait_for_output("Waiting for the running batch")

    local.run("stop", "--group", "default")
    local.unblock_steps("next")

    assert (chain.wait(), other_command.wait()) == (1, 0)
    assert local.trace.starts == ["next"]


def test_the_stop_routine_ends_a_backfill_between_two_days(warehouse):
    warehouse.configure(build_process("load"))
    backfill = pause_between_batches(warehouse, *BACKFILL)

    warehouse.call_routine("usp__StopRunningBatch")
    backfill.process.send_signal(signal.SIGCONT)

    assert backfill.wait() == 1
    assert list_batch_statuses(warehouse) == ["Done"]


def test_a_stop_of_one_follow_on_cancels_the_queued_requests(local):
    last_follow_on = build_command("orchestrator log-property SprockitFollowOn last")
    local.configure(
        build_process("request", FOLLOW_ON),
        build_process("request_last", last_follow_on, after=["request"]),
        build_process("next", group="later"),
        build_process("final", group="last"),
    )
    local.block_steps("next")
    chain = local.start("submit-batch", "--group", "default")
    local.wait_until_steps_start("next")

    local.run("stop", "--group", "later")

    assert chain.wait() == 1
    assert local.run_query("SELECT Status FROM FollowOn WHERE ProcessGroup = 'last'") == [
        ("Stopped",)
    ]


def test_an_earlier_stop_does_not_end_a_resumed_backfill(local):
    local.configure(build_process("load"), build_process("other"))
    local.inject_failure("load")
    local.run(*BACKFILL, exit_code=1)
    local.clear_failure("load")
    local.run("submit-batch", "--select", "other")
    local.run("stop")

    local.run(*BACKFILL)

    assert local.trace.starts.count("load") == 4


def test_stop_terminates_running_work_and_restart_resumes_it(project):
    waiting_names = [f"w{i}" for i in range(50)]
    project.configure(
        build_process("done", priority=0),
        build_process("r1", priority=1),
        build_process("r2", priority=1),
        *map(build_process, waiting_names),
    )
    project.run("property", "set", "MaxConcurrentHandlers", 2)
    project.block_steps("r1", "r2")
    batch = project.start("submit-batch")
    project.wait_until_steps_start("r1", "r2")

    report = project.run_json("stop")

    assert report["batch"]["status"] == "Stopped"
    assert [p["status"] for p in report["processes"]] == ["Done"] + ["Stopped"] * 52
    assert not is_alive(project.get_pid("r1"))
    assert batch.wait() == 1
    assert sorted(project.trace.starts) == ["done", "r1", "r2"]

    project.unblock_steps("r1", "r2")
    project.run("restart")
    assert sorted(project.trace.ends) == sorted(["done", "r1", "r2", *waiting_names])


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_or_a_closed_terminal_stops_the_batch(project, signal_number):
    project.configure(*build_chain("a", "b"))
    project.block_steps("a")
    batch = project.start("submit-batch")
    batch.wait_for_output("Running   a")

    batch.process.send_signal(signal_number)

    assert batch.wait() == 1
    assert "ended Stopped" in batch.output
    assert project.get_attempt_statuses() == ["Stopped"]
