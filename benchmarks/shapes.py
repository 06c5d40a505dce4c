"""The built-in graphs. Their nodes have no duration, so they measure only an engine's overhead."""

import random
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.errors import InvalidGraphError
from benchmarks.graph import WorkloadNode

_SEED = 42
_PREDECESSORS_PER_NODE = 3


def _generate_chain(length: int) -> Iterator[WorkloadNode]:
    yield WorkloadNode("n0")
    for index in range(1, length):
        yield WorkloadNode(f"n{index}", [f"n{index - 1}"])


def _generate_fan(width: int) -> Iterator[WorkloadNode]:
    for index in range(width):
        yield WorkloadNode(f"n{index}")


def _generate_layers(layers: int, width: int) -> Iterator[WorkloadNode]:
    random_generator = random.Random(_SEED)
    for layer in range(layers):
        for index in range(width):
            predecessors = (
                random_generator.sample(range(width), min(_PREDECESSORS_PER_NODE, width))
                if layer
                else []
            )
            yield WorkloadNode(
                f"n{layer}_{index}",
                [f"n{layer - 1}_{predecessor}" for predecessor in sorted(predecessors)],
            )


class GraphShape(NamedTuple):
    generate_nodes: Callable[..., Iterator[WorkloadNode]]
    default_size: str


SHAPES = {
    "chain": GraphShape(_generate_chain, "100"),
    "fan": GraphShape(_generate_fan, "1000"),
    "layered": GraphShape(_generate_layers, "20x25"),
}


def build_nodes(name: str, size: str) -> list[WorkloadNode]:
    shape = SHAPES[name]
    dimensions = (size or shape.default_size).split("x")
    is_complete = len(dimensions) == len(shape.default_size.split("x"))
    if not is_complete or not all(
        re.fullmatch("[1-9][0-9]*", dimension) for dimension in dimensions
    ):
        raise InvalidGraphError(f"Give the size as in {name}:{shape.default_size}.")
    return list(shape.generate_nodes(*map(int, dimensions)))
