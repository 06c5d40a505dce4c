"""Importing T-SQL scripts and master procedures, with no server."""

import pytest

from orchestrator.model.errors import InvalidInputError
from tests.support.imports import import_sql, list_step_contents
from tests.support.project_files import UNREACHABLE_SQL_SERVER


@pytest.fixture
def run_import(tmp_path):
    def import_text(text, *procedures):
        files = {f"schema/{index}.sql": text for index, text in enumerate(procedures)}
        definitions = "schema" if procedures else None
        return import_sql(tmp_path, text, UNREACHABLE_SQL_SERVER, files, definitions=definitions)

    return import_text


def build_master(body, header=""):
    return f"CREATE PROCEDURE dbo.master {header} AS BEGIN\n{body}\nEND"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("TRUNCATE TABLE t1 INSERT t1 SELECT 1 DELETE t2", ["1", "2"]),
        (
            "DECLARE @s datetime = GETDATE() DELETE t1 PRINT @s SET @s = GETDATE() DELETE t2",
            ["1", "2"],
        ),
        (
            "DECLARE @s datetime = GETDATE() UPDATE t1 SET a = @s UPDATE t2 SET a = @s DELETE t3",
            ["12", "3"],
        ),
        ("DECLARE @n int = 1 UPDATE t1 SET a = @n UPDATE t2 SET a = @n", ["1", "2"]),
        (
            "DECLARE @n int SET @n = (SELECT 1 FROM t0) UPDATE t1 SET a = @n "
            "SET @n = (SELECT 1 FROM t2) UPDATE t3 SET a = @n",
            ["01", "23"],
        ),
        (
            "DECLARE @n int SELECT @n = a FROM t0 DELETE t1 SELECT @n = a FROM t2 "
            "UPDATE t3 SET a = @n DELETE t4",
            ["0123", "4"],
        ),
        ("DELETE t1 INSERT t2 VALUES (@@ROWCOUNT) DELETE t3", ["12", "3"]),
        ("DELETE t1 PRINT @@ROWCOUNT DELETE t2", ["1", "2"]),
        ("DELETE t0 INSERT t1 SELECT 1 DELETE t2 UPDATE t3 SET a = SCOPE_IDENTITY()", ["0", "123"]),
        ("SELECT * INTO #w FROM t0 DELETE t1 INSERT t2 SELECT * FROM #w DELETE t3", ["012", "3"]),
        (
            "SELECT * INTO #w FROM t0 INSERT t1 SELECT * FROM #w DROP TABLE #w "
            "CREATE TABLE #v (a int) INSERT t2 SELECT * FROM #v",
            ["01", "2"],
        ),
        (
            "DECLARE @w TABLE (a int) INSERT @w SELECT a FROM t0 DELETE t1 "
            "INSERT t2 SELECT w.a FROM @w w DELETE t3",
            ["012", "3"],
        ),
        ("BEGIN TRAN DELETE t1 DELETE t2 COMMIT DELETE t3", ["12", "3"]),
        ("DELETE t0 BEGIN TRAN DELETE t1 IF 1 = 2 COMMIT DELETE t2 COMMIT", ["0", "12"]),
        ("SET IDENTITY_INSERT t1 ON DELETE t2 SET IDENTITY_INSERT t1 OFF DELETE t3", ["12", "3"]),
        ("IF 1 = 1 BEGIN DELETE t1 DELETE t2 END ELSE DELETE t3 DELETE t4", ["123", "4"]),
        ("DELETE t0 IF NOT EXISTS (SELECT 1 FROM t1) RETURN DELETE t2 DELETE t3", ["0", "123"]),
        ("DELETE t0 IF 1 = 1 SET DATEFIRST 1 DELETE t1 DELETE t2", ["0", "12"]),
        ("DELETE t0 EXEC sp_set_session_context 'k', 1 DELETE t1 DELETE t2", ["0", "12"]),
        (
            "DECLARE @rc int EXEC @rc = t1 IF @rc <> 0 RETURN @rc "
            "EXEC @rc = t2 IF @rc <> 0 RETURN @rc",
            ["1", "2"],
        ),
        ("DECLARE @id int EXEC t1 @id OUTPUT EXEC t2 @id = @id EXEC t3 @id = 1", ["12", "3"]),
        ("CREATE TABLE #w (a int) EXEC t1 EXEC t2 DROP TABLE #w EXEC t3", ["12", "3"]),
        (
            "DECLARE @a int, @b int SELECT @a = 1, @b = 2 UPDATE t1 SET a = @a "
            "SELECT @a = 3 UPDATE t2 SET a = @a + @b",
            ["1", "2"],
        ),
        (
            "DECLARE @a int SELECT @a = 1 WHERE 1 = 2 UPDATE t1 SET a = @a UPDATE t2 SET a = @a "
            "DELETE t3",
            ["12", "3"],
        ),
        (
            "DECLARE @n int = MONTH('01/02/2020') SET DATEFORMAT dmy UPDATE t1 SET a = @n "
            "UPDATE t2 SET a = @n DELETE t3",
            ["12", "3"],
        ),
        (
            "DECLARE @d date = '01/02/2020' SET DATEFORMAT dmy UPDATE t1 SET a = @d "
            "UPDATE t2 SET a = @d DELETE t3",
            ["12", "3"],
        ),
        (
            "DECLARE @q nvarchar(99) = 'SELECT * INTO ##w FROM t0' EXEC (@q) "
            "INSERT t1 SELECT * FROM ##w DELETE t2",
            ["01", "2"],
        ),
        ("DECLARE [c] CURSOR FOR SELECT a FROM t0 OPEN [c] DEALLOCATE [c] DELETE t1", ["0", "1"]),
        (
            "DECLARE @level int = 10 DELETE t0 IF 1 = 1 BEGIN RAISERROR('', @level, 1) RETURN END "
            "DELETE t1 DELETE t2",
            ["0", "12"],
        ),
        ("DECLARE @n int DELETE t0 EXEC @n = t1 IF @n = 0 RETURN @n DELETE t2", ["0", "12"]),
        (
            "DELETE t0 BEGIN TRY DROP TABLE t1 END TRY BEGIN CATCH END CATCH DELETE t2 DELETE t3",
            ["0", "1", "2", "3"],
        ),
        (
            "DELETE t0 BEGIN TRY DELETE t1 END TRY BEGIN CATCH DELETE t2; THROW END CATCH "
            "DELETE t3 DELETE t4",
            ["0", "12", "3", "4"],
        ),
        (
            "BEGIN TRY DELETE t1 DELETE t2 END TRY "
            "BEGIN CATCH /* undo */ IF @@TRANCOUNT > 0 ROLLBACK; THROW END CATCH",
            ["1", "2"],
        ),
    ],
)
def test_only_statements_that_share_session_state_stay_together(run_import, body, expected):
    _, definitions = run_import(build_master(body))
    assert list_step_contents(definitions) == expected


