"""Batches that run a selection of processes, with `--select`."""

from contextlib import closing
from types import SimpleNamespace

import pytest
from sqlalchemy import event

from orchestrator.config.project import Project
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.batches.stop import stop_batch
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.lookup import BatchSelector
from orchestrator.store.schema import open_store
from tests.support.process_xml import build_command, build_process
from tests.support.project import ProjectFixture

CHAIN = (
    build_process("a", writes=["db.dbo.ta"]),
    build_process("b", reads=["ta"], writes=["db.dbo.tb"]),
    build_process("c", reads=["tb"]),
)


@pytest.fixture(scope="module")
def restarted_selection(tmp_path_factory):
    """A batch of the selected processes `a` and `c`, which fails and is restarted."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.configure(*CHAIN)
        local.inject_failure("a")

        recording.status = local.run_json(
            "submit-batch", "--select", "c", "--select", "dbo.TA", exit_code=1
        )
        local.clear_failure("a")
        recording.restart_output = local.run("restart").stdout
        recording.trace = local.trace
        recording.executions = local.run_json("executions")
        recording.rewind_error = local.run("rewind", "b", exit_code=2).stderr
    return recording


@pytest.mark.xdist_group("restarted_selection")
def test_a_selection_keeps_its_order_through_unselected_processes(restarted_selection):
    status = restarted_selection.status

    statuses = {process["name"]: process["status"] for process in status["processes"]}
    assert statuses == {"a": "Errored", "c": "Blocked"}


@pytest.mark.xdist_group("restarted_selection")
def test_a_restart_keeps_the_selection(restarted_selection):
    assert "2 Done." in restarted_selection.restart_output
    assert restarted_selection.trace.starts == ["a", "a", "c"]
    assert [execution["process"] for execution in restarted_selection.executions] == ["a", "a", "c"]


@pytest.mark.xdist_group("restarted_selection")
def test_an_unselected_process_cannot_be_rewound(restarted_selection):
    assert "not selected" in restarted_selection.rewind_error


def test_a_selector_that_matches_nothing_is_rejected(local):
    local.configure(*CHAIN)

    for command in ("submit-batch", "plan", "graph"):
        result = local.run(command, "--select", "a", "--select", "x9", exit_code=2)
        assert "'x9' matches nothing" in result.stderr


def test_an_extract_selected_alone_is_not_repeated_before_its_rows_are_loaded(local):
    script = "orchestrator log-property SprockitProcessWatermark $SPROCKIT_EXECUTION_ID"
    local.configure(
        build_process("extract", build_command(script), writes=["t"]),
        build_process("load", reads=["t"]),
    )
    local.run("submit-batch", "--select", "extract")

    assert "load has not run since" in local.run("submit-batch", exit_code=3).stderr

    local.run("submit-batch", "--select", "load")
    local.run("submit-batch")


def test_the_statement_count_of_a_start_does_not_grow_with_earlier_selections(local):
    local.configure(build_process("a"), build_process("b"))
    project, statements = Project(local.root), []

    def count_start_statements(store):
        statements.clear()
        start_batch(project, store, BatchRequest(selection=["a"]))
        statement_count = len(statements)
        stop_batch(project, store, BatchSelector())
        return statement_count

    with open_store(project) as store:
        with store.connect() as connection:
            engine = connection.engine
        event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
        statement_counts = [count_start_statements(store) for _ in range(5)]

    assert 0 < statement_counts[-1] == statement_counts[2]


def test_the_modified_selector_runs_an_edited_process_once(local):
    def configure_steps(command):
        local.configure(
            build_process("a", build_command("echo a"), writes=["ta"]),
            build_process("b", build_command(command), reads=["ta"], writes=["tb"]),
            build_process("c", build_command("echo c"), reads=["tb"]),
        )

    def run_modified():
        report = local.run_json("submit-batch", "--select", "state:modified+")
        return [process["name"] for process in report["processes"]]

    configure_steps("echo b")
    assert run_modified() == ["a", "b", "c"]

    configure_steps("echo edited")

    assert run_modified() == ["b", "c"]
    assert run_modified() == []
