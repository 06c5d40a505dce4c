"""The part of a graph that the dashboard draws."""

import pytest

from orchestrator.graph.dag import Graph
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import Definition, Output
from orchestrator.operations.reports.subgraph import SubgraphRequest, build_subgraph

CHAIN_LENGTH = 150


def build_blocked_chain(search, focus_name="", skipped_index=None):
    """Return a subgraph of the chain p0, p1 and so on, in which p0 has failed."""
    definitions = [
        Definition(f"p{index}", "Command", after=(f"p{index - 1}",) if index else ())
        for index in range(CHAIN_LENGTH)
    ]
    statuses = ["Errored", *["Blocked"] * (CHAIN_LENGTH - 1)]
    if skipped_index:
        statuses[skipped_index] = "To be skipped"
    request = SubgraphRequest(24, search, focus_name)
    return build_subgraph(Graph(definitions, DatabaseScopes()), statuses, request)


@pytest.mark.parametrize("skipped_index", [None, 50, 100])
def test_a_blocked_process_is_drawn_with_its_distant_failure(skipped_index):
    subgraph = build_blocked_chain("p100", skipped_index=skipped_index)

    assert (len(subgraph.nodes), subgraph.blocking_failures) == (24, ["p0"])
    assert subgraph.edges[0, 1][:3] == ("p0", "p99", "indirect")
    assert subgraph.edges[0, 1].reason == "blocks it through 98 other processes"


def test_a_search_returns_every_match_whatever_the_focus():
    subgraph = build_blocked_chain("P", "p14")

    assert (len(subgraph.matches), subgraph.focus_name) == (CHAIN_LENGTH, "p14")


def test_the_steps_of_a_sequence_have_their_numbers_and_reasons():
    definitions = [
        Definition("write", "Command", sequence="night", outputs=(Output("t"),)),
        Definition("read", "Command", sequence="night", inputs=("t",), outputs=(Output("u"),)),
        Definition("last", "Command", sequence="night", is_barrier=True),
    ]

    subgraph = build_subgraph(Graph(definitions, DatabaseScopes()), [None] * 3, SubgraphRequest(24))

    assert subgraph.nodes[2].step == ("night", 3, 'has barrier="true"')
    assert subgraph.edges[0, 1][2:] == ("resource", "t", "writes t")
    assert subgraph.edges[1, 2].kind == "positional"
