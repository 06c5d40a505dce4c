"""The possible outcomes of cancelling a statement.

A stop that failed would exceed the test's timeout.
"""

import json

import pytest

from tests.support.process_xml import build_process, build_sql
from tests.support.tds.server import ScriptedSession
from tests.support.tds.tokens import encode_message, encode_print_response
from tests.support.waiting import wait_until

LOG_ENTRY = "sprockit:" + json.dumps({"msg": "staged", "rows": 5})


def run_until_timeout(project, script="DELETE a", **attributes):
    project.configure(
        build_process("script", build_sql(script), infer="false", timeout=2, **attributes)
    )
    project.run("submit-batch", exit_code=1)
    return [
        (execution["status"], execution["effect"]) for execution in project.run_json("executions")
    ]


@pytest.mark.parametrize(
    ("transaction", "expected_effect"), [("true", "RolledBack"), ("false", "Partial")]
)
def test_an_acknowledged_cancel_ends_the_statement(
    project, tds_server, transaction, expected_effect
):
    tds_server.add_rule("DELETE a", ScriptedSession.wait_for_cancel)

    assert run_until_timeout(project, transaction=transaction) == [("TimedOut", expected_effect)]
    assert tds_server.find_requests("COMMIT") == []


def test_an_ignored_cancel_is_followed_by_a_kill(project, tds_server):
    tds_server.add_rule("DELETE a", ScriptedSession.hang)

    assert run_until_timeout(project) == [("TimedOut", "RolledBack")]
    assert tds_server.find_requests("KILL")[0].sql == f"KILL {tds_server.sessions[0].session_id}"


def test_a_session_that_cannot_be_killed_is_disconnected(project, engine, tds_server):
    engine.allows_kill = False
    tds_server.add_rule("DELETE a", ScriptedSession.hang)

    assert run_until_timeout(project) == [("TimedOut", "RolledBack")]
    assert tds_server.sessions[0].is_closed


def test_disconnecting_a_statement_without_a_transaction_records_an_unknown_effect(
    project, engine, tds_server
):
    engine.allows_kill = False
    tds_server.add_rule("DELETE a", ScriptedSession.hang)

    assert run_until_timeout(project, transaction="false") == [("TimedOut", "Unknown")]


@pytest.mark.parametrize("has_survived", [True, False])
def test_a_session_that_survives_its_stop_is_reported(project, engine, tds_server, has_survived):
    engine.retains_locks_after_disconnect = has_survived
    tds_server.add_rule("DELETE a", ScriptedSession.hang)

    run_until_timeout(project, transaction="false")

    assert ("may still be running" in project.run_json("executions")[0]["error"]) is has_survived


def test_a_stop_with_an_unknown_effect_names_rewind_and_skip(project, tds_server):
    tds_server.add_rule("DELETE a", ScriptedSession.hang)
    project.configure(
        build_process("script", build_sql("DELETE a"), infer="false", transaction="false")
    )
    batch = project.start("submit-batch")
    wait_until(lambda: tds_server.find_requests("DELETE a"), "the statement")

    project.run("stop")

    batch.wait()
    assert "orchestrator rewind script" in batch.output


@pytest.mark.parametrize("hangs_at", ["login", "query"])
def test_an_unresponsive_server_is_disconnected(project, tds_server, hangs_at):
    def freeze_server(_):
        tds_server.add_rule("", ScriptedSession.hang)
        if hangs_at == "login":
            tds_server.login_steps = [ScriptedSession.hang]

    tds_server.add_rule("DELETE a", freeze_server, ScriptedSession.hang)

    assert run_until_timeout(project) == [("TimedOut", "RolledBack")]


def test_a_commit_without_a_response_records_an_unknown_effect(project, tds_server):
    tds_server.add_rule("^COMMIT", ScriptedSession.hang)

    assert run_until_timeout(project) == [("TimedOut", "Unknown")]


def test_a_cancelled_call_whose_transaction_has_ended_records_an_unknown_effect(
    project, engine, tds_server
):
    tds_server.add_rule("EXEC dbo.p", engine.end_transaction, ScriptedSession.wait_for_cancel)

    assert run_until_timeout(project, "EXEC dbo.p") == [("TimedOut", "Unknown")]


def test_a_blocked_procedure_shows_what_it_has_logged(project, tds_server):
    messages = (
        encode_print_response("started"),
        encode_print_response(LOG_ENTRY),
        encode_print_response("sprockit padding: "),
    )
    blocking_steps = ScriptedSession.flush, ScriptedSession.wait_for_cancel
    tds_server.add_rule("EXEC @sprockit_code", *messages, *blocking_steps)
    project.configure(build_process("dbo.load", "", infer="false"))
    batch = project.start("submit-batch")
    wait_until(lambda: tds_server.find_requests("EXEC @sprockit_code"), "the call")

    events = wait_until(lambda: project.run_json("events"), "the event")

    assert [(event["message"], event["rows"]) for event in events] == [("staged", 5)]
    assert project.run_json("logs", "dbo.load")[0]["output"] == "started\n"
    project.run("stop")
    batch.wait()
    assert project.get_attempt_statuses() == ["Stopped"]


@pytest.mark.parametrize("last_step", [ScriptedSession.wait_for_cancel, ScriptedSession.hang])
@pytest.mark.parametrize("encode", [encode_print_response, encode_message])
def test_messages_that_the_driver_buffers_are_kept(project, tds_server, encode, last_step):
    tds_server.add_rule("DELETE a", encode("one"), encode("two"), ScriptedSession.flush, last_step)

    run_until_timeout(project)

    assert project.run_json("logs", "script")[0]["output"] == "one\ntwo\n"
