"""The progress display, on a terminal and on a pipe."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.support.process_xml import build_process
from tests.support.project import COMMAND

pytestmark = pytest.mark.installed


def test_a_terminal_shows_live_progress_and_the_running_processes(local):
    local.configure(build_process("quick", writes=["t"]), build_process("slow", reads=["t"]))
    local.block_steps("slow")
    primary_descriptor, secondary_descriptor = pty.openpty()
    environment = {**local.environment, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [COMMAND, "submit-batch"], stdout=secondary_descriptor, env=environment
    ) as batch:
        os.close(secondary_descriptor)
        screen = b""
        while b"1 of 2 done, 1 running" not in screen or b" s  slow" not in screen:
            screen += os.read(primary_descriptor, 65536)
        local.unblock_steps("slow")
        with suppress(OSError):
            while chunk := os.read(primary_descriptor, 65536):
                screen += chunk
    os.close(primary_descriptor)

    assert batch.returncode == 0
    assert b"\x1b[" in screen
    assert b"ended Done" in screen


def test_a_pipe_gets_plain_lines(local):
    local.configure(build_process("a"))

    output = local.run("submit-batch").stdout

    assert "Done      a (" in output
    assert "\x1b" not in output


def test_a_closed_pipe_does_not_end_the_batch(local):
    local.configure(build_process("a", writes=["t"]), build_process("b", reads=["t"]))
    local.block_steps("a", "b")
    arguments = [COMMAND, "submit-batch"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=local.environment) as batch:
        batch.stdout.readline()
        batch.stdout.close()
        local.unblock_steps("a", "b")

    assert batch.returncode == 0
    assert local.trace.ends == ["a", "b"]
