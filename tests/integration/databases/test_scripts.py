"""One suite for `<Sql>` on every database."""

import os
import re
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.databases import resolve_url
from orchestrator.databases.postgresql import session as postgresql_session
from tests.support.process_xml import build_parameters, build_process, build_sql
from tests.support.project import ProjectFixture, build_odbc_url


@pytest.fixture(params=["sqlite", "postgresql", "odbc", "sqlserver"])
def target(request, local, create_database):
    """A local project with one connection, whose database has a table t."""
    local.dialect = "postgresql" if request.param == "odbc" else request.param
    url = create_database(local.dialect)
    local.write_settings(db=build_odbc_url(url) if request.param == "odbc" else url)
    local.run_query("CREATE TABLE t (v VARCHAR(200))", url)
    local.read_values = lambda: sorted(
        value for (value,) in local.run_query("SELECT v FROM t", url)
    )
    return local


def run_script(project, text, expect=0, extra="", **attributes):
    project.configure(build_process("s", build_sql(text) + extra, **attributes))
    project.run("submit-batch", exit_code=expect)
    error = project.run_json("executions")[-1]["error"]
    return error and error.splitlines()[0]


@pytest.mark.installed
def test_literals_reach_the_server_unaltered_and_parameters_as_values(target):
    injection_text = "'); DROP TABLE t; -- %s ? :p"
    script = """
        INSERT INTO t VALUES ('a%b; :p ? %s'); -- why? :p
        /* it's; */ INSERT INTO t SELECT :P WHERE 'abc' LIKE '%b%';
    """

    run_script(target, script, extra=build_parameters(p=injection_text))

    assert target.read_values() == [injection_text, "a%b; :p ? %s"]


def test_a_script_is_one_transaction_by_default(target):
    error = run_script(target, "INSERT INTO t VALUES ('a');\n\nINSERT INTO nowhere VALUES (1)", 1)

    assert "nowhere" in error
    assert target.read_values() == []


def test_a_script_can_opt_out_of_the_transaction(target):
    run_script(target, "INSERT INTO t VALUES ('a'); SELECT 1 FROM nowhere", 1, transaction="false")

    assert target.read_values() == ["a"]


def test_a_script_may_control_transactions_but_not_leave_one_open(target):
    script = """
        BEGIN TRANSACTION; INSERT INTO t VALUES ('kept'); COMMIT;
        BEGIN TRANSACTION; INSERT INTO t VALUES ('dropped');
    """

    assert "left a transaction open" in run_script(target, script, 1)
    assert target.read_values() == ["kept"]


def test_no_session_state_passes_from_one_process_to_the_next(target):
    script = (
        "CREATE TABLE #work (v INT)"
        if target.dialect == "sqlserver"
        else "CREATE TEMP TABLE work (v INT)"
    )
    target.configure(
        build_process("a", build_sql(script)), build_process("b", build_sql(script), after=["a"])
    )

    target.run("submit-batch")

    assert len({execution["handler"] for execution in target.run_json("executions")}) == 1


@pytest.mark.parametrize(
    ("kind", "output_query_count"), [("TABLE", 1), ("VIEW", 0), ("OR REPLACE VIEW", 0)]
)
def test_a_postgresql_script_uses_one_session_and_few_statements(
    local, postgresql, kind, output_query_count
):
    database = postgresql.create_database()
    local.write_settings(db=postgresql.build_url(database))
    script = build_sql(f"CREATE {kind} v AS SELECT 1 WHERE false")
    local.configure(build_process("s", script, writes=["v"], infer="false"))
    local.run_query(
        f"ALTER DATABASE {database} SET log_statement = 'all'", postgresql.build_url(database)
    )
    log = postgresql.directory / "log"
    start = log.stat().st_size

    local.run("submit-batch")

    # The reset of a view's connection follows the execution.
    pattern = rb"\[(\d+)\] LOG: +(?:statement(?!: DISCARD ALL)|execute)"
    backend_pids = re.findall(pattern, log.read_bytes()[start:])
    # The lock, BEGIN, the script, the recovery token, COMMIT, and any query for its outputs.
    assert list(Counter(backend_pids).values()) == [5 + output_query_count]


def test_postgresql_grants_the_lock_without_client_connection_checks(create_database, monkeypatch):
    monkeypatch.setattr(postgresql_session, "_WATCH_CLIENT", "set_config('unknown', '1', false)")
    database, url = resolve_url(create_database("postgresql"), Path(), "the test")

    with (
        database.open_internal_session(url) as first,
        database.open_internal_session(url) as second,
    ):
        assert first.try_acquire_lock(1 << 40, 1)
        assert not second.try_acquire_lock(1 << 40, 2)
        assert (first.has_lock, second.has_lock) == (True, False)


