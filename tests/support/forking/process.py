"""A handle on a forked process."""

import math
import os
import signal
import subprocess
import sys

from tests.support.waiting import wait_until


class ForkedProcess:
    """The subset of `subprocess.Popen` that tests and the local executor use.

    `poll_process` takes `pid` and behaves as `poll_child` does. The pid cannot be reused until
    `poll` has returned an exit code.
    """

    def __init__(self, args, pid, poll_process):
        self.args = args
        self.pid = pid
        self.returncode = None
        self._poll_process = poll_process

    def poll(self):
        if self.returncode is None:
            self.returncode = self._poll_process(self.pid)
        return self.returncode

    def wait(self, timeout=None):
        try:
            wait_until(
                lambda: self.poll() is not None, timeout=math.inf if timeout is None else timeout
            )
        except TimeoutError:
            raise subprocess.TimeoutExpired(self.args, timeout) from None
        return self.returncode

    def send_signal(self, signal_number):
        if self.poll() is None:
            os.kill(self.pid, signal_number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def poll_child(pid):
    """Reap the child `pid` and return its exit code, or return None if it is still running."""
    exited_pid, status = os.waitpid(pid, os.WNOHANG)
    return os.waitstatus_to_exitcode(status) if exited_pid else None


def replace_process_state(arguments, directory, environment):
    """Replace this process's `sys.argv`, working directory and environment.

    They are set to `arguments`, `directory` and `environment`, as `subprocess.Popen` would
    set them for a new program.
    """
    sys.argv = arguments
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)


def redirect_output(stdout_descriptor, stderr_descriptor):
    """Move the two descriptors to 1 and 2, and reopen `sys.stdout` and `sys.stderr` on them.

    The old stream objects have cached whether their original files were seekable.
    """
    for name, descriptor in (("stdout", stdout_descriptor), ("stderr", stderr_descriptor)):
        old_stream = getattr(sys, f"__{name}__")
        os.dup2(descriptor, old_stream.fileno())
        os.close(descriptor)
        stream = open(  # noqa: SIM115
            old_stream.fileno(),
            "w",
            encoding=old_stream.encoding,
            errors=old_stream.errors,
            closefd=False,
        )
        stream.reconfigure(line_buffering=old_stream.line_buffering or old_stream.write_through)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def open_null_device():
    return os.open(os.devnull, os.O_WRONLY)
