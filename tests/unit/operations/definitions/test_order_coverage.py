"""A handler's check of a sequence's order against the live catalog."""

import sqlite3
from contextlib import closing, nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from orchestrator.databases.scopes import build_scopes
from orchestrator.databases.session import LockedTable
from orchestrator.model.execution import ProcessFailed
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.process import Definition, InferredResources, Output
from orchestrator.operations.definitions import order_coverage
from tests.support.graphs import build_definition
from tests.support.project_files import write_project

SCHEMA = """CREATE TABLE t (n); CREATE TABLE u (n);
CREATE TRIGGER copy AFTER DELETE ON t BEGIN DELETE FROM u; END"""


def mock_execution(monkeypatch, project, definition, *other_definitions):
    """Return an execution of `definition`, in a batch that also has `other_definitions`."""
    jobs = [
        SimpleNamespace(name=d.name, definition=d, is_skipped=False)
        for d in (definition, *other_definitions)
    ]
    monkeypatch.setattr(order_coverage, "open_store", MagicMock())
    monkeypatch.setattr(order_coverage.batch_jobs, "load_jobs", lambda *_: jobs)
    execution = MagicMock()
    execution.spec = SimpleNamespace(definition=definition, target=None)
    execution.context.scopes = build_scopes(project)
    return execution


@pytest.mark.parametrize("is_barrier", [False, True])
def test_only_a_barrier_may_write_a_table_that_the_definitions_omit(
    tmp_path, monkeypatch, is_barrier
):
    with closing(sqlite3.connect(tmp_path / "w.db")) as connection:
        connection.executescript(SCHEMA)
    project = write_project(tmp_path, {})
    definition = Definition(
        "load",
        ProcessKind.SQL,
        "DELETE FROM t",
        connection="db",
        sequence="nightly",
        infer=True,
        is_barrier=is_barrier,
        inferred=InferredResources(writes=("main.t",)),
    )
    execution = mock_execution(monkeypatch, project, definition)

    with nullcontext() if is_barrier else pytest.raises(ProcessFailed, match=r"writes main\.u"):
        order_coverage.check_order_coverage(project, execution)


@pytest.mark.parametrize("moves", [(), ("main.t",)])
def test_an_undeclared_write_conflicts_with_an_implicit_writer_that_moves_rows(
    tmp_path, monkeypatch, moves
):
    project = write_project(tmp_path, {})
    load = build_definition("load", kind="Sql", connection="db")
    archive = build_definition(
        "archive",
        writes=["main.u"],
        kind="Sql",
        connection="db",
        is_supplemented=True,
        inferred=InferredResources(writes=("main.t", "main.u"), moves=moves),
    )
    execution = mock_execution(monkeypatch, project, load, archive)
    table = LockedTable("main.t", is_written=True, is_redefined=False)
    message = r"wrote main\.t, in no fixed order with archive"

    with pytest.raises(ProcessFailed, match=message) if moves else nullcontext():
        order_coverage.check_used_tables(project, execution, [table])


@pytest.mark.parametrize(
    ("script", "needs_order"),
    [
        ("DROP TABLE u; ALTER TABLE t RENAME TO u", True),
        ("INSERT INTO u SELECT n FROM t; DELETE FROM t WHERE n", True),
        ("INSERT INTO u VALUES (1); DELETE FROM t", True),
        ("INSERT INTO u VALUES (1); INSERT INTO t VALUES (1)", False),
    ],
)
@pytest.mark.parametrize("after", [(), ("load",)])
def test_a_write_that_the_graph_lacks_needs_an_order_unless_it_only_adds_rows(
    tmp_path, monkeypatch, script, needs_order, after
):
    with closing(sqlite3.connect(tmp_path / "w.db")) as connection:
        connection.executescript("CREATE TABLE t (n); CREATE TABLE u (n)")
    project = write_project(tmp_path, {})
    load = build_definition("load", writes=["main.t"], kind="Sql", connection="db")
    definition = Definition(
        "other",
        ProcessKind.SQL,
        script,
        connection="db",
        outputs=(Output("main.u"),),
        after=after,
        infer=True,
        is_supplemented=True,
    )
    execution = mock_execution(monkeypatch, project, definition, load)

    expected_error = pytest.raises(ProcessFailed, match="shares tables with load")
    with expected_error if needs_order and not after else nullcontext():
        order_coverage.check_order_coverage(project, execution)
