"""Building, validating and selecting from the dependency graph."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.graph.dag import Graph
from orchestrator.graph.selection import select_processes
from orchestrator.graph.validation import validate_graph
from orchestrator.model.names import DatabaseScope, DatabaseScopes
from orchestrator.model.process import InferredResources
from tests.support.graphs import (
    build_definition,
    compute_reference_predecessors,
    compute_transitive_closure,
    draw_arbitrary_definitions,
    draw_valid_definitions,
    get_predecessor_names,
)

SCOPES = {
    "mydb": DatabaseScope("mydb", "dbo"),
    "catalog_of_mydb": DatabaseScope("mydb", "dbo"),
    "other": DatabaseScope("other", "dbo"),
    "lite": DatabaseScope("lite", "main", has_schemas=False),
}


def list_errors(*definitions):
    return [error.message for error in validate_graph(Graph(definitions, DatabaseScopes(SCOPES)))]


@settings(max_examples=600)
@given(draw_arbitrary_definitions())
def test_dependencies_and_errors_follow_the_documented_rules(definitions):
    graph = Graph(definitions, DatabaseScopes())
    predecessors = compute_reference_predecessors(definitions)
    ancestors = compute_transitive_closure(predecessors)
    messages = [error.message for error in validate_graph(graph)]

    assert [set(graph.get_predecessors(index)) for index in range(len(graph))] == predecessors
    assert [graph.get_ancestors([index]) for index in range(len(graph))] == ancestors
    has_cycle = any(index in process_ancestors for index, process_ancestors in enumerate(ancestors))
    assert any("cycle" in text for text in messages) == has_cycle
    if not has_cycle:
        has_unordered_writers = any(
            output_a.name == output_b.name and not (output_a.shared and output_b.shared)
            for a, b in combinations(range(len(graph)), 2)
            if a not in ancestors[b] and b not in ancestors[a]
            for output_a in definitions[a].outputs
            for output_b in definitions[b].outputs
        )
        assert bool(messages) == has_unordered_writers


@given(draw_valid_definitions(), st.data())
def test_branch_weight_is_own_duration_plus_the_maximum_successor_weight(definitions, data):
    seconds = [data.draw(st.integers(0, 9)) for _ in definitions]
    predecessors = compute_reference_predecessors(definitions)

    weights = Graph(definitions, DatabaseScopes()).compute_branch_weights(seconds)

    for index, weight in enumerate(weights):
        successors = [
            weights[later]
            for later, later_predecessors in enumerate(predecessors)
            if index in later_predecessors
        ]
        assert weight == seconds[index] + max(successors, default=0)


def test_branch_weights_match_sprockits():
    edges = {"1": "", "2": "1", "3": "2", "4": "2", "5": "4"}
    graph = Graph(
        [build_definition(name, predecessors, [name]) for name, predecessors in edges.items()],
        DatabaseScopes(),
    )

    assert graph.compute_branch_weights([25, 65, 105, 145, 185]) == [420, 395, 105, 330, 185]


def test_depth_and_stacked_diamonds_need_no_recursion():
    definitions = [
        build_definition(f"{side}{level}", [f"l{level - 1}", f"r{level - 1}"], [f"{side}{level}"])
        for level in range(3000)
        for side in "lr"
    ]
    graph = Graph(definitions, DatabaseScopes())

    assert graph.compute_branch_weights([1] * 6000)[0] == 3000
    assert len(graph.get_descendants([0])) == 5998


def test_many_writers_and_readers_of_one_resource_make_one_barrier():
    writers = [build_definition(f"w{i}", shares=["hub"]) for i in range(300)]
    graph = Graph(
        [*writers, *(build_definition(f"r{i}", ["hub"]) for i in range(300))], DatabaseScopes()
    )

    assert len(graph.barriers) == 1
    assert graph.get_predecessors(599) == list(range(300))


@pytest.mark.parametrize(
    ("written", "writer_connection", "read", "reader_connection", "is_same"),
    [
        ("[MyDb].[dbo].[Orders]", None, 'mydb."DBO".orders', None, True),
        ("MyDb.dbo.Orders", None, "dbo.Orders", None, True),
        ("MyDb.dbo.Orders", None, "Orders", "MyDb", True),
        ("MyDb..Orders", None, "dbo.Orders", "MyDb", True),
        ("Catalog_of_MyDb.dbo.Orders", None, "dbo.Orders", "MyDb", True),
        ("Orders", "MyDb", "Orders", None, True),
        ("Orders", "MyDb", "MyDb.Orders", None, True),
        ("orders", "lite", "lite.orders", "lite", True),
        ("Caf\u00e9", None, "CAFE\u0301", None, True),
        ("dbo.Orders", "MyDb", "dbo.Orders", "Other", False),
        ("staging.Orders", "MyDb", "Orders", "MyDb", False),
        ("data/orders.csv", None, "csv", None, False),
        ("data/orders.csv", "MyDb", "data/orders.csv", "Other", True),
    ],
)
def test_equivalent_names_refer_to_one_resource(
    written, writer_connection, read, reader_connection, is_same
):
    writer = build_definition("writer", writes=[written], connection=writer_connection)
    reader = build_definition("reader", [read], connection=reader_connection)

    assert get_predecessor_names([writer, reader], SCOPES)["reader"] == (
        ["writer"] if is_same else []
    )


def test_a_short_name_with_several_longer_matches_is_rejected():
    (message,) = list_errors(
        build_definition("a", writes=["MyDb.dbo.Orders"]),
        build_definition("b", writes=["Other.dbo.Orders"]),
        build_definition("c", ["dbo.Orders"]),
    )

    assert "mydb.dbo.orders, other.dbo.orders" in message


def test_a_reader_of_a_view_waits_for_the_writers_of_its_base_tables():
    predecessors = get_predecessor_names(
        [
            build_definition("load", writes=["MyDb.dbo.T"]),
            build_definition("MyDb.dbo.V", ["dbo.T"], kind="Procedure", is_resource=True),
            build_definition("report", ["dbo.V"]),
        ],
        SCOPES,
    )

    assert predecessors == {"load": [], "MyDb.dbo.V": ["load"], "report": ["MyDb.dbo.V"]}


def test_a_cycle_is_rejected_with_its_path_and_its_causes():
    (message,) = list_errors(
        build_definition("a", ["z"], ["x"]),
        build_definition("b", ["x"]),
        build_definition("c", writes=["z"], after=("b",)),
        build_definition("downstream", ["z"]),
    )

    assert "a -> b -> c -> a" in message
    assert "b reads x, which a writes" in message
    assert "c is declared <After> b" in message
    assert "downstream" not in message


def build_inferred_definition(name, reads=(), writes=(), indexes=()):
    return build_definition(
        name, inferred=InferredResources(tuple(reads), tuple(writes), tuple(indexes))
    )


def test_an_indexer_runs_between_writers_and_readers_unless_that_makes_a_cycle():
    assert get_predecessor_names(
        [
            build_inferred_definition("report", reads="ab"),
            build_inferred_definition("index", indexes="ab"),
            build_inferred_definition("derive", reads="ab", writes="b"),
            build_inferred_definition("load", writes="a"),
        ]
    ) == {
        "report": ["index", "derive", "load"],
        "index": ["derive", "load"],
        "derive": ["load"],
        "load": [],
    }


@pytest.mark.parametrize("name", ["Dw.Integration.Lineage", "integration.[LINEAGE]"])
@pytest.mark.parametrize("pattern", ["*.Integration.Lineage", "lineage", "Integration.*"])
def test_an_ignored_resource_adds_no_dependency(name, pattern):
    definitions = [
        build_definition("a", writes=[name, "dw.dbo.t"]),
        build_definition("b", [name, "dw.dbo.t"]),
    ]

    graph = Graph(definitions, DatabaseScopes(ignored=[pattern]))

    assert [resource.key for resource in graph.resources] == ["dw.dbo.t"]


@pytest.mark.parametrize(
    ("selectors", "expected"),
    [
        (["B"], "b"),
        (["+b"], "a b"),
        (["b+"], "b c+"),
        (["+dbo.T2+"], "a b c+"),
        (["c+"], "c+"),
        (["?", "[x]*"], "a b"),
        (["*.t1"], "a"),
    ],
)
def test_a_selector_matches_names_patterns_and_relatives(selectors, expected):
    definitions = [
        build_definition("a", ["source"], ["db.dbo.t1"]),
        build_definition("b", ["t1"], ["db.dbo.t2"]),
        build_definition("c+", ["t2"]),
    ]

    selected = select_processes(Graph(definitions, DatabaseScopes()), selectors, strict=False)

    assert " ".join(definitions[process].name for process in sorted(selected)) == expected


def test_a_selector_that_is_a_whole_name_is_not_a_pattern():
    graph = Graph([build_definition("load*"), build_definition("load x")], DatabaseScopes())

    assert select_processes(graph, ["load*"]) == {0}
    assert select_processes(graph, ["loa*"]) == {0, 1}


def test_a_view_is_expanded_for_its_readers_and_creates_no_cycle_with_a_writer():
    view = InferredResources(("v", "source", "t"), is_passive=True)
    assert get_predecessor_names(
        [
            build_definition("stage", writes=["source"]),
            build_definition("v", kind="Procedure", is_resource=True, inferred=view),
            build_definition("load new rows", ["v"], ["t"]),
            build_definition("report", ["v"]),
        ]
    ) == {
        "stage": [],
        "v": ["stage"],
        "load new rows": ["stage", "v"],
        "report": ["stage", "v", "load new rows"],
    }
