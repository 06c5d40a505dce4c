"""A running `orchestrator serve`, with an HTTP client and a browser for it."""

import json
import re
from contextlib import contextmanager
from urllib.parse import urlencode

from tests.support.http_client import send_request
from tests.support.servers import find_free_port, find_program
from tests.support.waiting import wait_until

FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded"}

# Without these, Chromium makes background requests to the internet.
_CHROMIUM_ARGUMENTS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


class Dashboard:
    """A dashboard that is started for `project`, and killed when `project` is closed."""

    def __init__(self, project, *arguments, **environment):
        self.project, self.port = project, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.command = project.start("serve", "--port", self.port, *arguments, **environment)
        self.command.wait_for_output("The dashboard is at")
        match = re.search(r"http://\S+/login\?token=(\w+)", self.command.output)
        self.login_link = match and match[0]
        #: Sent with every request. They hold the generated token, if there is one.
        self.headers = {"Authorization": f"Bearer {match[1]}"} if match else {}

    def get(self, path, **headers):
        return send_request(self.port, path, **self.headers | headers)

    def post(self, path, body=None, **headers):
        headers.setdefault("Content-Type", "application/json")
        text = body if isinstance(body, str) else json.dumps(body or {})
        return send_request(self.port, path, method="POST", body=text, **self.headers | headers)

    def get_json(self, path):
        return _decode_response(self.get(path), 200)

    def post_json(self, path, expected_status=200, **body):
        return _decode_response(self.post(path, body), expected_status)

    def submit_form(self, page, **fields):
        """Post `fields` to the last form of the response `page`."""
        action = re.findall(r'method="post" action="([^"]+)"', page.text)[-1]
        return self.post(action, urlencode(fields), **FORM_HEADERS)

    def submit_batch(self, **body):
        """Start a batch, and return its path in the API."""
        return f"/api/batches/{self.post_json('/api/batches', 201, **body)['batch']['id']}"

    def wait_for_status(self, batch_path, expected_status):
        wait_until(
            lambda: self.get_json(batch_path)["batch"]["status"] == expected_status,
            f"{batch_path} to be {expected_status}",
        )


def start_dashboard(project, *processes, settings="", **environment):
    """Configure `project` with `settings` and `processes`, and return its running dashboard."""
    project.write_settings(settings)
    project.configure(*processes)
    return Dashboard(project, **environment)


def _decode_response(response, expected_status):
    assert response.status == expected_status, response.text
    return json.loads(response.text)


@contextmanager
def launch_chromium():
    from playwright.sync_api import sync_playwright

    program = find_program("chromium", "chromium-browser", "google-chrome", "Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_CHROMIUM_ARGUMENTS)
        yield browser
        browser.close()
