"""Each way in which a statement, a commit or a connection can end, and the effect recorded."""

import pytest

from tests.support.process_xml import build_process, build_sql
from tests.support.tds.engine import encode_caught_error, encode_procedure_outcome
from tests.support.tds.server import ScriptedSession
from tests.support.tds.tokens import (
    encode_done_token,
    encode_error,
    encode_message,
    encode_print_response,
    encode_result,
    encode_rows,
)

INSERTS = "INSERT a VALUES (1); INSERT b VALUES (1)"
CALL_AND_INSERT = "EXEC dbo.p; INSERT a VALUES (1)"
DUPLICATE_KEY = encode_error("Duplicate key.", 2627, severity=14)
DEADLOCK = encode_error("Deadlock victim.", 1205, severity=13)
COUNT_MISMATCH = encode_error("Transaction count mismatch.", 266)
WARNING = encode_message("Null value is eliminated.", 8153, severity=10)
DISCONNECT = ScriptedSession.disconnect


def run_script(project, script=INSERTS, expect=1, **attributes):
    project.configure(build_process("script", build_sql(script), infer="false", **attributes))
    project.run("submit-batch", exit_code=expect)


def run_procedure(project, expect=1, **attributes):
    project.configure(build_process("dbo.load", "", infer="false", **attributes))
    project.run("submit-batch", exit_code=expect)


def get_outcomes(project):
    return [
        (execution["status"], execution["effect"]) for execution in project.run_json("executions")
    ]


def get_error_numbers(project):
    return [
        number for (number,) in project.run_query("SELECT ErrorNumber FROM Error ORDER BY ErrorId")
    ]


class TestStatement:
    def test_success_commits_once(self, project, tds_server):
        run_script(project, expect=0)

        assert get_outcomes(project) == [("Done", "Complete")]
        assert [request.sql for request in tds_server.find_requests("^(SET|BEGIN|INS|COM)")] == [
            "BEGIN TRANSACTION",
            "SET XACT_ABORT ON",
            INSERTS,
            "COMMIT TRANSACTION",
        ]

    @pytest.mark.parametrize(
        "response",
        [
            pytest.param(DUPLICATE_KEY + encode_done_token(), id="before another statement"),
            pytest.param(encode_done_token(row_count=1) + DUPLICATE_KEY, id="after a row count"),
            pytest.param(encode_result(["n"], [1]) + DUPLICATE_KEY, id="after a result"),
            pytest.param(encode_rows(["n"], [1]) + DUPLICATE_KEY, id="among rows"),
            pytest.param(WARNING + DUPLICATE_KEY, id="after a warning"),
            pytest.param(
                encode_print_response("a") + WARNING + DUPLICATE_KEY, id="after a later warning"
            ),
            pytest.param(encode_rows(["n"], [1]) + WARNING + DUPLICATE_KEY, id="warning in rows"),
        ],
    )
    def test_an_error_is_recorded_and_not_retried(self, project, tds_server, response):
        tds_server.add_rule("INSERT a", response)

        run_script(project)

        assert get_outcomes(project) == [("Errored", "RolledBack")]
        assert project.run_json("executions")[0]["error"].startswith("Duplicate key.")
        assert get_error_numbers(project) == [2627]
        assert len(tds_server.find_requests("INSERT a")) == 1
        assert tds_server.find_requests("COMMIT") == []

    def test_an_error_without_a_transaction_records_a_partial_effect(self, project, tds_server):
        tds_server.add_rule("INSERT a", DUPLICATE_KEY, encode_done_token())

        run_script(project, transaction="false")

        assert get_outcomes(project) == [("Errored", "Partial")]

    def test_every_error_and_message_is_kept(self, project, tds_server):
        steps = encode_print_response("first"), WARNING, DUPLICATE_KEY, encode_result(["n"], [1])
        tds_server.add_rule(
            "INSERT a", *steps, encode_print_response("last"), encode_error("Later.", 50000)
        )

        run_script(project)

        assert get_error_numbers(project) == [2627, 50000]
        output = project.run_json("logs", "script")[0]["output"]
        assert output == "first\nNull value is eliminated.\nlast\n"

    def test_a_deadlock_victim_is_retried(self, project, engine, tds_server):
        tds_server.add_rule("INSERT a", engine.end_transaction, WARNING, DEADLOCK)

        run_script(project)

        assert get_outcomes(project) == 3 * [("Errored", "RolledBack")]

    def test_a_trigger_that_ends_the_transaction_causes_a_partial_effect(
        self, project, engine, tds_server
    ):
        errors = encode_error("Rejected.", 50000), encode_error("Ended in the trigger.", 3609)
        tds_server.add_rule("INSERT a", engine.end_transaction, *errors)

        run_script(project)

        assert get_outcomes(project) == [("Errored", "Partial")]

    @pytest.mark.parametrize(
        "first_batch", ["BEGIN TRY INSERT a VALUES (1) END TRY BEGIN CATCH END CATCH", INSERTS]
    )
    def test_a_transaction_that_ends_without_an_error_records_a_partial_effect(
        self, project, engine, tds_server, first_batch
    ):
        tds_server.add_rule("INSERT a", engine.end_transaction)
        tds_server.add_rule("CATCH END CATCH", engine.end_transaction)

        run_script(project, first_batch)

        assert get_outcomes(project) == [("Errored", "Partial")]
        assert tds_server.find_requests("^COMMIT") == []

    def test_an_inaccessible_database_is_not_a_lost_connection(self, project, tds_server):
        errors = encode_error("No access.", 916, severity=14), encode_error("Later.", 50000)
        tds_server.add_rule("INSERT a", *errors)

        run_script(project)

        assert get_error_numbers(project) == [916, 50000]

    def test_a_script_with_its_own_transaction_aborts_on_errors(self, project, tds_server):
        script = "BEGIN TRAN; DELETE a; INSERT a VALUES (1); COMMIT"

        run_script(project, script, expect=0)

        batches = [request.sql for request in tds_server.find_requests("XACT_ABORT|BEGIN TRAN")]
        assert batches == ["SET XACT_ABORT ON", script]


