"""Recovery from workers and coordinators that crash or stall."""

import signal
import sqlite3
import time
from contextlib import closing

import psutil
import pytest

from orchestrator.config.project import Project
from orchestrator.operations.batches.submit import start_batch
from orchestrator.store import batch_jobs, execution_claims, executions, lease, lost_executions
from orchestrator.store.schema import open_store
from tests.support.process_xml import build_parameters, build_process, build_sql
from tests.support.project import is_alive
from tests.support.waiting import wait_until

SHORT_LEASE = "lease_seconds = 3\n[retry]\ninitial_interval = 0"


def find_worker(project, name):
    parent = project.get_handler(name).ppid()
    return next(worker for worker in project.workers if worker.process.pid == parent)


def start_blocked_batch(project, *processes, blocked="a"):
    project.configure(*processes)
    project.block_steps(blocked)
    batch = project.start("submit-batch")
    project.wait_until_steps_start(blocked)
    return batch


def test_work_whose_handler_died_is_lost_and_requires_rewind_or_skip(project):
    project.write_settings(SHORT_LEASE)
    batch = start_blocked_batch(
        project,
        build_process("a", writes=["t"]),
        build_process("b", reads=["t"]),
        build_process("c"),
    )

    project.get_handler("a").kill()

    assert batch.wait() == 1
    assert project.get_attempt_statuses("a") == ["Lost"]
    assert "orchestrator rewind a" in batch.output
    project.unblock_steps("a")
    assert "outcome is unknown: a" in project.run("restart", exit_code=1).stdout
    assert sorted(project.trace.starts) == ["a", "c"]
    project.run("rewind", "a")
    project.run("restart")
    assert sorted(project.trace.ends) == ["a", "b", "c"]


def test_jointly_reserved_executions_can_be_marked_lost_before_their_first_heartbeat(local):
    """Check that `mark_lost` matches rows that were reserved in one call.

    The rows must use one timestamp format, because SQLite compares timestamps as text.
    """
    local.configure(build_process("a"), build_process("b"), build_process("c"))
    project = Project.load(local.root)
    with open_store(project) as store:
        batch = start_batch(project, store)
        with store.transaction() as connection:
            now, jobs = (
                lease.lock_lease(connection).now,
                batch_jobs.load_jobs(connection, batch.id),
            )
            handler_id = execution_claims.add_handler(connection, batch.id, "gone")
            ids = executions.reserve_executions(
                connection, batch.id, [(job, handler_id) for job in jobs], now
            )

            progress_rows = executions.load_progress(connection, ids)

            assert [
                lost_executions.mark_lost(connection, progress, "", now)
                for progress in progress_rows
            ] == [True] * 3


def test_a_frozen_handler_whose_fork_server_has_died_ends_with_its_command(local):
    batch = start_blocked_batch(local, build_process("a"))
    handler, work = local.get_handler("a"), local.get_pid("a")
    handler.parent().kill()
    handler.suspend()

    batch.process.send_signal(signal.SIGINT)
    wait_until(lambda: "Stopping" in batch.output, "the first interrupt to be handled")
    batch.process.send_signal(signal.SIGINT)

    batch.wait()
    wait_until(lambda: not (is_alive(handler.pid) or is_alive(work)), "the work to end", 20)


def test_local_executions_survive_the_exit_of_the_fork_server(local):
    later = (build_process(name, reads=["t"]) for name in "bc")
    batch = start_blocked_batch(local, build_process("a", writes=["t"]), *later)
    local.block_steps("b", "c")

    local.get_handler("a").parent().kill()

    local.unblock_steps("a")
    local.wait_until_steps_start("b", "c")
    local.unblock_steps("b", "c")
    assert batch.wait() == 0
    assert local.get_attempt_statuses() == ["Done"] * 3


def test_a_frozen_local_coordinators_work_is_ended_before_it_is_retried(local, create_database):
    local.environment["ORCHESTRATOR_STORE"] = create_database("postgresql")
    local.write_settings(SHORT_LEASE)
    frozen = start_blocked_batch(local, build_process("a", extra="<Retry/>"))
    first = local.get_pid("a")

    frozen.process.send_signal(signal.SIGSTOP)

    successor = local.start("restart")
    local.wait_until_steps_start("a", "a")
    assert not is_alive(first)
    local.unblock_steps("a")
    assert successor.wait() == 0
    assert local.get_attempt_statuses() == ["Lost", "Done"]


