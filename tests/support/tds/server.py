"""A TDS server on loopback that sends scripted responses to a real SQL Server driver."""

import re
import socket
import socketserver
import struct
import threading
from contextlib import suppress
from urllib.parse import urlencode

from tests.support.servers import find_microsoft_odbc_driver
from tests.support.tds import requests, tokens

_SQL_BATCH, _PROCEDURE_CALL, _RESPONSE, _ATTENTION, _LOGIN, _PRELOGIN = 1, 3, 4, 6, 0x10, 0x12
_BULK_LOAD = 7
_ENDS_MESSAGE, _RESETS_CONNECTION = 0x01, 0x08
_HEADER = struct.Struct(">BBHHBB")
_PAYLOAD_SIZE = tokens.PACKET_SIZE - _HEADER.size
_FIRST_SESSION_ID = 51


class ScriptedServer(socketserver.ThreadingTCPServer):
    """Responds to each request with the newest rule that matches its SQL, or else with no result.

    A rule is a list of steps. A step is either encoded tokens, or a function that takes the
    `ScriptedSession` and may return encoded tokens. Common steps are methods of `ScriptedSession`.
    """

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), ScriptedSession)
        self.requests = []
        self.sessions = []
        #: Steps that run before a login is accepted.
        self.login_steps = []
        self._rules = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def build_url(self, database="db", login="etl:Secret-1@", **options):
        query = urlencode({"driver": find_microsoft_odbc_driver(), "Encrypt": "no", **options})
        return f"mssql+pyodbc://{login}127.0.0.1:{self.server_address[1]}/{database}?{query}"

    def add_rule(self, pattern, *steps):
        self._rules.insert(0, (re.compile(pattern, re.DOTALL), steps))

    def get_steps(self, request):
        return next((steps for pattern, steps in self._rules if pattern.search(request.sql)), ())

    def find_requests(self, pattern):
        return [request for request in self.requests if re.search(pattern, request.sql, re.DOTALL)]

    def find_description_requests(self):
        """Return the requests in which the driver asked for the types of parameters."""
        return [
            request
            for request in self.requests
            if "sp_describe" in (request.procedure or "") or "FMTONLY" in request.sql
        ]

    def close(self):
        self.shutdown()
        self.server_close()
        for session in self.sessions:
            session.kill()


class _ResponseEndedError(Exception):
    """A step has ended the response, so the remaining steps do not run."""


class ScriptedSession(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.sessions.append(self)
        self.session_id = _FIRST_SESSION_ID + self.server.sessions.index(self)
        self.login = {}
        self.current_request = None
        self.is_closed = self.has_requested_mars = False
        #: How many requests have asked for the session to be reset first.
        self.reset_count = 0
        self._prepared_statements = {}
        self._buffer = b""

    def handle(self):
        # struct.error is raised for the empty header that follows a disconnection.
        with suppress(OSError, struct.error):
            while True:
                with suppress(_ResponseEndedError):
                    self._send_response(*self._read_message())
        self.is_closed = True

    # Steps

    def flush(self):
        """Send the buffered tokens without marking the end of the response."""
        self._send_packets(is_last=False)

    def disconnect(self):
        """Send any buffered tokens, and close the connection."""
        if self._buffer:
            self.flush()
        raise ConnectionAbortedError

    def end_response(self):
        """End the response with an error status, and run no later step."""
        self._send_error_status()
        raise _ResponseEndedError

    def wait_for_cancel(self):
        """Block until the driver sends a cancel, like a statement that waits for a lock."""
        self._read_message()
        self._send_error_status()
        self._send_response(_ATTENTION, b"")
        raise _ResponseEndedError

    def hang(self):
        """Ignore every message, a cancel included, until the connection is closed."""
        while True:
            self._read_message()

    def kill(self):
        """Close the connection. Another session's steps may call this."""
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    # The protocol

    def _send_response(self, message_type, payload):
        steps, final_tokens = (), b""
        if message_type == _PRELOGIN:
            self.has_requested_mars = requests.is_mars_requested(payload)
            final_tokens = tokens.encode_prelogin_response()
        elif message_type == _LOGIN:
            self.login = requests.decode_login(payload)
            steps = self.server.login_steps
            final_tokens = tokens.encode_login_response(self.login["database"])
        elif message_type == _ATTENTION:
            final_tokens = tokens.encode_attention_acknowledgement()
        else:
            self.current_request, final_tokens = self._decode_request(message_type, payload)
            self.server.requests.append(self.current_request)
            steps = self.server.get_steps(self.current_request)
        for step in steps:
            encoded = (step(self) or b"") if callable(step) else step
            self._buffer += encoded
        self._buffer += final_tokens
        self._send_packets(is_last=True)

    def _send_error_status(self):
        self._buffer += tokens.encode_done_token(has_more=False, has_error=True)
        self._send_packets(is_last=True)

    def _decode_request(self, message_type, payload):
        """Return the request, and the tokens that end the response to it."""
        if message_type == _SQL_BATCH:
            return requests.decode_batch(payload), tokens.encode_batch_end()
        if message_type == _BULK_LOAD:
            return requests.TdsRequest("BULK LOAD", values=(payload,)), tokens.encode_batch_end()
        assert message_type == _PROCEDURE_CALL, f"Unsupported message type {message_type}"
        request = requests.decode_procedure_call(payload, self._prepared_statements)
        if request.procedure != "sp_prepexec":
            return request, tokens.encode_procedure_end()
        handle = len(self._prepared_statements) + 1
        self._prepared_statements[handle] = request
        return request, tokens.encode_procedure_end(handle)

    def _read_message(self):
        payload = b""
        while True:
            message_type, status, length, *_ = _HEADER.unpack(self.rfile.read(_HEADER.size))
            payload += self.rfile.read(length - _HEADER.size)
            self.reset_count += bool(status & _RESETS_CONNECTION)
            if status & _ENDS_MESSAGE:
                return message_type, payload

    def _send_packets(self, *, is_last):
        data, self._buffer = self._buffer, b""
        for offset in range(0, len(data), _PAYLOAD_SIZE):
            payload = data[offset : offset + _PAYLOAD_SIZE]
            status = is_last and offset + _PAYLOAD_SIZE >= len(data)
            length = _HEADER.size + len(payload)
            self.wfile.write(
                _HEADER.pack(_RESPONSE, status, length, self.session_id, 1, 0) + payload
            )
