"""Stored procedures, on PostgreSQL and on a T-SQL server."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.dialects import build_dialect_params
from tests.support.process_xml import build_parameters, build_process
from tests.support.project import WarehouseFixture


def get_executions_by_process(project):
    return {execution["process"]: execution for execution in project.run_json("executions")}


@pytest.fixture(
    scope="module", params=build_dialect_params("typed_procedure", ["postgresql", "sqlserver"])
)
def typed_procedure(request, tmp_path_factory, create_module_database):
    """A batch that calls a procedure with typed parameters, and a misspelt submission."""
    recording = SimpleNamespace()
    root = tmp_path_factory.mktemp("project")
    with closing(WarehouseFixture(root, request.param, create_module_database)) as warehouse:
        # The `installed` mark does not apply to module-scoped fixtures.
        warehouse.fork_server = None
        warehouse.run_statements(
            sqlserver=[
                "CREATE PROCEDURE dbo.usp_Plain AS INSERT INTO dbo.t VALUES ('plain')",
                """CREATE PROCEDURE dbo.usp_Typed @SPROCKITexecutionID INT, @day DATE, @full BIT,
                    @Note NVARCHAR(50), @kept INT = 7 OUTPUT, @total INT OUTPUT AS
                INSERT INTO dbo.t VALUES
                    (CONCAT(@SPROCKITexecutionID, ' ', MONTH(@day), ' ', @full + 0, ' ', @Note));
                SET @total = @kept * 2""",
            ],
            postgresql=[
                "CREATE PROCEDURE dbo.usp_Plain() LANGUAGE sql "
                "AS $$ INSERT INTO dbo.t VALUES ('plain') $$",
                """CREATE PROCEDURE dbo.usp_Typed("SPROCKITexecutionID" int, day date,
                    "full" boolean, Note character(50), OUT total int, kept int = 7)
                LANGUAGE plpgsql AS $$ BEGIN
                INSERT INTO dbo.t VALUES
                    (concat_ws(' ', "SPROCKITexecutionID", extract(month FROM day), "full"::int,
                        Note::text));
                total = kept * 2; END $$""",
            ],
        )
        parameters_xml = build_parameters(
            day="2026-01-02", full="true", note="'); DROP TABLE t --", nose="misspelt"
        )
        warehouse.configure(
            build_process("MyDb.dbo.usp_Plain", ""),
            build_process(
                "typed",
                parameters_xml,
                procedure="[MyDb].[dbo].[USP_TYPED]",
                after=["MyDb.dbo.usp_Plain"],
            ),
        )

        # Babelfish cannot report which statistics are stale, and would add a warning.
        warehouse.run("submit-batch", "--param", "analyze_stats=0")

        recording.rows = warehouse.read_rows()
        recording.properties = get_executions_by_process(warehouse)["typed"]["properties"]
        recording.messages = [event["message"] for event in warehouse.run_json("events")]
        recording.submit_error = warehouse.run(
            "submit-batch", "--param", "nota=1", exit_code=2
        ).stderr
    return recording


def test_a_procedure_receives_only_its_declared_parameters_in_their_types(typed_procedure):
    assert typed_procedure.rows == ["2 1 1 '); DROP TABLE t --", "plain"]


def test_an_output_parameter_becomes_a_property(typed_procedure):
    assert typed_procedure.properties["total"] == "14"


def test_an_undeclared_parameter_is_reported(typed_procedure):
    assert typed_procedure.messages == ["Parameter 'nose' is not declared, so it was not passed."]


def test_a_misspelt_batch_parameter_gets_a_suggestion(typed_procedure):
    assert "Did you mean 'note'?" in typed_procedure.submit_error


def test_views_and_functions_order_their_readers_and_are_never_run(warehouse):
    warehouse.run_statements(
        sqlserver=[
            "CREATE PROCEDURE dbo.fill AS INSERT INTO dbo.t VALUES ('a')",
            "CREATE VIEW dbo.v AS SELECT v FROM dbo.t",
            "CREATE FUNCTION dbo.f() RETURNS INT AS BEGIN RETURN 1 / 0 END",
            "CREATE PROCEDURE dbo.copy_it AS INSERT INTO dbo.t SELECT v + 'b' FROM dbo.v",
        ],
        postgresql=[
            "CREATE PROCEDURE dbo.fill() LANGUAGE sql AS $$ INSERT INTO dbo.t VALUES ('a') $$",
            "CREATE VIEW dbo.v AS SELECT v FROM dbo.t",
            "CREATE FUNCTION dbo.f() RETURNS int LANGUAGE sql AS $$ SELECT 1 / 0 $$",
            "CREATE PROCEDURE dbo.copy_it() LANGUAGE sql "
            "AS $$ INSERT INTO dbo.t SELECT v || 'b' FROM dbo.v $$",
        ],
    )
    warehouse.configure(
        build_process("MyDb.dbo.copy_it", "", reads=["dbo.f"]),
        build_process("MyDb.dbo.f", "", reads=["dbo.v"]),
        build_process("MyDb.dbo.v", "", reads=["dbo.t"]),
        build_process("MyDb.dbo.fill", "", writes=["dbo.t"]),
    )

    warehouse.run("submit-batch")

    assert warehouse.get_attempt_statuses() == ["Done", "Skipped", "Skipped", "Done"]
    assert warehouse.read_rows() == ["a", "ab"]


def test_configure_warns_of_a_procedure_whose_required_parameter_has_no_value(warehouse):
    warehouse.run_statements(
        sqlserver=["CREATE PROCEDURE dbo.usp_load @n INT, @m INT = 1 AS RETURN"],
        postgresql=["CREATE PROCEDURE dbo.usp_load(n int, m int = 1) LANGUAGE sql AS $$ $$"],
    )
    warehouse.write_processes(build_process("MyDb.dbo.usp_load", ""))

    assert "needs a value for: n. " in warehouse.run("configure").stderr
    warehouse.run("submit-batch", "--param", "n=1")


def test_an_unknown_name_or_a_missing_argument_is_named_in_the_error(warehouse):
    warehouse.run_statements(
        sqlserver=["CREATE PROCEDURE dbo.usp_load @n INT AS RETURN"],
        postgresql=["CREATE PROCEDURE dbo.usp_load(n int) LANGUAGE sql AS $$ $$"],
    )
    warehouse.configure(
        build_process("MyDb.dbo.usp_laod", ""),
        build_process("MyDb.dbo.usp_load", ""),
    )

    warehouse.run("submit-batch", exit_code=1)

    unknown_name_error, missing_argument_error = (
        execution["error"] for execution in get_executions_by_process(warehouse).values()
    )
    assert "There is no procedure, function or view 'dbo.usp_laod'" in unknown_name_error
    assert "Did you mean 'usp_load'?" in unknown_name_error
    assert (
        "needs a value for: n" in missing_argument_error
        or "'@n'" in missing_argument_error.replace('"', "'")
    )
    warehouse.configure(build_process("Elsewhere.dbo.usp_load", ""))
    assert "no connection 'Elsewhere'" in warehouse.run("submit-batch", exit_code=2).stderr


def test_a_failure_after_results_and_messages_is_recorded_with_its_source(warehouse):
    warehouse.run_statements(
        sqlserver=[
            "CREATE PROCEDURE dbo.inner_step AS PRINT 'inside';\n\nTHROW 50042, 'it broke', 1",
            "CREATE PROCEDURE dbo.outer_step AS PRINT 'first'; SELECT 1; EXEC dbo.inner_step",
        ],
        postgresql=[
            "CREATE PROCEDURE dbo.inner_step() LANGUAGE plpgsql AS $$ BEGIN\n"
            "RAISE NOTICE 'inside';\nRAISE 'it broke' USING ERRCODE = '50042'; END $$",
            "CREATE PROCEDURE dbo.outer_step() LANGUAGE plpgsql "
            "AS $$ BEGIN RAISE NOTICE 'first'; CALL dbo.inner_step(); END $$",
        ],
    )
    warehouse.configure(build_process("MyDb.dbo.outer_step", ""))

    warehouse.run("submit-batch", exit_code=1)

    (attempt,) = warehouse.run_json("logs", "MyDb.dbo.outer_step")
    assert attempt["output"].replace("NOTICE: ", "") == "first\ninside\n"
    assert attempt["error"].splitlines()[0].replace(".", "") == "it broke (inner_step, line 3)"
    assert warehouse.run_query(
        "SELECT x.ErrorNumber, e.ErrorNumber, e.SourceObject, e.SourceLine "
        "FROM sprockit.Error e JOIN sprockit.Execution x ON x.ExecutionId = e.ExecutionId"
    ) == [(50042, 50042, "inner_step", 3)]


def test_a_procedure_autocommits_unless_it_has_a_transaction(warehouse):
    warehouse.run_statements(
        sqlserver=["CREATE PROCEDURE dbo.p AS INSERT INTO dbo.t VALUES ('a'); SELECT 1 / 0"],
        postgresql=[
            "CREATE PROCEDURE dbo.p() LANGUAGE plpgsql "
            "AS $$ BEGIN INSERT INTO dbo.t VALUES ('a'); COMMIT; PERFORM 1 / 0; END $$"
        ],
    )
    for transaction, rows in (("true", []), ("false", ["a"])):
        warehouse.configure(build_process("MyDb.dbo.p", "", transaction=transaction))

        warehouse.run("submit-batch", exit_code=1)

        assert warehouse.read_rows() == rows


@pytest.mark.parametrize("warehouse", ["sqlserver"], indirect=True)
class TestTransactSql:
    def test_errors_return_codes_and_open_transactions_fail_a_process(self, warehouse):
        bodies = {
            "mild": "RAISERROR('only a note', 10, 1)",
            "raises": "SELECT 1; RAISERROR('bad', 16, 1); SELECT 2",
            "late_row": "SELECT 1 / (3 - n) FROM (VALUES (1), (2), (3)) AS x (n)",
            "left_open": "BEGIN TRANSACTION; INSERT INTO dbo.t VALUES ('open')",
            "returns": "RETURN 3",
            "counts": "SET NOCOUNT OFF; DECLARE @i INT = 0; WHILE @i < 3000 BEGIN "
            "DELETE FROM dbo.t WHERE 1 = 0; SET @i += 1 END; INSERT INTO dbo.t VALUES ('end')",
        }
        warehouse.run_statements(
            sqlserver=[f"CREATE PROCEDURE dbo.{n} AS {body}" for n, body in bodies.items()]
        )
        warehouse.configure(
            *(
                build_process(name, "", procedure=f"MyDb.dbo.{name}", writes=[name])
                for name in bodies
            ),
            build_process(
                "lenient", "", procedure="MyDb.dbo.returns", failOnReturnCode="false", infer="false"
            ),
            build_process(
                "uncaught", "", procedure="MyDb.dbo.raises", tryCatch="false", infer="false"
            ),
        )

        warehouse.run("submit-batch", exit_code=1)

        executions = get_executions_by_process(warehouse)
        done = {name for name, execution in executions.items() if execution["status"] == "Done"}
        assert done == {"mild", "lenient", "counts"}
        assert (
            executions["returns"]["properties"]
            == executions["lenient"]["properties"]
            == {"ReturnCode": "3"}
        )
        assert executions["uncaught"]["error"].startswith("bad")
        assert "left a transaction open" in executions["left_open"]["error"]
        assert warehouse.read_rows() == ["end"]

    def test_names_are_quoted_and_may_be_in_another_database(self, warehouse, create_database):
        other = create_database("sqlserver")
        warehouse.run_query("CREATE PROCEDURE dbo.[odd na-me] AS SELECT 1", other)
        name = f"{other.partition('?')[0].rpartition('/')[2]}.dbo.[odd na-me]"
        warehouse.configure(build_process(name, "", connection="MyDb"))

        warehouse.run("submit-batch")

    def test_a_value_that_the_server_would_misread_is_rejected(self, warehouse):
        warehouse.run_statements(
            sqlserver=[
                "CREATE PROCEDURE dbo.p @s NCHAR(2) = '', @n INT = 0, @d DATETIME = NULL AS RETURN"
            ]
        )
        cases = {"s": "abc", "n": "", "d": "01/02/2026"}
        warehouse.configure(
            *(
                build_process(n, build_parameters(**{n: v}), procedure="MyDb.dbo.p")
                for n, v in cases.items()
            ),
            build_process(
                "fine",
                '<Parameters><Parameter name="d" from="batch_start"/></Parameters>',
                procedure="MyDb.dbo.p",
            ),
        )

        warehouse.run("submit-batch", exit_code=1)

        errors = [execution["error"] for execution in get_executions_by_process(warehouse).values()]
        assert [error and error[:13] for error in errors] == [
            *(f"Parameter '{n}'" for n in cases),
            None,
        ]


@pytest.mark.parametrize("warehouse", ["postgresql"], indirect=True)
def test_the_parameter_names_select_an_overload(warehouse):
    warehouse.run_statements(
        postgresql=[
            f"CREATE PROCEDURE dbo.p({declared}) LANGUAGE sql "
            f"AS $$ INSERT INTO dbo.t VALUES ('{declared}') $$"
            for declared in ("", "a int", "a int, b int")
        ]
    )
    warehouse.configure(build_process("MyDb.dbo.p", build_parameters(a=1)))

    warehouse.run("submit-batch")

    assert warehouse.read_rows() == ["a int"]


@pytest.mark.parametrize("warehouse", ["postgresql"], indirect=True)
def test_outputs_keep_the_servers_format_and_do_not_replace_logged_values(
    warehouse,
):
    warehouse.run("install-logging", "MyDb")
    warehouse.run_statements(
        postgresql=[
            """CREATE PROCEDURE dbo.p(sprockitExecutionId int, INOUT SprockitProcessWatermark int,
                OUT j jsonb, OUT t timestamp, VARIADIC ids int[]) LANGUAGE plpgsql AS $$ BEGIN
            CALL sprockit.usp__LogExecutionProperty($1, 'SprockitProcessWatermark', $2 + 10);
            j = to_jsonb(ids); t = '-infinity'; END $$"""
        ]
    )
    warehouse.configure(
        build_process("MyDb.dbo.p", build_parameters(SprockitProcessWatermark=1, ids="{1,2}"))
    )

    warehouse.run("submit-batch")

    assert warehouse.run_json("executions")[0]["properties"] == {
        "SprockitProcessWatermark": "11",
        "j": "[1, 2]",
        "t": "-infinity",
    }
