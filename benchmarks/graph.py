"""A graph to replay, and its JSON form. Peers import it, so it uses only the standard library."""

import json
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple, Self

from benchmarks.errors import InvalidGraphError


class WorkloadNode(NamedTuple):
    name: str
    needs: Sequence[str] = ()
    seconds: float = 0
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()


class WorkloadGraph:
    def __init__(self, nodes: Iterable[WorkloadNode]) -> None:
        #: By name, in order of declaration.
        self.nodes = {node.name: node for node in nodes}

    @classmethod
    def read_json(cls, path: Path) -> Self:
        return cls(WorkloadNode(**fields) for fields in json.loads(path.read_bytes())["nodes"])

    def write_json(self, path: Path) -> None:
        path.write_text(json.dumps({"nodes": [node._asdict() for node in self.nodes.values()]}))

    def create_sorter(self) -> TopologicalSorter[str]:
        return TopologicalSorter({name: node.needs for name, node in self.nodes.items()})

    def sort_topologically(self) -> list[WorkloadNode]:
        return [self.nodes[name] for name in self.create_sorter().static_order()]

    def list_sinks(self) -> list[str]:
        """Return the names of the nodes that have no successor."""
        predecessors = {predecessor for node in self.nodes.values() for predecessor in node.needs}
        return [name for name in self.nodes if name not in predecessors]

    def build_identifiers(self) -> dict[str, str]:
        """Return an identifier for each node name, which is valid for a file, a view and a task."""
        return {name: f"node_{index}" for index, name in enumerate(self.nodes)}

    @property
    def has_durations(self) -> bool:
        return any(node.seconds for node in self.nodes.values())

    def compute_lower_bound_seconds(self, handler_count: int) -> float:
        """Return a lower bound on the run time with `handler_count` handlers.

        The bound is the greater of the critical path's duration and the total duration divided
        by `handler_count`.
        """
        end_seconds: dict[str, float] = {}
        for node in self.sort_topologically():
            end_seconds[node.name] = node.seconds + max(
                (end_seconds[predecessor] for predecessor in node.needs), default=0
            )
        work_seconds = sum(node.seconds for node in self.nodes.values())
        return max(*end_seconds.values(), work_seconds / handler_count)

    def compute_duration_scale_factor(self, seconds: float, handler_count: int) -> float:
        """Return the factor for node durations that makes the lower bound equal `seconds`."""
        if not self.has_durations:
            raise InvalidGraphError(
                "Every node has a duration of 0, so the graph cannot be scaled."
            )
        return seconds / self.compute_lower_bound_seconds(handler_count)
