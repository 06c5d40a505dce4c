"""Properties of the layered graph layout."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.operations.reports.subgraph import SubgraphNode
from orchestrator.web.graph_layout import lay_out_graph


def build_nodes(candidate_sets):
    """Return the nodes of a DAG, one for each item of `candidate_sets`.

    The predecessors of node i are the indexes in `candidate_sets[i]` that are less than i.
    """
    return [
        SubgraphNode(str(index), None, "Sql", [c for c in candidates if c < index], False)
        for index, candidates in enumerate(candidate_sets)
    ]


CANDIDATE_SETS = st.lists(st.sets(st.integers(0, 15), max_size=4), min_size=1, max_size=16)
GRAPHS = CANDIDATE_SETS.map(build_nodes)


@settings(max_examples=50)
@given(GRAPHS)
def test_every_edge_points_right(nodes):
    layout = lay_out_graph(nodes)

    positions, node_width = layout.node_positions, layout.node_size[0]
    for (x, _), node in zip(positions, nodes, strict=True):
        assert all(positions[index][0] + node_width < x for index in node.predecessors)


@settings(max_examples=50)
@given(GRAPHS)
def test_no_nodes_overlap(nodes):
    layout = lay_out_graph(nodes)

    for (x1, y1), (x2, y2) in combinations(layout.node_positions, 2):
        assert x1 != x2 or abs(y1 - y2) > layout.node_size[1]


@settings(max_examples=50)
@given(GRAPHS)
def test_every_edge_has_one_arrowhead(nodes):
    arrowhead_count = sum(path.count("l5 4") for path in lay_out_graph(nodes).edge_paths.values())

    assert arrowhead_count == sum(len(node.predecessors) for node in nodes)
