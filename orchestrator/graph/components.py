"""Strongly connected components, by Kosaraju's algorithm without recursion."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence


def find_cyclic_components(edges: Mapping[int, Sequence[int]]) -> dict[int, int]:
    """Return a component id for each node that is on a cycle with another node."""
    return {node: nodes[0] for nodes in list_components(edges) if len(nodes) > 1 for node in nodes}


def list_components(edges: Mapping[int, Sequence[int]]) -> list[list[int]]:
    """Return the nodes of each component.

    The components are in the order of `edges`, except that each follows those that it leads to.
    """
    reversed_edges = defaultdict(list)
    for node, successors in edges.items():
        for successor in successors:
            reversed_edges[successor].append(node)
    visited: set[int] = set()
    postorder = [node for root in edges for node in walk_postorder(root, edges, visited)]
    visited = set()
    components = [
        list(walk_postorder(root, reversed_edges, visited))
        for root in reversed(postorder)
        if root not in visited
    ]
    return components[::-1]


def walk_postorder(
    root: int, edges: Mapping[int, Sequence[int]], visited: set[int]
) -> Iterator[int]:
    """Yield the unvisited nodes reachable from `root` in postorder, and add each to `visited`."""
    if root in visited:
        return
    visited.add(root)
    stack = [(root, iter(edges[root]))]
    while stack:
        node, successors = stack[-1]
        successor = next((other for other in successors if other not in visited), None)
        if successor is None:
            stack.pop()
            yield node
        else:
            visited.add(successor)
            stack.append((successor, iter(edges[successor])))