def test_an_error_on_a_late_row_fails_the_script(target):
    rows = ", ".join(f"('{number}')" for number in range(900))
    overflow = {"sqlite": "abs(-9223372036854774909 - v)"}.get(
        target.dialect, "1 / (899 - CAST(v AS INT))"
    )

    run_script(target, f"INSERT INTO t VALUES {rows}; SELECT 1; SELECT {overflow} FROM t", 1)

    assert target.read_values() == []


def test_a_script_gets_its_execution_id_and_built_in_parameters(target):
    run_script(
        target, "INSERT INTO t VALUES (:sprockit_execution_id), (:sprockitExecutionId), (:batch_id)"
    )

    assert target.read_values() == ["1", "1", "1"]


def test_a_missing_parameter_is_named(target):
    assert "No parameter gives a value to :dya" in run_script(target, "SELECT :dya", 1)


def test_a_timeout_cancels_the_statement_and_rolls_back(target):
    endless_query = {
        "sqlite": "WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT COUNT(*) FROM n",
        "postgresql": "SELECT pg_sleep(600)",
        "sqlserver": "SELECT COUNT_BIG(*) FROM "
        + ", ".join(f"sys.all_columns {a}" for a in "abcd"),
    }[target.dialect]

    error = run_script(target, f"INSERT INTO t VALUES ('a'); {endless_query}", 1, timeout=1)

    assert error == "Timed out after 1 s."
    assert target.get_attempt_statuses() == ["TimedOut"]
    assert target.read_values() == []


def test_parallel_scripts_on_one_sqlite_file_wait_for_the_lock(project):
    project.write_settings(db="sqlite:///data.db")
    count = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000) "
    read_then_write = f"SELECT * FROM t; {count} SELECT MAX(i) FROM n; UPDATE t SET v = v + 1;"
    scripts = [read_then_write, f"BEGIN; {read_then_write} COMMIT;"] * 6
    project.configure(
        *(build_process(f"s{i}", build_sql(text), infer="false") for i, text in enumerate(scripts))
    )
    with closing(
        sqlite3.connect(project.root / "data.db", isolation_level=None)
    ) as other_connection:
        other_connection.executescript(
            "CREATE TABLE t (v); INSERT INTO t VALUES (0); BEGIN EXCLUSIVE"
        )
        batch = project.start("submit-batch")
        batch.wait_for_output("Running   s3")
        other_connection.execute("COMMIT")

        assert batch.wait() == 0
        assert other_connection.execute("SELECT v FROM t").fetchall() == [(12,)]


def test_sqlite_scripts_that_begin_with_a_savepoint_wait_for_the_lock(local):
    local.write_settings(db="sqlite:///data.db")
    with closing(sqlite3.connect(local.root / "data.db", isolation_level=None)) as other_connection:
        other_connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (v)")
        slow = (
            "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 500000) "
            "SELECT MAX(i) FROM n"
        )
        script = f'SAVEPOINT s; SELECT * FROM t; {slow}; INSERT INTO t VALUES (1); RELEASE "S"'
        local.configure(
            *(
                build_process(f"s{i}", build_sql(script), transaction="false", infer="false")
                for i in range(4)
            )
        )

        local.run("submit-batch")

        assert other_connection.execute("SELECT COUNT(*) FROM t").fetchall() == [(4,)]


def test_a_leading_sqlite_pragma_takes_effect(local):
    local.write_settings(db="sqlite:///data.db")
    script = """PRAGMA foreign_keys = ON;
        CREATE TABLE a (id INTEGER PRIMARY KEY); CREATE TABLE b (id REFERENCES a);
        INSERT INTO b VALUES (1);"""

    assert run_script(local, script, 1) == "FOREIGN KEY constraint failed. (script line 3)"


def test_postgresql_binds_one_parameter_as_two_types_or_in_group_by(local, create_database):
    local.write_settings(db=create_database("postgresql"))
    script = """CREATE TABLE t (n int, k text); INSERT INTO t VALUES (:batch_id, :batch_id);
        SELECT left(k, :batch_id) FROM t GROUP BY left(k, :BATCH_ID)"""

    assert run_script(local, script) is None


