"""Properties of every statement and transaction that a store runs."""

import re
import sqlite3
import traceback
from contextlib import closing

import pytest

from orchestrator.databases import get_database
from orchestrator.databases.errors import ErrorCategory
from orchestrator.databases.sqlserver.store_triggers import OUTPUT_TARGETS
from orchestrator.databases.store_requests import RequestSender
from tests.support.project import ProjectFixture
from tests.support.scripted_store import add_store_rules, create_store
from tests.support.store_lifecycle import run_commands, run_store_lifecycle
from tests.support.store_recorder import StatementRecorder


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    with (
        closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local,
        pytest.MonkeyPatch.context() as monkeypatch,
        closing(StatementRecorder(monkeypatch)) as recorder,
    ):
        run_store_lifecycle(local)
    return recorder


@pytest.fixture
def replayed_server(recorder, tds_server, tmp_path):
    """A scripted server that has received every recorded statement from Microsoft's driver."""
    add_store_rules(tds_server)
    with create_store(tds_server, tmp_path) as store, store.connect() as connection:
        for replay in recorder.replays:
            replay(connection)
    return tds_server


def test_the_lifecycle_runs_every_statement(recorder):
    """Check that `run_store_lifecycle` runs every statement, so that the tests below cover it."""
    assert recorder.find_unexecuted_calls() == []


def test_no_statement_makes_the_driver_ask_for_parameter_types(replayed_server):
    assert any(None in request.values for request in replayed_server.requests)
    assert replayed_server.find_description_requests() == []


def test_doctor_covers_every_table_and_action_that_has_an_output_clause(replayed_server):
    pattern = r"^(INSERT|UPDATE|DELETE) (?:INTO |FROM )?sprockit\.(\w+) .*\bOUTPUT\b"
    requests = replayed_server.find_requests(pattern)

    assert {re.match(pattern, request.sql).group(2, 1) for request in requests} == OUTPUT_TARGETS


def test_every_statement_runs_on_each_database(any_store):
    run_store_lifecycle(any_store)

    assert any_store.run_query("SELECT Status FROM sprockit.Batch ORDER BY BatchId") == [
        ("Done",),
        ("Stopped",),
    ]


def test_commands_retry_a_deadlock_in_any_transaction(local, monkeypatch, caplog):
    commit_transaction, is_victim_by_stack = RequestSender.commit_transaction, {}

    def fail_alternate_commits(sender):
        stack = tuple((frame.f_code, line) for frame, line in traceback.walk_stack(None))
        is_victim_by_stack[stack] = not is_victim_by_stack.get(stack)
        if is_victim_by_stack[stack]:
            raise sqlite3.OperationalError("deadlock")
        commit_transaction(sender)

    def classify_error(database, error):
        return ErrorCategory.DEADLOCK if "deadlock" in str(error.orig) else ErrorCategory.OTHER

    monkeypatch.setattr(RequestSender, "commit_transaction", fail_alternate_commits)
    monkeypatch.setattr(type(get_database("sqlite")), "classify_error", classify_error)

    run_commands(local)

    assert "deadlock" not in caplog.text
    assert local.trace.starts == ["load", "load", "then"]