def test_a_frozen_workers_safe_process_is_ended_before_it_is_retried(fleet):
    fleet.write_settings(SHORT_LEASE)
    batch = start_blocked_batch(fleet, build_process("a", extra="<Retry/>"))
    first, worker = fleet.get_pid("a"), find_worker(fleet, "a")

    worker.signal_command_and_children(signal.SIGSTOP)

    fleet.wait_until_steps_start("a", "a")
    assert not is_alive(first)
    worker.signal_command_and_children(signal.SIGCONT)
    fleet.unblock_steps("a")
    assert batch.wait() == 0
    assert fleet.get_attempt_statuses() == ["Lost", "Done"]
    assert fleet.trace.ends == ["a"]


def test_lost_remote_work_is_not_retried_until_terminated_and_its_late_result_is_ignored(fleet):
    fleet.write_settings(SHORT_LEASE)
    # Under another user's name, it counts as out of reach.
    fleet.write_processes(build_process("a", extra="<Retry/>"))
    fleet.run("configure")
    remote = fleet.start("worker", LOGNAME="elsewhere")
    fleet.block_steps("a")
    batch = fleet.start("submit-batch")
    fleet.wait_until_steps_start("a")
    fleet.start_workers(1)

    remote.signal_command_and_children(signal.SIGSTOP)

    wait_until(lambda: "to confirm" in str(fleet.run_json("status")["processes"][0]["waiting_for"]))
    fleet.unblock_steps("a")
    wait_until(lambda: fleet.trace.ends)
    assert fleet.get_attempt_statuses() == ["Lost"]
    remote.process.terminate()
    remote.signal_command_and_children(signal.SIGCONT)
    assert batch.wait() == 0
    assert fleet.get_attempt_statuses() == ["Lost", "Done"]
    assert fleet.trace.get_peak_concurrency() == 1


def test_nothing_runs_concurrently_with_lost_work_that_may_still_be_running(fleet):
    fleet.write_settings(SHORT_LEASE)
    fleet.write_processes(build_process("a"))
    fleet.run("configure")
    remote = fleet.start("worker", LOGNAME="elsewhere")
    fleet.block_steps("a")
    fleet.start("submit-batch")
    fleet.wait_until_steps_start("a")
    remote.signal_command_and_children(signal.SIGSTOP)

    assert "may still be running on elsewhere@" in fleet.run("stop").stdout

    assert "--abandon" in fleet.run("submit-batch", exit_code=3).stderr
    assert "--force" in fleet.run("rewind", "a", exit_code=3).stderr
    fleet.run("rewind", "a", "--force")


def test_a_lost_executions_statement_is_terminated_even_without_a_retry(fleet, create_database):
    url = create_database("postgresql")
    fleet.write_settings(SHORT_LEASE, db=url)
    fleet.write_processes(
        build_process(
            "a", build_sql("SET application_name = mine; SELECT pg_sleep(600)"), transaction="false"
        )
    )
    fleet.run("configure")
    remote = fleet.start("worker", LOGNAME="elsewhere")
    batch = fleet.start("submit-batch")
    wait_until(lambda: fleet.has_sleeping_session(url))
    fleet.start_workers(1)

    remote.signal_command_and_children(signal.SIGSTOP)

    assert batch.wait() == 1
    wait_until(lambda: not fleet.has_sleeping_session(url), "the statement to end")
    assert fleet.get_attempt_statuses() == ["Lost"]


def test_a_draining_worker_does_not_delay_its_replacement(fleet):
    fleet.write_processes(build_process("a"), build_process("b"))
    fleet.run("configure")
    (old,) = fleet.start_workers(1, "--concurrency", 1)
    fleet.block_steps("a")
    fleet.start("submit-batch")
    fleet.wait_until_steps_start("a")

    old.process.terminate()
    wait_until(lambda: not fleet.run_query("SELECT * FROM sprockit.Service"))
    fleet.start_workers(1, "--concurrency", 1)

    wait_until(lambda: fleet.trace.ends == ["b"])


def test_a_worker_that_dies_before_its_claim_consumes_no_retry(fleet):
    fleet.write_settings("lease_seconds = 5\n[retry]\nattempts = 0")
    fleet.write_processes(build_process("a"))
    fleet.run("configure")
    (frozen_worker,) = fleet.start_workers(1)
    frozen_worker.signal_command_and_children(signal.SIGSTOP)
    batch = fleet.start("submit-batch")
    fleet.wait_for_attempts("a", "Reserved")

    frozen_worker.kill()
    fleet.start_workers(1)

    assert batch.wait() == 0
    assert fleet.get_attempt_statuses() == ["Done"]


def test_workers_drain_on_sigterm_and_can_be_replaced_mid_batch(fleet):
    names = [f"p{i}" for i in range(200)]
    fleet.configure(*(build_process(name, extra=build_parameters(seconds=0.05)) for name in names))
    batch = fleet.start("submit-batch")

    for round_, worker in enumerate(fleet.workers[:2], 1):
        wait_until(lambda done=30 * round_: len(fleet.trace.ends) >= done)
        if round_ == 1:
            worker.process.terminate()
        else:
            # As a service manager does it.
            worker.signal_command_and_children(signal.SIGTERM)
        fleet.start_workers(1)
        assert worker.wait() == 0

    assert batch.wait() == 0
    assert sorted(fleet.trace.starts) == sorted(names)
    assert fleet.get_attempt_statuses() == ["Done"] * 200