@pytest.fixture(scope="module")
def late_postgresql_error(tmp_path_factory, create_module_database):
    """A script that raises a notice, copies to STDOUT, and fails on its last row."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.write_settings(db=create_module_database("postgresql"))
        script = """DO $$ BEGIN RAISE NOTICE 'at 100%%'; END $$;
            COPY (SELECT 1) TO STDOUT;
            SELECT 1 / (50000 - i)::int FROM generate_series(1, 50000) i"""

        recording.error = run_script(local, script, 1)
        recording.log = local.run("logs", "s").stdout
    return recording


@pytest.mark.xdist_group("late_postgresql_error")
def test_a_late_postgresql_error_names_its_script_line(late_postgresql_error):
    assert late_postgresql_error.error == "division by zero. (script line 3)"


@pytest.mark.xdist_group("late_postgresql_error")
def test_a_postgresql_notice_is_logged(late_postgresql_error):
    assert "NOTICE: at 100%" in late_postgresql_error.log


def test_a_statement_that_needs_autocommit_gets_a_hint(local, create_database):
    local.write_settings(db=create_database("postgresql"))

    assert 'transaction="false"' in run_script(local, "VACUUM", 1)


@pytest.mark.parametrize("target", ["postgresql", "odbc"], indirect=True)
def test_dollar_quoting_and_casts_reach_the_server_unaltered(target):
    script = """
        DO $x$ BEGIN INSERT INTO t VALUES ($$it's; :p ?$$); RAISE NOTICE 'inserted'; END $x$;
        INSERT INTO t VALUES (:p::int + 7 % 4), ('{fn now()}'::text), (E'\\';')
    """

    run_script(target, script, extra=build_parameters(p=1))

    assert target.read_values() == ["';", "4", "it's; :p ?", "{fn now()}"]
    assert "NOTICE: inserted" in target.run("logs", "s").stdout


@pytest.fixture(scope="module")
def tsql_scripts(tmp_path_factory, create_module_database):
    """A T-SQL script with several batches and messages, and one that raises a late error."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        url = create_module_database("sqlserver")
        local.write_settings(db=url)
        local.run_query("CREATE TABLE t (v VARCHAR(200))", url)
        script = """CREATE TABLE #work (v VARCHAR(20))
        go
        /* not here:
        GO
        */
        INSERT INTO #work VALUES ('nor
GO
here')
        GO 2 -- twice
        PRINT 'one'; SELECT SYSDATETIMEOFFSET(); PRINT 'two'; SELECT 2; PRINT 'three'
        INSERT INTO t SELECT v FROM #work"""

        run_script(local, script)
        recording.rows = local.run_query("SELECT v FROM t", url)
        recording.output = local.run_json("logs", "s")[0]["output"]

        recording.error = run_script(local, "SELECT 1; PRINT 'x'; RAISERROR('late', 16, 1)", 1)
    return recording


@pytest.mark.xdist_group("sqlserver")
def test_go_separates_batches_on_one_connection(tsql_scripts):
    assert tsql_scripts.rows == [("nor\nGO\nhere",)] * 2


@pytest.mark.xdist_group("sqlserver")
def test_tsql_messages_between_result_sets_are_logged(tsql_scripts):
    assert tsql_scripts.output == "one\ntwo\nthree\n"


@pytest.mark.xdist_group("sqlserver")
def test_a_tsql_error_after_a_result_set_fails_the_script(tsql_scripts):
    assert "late" in tsql_scripts.error


def test_any_other_sqlalchemy_dialect_runs_scripts(local, postgresql):
    """Check that scripts run on a generic SQLAlchemy dialect.

    The test registers PostgreSQL's dialect under another name.
    """
    database = postgresql.create_database()
    local.write_file("plugin/other-1.dist-info/METADATA", "Name: other\nVersion: 1")
    local.write_file(
        "plugin/other-1.dist-info/entry_points.txt",
        "[sqlalchemy.dialects]\nother = sqlalchemy.dialects.postgresql.psycopg:dialect",
    )
    python_path = filter(None, (str(local.root / "plugin"), os.getenv("PYTHONPATH")))
    local.environment["PYTHONPATH"] = os.pathsep.join(python_path)
    local.write_settings(db=f"other://postgres@127.0.0.1:{postgresql.port}/{database}")
    script = (
        "CREATE TABLE t (v text); INSERT INTO t VALUES ('5%'); INSERT INTO t VALUES ('%' || :p)"
    )

    run_script(local, script, extra=build_parameters(p="%s"))
    run_script(local, "DELETE FROM t; SELECT 1 / 0", 1)

    assert local.run_query("SELECT v FROM t", postgresql.build_url(database)) == [("5%",), ("%%s",)]
