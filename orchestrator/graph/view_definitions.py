"""Orders a script that creates views after the processes that change the rows of their tables.

CREATE VIEW needs its tables to exist, and reads no rows. So it must follow a process that creates
or drops such a table. It follows the other writers unless they depend on it, so that a process
that only declares the view as an input finds the rows loaded.
"""

from collections.abc import Mapping, Sequence

from orchestrator.graph.barriers import Barrier, BarrierGraph
from orchestrator.graph.cycle_breaking import add_optional_barriers
from orchestrator.graph.implicit import has_unknown_access
from orchestrator.graph.resources import Resource
from orchestrator.model.process import Definition


def add_view_barriers(graph: BarrierGraph, barriers: Sequence[Barrier]) -> list[Barrier]:
    """Add `barriers`, from row writers to view creators, except where they would form a cycle.

    Return the barriers that were not added whole.
    """
    first_index = len(graph.barriers)
    add_optional_barriers(graph, barriers)
    added = {(b.predecessors, frozenset(b.successors)) for b in graph.barriers[first_index:]}
    return [b for b in barriers if (b.predecessors, frozenset(b.successors)) not in added]


def list_declared_view_readers(
    resources: Sequence[Resource], definitions: Sequence[Definition]
) -> Mapping[int, set[int]]:
    """Return, for each creator of views, the readers of its outputs whose tables are unknown."""
    creators = {process for resource in resources for process in resource.view_creators}
    readers_by_creator: dict[int, set[int]] = {creator: set() for creator in creators}
    for resource in resources:
        for creator in creators.intersection(resource.writers):
            readers_by_creator[creator].update(
                reader for reader in resource.readers if has_unknown_access(definitions[reader])
            )
    return readers_by_creator