class TestScriptThatCallsAProcedure:
    def test_an_error_caught_in_the_same_transaction_is_rolled_back(
        self, project, engine, tds_server
    ):
        catch_block = engine.encode_transaction_state, engine.end_transaction, DUPLICATE_KEY
        tds_server.add_rule("EXEC dbo.p", *catch_block)

        run_script(project, CALL_AND_INSERT)

        assert get_outcomes(project) == [("Errored", "RolledBack")]

    def test_a_transaction_count_mismatch_after_an_error_records_a_partial_effect(
        self, project, engine, tds_server
    ):
        errors = encode_error("It failed.", 50000), COUNT_MISMATCH, encode_done_token()
        tds_server.add_rule("EXEC dbo.p", engine.end_transaction, *errors)

        run_script(project, CALL_AND_INSERT)

        assert get_outcomes(project) == [("Errored", "Partial")]

    def test_an_error_after_a_rollback_records_an_unknown_effect(self, project, engine, tds_server):
        steps = engine.end_transaction, engine.encode_transaction_state, DEADLOCK
        tds_server.add_rule("EXEC dbo.p", *steps)

        run_script(project, CALL_AND_INSERT)

        assert get_outcomes(project) == [("Errored", "Unknown")]

    def test_a_silently_replaced_transaction_is_not_committed(self, project, engine, tds_server):
        tds_server.add_rule("EXEC dbo.p", engine.end_transaction, engine.begin_transaction)

        run_script(project, "EXEC dbo.p\nGO\nINSERT a VALUES (1)")

        assert get_outcomes(project) == [("Errored", "Partial")]
        assert tds_server.find_requests("INSERT a|^COMMIT") == []

    def test_a_call_under_noexec_succeeds(self, project, engine, tds_server):
        def build_state_rule_step(step):
            return lambda _: tds_server.add_rule("^SELECT @@TRANCOUNT AS", step)

        tds_server.add_rule("NOEXEC ON", build_state_rule_step(b""))
        tds_server.add_rule("NOEXEC OFF", build_state_rule_step(engine.encode_transaction_state))

        run_script(project, "SET NOEXEC ON\nGO\nEXEC dbo.p\nGO\nSET NOEXEC OFF", expect=0)

        assert get_outcomes(project) == [("Done", "Complete")]

    @pytest.mark.parametrize("script", [CALL_AND_INSERT, "[dbo].p"])
    def test_a_lost_connection_records_an_unknown_effect(self, project, tds_server, script):
        tds_server.add_rule(r"dbo\]?\.p", DISCONNECT)

        run_script(project, script)

        assert get_outcomes(project) == [("Errored", "Unknown")]


