"""Retention of selections that no full batch has followed."""

from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.model.errors import PreconditionError
from orchestrator.operations.batches.obsolete_selections import supersede_obsolete_selections
from orchestrator.operations.reports.graph import describe_graph
from orchestrator.store import retention, tables
from tests.support.process_xml import build_command, build_process
from tests.support.simulated_batches import DONE, ROLLED_BACK

PROCESSES = (
    build_process("extract", build_command("echo extract"), writes=["staged"]),
    build_process("load", build_command("echo load"), reads=["staged"], writes=["mart"]),
    build_process("other", build_command("echo other")),
)


def run_selections(simulation, *selectors, **outcomes):
    for selector in selectors:
        simulation.run_batch(selector, outcomes=outcomes, abandon=False)


def purge_batches(simulation, before=None):
    """Purge the history, and return the ids of the remaining batches."""
    before = before or datetime.now(UTC) + timedelta(days=1)
    with simulation.store.connect() as connection:
        obsolete_ids = supersede_obsolete_selections(connection, before)
        list(retention.purge_history(connection, before, obsolete_ids))
    return sorted(batch_id for (batch_id,) in simulation.read_rows(tables.batch, "BatchId"))


def test_only_the_last_success_of_each_process_and_the_latest_batch_remain(create_simulation):
    simulation = create_simulation(*PROCESSES)
    run_selections(simulation, "state:stale+", "extract+", "other", "load", "extract", "load")
    run_selections(simulation, "state:failed", "state:failed")

    assert len(purge_batches(simulation, datetime.now(UTC) - timedelta(days=1))) == 8
    assert purge_batches(simulation) == [3, 5, 6, 8]
    assert describe_graph(simulation.project, simulation.store, None, ["state:stale"], ()) == []


def test_the_selections_after_a_restartable_batch_remain(create_simulation):
    simulation = create_simulation(*PROCESSES)
    run_selections(simulation, "other")
    run_selections(simulation, "extract+", load=ROLLED_BACK)
    run_selections(simulation, "other", "other", "load")
    assert purge_batches(simulation) == [2, 3, 4, 5]

    run_selections(simulation, "extract+")

    assert purge_batches(simulation) == [4, 6]


def test_a_purge_changes_no_watermark_check(create_simulation):
    simulation = create_simulation(*PROCESSES)
    run_selections(simulation, "extract", extract=DONE | {"Watermark": "1"})
    run_selections(simulation, "load", "load")
    assert purge_batches(simulation) == [1, 2, 3]

    run_selections(simulation, "extract", extract=DONE | {"Watermark": "2"})
    run_selections(simulation, "other")

    assert purge_batches(simulation) == [3, 4, 5]
    with pytest.raises(PreconditionError, match="Batch 4 moved the watermark"):
        run_selections(simulation, "extract")
