"""Alerts fit their receivers' size limits, and a stalled receiver blocks no other."""

from contextlib import closing

from tests.support.process_xml import build_command, build_process
from tests.support.receivers import WebhookServer
from tests.support.waiting import wait_until


def test_twenty_alerts_span_several_messages_and_a_retry_resends_no_delivered_message(
    local, webhook
):
    webhook.max_message_count = 1
    local.write_settings(f'[alerts]\nurls = ["{webhook.rocket_chat_url}"]')
    failure = build_command(f"echo {'e' * 60}; exit 1")
    local.configure(*(build_process(f"load{index:02}", failure) for index in range(20)))
    local.run("submit-batch", exit_code=1)
    assert webhook.rejected_count

    webhook.max_message_count = None
    local.start("coordinator")

    wait_until(lambda: {alert["delivery"] for alert in local.run_json("alerts")} == {"Sent"})
    assert max(map(len, webhook.messages)) <= 1000
    text = "".join(webhook.messages)
    counts = [text.count(f"load{i:02} failed in batch 1 of group 'default':") for i in range(20)]
    assert counts == [1] * 20


def test_a_stalled_receiver_does_not_delay_the_test_message_to_other_receivers(local, webhook):
    with closing(WebhookServer()) as stalled:
        stalled.response_allowed.clear()
        local.write_settings(f'[alerts]\nurls = ["{stalled.url}", "{webhook.url}"]')

        trial = local.start("alerts", "--test")

        wait_until(lambda: webhook.messages, "the second receiver's message", timeout=30)
        assert trial.process.poll() is None


def test_send_message_times_out_if_the_receiver_does_not_respond(webhook, monkeypatch):
    from orchestrator.alerts import receiver

    monkeypatch.setattr(receiver, "SEND_TIMEOUT_SECONDS", 0.2)
    webhook.response_allowed.clear()

    error = receiver.AlertReceiver(webhook.url).send_message("title", "body")

    assert error == "JSON: It did not answer within 0.2 s."


def test_an_alert_names_its_environment_and_page_and_has_a_status_for_each_receiver(local, webhook):
    with closing(WebhookServer()) as broken:
        broken.status = 503
        local.write_file(".env", "ORCHESTRATOR_ENV=prod\nSITE=https://etl.example.com/")
        local.write_file("orchestrator.prod.toml", "")
        local.write_settings(
            f'[alerts]\nurls = ["{webhook.url}", "{broken.url}"]\ndashboard_url = "${{SITE}}"'
        )
        local.write_processes(build_process("load #1", build_command("false"), owner="Finance"))

        local.run("submit-batch", "processes", exit_code=1)

    (message,) = webhook.messages
    assert message.startswith(
        "[prod] load #1 failed in batch 1 of group 'default' (owner: Finance)"
    )
    assert "\nhttps://etl.example.com/process?name=load+%231&batch=1\n" in message
    (alert,) = local.run_json("alerts")
    assert [(receiver["name"], receiver["status"]) for receiver in alert["receivers"]] == [
        ("Receiver 1 (json)", "Sent"),
        ("Receiver 2 (json)", "Failed"),
    ]
    assert alert["delivery"].startswith("Sent to 1 of 2 receivers. Receiver 2 (json) failed: ")
