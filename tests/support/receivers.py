"""Real HTTP and SMTP servers on loopback, which record the alerts that they receive."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.support.servers import find_free_port
from tests.support.waiting import wait_until


class _AlertServer:
    def wait_for_message(self, text):
        """Wait for a message that contains `text`, and return the first one."""
        return wait_until(lambda: next((m for m in self.messages if text in m), None), repr(text))


class _JsonServer:
    """Responds to each POST with the status and body that `_handle_payload` returns."""

    def __init__(self):
        handle_payload = self._handle_payload

        class RequestHandler(BaseHTTPRequestHandler):
            def do_POST(self):
                payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status, body = handle_payload(payload)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler)
        self._address = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class WebhookServer(_JsonServer, _AlertServer):
    def __init__(self):
        self.messages, self.status, self.rejected_count = [], 200, 0
        #: While it holds this many messages, the server rejects further ones.
        self.max_message_count = None
        #: While this is clear, the server delays every response.
        self.response_allowed = threading.Event()
        self.response_allowed.set()
        super().__init__()
        self._server.handle_error = lambda *_: None
        self.url = f"json://{self._address}/a-secret-path-of-some-length"
        #: The same server, as a service whose messages hold 1,000 characters.
        self.rocket_chat_url = f"rocket://{'a' * 17}/{'b' * 48}@{self._address}"

    def close(self):
        self.response_allowed.set()
        super().close()

    def _handle_payload(self, payload):
        status = 503 if len(self.messages) == self.max_message_count else self.status
        if status == 200:
            self.messages.append(payload.get("text") or f"{payload['title']}\n{payload['message']}")
        self.rejected_count += status != 200
        self.response_allowed.wait()
        return status, b""


class ChatServer(_JsonServer):
    """A fake chat service, which rejects a payload for which `is_valid` is false."""

    def __init__(self, is_valid):
        self.payloads, self.rejected_count, self._is_valid = [], 0, is_valid
        super().__init__()
        self.url = f"http://{self._address}/"

    def _handle_payload(self, payload):
        if is_accepted := self._is_valid(payload):
            self.payloads.append(payload)
        self.rejected_count += not is_accepted
        return 200 if is_accepted else 400, b"ok"


class SmtpServer(_AlertServer):
    def __init__(self):
        self.messages = []
        self._server = Controller(self, "127.0.0.1", find_free_port(), server_hostname="localhost")
        self._server.start()
        self.url = f"mailto://127.0.0.1:{self._server.port}?from=etl@example.com&to=ops@example.com"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.messages.append(f"{message['Subject']}\n{message.get_body(['plain']).get_content()}")
        return "250 OK"

    def close(self):
        self._server.stop()