def test_a_called_procedure_shares_only_the_temporary_tables_that_it_names(run_import):
    _, definitions = run_import(
        build_master("CREATE TABLE #w (a int) EXEC t1 EXEC t2"),
        "CREATE PROCEDURE t1 AS EXEC inner_step",
        "CREATE PROCEDURE inner_step AS INSERT #w SELECT 1",
        "CREATE PROCEDURE t2 AS DELETE x",
    )
    assert list_step_contents(definitions) == ["1", "2"]


def test_each_step_repeats_the_settings_and_constants_before_it(run_import):
    _, (_, second) = run_import(
        "USE Other\nGO\nSET DATEFORMAT dmy SET DATEFORMAT ymd\n"
        "DECLARE @a date = '2020-01-02' DECLARE @b date = DATEADD(day, 1, @a), @unused int\n"
        "DELETE t1\nUPDATE t2 SET day = @b"
    )
    assert second.body.split("\n") == [
        *("USE Other;", "SET DATEFORMAT ymd;", "GO", "DECLARE @a date;", "DECLARE @b date;"),
        *("SET @a = '2020-01-02';", "SET @b = DATEADD(day, 1, @a);", "UPDATE t2 SET day = @b;"),
    ]


def test_a_parameter_of_the_master_becomes_a_batch_parameter(run_import):
    _, definitions = run_import(
        build_master("EXEC t1 @Day EXEC t2 @Region", "@Day date, @Region nchar(2) = N'eu'")
    )
    assert [[(p.name, p.value) for p in d.parameters] for d in definitions] == [
        [],
        [("Region", "eu")],
    ]
    assert "SET @Day = :Day;" in definitions[0].body


def test_a_nested_master_is_split_for_each_call(run_import):
    _, definitions = run_import(
        build_master("EXEC dbo.region 'eu' EXEC dbo.region @name = 'us'"),
        "CREATE PROCEDURE dbo.region @name char(2) AS EXEC t1 @name EXEC t2",
    )
    assert [d.name for d in definitions] == ["t1", "t2", "t1 (2)", "t2 (2)"]
    assert "SET @name = 'us';" in definitions[2].body


