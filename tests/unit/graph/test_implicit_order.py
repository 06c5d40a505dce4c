"""Resources inferred in addition to declared ones add dependencies, and never remove any."""

from copy import replace
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.graph.dag import Graph
from orchestrator.graph.implicit import is_cleared_by, is_read_by
from orchestrator.graph.validation import validate_graph
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import InferredResources
from tests.support.graphs import build_definition, draw_valid_definitions, get_predecessor_names

TABLES = st.sets(st.sampled_from(["t0", "t1", "t2", "t3", "s0", "x", "y"]), max_size=3).map(sorted)


def add_inferred_resources(definition, reads=(), writes=(), clears=()):
    inferred = InferredResources(tuple(reads), tuple(writes), clears=tuple(clears))
    return replace(definition, is_supplemented=True, inferred=inferred)


@given(draw_valid_definitions(), st.data())
def test_a_valid_graph_stays_valid_and_orders_every_read_and_write(declared, data):
    definitions = []
    for definition in declared:
        writes = data.draw(TABLES)
        clears = writes[: data.draw(st.integers(0, 1))]
        definitions.append(add_inferred_resources(definition, data.draw(TABLES), writes, clears))

    declared_graph, graph = (
        Graph(declared, DatabaseScopes({})),
        Graph(definitions, DatabaseScopes({})),
    )

    assert validate_graph(graph) == []
    for index in range(len(graph)):
        ancestors, descendants = graph.get_ancestors([index]), graph.get_descendants([index])
        assert declared_graph.get_ancestors([index]) <= ancestors
        for resource in graph.resources:
            if index in resource.readers and index not in resource.writers:
                assert resource.writers.keys() <= ancestors | descendants


def test_a_cycle_of_inferred_reads_is_resolved_in_declaration_order():
    first = add_inferred_resources(build_definition("first", writes=["a"]), reads=["b"])
    second = add_inferred_resources(build_definition("second", writes=["b"]), reads=["a"])

    assert get_predecessor_names([first, second]) == {"first": [], "second": ["first"]}


def test_a_declared_short_name_matches_inferred_full_names_without_ambiguity():
    definitions = [
        add_inferred_resources(
            build_definition("reader", writes=["z"]), reads=["one.dbo.orders", "two.dbo.orders"]
        ),
        build_definition("writer", writes=["orders"]),
    ]

    assert validate_graph(Graph(definitions, DatabaseScopes({}))) == []
    assert get_predecessor_names(definitions)["reader"] == ["writer"]


@given(draw_valid_definitions(), st.data())
def test_writers_run_in_declared_order_if_the_other_dependencies_allow_it(declared, data):
    writers = sorted(data.draw(st.sets(st.integers(0, len(declared) - 1))))
    definitions = [
        add_inferred_resources(definition, writes=["x"], clears=["x"])
        if index in writers
        else definition
        for index, definition in enumerate(declared)
    ]
    declared_graph, graph = (Graph(d, DatabaseScopes({})) for d in (declared, definitions))

    is_possible = not any(
        later in declared_graph.get_ancestors([earlier])
        for earlier, later in combinations(writers, 2)
    )
    assert validate_graph(graph) == []
    assert is_possible == all(
        earlier in graph.get_ancestors([later]) for earlier, later in combinations(writers, 2)
    )


@pytest.mark.parametrize(
    ("name", "is_staging_table"),
    [
        ("dw.orders", False),
        ("warehouse.[DW].Orders", False),
        ("stg.orders", True),
        ("warehouse.stg.orders", True),
        # These may refer to either table.
        ("orders", True),
        ("warehouse.orders", True),
    ],
)
def test_a_declared_name_refers_to_the_inferred_table_that_matches_it_best(name, is_staging_table):
    definition = add_inferred_resources(
        build_definition("load", writes=[name]),
        reads=["stg.orders"],
        writes=["dw.orders", "stg.orders"],
        clears=["stg.orders"],
    )

    assert is_cleared_by(name, definition) == is_read_by(name, definition) == is_staging_table
