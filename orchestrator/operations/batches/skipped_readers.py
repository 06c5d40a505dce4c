"""Finds the skipped processes that have left an extract's rows in a staging table."""

from collections.abc import Collection, Mapping, Sequence
from math import inf

from orchestrator.graph.dag import Graph
from orchestrator.graph.implicit import (
    has_unknown_access,
    is_cleared_by,
    is_read_by,
    may_be_read_by,
)
from orchestrator.graph.resources import Resource
from orchestrator.graph.staging import ParameterTest, is_durable, may_tag_rows, uses_batch_identity
from orchestrator.graph.work_tables import find_refills
from orchestrator.model.process import Definition
from orchestrator.model.status import ProcessStatus
from orchestrator.store.batch_jobs import ProcessRun


class SkippedReaderFinder:
    """Follows staged rows through `consumers`. `runs` has each process's runs, by graph index."""

    def __init__(
        self,
        graph: Graph,
        consumers: Collection[int],
        runs: Mapping[int, Sequence[ProcessRun]],
        may_use_parameter: ParameterTest,
    ) -> None:
        self._graph = graph
        self._consumers = consumers
        self._runs = runs
        self._may_use_parameter = may_use_parameter

    def find_skipped_readers(
        self, extract: int, extract_run: ProcessRun, output: Resource
    ) -> dict[int, bool]:
        """Return the skipped readers of `output`, or none if any path has loaded its rows.

        Each reader maps to whether it may filter the rows by the id of the batch that wrote them.
        """
        graph, definitions = self._graph, self._graph.definitions
        skipped: dict[int, bool] = {}
        visited: set[tuple[int, ProcessRun]] = set()
        stack = [(extract, extract_run, output, False)]
        while stack:
            producer, producer_run, table, is_tagged = stack.pop()
            is_tagged |= may_tag_rows(definitions[producer], self._may_use_parameter)
            may_filter = {
                reader: is_tagged
                and uses_batch_identity(definitions[reader], self._may_use_parameter)
                for reader in sorted(self._find_readers(producer, table))
            }
            successes = {
                (reader, run)
                for reader in may_filter
                for run in list_later_successes(self._runs[reader], producer_run)
                if run.batch_id == producer_run.batch_id or not may_filter[reader]
            }
            loads = {(reader, run) for reader, run in successes if self._is_load(reader, table)}
            if not loads:
                successful_readers = {reader for reader, _ in successes}
                skipped |= {
                    reader: may_filter[reader]
                    for reader in may_filter.keys() - successful_readers
                    if any(run.is_skipped for run in self._runs[reader])
                    and not self._is_optional_reader(reader, table, successful_readers)
                }
            for reader, run in loads - visited:
                if not replaces_outputs(definitions[reader]):
                    return {}
                outputs = (other for other in graph.get_outputs(reader) if other is not table)
                stack += ((reader, run, other, is_tagged) for other in outputs)
            visited |= loads
        return dict(sorted(skipped.items()))

    def _is_load(self, reader: int, table: Resource) -> bool:
        """Return whether `reader` only reads `table`, or empties it after loading its rows."""
        name = table.writers.get(reader)
        return name is None or is_cleared_by(name, self._graph.definitions[reader])

    def _is_optional_reader(self, reader: int, table: Resource, writers: Collection[int]) -> bool:
        """Return whether `reader` may be skipped, given that `writers` of `table` have succeeded.

        Those may only have validated `table`, so a `reader` with outputs is required. So is a
        `reader` with unknown writes, unless one of `writers` is known to read `table`.
        """
        definitions = self._graph.definitions
        if not writers or self._graph.get_outputs(reader):
            return False
        return not has_unknown_access(definitions[reader]) or any(
            writer in table.readers or is_read_by(table.writers[writer], definitions[writer])
            for writer in writers
        )

    def _find_readers(self, producer: int, table: Resource) -> set[int]:
        """Return the runnable consumers, except `producer`, that need its rows in `table`."""
        definitions, may_use = self._graph.definitions, self._may_use_parameter
        # A load that deletes or marks its staged rows is only among that table's writers.
        draining_loads = (
            writer
            for writer, name in table.writers.items()
            if len(self._graph.get_outputs(writer)) > 1
            and may_be_read_by(name, definitions[writer])
        )
        keeps_rows = is_durable(self._graph, table)
        keys = self._graph.sequences.keys
        refill = min(find_refills(self._graph, producer, table), default=inf)
        return {
            reader
            for reader in {*table.readers, *draining_loads} - {producer}
            if reader in self._consumers
            and (reader < refill or keys.get(reader) != keys[producer])
            and (definition := definitions[reader]).traits.is_runnable
            and (
                not keeps_rows
                or uses_batch_identity(definition, may_use)
                or may_use(definition, "batch_date")
            )
        }


def list_later_successes(runs: Sequence[ProcessRun], earlier_run: ProcessRun) -> list[ProcessRun]:
    """Return the `runs` after `earlier_run` that succeeded and were not skipped."""
    return [
        run
        for run in runs
        if run.status is ProcessStatus.DONE
        and not run.is_skipped
        and (run.execution_id or 0) > (earlier_run.execution_id or inf)
    ]


def replaces_outputs(definition: Definition) -> bool:
    """Return whether `definition` is known to empty every table that it writes."""
    inferred = definition.inferred
    if not (inferred and inferred.writes):
        return False
    appended_tables = set(inferred.accumulates or ()).difference(inferred.reads, inferred.moves)
    return not appended_tables and set(inferred.writes) <= set(inferred.clears)