@pytest.mark.parametrize("successor", ["restart", "coordinator"])
def test_a_killed_coordinators_running_work_is_adopted(fleet, successor):
    fleet.write_settings(SHORT_LEASE)
    start_blocked_batch(
        fleet, build_process("a", writes=["t"]), build_process("b", reads=["t"])
    ).kill()

    fleet.start(successor)

    fleet.unblock_steps("a")
    wait_until(lambda: fleet.run_json("status")["batch"]["status"] == "Done")
    assert fleet.trace.starts == ["a", "b"]


def test_a_batch_whose_coordinator_and_handlers_all_died_does_not_block_the_next(project):
    project.write_settings(SHORT_LEASE)
    batch = start_blocked_batch(project, build_process("a"))

    for program in (batch, *project.workers):
        program.kill()
    if project.broker:
        project.start_workers(1)

    project.unblock_steps("a")
    wait_until(lambda: project.start("submit-batch").wait() == 0)
    assert project.run_json("executions", "--batch", 1)[0]["status"] == "Lost"
    assert project.run_json("status", "--batch", 1)["batch"]["status"] == "Stopped"


def test_a_suspended_command_does_not_overlap_the_next_batch(local):
    local.write_settings(SHORT_LEASE)
    suspended = start_blocked_batch(
        local, build_process("a", writes=["t"]), build_process("b", reads=["t"])
    )
    first = local.get_pid("a")

    # Holding SQLite's one write lock, so that the command is not frozen with it.
    with closing(sqlite3.connect(local.store.removeprefix("sqlite:///"), timeout=60)) as store:
        store.execute("BEGIN IMMEDIATE")
        suspended.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(suspended.process.pid).status() == psutil.STATUS_STOPPED)

    local.run("stop")
    assert not is_alive(first)
    local.unblock_steps("a")
    local.run("submit-batch")
    suspended.process.send_signal(signal.SIGCONT)
    assert suspended.wait() == 1
    assert local.trace.starts == ["a", "a", "b"]


