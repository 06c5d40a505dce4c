"""Loads and validates a graph, so that every engine receives the same workload."""

import math
from collections import Counter, defaultdict
from graphlib import CycleError
from pathlib import Path

from pydantic import BaseModel, ValidationError

from benchmarks import shapes
from benchmarks.errors import InvalidGraphError
from benchmarks.graph import WorkloadGraph, WorkloadNode


class _GraphFile(BaseModel):
    nodes: list[WorkloadNode]


def load_graph(argument: str, scale: float) -> WorkloadGraph:
    """Return the graph for `argument`, with node durations multiplied by `scale`.

    `argument` is a built-in shape such as `chain:5000`, or the path of a JSON file.
    """
    shape, _, size = argument.partition(":")
    nodes = (
        shapes.build_nodes(shape, size) if shape in shapes.SHAPES else _read_nodes(Path(argument))
    )
    _check_nodes(nodes)
    if any(node.outputs for node in nodes):
        _check_resources(nodes)
    else:
        nodes = [_derive_resources(node) for node in nodes]
    graph = WorkloadGraph(node._replace(seconds=node.seconds * scale) for node in nodes)
    try:
        graph.create_sorter().prepare()
    except CycleError as cycle:
        raise InvalidGraphError(f"The graph has a cycle: {' -> '.join(cycle.args[1])}.") from None
    return graph


def _read_nodes(path: Path) -> list[WorkloadNode]:
    try:
        return _GraphFile.model_validate_json(path.read_bytes()).nodes
    except OSError as error:
        raise InvalidGraphError(
            f"{error.strerror}. The built-in shapes are: {', '.join(shapes.SHAPES)}."
        ) from None
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        raise InvalidGraphError(
            f"{first_error['msg']}, at {location or 'the top level'}."
        ) from None


def _check_nodes(nodes: list[WorkloadNode]) -> None:
    if not nodes:
        raise InvalidGraphError("The graph has no nodes.")
    name_counts = Counter(node.name for node in nodes)
    for node in nodes:
        if name_counts[node.name] > 1:
            raise InvalidGraphError(f"Several nodes are named {node.name}.")
        if not 0 <= node.seconds < math.inf:
            raise InvalidGraphError(f"Node {node.name} has the invalid duration {node.seconds}.")
        if unknown_names := [
            predecessor for predecessor in node.needs if predecessor not in name_counts
        ]:
            raise InvalidGraphError(f"{node.name} needs {unknown_names[0]}, which is not a node.")


def _check_resources(nodes: list[WorkloadNode]) -> None:
    """Raise unless the dependencies that the nodes' resources imply equal their `needs`.

    The orchestrator orders nodes by resources, and the peers order them by `needs`.
    """
    writers = defaultdict(list)
    for node in nodes:
        for resource in node.outputs:
            writers[resource].append(node.name)
    for node in nodes:
        implied_predecessors = {writer for resource in node.inputs for writer in writers[resource]}
        if mismatches := (implied_predecessors - {node.name}) ^ set(node.needs):
            raise InvalidGraphError(
                f"The needs and inputs of {node.name} disagree on {min(mismatches)}."
            )


def _derive_resources(node: WorkloadNode) -> WorkloadNode:
    def get_resource_name(name: str) -> str:
        return f"results/{name}"

    return node._replace(
        inputs=list(map(get_resource_name, node.needs)), outputs=[get_resource_name(node.name)]
    )