class TestProcedure:
    @pytest.mark.parametrize("return_code", [1, -1])
    def test_a_nonzero_return_code_fails_the_process(self, project, tds_server, return_code):
        tds_server.add_rule("EXEC @sprockit_code", encode_procedure_outcome(return_code))

        run_procedure(project)

        assert get_outcomes(project) == [("Errored", "Partial")]
        assert f"returned {return_code}" in project.run_json("executions")[0]["error"]

    def test_a_return_code_can_be_allowed(self, project, tds_server):
        tds_server.add_rule("EXEC @sprockit_code", encode_procedure_outcome(250))

        run_procedure(project, expect=0, failOnReturnCode="false")

        assert project.run_json("executions")[0]["properties"] == {"ReturnCode": "250"}

    def test_a_call_without_an_outcome_fails(self, project, tds_server):
        tds_server.add_rule("EXEC @sprockit_code", encode_done_token())

        run_procedure(project)

        assert get_outcomes(project) == [("Errored", "Partial")]

    def test_an_uncaught_error_fails_the_process_despite_its_return_code(self, project, tds_server):
        tds_server.add_rule(
            "EXEC @sprockit_code", WARNING, DUPLICATE_KEY, encode_procedure_outcome(0)
        )

        run_procedure(project, tryCatch="false")

        assert get_error_numbers(project) == [2627]

    @pytest.mark.parametrize(
        ("has_rolled_back", "error_number", "expected_effect"),
        [(False, 2627, "RolledBack"), (True, 2627, "Unknown"), (True, 266, "Partial")],
    )
    def test_the_effect_of_an_error_depends_on_the_transaction(
        self, project, engine, tds_server, has_rolled_back, error_number, expected_effect
    ):
        engine.definition += "; ROLLBACK"
        tds_server.add_rule(
            "EXEC @sprockit_code",
            *[engine.end_transaction] * has_rolled_back,
            encode_caught_error("It failed.", error_number),
            engine.encode_transaction_state,
            engine.end_transaction,
        )

        run_procedure(project, transaction="true")

        assert get_outcomes(project) == [("Errored", expected_effect)]

    @pytest.mark.parametrize(
        ("definition", "expected_outcomes"),
        [
            ("CREATE PROC p AS DELETE t -- no ROLLBACK", 3 * [("Errored", "RolledBack")]),
            ("CREATE PROC p AS EXEC q", [("Errored", "Unknown")]),
            (None, [("Errored", "Unknown")]),
        ],
    )
    def test_a_lost_transaction_is_retried_only_if_the_procedure_cannot_have_ended_it(
        self, project, engine, tds_server, definition, expected_outcomes
    ):
        engine.definition = definition
        tds_server.add_rule("EXEC @sprockit_code", DISCONNECT)

        run_procedure(project, transaction="true")

        assert get_outcomes(project) == expected_outcomes


LINK_FAILURES = [
    pytest.param([DISCONNECT], id="at once"),
    pytest.param([encode_print_response("working"), DISCONNECT], id="after a message"),
    pytest.param([encode_rows(["n"], [1], [2]), DISCONNECT], id="among rows"),
    pytest.param([encode_error("Killed.", 596, severity=21), DISCONNECT], id="after a fatal error"),
]


@pytest.mark.parametrize("steps", LINK_FAILURES)
class TestLostConnection:
    def test_the_effect_without_a_transaction_is_unknown(self, project, tds_server, steps):
        tds_server.add_rule("INSERT a", *steps)

        run_script(project, transaction="false")
        project.run("restart", exit_code=1)

        assert get_outcomes(project) == [("Errored", "Unknown")]
        assert len(tds_server.find_requests("INSERT a")) == 1

    def test_the_effect_in_a_procedure_is_unknown(self, project, tds_server, steps):
        tds_server.add_rule("EXEC @sprockit_code", *steps)

        run_procedure(project)

        assert get_outcomes(project) == [("Errored", "Unknown")]

    def test_a_loss_before_the_commit_is_retried(self, project, tds_server, steps):
        tds_server.add_rule("INSERT a", *steps)

        run_script(project)

        assert get_outcomes(project) == 3 * [("Errored", "RolledBack")]
        assert tds_server.find_requests("COMMIT") == []

    def test_the_effect_during_the_commit_is_unknown(self, project, tds_server, steps):
        tds_server.add_rule("^COMMIT", *steps)

        run_script(project)

        assert get_outcomes(project) == [("Errored", "Unknown")]

    def test_a_loss_before_the_script_is_retried(self, project, tds_server, steps):
        tds_server.add_rule("AS lock_result", *steps)

        run_script(project)

        assert get_outcomes(project) == 3 * [("Errored", "Nothing")]


class TestRejectedCommit:
    def test_the_effect_is_unknown_if_no_transaction_remains(self, project, engine, tds_server):
        tds_server.add_rule("^COMMIT", engine.end_transaction, encode_error("No BEGIN.", 3902))

        run_script(project)

        assert get_outcomes(project) == [("Errored", "Unknown")]

    def test_a_transaction_that_is_still_open_is_rolled_back(self, project, tds_server):
        tds_server.add_rule("^COMMIT", encode_error("It cannot be committed.", 3930))

        run_script(project)

        assert get_outcomes(project) == [("Errored", "RolledBack")]


class TestRejectedSession:
    def test_a_wrong_password_is_not_retried(self, project, tds_server):
        rejection = encode_message("Login failed for user 'etl'.", 18456, severity=14)
        tds_server.login_steps = [rejection, ScriptedSession.end_response]

        run_script(project)

        assert get_outcomes(project) == [("Errored", "Nothing")]

    def test_a_connection_lost_during_login_is_retried(self, project, tds_server):
        tds_server.login_steps = [DISCONNECT]

        run_script(project)

        assert get_outcomes(project) == 3 * [("Errored", "Nothing")]

    def test_a_server_without_application_locks_is_reported(self, project, tds_server):
        rejection = encode_error("Could not find stored procedure 'sp_getapplock'.", 2812)
        tds_server.add_rule("AS lock_result", rejection)

        run_script(project)

        assert get_outcomes(project) == [("Errored", "Nothing")]
        assert "Fabric" in project.run_json("executions")[0]["error"]
