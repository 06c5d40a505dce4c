"""Coordinator behaviour after a forward or backward step of the store's clock."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.process_xml import build_process
from tests.support.stepped_clock import DAY_SECONDS, SteppedClock
from tests.support.waiting import wait_until

NIGHTLY = '[schedules.nightly]\ncron = "0 2 * * *"\n'


@pytest.fixture
def clock(tmp_path):
    return SteppedClock(tmp_path)


def read_time(project, query):
    ((text,),) = project.run_query(query)
    return text and datetime.fromisoformat(text).replace(tzinfo=UTC)


def wait_for_offset(project, query, offset_seconds):
    """Wait until `query` returns a time that was written with the clock at `offset_seconds`."""

    def has_offset():
        stored_time = read_time(project, query)
        expected_time = datetime.now(UTC) + timedelta(seconds=offset_seconds)
        return stored_time and abs(stored_time - expected_time) < timedelta(seconds=10)

    wait_until(has_offset, f"an offset of {offset_seconds} s in: {query}")


def wait_for_lease_renewals(project, seconds):
    query = "SELECT RenewedDateTime FROM Lease"
    end = read_time(project, query) + timedelta(seconds=seconds)
    wait_until(lambda: read_time(project, query) >= end, f"{seconds} s of lease renewals")


@pytest.mark.parametrize("offsets", [(45,), (30 * DAY_SECONDS, 0), (-30 * DAY_SECONDS, 0)], ids=str)
def test_running_executions_continue_after_a_clock_step(local, clock, redis_server, offsets):
    local.configure(build_process("a"))
    local.environment["ORCHESTRATOR_BROKER"] = redis_server.url
    local.start("worker", **clock.environment).wait_for_output("is ready")
    local.block_steps("a")
    running = local.start("submit-batch", **clock.environment)
    local.wait_until_steps_start("a")

    handler = local.get_handler("a")
    # A new leader expires no heartbeat for 3 s, which would hide the fault.
    wait_for_lease_renewals(local, 4)
    for offset in offsets:
        # The coordinator must see the step before the next heartbeat does.
        with local.lock_store():
            handler.suspend()
        clock.set_offset(offset)
        wait_for_offset(local, "SELECT RenewedDateTime FROM Lease", offset)
        wait_for_lease_renewals(local, 1)
        handler.resume()
        wait_for_offset(local, "SELECT HeartbeatDateTime FROM Execution", offset)
    local.unblock_steps("a")

    assert running.wait() == 0
    assert local.get_attempt_statuses("a") == ["Done"]


def test_a_retry_is_not_delayed_by_a_backward_clock_step(local, clock):
    local.configure(build_process("a", extra='<Retry attempts="1" initialInterval="2"/>'))
    local.inject_failure("a")
    running = local.start("submit-batch", **clock.environment)
    wait_until(lambda: local.run_query("SELECT 1 FROM BatchProcess WHERE NotBeforeDateTime > ''"))

    local.clear_failure("a")
    clock.set_offset(-DAY_SECONDS)

    assert running.wait() == 0


def test_a_retry_time_that_a_clock_step_left_in_the_future_does_not_delay_the_retry(local):
    local.configure(build_process("a", extra='<Retry attempts="1" initialInterval="3"/>'))
    local.inject_failure("a")
    running = local.start("submit-batch")
    wait_until(lambda: local.run_query("SELECT 1 FROM BatchProcess WHERE NotBeforeDateTime > ''"))

    local.run_query("UPDATE BatchProcess SET NotBeforeDateTime = '2099-01-01 00:00:00.000000'")
    local.run_query("UPDATE Batch SET Revision = Revision + 1")
    local.clear_failure("a")

    assert running.wait() == 0


def test_a_transient_step_fires_no_schedule_and_purges_no_history(local, clock):
    local.write_settings(NIGHTLY)
    local.configure(build_process("a"))
    local.run("submit-batch")
    local.run("submit-batch")
    local.start("coordinator", **clock.environment)
    wait_for_offset(local, "SELECT MAX(CheckedDateTime) FROM Schedule", 0)

    clock.set_offset(300 * DAY_SECONDS)
    wait_for_offset(local, "SELECT RenewedDateTime FROM Lease", 300 * DAY_SECONDS)
    # A change of the settings makes the scheduler write each position at once.
    local.write_settings(NIGHTLY + '[schedules.added]\ncron = "0 3 * * *"')
    wait_until(lambda: len(local.run_query("SELECT 1 FROM Schedule")) == 2)

    assert read_time(local, "SELECT MAX(CheckedDateTime) FROM Schedule") <= datetime.now(UTC)
    assert local.run_query("SELECT BatchId FROM Batch ORDER BY 1") == [(1,), (2,)]


def test_a_command_that_starts_while_the_clock_is_ahead_purges_no_history(local, clock):
    local.configure(build_process("a"))
    local.run("submit-batch")
    local.run("submit-batch")
    clock.set_offset(300 * DAY_SECONDS)

    local.run("submit-batch", **clock.environment)

    assert local.run_query("SELECT BatchId FROM Batch ORDER BY 1") == [(1,), (2,), (3,)]


def test_a_schedule_whose_position_is_in_the_future_is_reset_and_alerted(local, webhook):
    local.write_settings(f'lease_seconds = 1\n{NIGHTLY}[alerts]\nurls = ["{webhook.url}"]')
    local.configure(build_process("a"))
    local.run_query("INSERT INTO Schedule VALUES ('nightly', '2100-01-01 00:00:00.000000')")

    local.start("coordinator")

    assert "2100-01-01" in webhook.wait_for_message("schedule 'nightly' has been reset")
    assert read_time(local, "SELECT CheckedDateTime FROM Schedule") <= datetime.now(UTC)


def test_a_lease_and_an_alert_with_future_times_are_reset(local, webhook):
    local.write_settings(f'[alerts]\nurls = ["{webhook.url}"]')
    local.configure(build_process("a"))
    future = "'2100-01-01 00:00:00.000000'"
    local.run_query(
        f"UPDATE Lease SET Holder = 'dead', LeaseSeconds = 30, RenewedDateTime = {future}"
    )
    local.run_query(
        "INSERT INTO Alert (AlertKey, RaisedDateTime, Title, Cause, Remedy) "
        f"VALUES ('key', {future}, 'Raised in 2100', 'cause', 'remedy')"
    )

    local.run("submit-batch")

    assert webhook.wait_for_message("Raised in 2100")
