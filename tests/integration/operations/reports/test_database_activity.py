"""Samples of the database waits of running SQL, and the `activity` command."""

from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlalchemy

from orchestrator.store import executions
from tests.support.process_xml import build_process, build_sql
from tests.support.project import ProjectFixture
from tests.support.waiting import wait_until

SECRET = "a-long-secret"
POLL_INTERVAL_PROPERTY = "ProcessManagerPollInterval"


def add_warehouse_connection(project, postgresql, interval=0.2):
    """Add the connection Dw, whose login sees only the statements of its own sessions."""
    project.database = name = postgresql.create_database()
    project.run_query(
        f"CREATE ROLE {name} LOGIN PASSWORD '{SECRET}'; ALTER DATABASE {name} OWNER TO {name}",
        postgresql.build_url(name),
    )
    project.url = postgresql.build_url(name, f"{name}:{SECRET}")
    project.run_query("CREATE TABLE a (n int); CREATE TABLE b (n int)", project.url)
    project.write_settings(Dw=project.url)
    project.run("property", "set", POLL_INTERVAL_PROPERTY, interval)


def wait_for_blocked_processes(project, count):
    """Wait until `count` processes are blocked, and return their waits by process name.

    The timeout is shorter than the default sampling interval.
    """

    def find_waits():
        waits = {
            wait["process"]: wait for wait in project.run_json("activity") if wait["blocked_by"]
        }
        return waits if len(waits) == count else None

    return wait_until(find_waits, f"{count} blocked processes", timeout=9)


@pytest.fixture(scope="module")
def blocker_chain(tmp_path_factory, postgresql):
    """An ended batch in which `second` waited for `first`, which waited for a user's session."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        recording.project = local
        add_warehouse_connection(local, postgresql)
        wait_for_first = (
            "DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'b'::regclass) "
            "LOOP PERFORM pg_sleep(0.02); END LOOP; END $$"
        )
        local.configure(
            build_process("first", build_sql("LOCK b; LOCK a"), infer="false"),
            build_process(
                "second", build_sql(f"{wait_for_first}; INSERT INTO b VALUES (1)"), infer="false"
            ),
        )
        with postgresql.connect(local.database) as user_session:
            user_session.execute(f"GRANT pg_read_all_stats TO {local.database}")
            user_session.execute("SET application_name = 'psql'; BEGIN; LOCK a")
            user_session.execute(f"SELECT '{SECRET}', 'password=other-secret'")
            recording.pid = user_session.info.backend_pid
            submit_command = local.start("submit-batch")
            recording.waits = wait_for_blocked_processes(local, 2)
            recording.activity_output = local.run("activity").stdout

        assert submit_command.wait() == 0
    return recording


@pytest.mark.xdist_group("blocker_chain")
def test_a_wait_has_its_type_resource_and_statement(blocker_chain):
    second = blocker_chain.waits["second"]

    assert (second["wait_type"], second["wait_resource"], second["statement"]) == (
        "Lock:relation",
        "RowExclusiveLock on b",
        "INSERT INTO b VALUES (1)",
    )


@pytest.mark.xdist_group("blocker_chain")
def test_a_wait_has_its_chain_of_blockers(blocker_chain):
    waits, pid = blocker_chain.waits, blocker_chain.pid

    (first,) = waits["second"]["blocked_by"]
    assert (first["process"], first["execution"]) == ("first", waits["first"]["execution"])
    assert first["blocked_by"] == waits["first"]["blocked_by"]
    assert first["blocked_by"] == [
        {
            "session": pid,
            "execution": None,
            "process": None,
            "login": "postgres",
            "application": "psql",
            "status": "idle in transaction",
            "statement": "SELECT ?, ?",
            "blocked_by": [],
        }
    ]


@pytest.mark.xdist_group("blocker_chain")
def test_activity_indents_each_blocker_of_a_chain(blocker_chain):
    activity_output, pid = blocker_chain.activity_output, blocker_chain.pid

    assert "\n  blocked by first (execution" in activity_output
    assert (
        f"\n    blocked by session {pid} (postgres, psql, idle in transaction)" in activity_output
    )


@pytest.mark.xdist_group("blocker_chain")
def test_a_sample_records_the_blocking_execution(blocker_chain):
    second = blocker_chain.waits["second"]
    (first,) = second["blocked_by"]

    assert blocker_chain.project.run_query(
        "SELECT DISTINCT ExecutionId, BlockingExecutionId FROM sprockit.SqlActivity "
        "WHERE ChainDepth = 0 AND BlockingExecutionId IS NOT NULL"
    ) == [(second["execution"], first["execution"])]


@pytest.mark.xdist_group("blocker_chain")
def test_an_ended_batch_has_no_current_activity(blocker_chain):
    assert blocker_chain.project.run_json("activity") == []


@pytest.mark.xdist_group("blocker_chain")
def test_the_waits_of_an_ended_batch_are_shown(blocker_chain):
    local, pid = blocker_chain.project, blocker_chain.pid
    (first,) = blocker_chain.waits["second"]["blocked_by"]

    past_waits = [wait for wait in local.run_json("activity", "--batch", 1) if wait["blocked_by"]]

    assert {(wait["process"], wait["blocked_by"][0]["session"]) for wait in past_waits} == {
        ("first", pid),
        ("second", first["session"]),
    }
    assert all(wait["seconds"] == pytest.approx(wait["samples"] * 0.2) for wait in past_waits)
    assert "RowExclusiveLock on b" in local.run("activity", "--batch", 1).stdout


@pytest.fixture(scope="module")
def sampled_statement(tmp_path_factory, postgresql):
    """The samples of a slow statement, before and after its execution is deleted."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        add_warehouse_connection(local, postgresql, interval=0.4)
        # The server keeps the first 1,023 bytes of a statement.
        statement = "SELECT pg_sleep(2.5), '".ljust(1015, "x") + SECRET + "'"
        local.configure(build_process("slow", build_sql(statement)))

        local.run("submit-batch")

        ((recording.seconds,),) = local.run_query(
            "SELECT (julianday(EndDateTime) - julianday(StartDateTime)) * 86400 FROM Execution"
        )
        recording.rows = local.run_query("SELECT StatementText, WaitType FROM SqlActivity")
        # On a busy machine, a sample may also catch the statements around the script.
        recording.texts = [text for text, wait in recording.rows if wait == "Timeout:PgSleep"]

        # The coordinator deletes an execution that only polled its wait conditions.
        options = {"schema_translate_map": {"sprockit": None}}
        engine = sqlalchemy.create_engine(
            local.store, poolclass=sqlalchemy.NullPool, execution_options=options
        )
        with engine.begin() as connection:
            executions.delete_execution(connection, 1)
        recording.rows_after_deletion = local.run_query("SELECT * FROM SqlActivity")
    return recording


