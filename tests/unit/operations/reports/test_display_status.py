"""The status that reports show for a pending skip."""

from orchestrator.operations.batches.control import skip_process
from orchestrator.operations.lookup import BatchSelector
from orchestrator.operations.reports.batch_status import build_batch_report
from tests.support.process_xml import build_process
from tests.support.simulated_batches import ROLLED_BACK


def test_a_skip_of_blocked_work_is_shown_and_can_be_undone(create_simulation):
    simulation = create_simulation(build_process("a"), build_process("b", after=["a"]))
    simulation.run_batch(outcomes={"a": ROLLED_BACK})
    skip_process(simulation.store, BatchSelector(), "b", reason="no feed", by="Dana")

    state = build_batch_report(simulation.project, simulation.store, 1).processes[1]

    assert (state.status, state.display_status) == ("Blocked", "To be skipped")
    assert state.skip_message == "Skipped by Dana: no feed"
    assert (state.can_rewind, state.can_skip) == (True, False)
