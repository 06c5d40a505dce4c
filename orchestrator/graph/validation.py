"""Finds the errors that prevent a graph from running: cycles, and writers in no defined order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from orchestrator.graph.barriers import Barrier, Direction
from orchestrator.graph.dag import Graph
from orchestrator.graph.dependency_reasons import describe_dependency
from orchestrator.graph.resources import GraphDiagnostic, Resource
from orchestrator.model.formatting import format_suggestion

_MAX_DISPLAYED_CYCLE_LENGTH = 50
# A suggestion compares a name with every other, which is slow in a large group.
_MAX_SUGGESTION_COUNT = 10
_IGNORE_HINT = " If the table is only bookkeeping, put it in ignore_resources instead."


def validate_graph(graph: Graph) -> list[GraphDiagnostic]:
    """Return a diagnostic for each ambiguous name, cycle and pair of unordered writers."""
    return [*graph.ambiguities, *find_cycles(graph), *find_unordered_writers(graph)]


def find_unresolved_predecessors(graph: Graph) -> Iterator[GraphDiagnostic]:
    """Yield a diagnostic for each name in an <After> that is not in `graph`.

    Such a name is an error in the graph of a complete group. It is not an error in the
    graph of a batch, which may contain only a subset of the group's processes.
    """
    names = [definition.name for definition in graph.definitions]
    for index, (process, name) in enumerate(graph.unresolved_after_names):
        definition = graph.definitions[process]
        hint = format_suggestion(name, names) if index < _MAX_SUGGESTION_COUNT else ""
        yield GraphDiagnostic(
            process,
            f"Process '{definition.name}' is to run after '{name}', but group "
            f"'{definition.group}' has no such process."
            f"{hint or ' Add it to the group, or remove it from <After>.'}",
        )


def find_cycles(graph: Graph) -> Iterator[GraphDiagnostic]:
    """Yield a diagnostic with the path of each cycle that shares no process with an earlier one."""
    # Each unsorted process has an unsorted predecessor, so a walk upstream always ends in a cycle.
    unsorted_processes = set(range(len(graph))).difference(graph.topological_order)
    visited: set[int] = set()
    for process in sorted(unsorted_processes):
        barriers_by_process: dict[int, Barrier] = {}
        while process not in visited:
            visited.add(process)
            barriers_by_process[process], process = next(
                (graph.barriers[index], predecessor)
                for index in graph.incoming_barriers[process]
                for predecessor in graph.barriers[index].predecessors
                if predecessor in unsorted_processes
            )
        if process in barriers_by_process:
            path = list(barriers_by_process)
            cycle = path[path.index(process) :][::-1]
            start = cycle.index(min(cycle))
            cycle = cycle[start:] + cycle[:start]
            yield GraphDiagnostic(cycle[0], _format_cycle(graph, cycle, barriers_by_process))


def _format_cycle(graph: Graph, cycle: list[int], barriers_by_process: dict[int, Barrier]) -> str:
    path = [*cycle, cycle[0]][: _MAX_DISPLAYED_CYCLE_LENGTH + 1]
    names = [graph.definitions[process].name for process in path]
    is_truncated = len(cycle) > _MAX_DISPLAYED_CYCLE_LENGTH
    suffix = f" -> ... ({len(cycle):,} processes)" if is_truncated else ""
    lines = [f"These processes wait for each other in a cycle: {' -> '.join(names)}{suffix}"]
    for (earlier, later), (predecessor, process) in zip(
        pairwise(names), pairwise(path), strict=True
    ):
        barrier = barriers_by_process[process]
        predicate = describe_dependency(graph, barrier, predecessor, process)
        if (resource := barrier.resource) and (
            predecessor in resource.writers and process in resource.readers
        ):
            lines.append(f"    {later} reads {resource.name}, which {earlier} writes")
        elif predicate:
            lines.append(f"    {later} follows {earlier}, which {predicate}")
        else:
            lines.append(f"    {later} is declared <After> {earlier}")
    lines.append(
        "  Remove one of these. If a reader should see the old data, put the writer <After> it."
    )
    return "\n".join(lines)


def find_unordered_writers(graph: Graph) -> Iterator[GraphDiagnostic]:
    ranks = {process: rank for rank, process in enumerate(graph.topological_order)}
    # For each writer: the writers that must be its ancestors, each with the common resource.
    required_ancestors: defaultdict[int, dict[int, Resource]] = defaultdict(dict)
    for resource in graph.resources:
        if len(explicit_writers := resource.explicit_writers) > 1:
            writers = sorted(filter(ranks.__contains__, explicit_writers), key=ranks.__getitem__)
            for earlier, later in _list_required_pairs(writers, resource.shared_writers):
                required_ancestors[later][earlier] = resource
    for later, resources_by_writer in required_ancestors.items():
        for earlier in sorted(_find_non_ancestors(graph, later, resources_by_writer, ranks)):
            first, second = graph.definitions[earlier], graph.definitions[later]
            hint = _IGNORE_HINT if first.binding_inference or second.binding_inference else ""
            yield GraphDiagnostic(
                later,
                f"Processes '{first.name}' and '{second.name}' both write "
                f"'{resources_by_writer[earlier].name}', and their order is undefined. Order them "
                f'with <After>, or mark the output shared="true" in both to allow any order.{hint}',
            )


def _list_required_pairs(
    writers: list[int], shared_writers: frozenset[int]
) -> Iterator[tuple[int, int]]:
    """Yield the (earlier, later) pairs of `writers` that the graph must order.

    These are the fewest pairs that transitively order each exclusive writer with every other
    writer.
    """
    last_exclusive_writer: list[int] = []
    later_shared_writers: list[int] = []
    for writer in writers:
        if writer in shared_writers:
            yield from ((earlier, writer) for earlier in last_exclusive_writer)
            later_shared_writers.append(writer)
        else:
            earlier_writers = later_shared_writers or last_exclusive_writer
            yield from ((earlier, writer) for earlier in earlier_writers)
            last_exclusive_writer, later_shared_writers = [writer], []


def _find_non_ancestors(
    graph: Graph, process: int, candidates: Iterable[int], ranks: dict[int, int]
) -> set[int]:
    """Return those of `candidates` that are not ancestors of `process`."""
    remaining = set(candidates)
    min_rank = min(ranks[candidate] for candidate in remaining)
    for ancestor in graph.walk_breadth_first(
        [process], Direction.UPSTREAM, should_expand=lambda other: ranks[other] > min_rank
    ):
        remaining.discard(ancestor)
        if not remaining:
            break
    return remaining
