"""Orders the writers of a table that one of them empties, or whose rows one of them moves.

They run in order of declaration, unless that conflicts with the graph's other dependencies. Writers
that only add or update rows, as in a log table, need no order among themselves.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, product

from orchestrator.graph.barriers import Barrier, BarrierGraph
from orchestrator.graph.components import list_components
from orchestrator.graph.implicit import is_cleared_by, is_cleared_or_moved, is_drained_by
from orchestrator.graph.resources import Resource
from orchestrator.model.process import Definition

#: An earlier process and a later one.
type _Pair = tuple[int, int]


def serialize_writers(
    graph: BarrierGraph, resources: Sequence[Resource], definitions: Sequence[Definition]
) -> None:
    """Add the barriers to `graph` for each of `resources` that has an implicit writer."""
    tables = [
        resource
        for resource in resources
        if resource.implicit_writers
        and len(resource.writers) > 1
        and is_cleared_or_moved(resource, definitions)
    ]
    if not tables:
        return
    order = _sort_processes(graph, _iterate_preferences(tables, definitions))
    ranks = {process: rank for rank, process in enumerate(order)}
    for table in tables:
        for earlier, later in pairwise(sorted(table.writers, key=ranks.__getitem__)):
            graph.add_barrier(Barrier((earlier,), (later,), table))


def _iterate_preferences(
    tables: Sequence[Resource], definitions: Sequence[Definition]
) -> Iterator[list[_Pair]]:
    """Yield the pairs of the declared order, and then ever fewer and more important pairs.

    Rows are lost if a writer that empties or drains a table runs after one that is declared later.
    """
    yield [pair for table in tables for pair in pairwise(sorted(table.writers))]
    preceding_pairs: list[_Pair] = []
    following_pairs: list[_Pair] = []
    for table in tables:
        last_remover: list[int] = []
        appenders: list[int] = []
        for process, name in sorted(table.writers.items()):
            following_pairs += product(last_remover, [process])
            definition = definitions[process]
            if is_drained_by(name, definition) or is_cleared_by(name, definition):
                preceding_pairs += product(appenders, [process])
                last_remover, appenders = [process], []
            else:
                appenders.append(process)
    yield preceding_pairs + following_pairs
    yield following_pairs


def _sort_processes(graph: BarrierGraph, preferences: Iterable[list[_Pair]]) -> list[int]:
    """Return a topological order that has the pairs of the first of `preferences` in order.

    Where those pairs would create a cycle, the next of `preferences` orders the processes on it.
    """
    process_count = len(graph)
    # Barriers are nodes too, numbered after the processes.
    predecessors = [
        *([process_count + index for index in indexes] for indexes in graph.incoming_barriers),
        *(barrier.predecessors for barrier in graph.barriers),
    ]
    order = list(range(len(predecessors)))
    for pairs in chain(preferences, [[]]):
        edges = {node: list(predecessors[node]) for node in order}
        for earlier, later in pairs:
            edges[later].append(earlier)
        components = list_components(edges)
        ranks = {node: rank for rank, node in enumerate(order)}
        order = [node for nodes in components for node in sorted(nodes, key=ranks.__getitem__)]
        if len(components) == len(order):
            break
    return [node for node in order if node < process_count]
