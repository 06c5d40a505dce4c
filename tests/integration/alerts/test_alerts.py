"""Alert delivery to real HTTP and SMTP servers."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.support.process_xml import build_command, build_process
from tests.support.project import ProjectFixture
from tests.support.receivers import SmtpServer, WebhookServer
from tests.support.waiting import wait_until


def configure_receivers(project, *receivers, other_settings=""):
    project.environment |= {f"URL_{n}": receiver.url for n, receiver in enumerate(receivers)}
    urls = ", ".join(f'"${{URL_{n}}}"' for n in range(len(receivers)))
    project.write_settings(f"{other_settings}\n[alerts]\nurls = [{urls}]")


def format_future_time(seconds):
    return f"{datetime.now(UTC) + timedelta(seconds=seconds):%H:%M:%S}"


@pytest.mark.installed
def test_a_burst_of_failures_is_one_message_sent_while_the_batch_runs(local, webhook):
    with closing(SmtpServer()) as mailbox:
        configure_receivers(local, webhook, mailbox)
        retry = '<Retry attempts="1" initialInterval="0"/>'
        local.configure(
            build_process("slow"),
            *(
                build_process(
                    f"bad{n}", build_command("echo '<b>oops</b>' $URL_0; exit 3"), extra=retry
                )
                for n in range(3)
            ),
        )
        local.block_steps("slow")
        batch = local.start("submit-batch")

        for receiver in (webhook, mailbox):
            message = receiver.wait_for_message("failed in batch 1")
            assert all(f"bad{n} failed" in message for n in range(3))
            assert "exited with code 3: <b>oops</b> ***" in message
            assert message.count("orchestrator restart --batch 1") == 1
        local.unblock_steps("slow")

        assert batch.wait() == 1
        assert (len(webhook.messages), len(mailbox.messages)) == (1, 1)
        assert [alert["delivery"] for alert in local.run_json("alerts")] == ["Sent"] * 3


@pytest.fixture(scope="module")
def broken_receiver(tmp_path_factory):
    """An alert that one of two receivers accepts only after its coordinator has exited."""
    recording = SimpleNamespace()
    with (
        closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local,
        closing(WebhookServer()) as broken,
        closing(WebhookServer()) as webhook,
    ):
        broken.status = 500
        configure_receivers(local, broken, webhook)
        local.configure(build_process("bad", build_command("exit 1")))

        recording.failed = local.run("submit-batch", exit_code=1)
        recording.first_messages = list(webhook.messages)
        recording.alerts_output = local.run("alerts").stdout
        recording.test_error = local.run("alerts", "--test", exit_code=3).stderr

        broken.status = 200
        local.start("coordinator")
        broken.wait_for_message("bad failed")
        wait_until(lambda: local.run_json("alerts")[0]["delivery"] == "Sent")
        recording.broken_count, recording.working_count = (
            sum("bad failed" in m for m in receiver.messages) for receiver in (broken, webhook)
        )
    return recording


@pytest.mark.xdist_group("broken_receiver")
def test_a_broken_receiver_neither_blocks_nor_repeats_another(broken_receiver):
    assert len(broken_receiver.first_messages) == 1
    assert broken_receiver.working_count == 1


@pytest.mark.xdist_group("broken_receiver")
def test_a_broken_receiver_is_reported_without_its_url(broken_receiver):
    assert "could not be sent" in broken_receiver.failed.stderr
    assert "secret-path" not in broken_receiver.failed.output + broken_receiver.alerts_output
    assert "Receiver 1" in broken_receiver.test_error


@pytest.mark.xdist_group("broken_receiver")
def test_an_alert_outlives_its_coordinator(broken_receiver):
    assert broken_receiver.broken_count == 1


def test_an_unresponsive_receiver_delays_neither_the_batch_nor_other_receivers(local, webhook):
    with closing(WebhookServer()) as slow:
        slow.response_allowed.clear()
        configure_receivers(local, slow, webhook)
        local.configure(
            build_process("bad", build_command("exit 1")),
            build_process("a", writes=["t"]),
            build_process("b", reads=["t"]),
        )
        local.block_steps("a")
        local.start("coordinator").wait_for_output("leads")
        batch = local.start("submit-batch")
        slow.wait_for_message("bad failed")
        webhook.wait_for_message("bad failed")

        local.unblock_steps("a")

        assert batch.wait() == 1
        assert local.get_statuses()["b"] == "Done"
        assert len(slow.messages) == 1


@pytest.fixture(scope="module")
def batch_alerts(tmp_path_factory):
    """The messages for a batch that timed out, and for a later one that was rejected."""
    recording = SimpleNamespace()
    with (
        closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local,
        closing(WebhookServer()) as webhook,
    ):
        configure_receivers(local, webhook)
        local.configure(build_process("a", owner="Finance"))
        local.run("property", "set", "BatchTimeout", 0.01)
        local.block_steps("a")

        local.run("submit-batch", exit_code=1)
        local.write_processes(build_process("changed"))
        local.run("submit-batch", exit_code=2)

        recording.timed_out, recording.rejected = webhook.messages
    return recording


@pytest.mark.xdist_group("batch_alerts")
def test_a_timed_out_batch_is_alerted(batch_alerts):
    assert "has timed out (owner: Finance)" in batch_alerts.timed_out
    assert "BatchTimeout" in batch_alerts.timed_out
    assert "orchestrator restart --batch 1" in batch_alerts.timed_out


@pytest.mark.xdist_group("batch_alerts")
def test_a_rejected_batch_is_alerted(batch_alerts):
    assert "rejected (owner: Finance)" in batch_alerts.rejected
    assert "orchestrator configure" in batch_alerts.rejected


def test_a_missed_deadline_is_alerted_once_with_its_blocker_even_after_the_batch(local, webhook):
    configure_receivers(local, webhook)
    local.run("upgrade")
    deadline = format_future_time(6)
    local.configure(
        build_process("bad", build_command("exit 1"), writes=["t"], estimate=0),
        build_process("report", reads=["t"], deadline=deadline, owner="Sales", estimate=0),
        build_process("in time", deadline=deadline, estimate=0),
    )
    local.run("submit-batch", exit_code=1)
    first = local.start("coordinator")

    message = webhook.wait_for_message("missed its deadline")
    assert "report missed" in message
    assert "(owner: Sales)" in message
    assert "waits for bad, which is Errored" in message
    assert "in time" not in message
    wait_until(lambda: local.run_json("alerts")[-1]["delivery"] == "Sent")
    first.kill()
    local.run_query("UPDATE sprockit.Lease SET LeaseSeconds = 0")
    local.run("restart", exit_code=1)
    assert sum("missed its deadline" in alert["title"] for alert in local.run_json("alerts")) == 1


def test_work_on_a_queue_without_a_worker_is_alerted_once(fleet, webhook):
    configure_receivers(fleet, webhook, other_settings="lease_seconds = 2")
    fleet.write_processes(build_process("a", queue="gpu", owner="Research"))
    batch = fleet.start("submit-batch", "processes")

    assert "orchestrator worker --queue gpu" in webhook.wait_for_message("'gpu' (owner: Research)")
    fleet.start_workers(1, "--queue", "gpu")

    assert batch.wait() == 0
    assert len(webhook.messages) == 1
