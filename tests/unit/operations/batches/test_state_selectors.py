"""The selectors `tag:` and `state:`, and exclusions, from a request to a restart."""

import sqlite3
from contextlib import closing
from datetime import date

import pytest

from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.operations.batches.backfill import run_backfill
from orchestrator.operations.batches.follow_ons import start_follow_on
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.batches.restart import restart_batch
from orchestrator.operations.lookup import BatchSelector
from orchestrator.operations.reports.capacity_plan import build_capacity_plan
from orchestrator.operations.reports.graph import describe_graph
from orchestrator.operations.reports.wait_reasons import explain_process_wait
from orchestrator.store import batches, follow_ons, tables
from tests.support.process_xml import build_command, build_process, build_sql
from tests.support.simulated_batches import DONE, ROLLED_BACK


def build_step(name, **options):
    return build_process(name, build_command(f"echo '{name}'"), **options)


CHAIN = (
    build_step("load", writes=["raw"], tags="Raw, hourly"),
    build_step("build", reads=["raw"], writes=["mart"], tags="hourly"),
    build_step("export", reads=["mart"], writes=["extract"]),
)


def list_selected_names(simulation, *selection, exclusion=()):
    nodes = describe_graph(simulation.project, simulation.store, None, selection, exclusion)
    return [node.name for node in nodes]


def test_tags_and_exclusions_select_and_a_process_name_takes_precedence(create_simulation):
    simulation = create_simulation(*CHAIN, build_step("tag:hourly"), build_step("state:stale"))

    assert list_selected_names(simulation, "tag:raw+", exclusion=["build"]) == ["load", "export"]
    assert list_selected_names(simulation, "tag:hour*") == ["load", "build"]
    assert list_selected_names(simulation, "tag:hourly", "state:stale+") == [
        "tag:hourly",
        "state:stale",
    ]
    for selection, exclusion, message in (
        (["tag:rew"], [], "tag:Raw"),
        (["state:new"], [], "state:failed, state:modified"),
        ([], ["lod"], "'lod' matches nothing"),
        (["load"], ["tag:raw"], "No process is left"),
    ):
        with pytest.raises(InvalidInputError, match=message):
            simulation.start_batch(*selection, exclusion=exclusion)


def test_state_selectors_follow_the_history_and_may_match_nothing(create_simulation):
    simulation = create_simulation(*CHAIN)
    simulation.run_batch()
    simulation.run_batch(outcomes={"build": ROLLED_BACK})

    assert list_selected_names(simulation, "state:failed") == ["build"]
    assert list_selected_names(simulation, exclusion=["state:failed+"]) == ["load"]
    assert simulation.run_batch("state:stale+") == ["build", "export"]
    assert simulation.run_batch("state:stale+", "+state:failed") == []
    assert simulation.read_rows(tables.batch, "Status")[-1] == ("Done",)
    request = BatchRequest(selection=["state:failed"])
    assert build_capacity_plan(simulation.project, simulation.store, request).critical_path == []


def simulate_failed_target(create_simulation):
    """Return a simulation in which `each` has failed on the target `one`, and that process."""
    settings = """
        [target_groups.tenants]
        include = [{ connection = "one" }, { connection = "db" }]
        [connections.one]
        url = "sqlite:///one.db"
    """
    step = build_process("each", build_sql("SELECT 1"), targetGroup="tenants", infer="false")
    simulation = create_simulation(step, settings=settings)
    simulation.run_batch(outcomes={"each on one": ROLLED_BACK})
    return simulation, step


def test_a_process_has_failed_while_a_current_target_has(create_simulation):
    simulation, step = simulate_failed_target(create_simulation)
    assert list_selected_names(simulation, "state:failed") == ["each"]

    path = simulation.root / "orchestrator.toml"
    path.write_text(path.read_text().replace('{ connection = "one" }, ', ""))
    simulation.configure(step)

    assert list_selected_names(simulation, "state:failed") == []


def test_the_failure_of_a_target_is_found_behind_later_outcomes_of_another(create_simulation):
    simulation, _ = simulate_failed_target(create_simulation)
    for _ in range(4):
        simulation.run_batch(outcomes={"each on one": {"EndStatus": "Skipped"}})
    assert list_selected_names(simulation, "state:failed") == ["each"]

    simulation.run_batch()

    assert list_selected_names(simulation, "state:failed") == []


