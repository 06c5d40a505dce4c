"""Transactions, stops and values, on a real T-SQL server."""

from contextlib import closing, contextmanager
from datetime import datetime
from types import SimpleNamespace

import pytest
import sqlalchemy

from orchestrator.databases import get_database
from tests.support.process_xml import build_parameters, build_process, build_sql
from tests.support.project import ProjectFixture
from tests.support.waiting import wait_until


def add_warehouse(project, url):
    """Give `project` one T-SQL connection to `url`, whose table t has the row 1."""
    project.url = url
    project.write_settings(db=url)
    project.run_sql = lambda statement: project.run_query(statement, url)
    project.run_sql("CREATE TABLE dbo.t (id INT PRIMARY KEY); INSERT dbo.t VALUES (1)")


@pytest.fixture
def warehouse(local, create_database):
    """A project with a SQLite store and one T-SQL connection."""
    add_warehouse(local, create_database("sqlserver"))
    return local


def get_ids(project):
    return [row_id for (row_id,) in project.run_sql("SELECT id FROM dbo.t ORDER BY id")]


def get_outcomes(project):
    return [
        (execution["status"], execution["effect"]) for execution in project.run_json("executions")
    ]


def get_event_messages(project):
    return [event["message"] for event in project.run_json("events")]


def run_script(project, script, expect, extra=""):
    project.configure(build_process("script", build_sql(script) + extra, infer="false"))
    project.run("submit-batch", exit_code=expect)


@contextmanager
def lock_table(url):
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE dbo.t SET id = id")
        yield


def test_a_duplicate_key_fails_a_script_once(warehouse):
    run_script(warehouse, "INSERT t VALUES (2); INSERT t VALUES (1); INSERT t VALUES (3)", 1)

    assert get_outcomes(warehouse) == [("Errored", "RolledBack")]
    assert get_ids(warehouse) == [1]


def test_a_scripts_own_transaction_does_not_commit_after_an_error(warehouse):
    run_script(warehouse, "BEGIN TRAN; DELETE t; INSERT t VALUES (2), (2); COMMIT", 1)

    assert get_ids(warehouse) == [1]


@pytest.mark.parametrize(
    ("body", "expected_effects", "expected_ids"),
    [
        ("INSERT t VALUES (3); RAISERROR('bad', 16, 1)", {"RolledBack"}, [1]),
        ("ROLLBACK; INSERT t VALUES (3); RAISERROR('bad', 16, 1)", {"Unknown", "Partial"}, [1, 3]),
    ],
    ids=["raises", "rolls back"],
)
def test_a_script_ends_at_an_error_in_a_procedure(warehouse, body, expected_effects, expected_ids):
    warehouse.run_sql(f"CREATE PROCEDURE dbo.p AS {body}")

    run_script(warehouse, "INSERT t VALUES (2); EXEC dbo.p; INSERT t VALUES (4) -- end", 1)

    (execution,) = warehouse.run_json("executions")
    assert execution["error"].startswith("bad")
    assert execution["effect"] in expected_effects
    assert get_ids(warehouse) == expected_ids


def test_a_procedure_that_replaces_its_transaction_fails(warehouse):
    warehouse.run_sql(
        "CREATE PROCEDURE dbo.p AS INSERT t VALUES (2); ROLLBACK; BEGIN TRAN; INSERT t VALUES (3)"
    )
    warehouse.configure(build_process("dbo.p", "", infer="false", transaction="true"))

    warehouse.run("submit-batch", exit_code=1)

    assert get_outcomes(warehouse) == [("Errored", "Partial")]
    assert get_ids(warehouse) == [1]


def test_a_script_that_calls_procedures_commits(warehouse):
    warehouse.run_sql("CREATE PROC dbo.p @id INT AS BEGIN TRAN; INSERT t VALUES (@id); COMMIT")
    script = "CREATE TABLE #w (n INT); EXEC dbo.p :id\nGO\ndbo.p 3\nGO\nEXEC('DELETE #w')"

    run_script(warehouse, script, 0, build_parameters(id=2))

    assert get_ids(warehouse) == [1, 2, 3]


def test_built_in_dates_convert_to_datetime(warehouse):
    warehouse.run_sql("CREATE TABLE dbo.d (day DATETIME, day_text CHAR(10), start DATETIME)")
    script = "SET DATEFORMAT dmy; INSERT d VALUES (:batch_date, :batch_date, :batch_start)"
    warehouse.configure(build_process("script", build_sql(script), infer="false"))

    warehouse.run("submit-batch", "--date", "2027-01-02")

    ((day, day_text, start),) = warehouse.run_sql("SELECT * FROM d")
    assert (day.isoformat(), day_text) == ("2027-01-02T00:00:00", "2027-01-02")
    ((batch_start,),) = warehouse.run_query("SELECT StartDateTime FROM Batch")
    assert abs(start - datetime.fromisoformat(batch_start).replace(tzinfo=None)).total_seconds() < 1


