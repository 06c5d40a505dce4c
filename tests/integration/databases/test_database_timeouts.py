"""A user's database that is locked or does not respond."""

import socket
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime

import pytest
import sqlalchemy

from orchestrator.databases import base, resolve_url
from orchestrator.model.execution import ProcessFailed
from tests.support.process_xml import build_process, build_sql
from tests.support.silent_proxy import HangInjectionProxy
from tests.support.sql import open_connection
from tests.support.waiting import wait_until

YEARLY = 'cron = "0 0 1 1 *"'
NO_RETRIES = "[retry]\nattempts = 0"


@pytest.fixture
def warehouse_url(create_database):
    return create_database("postgresql")


@pytest.fixture
def proxy(postgresql):
    with HangInjectionProxy(postgresql.port) as proxy:
        yield proxy


def replace_port(url, port):
    return str(sqlalchemy.make_url(url).set(port=port))


@contextmanager
def open_transaction(url, statement):
    with open_connection(url) as connection:
        connection.exec_driver_sql(statement)
        yield


def create_view(project, url):
    project.run_query("CREATE TABLE orders (id int); CREATE TABLE totals (id int)", url)
    project.run_query("CREATE VIEW order_ids AS SELECT id FROM orders", url)


def test_a_lock_on_an_unrelated_table_does_not_affect_a_catalog_read(local, warehouse_url):
    create_view(local, warehouse_url)
    local.write_settings(dw=warehouse_url)
    local.write_processes(
        build_process("a", build_sql("INSERT INTO totals VALUES (1)"), connection="dw")
    )

    with open_transaction(warehouse_url, "TRUNCATE orders"):
        output = local.run("configure").output + local.run("submit-batch").output

    assert "could not be read" not in output


