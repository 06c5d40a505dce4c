"""SQL whose flow of control hides which database or definition applies."""

import pytest

from orchestrator.inference import FileCatalog, SummaryCache, analyze_script
from tests.support.table_access import analyze_with_definitions


def analyze_test_script(script, dialect="tsql"):
    return analyze_script(script, FileCatalog({}, dialect, SummaryCache()))


@pytest.mark.parametrize(
    "script",
    [
        "BEGIN TRY SELECT 1 / 0; USE other END TRY BEGIN CATCH PRINT 1 END CATCH; DELETE t",
        "again: DELETE t; USE other; IF @@ROWCOUNT > 0 GOTO again",
        "CREATE PROC #p AS DELETE a\nGO\nCREATE PROC #p;2 AS DELETE b\nGO\nEXEC #p",
    ],
)
def test_script_is_unresolved(script):
    assert analyze_test_script(script).unresolved_statements


@pytest.mark.parametrize("name", ["p", "#p"])
@pytest.mark.parametrize("verb", ["ALTER", "DROP PROC {}\nGO\nCREATE"])
@pytest.mark.parametrize(("prefix", "expected"), [("", ("dbo.t",)), ("DELETE t", ())])
def test_insert_does_not_rely_on_a_delete_in_another_definition(name, verb, prefix, expected):
    access = analyze_test_script(
        f"CREATE PROC {name} AS DELETE t\nGO\n"
        f"{verb.format(name)} PROC {name} AS {prefix} INSERT t SELECT 1\nGO\nEXEC {name}"
    )
    assert "dbo.t" in access.clears
    assert access.accumulates == expected


@pytest.mark.parametrize(("body", "expected"), [("PRINT 1", ("dbo.t",)), ("TRUNCATE TABLE t", ())])
def test_caller_relies_only_on_a_table_that_every_definition_clears(body, expected):
    script = f"CREATE PROC p AS DELETE t\nGO\nALTER PROC p AS {body}\nGO\nEXEC p; INSERT t SELECT 1"
    assert analyze_test_script(script).accumulates == expected


def test_insert_does_not_rely_on_a_truncate_in_another_overload():
    access = analyze_test_script(
        """
        CREATE PROCEDURE p() LANGUAGE plpgsql AS 'BEGIN TRUNCATE t; CALL p(1); CALL p(2); END';
        CREATE PROCEDURE p(n int) LANGUAGE sql AS 'INSERT INTO t SELECT n';
        CALL p(1)
        """,
        "postgres",
    )
    assert access.accumulates == ("public.t",)


def test_shared_callee_is_resolved_again_for_a_definition_that_clears_no_table():
    bodies = "DELETE t", "DELETE t; EXEC append_rows", "EXEC append_rows"
    definitions = "".join(f"CREATE OR ALTER PROC p AS {body}\nGO\n" for body in bodies)
    script = f"CREATE PROC append_rows AS INSERT t SELECT 1\nGO\n{definitions}EXEC p"
    assert analyze_test_script(script).accumulates == ("dbo.t",)


def build_try(body, handler):
    return f"BEGIN TRY {body} END TRY BEGIN CATCH {handler} END CATCH;"


def build_do(body):
    return f"DO $$ BEGIN {body} END $$;"