def test_a_leader_frozen_inside_a_transaction_is_replaced_and_changes_nothing(fleet, postgresql):
    fleet.write_settings(SHORT_LEASE)
    leader = start_blocked_batch(
        fleet, build_process("a", writes=["t"]), build_process("b", reads=["t"])
    )
    standby = fleet.start("coordinator")
    standby.wait_for_output("has started")
    with postgresql.connect(fleet.store.rpartition("/")[2]) as blocker, blocker.transaction():
        # The leader holds the lease's row by the time that it gets to this table.
        blocker.execute("LOCK sprockit.PendingLogEntry")
        wait_until(lambda: blocker.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
        leader.process.send_signal(signal.SIGSTOP)

    standby.wait_for_output("leads")

    fleet.block_steps("b")
    fleet.unblock_steps("a")
    fleet.wait_until_steps_start("b")
    leader.process.send_signal(signal.SIGCONT)
    leader.wait_for_output("has taken over")
    fleet.unblock_steps("b")
    assert leader.wait() == 0
    assert fleet.get_attempt_statuses() == ["Done", "Done"]


def test_a_long_lock_on_the_store_does_not_fail_healthy_work(project):
    project.write_settings(SHORT_LEASE)
    batch = start_blocked_batch(project, build_process("a"))

    with project.lock_store():
        # The sleeps are the length of the lock, which must exceed the lease.
        time.sleep(4)
        # As cron would start it. The batch looks abandoned, and is not.
        second = project.start("submit-batch")
        time.sleep(2)

    assert second.wait() == 3
    project.unblock_steps("a")
    assert batch.wait() == 0
    assert project.get_attempt_statuses() == ["Done"]


class TestExactlyOnce:
    """Tests that kill a script's handler before, during or after the commit of its row."""

    @pytest.fixture
    def start_paused_batch(self, project, postgresql):
        """Provide a function that starts a batch whose script blocks on an advisory lock.

        The script blocks either during its INSERT or during its COMMIT.
        """
        database = postgresql.create_database()
        url = postgresql.build_url(database)
        project.write_settings(SHORT_LEASE, db=url)
        project.run("install-logging", "db")
        project.run_query(
            """CREATE TABLE t (execution int);
            CREATE FUNCTION wait_for_lock() RETURNS trigger LANGUAGE plpgsql
                SET client_connection_check_interval = 0
                AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$""",
            url,
        )
        project.server_url = url
        project.list_rows = lambda: [
            execution for (execution,) in project.run_query("SELECT * FROM t", url)
        ]
        script = """SET client_connection_check_interval = 0;
            CALL sprockit.usp__LogExecutionProperty(
                :sprockitExecutionId, 'SprockitProcessWatermark', 7);;
            INSERT INTO t VALUES (:sprockitExecutionId)"""
        with postgresql.connect(database) as lock_holder:

            def start_blocked_script(when, **attributes):
                lock_holder.execute(
                    f"CREATE CONSTRAINT TRIGGER g AFTER INSERT ON t DEFERRABLE INITIALLY {when} "
                    "FOR EACH ROW EXECUTE FUNCTION wait_for_lock(); SELECT pg_advisory_lock(1)"
                )
                project.configure(build_process("a", build_sql(script), **attributes))
                project.batch = project.start("submit-batch")
                waiting = (
                    "SELECT pid FROM pg_stat_activity "
                    "WHERE datname = %s AND wait_event = 'advisory'"
                )
                project.list_waiting_sessions = lambda: [
                    pid for (pid,) in lock_holder.execute(waiting, [database])
                ]
                (project.first_session,) = wait_until(project.list_waiting_sessions)
                project.release_lock = lambda: lock_holder.execute("SELECT pg_advisory_unlock(1)")
                return project

            yield start_blocked_script

    def test_an_execution_lost_before_commit_is_retried_after_its_session_is_terminated(
        self, start_paused_batch
    ):
        scenario = start_paused_batch("IMMEDIATE")

        scenario.get_handler("a").kill()

        wait_until(lambda: set(scenario.list_waiting_sessions()) - {scenario.first_session})
        assert len(scenario.list_waiting_sessions()) == 1
        scenario.release_lock()
        assert scenario.batch.wait() == 0
        assert (scenario.get_attempt_statuses(), scenario.list_rows()) == (
            ["Lost", "Done"],
            [2],
        )

    def test_an_execution_lost_after_commit_is_recovered_as_done_with_its_logged_watermark(
        self, start_paused_batch
    ):
        scenario = start_paused_batch("DEFERRED")
        handler = scenario.get_handler("a")

        handler.suspend()
        scenario.release_lock()
        wait_until(scenario.list_rows)
        handler.kill()

        assert scenario.batch.wait() == 0
        assert (scenario.get_attempt_statuses(), scenario.list_rows()) == (
            ["Lost", "Done"],
            [1],
        )
        assert scenario.run_json("executions")[1]["properties"] == {"SprockitProcessWatermark": "7"}
        assert scenario.run_json("watermark", "list")[0]["value"] == "7"

    def test_an_execution_lost_during_an_unfinished_commit_is_retried(self, start_paused_batch):
        scenario = start_paused_batch("DEFERRED")

        scenario.get_handler("a").kill()

        wait_until(lambda: set(scenario.list_waiting_sessions()) - {scenario.first_session})
        scenario.release_lock()
        assert scenario.batch.wait() == 0
        assert (scenario.get_attempt_statuses(), scenario.list_rows()) == (
            ["Lost", "Errored", "Done"],
            [3],
        )

    def test_a_stop_leaves_the_in_doubt_commit_to_the_restart(self, start_paused_batch):
        scenario = start_paused_batch("DEFERRED")
        scenario.get_handler("a").suspend()
        # Not the command, which could take longer to start than the lease lasts.
        scenario.run_query("UPDATE sprockit.Batch SET StopStatus = 'Stopped'")
        scenario.release_lock()

        assert scenario.batch.wait() == 1

        assert "The commit outcome of a" in scenario.run("submit-batch", exit_code=3).stderr
        scenario.write_settings(
            SHORT_LEASE, db=scenario.server_url.replace("postgres@", "nobody:wrong@")
        )
        assert "query the server again" in scenario.run("restart", exit_code=1).stdout
        scenario.write_settings(SHORT_LEASE, db=scenario.server_url)
        scenario.run("restart")
        assert scenario.list_rows() == [1]

    @pytest.mark.parametrize(
        ("transaction", "attempts"), [("true", ["Errored", "Done"]), ("false", ["Errored"])]
    )
    def test_a_lost_connection_is_retried_only_in_a_transaction(
        self, start_paused_batch, transaction, attempts
    ):
        scenario = start_paused_batch("IMMEDIATE", transaction=transaction)

        scenario.run_query(
            f"SELECT pg_terminate_backend({scenario.first_session})",
            scenario.server_url,
        )

        scenario.release_lock()
        scenario.batch.wait()
        assert scenario.get_attempt_statuses() == attempts
        assert ("rewind a" in scenario.batch.output) == (transaction == "false")