@pytest.mark.parametrize(
    ("procedure", "reason"),
    [
        ("CREATE PROC dbo.nested WITH EXECUTE AS OWNER AS EXEC t1 EXEC t2", "another user"),
        ("CREATE PROC dbo.nested AS EXEC t1 EXEC t2 RETURN 5", "return a code"),
        ("CREATE PROC dbo.nested AS EXEC t1 EXEC t2 GOTO done done: RETURN", "uses GOTO"),
        (
            "CREATE PROC dbo.nested AS BEGIN TRY EXEC t1 EXEC t2 END TRY BEGIN CATCH END CATCH",
            "one",
        ),
    ],
)
def test_a_nested_master_that_cannot_be_split_stays_whole(run_import, procedure, reason):
    result, definitions = run_import(build_master("EXEC dbo.nested EXEC t3"), procedure)
    assert [d.name for d in definitions] == ["dbo.nested", "t3"]
    assert reason in result.xml


def test_a_name_in_the_masters_own_schema_keeps_the_master_whole(run_import):
    result, (definition,) = run_import(
        "CREATE PROC etl.master AS DELETE t1 DELETE dbo.t2", "CREATE TABLE etl.t1 (a int)"
    )
    assert (definition.kind, definition.body) == ("Procedure", "etl.master")
    assert "means etl.t1 only inside the procedure" in result.xml


def test_a_catch_block_becomes_a_failure_handler(run_import):
    _, definitions = run_import(
        build_master(
            "BEGIN TRY EXEC t1 EXEC t2 END TRY BEGIN CATCH IF @@TRANCOUNT > 0 ROLLBACK; "
            "RAISERROR('failed', 16, 1) INSERT t3 VALUES (ERROR_MESSAGE()); THROW END CATCH"
        )
    )
    assert list_step_contents(definitions) == ["1", "2", "3"]
    assert [d.run_on for d in definitions] == ["success", "success", "failure"]


def test_the_statements_after_a_suppressed_error_run_on_completion(run_import):
    _, definitions = run_import(
        build_master("BEGIN TRY EXEC t1 EXEC t2 END TRY BEGIN CATCH PRINT 1 END CATCH EXEC t3")
    )
    assert [d.run_on for d in definitions] == ["success", "success", "completion"]


def test_a_catch_block_that_reads_a_variable_of_its_try_block_keeps_it_whole(run_import):
    _, (definition,) = run_import(
        build_master(
            "DECLARE @step int BEGIN TRY SET @step = 1 EXEC t1 SET @step = 2 EXEC t2 END TRY "
            "BEGIN CATCH INSERT t3 VALUES (@step) END CATCH"
        )
    )
    assert definition.kind == "Procedure"


def test_a_guard_that_writes_a_table_is_a_barrier(run_import):
    result, definitions = run_import(
        build_master("IF 1 = 2 BEGIN INSERT t1 SELECT 1 RETURN 1 END DELETE t2")
    )
    assert [d.is_barrier for d in definitions] == [True, False]
    assert result.xml.count("It is a barrier, because the statement at line") == 1


def test_the_master_of_a_deployment_script_is_the_procedure_that_no_other_calls(run_import):
    result, definitions = run_import(
        "DROP PROCEDURE IF EXISTS t1\nGO\nCREATE PROCEDURE t1 AS DELETE x\nGO\n"
        + build_master("EXEC t1 DELETE t2")
    )
    assert list_step_contents(definitions) == ["1", "2"]
    assert "Deploy its procedures first" in result.checks[0]


def test_a_view_in_the_masters_file_is_reported_as_not_deployed(run_import):
    result, _ = run_import("CREATE VIEW v AS SELECT 1 a\nGO\n" + build_master("DELETE a DELETE b"))
    assert result.checks[0].startswith("No process runs load.sql.")


def test_a_nested_master_can_end_its_try_block_with_return(run_import):
    _, definitions = run_import(
        build_master("EXEC nested EXEC t3"),
        "CREATE PROC nested AS BEGIN TRY EXEC t1 EXEC t2 RETURN 0 END TRY "
        "BEGIN CATCH THROW END CATCH",
    )
    assert list_step_contents(definitions) == ["1", "2", "3"]


def test_a_setting_in_a_batch_with_goto_applies_to_the_later_batches(run_import):
    _, definitions = run_import("USE Other DELETE t1 GOTO done done: PRINT 1\nGO\nDELETE t2")
    assert list_step_contents(definitions) == ["12"]


