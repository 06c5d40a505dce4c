"""A worker with --concurrency prepares its handlers before their first execution."""

import os
import site
from contextlib import closing
from unittest.mock import Mock

import psutil
import pytest

from orchestrator.config.project import Project
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.process import Definition
from tests.support.execution_harness import ExecutionHarness
from tests.support.process_xml import build_process
from tests.support.waiting import wait_until
from workers import runner_cache
from workers.handler import Handler
from workers.runners.python import PythonRunner


def list_interpreter_pids(parent_pid):
    children = psutil.Process(parent_pid).children(recursive=True)
    return {
        child.pid
        for child in psutil.process_iter(["cmdline"])
        if child in children and "python_child.py" in " ".join(child.info["cmdline"] or ())
    }


def test_the_first_execution_uses_the_interpreter_that_the_worker_started(fleet):
    fleet.write_processes(build_process("a"))
    fleet.run("configure")
    (worker,) = fleet.start_workers(1, "--concurrency", 1)
    wait_until(lambda: list_interpreter_pids(worker.process.pid))
    prepared_pids = list_interpreter_pids(worker.process.pid)

    fleet.run("submit-batch")

    assert prepared_pids == {fleet.get_pid("a")}


def test_a_handler_imports_no_plugin_within_the_start_timeout_of_its_pool(tmp_path, monkeypatch):
    load_runner_class = Mock()
    monkeypatch.setattr(runner_cache, "load_runner_class", load_runner_class)

    with closing(Handler(Project(tmp_path), Mock())) as handler:
        handler.prepare_runners(["Pipeline", "Python"])

    load_runner_class.assert_called_once_with("Python")


@pytest.mark.parametrize("change", ["none", "variable", "package"])
def test_a_prepared_interpreter_is_replaced_if_its_startup_inputs_have_changed(
    tmp_path, monkeypatch, change
):
    site_directory = tmp_path / "site-packages"
    site_directory.mkdir()
    os.utime(site_directory, (0, 0))
    monkeypatch.setattr(site, "getsitepackages", lambda: [site_directory])
    project = Project(tmp_path)
    harness = ExecutionHarness(Definition("a", ProcessKind.PYTHON, "gc:isenabled"), project=project)
    earlier_pids = list_interpreter_pids(os.getpid())
    with closing(PythonRunner()) as runner:
        runner.prepare_resources(project, harness.context.log_address)
        (prepared_pid,) = list_interpreter_pids(os.getpid()) - earlier_pids
        if change == "variable":
            monkeypatch.setenv("REGION", "north")
        elif change == "package":
            (site_directory / "library.pth").touch()

        runner.run(harness.context)

        assert psutil.pid_exists(prepared_pid) == (change == "none")