DELETE = "DELETE FROM t;"
INSERT = "INSERT INTO t SELECT 1;"
CLEAR_FUNCTION = "CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'DELETE FROM t; SELECT 1';"
CLEAR_FUNCTION_WITH_PARAMETER = CLEAR_FUNCTION.replace("f()", "f(n int)").replace("sql", "sql {}")
UNRELIABLE_DELETES = {
    "tsql": [
        build_try(DELETE, ""),
        build_try(DELETE, "IF @@TRANCOUNT > 0 THROW;"),
        build_try(DELETE, "IF 1 = 0 BEGIN PRINT 1; THROW; END"),
        build_try(DELETE, "RAISERROR('failed', 10, 1);"),
        build_try(DELETE, "RAISERROR('failed', @severity, 1);"),
        build_try(build_try(DELETE, "THROW;"), ""),
        build_try(DELETE, build_try("THROW;", "")),
        f"{DELETE} {build_try(build_try('PRINT 1', 'ROLLBACK; THROW;'), '')}",
        f"CREATE PROC p AS {DELETE}\nGO\n{build_try('EXEC p', '')}",
        f"CREATE PROC p AS {build_try(DELETE, 'IF 1 = 1 RETURN; THROW;')}\nGO\nEXEC p;",
        f"CREATE PROC p AS RETURN; {DELETE}\nGO\nEXEC p;",
        f"RETURN; {DELETE}\nGO\n",
        "DECLARE @s varchar(50) = 'DELETE t'; SET @s = 'PRINT 1'; EXEC (@s);",
        "DECLARE @s varchar(50) = 'PRINT 1'; EXEC sp_executesql @s; SET @s = 'DELETE t';",
        "DECLARE @s varchar(50); EXEC (@s); SET @s = 'DELETE t';",
        "TRUNCATE TABLE t WITH (PARTITIONS (1));",
        "DECLARE @s varchar(50) = 'PRINT 1'; a: EXEC (@s); SET @s = 'DELETE t'; IF 1 = 0 GOTO a;",
        f"BEGIN TRAN; {DELETE} ROLLBACK;",
        f"CREATE PROC p AS ROLLBACK TRAN s\nGO\nEXEC p; {DELETE} EXEC p;",
        f"SET ROWCOUNT 5\nGO\n{DELETE}",
        f"SET NOEXEC ON; {DELETE} SET NOEXEC OFF;",
        f"CREATE TRIGGER g ON t INSTEAD OF DELETE AS PRINT 1\nGO\n{DELETE}",
    ],
    "postgres": [
        build_do(f"{DELETE} EXCEPTION WHEN others THEN NULL;"),
        build_do(f"{DELETE} EXCEPTION WHEN others THEN RAISE NOTICE 'failed';"),
        build_do(f"{DELETE} EXCEPTION WHEN others THEN IF false THEN RAISE; END IF;"),
        build_do(f"{DELETE} EXCEPTION WHEN others THEN CASE WHEN false THEN RAISE; END CASE;"),
        build_do(f"{DELETE} EXCEPTION WHEN no_data THEN NULL; WHEN others THEN RAISE;"),
        build_do(f"{DELETE} EXCEPTION WHEN no_data THEN RAISE; WHEN others THEN RETURN; RAISE;"),
        build_do(f"{DELETE} LOOP EXIT; END LOOP; BEGIN END; EXCEPTION WHEN others THEN NULL;"),
        build_do(f"RETURN; {DELETE}"),
        build_do(f"<<inner>> BEGIN EXIT inner; {DELETE} END;"),
        f"SAVEPOINT s; {DELETE} ROLLBACK TO s;",
        f"EXPLAIN {DELETE}",
        f"PREPARE p AS {DELETE}",
        f"{CLEAR_FUNCTION} SELECT f() FROM s;",
        f"{CLEAR_FUNCTION} SELECT CASE WHEN false THEN f() END;",
        f"{CLEAR_FUNCTION} CREATE VIEW v AS SELECT f();",
        f"{CLEAR_FUNCTION} CREATE VIEW v AS SELECT f(); SELECT * FROM v WHERE false;",
        f"{CLEAR_FUNCTION} CREATE TABLE c AS SELECT f() WITH NO DATA;",
        CLEAR_FUNCTION_WITH_PARAMETER.format("STRICT") + "SELECT f(NULL);",
        CLEAR_FUNCTION_WITH_PARAMETER.format("RETURNS NULL ON NULL INPUT") + "SELECT f(NULL);",
        f"{CLEAR_FUNCTION} CREATE PROCEDURE p(n int = f()) LANGUAGE sql AS 'SELECT 1'; CALL p(1);",
        "CREATE TABLE t (n int REFERENCES s ON DELETE CASCADE); DELETE FROM s;",
        "CREATE TABLE t () INHERITS (s); TRUNCATE u, ONLY s;",
        CLEAR_FUNCTION_WITH_PARAMETER.format("") + "SELECT f(1 + generate_series(1, 0));",
        CLEAR_FUNCTION_WITH_PARAMETER.format("")
        + "CREATE FUNCTION g() RETURNS SETOF int LANGUAGE sql AS 'TABLE s'; SELECT f(g());",
    ],
    "sqlite": [
        f"BEGIN; {DELETE} ROLLBACK;",
        f"CREATE TRIGGER g AFTER DELETE ON s BEGIN {DELETE} END; DELETE FROM s WHERE 0;",
    ],
}
RELIABLE_DELETES = {
    "tsql": [
        build_try(DELETE, "IF @@TRANCOUNT > 0 ROLLBACK; THROW;"),
        build_try(DELETE, "IF 1 = 0 BEGIN PRINT 1 END; RAISERROR('failed', 16, 1); RETURN;"),
        f"{DELETE} {build_try('PRINT 1', '')}",
        f"CREATE PROC p AS {DELETE} RETURN 0\nGO\nEXEC p;",
        "DECLARE @s varchar(50) = 'INSERT t SELECT 1'; SET @s = 'DELETE t'; EXEC (@s);",
        f"SET ROWCOUNT 0; SET NOEXEC OFF; {DELETE}",
    ],
    "postgres": [
        build_do(f"{DELETE} EXCEPTION WHEN no_data THEN RAISE 'x'; WHEN others THEN RAISE;"),
        build_do(f"{DELETE} BEGIN NULL; EXCEPTION WHEN others THEN NULL; END;"),
        f"{CLEAR_FUNCTION} SELECT f();",
        f"{CLEAR_FUNCTION} SELECT * FROM f() AS n;",
        CLEAR_FUNCTION + build_do("PERFORM f();"),
        CLEAR_FUNCTION.replace("sql", "sql STRICT") + "SELECT f();",
        CLEAR_FUNCTION_WITH_PARAMETER.format("CALLED ON NULL INPUT") + "SELECT f(NULL);",
        CLEAR_FUNCTION_WITH_PARAMETER.format("") + "SELECT f(CAST(coalesce(abs(:n), 1) AS int));",
        CLEAR_FUNCTION_WITH_PARAMETER.format("") + "SELECT f((SELECT generate_series(1, 0)));",
        "CREATE TABLE t () INHERITS (s); TRUNCATE ONLY u, s;",
        "TRUNCATE ONLY t;",
    ],
}


