"""Says why one process waits for another."""

from typing import NamedTuple

from orchestrator.graph.barriers import Barrier
from orchestrator.graph.dag import Graph
from orchestrator.model.names import normalize_name


class DependencyReason(NamedTuple):
    #: The name of the resource that orders the two processes, if one does.
    resource: str | None
    #: A predicate about the predecessor, such as "writes dbo.Sales". None for an <After>.
    predicate: str | None


def explain_dependencies(graph: Graph, process: int) -> dict[int, DependencyReason]:
    """Return the reason for each direct predecessor of `process`. A resource takes precedence."""
    barriers = (graph.barriers[index] for index in graph.incoming_barriers[process])
    reasons: dict[int, DependencyReason] = {}
    for barrier in sorted(barriers, key=lambda barrier: barrier.resource is None):
        for predecessor in barrier.predecessors:
            if predecessor not in reasons:
                predicate = describe_dependency(graph, barrier, predecessor, process)
                resource_name = barrier.resource.name if barrier.resource else None
                reasons[predecessor] = DependencyReason(resource_name, predicate)
    return reasons


def describe_dependency(
    graph: Graph, barrier: Barrier, predecessor: int, successor: int
) -> str | None:
    """Return the predicate about `predecessor` for which `barrier` makes `successor` wait."""
    successor_name = graph.definitions[successor].name
    if resource := barrier.resource:
        if predecessor in resource.writers:
            return f"writes {resource.name}"
        if predecessor in resource.indexers:
            return f"indexes {resource.name}"
        if predecessor in resource.readers:
            return f"reads {resource.name} before {successor_name} changes it"
        if (inferred := graph.definitions[predecessor].inferred) and any(
            normalize_name(name) == normalize_name(resource.name)
            for name in inferred.dropped_view_sources
        ):
            return f"drops a view of {resource.name}"
        return f"writes a table to which {resource.name} has a foreign key"
    if not barrier.is_positional:
        return None
    reasons = graph.sequences.barrier_reasons
    if graph.sequences.keys.get(predecessor) == graph.sequences.keys.get(successor):
        if successor in reasons:
            return f"precedes the barrier {successor_name} (it {reasons[successor]})"
        if predecessor in reasons:
            return f"is a barrier (it {reasons[predecessor]})"
    return f'precedes {successor_name} (it has runOn="{graph.definitions[successor].run_on}")'
