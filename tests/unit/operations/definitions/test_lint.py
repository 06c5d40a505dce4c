"""The failures that `validate` predicts, on SQLite and without a server."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import orchestrator
from orchestrator.config.project import Project
from orchestrator.operations.definitions.validate import validate_process_files
from tests.support.process_xml import (
    build_command,
    build_parameters,
    build_process,
    build_python,
    build_sql,
)
from tests.support.project_files import UNREACHABLE_SQL_SERVER, write_project

SCHEMA = "CREATE TABLE orders (id, amount); CREATE TABLE totals (amount)"
STEPS = "from os import getcwd\ndef load(day, full=False): ...\ndef report(): ..."


@pytest.fixture
def validate(tmp_path):
    """A function that validates processes strictly, against a database that has `SCHEMA`."""
    with closing(sqlite3.connect(tmp_path / "w.db")) as connection:
        connection.executescript(SCHEMA)

    def validate_processes(*processes, files=frozendict(), offline=False, **options):
        files = {"processes/a.xml": f"<Processes>{''.join(processes)}</Processes>", **files}
        project = write_project(tmp_path, {"steps.py": STEPS, **files}, **options)
        return validate_process_files(project, (), offline=offline, strict=True)

    return validate_processes


def build_script(text, name="load", **options):
    return build_process(name, build_sql(text), **options)


def build_command_process(**options):
    return build_process("extract", build_command("true"), **options)


@pytest.mark.parametrize(
    ("process", "message"),
    [
        (build_script("INSERT INTO totals SELECT amount FROM ordres"), "uses ordres (line 1)"),
        (build_script("DELETE FROM totlas"), "uses totlas"),
        (build_script("DROP TABLE totlas"), "uses totlas"),
        (
            build_script("CREATE TABLE t (n)", "create", enabled="false")
            + build_script("SELECT n FROM t"),
            "uses t ",
        ),
        (build_script("SELECT 1;\nINSERT INTO totals SELECT amont FROM orders"), "line 2: no such"),
        (build_script("INSERT INTO totals (amont) VALUES (:batch_id)"), "named amont"),
        (build_script("INSERT INTO totals SELECT * FROM orders"), "2 values were supplied"),
        (build_script("DROP TABLE totals; CREATE TABLE totals AS SELECT n FROM orders"), ": n."),
        (build_script("CREATE TABLE t (n); INSERT INTO t SELECT amont FROM orders"), "amont"),
        (build_script("CREATE VIEW v AS SELECT amont FROM orders"), "amont"),
        (build_script("DELETE FROM totals WHERE amount < :batch_dat"), "mean 'batch_date'"),
        (build_script("DELETE FROM totals", when="is_full"), "names 'is_full'"),
        (build_command_process(extra='<Check name="c">SELEKT 1</Check>'), "syntax error"),
        (build_script("SELECT 1", extra="<WaitFor>SELECT 1 FROM redy</WaitFor>"), "uses redy"),
        (build_command_process(extra='<WaitFor file="{regon}.csv"/>'), "uses {regon}"),
        (build_process("p", build_python("stesp:report")), "module 'stesp'"),
        (build_process("p", build_python("steps.nested:report")), "module 'steps.nested'"),
        (build_process("p", build_python("steps:reprot")), "Did you mean 'report'?"),
        (build_process("p", build_python("steps:load")), "needs a value for: day."),
    ],
)
def test_a_predictable_failure_is_one_warning(validate, process, message):
    result = validate(process)

    assert result.errors == []
    assert [message in warning for warning in result.warnings] == [True], result.warnings
    assert not result.is_valid


@pytest.mark.parametrize(
    "processes",
    [
        [build_script("CREATE TABLE t (n); INSERT INTO t SELECT id FROM orders; DROP TABLE t")],
        [build_script("CREATE TEMP TABLE orders (n); INSERT INTO totals SELECT n FROM orders")],
        [build_script("ALTER TABLE totals ADD n; UPDATE totals SET n = 1")],
        [build_script("ALTER TABLE totals ADD n; INSERT INTO totals VALUES (1, 2)")],
        [build_script("DROP TABLE IF EXISTS old")],
        [build_script("ATTACH 'other.db' AS other; INSERT INTO totals SELECT n FROM other.t")],
        [build_script("CREATE TABLE t AS SELECT 1 n", "create"), build_script("SELECT n FROM t")],
        [
            build_script(
                "DROP TABLE totals; CREATE TABLE totals AS SELECT * FROM orders", "create"
            ),
            build_script("SELECT id FROM totals"),
        ],
        [
            build_script("SELECT 1 AS n", "copy", extra='<OutputTable name="totals"/>'),
            build_script("SELECT n, sprockit_batch_id FROM totals"),
        ],
        [build_command_process(writes=["db.raw"]), build_script("SELECT n FROM raw")],
        [build_command_process(), build_script("SELECT n FROM raw", after=["extract"])],
        [build_script("DELETE FROM missing WHERE :unset", enabled="false")],
        [build_script("DELETE FROM totals WHERE :n", extra=build_parameters(n=1))],
        [build_process("p", build_python("steps:load") + build_parameters(day=1))],
        [build_process("p", build_python("steps:getcwd"))],
        [build_process("p", build_python("os.path:abspath"))],
        [build_command_process(writes=["built.py"]), build_process("p", build_python("built:f"))],
    ],
)
def test_a_valid_project_has_no_warning(validate, processes):
    result = validate(*processes)

    assert (result.errors, result.warnings) == ([], [])


def test_a_misspelt_column_of_a_rebuilt_table_is_a_warning(validate):
    rebuild = build_script("DROP TABLE totals; CREATE TABLE totals AS SELECT 1 amount", "rebuild")

    assert "amont" in validate(rebuild, build_script("SELECT amont FROM totals")).warnings[0]


def test_a_command_with_a_known_output_does_not_excuse_another_table(validate):
    processes = build_command_process(writes=["raw"]), build_script("SELECT 1 FROM raw, ordres")

    assert "uses ordres" in validate(*processes).warnings[0]


def test_a_schedule_supplies_a_parameter(validate):
    settings = '[schedules.nightly]\ncron = "0 1 * * *"\nparameters = { "load:n" = 1 }'

    assert validate(build_script("DELETE FROM totals WHERE :n"), settings=settings).is_valid


def test_a_module_is_not_imported(validate):
    files = {"jobs/nightly/run.py": "raise SystemExit\ndef main(): ..."}

    assert validate(build_process("p", build_python("jobs.nightly.run:main")), files=files).is_valid


def test_a_module_with_a_syntax_error_is_a_warning(validate):
    result = validate(build_process("p", build_python("broken:f")), files={"broken.py": "def f(:"})

    assert "cannot be imported" in result.warnings[0]


def test_validation_does_not_change_the_database(validate, tmp_path):
    original_bytes = (tmp_path / "w.db").read_bytes()

    validate(
        build_script("PRAGMA user_version = 7; INSERT INTO totals VALUES (1); DROP TABLE orders")
    )

    assert (tmp_path / "w.db").read_bytes() == original_bytes


def test_an_unparsable_check_is_a_warning_offline(validate):
    process = build_command_process(extra='<Check name="c">SELEKT 1</Check>')

    assert "SELEKT" in validate(process, offline=True).warnings[0]


def test_a_new_project_is_valid_offline(tmp_path):
    template = Path(orchestrator.__file__).parent / "templates/project"
    project = Project.load(shutil.copytree(template, tmp_path / "project"))

    result = validate_process_files(project, (), offline=True, strict=True)

    assert result.is_valid
    assert "--offline was given" in result.notes[0]


@pytest.fixture
def validate_with_definitions(validate):
    files = {
        "ddl/orders.sql": "CREATE TABLE dbo.orders (id INT)",
        "ddl/purge.sql": "CREATE PROCEDURE dbo.purge AS DELETE dbo.ordres",
        "ddl/load.sql": (
            "CREATE PROCEDURE dbo.load (@LoadDate DATE, @Size DECIMAL(9, 2) = 1, @Count INT OUTPUT)"
            " AS DELETE dbo.orders"
        ),
    }
    return lambda *processes: validate(
        *processes, files=files, offline=True, url=UNREACHABLE_SQL_SERVER, definitions="ddl"
    )


def test_definitions_reveal_a_misspelt_table_in_a_procedure(validate_with_definitions):
    result = validate_with_definitions(build_process("db.dbo.purge", ""))

    assert "uses dbo.ordres (line 1 of dbo.purge)" in result.warnings[0]


def test_a_table_that_the_script_tests_for_may_be_missing(validate_with_definitions):
    script = build_script("IF OBJECT_ID('dbo.old') IS NOT NULL DELETE dbo.old")

    assert validate_with_definitions(script).is_valid


def test_a_required_procedure_parameter_without_a_value_is_a_warning(validate_with_definitions):
    result = validate_with_definitions(build_process("db.dbo.load", ""))

    assert "needs a value for: LoadDate. " in result.warnings[0]


def test_a_required_procedure_parameter_with_a_value_is_valid(validate_with_definitions):
    process = build_process("db.dbo.load", build_parameters(loaddate="2027-01-01"))

    assert validate_with_definitions(process).is_valid


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [("DECLARE @s CHAR(9) = DB_NAME(); EXEC (@s)", True), ("EXEC dbo.purg", False)],
)
def test_declared_sql_may_be_dynamic_but_not_misspelt(validate_with_definitions, text, is_valid):
    result = validate_with_definitions(build_script(text, writes=["dbo.orders"]))

    assert result.is_valid == is_valid


@pytest.mark.parametrize(
    ("processes", "is_valid"),
    [
        ([build_script("EXEC dbo.purg")], False),
        ([build_script("EXEC dbo.purg"), build_command_process()], False),
        ([build_command_process(), build_script("EXEC dbo.deployed")], True),
        ([build_script("EXEC dbo.sp_start_job 'next'")], True),
    ],
)
def test_a_sequence_cannot_call_a_missing_procedure(validate_with_definitions, processes, is_valid):
    result = validate_with_definitions('<Sequence name="s">', *processes, "</Sequence>")

    assert result.is_valid == is_valid


def test_the_sequence_of_a_serial_column_needs_no_definition(validate):
    script = build_script("CREATE TABLE t (id serial); SELECT setval('t_id_seq', 1)")
    options = {"files": {"ddl/u.sql": "CREATE TABLE u (n int)"}, "definitions": "ddl"}

    assert validate(script, offline=True, url="postgresql://${UNSET_HOST}/dw", **options).is_valid