def list_cases(scripts_by_dialect):
    return [(dialect, s) for dialect, scripts in scripts_by_dialect.items() for s in scripts]


@pytest.mark.parametrize(("dialect", "script"), list_cases(UNRELIABLE_DELETES))
def test_insert_does_not_rely_on_a_delete_that_may_have_no_effect(dialect, script):
    access = analyze_test_script(f"{script} {INSERT}", dialect)
    assert not access.unresolved_statements
    assert "t" in [name.rpartition(".")[2] for name in access.accumulates]


@pytest.mark.parametrize(("dialect", "script"), list_cases(RELIABLE_DELETES))
def test_insert_relies_on_a_delete_that_always_takes_effect(dialect, script):
    access = analyze_test_script(f"{script} {INSERT}", dialect)
    assert access.clears
    assert not (access.accumulates or access.uncertain_clears or access.unresolved_statements)


@pytest.mark.parametrize(
    ("dialect", "statement"),
    [
        ("tsql", "ALTER TABLE s SWITCH TO t;"),
        ("tsql", "DELETE s OUTPUT deleted.n INTO t;"),
        ("postgres", "WITH d AS (DELETE FROM s RETURNING n) INSERT INTO t SELECT n FROM d;"),
    ],
)
def test_moving_rows_is_repeatable_only_if_their_source_is_reloaded(dialect, statement):
    script = f"TRUNCATE TABLE t; {statement}"
    (source,) = analyze_test_script(script, dialect).accumulates
    assert source.endswith(".s")
    reload = "TRUNCATE TABLE s; INSERT INTO s SELECT 1;"
    assert analyze_test_script(reload + script, dialect).accumulates == ()


