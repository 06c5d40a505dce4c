"""Requires processes that may write or filter rows by `batch_id` to run in the same batch.

The same applies to `batch_start`. In another batch, a filter would get another value and find no
rows. Whether a process filters by the value or only logs it is unknown, so any use counts.
"""

from collections.abc import Collection, Sequence

from orchestrator.graph.dag import Graph
from orchestrator.graph.staging import find_tagging_processes
from orchestrator.model.errors import PreconditionError
from orchestrator.model.formatting import format_names
from orchestrator.model.names import DatabaseScopes
from orchestrator.operations.batches.parameters import ParameterUsage
from orchestrator.store.batches import Batch
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.processes import StoredProcess


def prefetch_tag_parameters(
    process_ids: Collection[int],
    current: Sequence[StoredProcess],
    scopes: DatabaseScopes,
    usage: ParameterUsage,
) -> None:
    """Load into `usage` the parameters of the processes in `process_ids` and their ancestors."""
    graph = get_graph([process.definition for process in current], scopes)
    indexes = {index for index, process in enumerate(current) if process.id in process_ids}
    for index in indexes | graph.get_ancestors(indexes):
        usage.get_parameter_names(current[index].definition)


class TaggedRowChecker:
    """Checks that processes which tag and filter rows by `batch_id` run in one batch.

    `current` is the group's configured processes. Call `prefetch_tag_parameters` before taking
    the write lock, because it may query databases.
    """

    def __init__(
        self, current: Sequence[StoredProcess], scopes: DatabaseScopes, usage: ParameterUsage
    ) -> None:
        self._current = current
        self._graph: Graph = get_graph([process.definition for process in current], scopes)
        self._usage = usage

    def check_other_batch(
        self, batch: Batch, pending_ids: Collection[int], process_ids: Collection[int]
    ) -> None:
        """Raise PreconditionError if any of `process_ids` must run in unfinished `batch`.

        That applies to a process that may tag or filter rows by batch, and that is among
        `pending_ids`, the unfinished processes of `batch`, or their ancestors.
        """
        pending = self._get_indexes(pending_ids)
        required = pending | self._graph.get_ancestors(pending)
        producers, consumers = self._find_tagging_processes(required)
        if conflicts := (producers | consumers) & self._get_indexes(process_ids):
            raise PreconditionError(
                f"Batch {batch.id} is unfinished and depends on {self._format_names(consumers)}, "
                "which may select its input rows by batch_id or batch_start. Those rows could be "
                f"lost if another batch ran {self._format_names(conflicts)}. Use `orchestrator "
                f"restart --batch {batch.id}`, or discard that batch with `submit-batch --abandon`."
            )

    def check_rewind(self, rewound_ids: Collection[int], later_run_ids: Collection[int]) -> None:
        """Raise if a later batch has run a process that tags the input rows of `rewound_ids`."""
        producers, consumers = self._find_tagging_processes(self._get_indexes(rewound_ids))
        retagged = producers & self._get_indexes(later_run_ids) - self._get_indexes(rewound_ids)
        if retagged:
            raise PreconditionError(
                f"{self._format_names(consumers)} may select its input rows by batch_id or "
                f"batch_start, and a later batch has run {self._format_names(retagged)} with other "
                "values. Rewind from that process, or start a new batch."
            )

    def _find_tagging_processes(self, indexes: set[int]) -> tuple[set[int], set[int]]:
        return find_tagging_processes(self._graph, indexes, self._usage.is_possible_parameter_user)

    def _get_indexes(self, process_ids: Collection[int]) -> set[int]:
        return {index for index, process in enumerate(self._current) if process.id in process_ids}

    def _format_names(self, indexes: Collection[int]) -> str:
        return format_names([self._current[index].definition.name for index in sorted(indexes)])
