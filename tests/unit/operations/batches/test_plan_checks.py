"""An action passes its plan to the caller's check, which can prevent the action."""

import pytest
from sqlalchemy import select, update

from orchestrator.operations.batches.control import rewind_process, skip_process
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.batches.stop import request_stop
from orchestrator.operations.batches.submit import start_batch
from orchestrator.operations.lookup import BatchSelector
from orchestrator.store import tables
from tests.support.process_xml import build_process
from tests.support.simulated_batches import ROLLED_BACK


class PlanRejectedError(Exception):
    """Its only argument is the plan."""


def reject_plan(plan):
    raise PlanRejectedError(plan)


@pytest.fixture
def simulation(create_simulation):
    """A project whose batch has failed at `b`, in the chain a, b, c."""
    simulation = create_simulation(
        build_process("a"), build_process("b", after=["a"]), build_process("c", after=["b"])
    )
    simulation.run_batch(outcomes={"b": ROLLED_BACK})
    return simulation


def get_rejected_plan(store, action, *arguments, **options):
    """Return the plan that `action` passed to `reject_plan`, and assert that no batch changed."""

    def read_rows():
        with store.connect() as connection:
            batch_tables = tables.batch, tables.batch_process, tables.event
            return [connection.execute(select(table)).all() for table in batch_tables]

    initial_rows = read_rows()
    with pytest.raises(PlanRejectedError) as raised:
        action(*arguments, **options)
    assert read_rows() == initial_rows
    return raised.value.args[0]


def test_a_rejected_rewind_changes_nothing(simulation):
    arguments = simulation.project, simulation.store, BatchSelector(), "a"

    plan = get_rejected_plan(simulation.store, rewind_process, *arguments, check_result=reject_plan)

    assert plan.processes == ["a", "b", "c"]


def test_a_rejected_skip_changes_nothing(simulation):
    arguments = simulation.store, BatchSelector(), "b"

    plan = get_rejected_plan(simulation.store, skip_process, *arguments, check_result=reject_plan)

    assert (plan.processes, plan.unblocked) == (["b"], ["c"])


def test_a_rejected_stop_changes_nothing(simulation):
    batch, store = simulation.start_batch(), simulation.store

    plan = get_rejected_plan(store, request_stop, store, BatchSelector(), check_batch=reject_plan)

    assert plan == batch


def test_a_rejected_submission_changes_nothing(simulation):
    arguments = simulation.project, simulation.store, BatchRequest(selection=["+b"], abandon=True)

    jobs = get_rejected_plan(simulation.store, start_batch, *arguments, check_jobs=reject_plan)

    assert [job.name for job in jobs] == ["a", "b"]


def test_a_rejected_submission_does_not_stop_an_abandoned_batch(simulation):
    simulation.start_batch("a")
    with simulation.store.connect() as connection:
        connection.execute(update(tables.lease).values(LeaseSeconds=0))
    arguments = simulation.project, simulation.store, BatchRequest(abandon=True)

    jobs = get_rejected_plan(simulation.store, start_batch, *arguments, check_jobs=reject_plan)

    assert [job.name for job in jobs] == ["a", "b", "c"]
