"""A PostgreSQL connection is reused only if the next process cannot tell."""

import os
import signal
from contextlib import closing

import pytest
from sqlalchemy import make_url

from orchestrator.databases import get_database, idle_connection
from orchestrator.databases.postgresql import connection_reuse
from orchestrator.databases.session import NullListener
from tests.support.process_xml import build_process, build_sql
from tests.support.waiting import wait_until


@pytest.fixture
def url(create_database, monkeypatch):
    monkeypatch.setattr(idle_connection, "_MAX_IDLE_SECONDS", 600)
    url = create_database("postgresql")
    # The first connection only supplies the login version that the second one must match.
    run_stateless(url, "SELECT 1")
    yield url
    if connection := connection_reuse._idle_connections.take_connection():
        connection.close()


def run_stateless(url, sql):
    """Run `sql` in a session that may then be reused, and return its rows."""
    with closing(get_database("postgresql").connect(make_url(url), NullListener())) as session:
        session.is_stateless = True
        return session.run_query(sql)


def get_backend_pid(url):
    return run_stateless(url, "SELECT pg_backend_pid()")


def test_a_reused_session_has_no_settings_or_temporary_objects(url):
    pid = get_backend_pid(url)
    run_stateless(url, "SET work_mem = '77MB'; CREATE TEMP VIEW scratch AS SELECT 1")

    state = run_stateless(url, "SELECT current_setting('work_mem'), to_regclass('scratch')")

    assert state == [("4MB", None)]
    assert get_backend_pid(url) == pid


def test_an_idle_connection_holds_no_lock(url, local):
    run_stateless(url, "SELECT pg_advisory_lock(1)")

    wait_until(lambda: local.run_query("SELECT pg_try_advisory_lock(1)", url) == [(True,)])


def test_a_changed_login_setting_applies_to_the_next_session(url, local):
    get_backend_pid(url)
    local.run_query(f"ALTER DATABASE {make_url(url).database} SET work_mem = '77MB'", url)

    assert run_stateless(url, "SHOW work_mem") == [("77MB",)]


def test_the_role_that_a_login_sets_applies_to_every_session(url, local):
    local.run_query(f"ALTER DATABASE {make_url(url).database} SET role = pg_monitor", url)

    assert [run_stateless(url, "SELECT current_user") for _ in range(4)] == [[("pg_monitor",)]] * 4


@pytest.mark.parametrize(
    "statement",
    [
        "ALTER DATABASE {} CONNECTION LIMIT 5",
        "CREATE FUNCTION f() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END'; "
        "CREATE EVENT TRIGGER t ON ddl_command_end EXECUTE FUNCTION f()",
    ],
)
def test_a_connection_limit_or_an_event_trigger_prevents_reuse(url, local, statement):
    local.run_query(statement.format(make_url(url).database), url)

    assert len({get_backend_pid(url)[0] for _ in range(3)}) == 3


def test_a_terminated_idle_connection_is_replaced(url, local):
    ((pid,),) = get_backend_pid(url)
    local.run_query(f"SELECT pg_terminate_backend({pid}, 10000)", url)

    assert get_backend_pid(url) != [(pid,)]


def test_an_unresponsive_idle_connection_is_replaced(url, monkeypatch):
    ((pid,),) = get_backend_pid(url)
    monkeypatch.setattr(connection_reuse, "_RESET_TIMEOUT_SECONDS", 0.1)
    os.kill(pid, signal.SIGSTOP)
    try:
        assert get_backend_pid(url) != [(pid,)]
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_connection_to_another_database_is_not_reused(url, create_database):
    get_backend_pid(url)
    other_url = create_database("postgresql")

    assert run_stateless(other_url, "SELECT current_database()") == [
        (make_url(other_url).database,)
    ]


def test_a_custom_setting_does_not_pass_between_processes(local, create_database):
    url = create_database("postgresql")
    local.write_settings(warehouse=url)
    scripts = [
        *(f"CREATE VIEW v{index} AS SELECT 1" for index in range(3)),
        "SELECT set_config('load.mode', 'full', false)",
        "CREATE TABLE seen AS SELECT current_setting('load.mode', true) AS mode",
    ]
    processes = (build_process(f"p{index}", build_sql(sql)) for index, sql in enumerate(scripts))
    local.configure(f"<Sequence name='load'>{''.join(processes)}</Sequence>")
    local.run("property", "set", "MaxConcurrentHandlers", 1)

    local.run("submit-batch")

    assert local.run_query("SELECT mode FROM seen", url) == [(None,)]