def test_a_lock_on_a_required_view_delays_the_process_and_not_the_submission(local, warehouse_url):
    create_view(local, warehouse_url)
    local.write_settings(NO_RETRIES, dw=warehouse_url)
    local.configure(
        build_process("a", build_sql("INSERT INTO totals TABLE order_ids"), connection="dw")
    )
    query = (
        "SELECT pid FROM pg_stat_activity "
        "WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )
    blocked_pids = set()

    def has_started_third_read_or_exited():
        """Return whether a third read has blocked or the command has exited.

        A third read means that the submission's read and the handler's first read have
        timed out.
        """
        blocked_pids.update(local.run_query(query, warehouse_url))
        return len(blocked_pids) >= 3 or running.process.poll() is not None

    with open_transaction(warehouse_url, "TRUNCATE orders"):
        running = local.start("submit-batch")
        wait_until(has_started_third_read_or_exited)

    assert running.wait() == 0
    assert "The catalog of 'dw' could not be read" in running.output
    assert "lock timeout" in running.output


def test_a_stalled_schedule_delays_no_other_group_and_fails_health(local, warehouse_url):
    schedules = "".join(f'[schedules.{n}]\n{YEARLY}\ngroup = "{n}"\n' for n in ("a", "b"))
    local.write_settings(schedules, dw=warehouse_url)
    local.configure(
        build_process("a", build_sql("SELECT 1"), connection="dw", group="a"),
        build_process("b", group="b"),
    )
    for name in ("a", "b"):
        position = f"{datetime.now(UTC).year - 1}-06-01 00:00:00.000000"
        local.run_query(f"INSERT INTO Schedule VALUES ('{name}', '{position}')")

    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        unresponsive_url = replace_port(warehouse_url, unresponsive_server.getsockname()[1])
        local.write_settings(schedules, dw=f"{unresponsive_url}?connect_timeout=600")
        local.start("coordinator")

        local.wait_until_steps_start("b")
        assert (
            "have stalled for over 120 s: a."
            in local.run("health", "coordinator", exit_code=3).stderr
        )


def test_schedules_that_are_due_together_do_not_all_connect_at_once(local, warehouse_url):
    names = [f"group{index}" for index in range(24)]
    schedules = "".join(f'[schedules.{n}]\n{YEARLY}\ngroup = "{n}"\n' for n in names)
    local.write_settings(schedules, dw=warehouse_url)
    local.configure(
        *(build_process(n, build_sql("SELECT 1"), connection="dw", group=n) for n in names)
    )
    position = f"{datetime.now(UTC).year - 1}-06-01 00:00:00.000000"
    local.run_query(
        "INSERT INTO Schedule VALUES " + ", ".join(f"('{n}', '{position}')" for n in names)
    )

    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server, ExitStack() as stack:
        unresponsive_url = replace_port(warehouse_url, unresponsive_server.getsockname()[1])
        local.write_settings(schedules, dw=unresponsive_url)
        local.start("coordinator")
        unresponsive_server.settimeout(60)
        clients = [stack.enter_context(unresponsive_server.accept()[0])]
        unresponsive_server.settimeout(1)
        with suppress(TimeoutError):
            while True:
                clients.append(stack.enter_context(unresponsive_server.accept()[0]))

    assert len(clients) < len(names)


def test_a_timeout_ends_an_attempt_whose_login_hangs(local, warehouse_url):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        unresponsive_url = replace_port(warehouse_url, unresponsive_server.getsockname()[1])
        local.write_settings(NO_RETRIES, dw=f"{unresponsive_url}?connect_timeout=600")
        local.configure(
            build_process("a", build_sql("SELECT 1"), connection="dw", timeout=0.5, infer="false")
        )

        local.run("submit-batch", exit_code=1)

    assert [(e["status"], e["effect"]) for e in local.run_json("executions")] == [
        ("TimedOut", "Nothing")
    ]


def test_a_timeout_ends_an_attempt_whose_commit_hangs(local, warehouse_url, proxy):
    local.run_query(
        "CREATE TABLE t (id int); CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_sleep(60); RETURN NULL; END'; CREATE CONSTRAINT TRIGGER c AFTER INSERT "
        "ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION f()",
        warehouse_url,
    )
    local.write_settings(NO_RETRIES, dw=replace_port(warehouse_url, proxy.port))
    local.configure(
        build_process("a", build_sql("INSERT INTO t VALUES (1)"), connection="dw", timeout=2)
    )
    local.start("submit-batch")
    wait_until(lambda: local.has_sleeping_session(warehouse_url))

    proxy.hang()

    wait_until(lambda: local.get_attempt_statuses()[0] != "Running", "the timeout", timeout=20)
    first = local.run_json("executions")[0]
    assert (first["status"], first["effect"]) == ("TimedOut", "Unknown")


def test_an_internal_request_to_a_frozen_server_times_out(
    warehouse_url, proxy, tmp_path, monkeypatch
):
    monkeypatch.setattr(base, "REQUEST_TIMEOUT_SECONDS", 0.2)
    database, url = resolve_url(replace_port(warehouse_url, proxy.port), tmp_path, "a test")

    with (
        pytest.raises(ProcessFailed, match="did not respond"),
        database.open_internal_session(url) as session,
    ):
        proxy.hang()
        session.run_query("SELECT 1")


def test_an_internal_request_to_a_locked_file_times_out(create_database, tmp_path, monkeypatch):
    monkeypatch.setattr(base, "REQUEST_TIMEOUT_SECONDS", 0.2)
    url = create_database("sqlite")
    database, resolved_url = resolve_url(url, tmp_path, "a test")

    with (
        open_transaction(url, "BEGIN EXCLUSIVE"),
        pytest.raises(ProcessFailed, match="did not respond"),
        database.open_internal_session(resolved_url) as session,
    ):
        session.check_readable()


def test_a_hung_logging_connection_does_not_fail_a_process_without_a_watermark(
    local, warehouse_url, proxy
):
    local.write_settings("lease_seconds = 3", logs=replace_port(warehouse_url, proxy.port))
    local.run("install-logging", "logs")
    local.configure(build_process("a"), build_process("b", after=["a"]))
    proxy.hang()

    local.run("submit-batch")

    assert "on connection 'logs' is missing" in local.run("events").stdout
