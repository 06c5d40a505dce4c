"""Formats a graph as Mermaid or DOT. Process names appear only in labels, escaped."""

import re
from collections.abc import Iterator, Sequence

from orchestrator.operations.reports.graph import ProcessNode


def format_mermaid(nodes: Sequence[ProcessNode]) -> str:
    lines = [f'  p{index}["{_escape_mermaid(node.name)}"]' for index, node in enumerate(nodes)]
    lines += (f"  p{source} --> p{target}" for source, target in _iter_edges(nodes))
    return "\n".join(["flowchart LR", *lines])


def format_dot(nodes: Sequence[ProcessNode]) -> str:
    lines = [f'  p{index} [label="{_escape_dot(node.name)}"];' for index, node in enumerate(nodes)]
    lines += (f"  p{source} -> p{target};" for source, target in _iter_edges(nodes))
    return "\n".join(["digraph {", "  rankdir=LR;", "  node [shape=box];", *lines, "}"])


def _escape_mermaid(name: str) -> str:
    return re.sub(r"[^\w .,/-]", lambda match: f"#{ord(match[0])};", name)


def _escape_dot(name: str) -> str:
    return re.sub(r'(["\\])', r"\\\1", name).replace("&", "&amp;")


def _iter_edges(nodes: Sequence[ProcessNode]) -> Iterator[tuple[int, int]]:
    """Yield each edge of `nodes` as (predecessor index, successor index)."""
    indexes_by_name = {node.name: index for index, node in enumerate(nodes)}
    for index, node in enumerate(nodes):
        yield from ((indexes_by_name[name], index) for name in node.predecessors)
