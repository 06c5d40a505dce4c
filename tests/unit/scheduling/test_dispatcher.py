"""Tests concurrent batches that share pools, queues, targets and resources."""

from collections import Counter
from itertools import combinations, permutations

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.graph.dag import Graph
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.status import IN_FLIGHT_STATUSES, ProcessStatus
from orchestrator.scheduling.batch_state import BatchState
from orchestrator.scheduling.capacity import UNLIMITED, CeleryCapacity
from orchestrator.scheduling.dispatcher import Dispatcher
from orchestrator.scheduling.locks import JobReference
from tests.support.graphs import build_definition

NOT_READY, READY, RESERVED, RUNNING, DONE, ERRORED, BLOCKED, STOPPED = ProcessStatus
POOLS = {"a": 1, "b": 1, "c": 2}


class DispatcherHarness:
    """Drives a `Dispatcher` for `batches`, and identifies each job by its process name."""

    def __init__(self, *batches, capacity=UNLIMITED):
        self.capacity = capacity
        states = {
            number: BatchState(
                Graph(batch, DatabaseScopes()), [1] * len(batch), [NOT_READY] * len(batch)
            )
            for number, batch in enumerate(batches, 1)
        }
        self.dispatcher = Dispatcher(states, POOLS)
        self.running = {}

    def start_ready_jobs(self):
        """Reserve every job that can start, and return their process names in start order."""
        started = []
        while job := self.dispatcher.reserve_job(0, self.capacity):
            started.append(
                self.dispatcher.states[job.batch_id].graph.definitions[job.job_index].name
            )
            self.running[started[-1]] = job
        return started

    def end_job(self, name):
        job = self.running.pop(name)
        self.dispatcher.states[job.batch_id].mark_ended(job.job_index, DONE)
        return self.start_ready_jobs()


def build_pool_users(pool, count=20, **fields):
    return [build_definition(f"{pool}{n}", pools=(pool,), **fields) for n in range(count)]


def test_a_process_that_needs_two_pools_is_not_starved_by_single_pool_processes():
    both = build_definition("both", reads=["t"], pools=("a", "b"), priority=1)
    harness = DispatcherHarness(
        [
            build_definition("first", writes=["t"]),
            both,
            *build_pool_users("a"),
            *build_pool_users("b"),
        ]
    )
    assert harness.start_ready_jobs() == ["first", "a0", "b0"]
    assert harness.end_job("first") == []

    assert harness.end_job("a0") == ["a1"]
    assert harness.end_job("b0") == []
    assert harness.end_job("a1") == ["both"]
    assert harness.end_job("both") == ["a2", "b1"]


def test_a_pool_that_stays_full_does_not_keep_another_pool_idle():
    for pools in (("a", "b"), ("b", "a")):
        both = build_definition("both", reads=["t"], pools=pools, priority=1)
        harness = DispatcherHarness(
            [
                build_definition("first", writes=["t"]),
                both,
                *build_pool_users("a", 1),
                *build_pool_users("b"),
            ]
        )
        harness.start_ready_jobs()
        harness.end_job("first")

        for n in range(19):
            assert harness.end_job(f"b{n}") == [f"b{n + 1}"]


def test_jobs_that_share_a_pool_start_in_start_order():
    chain = [
        build_definition(f"p{n}", [f"t{n - 1}"], [f"t{n}"], pools=("a",), priority=1)
        for n in range(4)
    ]
    harness = DispatcherHarness([*build_pool_users("a", 1), *chain])

    order = harness.start_ready_jobs()
    while harness.running:
        order += harness.end_job(order[-1])

    assert order == ["p0", "p1", "p2", "p3", "a0"]


def test_batches_alternate_on_a_pool_regardless_of_their_job_counts():
    busy = [build_definition(f"long{n}") for n in range(3)]
    harness = DispatcherHarness(
        build_pool_users("a"),
        [*busy, build_definition("x", pools=("a",)), build_definition("y", pools=("a",))],
    )
    harness.start_ready_jobs()

    order = ["a0"]
    for _ in range(5):
        order += harness.end_job(order[-1])

    assert {"x", "y"} < set(order)


def test_a_writer_is_not_starved_by_another_batchs_overlapping_readers():
    readers = [build_definition(f"r{n}", reads=["t"], pools=("c",)) for n in range(20)]
    harness = DispatcherHarness(readers, [build_definition("w", writes=["t"])])
    harness.running["r0"] = harness.dispatcher.reserve_job(0)
    assert harness.start_ready_jobs() == ["r1"]

    started = [
        name for n in range(3) if f"r{n}" in harness.running for name in harness.end_job(f"r{n}")
    ]

    assert "w" in started


def test_exclusion_covers_views_and_short_names():
    view = build_definition("db.dbo.v", reads=["db.dbo.t"], kind="Object", is_resource=True)
    for first, other in (
        ([build_definition("w", writes=["db.dbo.t"])], [build_definition("r", reads=["t"])]),
        (
            [build_definition("w", writes=["db.dbo.t"]), view],
            [build_definition("r", reads=["db.dbo.v"])],
        ),
    ):
        harness = DispatcherHarness(first, other)
        assert harness.start_ready_jobs() == ["w"]
        assert "r" in harness.end_job("w") + (harness.end_job("db.dbo.v") if view in first else [])


