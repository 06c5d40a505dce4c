"""Layered layout of a dependency graph, from left to right."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from orchestrator.operations.reports.subgraph import SubgraphNode

_NODE_WIDTH = 200
#: The height of a node whose name has one line, and the height of each further line.
_NODE_HEIGHT, _LINE_HEIGHT = 46, 15
#: The horizontal and the vertical space between nodes.
_GAPS = 56, 16
#: The same in a graph with a sequence, whose edges have labels and whose nodes have captions.
_SEQUENCE_GAPS = 136, 32
_EDGE_LABEL_HEIGHT = 14
#: The height that is reserved where an edge crosses a column.
_EDGE_SLOT_HEIGHT = 16
_SWEEP_COUNT = 2
_ARROWHEAD_PATH = "h5m-5 -4l5 4l-5 4"

#: A node index and a column: the node's own column, or a later one that its edges cross.
_Slot = tuple[int, int]
_SlotEdges = Mapping[_Slot, set[_Slot]]
#: The node indexes of a predecessor and a successor.
_Edge = tuple[int, int]


class GraphLayout(NamedTuple):
    width: int
    height: int
    #: The top left corner of each node.
    node_positions: list[tuple[int, int]]
    #: By node index and edge kind, the outgoing edges of the node as one SVG path.
    edge_paths: dict[tuple[int, str], str]
    #: The center of the label of each edge within a sequence, unless it would overlap another.
    label_positions: dict[_Edge, tuple[int, int]]
    node_size: tuple[int, int]


def lay_out_graph(
    nodes: Sequence[SubgraphNode], edge_kinds: Mapping[_Edge, str] = {}, line_count: int = 1
) -> GraphLayout:
    """Return the layout of `nodes`, which must be in topological order.

    `line_count` is the number of lines of the longest name.
    """
    node_height = _NODE_HEIGHT + _LINE_HEIGHT * (line_count - 1)
    column_gap, row_gap = _SEQUENCE_GAPS if any(node.step for node in nodes) else _GAPS
    column_width = _NODE_WIDTH + column_gap
    columns = _assign_columns(nodes)
    incoming, outgoing = _route_edges(nodes, columns)
    heights = dict.fromkeys(incoming, _EDGE_SLOT_HEIGHT)
    heights |= dict.fromkeys(enumerate(columns), node_height + row_gap)
    layers: list[list[_Slot]] = [[] for _ in range(max(columns, default=-1) + 1)]
    for slot in sorted(heights):
        layers[slot[1]].append(slot)
    centers: dict[_Slot, float] = {}
    for layer in layers:
        _position_layer(layer, incoming, heights, centers)
    for _ in range(_SWEEP_COUNT):
        for edges, ordered_layers in ((outgoing, layers[::-1]), (incoming, layers)):
            for layer in ordered_layers:
                _position_layer(layer, edges, heights, centers)
    top = min(centers.values(), default=0) - node_height / 2
    y_by_slot = {slot: round(center - top) for slot, center in centers.items()}
    return GraphLayout(
        width=(len(layers) - 1) * column_width + _NODE_WIDTH,
        height=max(y_by_slot.values(), default=0) + node_height // 2,
        node_positions=[
            (column * column_width, y_by_slot[index, column] - node_height // 2)
            for index, column in enumerate(columns)
        ],
        edge_paths=_build_edge_paths(outgoing, y_by_slot, edge_kinds, column_width),
        label_positions=_position_edge_labels(nodes, columns, y_by_slot, column_width),
        node_size=(_NODE_WIDTH, node_height),
    )


def _assign_columns(nodes: Sequence[SubgraphNode]) -> list[int]:
    """Return the column index of each of `nodes`.

    A node is one column after its rightmost predecessor. A node without predecessors is one column
    before its leftmost successor.
    """
    columns: list[int] = []
    first_successor_columns: dict[int, int] = {}
    for node in nodes:
        column = max((columns[index] + 1 for index in node.predecessors), default=0)
        columns.append(column)
        for index in node.predecessors:
            first_successor_columns[index] = min(first_successor_columns.get(index, column), column)
    return [
        column or first_successor_columns.get(index, 1) - 1 for index, column in enumerate(columns)
    ]


def _route_edges(
    nodes: Sequence[SubgraphNode], columns: Sequence[int]
) -> tuple[_SlotEdges, _SlotEdges]:
    """Return the incoming and the outgoing edges of each slot.

    A long edge gets a slot in each column that it crosses, so that it never passes behind a node.
    """
    incoming: defaultdict[_Slot, set[_Slot]] = defaultdict(set)
    outgoing: defaultdict[_Slot, set[_Slot]] = defaultdict(set)
    for index, node in enumerate(nodes):
        for predecessor in node.predecessors:
            slot = index, columns[index]
            while slot[0] == index or (slot[1] > columns[predecessor] and slot not in incoming):
                previous_slot = predecessor, slot[1] - 1
                incoming[slot].add(previous_slot)
                outgoing[previous_slot].add(slot)
                slot = previous_slot
    return incoming, outgoing


def _position_layer(
    layer: list[_Slot],
    edges: _SlotEdges,
    heights: Mapping[_Slot, int],
    centers: dict[_Slot, float],
) -> None:
    """Sort `layer`, and set the vertical center of each of its slots in `centers`.

    Each slot is as close to the mean center of its neighbors as is possible without overlap.
    """
    ideal_centers = {
        slot: fmean([centers[other] for other in edges.get(slot, ())] or [centers.get(slot, 0)])
        for slot in layer
    }
    layer.sort(key=ideal_centers.__getitem__)

    # A block is a run of adjacent slots. It is centered on the mean of their ideal centers.
    def get_height(block: list[_Slot]) -> int:
        return sum(heights[slot] for slot in block)

    def get_top(block: list[_Slot]) -> float:
        return fmean([ideal_centers[slot] for slot in block]) - get_height(block) / 2

    blocks: list[list[_Slot]] = []
    for slot in layer:
        block = [slot]
        while blocks and get_top(blocks[-1]) + get_height(blocks[-1]) > get_top(block):
            block = blocks.pop() + block
        blocks.append(block)
    for block in blocks:
        y = get_top(block)
        for slot in block:
            centers[slot] = y + heights[slot] / 2
            y += heights[slot]


def _build_edge_paths(
    outgoing: _SlotEdges,
    y_by_slot: Mapping[_Slot, int],
    edge_kinds: Mapping[_Edge, str],
    column_width: int,
) -> dict[tuple[int, str], str]:
    """Return the paths. Where edges of several kinds share a crossing, it has the kind ""."""
    paths: defaultdict[tuple[int, str], str] = defaultdict(str)
    slot_kinds: dict[_Slot, str] = {}
    for (index, column), next_slots in sorted(outgoing.items(), reverse=True):
        left, right = column * column_width + _NODE_WIDTH, (column + 1) * column_width
        middle, start_y = (left + right) // 2, y_by_slot[index, column]
        for slot in sorted(next_slots):
            end_y, is_crossing = y_by_slot[slot], slot[0] == index
            kind = slot_kinds[slot] if is_crossing else edge_kinds.get((index, slot[0]), "")
            if slot_kinds.setdefault((index, column), kind) != kind:
                slot_kinds[index, column] = ""
            curve = f"M{left} {start_y}C{middle} {start_y} {middle} {end_y} {right - 6} {end_y}"
            paths[index, kind] += curve + (
                f"h{_NODE_WIDTH + 6}" if is_crossing else _ARROWHEAD_PATH
            )
    return paths


def _position_edge_labels(
    nodes: Sequence[SubgraphNode],
    columns: Sequence[int],
    y_by_slot: Mapping[_Slot, int],
    column_width: int,
) -> dict[_Edge, tuple[int, int]]:
    """Return the middle of the last curve of each edge between two steps of sequences."""
    positions = {}
    occupied_ys: defaultdict[int, set[int]] = defaultdict(set)
    for index, (node, column) in enumerate(zip(nodes, columns, strict=True)):
        x = column * column_width - (column_width - _NODE_WIDTH) // 2
        for predecessor in node.predecessors if node.step else ():
            y = (y_by_slot[predecessor, column - 1] + y_by_slot[index, column]) // 2
            if nodes[predecessor].step and y not in occupied_ys[column]:
                occupied_ys[column].update(range(y - _EDGE_LABEL_HEIGHT, y + _EDGE_LABEL_HEIGHT))
                positions[predecessor, index] = x, y
    return positions
