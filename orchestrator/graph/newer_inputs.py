"""Finds the inputs that were written after the process that reads them last started."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from orchestrator.graph.dag import Graph
from orchestrator.graph.implicit import is_read_by
from orchestrator.graph.resources import Resource
from orchestrator.graph.view_definitions import list_declared_view_readers
from orchestrator.graph.work_tables import list_work_table_uses
from orchestrator.graph.write_history import WriteHistory
from orchestrator.model.names import normalize_name
from orchestrator.model.resource_writes import ResourceWrite, WriteOutcome
from orchestrator.model.targets import Target


class _Input(NamedTuple):
    resource: Resource
    #: Whether each target of the process reads a different table.
    is_member_table: bool
    #: The processes whose writes of `resource` are not input to the process.
    ignored_processes: tuple[int, ...]


#: The inputs of each process that has been evaluated. They depend only on the graph.
_inputs_by_graph = WeakKeyDictionary[Graph, dict[int, list[_Input]]]()


class NewerInputFinder:
    def __init__(self, history: WriteHistory) -> None:
        self._history = history
        self._graph = history.graph
        self._inputs_by_process = _inputs_by_graph.setdefault(self._graph, {})

    def find_newer_input(
        self, process: int, target: Target | None, output_write: ResourceWrite
    ) -> tuple[Resource, ResourceWrite] | None:
        """Return an input of `process` with a write that `output_write` does not reflect."""
        history, resolver = self._history, self._history.resolver
        for resource, is_member_table, ignored_processes in self._get_inputs(process):
            input_target = None
            if target and is_member_table:
                if resolver.is_group_resource(resource):
                    input_target = target
                elif resource.database_key not in (None, resolver.get_database_key(target)):
                    continue
            for write in history.get_writes(resource, input_target):
                if write.end <= output_write.start:
                    break
                if (
                    write.outcome is not WriteOutcome.UNCHANGED
                    and history.index_by_process_id.get(write.process_id) not in ignored_processes
                    and not self._is_in_batch_order(write, process, output_write)
                ):
                    return resource, write
        return None

    def has_input_written_after(self, process: int, time: datetime) -> bool:
        """Return whether any write of an input of `process` ended after `time`."""
        for resource, _, _ in self._get_inputs(process):
            writes = self._history.get_writes(resource, None)
            if writes and writes[0].end > time:
                return True
        return False

    def _get_inputs(self, process: int) -> list[_Input]:
        if process not in self._inputs_by_process:
            self._inputs_by_process[process] = list(self._list_inputs(process))
        return self._inputs_by_process[process]

    def _is_in_batch_order(
        self, input_write: ResourceWrite, process: int, output_write: ResourceWrite
    ) -> bool:
        """Return whether one batch made both writes, in the order that its graph requires."""
        if input_write.batch_id != output_write.batch_id:
            return False
        # The ids are exact, whereas the end time comes from the handler's estimate of the clock.
        if input_write.execution_id < output_write.execution_id:
            return True
        writer = self._history.index_by_process_id.get(input_write.process_id)
        return writer is None or self._ranks.get(writer, 0) > self._ranks.get(process, 0)

    def _list_inputs(self, process: int) -> Iterator[_Input]:
        """Yield the inputs of `process`, and those of the views and Object processes it reads."""
        graph = self._graph
        overwriters = {
            use.table.parts: use.overwriters for use in list_work_table_uses(graph, process)
        }
        uses = [(process, r) for r in graph.get_inputs(process) if self._reads_rows(process, r)]
        uses += self._view_tables_by_reader.get(process, ())
        visited_processes = {process}
        while uses:
            reader, resource = uses.pop()
            definition = graph.definitions[reader]
            yield _Input(
                resource,
                self._history.resolver.is_member_table(definition, resource.readers[reader]),
                (process, *overwriters.get(resource.parts, ())),
            )
            for writer in self._passive_writers.get(resource.key, ()):
                if writer not in visited_processes:
                    visited_processes.add(writer)
                    uses += ((writer, table) for table in graph.get_inputs(writer))

    def _reads_rows(self, process: int, resource: Resource) -> bool:
        """Return whether `process` uses `resource` for more than a CREATE VIEW or a <Check>."""
        if process not in (resource.implicit_readers or ()):
            return process not in resource.view_creators
        definition, name = self._graph.definitions[process], resource.readers[process]
        view_sources = definition.inferred.view_sources if definition.inferred else ()
        return is_read_by(name, definition) and name not in view_sources

    @cached_property
    def _passive_writers(self) -> dict[str, list[int]]:
        """By resource key: the writers that never run, such as views."""
        writers = defaultdict(list)
        for process, definition in enumerate(self._graph.definitions):
            if not definition.traits.is_runnable:
                for resource in self._graph.get_outputs(process):
                    writers[resource.key].append(process)
        return writers

    @cached_property
    def _view_tables_by_reader(self) -> dict[int, list[tuple[int, Resource]]]:
        """For each process that only declares a script's view: that script, with each table."""
        graph, tables = self._graph, defaultdict[int, list[tuple[int, Resource]]](list)
        readers_by_creator = list_declared_view_readers(graph.resources, graph.definitions)
        for creator, readers in readers_by_creator.items():
            uses = [(creator, r) for r in graph.get_inputs(creator) if creator in r.view_creators]
            for reader in readers - {creator}:
                tables[reader] += uses
        return tables

    @cached_property
    def _ranks(self) -> dict[int, int]:
        """By process: its index in the topological order of its own group."""
        graph, processes_by_group = self._graph, defaultdict(list)
        for process, definition in enumerate(graph.definitions):
            processes_by_group[normalize_name(definition.group)].append(process)
        ranks = {}
        for processes in processes_by_group.values():
            group_graph = graph
            if len(processes) < len(graph):
                group_graph = Graph([graph.definitions[p] for p in processes], graph.scopes)
            for rank, index in enumerate(group_graph.topological_order):
                ranks[processes[index]] = rank
        return ranks
