"""A store that is locked, does not respond, or has revoked a grant."""

import signal
import uuid
from contextlib import closing, suppress
from subprocess import TimeoutExpired

import pytest
import sqlalchemy

from orchestrator.config.project import Project
from orchestrator.model.errors import StoreUnavailableError
from orchestrator.store import lease
from orchestrator.store.schema import open_store
from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture, is_alive
from tests.support.scripted_store import add_store_rules, create_store
from tests.support.silent_proxy import HangInjectionProxy
from tests.support.tds.server import ScriptedSession
from tests.support.waiting import wait_until


@pytest.fixture
def proxy(postgresql):
    with HangInjectionProxy(postgresql.port) as proxy:
        yield proxy


@pytest.fixture
def proxied_store(create_database, proxy):
    return str(sqlalchemy.make_url(create_database("postgresql")).set(port=proxy.port))


def start_blocked_batch(project):
    project.configure(build_process("a"))
    project.block_steps("a")
    command = project.start("submit-batch")
    project.wait_until_steps_start("a")
    return command


def assert_two_interrupts_stop_the_work(project, command):
    command.process.send_signal(signal.SIGINT)
    command.wait_for_output("Interrupt again")
    command.process.send_signal(signal.SIGINT)

    wait_until(lambda: not is_alive(project.get_pid("a")), "the work to stop", timeout=25)
    assert command.wait() == 3
    assert "The store is locked or does not respond" in command.output


def test_two_interrupts_stop_the_work_while_the_store_is_locked(local):
    command = start_blocked_batch(local)

    with local.lock_store():
        assert_two_interrupts_stop_the_work(local, command)


def test_two_interrupts_stop_the_work_while_the_store_hangs(tmp_path, proxy, proxied_store):
    with closing(ProjectFixture(tmp_path / "project", proxied_store)) as project:
        command = start_blocked_batch(project)

        proxy.hang()

        assert_two_interrupts_stop_the_work(project, command)


def test_a_fleet_replaces_its_hung_connections(tmp_path, proxy, proxied_store, redis_server):
    with closing(ProjectFixture(tmp_path / "project", proxied_store, redis_server.url)) as project:
        project.write_settings("lease_seconds = 8")
        project.write_processes(build_process("a"), build_process("b", after=["a"]))
        project.run("configure")
        project.start_workers(1, "--concurrency", 1)
        project.block_steps("a")
        project.start("coordinator").wait_for_output("leads")
        project.run("submit-batch", "--detach")
        project.wait_until_steps_start("a")

        proxy.hang()
        proxy.resume()
        project.unblock_steps("a")

        wait_until(lambda: project.run_query("SELECT Status FROM sprockit.Batch") == [("Done",)])
        assert project.get_attempt_statuses() == ["Done", "Done"]


def test_a_tick_that_outlasts_the_lease_loses_no_running_work(fleet):
    fleet.write_settings("lease_seconds = 3")
    fleet.write_processes(build_process("a"))
    fleet.run("configure")
    fleet.start_workers(1, "--concurrency", 1)
    fleet.block_steps("a")
    command = fleet.start("submit-batch")
    fleet.wait_until_steps_start("a")
    # A new leader declares nothing Lost during its first seconds.
    heartbeat_query = (
        "SELECT 1 FROM sprockit.Execution WHERE HeartbeatDateTime > StartDateTime + interval '3 s'"
    )
    wait_until(lambda: fleet.run_query(heartbeat_query))

    # A tick reads this table after the time, and before the heartbeats.
    fleet.run_query("BEGIN; LOCK TABLE sprockit.Property; SELECT pg_sleep(4.5); COMMIT")
    with fleet.lock_store():
        # The lock is granted once that tick has ended.
        fleet.unblock_steps("a")

    assert command.wait() == 0
    assert fleet.get_attempt_statuses() == ["Done"]


def test_a_worker_that_starts_during_a_long_write_waits_for_it(tmp_path, redis_server):
    with closing(ProjectFixture(tmp_path / "project", broker=redis_server.url)) as project:
        project.write_settings("lease_seconds = 3")
        project.write_processes(build_process("a"))
        project.run("configure")

        with project.lock_store():
            worker = project.start("worker", "--concurrency", 1)
            # Longer than the timeout of its heartbeats.
            with suppress(TimeoutExpired):
                worker.process.wait(3.5)

        worker.wait_for_output("is ready")


def test_the_lock_of_a_hung_connection_is_released(tmp_path, proxy, proxied_store):
    def try_lock():
        with suppress(StoreUnavailableError), store.with_timeout(2).write_transaction():
            return True

    with (
        open_store(Project(tmp_path, store=proxied_store, lease_seconds=1)) as store,
        store.connect() as holder,
    ):
        # The pool's idle connections hang too, and the watchdog takes one of them.
        with store.connect(), store.connect():
            holder.exec_driver_sql("BEGIN")
            lease.lock_lease(holder)
        proxy.hang()
        proxy.resume()

        assert wait_until(try_lock, "the lock", timeout=30)
        holder.invalidate()


def test_a_request_to_a_frozen_sql_server_times_out(tds_server, tmp_path):
    add_store_rules(tds_server)
    tds_server.add_rule("DELETE a", ScriptedSession.hang)

    with create_store(tds_server, tmp_path).with_timeout(1) as store:
        with pytest.raises(StoreUnavailableError, match="timeout"), store.connect() as connection:
            connection.exec_driver_sql("DELETE a")
        with store.connect() as connection:
            connection.exec_driver_sql("DELETE b")

    assert len(tds_server.find_requests("DELETE b")) == 1


@pytest.fixture
def login(fleet):
    """A role with full access to the store, and the environment that uses it."""
    name = f"role_{uuid.uuid4().hex[:12]}"
    fleet.write_settings("lease_seconds = 3")
    fleet.write_processes(build_process("a"))
    fleet.run("configure")
    fleet.run_query(f"CREATE ROLE {name} LOGIN PASSWORD 'a-test-password'")
    for objects in ("SCHEMA", "ALL TABLES IN SCHEMA", "ALL SEQUENCES IN SCHEMA"):
        fleet.run_query(f"GRANT ALL ON {objects} sprockit TO {name}")
    url = fleet.store.replace("postgres@", f"{name}:a-test-password@")
    return name, {"ORCHESTRATOR_STORE": url}


def test_a_handler_reports_a_revoked_grant_and_stops_its_work(fleet, login):
    name, environment = login
    worker = fleet.start("worker", "--concurrency", 1, **environment)
    worker.wait_for_output("is ready")
    fleet.block_steps("a")
    fleet.start("submit-batch")
    fleet.wait_until_steps_start("a")

    fleet.run_query(f"REVOKE UPDATE ON sprockit.Execution FROM {name}")

    worker.wait_for_output("cannot send heartbeats")
    wait_until(lambda: not is_alive(fleet.get_pid("a")), "the work to stop")
    assert "permission denied for table execution" in worker.output


def test_a_coordinator_reports_a_revoked_grant_and_exits(fleet, login):
    name, environment = login
    coordinator = fleet.start("coordinator", **environment)
    coordinator.wait_for_output("leads")

    fleet.run_query(f"REVOKE UPDATE ON sprockit.Lease FROM {name}")

    assert coordinator.wait() == 3
    assert "permission denied for table lease" in coordinator.output
