"""Forked processes that a command uses in place of the local executor's new Python interpreter.

The local executor starts an interpreter for its own fork server, which imports SQLAlchemy and a
database driver again, for up to 0.5 s of CPU time in each batch. A replacement is forked from a
process that has no thread, connection or signal handler, so it has the state of a new interpreter
plus the preloaded modules. Like that interpreter, it is a session leader.
"""

import importlib.metadata
import os
import subprocess
import sys
import traceback
from multiprocessing.connection import Pipe

from tests.support.forking.process import (
    ForkedProcess,
    open_null_device,
    poll_child,
    redirect_output,
    replace_process_state,
)
from tests.support.forking.protocol import (
    ForkClient,
    receive_message,
    send_message,
    serve_fork_requests,
)

(_ENTRY_POINT,) = importlib.metadata.entry_points(
    group="orchestrator.services", name="local-handler"
)


def install_spare_interpreter():
    """Fork a child now, and patch `subprocess.Popen` to use it as the first interpreter."""
    pipe, spare_pipe = Pipe()
    if not (pid := os.fork()):
        pipe.close()
        os.setsid()
        os.dup2(open_null_device(), 1)
        try:
            with spare_pipe:
                request = receive_message(spare_pipe)
        except EOFError:
            os._exit(0)
        _run_interpreter(*request)
    spare_pipe.close()

    def start_interpreter(args, payload, descriptors):
        if pipe.closed:
            return None
        with pipe:
            send_message(pipe, payload, descriptors)
        return ForkedProcess(args, pid, poll_child)

    patch_popen(start_interpreter)


def start_interpreter_server():
    """Fork a server whose children are interpreters, and return its `ForkClient`."""
    pipe, server_pipe = Pipe()
    if not os.fork():
        pipe.close()
        request = serve_fork_requests(server_pipe)
        os.setsid()
        _run_interpreter(*request)
    server_pipe.close()
    return ForkClient(pipe)


def patch_popen(start_interpreter):
    """Make `subprocess.Popen` call `start_interpreter` to launch the local handlers' module.

    `start_interpreter` behaves as `ForkClient.fork_process` does, or returns None to have a new
    interpreter started.
    """
    expected_prefix = [sys.executable, "-P", "-m", _ENTRY_POINT.module]

    class ForkingPopen(subprocess.Popen):
        def __new__(cls, args, *_, **options):
            is_match = isinstance(args, list) and args[:-1] == expected_prefix
            # Another environment could change how an interpreter starts.
            if is_match and options.get("env") is None:
                payload = options["cwd"], dict(os.environ)
                if process := start_interpreter(args, payload, [int(args[-1]), 2]):
                    return process
            return super().__new__(cls)

    subprocess.Popen = ForkingPopen


def _run_interpreter(payload, descriptors):
    """Run the local handlers' entry point, and exit without returning."""
    try:
        request_descriptor, stderr_descriptor = descriptors
        redirect_output(open_null_device(), stderr_descriptor)
        replace_process_state([_ENTRY_POINT.module, str(request_descriptor)], *payload)
        _ENTRY_POINT.load()()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
