"""The dependency graph as a list of processes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.barriers import Direction
from orchestrator.graph.dag import Graph
from orchestrator.graph.dependency_reasons import DependencyReason, explain_dependencies
from orchestrator.graph.resources import Resource
from orchestrator.graph.selection import list_state_selectors, select_processes
from orchestrator.model.kinds import CopyOptions
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Definition, RunCondition
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.batches.state_selectors import find_state_matches
from orchestrator.operations.lookup import find_group
from orchestrator.scheduling.durations import get_expected_seconds
from orchestrator.state.averages import compute_branch_weights
from orchestrator.store import processes
from orchestrator.store.processes import StoredProcess
from orchestrator.store.store import Store


class TransferSummary(NamedTuple):
    """How a process fills its output table."""

    mode: str
    key: list[str]
    cursor: str | None
    file: str | None


class SequencePosition(NamedTuple):
    """What orders a process in its sequence."""

    name: str
    #: A predicate that says why the process is a barrier, or None if it is not one.
    barrier_reason: str | None
    #: By the name of each direct predecessor.
    dependencies: dict[str, DependencyReason]


class ProcessNode(NamedTuple):
    name: str
    group: str
    kind: str
    is_enabled: bool
    priority: int
    inputs: list[str]
    outputs: list[str]
    predecessors: list[str]
    #: The average duration, or the `estimate` if the process has no history.
    expected_seconds: float
    branch_weight: float
    #: None if the process has no output table.
    transfer: TransferSummary | None = None
    sequence: SequencePosition | None = None
    run_on: str = RunCondition.SUCCESS
    description: str | None = None
    owner: str | None = None
    tags: Sequence[str] = ()


def describe_graph(
    project: Project,
    store: Store,
    group: str | None = None,
    selectors: Sequence[str] = (),
    exclusions: Sequence[str] = (),
) -> list[ProcessNode]:
    """Return the selected processes of `group`, or of all groups, as the next batch would run them.

    A dependency through unselected processes is listed as a direct dependency.
    """
    request = BatchRequest(selection=selectors, exclusion=exclusions)
    with store.connect() as connection:
        groups = processes.list_groups(connection)
        if group is not None or (request.all_selectors and not groups):
            groups = [find_group(connection, group)]
        process_lists = [processes.load_processes(connection, name) for name in groups]
    scopes = build_scopes(project)
    graphs = [
        Graph([process.definition for process in stored_processes], scopes)
        for stored_processes in process_lists
    ]
    for selector in request.all_selectors:
        if graphs and not any(
            list_state_selectors(g.definitions, [selector])
            or select_processes(g, [selector], strict=False)
            for g in graphs
        ):
            # Raises the error for a selector that matches nothing.
            select_processes(graphs[0], [selector])
    nodes: list[ProcessNode] = []
    for stored_processes, graph in zip(process_lists, graphs, strict=True):
        matches = find_state_matches(project, store, request, stored_processes)
        indexes = select_processes(graph, selectors, exclusions, matches, strict=False)
        nodes += _build_process_nodes(stored_processes, graph, indexes)
    return nodes


def _build_process_nodes(
    stored_processes: Sequence[StoredProcess], graph: Graph, selected_indexes: set[int]
) -> Iterator[ProcessNode]:
    branch_weights = compute_branch_weights(stored_processes, graph)
    for index in sorted(selected_indexes):
        process, definition = stored_processes[index], graph.definitions[index]
        inputs, outputs = _list_resource_names(graph, index)
        ancestors = graph.walk_breadth_first(
            [index], Direction.UPSTREAM, should_expand=lambda other: other not in selected_indexes
        )
        predecessors = sorted(selected_indexes.intersection(ancestors))
        yield ProcessNode(
            definition.name,
            definition.group,
            definition.kind,
            process.is_enabled,
            definition.priority,
            inputs,
            outputs,
            [graph.definitions[predecessor].name for predecessor in predecessors],
            get_expected_seconds(definition, process.average_seconds),
            branch_weights[index],
            _summarize_transfer(definition),
            _describe_sequence_position(graph, index),
            definition.run_on,
            definition.description,
            definition.owner,
            definition.tags,
        )


def _describe_sequence_position(graph: Graph, index: int) -> SequencePosition | None:
    if (name := graph.definitions[index].sequence) is None:
        return None
    reasons = sorted(explain_dependencies(graph, index).items())
    dependencies = {graph.definitions[process].name: reason for process, reason in reasons}
    return SequencePosition(name, graph.sequences.barrier_reasons.get(index), dependencies)


def _summarize_transfer(definition: Definition) -> TransferSummary | None:
    if (table := definition.output_table) is None:
        return None
    cursor = definition.get_options(CopyOptions).cursor
    return TransferSummary(table.mode, list(table.key), cursor, definition.file_pattern or None)


def _list_resource_names(graph: Graph, index: int) -> tuple[list[str], list[str]]:
    """Return the input names and the output names of the process at `index` in `graph`.

    The inferred resource that represents the process's own procedure or view is omitted.
    """
    definition = graph.definitions[index]
    inputs = list(definition.inputs)
    outputs = [output.name for output in definition.declared_outputs]

    def is_other_resource(resource: Resource) -> bool:
        key = normalize_name(definition.name)
        return not (definition.is_resource and resource.is_matched_by(key, graph.scopes))

    if definition.inferred:
        for resource in filter(is_other_resource, graph.get_inputs(index)):
            inputs.append(resource.readers[index])
        for resource in filter(is_other_resource, graph.get_outputs(index)):
            outputs.append(resource.writers[index])
    return list(dict.fromkeys(inputs)), list(dict.fromkeys(outputs))
