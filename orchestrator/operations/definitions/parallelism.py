"""Measures how far a sequence can run in parallel, and finds what limits it."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.barriers import PredecessorMaxTracker
from orchestrator.graph.dag import Graph
from orchestrator.inference.process_analyzer import ProcessAnalyzer
from orchestrator.model.formatting import format_count, format_names
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import Definition, RunCondition
from orchestrator.operations.definitions.bookkeeping import is_bookkeeping_table

_MAX_LISTED_COUNT = 3


class Parallelism(NamedTuple):
    #: The number of processes in the longest chain of dependencies.
    depth: int
    #: The causes of that chain, as sentences.
    limits: list[str]
    #: The log tables that lengthen the chain, as the value for the setting of this name.
    ignore_resources: list[str]
    depth_without_log_tables: int


def measure_parallelism(
    project: Project, analyzer: ProcessAnalyzer, definitions: Sequence[Definition]
) -> Parallelism:
    scopes = build_scopes(project)
    graph = build_inferred_graph(analyzer, definitions, scopes)
    chain = _find_longest_chain(graph)
    log_keys = [
        resource.key for resource in graph.resources if is_bookkeeping_table(graph, resource)
    ]
    depth = len(chain)
    if log_keys:
        scopes = scopes._replace(ignored=(*scopes.ignored, *log_keys))
        depth = len(_find_longest_chain(Graph(graph.definitions, scopes)))
    log_keys = log_keys if depth < len(chain) else []
    return Parallelism(len(chain), _describe_limits(graph, chain), log_keys, min(depth, len(chain)))


def build_inferred_graph(
    analyzer: ProcessAnalyzer, definitions: Sequence[Definition], scopes: DatabaseScopes
) -> Graph:
    def add_inference(definition: Definition) -> Definition:
        analysis = analyzer.analyze_process(definition)
        return definition._replace(inferred=analysis.get_inferred_resources(definition))

    analyzer.register_definitions(definitions)
    return Graph([add_inference(d) if d.infer else d for d in definitions], scopes)


def _find_longest_chain(graph: Graph) -> list[int]:
    tracker = PredecessorMaxTracker[tuple[int, int]](graph, key=lambda value: value[0])
    links: dict[int, tuple[int, int | None]] = {}
    for process in graph.topological_order:
        depth, predecessor = tracker.get_maximum(process) or (0, None)
        links[process] = depth + 1, predecessor
        tracker.add_value(process, (depth + 1, process))
    chain = [max(links, key=lambda process: links[process][0])]
    while (predecessor := links[chain[-1]][1]) is not None:
        chain.append(predecessor)
    return chain[::-1]


def _describe_limits(graph: Graph, chain: Sequence[int]) -> list[str]:
    link_counts = Counter(
        name
        for earlier, later in pairwise(chain)
        for name in {
            barrier.resource.name
            for barrier in map(graph.barriers.__getitem__, graph.incoming_barriers[later])
            if barrier.resource and earlier in barrier.predecessors
        }
    )
    ranked_counts = sorted(link_counts.items(), key=lambda item: (-item[1], item[0]))
    limits = [
        f"{name} orders {count + 1:,} processes of the longest chain."
        for name, count in ranked_counts[:_MAX_LISTED_COUNT]
        if count > 1
    ]
    names_by_reason: dict[str, list[str]] = {}
    for process, reason in graph.sequences.barrier_reasons.items():
        if (definition := graph.definitions[process]).run_on is RunCondition.SUCCESS:
            names_by_reason.setdefault(reason, []).append(definition.name)
    limits += (
        f"{format_count(len(names), 'barrier')}, where the process {reason}: "
        f"{format_names(names, _MAX_LISTED_COUNT)}."
        for reason, names in names_by_reason.items()
    )
    if chain[1:] and not limits:
        names = [graph.definitions[process].name for process in chain]
        limits.append(f"The longest chain is {format_names(names)}.")
    return limits if len(graph) > 1 else []
