"""Importing PostgreSQL scripts and PL/pgSQL masters, with no server."""

import pytest

from orchestrator.operations.definitions.import_load import import_load
from tests.support.imports import UNREACHABLE_POSTGRESQL, import_sql, list_step_contents
from tests.support.project_files import write_project


@pytest.fixture
def run_import(tmp_path):
    def import_text(text, *procedures, files=None):
        files = {f"schema/{index}.sql": text for index, text in enumerate(procedures)} or files
        definitions = "schema" if procedures else None
        return import_sql(tmp_path, text, UNREACHABLE_POSTGRESQL, files, definitions=definitions)

    return import_text


def build_procedure(name, body):
    return f"CREATE PROCEDURE {name} LANGUAGE plpgsql AS $$ {body} $$;"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "DECLARE s timestamp := clock_timestamp(); BEGIN TRUNCATE t1; "
            "RAISE NOTICE '%', clock_timestamp() - s; COMMIT; TRUNCATE t2; END",
            ["1", "2"],
        ),
        (
            "DECLARE n int; BEGIN SELECT max(a) INTO n FROM t0; TRUNCATE t1; "
            "UPDATE t2 SET a = n; TRUNCATE t3; END",
            ["012", "3"],
        ),
        ("DECLARE n int; BEGIN n := t1(); TRUNCATE t2; END", ["1", "2"]),
        ("BEGIN DELETE FROM t1; IF FOUND THEN TRUNCATE t2; END IF; TRUNCATE t3; END", ["12", "3"]),
        (
            "DECLARE n int; BEGIN DELETE FROM t1; GET DIAGNOSTICS n = ROW_COUNT; "
            "INSERT INTO t2 VALUES (n); TRUNCATE t3; END",
            ["12", "3"],
        ),
        (
            "BEGIN FOR i IN 1..3 LOOP TRUNCATE t1; TRUNCATE t2; END LOOP; TRUNCATE t3; END",
            ["12", "3"],
        ),
        (
            "BEGIN CASE WHEN true THEN TRUNCATE t1; ELSE TRUNCATE t2; END CASE; TRUNCATE t3; END",
            ["12", "3"],
        ),
        (
            "BEGIN TRUNCATE t0; IF true THEN RETURN; END IF; TRUNCATE t1; TRUNCATE t2; END",
            ["0", "12"],
        ),
        (
            "BEGIN TRUNCATE t0; SET LOCAL timezone = 'UTC'; TRUNCATE t1; TRUNCATE t2; END",
            ["0", "12"],
        ),
        ("DECLARE n int := 1; BEGIN CALL t1(n); CALL t2(n); TRUNCATE t3; END", ["12", "3"]),
        (
            "DECLARE q text := 'CREATE TEMP TABLE w AS TABLE t0'; BEGIN EXECUTE q; "
            "INSERT INTO t1 TABLE w; TRUNCATE t2; END",
            ["01", "2"],
        ),
        (
            "DECLARE q text := 'SET search_path = x'; BEGIN TRUNCATE t0; EXECUTE q; "
            "TRUNCATE t1; TRUNCATE t2; END",
            ["0", "12"],
        ),
        (
            "BEGIN TRUNCATE t0; EXECUTE format('CREATE TEMP TABLE w_%s AS TABLE t1', 'a'); "
            "INSERT INTO t2 TABLE w_a; END",
            ["0", "12"],
        ),
    ],
)
def test_only_statements_that_share_state_stay_together(run_import, body, expected):
    _, definitions = run_import(build_procedure("master()", body))
    assert list_step_contents(definitions) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("BEGIN CREATE TEMP TABLE work (a int); END", ["12", "3"]),
        ("BEGIN SET search_path = other; END", ["123"]),
        ("BEGIN /* comment */ SET search_path = other; END", ["123"]),
        ("BEGIN SET work_mem = '1GB'; UPDATE x SET a = 1; END", ["1", "2", "3"]),
    ],
)
def test_the_state_that_a_called_procedure_leaves_is_shared(run_import, body, expected):
    _, definitions = run_import(
        "CALL t1(); INSERT INTO t2 SELECT * FROM work; TRUNCATE t3;", build_procedure("t1()", body)
    )
    assert list_step_contents(definitions) == expected


def test_an_unavailable_definition_is_marked_for_review(run_import):
    result, _ = run_import("CALL a(); CALL b();")
    assert result.checks[0].startswith("The definitions of a, b were not available.")


def test_each_included_file_is_one_step_with_the_settings_before_it(run_import):
    files = {"a.sql": "TRUNCATE t1; TRUNCATE t2", "b.sql": "TRUNCATE t3;"}
    result, definitions = run_import(
        "\\echo start\n\\ir a.sql\nSET search_path TO x;\n\\ir b.sql\n", files=files
    )
    assert [d.name for d in definitions] == ["a", "b"]
    assert '<Sql file="../a.sql"/>' in result.xml
    assert "SET search_path TO x;\n\\ir '../b.sql'" in result.xml


def test_a_client_copy_keeps_its_rows_or_its_file(run_import):
    copies = ["COPY t1 FROM stdin;\nit's; text\n\\.", "\\copy t2 FROM 'a b.csv' CSV"]
    _, definitions = run_import("\n".join(copies))
    assert [d.body for d in definitions] == copies


