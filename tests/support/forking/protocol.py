"""The messages between a fork server and its client."""

import os
import socket
import threading
import uuid
from functools import partial

from tests.support.forking.process import ForkedProcess, poll_child

_MAX_DESCRIPTOR_COUNT = 2


class ForkClient:
    """The client of a process that runs `serve_fork_requests` on the other end of `pipe`."""

    def __init__(self, pipe):
        self._pipe = pipe
        self._lock = threading.Lock()

    def close(self):
        self._pipe.close()

    def fork_process(self, args, payload, descriptors):
        """Return a new process, in which `serve_fork_requests` returns the last two arguments."""
        pid = self._send_request("fork", payload, descriptors)
        return ForkedProcess(args, pid, partial(self._send_request, "poll"))

    def _send_request(self, operation, argument, descriptors=()):
        request_id = uuid.uuid4().int
        with self._lock:
            send_message(self._pipe, (request_id, operation, argument), descriptors)
            # A test timeout or Ctrl-C may have left an earlier response unread.
            while True:
                response_id, response = self._pipe.recv()
                if response_id == request_id:
                    return response


def serve_fork_requests(pipe):
    """Handle requests until `pipe` closes, and then exit.

    Return only in a child, with the `payload` and `descriptors` of its request.
    """
    while True:
        try:
            (request_id, operation, argument), descriptors = receive_message(pipe)
        except EOFError, ConnectionError:
            os._exit(0)
        if operation == "poll":
            pipe.send((request_id, poll_child(argument)))
            continue
        if not (pid := os.fork()):
            pipe.close()
            return argument, descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        pipe.send((request_id, pid))


def send_message(pipe, message, descriptors):
    pipe.send((message, bool(descriptors)))
    if descriptors:
        with socket.socket(fileno=os.dup(pipe.fileno())) as pipe_socket:
            socket.send_fds(pipe_socket, [b"\0"], descriptors)


def receive_message(pipe):
    """Return the `message` and duplicates of the `descriptors` that `send_message` was given."""
    message, has_descriptors = pipe.recv()
    if not has_descriptors:
        return message, []
    with socket.socket(fileno=os.dup(pipe.fileno())) as pipe_socket:
        return message, socket.recv_fds(pipe_socket, 1, _MAX_DESCRIPTOR_COUNT)[1]