def test_a_comment_before_use_is_not_part_of_the_database_name(run_import):
    _, (definition,) = run_import("/* header */ USE [Other];\nGO\nCREATE PROC p AS DELETE t1")
    assert definition.body == "Other..p"


def test_a_parameter_is_renamed_if_its_name_is_built_in_or_invalid(run_import):
    _, (first, _) = run_import(
        build_master("EXEC t1 @batch_id, @a$ EXEC t2", "@batch_id int = 1, @a$ int = 2")
    )
    assert [p.name for p in first.parameters] == ["master_batch_id", "master_a_24"]


def test_an_unusual_table_name_gives_a_valid_process_name(run_import):
    _, definitions = run_import("DELETE [a\nb] DELETE [ ]")
    assert [d.name for d in definitions] == ["a b", "step"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (build_master("EXEC t1 @Password EXEC t2", "@Password char(7) = 'hunter2'"), ["Procedure"]),
        ("CREATE LOGIN etl WITH PASSWORD = 'hunter2' DELETE t1", ["Command", "Sql"]),
    ],
)
def test_a_password_is_not_printed(run_import, text, expected):
    result, definitions = run_import(text)
    assert [d.kind for d in definitions] == expected
    assert "hunter2" not in repr(result)
    assert "has a password" in result.xml


def test_a_step_repeats_a_bounded_chain_of_assignments(run_import, monkeypatch):
    monkeypatch.setattr("orchestrator.importer.sql.dataflow._MAX_CONSTANT_DEPTH", 2)
    steps = " ".join(f"SET @n = @n + 1 UPDATE t{n} SET a = @n" for n in range(4))
    _, definitions = run_import(f"DECLARE @n int = 0 {steps}")
    assert list_step_contents(definitions) == ["0", "123"]


def test_a_log_table_is_reported_with_its_setting(run_import):
    procedures = [f"CREATE PROC t{n} AS DELETE x{n} INSERT dbo.EtlLog SELECT 1" for n in range(4)]
    result, _ = run_import(build_master("EXEC t0 EXEC t1 EXEC t2 EXEC t3"), *procedures)
    depth, _, ignored_names, reduced_depth = result.parallelism
    assert (depth, ignored_names, reduced_depth) == (4, ["db.dbo.etllog"], 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("DELETE t1\nPRINT 'open", r"load.sql:2: "),
        ("DELETE t1\nIF 1 = 1 BEGIN\nDELETE t2", r"load.sql:2: This BEGIN has no END"),
        ("DELETE t1\nGO\nEND", r"load.sql:3: This END has no BEGIN"),
        ("BEGIN " * 500, r"load.sql:1: The statements are nested more than 200 deep"),
        ("PRINT 1", "no step to run"),
        ("BEGIN TRY\nRETURN 1 END TRY BEGIN CATCH END CATCH", "load.sql:2: Only a RETURN in a"),
        ("CREATE PROC p OUTPUT AS DELETE t", "load.sql:1: This parameter's declaration"),
        ("CREATE PROC a AS DELETE t\nGO\nCREATE PROC b AS DELETE t", "--procedure: a, b"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_script_is_rejected_with_its_line(run_import, text, expected):
    with pytest.raises(InvalidInputError, match=expected):
        run_import(text)


@pytest.mark.parametrize("call", ["dbo.master 1", "-- Nightly\n[master] @a = 1;"])
def test_a_master_that_is_called_without_exec_is_split(run_import, call):
    master = build_master("EXEC sp_t1 @a EXEC sp_t2 @a", "@a int")
    _, definitions = run_import(call, master)
    assert list_step_contents(definitions) == ["1", "2"]


def test_only_a_procedure_name_at_the_start_of_a_batch_gets_exec(run_import):
    result, definitions = run_import("t1 5\nGO\nfirst: DELETE t2\nGO\nDISABLE TRIGGER a ON t3")
    assert ["EXEC" in definition.body for definition in definitions] == [True, False, False]
    assert definitions[0].body.endswith("\nEXEC t1 5;")
    assert result.checks[0].startswith("The definitions of t1 were not available.")


def test_a_temporary_procedure_stays_with_its_calls(run_import):
    _, definitions = run_import("CREATE PROC #p AS DELETE t1\nGO\nDELETE t2 EXEC #p DELETE t3")
    assert list_step_contents(definitions) == ["12", "3"]
