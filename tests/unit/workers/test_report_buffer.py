"""The contents of each update, and the limits of the buffer."""

import pytest

from orchestrator.model.errors import StoreUnavailableError
from orchestrator.model.execution import UpdateResult
from tests.support.execution_harness import ExecutionHarness
from workers.report_buffer import HEAD_BYTES, TAIL_BYTES


@pytest.fixture
def harness():
    """Return a harness with one buffered output line, property, event and batch warning."""
    harness = ExecutionHarness()
    harness.context.say("started")
    harness.context.log_property("Rows", "1")
    harness.context.log_event("loaded")
    harness.context.reports.add_batch_warning("No statistics.", "Permission denied.")
    return harness


def send_heartbeat(harness):
    """Send a heartbeat from `harness`, and return a summary of the update.

    The summary is (output, properties, event count, observation count).
    """
    harness.context.send_heartbeat()
    update = harness.updates[-1]
    return update.output, update.properties, len(update.events), len(update.observations)


def test_an_acknowledged_update_is_not_sent_again(harness):
    send_heartbeat(harness)

    assert send_heartbeat(harness) == (None, None, 0, 0)


def test_a_failed_update_is_sent_again(harness):
    harness.reply = StoreUnavailableError("No route.")
    with pytest.raises(StoreUnavailableError):
        send_heartbeat(harness)
    harness.reply = UpdateResult.ACCEPTED

    assert send_heartbeat(harness) == ("started\n", {"Rows": "1"}, 1, 1)


def test_new_output_and_properties_are_sent_with_the_earlier_ones(harness):
    send_heartbeat(harness)

    harness.context.say("finished")
    harness.context.log_property("Files", "2")

    assert send_heartbeat(harness) == ("started\nfinished\n", {"Rows": "1", "Files": "2"}, 0, 0)


def test_a_batch_warning_is_sent_once_for_each_subject(harness):
    send_heartbeat(harness)

    harness.context.reports.add_batch_warning("No statistics.", "Another reason.")

    assert send_heartbeat(harness)[3] == 0


def test_long_output_keeps_its_head_and_its_tail(harness):
    harness.context.say("." * 10 * (HEAD_BYTES + TAIL_BYTES) + "finished")

    output = send_heartbeat(harness)[0]

    assert output.startswith("started\n") and output.endswith("finished\n")
    assert "bytes omitted" in output and len(output) < HEAD_BYTES + TAIL_BYTES
