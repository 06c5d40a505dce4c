"""The client of the command fork server, which runs in the test process."""

import os
import selectors
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Pipe

from tests.support.forking.protocol import ForkClient, send_message
from tests.support.paths import REPOSITORY_ROOT

# An interpreter reads these variables at start-up, so a fork cannot change them.
_STARTUP_VARIABLE_PREFIXES = ("PYTHON", "LANG", "LC_", "TZ", "LD_")
# Libraries cache other variables, such as TMPDIR and ODBCSYSINI, at their first use.
_PER_COMMAND_VARIABLE_PREFIXES = ("ORCHESTRATOR_", "PYTEST_CURRENT_TEST")
# The commands that tests run most often. None of them is a service or loads a user's module.
_REUSED_PROCESS_COMMANDS = {
    "backfill",
    "configure",
    "events",
    "executions",
    "logs",
    "property",
    "restart",
    "rewind",
    "skip",
    "status",
    "stop",
    "submit-batch",
    "watermark",
}


class CommandForkServer:
    """Runs `orchestrator` commands. The server process starts with the first command."""

    def __init__(self):
        self._environment = dict(os.environ)
        self._startup_lock, self._reused_process_lock = threading.Lock(), threading.Lock()
        self._client = self._process = self._reused_process = None

    def close(self):
        if self._reused_process:
            self._reused_process.close()
        if self._process:
            self._client.close()
            self._process.wait()

    def supports_environment(self, environment):
        return _get_startup_variables(environment) == _get_startup_variables(self._environment)

    def start(self, args, *, cwd, env, stdout, stderr, start_new_session=False):
        """Start a command as `subprocess.Popen` does, with no input and open files for output."""
        command = [*map(str, args)], cwd, env, start_new_session
        return self._get_client().fork_process(args, command, [stdout.fileno(), stderr.fileno()])

    def run(self, args, *, cwd, env, timeout):
        """Run a command as `subprocess.run` does, with no input and output captured as text."""
        if not (self._can_reuse_process(args, env) and self._reused_process_lock.acquire(False)):
            return _run_to_completion(self.start, args, cwd, env, timeout)
        try:
            if not (self._reused_process and self._reused_process.is_open):
                self._reused_process = _ReusedProcess(self._get_client())
            return _run_to_completion(self._reused_process.start, args, cwd, env, timeout)
        finally:
            self._reused_process_lock.release()

    def _can_reuse_process(self, args, environment):
        changed_variables = environment.items() ^ self._environment.items()
        return _REUSED_PROCESS_COMMANDS.intersection(args[1:2]) and all(
            name.startswith(_PER_COMMAND_VARIABLE_PREFIXES) for name, _ in changed_variables
        )

    def _get_client(self):
        with self._startup_lock:
            if not self._process:
                self._start_server()
        return self._client

    def _start_server(self):
        pipe, server_pipe = Pipe()
        self._client = ForkClient(pipe)
        with server_pipe:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.server", str(server_pipe.fileno())],
                cwd=REPOSITORY_ROOT,
                env=self._environment,
                pass_fds=[server_pipe.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                # The server must survive Ctrl-C, after which tests use it to reap their commands.
                start_new_session=True,
            )


class _ReusedProcess:
    """The client of `reused_process.serve_commands`. `wait` and `kill` act on the last command."""

    def __init__(self, fork_client):
        self._pipe, child_pipe = Pipe()
        with child_pipe:
            self._process = fork_client.fork_process([], None, [child_pipe.fileno()])
        self._exit_code = None

    @property
    def is_open(self):
        return not self._pipe.closed

    def close(self):
        """Kill the process, and return its exit code."""
        self._pipe.close()
        self._process.kill()
        return self._process.wait()

    def start(self, args, *, cwd, env, stdout, stderr):
        self._exit_code = None
        send_message(self._pipe, ([*map(str, args)], cwd, env), [stdout.fileno(), stderr.fileno()])
        return self

    def wait(self):
        if self._exit_code is None:
            try:
                self._exit_code, is_reusable = self._pipe.recv()
            except EOFError:
                self._exit_code, is_reusable = self._process.wait(), False
            if not is_reusable:
                self.close()
        return self._exit_code

    def kill(self):
        if self._exit_code is None:
            self._exit_code = self.close()


def _run_to_completion(start_command, args, cwd, env, timeout):
    (stdout, child_stdout), (stderr, child_stderr) = _open_pipe(), _open_pipe()
    with stdout, stderr:
        with child_stdout, child_stderr:
            process = start_command(
                args, cwd=cwd, env=env, stdout=child_stdout, stderr=child_stderr
            )
        try:
            outputs = _read_pipes_to_eof((stdout, stderr), args, timeout)
            return subprocess.CompletedProcess(args, process.wait(), *outputs)
        finally:
            process.kill()
            process.wait()


def _get_startup_variables(environment):
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(_STARTUP_VARIABLE_PREFIXES)
    }


def _open_pipe():
    read_descriptor, write_descriptor = os.pipe()
    return os.fdopen(read_descriptor, "rb", 0), os.fdopen(write_descriptor, "wb", 0)


def _read_pipes_to_eof(pipes, args, timeout):
    deadline = time.monotonic() + timeout
    buffers = {pipe: bytearray() for pipe in pipes}
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(args, timeout)
            for key, _ in selector.select(1):
                if data := key.fileobj.read(65536):
                    buffers[key.fileobj] += data
                else:
                    selector.unregister(key.fileobj)
    return [buffer.decode() for buffer in buffers.values()]
