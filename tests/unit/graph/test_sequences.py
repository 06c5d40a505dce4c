"""The order of the processes in a <Sequence>."""

from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.graph.dag import Graph
from orchestrator.graph.dependency_reasons import explain_dependencies
from orchestrator.graph.validation import validate_graph
from orchestrator.graph.work_tables import list_work_table_uses
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import Definition, InferredResources, RunCondition
from tests.support.graphs import build_definition, compute_transitive_closure, get_predecessor_names


def build_step(name, reads=(), writes=(), shares=(), **fields):
    return build_definition(name, reads, writes, shares, sequence="nightly", **fields)


def build_sql_step(name, **inferred):
    resources = InferredResources(**inferred)
    return Definition(name, "Sql", name, sequence="nightly", infer=True, inferred=resources)


def build_graph(*definitions, **scopes):
    return Graph(definitions, DatabaseScopes(**scopes))


def test_a_step_waits_only_for_the_steps_that_it_conflicts_with():
    assert get_predecessor_names(
        [
            build_step("snapshot", "t", "s"),
            build_step("reload", writes="t"),
            build_step("other", writes="u"),
            build_step("adjust", writes="t"),
            build_step("report", "tu", "r"),
        ]
    ) == {
        "snapshot": [],
        "reload": ["snapshot"],
        "other": [],
        "adjust": ["reload"],
        "report": ["other", "adjust"],
    }


@pytest.mark.parametrize(
    ("barrier", "expected"),
    [
        (build_step("x", reads="a"), "writes no resource"),
        (build_step("x", writes=["log"]), "writes no resource"),
        (build_sql_step("x", writes=("w",), unresolved_statements=("EXEC (@s)",)), "analyzed"),
        (build_sql_step("x", writes=("w",), is_complete=False), "catalog"),
        (build_step("x", kind="Procedure", infer=True), "catalog"),
        (build_step("x", writes="w", run_on=RunCondition.COMPLETION), 'runOn="completion"'),
        (build_step("x", writes="w", is_barrier=True), 'barrier="true"'),
    ],
)
def test_a_barrier_separates_the_earlier_steps_from_the_later(barrier, expected):
    steps = [build_step(name, writes=name) for name in "abcd"]
    graph = build_graph(*steps[:2], barrier, *steps[2:], ignored=("log",))
    assert list(map(graph.get_predecessors, range(5))) == [[], [], [0, 1], [2], [2]]
    assert expected in graph.sequences.barrier_reasons[2]
    assert validate_graph(graph) == []


def test_a_foreign_key_orders_the_writers_of_both_tables():
    parent = build_sql_step("parent", writes=("p",), referencing_tables=("c", "d"))
    children = [build_sql_step(name, writes=(name,)) for name in "cd"]
    assert get_predecessor_names([parent, *children]) == {
        "parent": [],
        "c": ["parent"],
        "d": ["parent"],
    }
    assert get_predecessor_names([*children, parent])["parent"] == ["c", "d"]


def test_the_usual_rules_order_a_sequence_with_other_processes():
    assert get_predecessor_names(
        [
            build_definition("export", reads="t"),
            build_step("load", "r", "t"),
            build_step("adjust", writes="t"),
            build_definition("extract", writes="r"),
        ]
    ) == {"export": ["load", "adjust"], "load": ["extract"], "adjust": ["load"], "extract": []}


def test_a_cycle_through_another_process_is_explained():
    graph = build_graph(
        build_step("a", "xt", "a"), build_step("b", writes="ty"), build_definition("c", "y", "x")
    )
    (diagnostic,) = validate_graph(graph)
    assert "b follows a, which reads t before b changes it" in diagnostic.message


def test_each_dependency_has_a_reason():
    graph = build_graph(build_step("a", "t", "a"), build_step("b", writes="t"), build_step("c"))
    assert explain_dependencies(graph, 1) == {0: ("t", "reads t before b changes it")}
    assert explain_dependencies(graph, 2)[0] == (
        None,
        "precedes the barrier c (it writes no resource)",
    )


def test_a_reused_work_table_names_the_producers_of_each_use():
    fill = {"writes": ("w",), "clears": ("w",)}
    graph = build_graph(
        build_sql_step("fill", **fill),
        build_sql_step("add", writes=("w",)),
        build_sql_step("use", reads=("w",), writes=("a",)),
        build_sql_step("refill", **fill),
        build_sql_step("reuse", reads=("w", "a"), writes=("b",)),
    )
    uses = [[use[1:] for use in list_work_table_uses(graph, process)] for process in range(5)]
    assert uses == [[], [([0], [3])], [([0, 1], [3])], [], [([3], [0])]]


def test_the_number_of_dependencies_is_linear():
    steps = [
        build_step(f"p{n}", *(("t", [f"o{n}"]) if n % 100 else ((), "t"))) for n in range(2000)
    ]
    barriers = build_graph(*steps).barriers
    assert sum(len(b.predecessors) + len(b.successors) for b in barriers) < 3 * len(steps)


_NAMES = st.sets(st.sampled_from("abcd"), max_size=2)


@given(st.lists(st.tuples(_NAMES, _NAMES, st.booleans()), max_size=9))
def test_the_order_is_the_closure_of_the_conflicts(accesses):
    def has_conflict(first, second):
        (reads, writes, is_shared), (other_reads, other_writes, is_other_shared) = first, second
        return bool(
            not (writes and other_writes)
            or writes & other_reads
            or reads & other_writes
            or (writes & other_writes and not (is_shared and is_other_shared))
        )

    graph = build_graph(
        *(
            build_step(
                f"p{n}", sorted(reads), **{"shares" if is_shared else "writes": sorted(writes)}
            )
            for n, (reads, writes, is_shared) in enumerate(accesses)
        )
    )
    conflicts = [set() for _ in accesses]
    for earlier, later in combinations(range(len(accesses)), 2):
        if has_conflict(accesses[earlier], accesses[later]):
            conflicts[later].add(earlier)
    ancestors = [graph.get_ancestors([process]) for process in range(len(accesses))]
    assert ancestors == compute_transitive_closure(conflicts)
    assert validate_graph(graph) == []
