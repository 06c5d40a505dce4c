"""The part of a dependency graph that is small enough to draw."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum, auto
from itertools import chain, zip_longest
from math import ceil
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.barriers import Direction
from orchestrator.graph.dag import Graph
from orchestrator.graph.dependency_reasons import (
    describe_dependency,
)
from orchestrator.model.formatting import format_count
from orchestrator.model.job import UNSELECTED_REASON
from orchestrator.model.names import normalize_search_text
from orchestrator.model.status import FAILED_STATUSES, DisplayStatus, ProcessStatus
from orchestrator.operations.lookup import find_group
from orchestrator.state.batch_graph import load_batch_graph
from orchestrator.store import processes
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.queries.status_grid import load_display_statuses
from orchestrator.store.store import Store

#: A graph of at most this many processes is always drawn completely.
_MAX_COMPLETE_NODE_COUNT = 100
#: At most this fraction of a subgraph's nodes are the failures that block its focus.
_MAX_FAILURE_FRACTION = 1 / 3
#: At most this fraction are on the path from the nearest failure to the focus.
_MAX_PATH_FRACTION = 1 / 24
#: Without a search, the focus is the first process with one of these, in order of preference.
_FOCUS_STATUSES = (ProcessStatus.ERRORED, ProcessStatus.RUNNING, ProcessStatus.STOPPED)


class SequenceStep(NamedTuple):
    sequence: str
    #: The first step of a sequence is 1.
    number: int
    #: As in `SequencePosition`.
    barrier_reason: str | None


class SubgraphNode(NamedTuple):
    name: str
    #: The display status. None if the graph is not that of a batch.
    status: str | None
    kind: str
    #: Indexes into `Subgraph.nodes`, all lower than this node's index.
    predecessors: list[int]
    has_hidden_neighbors: bool
    step: SequenceStep | None = None


class EdgeKind(StrEnum):
    RESOURCE = auto()
    AFTER = auto()
    #: The cause is a sequence barrier or `runOn`.
    POSITIONAL = auto()
    #: From a failure to a process that it blocks through processes that are not drawn.
    INDIRECT = auto()


class SubgraphEdge(NamedTuple):
    predecessor: str
    successor: str
    kind: EdgeKind
    #: The name of the resource that orders the two processes, if one does.
    resource: str | None
    #: A predicate about `predecessor`, such as "writes dbo.Sales".
    reason: str


class Subgraph(NamedTuple):
    #: In topological order.
    nodes: list[SubgraphNode]
    #: By the indexes in `nodes` of the predecessor and the successor.
    edges: dict[tuple[int, int], SubgraphEdge]
    total_node_count: int
    focus_name: str | None
    #: The names of the processes that match the search.
    matches: list[str]
    #: The names of the failed processes that block the focus, nearest first.
    blocking_failures: list[str]


class SubgraphRequest(NamedTuple):
    max_node_count: int
    search: str = ""
    #: The name of the process at the center. The default is the best match of `search`.
    focus_name: str = ""


def build_batch_subgraph(store: Store, batch_id: int, request: SubgraphRequest) -> Subgraph:
    with store.connect() as connection:
        batch_graph = load_batch_graph(connection, batch_id)
        statuses_by_job = load_display_statuses(connection, [batch_id])
    statuses = [
        statuses_by_job.get((batch_id, job.process_id), UNSELECTED_REASON)
        for job in batch_graph.jobs
    ]
    return build_subgraph(batch_graph.graph, statuses, request)


def build_group_subgraph(
    project: Project, store: Store, group: str, request: SubgraphRequest
) -> Subgraph:
    with store.connect() as connection:
        stored_processes = processes.load_processes(connection, find_group(connection, group))
    graph = get_graph([process.definition for process in stored_processes], build_scopes(project))
    return build_subgraph(graph, [None] * len(graph), request)


def build_subgraph(
    graph: Graph, statuses: Sequence[str | None], request: SubgraphRequest
) -> Subgraph:
    """Return the part of `graph` to draw. `statuses` has the status of each of its processes."""
    matches = _search_processes(graph, request.search)
    requested = [*_search_processes(graph, request.focus_name)[:1], *matches[:1]]
    by_status = (statuses.index(status) for status in _FOCUS_STATUSES if status in statuses)
    focus = next(chain(requested, by_status, graph.topological_order), None)
    if focus is None:
        return Subgraph([], {}, len(graph), None, [], [])
    failures, blocked_successors = _trace_blocking_failures(graph, statuses, focus)
    visible = set(graph.topological_order)
    if len(graph) > max(request.max_node_count, _MAX_COMPLETE_NODE_COUNT):
        visible = _select_visible_processes(
            graph, focus, failures, blocked_successors, request.max_node_count
        )
    ordered = (process for process in graph.topological_order if process in visible)
    node_indexes = {process: node_index for node_index, process in enumerate(ordered)}
    edges = {process: _explain_edges(graph, process, visible) for process in node_indexes}
    for failure in visible.intersection(failures):
        path = _walk_successors(failure, blocked_successors)
        hidden_count, blocked = next((i, p) for i, p in enumerate(path) if p in visible)
        if hidden_count:
            names = (graph.definitions[process].name for process in (failure, blocked))
            reason = f"blocks it through {format_count(hidden_count, 'other process')}"
            edge = SubgraphEdge(next(names), next(names), EdgeKind.INDIRECT, None, reason)
            edges[blocked].setdefault(failure, edge)
    steps = _number_sequence_steps(graph, visible)
    nodes = [
        SubgraphNode(
            graph.definitions[process].name,
            statuses[process],
            graph.definitions[process].kind,
            [node_indexes[other] for other in sorted(edges[process])],
            not visible.issuperset(graph.get_predecessors(process) + graph.get_successors(process)),
            steps.get(process),
        )
        for process in node_indexes
    ]
    return Subgraph(
        nodes,
        {
            (node_indexes[predecessor], node_indexes[process]): edge
            for process, incoming_edges in edges.items()
            for predecessor, edge in incoming_edges.items()
        },
        len(graph),
        graph.definitions[focus].name if requested or len(nodes) < len(graph) else None,
        [graph.definitions[process].name for process in matches],
        [graph.definitions[process].name for process in failures],
    )


def _trace_blocking_failures(
    graph: Graph, statuses: Sequence[str | None], start: int
) -> tuple[list[int], dict[int, int]]:
    """Return the failed processes that block `start`, nearest first.

    Also return, for each of them and each process between, its successor on the way to `start`.
    """

    def may_be_blocked(process: int) -> bool:
        # A pending skip is displayed in place of the status Blocked.
        is_unconditional = process not in graph.conditional_processes
        return statuses[process] == ProcessStatus.BLOCKED or (
            is_unconditional and statuses[process] == DisplayStatus.TO_BE_SKIPPED
        )

    failures: list[int] = []
    successors: dict[int, int] = {}
    visited_barriers: set[int] = set()
    queue = deque([start] if may_be_blocked(start) else [])
    while queue:
        process = queue.popleft()
        for index in graph.incoming_barriers[process]:
            if index in visited_barriers:
                continue
            visited_barriers.add(index)
            for other in graph.barriers[index].predecessors:
                if other in successors:
                    continue
                successors[other] = process
                if statuses[other] in FAILED_STATUSES:
                    failures.append(other)
                elif (
                    may_be_blocked(other)
                    or statuses[other] == UNSELECTED_REASON
                    or (
                        graph.is_order_transitive(other)
                        and other not in graph.conditional_processes
                    )
                ):
                    queue.append(other)
    return failures, successors


def _select_visible_processes(
    graph: Graph,
    focus: int,
    failures: Sequence[int],
    blocked_successors: Mapping[int, int],
    max_count: int,
) -> set[int]:
    """Return `focus`, its nearest `failures`, and then its neighbors."""
    visible = {focus, *failures[: max(1, int(max_count * _MAX_FAILURE_FRACTION))]}
    neighbors: Iterable[int] = _walk_nodes_by_distance(graph, focus)
    if failures:
        # Few other ancestors are drawn, so that the failures are near `focus` on the screen.
        path = list(_walk_successors(failures[0], blocked_successors))
        neighbors = chain(
            path[-1 - ceil(max_count * _MAX_PATH_FRACTION) :],
            graph.get_predecessors(focus),
            graph.walk_breadth_first([focus], Direction.DOWNSTREAM),
        )
    for process in neighbors:
        if len(visible) >= max_count:
            break
        visible.add(process)
    return visible


def _walk_successors(process: int, successors: Mapping[int, int]) -> Iterator[int]:
    while process in successors:
        yield (process := successors[process])


def _explain_edges(graph: Graph, process: int, visible: set[int]) -> dict[int, SubgraphEdge]:
    """Return the edge from each `visible` predecessor of `process`. A resource takes precedence."""
    name, edges = graph.definitions[process].name, {}
    barriers = (graph.barriers[index] for index in graph.incoming_barriers[process])
    for barrier in sorted(barriers, key=lambda barrier: barrier.resource is None):
        resource_name = barrier.resource.name if barrier.resource else None
        other_kind = EdgeKind.POSITIONAL if barrier.is_positional else EdgeKind.AFTER
        for other in visible.intersection(barrier.predecessors):
            if other not in edges:
                edges[other] = SubgraphEdge(
                    graph.definitions[other].name,
                    name,
                    EdgeKind.RESOURCE if resource_name else other_kind,
                    resource_name,
                    describe_dependency(graph, barrier, other, process) or "is named in <After>",
                )
    return edges


def _number_sequence_steps(graph: Graph, visible: set[int]) -> dict[int, SequenceStep]:
    step_counts: Counter[str] = Counter()
    steps = {}
    for process, key in graph.sequences.keys.items():
        step_counts[key] += 1
        if process in visible:
            steps[process] = SequenceStep(
                graph.definitions[process].sequence or key,
                step_counts[key],
                graph.sequences.barrier_reasons.get(process),
            )
    return steps


def _walk_nodes_by_distance(graph: Graph, start: int) -> Iterator[int]:
    """Yield the descendants and ancestors of `start` alternately, nearest first."""
    pairs = zip_longest(
        graph.walk_breadth_first([start], Direction.DOWNSTREAM),
        graph.walk_breadth_first([start], Direction.UPSTREAM),
    )
    return (process for pair in pairs for process in pair if process is not None)


def _search_processes(graph: Graph, search: str) -> list[int]:
    """Return the indexes of the processes whose names contain `search`, an exact match first."""
    if not (search_key := normalize_search_text(search)):
        return []
    keys = [normalize_search_text(definition.name) for definition in graph.definitions]
    matches = (index for index, key in enumerate(keys) if search_key in key)
    return sorted(matches, key=lambda index: keys[index] != search_key)