def test_moving_rows_out_of_a_view_is_not_repeatable():
    script = "DELETE t; DELETE v OUTPUT deleted.n INTO t"
    access = analyze_with_definitions(script, "tsql", "CREATE VIEW v AS SELECT n FROM s")
    assert access.accumulates == access.moves == ("dbo.s",)


@pytest.mark.parametrize(
    ("trigger", "expected_tables"),
    [("", ()), ("CREATE TRIGGER g ON v INSTEAD OF DELETE AS DELETE u WHERE n = 1", ("dbo.v",))],
)
def test_moving_rows_out_of_a_view_of_a_reloaded_table_is_repeatable_without_a_trigger(
    trigger, expected_tables
):
    script = "DELETE s; INSERT s SELECT 1; DELETE t; DELETE v OUTPUT deleted.n INTO t"
    access = analyze_with_definitions(script, "tsql", "CREATE VIEW v AS SELECT n FROM s", trigger)
    assert access.accumulates == expected_tables


@pytest.mark.parametrize(
    ("script", "expected_moves"),
    [
        ("DELETE s WHERE output IS NULL", ()),
        ("DELETE s WHERE n IN (SELECT TOP 1 output FROM u GROUP BY output)", ()),
        ("WITH c AS (SELECT output FROM u) DELETE s OUTPUT deleted.n FROM s, c", ("dbo.s",)),
        ("UPDATE s SET output = 1, n = output WHERE n > output", ()),
        ("DELETE s OUTPUT deleted.output INTO t WHERE output IS NULL", ("dbo.s",)),
        ("UPDATE s SET n = output OUTPUT deleted.*", ("dbo.s",)),
        ("UPDATE s SET n = CASE WHEN n > 0 THEN 1 END OUTPUT (deleted.n) INTO t", ("dbo.s",)),
    ],
)
def test_only_an_output_clause_moves_rows_and_a_column_of_that_name_does_not(
    script, expected_moves
):
    access = analyze_with_definitions(script, "tsql")
    assert (access.moves, access.unresolved_statements) == (expected_moves, ())


@pytest.mark.parametrize(
    ("dialect", "script"),
    [
        ("postgres", "INSERT INTO t VALUES (1) ON CONFLICT (n) DO UPDATE SET n = 2 RETURNING n"),
        (
            "postgres",
            "WITH d AS (MERGE INTO t USING s ON true WHEN MATCHED THEN UPDATE SET n = 2 "
            "WHEN NOT MATCHED THEN INSERT VALUES (1) RETURNING t.n) INSERT INTO u SELECT n FROM d",
        ),
        ("sqlite", "INSERT OR REPLACE INTO t VALUES (1) RETURNING n"),
    ],
)
def test_an_upsert_that_returns_its_rows_does_not_move_them(dialect, script):
    access = analyze_with_definitions(script, dialect)
    assert access.writes[0].endswith(".t")
    assert access.moves == ()


def test_reload_with_swallowed_errors_is_repeatable_but_may_not_have_happened():
    access = analyze_test_script(build_try(DELETE + INSERT, "PRINT 1"))
    assert (access.accumulates, access.clears) == ((), ("dbo.t",))
    assert access.uncertain_clears == ("dbo.t",)


def test_reload_in_a_strict_function_is_repeatable_but_may_not_have_happened():
    function = CLEAR_FUNCTION_WITH_PARAMETER.format("STRICT").replace(DELETE, DELETE + INSERT)
    access = analyze_test_script(f"{function} SELECT f(NULL);", "postgres")
    assert (access.accumulates, access.uncertain_clears) == ((), ("public.t",))


def test_making_a_function_strict_is_unresolved():
    script = CLEAR_FUNCTION_WITH_PARAMETER.format("") + "ALTER FUNCTION f(int) STRICT;"
    (unresolved,) = analyze_test_script(script, "postgres").unresolved_statements
    assert unresolved.reason == "makes a function STRICT"


def test_handler_does_not_rely_on_a_delete_in_its_try_block():
    script = f"CREATE PROC p AS {INSERT}\nGO\n{build_try(DELETE + 'EXEC p', 'EXEC p; THROW;')}"
    assert analyze_test_script(script).accumulates == ("dbo.t",)
