"""Sends bursts of alerts to local stand-ins that enforce each service's size limits."""

import html
import json
import re
from contextlib import closing
from pathlib import Path

import apprise
import pytest
import requests

from orchestrator.alerts.packing import build_messages
from orchestrator.alerts.pages import format_process_path
from orchestrator.alerts.receiver import AlertReceiver
from orchestrator.config.project import Project
from orchestrator.store.alerts import Alert
from tests.support.receivers import ChatServer, SmtpServer

PROJECT = Project(Path(), environment="prod", dashboard_url="https://etl.example.com")
CAUSES = {"short": "It failed.", "long": "a <b> & é € *_ " * 260}
DISCORD_URL = f"discord://{'1' * 18}/{'a' * 64}"
SLACK_URL = "slack://T0000/B0000/abcd"


def list_strings(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [text for item in items for text in list_strings(item)]
    return [value] if isinstance(value, str) else []


def fits_discord(payload):
    return len(payload.get("content", "")) <= 2000 and all(
        len(embed["title"]) <= 256 and len(embed["description"]) <= 4096
        for embed in payload.get("embeds", ())
    )


def fits_slack_blocks(payload):
    limits = {"header": 150, "section": 3000}
    blocks = [block for block in payload["attachments"][0]["blocks"] if block["type"] in limits]
    return all(len(block["text"]["text"]) <= limits[block["type"]] for block in blocks)


def fits_teams(payload):
    """Microsoft documents a limit of 28 KB. Users report that it applies to the UTF-16 text."""
    return len(json.dumps(payload).encode("utf-16-le")) <= 28_000


def fits_telegram(payload):
    return len(html.unescape(re.sub(r"<[^>]*>", "", payload["text"]))) <= 4096


#: Each service's Apprise URL, and the test of its limits.
SERVICES = {
    "discord": (DISCORD_URL, fits_discord),
    "discord-embeds": (f"{DISCORD_URL}?format=markdown", fits_discord),
    "slack": (SLACK_URL, lambda payload: len(payload["attachments"][0]["text"]) <= 40_000),
    "slack-blocks": (f"{SLACK_URL}?blocks=yes", fits_slack_blocks),
    "teams": ("workflows://127.0.0.1/abc/def", fits_teams),
    "telegram": (f"tgram://123456789:{'a' * 35}/12345", fits_telegram),
}


@pytest.fixture(autouse=True)
def disable_throttling(monkeypatch):
    monkeypatch.setattr(apprise.URLBase, "throttle", lambda *_, **__: None)


def send_burst(url, cause):
    """Send 21 alerts to `url`, and return the number of messages."""
    title = f"{{}} failed in batch 1 (owner: {'Finance ' * 30})"
    burst = [
        Alert("", 1, title.format(name), cause, "Restart it.", format_process_path(name, 1))
        for name in (f"load_{index:02}" for index in range(21))
    ]
    receiver = AlertReceiver(url)
    messages = list(build_messages(PROJECT, burst, receiver.can_fit))
    for _, title, body in messages:
        assert receiver.send_message(title, body) is None
    return len(messages)


def assert_burst_is_complete(texts):
    assert all("[prod]" in text and "Restart it." in text for text in texts)
    links = re.findall(r"https://etl\.example\.com/[^\s<]*", "\n".join(texts))
    assert links == [
        *(f"https://etl.example.com/process?name=load_{index:02}&batch=1" for index in range(20)),
        "https://etl.example.com/alerts",
    ]


@pytest.mark.parametrize("cause", CAUSES)
@pytest.mark.parametrize("service", SERVICES)
def test_a_chat_service_accepts_a_burst(service, cause, monkeypatch):
    url, is_valid = SERVICES[service]
    send_request = requests.adapters.HTTPAdapter.send
    with closing(ChatServer(is_valid)) as server:

        def send_to_stand_in(adapter, request, **_):
            # The services' host names are fixed, and no request may leave this machine.
            request.url = server.url
            return send_request(adapter, request, timeout=30)

        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_to_stand_in)

        message_count = send_burst(url, CAUSES[cause])

    assert (len(server.payloads), server.rejected_count) == (message_count, 0)
    texts = ["\n".join(list_strings(payload)) for payload in server.payloads]
    assert_burst_is_complete([html.unescape(re.sub(r"\\(\W|_)", r"\1", text)) for text in texts])


@pytest.mark.parametrize("cause", CAUSES)
def test_a_mail_server_accepts_a_burst(cause):
    # The server rejects a line that exceeds SMTP's limit of 1,000 bytes.
    with closing(SmtpServer()) as server:
        message_count = send_burst(server.url, CAUSES[cause])

    assert len(server.messages) == message_count
    assert_burst_is_complete(server.messages)
