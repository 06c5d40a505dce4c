"""Tests that alert messages fit each receiver's size limit, without sending them."""

from pathlib import Path

import apprise
import pytest

from orchestrator.alerts.packing import build_messages
from orchestrator.alerts.receiver import AlertReceiver
from orchestrator.config.project import Project
from orchestrator.store.alerts import Alert

URLS = {
    "discord": f"discord://{'1' * 18}/{'a' * 64}",
    "telegram": f"tgram://123456789:{'a' * 35}/12345",
    "pushover": f"pover://{'a' * 30}@{'b' * 30}",
    "ntfy": "ntfy://127.0.0.1:1/etl",
}


@pytest.mark.parametrize("service_name", URLS)
@pytest.mark.parametrize("cause", ["short", "a <b> & é € " * 15, "long <&> " * 440], ids=len)
def test_each_alert_is_in_one_message_that_apprise_need_not_split(service_name, cause):
    url = URLS[service_name]
    burst = [Alert("", 1, f"load {index} failed", cause, "Restart it.") for index in range(23)]
    service = apprise.Apprise.instantiate(url)
    call_bodies = []
    service.overflow_mode = apprise.OverflowMode.SPLIT
    service._timed_send = lambda body, **_: call_bodies.append(body) or True

    messages = list(build_messages(Project(Path()), burst, AlertReceiver(url).can_fit))

    for _, title, body in messages:
        assert service.notify(body=body, title=title, body_format=apprise.NotifyFormat.TEXT)
    assert len(call_bodies) == len(messages)
    assert sum(message.alert_count for message in messages) == 23
    text = "".join(message.body for message in messages)
    assert [text.count(f"load {index} failed") for index in range(20)] == [1] * 20
    assert "And 3 more" in messages[-1].body
    assert all("Restart it." in message.body for message in messages)
