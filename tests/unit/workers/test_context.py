"""An execution's clock, stop state and heartbeats."""

from datetime import date, timedelta

import pytest

from orchestrator.model.errors import StoreUnavailableError
from orchestrator.model.execution import UpdateResult
from orchestrator.model.status import ExecutionStatus
from orchestrator.store import retry
from tests.support.execution_harness import START_TIME, ExecutionHarness
from workers.context import ExecutionInterruptedError


@pytest.fixture
def harness():
    return ExecutionHarness()


def test_the_time_is_the_stores_start_time_plus_the_elapsed_time(harness):
    harness.seconds = 90

    assert harness.context.now == START_TIME + timedelta(seconds=90)


@pytest.mark.parametrize(("offset", "expected"), [(-0.1, None), (0, ExecutionStatus.TIMED_OUT)])
def test_the_timeout_requests_a_stop(harness, offset, expected):
    harness.seconds = harness.context.definition.timeout_seconds + offset

    harness.context.enforce_stop()

    assert harness.context.stop_status is expected


def test_a_timeout_does_not_replace_an_earlier_stop(harness):
    harness.context.request_stop(ExecutionStatus.STOPPED)

    harness.expire_timeout()

    assert harness.context.stop_status is ExecutionStatus.STOPPED


def test_a_cancel_repeats_from_the_stop_until_its_block_exits(harness):
    calls = []
    with harness.context.register_cancel(lambda: calls.append("cancel")):
        harness.context.enforce_stop()
        harness.expire_timeout()
        harness.context.enforce_stop()

    harness.context.enforce_stop()

    assert calls == ["cancel"] * 2


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (UpdateResult.ACCEPTED, (None, False)),
        (UpdateResult.STOP_REQUESTED, (ExecutionStatus.STOPPED, False)),
        (UpdateResult.OWNERSHIP_LOST, (ExecutionStatus.STOPPED, True)),
    ],
)
def test_a_heartbeats_reply_sets_the_stop_state(harness, reply, expected):
    harness.reply = reply

    harness.context.send_heartbeat()

    assert (harness.context.stop_status, harness.context.has_lost_ownership) == expected


def test_no_heartbeat_follows_the_end_of_the_execution(harness):
    harness.context.disable_heartbeats()

    harness.context.send_heartbeat()

    assert harness.updates == []


def test_ownership_confirmation_is_retried_until_an_outage_ends(harness, monkeypatch):
    harness.reply = StoreUnavailableError("No route.")
    monkeypatch.setattr(
        retry.time, "sleep", lambda _: setattr(harness, "reply", UpdateResult.ACCEPTED)
    )

    harness.context.confirm_ownership()

    assert len(harness.updates) == 1


def test_a_timeout_interrupts_a_confirmation_during_an_outage(harness, monkeypatch):
    harness.reply = StoreUnavailableError("No route.")
    monkeypatch.setattr(retry.time, "sleep", lambda _: harness.expire_timeout())

    with pytest.raises(ExecutionInterruptedError):
        harness.context.confirm_ownership()


def test_a_plugin_may_log_values_that_are_not_text(harness):
    harness.context.log_property("Rows", 3)
    harness.context.log_property("Day", date(2026, 1, 31))
    harness.context.log_event(404)

    harness.context.send_heartbeat()

    (update,) = harness.updates
    assert update.properties == {"Rows": "3", "Day": "2026-01-31"}
    assert [event.message for event in update.events] == ["404"]