@pytest.mark.parametrize("selector", ["state:stale", "state:modified", "state:failed"])
def test_a_state_selector_does_not_repeat_work_with_an_unknown_outcome(create_simulation, selector):
    simulation = create_simulation(CHAIN[0])
    simulation.run_batch(outcomes={"load": ROLLED_BACK})
    simulation.run_batch(selector, outcomes={"load": {"EndStatus": "Errored", "Effect": "Unknown"}})

    with pytest.raises(PreconditionError, match="load may have committed rows"):
        simulation.start_batch(selector, abandon=False)


def test_a_follow_on_batch_keeps_the_exclusions_of_its_parent(create_simulation):
    simulation = create_simulation(*CHAIN)
    parent = simulation.start_batch(exclusion=["export"])
    simulation.finish_batch(parent, {"build": DONE | {"FollowOn": "true"}})
    with simulation.store.write_transaction() as (connection, _):
        follow_ons.collect_requests(connection, parent)
        (request,) = follow_ons.list_pending_requests(connection)

    start_follow_on(simulation.project, simulation.store, request)

    with simulation.store.connect() as connection:
        (follow_on_batch,) = batches.list_running_batches(connection)
    assert simulation.finish_batch(follow_on_batch) == ["load", "build"]


def test_why_uses_the_last_batch_that_selected_the_process(create_simulation):
    simulation = create_simulation(*CHAIN)
    simulation.run_batch(outcomes={"build": ROLLED_BACK})
    for _ in range(2):
        simulation.run_batch("state:failed", abandon=False)

    explanations = (
        explain_process_wait(simulation.project, simulation.store, BatchSelector(), name)
        for name in ("load", "build", "export")
    )

    actual = [(explanation.batch_id, explanation.status) for explanation in explanations]
    assert actual == [(1, "Done"), (2, "Done"), (1, "Blocked")]


def test_a_request_with_only_an_exclusion_is_a_selection(create_simulation):
    simulation = create_simulation(*CHAIN)
    simulation.run_batch(outcomes={"export": ROLLED_BACK})

    assert simulation.run_batch(exclusion=["export"], abandon=False) == ["load", "build"]

    rows = simulation.read_rows(tables.batch, "IsPartial", "SupersededByBatchId")
    assert rows == [(False, None), (True, None)]


def test_a_restart_keeps_the_processes_that_a_state_selector_matched(create_simulation):
    simulation = create_simulation(*CHAIN)
    simulation.run_batch("state:stale", exclusion=["export"], outcomes={"build": ROLLED_BACK})

    result = restart_batch(simulation.project, simulation.store, BatchSelector())

    assert simulation.finish_batch(result.batch) == ["build"]


def test_every_day_of_a_backfill_runs_what_its_first_day_matched(create_simulation):
    simulation = create_simulation(*CHAIN)
    request = BatchRequest(selection=["state:stale"], exclusion=["export"])

    days = run_backfill(
        simulation.project, simulation.store, request, date(2026, 1, 1), date(2026, 1, 2)
    )

    assert [simulation.finish_batch(day.batch_to_follow) for day in days] == [["load", "build"]] * 2


def test_a_state_selector_adds_the_producers_of_a_work_table(tmp_path, create_simulation):
    with closing(sqlite3.connect(tmp_path / "w.db")) as database:
        database.executescript("CREATE TABLE work (n); CREATE TABLE a (n); CREATE TABLE b (n)")
    steps = (
        build_process(f"fill {name}", build_sql(f"DELETE FROM work; INSERT INTO work VALUES ({n})"))
        + build_process(f"use {name}", build_sql(f"INSERT INTO {name} SELECT n FROM work"))
        for n, name in enumerate("ab")
    )
    simulation = create_simulation(f'<Sequence name="nightly">{"".join(steps)}</Sequence>')
    simulation.run_batch()
    simulation.run_batch("* b")
    assert list_selected_names(simulation, "state:stale") == []
    simulation.run_batch(outcomes={"use a": ROLLED_BACK})

    assert list_selected_names(simulation, "state:failed") == ["fill a", "use a"]
    with pytest.raises(InvalidInputError, match="Select fill a too"):
        simulation.start_batch(exclusion=["fill a"])
