"""A child process that can be terminated together with all of its descendants."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from orchestrator.system import process_marker
from orchestrator.system.polling import DescriptorPoller
from orchestrator.system.process_marker import EXECUTION_VARIABLE, HANDLER_VARIABLE
lazy from orchestrator.system.process_tree import find_execution_processes, terminate_processes

SHELL = "/bin/sh"
#: Between SIGTERM and SIGKILL.
GRACE_SECONDS = 5.0

# The watchdog leads the group and waits on a pipe. If the handler dies, even by SIGKILL, the
# pipe closes and the watchdog terminates the work. While the watchdog lives, the group id
# cannot be reused.
_WATCHDOG_SCRIPT = """
    trap '' HUP INT TERM
    read -r released && exit
    "$0" -P -m orchestrator.system.process_tree "$1" "$2"
    kill -KILL 0
"""
_READ_BYTES = 64 * 1024
#: Covers the capacity of a pipe, and ends a drain even if a process keeps writing.
_MAX_DRAIN_READ_COUNT = 16

type OutputWriter = Callable[[bytes], None]


class ProcessGroup:
    """A program in a new process group, with its stdout and stderr on one pipe.

    `environment` must name the handler and the execution. Finish with `terminate` or `release`.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        directory: Path,
        environment: Mapping[str, str],
        pass_fds: Sequence[int] = (),
    ) -> None:
        self._handler_name = environment[HANDLER_VARIABLE]
        self._label = int(environment[EXECUTION_VARIABLE])
        self._watchdog = subprocess.Popen(
            [SHELL, "-c", _WATCHDOG_SCRIPT, sys.executable, self._handler_name, str(self._label)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._output_descriptor, write_descriptor = os.pipe()
        try:
            with process_marker.mark_children(self._handler_name, self._label):
                self.process = subprocess.Popen(
                    arguments,
                    stdin=subprocess.DEVNULL,
                    stdout=write_descriptor,
                    stderr=write_descriptor,
                    cwd=directory,
                    env=environment,
                    pass_fds=pass_fds,
                    process_group=self._watchdog.pid,
                )
        except BaseException:
            self.release()
            raise
        finally:
            os.close(write_descriptor)
        self._poller = DescriptorPoller()
        self._poller.register(self._output_descriptor)
        #: False once every process has closed the pipe.
        self.is_output_open = True

    def mark_execution(self, execution_id: int) -> None:
        """Mark a reusable interpreter so that its new child processes belong to `execution_id`."""
        process_marker.set_marker(self.process.pid, self._handler_name, execution_id)

    def wait_for_exit(self, timeout_seconds: float) -> bool:
        """Return whether the program has exited within `timeout_seconds`."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout_seconds)
        return self.process.returncode is not None

    def watch_descriptor(self, descriptor: int) -> None:
        """Make `forward_output` return as soon as `descriptor` is readable."""
        self._poller.register(descriptor)

    def forward_output(self, write: OutputWriter, timeout_seconds: float) -> bool:
        """Pass the next chunk of output to `write`, waiting up to `timeout_seconds` for it.

        Return whether a descriptor given to `watch_descriptor` is readable.
        """
        readable = self._poller.wait_readable(timeout_seconds)
        if self._output_descriptor in readable:
            readable.remove(self._output_descriptor)
            self._read_chunk(write)
        return bool(readable)

    def drain_output(self, write: OutputWriter) -> None:
        """Pass the output that is already in the pipe to `write`, without blocking."""
        for _ in range(_MAX_DRAIN_READ_COUNT):
            if self._output_descriptor not in self._poller.wait_readable(0):
                return
            self._read_chunk(write)

    def terminate(
        self, write: OutputWriter, execution_id: int, grace_seconds: float = GRACE_SECONDS
    ) -> None:
        """Terminate the processes of the group and of `execution_id`, and wait for them.

        This includes processes that have left the group. SIGKILL follows SIGTERM after
        `grace_seconds`. The remaining output is passed to `write`.
        """
        labels = self._label, execution_id
        find_processes = partial(
            find_execution_processes, self._handler_name, labels, self._watchdog.pid
        )
        while not terminate_processes(
            find_processes, grace_seconds, lambda: self.drain_output(write)
        ):
            grace_seconds = 0
        self.drain_output(write)
        self.process.kill()
        self.process.wait()
        # This kills any process that was started between two scans.
        os.killpg(self._watchdog.pid, signal.SIGKILL)
        self.release()

    def release(self) -> None:
        """End the watchdog, and leave any detached processes running."""
        os.close(self._output_descriptor)
        self._watchdog.communicate(b"\n")

    def _read_chunk(self, write: OutputWriter) -> None:
        if data := os.read(self._output_descriptor, _READ_BYTES):
            write(data)
        else:
            self._poller.unregister(self._output_descriptor)
            self.is_output_open = False


def describe_exit(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    return f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
