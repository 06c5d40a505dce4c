"""Compares the state machine with a slow, simple reference model, on random graphs."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from orchestrator.graph.dag import Graph
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.status import IN_FLIGHT_STATUSES, ProcessStatus
from orchestrator.scheduling.batch_state import BatchState, IllegalTransitionError
from tests.support.graphs import (
    build_definition,
    compute_reference_predecessors,
    compute_transitive_closure,
    draw_valid_definitions,
)

NOT_READY, READY, RESERVED, RUNNING, DONE, ERRORED, BLOCKED, STOPPED = ProcessStatus


class BatchStateModel(RuleBasedStateMachine):
    @initialize(definitions=draw_valid_definitions(), data=st.data())
    def create_state(self, definitions, data):
        self.definitions = definitions
        self.processes = range(len(definitions))
        self.predecessors = compute_reference_predecessors(definitions)
        self.ancestors = compute_transitive_closure(self.predecessors)
        self.seconds = [data.draw(st.integers(0, 3)) for _ in self.processes]
        self.skipped_jobs = data.draw(st.sets(st.sampled_from(self.processes), max_size=2))
        self.graph = Graph(definitions, DatabaseScopes())
        self.weights = self.graph.compute_branch_weights(self.seconds)
        #: What a store would hold: only the changes that the state has reported.
        self.stored = [NOT_READY for _ in self.processes]
        self.succeeded = set()
        self.is_stopping = False
        self.now, self.not_before = 0, {}
        self.rebuild_state()

    def list_processes_with_status(self, *statuses):
        return [p for p in self.processes if self.state.statuses[p] in statuses]

    def get_shared_outputs(self, process):
        return {output.name for output in self.definitions[process].outputs if output.shared}

    def reset_processes(self, processes):
        self.not_before = {p: due for p, due in self.not_before.items() if p not in processes}
        self.state.reset_jobs(processes)

    @rule()
    def rebuild_state(self):
        self.state = BatchState(
            self.graph, self.seconds, self.stored, self.skipped_jobs, self.not_before
        )
        if self.is_stopping:
            self.state.stop_jobs()

    @rule(handler_count=st.integers(1, 3))
    def reserve_jobs(self, handler_count):
        for _ in range(handler_count):
            taken = {
                name
                for p in self.list_processes_with_status(*IN_FLIGHT_STATUSES)
                for name in self.get_shared_outputs(p)
            }
            best = min(
                (
                    p
                    for p in self.list_processes_with_status(READY)
                    if not self.get_shared_outputs(p) & taken
                    and self.not_before.get(p, 0) <= self.now
                ),
                key=lambda p: (self.definitions[p].priority, -self.weights[p], -self.seconds[p], p),
                default=None,
            )
            assert self.state.reserve_job(self.now) == best
            assert best not in self.succeeded | self.skipped_jobs

    @precondition(lambda self: self.state.in_flight)
    @rule(data=st.data(), times=st.integers(1, 2))
    def report_claim(self, data, times):
        process = data.draw(st.sampled_from(self.list_processes_with_status(*IN_FLIGHT_STATUSES)))
        for _ in range(times):
            self.state.mark_started(process)

    @precondition(lambda self: self.state.counts[RESERVED])
    @rule(data=st.data())
    def withdraw_job(self, data):
        self.state.withdraw_job(
            data.draw(st.sampled_from(self.list_processes_with_status(RESERVED)))
        )

    @precondition(lambda self: self.state.in_flight)
    @rule(data=st.data(), status=st.sampled_from([DONE, DONE, DONE, ERRORED, STOPPED]))
    def end_job(self, data, status):
        process = data.draw(st.sampled_from(self.list_processes_with_status(*IN_FLIGHT_STATUSES)))
        self.state.mark_ended(process, status)
        if status is DONE:
            self.succeeded.add(process)
        before = list(self.state.statuses)
        with pytest.raises(IllegalTransitionError):
            self.state.mark_ended(process, DONE)
        assert self.state.statuses == before

    @precondition(lambda self: self.state.counts[RUNNING])
    @rule(data=st.data(), delay=st.integers(0, 2))
    def retry_job(self, data, delay):
        process = data.draw(st.sampled_from(self.list_processes_with_status(RUNNING)))
        self.not_before[process] = self.now + delay
        self.state.schedule_retry(process, self.now + delay)

    @rule()
    def advance_time(self):
        self.now += 1

    @precondition(lambda self: len(self.succeeded) % 3 == 1)
    @rule()
    def stop_batch(self):
        self.is_stopping = True
        self.state.stop_jobs()

    @rule()
    def restart_batch(self):
        self.is_stopping = False
        self.reset_processes(self.list_processes_with_status(ERRORED, STOPPED))

    @precondition(lambda self: not self.is_stopping and self.succeeded)
    @rule(data=st.data())
    def rewind_process(self, data):
        first = data.draw(st.sampled_from(self.processes))
        affected = {p for p in self.processes if p == first or first in self.ancestors[p]}
        if affected.isdisjoint(self.list_processes_with_status(*IN_FLIGHT_STATUSES)):
            self.succeeded -= affected
            self.reset_processes(affected)

    @invariant()
    def check_reported_changes(self):
        changed, skipped_jobs = self.state.pop_changes()
        for process in changed:
            self.stored[process] = self.state.statuses[process]
        assert self.stored == self.state.statuses
        assert set(skipped_jobs) <= self.skipped_jobs & set(changed)

    @invariant()
    def check_derived_statuses(self):
        statuses = self.state.statuses
        for process, status in enumerate(statuses):
            before = {statuses[other] for other in self.predecessors[process]}
            if status in (READY, RESERVED, RUNNING, DONE, ERRORED):
                assert before <= {DONE}
            elif status is NOT_READY:
                assert before - {DONE}
                assert not before & {ERRORED, STOPPED, BLOCKED}
            elif status is BLOCKED:
                assert before & {ERRORED, STOPPED, BLOCKED}
        assert set(self.list_processes_with_status(DONE)) - self.skipped_jobs == self.succeeded

    @invariant()
    def check_finished_batch(self):
        assert self.state.in_flight == set(self.list_processes_with_status(*IN_FLIGHT_STATUSES))
        if self.state.is_finished or self.is_stopping:
            assert not self.list_processes_with_status(NOT_READY, READY)

    def teardown(self):
        """Assert that, from any state, a restart without failures completes the batch."""
        if not hasattr(self, "state"):
            return
        self.restart_batch()
        self.now += 2
        while not self.state.is_finished:
            self.reserve_jobs(1)
            assert self.state.in_flight
            self.state.mark_ended(self.list_processes_with_status(*IN_FLIGHT_STATUSES)[0], DONE)
        assert self.state.is_complete


TestBatchState = BatchStateModel.TestCase
TestBatchState.settings = settings(max_examples=150, stateful_step_count=40)


def test_a_long_chain_is_blocked_or_skipped_without_recursion():
    count = 5000
    graph = Graph(
        [build_definition(f"p{i}", [f"t{i - 1}"], [f"t{i}"]) for i in range(count)],
        DatabaseScopes(),
    )
    state = BatchState(graph, [1] * count, [NOT_READY] * count, skipped_jobs=range(1, count))

    state.mark_ended(state.reserve_job(), ERRORED)
    assert state.counts[BLOCKED] == count - 1

    state.reset_jobs([0])
    state.mark_ended(state.reserve_job(), DONE)
    assert state.is_complete
