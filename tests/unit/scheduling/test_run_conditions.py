"""When a process with `runOn` starts."""

import random

import pytest

from orchestrator.graph.dag import Graph
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import RunCondition
from orchestrator.model.status import ProcessStatus
from orchestrator.scheduling.batch_state import BatchState
from tests.support.graphs import build_definition

NOT_READY, READY, RESERVED, RUNNING, DONE, ERRORED, BLOCKED, STOPPED = ProcessStatus
SUCCESS, FAILURE, COMPLETION = RunCondition


def build_state(graph, statuses=None):
    return BatchState(graph, [1] * len(graph), statuses or [NOT_READY] * len(graph))


def test_a_conditional_process_without_predecessors_follows_all_the_others():
    definitions = [
        build_definition("close", writes="c", run_on=COMPLETION),
        build_definition("alert", run_on=FAILURE),
        build_definition("load"),
        build_definition("archive", reads="c"),
    ]
    graph = Graph(definitions, DatabaseScopes())
    assert list(map(graph.get_predecessors, range(4))) == [[2], [2], [], [0]]


@pytest.mark.parametrize("seed", range(200))
def test_a_random_batch_runs_each_process_exactly_when_its_condition_holds(seed):
    generator = random.Random(seed)
    definitions = [
        build_definition(
            f"p{index}",
            after=tuple(f"p{n}" for n in range(index) if generator.random() < 0.3),
            run_on=generator.choice([SUCCESS, SUCCESS, SUCCESS, FAILURE, COMPLETION]),
        )
        for index in range(8)
    ]
    graph = Graph(definitions, DatabaseScopes())
    state, started, failed = build_state(graph), set(), set()
    while not state.is_finished:
        while (job := state.reserve_job()) is not None:
            ancestor_statuses = {state.statuses[p] for p in graph.get_ancestors([job])}
            assert ancestor_statuses <= {DONE, ERRORED, BLOCKED}
            assert job not in started
            started.add(job)
        job = generator.choice(sorted(state.in_flight))
        if generator.random() < 0.25:
            failed.add(job)
        state.mark_ended(job, ERRORED if job in failed else DONE)
        if generator.random() < 0.3:
            # A new leader derives the same state from the statuses.
            statuses, state = state.statuses, build_state(graph, state.statuses)
            assert state.statuses == statuses
    for process, definition in enumerate(definitions):
        has_failure = not failed.isdisjoint(graph.get_ancestors([process]))
        expected = {SUCCESS: not has_failure, FAILURE: has_failure, COMPLETION: True}
        assert (process in started) == expected[definition.run_on]
    assert state.is_complete == (not failed)


@pytest.mark.parametrize("seed", range(100))
def test_a_done_step_of_a_reordered_sequence_still_orders_its_neighbors(seed):
    generator = random.Random(seed)
    definitions = [
        build_definition(
            f"p{index}",
            writes=generator.sample("abcd", 2),
            sequence="nightly",
            run_on=generator.choice([*[SUCCESS] * 5, COMPLETION]),
        )
        for index in range(8)
    ]
    graph = Graph(definitions, DatabaseScopes())
    state = build_state(graph, [generator.choice([NOT_READY, DONE]) for _ in definitions])
    while not state.is_finished:
        while (job := state.reserve_job()) is not None:
            expected = {DONE, ERRORED, BLOCKED} if job in graph.conditional_processes else {DONE}
            assert {state.statuses[p] for p in graph.get_ancestors([job])} <= expected
        job = generator.choice(sorted(state.in_flight))
        state.mark_ended(job, generator.choice([DONE, DONE, DONE, ERRORED]))
        assert build_state(graph, state.statuses).statuses == state.statuses
    assert NOT_READY not in state.statuses
