"""Adds optional dependencies to a graph, and drops those that would create a cycle."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

from orchestrator.graph.barriers import Barrier, BarrierGraph, Direction
from orchestrator.graph.components import find_cyclic_components

#: For each process on a cycle, the id of its strongly connected component.
type _Components = Mapping[int, int]


def add_optional_barriers(graph: BarrierGraph, barriers: Sequence[Barrier]) -> list[Barrier]:
    """Add `barriers` to `graph`, except for the dependencies that would create a cycle.

    Of two conflicting dependencies, the one that agrees with the order of declaration is
    kept. Return the dropped dependencies, each as a barrier with one successor.
    """
    for barrier in barriers:
        graph.add_barrier(barrier)
    if not barriers or not (components := _find_components(graph)):
        return []
    for _ in barriers:
        graph.remove_last_barrier()
    related_masks = _compute_related_masks(graph, components)
    cyclic_dependencies = [
        (successor, barrier)
        for barrier in barriers
        for successor in _add_acyclic_dependencies(graph, barrier, components, related_masks)
    ]
    dropped_barriers = []
    for process, barrier in sorted(cyclic_dependencies, key=lambda pair: -pair[0]):
        descendants = _find_component_descendants(graph, process, components)
        unrelated = [p for p in barrier.predecessors if not related_masks[process] >> p & 1]
        if conflicting := tuple(sorted(descendants.intersection(unrelated))):
            dropped_barriers.append(Barrier(conflicting, (process,), barrier.resource))
        if predecessors := tuple(p for p in unrelated if p in components and p not in descendants):
            graph.add_barrier(Barrier(predecessors, (process,), barrier.resource))
    return dropped_barriers


def _add_acyclic_dependencies(
    graph: BarrierGraph, barrier: Barrier, components: _Components, related_masks: Mapping[int, int]
) -> list[int]:
    """Add the acyclic dependencies of `barrier` to `graph`.

    Return the successors that have a cyclic dependency which `graph` does not already order.
    """
    predecessors, successors, resource, _ = barrier
    predecessor_components = {components.get(process) for process in predecessors} - {None}
    cyclic_successors = [p for p in successors if components.get(p) in predecessor_components]
    if not cyclic_successors:
        graph.add_barrier(Barrier(predecessors, tuple(sorted(successors)), resource))
        return []
    if acyclic_predecessors := tuple(p for p in predecessors if p not in components):
        graph.add_barrier(Barrier(acyclic_predecessors, tuple(cyclic_successors), resource))
    if acyclic_successors := tuple(sorted(set(successors).difference(cyclic_successors))):
        graph.add_barrier(Barrier(predecessors, acyclic_successors, resource))
    # If the graph already orders two processes, that order takes precedence.
    predecessor_mask = sum(1 << p for p in predecessors if p in components)
    return [p for p in cyclic_successors if predecessor_mask & ~related_masks[p]]


def _find_components(graph: BarrierGraph) -> _Components:
    process_count = len(graph)
    unsorted_processes = set(range(process_count)).difference(graph.sort_topologically())
    # Barriers are nodes too, numbered after the processes.
    edges = {
        process: [process_count + index for index in graph.outgoing_barriers[process]]
        for process in unsorted_processes
    }
    for node in {node for nodes in edges.values() for node in nodes}:
        edges[node] = list(graph.barriers[node - process_count].successors)
    components = find_cyclic_components(edges)
    return {node: component for node, component in components.items() if node < process_count}


def _compute_related_masks(graph: BarrierGraph, components: _Components) -> dict[int, int]:
    """Return a bit mask of each process's ancestors and descendants among `components`."""
    order = [process for process in graph.sort_topologically() if process in components]
    related_masks = dict.fromkeys(components, 0)
    for processes, incoming, outgoing in (
        (order, graph.incoming_barriers, graph.outgoing_barriers),
        (order[::-1], graph.outgoing_barriers, graph.incoming_barriers),
    ):
        masks_by_barrier: defaultdict[int, int] = defaultdict(int)
        for process in processes:
            mask = reduce(or_, (masks_by_barrier[i] for i in incoming[process]), 1 << process)
            related_masks[process] |= mask
            for index in outgoing[process]:
                masks_by_barrier[index] |= mask
    return related_masks


def _find_component_descendants(
    graph: BarrierGraph, start: int, components: _Components
) -> set[int]:
    """Return the processes that are reachable from `start` within its component."""

    def is_in_component(process: int) -> bool:
        return components.get(process) == components[start]

    walk = graph.walk_breadth_first([start], Direction.DOWNSTREAM, should_expand=is_in_component)
    return set(filter(is_in_component, walk))
