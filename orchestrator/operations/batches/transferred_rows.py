"""Finds the processes that could miss or duplicate the new rows of an incremental transfer.

An incremental transfer delivers each row once, as does an extract whose watermark has advanced.
"""

import re
from collections.abc import Collection, Sequence

from orchestrator.graph.dag import Graph
from orchestrator.graph.staging import ParameterTest, find_staging_consumers, uses_batch_identity
from orchestrator.model.errors import PreconditionError
from orchestrator.model.formatting import format_names
from orchestrator.model.process import Definition, WriteMode
from orchestrator.model.status import BatchStatus
from orchestrator.operations.batches.skipped_readers import replaces_outputs
from orchestrator.store.batches import Batch

_METADATA_PATTERN = re.compile(r"sprockit_(?:batch|execution)", re.IGNORECASE)


def find_transfer_consumers(
    graph: Graph, transfer: int, may_use_parameter: ParameterTest
) -> set[int]:
    """Return the descendants that must consume the rows of `transfer` before it runs again."""

    def may_filter_by(definition: Definition, name: str) -> bool:
        # The rows stay in the table, and any later batch can have the same date.
        return name != "batch_date" and may_use_parameter(definition, name)

    consumers = find_staging_consumers(graph, transfer, may_filter_by)
    return consumers | _find_batch_consumers(graph, transfer, may_filter_by)


def check_refresh_cannot_double_rows(
    graph: Graph, transfers: Collection[int], uses_parameter: ParameterTest
) -> None:
    """Raise PreconditionError if a descendant could append the refreshed rows of `transfers`.

    A full refresh gives every row new metadata, so a process that selects by it reads them again.
    """
    definitions = graph.definitions
    for transfer in transfers:
        consumers = _find_batch_consumers(graph, transfer, uses_parameter)
        consumers.update(
            index
            for index in graph.get_descendants([transfer])
            if definitions[index].is_incremental_transfer
            and _METADATA_PATTERN.search(definitions[index].script)
        )
        if names := [
            definitions[index].name
            for index in sorted(consumers.difference(transfers))
            if _may_append_rows(definitions[index])
        ]:
            raise PreconditionError(
                f"A full refresh gives the rows of {definitions[transfer].name} new batch and "
                f"execution ids, so {format_names(names)} could load them a second time. Delete "
                "the rows that it has loaded, unless it skips duplicates. Then repeat the command "
                "with --abandon, and include that process in the batch."
            )


def _find_batch_consumers(graph: Graph, transfer: int, uses_parameter: ParameterTest) -> set[int]:
    """Return the descendants that may select the rows of `transfer` by their batch.

    The result includes the processes that load those rows from a staging table.
    """
    consumers: set[int] = set()
    visited: set[int] = set()
    stack = [transfer]
    while stack:
        for index in set(graph.get_successors(stack.pop())) - visited:
            visited.add(index)
            definition = graph.definitions[index]
            if uses_batch_identity(definition, uses_parameter):
                consumers |= {index, *find_staging_consumers(graph, index, uses_parameter)}
            # A process can pass the metadata on, but an output table gets metadata of its own.
            if (
                not definition.output_table
                or len(graph.get_outputs(index)) > 1
                or _METADATA_PATTERN.search(definition.script)
            ):
                stack.append(index)
    return consumers


def _may_append_rows(definition: Definition) -> bool:
    if definition.output_table:
        return definition.output_table.mode is WriteMode.APPEND
    return definition.traits.is_runnable and not replaces_outputs(definition)


def describe_unconsumed_rows(
    batch: Batch, transfer_name: str, consumer_names: Sequence[str], *, is_tagged: bool
) -> str:
    """Return the error for rows of `transfer_name` that `consumer_names` have not consumed.

    `is_tagged` is whether a consumer may select its rows by batch_id or batch_start.
    """
    if batch.status is not BatchStatus.DONE:
        hint = f"Finish it with `orchestrator restart --batch {batch.id}`, or use"
    elif is_tagged:
        hint = f"Load the rows of batch {batch.id} manually, and then use"
    else:
        hint = f"Run that first with --select and --date {batch.date}, or use"
    return (
        f"Batch {batch.id} stored new rows with {transfer_name}, but "
        f"{format_names(consumer_names)} has not loaded them. No later batch transfers those rows "
        f"again, so they could be lost. {hint} `orchestrator submit-batch --abandon`."
    )