def test_a_statement_that_cannot_run_in_a_transaction_gets_none(run_import):
    _, definitions = run_import("DELETE FROM t1; VACUUM t1;")
    assert [d.transaction for d in definitions] == [None, False]


def test_a_step_with_a_commit_gets_no_transaction(run_import):
    body = "BEGIN TRUNCATE t1; COMMIT; INSERT INTO t1 VALUES (1); TRUNCATE t2; END"
    _, definitions = run_import(build_procedure("master()", body))
    assert [d.transaction for d in definitions] == [False, None]


def test_a_volatile_default_is_evaluated_once(run_import):
    body = "BEGIN UPDATE t1 SET a = run; UPDATE t2 SET a = run; TRUNCATE t3; END"
    _, definitions = run_import(build_procedure("master(run uuid = gen_random_uuid())", body))
    assert list_step_contents(definitions) == ["12", "3"]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("BEGIN UPDATE t1 SET a = master.a; TRUNCATE t2; END", "qualifies a parameter"),
        ('DECLARE "N" int; BEGIN TRUNCATE t1; TRUNCATE t2; END', 'declaration of "N"'),
    ],
)
def test_a_master_that_cannot_be_split_stays_whole(run_import, body, reason):
    result, (definition,) = run_import(build_procedure("master(a int)", body))
    assert definition.kind == "Procedure"
    assert reason in result.xml


def test_a_function_that_stays_whole_is_called_by_a_query(run_import):
    _, (definition,) = run_import(
        "CREATE FUNCTION load(day date) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';"
    )
    assert definition.body == 'SELECT "load"(:day);'


def test_a_copied_file_is_found_from_the_project_directory(tmp_path):
    files = {"sql/load.sql": "\\i step.sql", "sql/step.sql": "\\copy t1 FROM ../data/t1.csv CSV"}
    project = write_project(tmp_path, files, UNREACHABLE_POSTGRESQL)
    result = import_load(project, str(tmp_path / "sql/load.sql"), None, "default")
    assert "<Sql>\\copy t1 FROM 'data/t1.csv' CSV</Sql>" in result.xml


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("staging.load", ["1", "2", "3"]),
        ('"staging" . "load"', ["1", "2", "3"]),
        ("mart.load", ["12", "3"]),
        ("load", ["12", "3"]),
    ],
)
def test_a_call_leaves_only_the_state_of_the_procedure_in_its_schema(run_import, name, expected):
    _, definitions = run_import(
        f"CALL {name}('t1'); INSERT INTO t2 SELECT * FROM work; TRUNCATE t3;",
        build_procedure("staging.load(a text)", "BEGIN TRUNCATE x; END"),
        build_procedure("mart.load(a text)", "BEGIN CREATE TEMP TABLE work (a int); END"),
    )
    assert list_step_contents(definitions) == expected


@pytest.mark.parametrize(
    ("statement", "expected"),
    [("CALL record_deployment('master');", True), ("CALL master();", False)],
)
def test_a_master_that_its_file_never_calls_is_marked_for_review(run_import, statement, expected):
    master = build_procedure("master()", "BEGIN CALL t1(); PERFORM t2(); END")
    result, _ = run_import(master + statement)
    assert any("master, and no step calls it" in check for check in result.checks) is expected


def test_a_barrier_names_the_statement_that_cannot_be_analyzed(run_import):
    body = "BEGIN\nEXECUTE 'ALTER ROLE ' || a || ' PASSWORD ''hunter2'''; END"
    result, _ = run_import("CALL t1('a'); TRUNCATE t2;", build_procedure("t1(a text)", body))
    assert "<Outputs>: line 2 of public.t1 runs dynamic SQL." in result.xml
    assert "hunter2" not in result.xml


def test_the_report_says_why_a_load_is_one_process(run_import):
    result, _ = run_import("BEGIN; TRUNCATE t1; TRUNCATE t2; COMMIT;")
    assert result.parallelism.limits == [
        "These statements stay together, because they share a transaction."
    ]


def test_a_temporary_routine_stays_with_its_calls(run_import):
    _, definitions = run_import(
        "CREATE FUNCTION pg_temp.f() RETURNS int LANGUAGE sql AS 'TABLE t1';"
        "INSERT INTO t2 SELECT pg_temp.f(); DELETE FROM t3;"
    )
    assert list_step_contents(definitions) == ["12", "3"]


def test_a_copy_to_a_file_precedes_a_read_by_another_path(tmp_path):
    script = f"\\copy t1 TO 'out/a.csv'\n\\copy t2 FROM '{tmp_path}/out/a.csv'"
    files = {"ddl/tables.sql": "CREATE TABLE t1 (n int); CREATE TABLE t2 (n int)"}
    result, _ = import_sql(tmp_path, script, UNREACHABLE_POSTGRESQL, files, definitions="ddl")
    assert (result.process_count, result.parallelism.depth) == (2, 2)


def test_a_routine_is_created_with_the_temporary_table_that_it_names(run_import):
    _, definitions = run_import(
        "CREATE TEMP TABLE w AS TABLE t1;"
        "CREATE FUNCTION t2() RETURNS int LANGUAGE sql AS 'TABLE w'; DELETE FROM t3;"
    )
    assert list_step_contents(definitions) == ["12", "3"]


def test_a_copy_command_in_a_comment_is_not_imported(run_import):
    _, definitions = run_import("/* \\copy t1 FROM a.csv */ \\copy t2 FROM b.csv")
    assert list_step_contents(definitions) == ["2"]
