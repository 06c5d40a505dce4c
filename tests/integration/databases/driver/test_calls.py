"""The requests of a procedure call, and its reuse of signatures and connections."""

import pytest

from tests.support.process_xml import build_parameters, build_process
from tests.support.tds.engine import encode_procedure_outcome
from tests.support.tds.server import ScriptedSession

INTEGER_PARAMETER = ["@n", "int", 4, 10, 0, 0, "sys", "int", 0]


def run_procedure_calls(project, call_count, body="", expect=0):
    """Run a chain of `call_count` processes that each call dbo.load.

    `expect` is the expected exit code of `submit-batch`.
    """
    names = [f"call {index}" for index in range(call_count)]
    project.configure(
        *(
            build_process(name, body, procedure="dbo.load", infer="false", after=names[:index][-1:])
            for index, name in enumerate(names)
        )
    )
    project.run("submit-batch", exit_code=expect)


def test_a_signature_is_read_once(project, tds_server):
    run_procedure_calls(project, 3)

    assert len(tds_server.find_requests("EXEC @sprockit_code")) == 3
    assert len(tds_server.find_requests("all_parameters")) == 1


def test_a_redeployment_during_a_batch_is_detected(project, engine, tds_server):
    def redeploy_procedure(_):
        engine.parameter_rows, engine.version = [INTEGER_PARAMETER], "2027-01-02T00:00:00"

    tds_server.add_rule("EXEC @sprockit_code", redeploy_procedure, encode_procedure_outcome(0))

    run_procedure_calls(project, 2, build_parameters(n=5))

    first_call, second_call = tds_server.find_requests("EXEC @sprockit_code")
    assert "@n" not in first_call.sql
    assert "@n = " in second_call.sql


def test_a_repeated_procedure_call_sends_four_statements(project, tds_server):
    run_procedure_calls(project, 2)

    statements = [request.sql for request in tds_server.requests if request.sql]
    setup_indexes = [index for index, text in enumerate(statements) if "lock_result" in text]
    setup, lookup, call, final_state, *cleanup = statements[setup_indexes[-1] :]
    assert "sp_getapplock" in setup
    assert "sys.procedures" in lookup
    assert "EXEC @sprockit_code" in call
    assert "@@TRANCOUNT" in final_state
    assert all("sp_set_session_context" in text for text in cleanup)


def test_a_connection_is_reset_before_it_is_reused(project, tds_server):
    run_procedure_calls(project, 3)

    assert [session.reset_count for session in tds_server.sessions] == [3]


def test_a_connection_is_not_reused_after_a_procedure_with_nested_calls(
    project, engine, tds_server
):
    engine.definition = "CREATE PROC p AS EXEC sp_set_session_context 'tenant', 5"

    run_procedure_calls(project, 2)

    assert len(tds_server.sessions) == 2


@pytest.mark.parametrize("step", [ScriptedSession.disconnect, ScriptedSession.hang])
def test_a_failed_reset_fails_no_process(project, tds_server, step):
    tds_server.add_rule("^EXEC sp_set_session_context", step)

    run_procedure_calls(project, 2)

    assert project.get_attempt_statuses() == ["Done", "Done"]


def test_a_parameter_of_a_clr_type_is_passed(project, engine, tds_server):
    engine.parameter_rows = [["@node", None, 892, 0, 0, 0, "sys", "hierarchyid", 0]]

    run_procedure_calls(project, 1, build_parameters(node="/1/2/"))

    (call,) = tds_server.find_requests("EXEC @sprockit_code")
    assert "@sprockit_0 [sys].[hierarchyid] = " in call.sql
    assert "@node = @sprockit_0" in call.sql
    assert tds_server.find_requests("DECLARE @v0")[0].values == ("/1/2/",)


def test_a_value_for_a_table_valued_parameter_is_rejected(project, engine, tds_server):
    engine.parameter_rows = [["@ids", None, -1, 0, 0, 0, "dbo", "IdList", 1]]

    run_procedure_calls(project, 1, build_parameters(ids="1,2"), expect=1)

    assert "'ids' is table-valued" in project.run_json("executions")[0]["error"]
    assert tds_server.find_requests("EXEC @sprockit_code") == []
