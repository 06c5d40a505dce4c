"""The traversals of a graph, compared with reference implementations."""

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.graph.barriers import Direction, PredecessorMaxTracker
from orchestrator.graph.dag import Graph
from orchestrator.graph.dependency_reasons import explain_dependencies
from orchestrator.model.names import DatabaseScopes
from tests.support.graphs import (
    build_definition,
    compute_reference_predecessors,
    draw_valid_definitions,
)

#: a -> b -> d and a -> c -> d, through resources except for an <After> from c to d.
DIAMOND = Graph(
    [
        build_definition("a", writes=["x"]),
        build_definition("b", ["x"], ["y"]),
        build_definition("c", ["x"]),
        build_definition("d", ["y", "source"], after=("c",)),
    ],
    DatabaseScopes(),
)


@given(draw_valid_definitions())
def test_successors_are_the_inverse_of_predecessors(definitions):
    graph = Graph(definitions, DatabaseScopes())
    predecessors = compute_reference_predecessors(definitions)

    for process in range(len(graph)):
        expected = [other for other in range(len(graph)) if process in predecessors[other]]
        assert graph.get_successors(process) == expected


def test_after_only_omits_resource_dependencies():
    assert DIAMOND.get_predecessors(3, after_only=True) == [2]
    assert DIAMOND.get_successors(1, after_only=True) == []


def test_a_walk_yields_each_process_once_and_nearest_first():
    assert list(DIAMOND.walk_breadth_first([0], Direction.DOWNSTREAM)) == [1, 2, 3]
    assert list(DIAMOND.walk_breadth_first([3], Direction.UPSTREAM)) == [2, 1, 0]


def test_a_walk_does_not_continue_from_a_process_that_is_not_expanded():
    walk = DIAMOND.walk_breadth_first([0], Direction.DOWNSTREAM, should_expand=lambda _: False)

    assert list(walk) == [1, 2]


@given(draw_valid_definitions())
def test_a_topological_sort_takes_the_ready_process_with_the_lowest_key(definitions):
    predecessors = compute_reference_predecessors(definitions)
    expected = []
    while remaining := set(range(len(definitions))) - set(expected):
        expected.append(max(p for p in remaining if predecessors[p].isdisjoint(remaining)))

    assert Graph(definitions, DatabaseScopes()).sort_topologically(key=lambda p: -p) == expected


def test_inputs_and_outputs_are_listed_by_process():
    assert [resource.name for resource in DIAMOND.get_inputs(3)] == ["y", "source"]
    assert [resource.name for resource in DIAMOND.get_outputs(1)] == ["y"]


def test_only_a_resource_dependency_has_a_linking_resource():
    assert explain_dependencies(DIAMOND, 3) == {1: ("y", "writes y"), 2: (None, None)}


@given(draw_valid_definitions(), st.data())
def test_predecessor_maximum_is_the_greatest_value_among_direct_predecessors(definitions, data):
    graph = Graph(definitions, DatabaseScopes())
    values = [data.draw(st.integers(0, 9)) for _ in definitions]
    maximum = PredecessorMaxTracker(graph, key=int)

    for process in graph.topological_order:
        expected = max((values[other] for other in graph.get_predecessors(process)), default=None)
        assert maximum.get_maximum(process) == expected
        maximum.add_value(process, values[process])