def test_a_queue_without_workers_holds_neither_a_handler_nor_a_pool():
    capacity = CeleryCapacity({frozenset({"default"}): 2})
    unserved = build_pool_users("a", 3, queue="gpu", priority=1)
    harness = DispatcherHarness(
        [*unserved, build_definition("x", pools=("a",)), build_definition("y")], capacity=capacity
    )

    assert harness.start_ready_jobs() == ["x", "y"]


@given(
    st.dictionaries(
        st.frozensets(st.sampled_from("abc"), min_size=1), st.integers(0, 2), max_size=3
    ),
    st.lists(st.sampled_from("abc"), max_size=6),
)
def test_capacity_has_a_free_slot_exactly_when_the_work_can_be_matched_to_slots(workers, queues):
    slots = [served for served, count in workers.items() for _ in range(count)]
    capacity, taken = CeleryCapacity(workers), []
    for queue in queues:
        work = [*taken, queue]
        fits = any(
            all(first in served for first, served in zip(work, chosen, strict=True))
            for chosen in permutations(slots, len(work))
        )
        assert capacity.has_free_slot(queue) == capacity.acquire_slot(queue) == fits
        taken += [queue] * fits


@st.composite
def draw_batches(draw):
    def draw_subset(names):
        return sorted(draw(st.sets(st.sampled_from(names), max_size=2)))

    definitions = []
    for _ in range(draw(st.integers(1, 3))):
        count = draw(st.integers(1, 6))
        definitions.append(
            [
                build_definition(
                    f"p{n}",
                    # The first half may write, and the second half read, so there is no cycle.
                    **{"shares" if n < count / 2 else "reads": draw_subset("xyz")},
                    pools=tuple(draw_subset(list(POOLS))),
                    target_group=draw(st.sampled_from([None, None, "g"])),
                    max_parallelism=draw(st.integers(0, 2)),
                )
                for n in range(count)
            ]
        )
    return definitions


@settings(max_examples=400)
@given(draw_batches(), st.randoms(use_true_random=False))
def test_limits_always_hold_and_every_batch_completes(definitions, random):
    graphs = {
        batch: Graph(batch_definitions, DatabaseScopes())
        for batch, batch_definitions in enumerate(definitions, 1)
    }
    states = {b: BatchState(g, [1] * len(g), [NOT_READY] * len(g)) for b, g in graphs.items()}
    dispatcher, successes, remaining_fault_count = Dispatcher(states, POOLS), Counter(), 4
    while not all(state.is_complete for state in states.values()):
        cap = random.randint(1, 4)
        while dispatcher.in_flight_count < cap and dispatcher.reserve_job(0):
            pass
        _check_limits(states)
        running = [
            JobReference(b, job) for b, state in states.items() for job in sorted(state.in_flight)
        ]
        if not running:
            assert all(state.is_finished for state in states.values()), "deadlock"
            for state in states.values():
                state.reset_jobs(
                    [j for j, s in enumerate(state.statuses) if s in (ERRORED, STOPPED)]
                )
            continue
        batch, job = random.choice(running)
        state = states[batch]
        fault = (
            random.choice(["fail", "retry", "rebuild", "stop", *[None] * 8])
            if remaining_fault_count
            else None
        )
        remaining_fault_count -= fault is not None
        if fault == "rebuild":
            owners = state.process_by_job[len(state.graph) :]
            states[batch] = BatchState(
                state.graph, [1] * len(state.graph), state.statuses, target_processes=owners
            )
            dispatcher = Dispatcher(states, POOLS)
        elif fault == "stop":
            state.stop_jobs()
            for open_job in sorted(state.in_flight):
                state.withdraw_job(open_job)
            assert state.is_finished
        elif fault == "retry":
            state.schedule_retry(job, 0)
        elif fault == "fail":
            state.mark_ended(job, ERRORED)
        elif job < len(state.graph) and state.graph.definitions[job].target_group:
            state.add_targets(job, random.randint(1, 3))
        else:
            state.mark_ended(job, DONE)
            successes[batch, job] += 1

    assert successes == {
        (batch, job): 1
        for batch, state in states.items()
        for job in range(len(state.statuses))
        if job not in state.targets
    }


def _check_limits(states):
    pools, started = Counter(), []
    for batch, state in states.items():
        for process, definition in enumerate(state.graph.definitions):
            jobs = state.targets.get(process, [] if definition.target_group else [process])
            in_flight_count = len(state.in_flight.intersection(jobs))
            pools.update(dict.fromkeys(definition.pools, in_flight_count))
            assert in_flight_count <= (definition.max_parallelism or in_flight_count)
            if state.statuses[process] in IN_FLIGHT_STATUSES:
                started.append(
                    (batch, {o.name for o in definition.outputs}, set(definition.inputs))
                )
                assert all(
                    state.statuses[other] is DONE for other in state.graph.get_predecessors(process)
                )
            else:
                assert not in_flight_count
            if state.statuses[process] is DONE:
                assert all(state.statuses[job] is DONE for job in jobs)
    assert all(pools[name] <= size for name, size in POOLS.items())
    for (_, writes, reads), (_, other_writes, other_reads) in combinations(started, 2):
        assert not (writes & (other_writes | other_reads) or reads & other_writes)
