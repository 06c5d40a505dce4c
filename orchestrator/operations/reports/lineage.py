"""The upstream and downstream lineage of a resource or process, across all groups."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.barriers import Direction
from orchestrator.graph.dag import Graph
from orchestrator.graph.resources import Resource
from orchestrator.graph.view_links import ViewLinks
from orchestrator.graph.write_history import WriteHistory, WriteSummary
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution import Effect
from orchestrator.model.formatting import format_names, format_suggestion
from orchestrator.model.names import normalize_name, normalize_search_text
from orchestrator.model.resource_writes import ResourceWrite, WriteOutcome
from orchestrator.model.status import ExecutionStatus
from orchestrator.state.freshness import FreshnessEvaluator
from orchestrator.store import processes
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.queries.executions import Execution, load_executions
from orchestrator.store.store import Store
from orchestrator.store.view_lineage import load_view_sources

NodeKind = Literal["process", "resource"]


class ResourceListing(NamedTuple):
    resources: Sequence[Resource]
    #: The keys of the database views that no process writes, and whose sources are known.
    view_keys: set[str]


class AmbiguousResourceError(InvalidInputError):
    """A name matches several resources."""

    def __init__(self, name: str, listing: ResourceListing) -> None:
        keys = [resource.key for resource in listing.resources]
        super().__init__(f"'{name}' could be any of {format_names(keys)}.")
        self.listing = listing


class LineageNode(NamedTuple):
    #: The number of edges from the start. A direct neighbor has 1.
    distance: int
    kind: NodeKind
    name: str


class PartialWrite(NamedTuple):
    """A load that failed part-way, and that no later write has repaired."""

    process: str
    target: str | None
    batch_id: int
    execution_id: int
    end: datetime


class Lineage(NamedTuple):
    name: str
    kind: NodeKind
    upstream: list[LineageNode]
    downstream: list[LineageNode]
    #: The execution of the latest Complete write of the resource, or by the process.
    last_write: Execution | None
    last_write_batch_id: int | None
    #: The end of the latest Complete or Unchanged write.
    last_verified: datetime | None
    partial_write: PartialWrite | None
    #: If targets write the resource, the one that is least up to date, which the writes describe.
    target: str | None
    #: Why the resource is stale, or None if it is not.
    stale_reason: str | None


def list_resources(project: Project, store: Store, search: str) -> ResourceListing:
    """Return the resources whose key contains `search`, sorted by name."""
    with store.connect() as connection:
        definitions = [
            p.definition for p in processes.load_processes(connection) if not p.is_retired
        ]
        view_sources = load_view_sources(connection)
    graph = get_graph(definitions, build_scopes(project))
    search_key = normalize_search_text(search)
    matches = (
        resource
        for resource in graph.resources
        if search_key in normalize_search_text(resource.key)
    )
    resources = sorted(_deduplicate_resources(matches), key=lambda resource: resource.parts)
    return _build_listing(resources, ViewLinks(graph, view_sources))


def trace_lineage(project: Project, store: Store, name: str) -> Lineage:
    with store.connect() as connection:
        evaluator = FreshnessEvaluator(connection, project)
        history, process_names = evaluator.history, evaluator.process_names
        graph = history.graph
        links = ViewLinks(graph, load_view_sources(connection))
        start_processes, start_resources = _resolve_process_or_resource(graph, links, name)
        target, write, verified_write, partial_writes = (
            _summarize_process_writes(history, start_processes[0])
            if start_processes
            else history.summarize_writes(start_resources[0])[0]
        )
        last_write = _load_execution(connection, write, process_names) if write else None
    partial_write = next(
        (
            PartialWrite(process_names[w.process_id], w.target, w.batch_id, w.execution_id, w.end)
            for w in partial_writes
        ),
        None,
    )
    is_written_resource = not start_processes and history.list_writers(start_resources[0])
    return Lineage(
        graph.definitions[start_processes[0]].name if start_processes else start_resources[0].name,
        "process" if start_processes else "resource",
        _walk_lineage(graph, links, start_processes, start_resources, Direction.UPSTREAM),
        _walk_lineage(graph, links, start_processes, start_resources, Direction.DOWNSTREAM),
        last_write,
        write.batch_id if write else None,
        verified_write.end if verified_write else None,
        partial_write,
        target.name if target else None,
        evaluator.evaluate_resource(start_resources[0]).reason if is_written_resource else None,
    )


def _build_listing(resources: Sequence[Resource], links: ViewLinks) -> ResourceListing:
    views = (r for r in resources if links.get_neighbors(r, Direction.UPSTREAM))
    return ResourceListing(resources, {view.key for view in views})


def _summarize_process_writes(history: WriteHistory, process: int) -> WriteSummary:
    """Return the latest writes by `process`, of any resource and on any target."""
    writes = [w for w in history.writes if w.process_id == history.process_ids[process]]
    latest_by_target = {write.target: write for write in reversed(writes)}
    return WriteSummary(
        None,
        next((write for write in writes if write.outcome is WriteOutcome.COMPLETE), None),
        next((write for write in writes if write.outcome is not WriteOutcome.PARTIAL), None),
        [write for write in latest_by_target.values() if write.outcome is WriteOutcome.PARTIAL],
    )


def _load_execution(
    connection: Connection, write: ResourceWrite, process_names: Mapping[int, str]
) -> Execution:
    """Return the execution of the Complete `write`, rebuilding it if it has been purged."""
    for execution in load_executions(connection, [write.execution_id]):
        return execution
    return Execution(
        write.execution_id,
        process_names[write.process_id],
        write.target,
        ExecutionStatus.DONE.value,
        write.start,
        write.end,
        error=None,
        handler=None,
        effect=Effect.COMPLETE.value,
        properties={},
    )


def _resolve_process_or_resource(
    graph: Graph, links: ViewLinks, name: str
) -> tuple[list[int], list[Resource]]:
    """Return either the processes or the resource that `name` identifies.

    A resource that has a writer takes precedence over a process of the same name.
    """
    key = normalize_name(name)
    matches = [
        resource for resource in graph.resources if resource.is_matched_by(key, graph.scopes)
    ]
    exact_matches = [resource for resource in matches if resource.key == key]
    resources = exact_matches or _deduplicate_resources(matches)
    process_indexes = [
        index
        for index, definition in enumerate(graph.definitions)
        if normalize_name(definition.name) == key
    ]
    writers = {writer for resource in resources for writer in resource.writers}
    if process_indexes and writers.issubset(process_indexes):
        is_resource = graph.definitions[process_indexes[0]].is_resource
        if is_resource or not writers:
            return process_indexes, []
    if len(resources) > 1:
        raise AmbiguousResourceError(name, _build_listing(resources, links))
    if not resources:
        known_names = [definition.name for definition in graph.definitions]
        known_names += (resource.name for resource in graph.resources)
        suggestion = format_suggestion(name, known_names)
        raise InvalidInputError(f"There is no process or resource '{name}'.{suggestion}")
    return [], resources


def _deduplicate_resources(resources: Iterable[Resource]) -> list[Resource]:
    """Keep the first of the resources that have the same name, readers and writers.

    A table of a target group is a separate resource in each of the group's databases.
    """
    resources_by_usage: dict[object, Resource] = {}
    for resource in resources:
        usage = resource.name, tuple(resource.readers), tuple(resource.writers)
        resources_by_usage.setdefault(usage, resource)
    return list(resources_by_usage.values())


def _walk_lineage(
    graph: Graph,
    links: ViewLinks,
    start_processes: Sequence[int],
    start_resources: Sequence[Resource],
    direction: Direction,
) -> list[LineageNode]:
    """Return the nodes reachable in `direction` from the start nodes, nearest first.

    The start nodes are `start_processes` and `start_resources`. `Graph.walk_breadth_first` does not
    apply, because resources are nodes here too.
    """
    is_upstream = direction is Direction.UPSTREAM
    get_resources = graph.get_inputs if is_upstream else graph.get_outputs
    get_neighbors = graph.get_predecessors if is_upstream else graph.get_successors
    distinct_resources = _deduplicate_resources([*start_resources, *graph.resources])
    unvisited_parts = {resource.parts for resource in distinct_resources}
    unvisited_parts -= {resource.parts for resource in start_resources}
    visited_processes = set(start_processes)
    process_frontier, resource_frontier = start_processes, start_resources
    nodes: list[LineageNode] = []
    distance = 0
    while process_frontier or resource_frontier:
        distance += 1
        next_processes: set[int] = set()
        adjacent_resources: list[Resource] = []
        for resource in resource_frontier:
            next_processes.update(resource.writers if is_upstream else resource.readers)
            adjacent_resources += links.get_neighbors(resource, direction)
        for process in process_frontier:
            next_processes.update(get_neighbors(process, after_only=True))
            adjacent_resources += get_resources(process)
        next_resources = []
        for resource in adjacent_resources:
            if resource.parts in unvisited_parts:
                unvisited_parts.remove(resource.parts)
                next_resources.append(resource)
        process_frontier = sorted(next_processes - visited_processes)
        resource_frontier = next_resources
        visited_processes.update(process_frontier)
        for process in process_frontier:
            nodes.append(LineageNode(distance, "process", graph.definitions[process].name))
        nodes += (LineageNode(distance, "resource", resource.name) for resource in next_resources)
    return nodes