@pytest.mark.xdist_group("sampled_statement")
def test_the_poll_interval_spaces_the_samples(sampled_statement):
    max_sample_count = sampled_statement.seconds / 0.4 + 1

    assert 2 <= len(sampled_statement.texts) <= len(sampled_statement.rows) <= max_sample_count


@pytest.mark.xdist_group("sampled_statement")
def test_a_truncated_secret_is_masked(sampled_statement):
    assert sampled_statement.texts
    assert all(text.endswith("x [...]") for text in sampled_statement.texts)


@pytest.mark.xdist_group("sampled_statement")
def test_deleting_an_execution_deletes_its_samples(sampled_statement):
    assert sampled_statement.rows
    assert sampled_statement.rows_after_deletion == []


def test_a_missing_permission_is_reported_once_across_all_workers(fleet, postgresql):
    add_warehouse_connection(fleet, postgresql)
    fleet.configure(*(build_process(name, build_sql("SELECT * FROM a")) for name in "xyz"))
    with postgresql.connect(fleet.database) as user_session:
        user_session.execute("BEGIN; LOCK a")
        submit_command = fleet.start("submit-batch")
        waits = wait_for_blocked_processes(fleet, 3)

    assert submit_command.wait() == 0
    (blocker,) = waits["x"]["blocked_by"]
    assert (blocker["login"], blocker["statement"]) == ("postgres", None)
    (event,) = fleet.run_json("events")
    assert event["is_warning"]
    assert "connection 'Dw'" in event["message"]
    assert "pg_read_all_stats" in event["message"]


def test_a_sample_that_cannot_connect_does_not_fail_the_process(local, postgresql):
    add_warehouse_connection(local, postgresql)
    local.run_query(
        f"ALTER ROLE {local.database} CONNECTION LIMIT 1", postgresql.build_url("postgres")
    )
    local.configure(build_process("slow", build_sql("SELECT pg_sleep(0.8)")))

    local.run("submit-batch")

    (event,) = local.run_json("events")
    assert "too many connections" in event["message"]


@pytest.mark.installed
def test_activity_reports_the_absence_of_samples_or_of_the_batch(local):
    assert "No running process has been sampled" in local.run("activity").stdout
    assert "There is no batch 7" in local.run("activity", "--batch", 7, exit_code=2).stderr


def test_a_process_that_blocks_its_own_output_table_shows_its_script(local, postgresql):
    add_warehouse_connection(local, postgresql)
    local.write_settings(Dw=local.url, Admin=postgresql.build_url(local.database))
    script = "LOCK a; SELECT 7 AS n"
    output_table = '<OutputTable name="a" connection="Admin"/>'
    local.configure(build_process("load", build_sql(script) + output_table, connection="Dw"))
    local.start("submit-batch")

    wait = wait_for_blocked_processes(local, 1)["load"]

    (blocker,) = wait["blocked_by"]
    assert (wait["statement"], blocker["process"], blocker["statement"]) == (
        f"-- Storing the result in a\n{script}",
        "load",
        script,
    )
