"""A plugin adds a kind with its own XML element, options and cleanup."""

import os
import signal

from tests.support.plugins import PIPELINE_PLUGIN_DIRECTORY
from tests.support.process_xml import build_process
from tests.support.waiting import wait_until


def install_plugin(project):
    paths = project.environment.get("PYTHONPATH"), str(PIPELINE_PLUGIN_DIRECTORY)
    project.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def test_a_plugin_kind_runs_in_a_batch_with_its_options(local):
    install_plugin(local)
    element = '<Pipeline name="orders" nodeCount="3" apiToken="hush-token"/>'
    local.configure(build_process("copy", element, writes=["t"]), build_process("b", reads=["t"]))

    local.run("submit-batch")

    first, second = local.run_json("executions")
    assert (first["properties"], second["process"]) == ({"Nodes": "orders x 6"}, "b")
    assert "Starting with ***" in local.run("logs", "copy").stdout


def test_a_plugin_terminates_the_remote_work_of_a_lost_execution(fleet):
    install_plugin(fleet)
    fleet.write_settings("lease_seconds = 3")
    fleet.write_processes(build_process("copy", '<Pipeline name="orders" blocks="true"/>'))
    fleet.run("configure")
    remote_run = fleet.root / "remote-orders-1"
    # Under another user's name, the worker counts as being on an unreachable machine.
    worker = fleet.start("worker", LOGNAME="elsewhere")
    fleet.start("submit-batch")
    wait_until(remote_run.exists, "the remote run to start")
    fleet.start_workers(1)

    worker.signal_command_and_children(signal.SIGSTOP)

    wait_until(lambda: not remote_run.exists(), "the remote run to be terminated")
    assert fleet.get_attempt_statuses() == ["Lost"]
