"""Rewrites each join that has no condition as a cross join.

After such a join, sqlglot parses all later joins as nested ones and then backtracks, so its parse
time doubles with each join.
"""

from orchestrator.inference.parsing.nodes import (
    Nodes,
    SyntaxNode,
    build_keyword,
    get_key,
    split_words,
)

_JOIN_TYPES = split_words("INNER LEFT RIGHT FULL OUTER")


def rewrite_unconditional_joins(nodes: Nodes) -> Nodes:
    """Return `nodes`, one nesting level of a query, with CROSS JOIN for each JOIN without ON."""
    join_indexes = _find_unconditional_joins(nodes)
    if not join_indexes:
        return nodes
    rewritten: list[SyntaxNode] = []
    for index, node in enumerate(nodes):
        if index in join_indexes:
            while rewritten and rewritten[-1].key in _JOIN_TYPES:
                rewritten.pop()
            rewritten.append(build_keyword("CROSS"))
        rewritten.append(node)
    return rewritten


def _find_unconditional_joins(nodes: Nodes) -> set[int]:
    """Return the index of each JOIN that needs a condition and has none."""
    open_indexes: list[int] = []
    for index, node in enumerate(nodes):
        if node.key == "JOIN":
            prefix_index = index - 1
            while get_key(nodes, prefix_index) in _JOIN_TYPES:
                prefix_index -= 1
            if get_key(nodes, prefix_index) not in ("CROSS", "NATURAL"):
                open_indexes.append(index)
        elif node.key in ("ON", "USING") and get_key(nodes, index + 1) != "CONFLICT":
            del open_indexes[-1:]
    return set(open_indexes)
