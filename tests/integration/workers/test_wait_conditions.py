"""The files and queries of <WaitFor>."""

from contextlib import closing
from datetime import datetime
from types import SimpleNamespace

import pytest
import sqlalchemy

from tests.support.process_xml import build_command, build_process, build_sql
from tests.support.project import ProjectFixture
from tests.support.silent_proxy import HangInjectionProxy
from tests.support.waiting import wait_until


def get_wait_state(project, name):
    matches = [
        process for process in project.run_json("status")["processes"] if process["name"] == name
    ]
    return matches and (matches[0]["status"], matches[0]["waiting_for"])


def test_waiting_for_a_file_uses_no_handler_and_no_retry(project):
    project.run("property", "set", "MaxConcurrentHandlers", 1)
    wait = '<WaitFor file="in/{tag}_*.csv" every="0.3"/><Retry attempts="0"/>'
    project.configure(build_process("load", extra=wait, priority=1), build_process("other"))
    batch = project.start("submit-batch", "--param", "tag=[a]")

    wait_until(lambda: project.trace.ends == ["other"])
    wait_until(lambda: get_wait_state(project, "load") == ("Not ready", "a file in/[a]_*.csv"))
    project.write_file("in/a_1.csv", "not this one")
    path = project.write_file("in/[a]_1.csv", "")

    assert batch.wait() == 0
    assert project.get_attempt_statuses("load") == ["Done"]
    start_time = project.run_json("executions")[-1]["start"]
    assert datetime.fromisoformat(start_time).timestamp() - path.stat().st_mtime > 0.2


def test_a_wait_condition_polls_until_its_table_exists(warehouse):
    # `status` shows the condition only between two polls, and a poll of Babelfish takes seconds.
    interval_seconds = 3 if warehouse.url.startswith("mssql") else 0.1
    query = "SELECT 1 FROM dbo.arrivals WHERE day = :batch_date"
    wait = f'<WaitFor every="{interval_seconds}">{query}</WaitFor>'
    warehouse.configure(
        build_process("load", build_sql("INSERT INTO dbo.t VALUES ('x')"), extra=wait, writes=["t"])
    )
    batch = warehouse.start("submit-batch")
    wait_until(lambda: "arrivals" in str(get_wait_state(warehouse, "load")))

    warehouse.run_query("CREATE TABLE dbo.arrivals (day VARCHAR(10))", warehouse.url)
    wait_until(lambda: str(get_wait_state(warehouse, "load")).endswith(":batch_date')"))
    assert warehouse.read_rows() == []
    day = warehouse.run_json("status")["batch"]["date"]
    warehouse.run_query(f"INSERT INTO dbo.arrivals VALUES ('{day}'), ('{day}')", warehouse.url)

    assert batch.wait() == 0
    assert (warehouse.read_rows(), warehouse.get_attempt_statuses()) == (["x"], ["Done"])


@pytest.fixture(scope="module")
def failed_waits(tmp_path_factory):
    """A batch whose three waits fail, and its restart after the file `late` has arrived."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.write_settings(db="sqlite:///db.db")
        local.configure(
            build_process("late", extra='<WaitFor file="late" every="0.1" timeout="0.5"/><Retry/>'),
            build_process(
                "fresh", extra='<WaitFor file="processes/*.xml" every="900" timeout="0.1"/>'
            ),
            build_process("wrong", extra="<WaitFor>SELEC 1</WaitFor>"),
        )

        recording.summary = local.run("submit-batch", exit_code=1).stdout
        recording.late_statuses = local.get_attempt_statuses("late")
        recording.first_trace = local.trace

        local.run("skip", "wrong")
        local.run("skip", "fresh")
        local.write_file("late", "")
        local.run("restart")
        recording.restart_trace = local.trace
    return recording


@pytest.mark.xdist_group("failed_waits")
def test_a_wait_times_out_without_a_retry(failed_waits):
    assert "The process waited 0.5 s for a file late" in failed_waits.summary
    assert (failed_waits.late_statuses, failed_waits.first_trace.starts) == (["TimedOut"], [])


@pytest.mark.xdist_group("failed_waits")
def test_an_invalid_wait_query_is_reported(failed_waits):
    assert "<WaitFor>: near" in failed_waits.summary


@pytest.mark.xdist_group("failed_waits")
def test_a_timeout_names_a_file_that_has_not_stopped_changing(failed_waits):
    assert "for the file processes/*.xml to stop changing" in failed_waits.summary


@pytest.mark.xdist_group("failed_waits")
def test_a_restart_resets_a_timed_out_wait(failed_waits):
    assert failed_waits.restart_trace.starts == ["late"]


def test_a_query_that_is_blocked_ends_at_its_timeout(local, create_database):
    local.write_settings(db=create_database("postgresql"))
    wait = '<WaitFor timeout="0.1">SELECT 1 FROM pg_sleep(100)</WaitFor>'
    local.configure(build_process("late", extra=wait))

    assert "The process waited 0.1 s for a row" in local.run("submit-batch", exit_code=1).stdout


def test_a_retry_does_not_wait_again_for_a_file_that_the_work_has_moved(local):
    extra = '<WaitFor file="in" every="0.05"/><Retry initialInterval="0"/>'
    local.configure(
        build_process(
            "load", build_command("[ -e taken ] || { mv in taken; exit 1; }"), extra=extra
        )
    )
    local.write_file("in", "")

    local.run("submit-batch")

    assert local.get_attempt_statuses() == ["Errored", "Done"]


def test_a_wait_times_out_when_its_server_freezes(local, create_database, postgresql):
    url = create_database("postgresql")
    wait = '<WaitFor connection="dw" timeout="3">SELECT pg_sleep(60)</WaitFor>'
    with HangInjectionProxy(postgresql.port) as proxy:
        local.write_settings(dw=str(sqlalchemy.make_url(url).set(port=proxy.port)))
        local.configure(build_process("load", extra=wait, infer="false"))
        batch = local.start("submit-batch")
        wait_until(lambda: local.has_sleeping_session(url))

        proxy.hang()
        batch.wait()

    assert "The process waited 3 s for a row" in local.run_json("executions")[-1]["error"]