def test_an_altered_procedure_is_called_with_its_new_parameters(warehouse):
    warehouse.run_sql("CREATE PROCEDURE dbo.p AS INSERT t VALUES (2)")
    alter = build_sql("ALTER PROCEDURE dbo.p @id INT = 0 AS INSERT t VALUES (@id)")
    warehouse.configure(
        build_process("before", "", procedure="dbo.p", infer="false"),
        build_process("deploy", alter, infer="false", after=["before"]),
        build_process(
            "after", build_parameters(id=3), procedure="dbo.p", infer="false", after=["deploy"]
        ),
    )

    warehouse.run("submit-batch")

    assert get_ids(warehouse) == [1, 2, 3]


def test_no_session_state_passes_between_procedures(warehouse):
    warehouse.run_sql("CREATE PROC dbo.set_key AS EXEC sp_set_session_context N'tenant', 10")
    warehouse.run_sql(
        "CREATE PROC dbo.use_key @id INT AS "
        "INSERT t VALUES (@id + COALESCE(CAST(SESSION_CONTEXT(N'tenant') AS INT), 0))"
    )
    warehouse.configure(
        build_process("a", build_parameters(id=2), procedure="dbo.use_key", infer="false"),
        build_process("b", "", procedure="dbo.set_key", infer="false", after=["a"]),
        build_process(
            "c", build_parameters(id=3), procedure="dbo.use_key", infer="false", after=["b"]
        ),
    )

    warehouse.run("submit-batch")

    assert get_ids(warehouse) == [1, 2, 3]


def test_a_script_can_set_its_isolation_level_before_a_call(warehouse):
    warehouse.run_sql("CREATE PROC dbo.p AS INSERT t VALUES (2)")

    run_script(warehouse, "/**/ SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED EXEC dbo.p", 0)

    assert get_ids(warehouse) == [1, 2]


def test_a_script_that_catches_a_triggers_rollback_does_not_continue(warehouse):
    warehouse.run_sql("CREATE TABLE dbo.guarded (n INT)")
    warehouse.run_sql(
        "CREATE TRIGGER reject ON guarded AFTER INSERT AS BEGIN ROLLBACK; THROW 50000, 'no', 1 END"
    )
    script = "BEGIN TRY INSERT guarded VALUES (1) END TRY BEGIN CATCH PRINT 'skipped' END CATCH"

    run_script(warehouse, f"{script}\nGO\nINSERT t VALUES (5)", 1)

    assert get_ids(warehouse) == [1]


@pytest.fixture(scope="module")
def blocked_procedure(tmp_path_factory, create_module_database):
    """A procedure that logs an event and blocks on a lock, until its batch is stopped."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as warehouse:
        add_warehouse(warehouse, create_module_database("sqlserver"))
        warehouse.run("install-logging", "db")
        warehouse.run_sql("CREATE TABLE dbo.progress (n INT)")
        warehouse.run_sql(
            """CREATE PROCEDURE dbo.p @sprockitExecutionId INT AS
            SET CONTEXT_INFO 0x01; PRINT 'begun';
            EXEC sprockit.usp__LogExecutionEvent @sprockitExecutionId, 'staged';
            INSERT dbo.progress VALUES (1); DELETE t"""
        )
        warehouse.configure(build_process("dbo.p", "", infer="false"))

        with lock_table(warehouse.url):
            batch = warehouse.start("submit-batch")
            wait_until(lambda: warehouse.run_sql("SELECT n FROM progress"), "the last statement")
            # FreeTDS passes Babelfish's messages on only when the call ends.
            if "freetds" not in warehouse.url.lower():
                wait_until(lambda: "staged" in get_event_messages(warehouse), "the event")
            warehouse.run("stop")
            batch.wait()

        recording.event_messages = get_event_messages(warehouse)
        recording.output = warehouse.run_json("logs", "dbo.p")[0]["output"]
        recording.attempt_statuses = warehouse.get_attempt_statuses()
        recording.ids = get_ids(warehouse)
    return recording


@pytest.mark.xdist_group("sqlserver")
def test_a_blocked_procedure_shows_its_log(blocked_procedure):
    assert "staged" in blocked_procedure.event_messages
    assert blocked_procedure.output.split() == ["begun"]


@pytest.mark.xdist_group("sqlserver")
def test_a_blocked_procedure_can_be_stopped(blocked_procedure):
    assert blocked_procedure.attempt_statuses == ["Stopped"]
    assert blocked_procedure.ids == [1]


def test_a_session_that_sets_context_info_can_be_ended(warehouse):
    database, url = get_database("mssql"), sqlalchemy.make_url(warehouse.url)
    with (
        database.open_internal_session(url) as holder,
        database.open_internal_session(url) as other,
    ):
        assert holder.try_acquire_lock(5, 7)
        holder.run_query("SET CONTEXT_INFO 0x01")

        other.terminate_lock_holder(5, execution_id=8)
        assert not other.try_acquire_lock(5, 8)
        other.terminate_lock_holder(5)

        wait_until(lambda: other.try_acquire_lock(5, 8), "the lock")
        assert not holder.is_connected()
