"""The fork server through which tests run commands."""

import re
import sys

import psutil

from tests.support.process_xml import build_command, build_process

READ_HOLDER_SCRIPT = """
import sqlite3
(holder,) = sqlite3.connect(".orchestrator/store.db").execute("SELECT Holder FROM Lease").fetchone()
with open("holders", "a") as file:
    print(holder, file=file)
"""


def test_a_forked_command_starts_no_interpreter_for_its_handlers(local):
    """Check that handlers are forked from the command's pre-forked interpreter.

    A new interpreter would only slow the tests, so no other test would detect it.
    """
    local.configure(build_process("load"))
    local.block_steps("load")
    command = local.start("submit-batch")
    local.wait_until_steps_start("load")

    handler_parent = local.get_handler("load").parent()

    assert handler_parent.ppid() == command.process.pid
    assert handler_parent.cmdline() == psutil.Process(command.process.pid).cmdline()
    local.unblock_steps("load")
    assert command.wait() == 0


def test_foreground_commands_reuse_one_process(local):
    """Check that a batch leaks nothing that ends the reused process, which would only be slow."""
    local.configure(build_process("holder", build_command(f"{sys.executable} read_holder.py")))
    local.write_file("read_holder.py", READ_HOLDER_SCRIPT)

    local.run("submit-batch")
    local.run("submit-batch")

    first_pid, second_pid = re.findall(r":(\d+) \(", (local.root / "holders").read_text())
    assert first_pid == second_pid


def test_a_reused_process_does_not_mask_the_secrets_of_an_earlier_command(local):
    """Check that module state is reset, since a leftover masker could hide a leaked secret."""
    local.write_settings(db="postgresql://user:earlier-secret@host/db")
    arguments = "property", "set", "earlier-secret", 1
    assert "earlier-secret" not in local.run(*arguments, exit_code=2).stderr
    local.write_settings()

    assert "earlier-secret" in local.run(*arguments, exit_code=2).stderr
