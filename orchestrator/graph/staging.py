"""Traces an extract's rows through staging tables, to the tables that keep them permanently."""

from collections.abc import Callable, Iterable

from orchestrator.graph.dag import Graph
from orchestrator.graph.resources import Resource
from orchestrator.graph.work_tables import find_refills
from orchestrator.model.process import Definition

#: Takes a definition and the name of a parameter.
type ParameterTest = Callable[[Definition, str], bool]


def uses_batch_identity(definition: Definition, uses_parameter: ParameterTest) -> bool:
    """Return whether `definition` uses the parameter `batch_id` or `batch_start`.

    Such a process may tag or filter rows with a value that is unique to one batch.
    """
    return uses_parameter(definition, "batch_id") or uses_parameter(definition, "batch_start")


def may_tag_rows(definition: Definition, uses_parameter: ParameterTest) -> bool:
    """Return whether `definition` may write its batch's id into rows, as an output table does."""
    return definition.output_table is not None or uses_batch_identity(definition, uses_parameter)


def find_tagging_processes(
    graph: Graph, processes: Iterable[int], uses_parameter: ParameterTest
) -> tuple[set[int], set[int]]:
    """Return two sets: the processes that may tag rows, and those that may filter by the tag.

    A tag is a batch's id or start time. The filtering processes are a subset of `processes`, and
    the tagging processes are their ancestors.
    """
    definitions = graph.definitions
    filters = {p for p in processes if uses_batch_identity(definitions[p], uses_parameter)}
    ancestors = graph.get_ancestors(filters)
    producers = {p for p in ancestors if may_tag_rows(definitions[p], uses_parameter)}
    return producers, filters & graph.get_descendants(producers)


def find_overwriters(graph: Graph, extract: int) -> set[int]:
    """Return `extract`, and the other writers of its outputs that may lose its rows.

    These are the writers that are not its descendants, and those that reuse a work table.
    """
    writers = {writer for resource in graph.get_outputs(extract) for writer in resource.writers}
    other_writers = writers - {extract}
    refills = (
        p for table in graph.get_outputs(extract) for p in find_refills(graph, extract, table)
    )
    return {
        extract,
        *refills,
        *(other_writers and other_writers - graph.get_descendants([extract])),
    }


def find_staging_consumers(
    graph: Graph, extract: int, may_use_parameter: ParameterTest
) -> set[int]:
    """Return the descendants that must consume the rows of `extract` before `extract` reruns."""
    consumers: set[int] = set()
    stack = [extract]
    while stack:
        producer = stack.pop()
        keeps_rows = has_durable_outputs(graph, producer)
        for consumer in set(graph.get_successors(producer)) - consumers:
            definition = graph.definitions[consumer]
            # Even from a durable table, a consumer may read only the rows of its batch or its date.
            if (
                not keeps_rows
                or uses_batch_identity(definition, may_use_parameter)
                or may_use_parameter(definition, "batch_date")
            ):
                consumers.add(consumer)
                stack.append(consumer)
    return consumers


def has_durable_outputs(graph: Graph, process: int) -> bool:
    outputs = graph.get_outputs(process)
    return bool(outputs) and all(is_durable(graph, resource) for resource in outputs)


def is_durable(graph: Graph, resource: Resource) -> bool:
    """Return whether every writer of `resource` is known to keep its existing rows."""
    return all(graph.definitions[writer].keeps_existing_rows for writer in resource.writers)
