"""Determines which of a process's outputs may be tables to maintain, and in which databases."""

from functools import cached_property

from orchestrator.graph.dag import Graph
from orchestrator.graph.resources import Resource
from orchestrator.model.maintenance import MaintenanceSpec, TableName
from orchestrator.model.names import TableReference, is_path, normalize_name_part, split_name
from orchestrator.model.process import Definition, Output, TableOutput
from orchestrator.model.properties import Properties


class MaintenancePlanner:
    """Builds the `MaintenanceSpec` for each process of `graph`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._scopes = graph.scopes

    def build_spec(self, definition: Definition, properties: Properties) -> MaintenanceSpec:
        return MaintenanceSpec(
            self._list_tables(definition),
            properties.index_rebuild_mode,
            properties.fragmentation_threshold,
            properties.index_log_level,
            properties.poll_interval_seconds,
        )

    def _list_tables(self, definition: Definition) -> tuple[TableName, ...]:
        """Return the output tables of `definition`, without duplicates.

        A table that is both declared and inferred keeps its declared rebuild mode.
        """
        tables: dict[object, TableName] = {}
        for output in definition.all_outputs if self._scopes.by_name else ():
            reference = self._locate_output(output, definition)
            if reference and reference.database_key in self._scopes.by_name:
                key = tuple(map(str.casefold, reference))
                tables.setdefault(key, TableName(*reference, output.index_rebuild_mode))
        return tuple(tables.values())

    def _locate_output(self, output: Output, definition: Definition) -> TableReference | None:
        if is_path(output.name):
            return None
        if isinstance(output, TableOutput):
            return output.reference
        parts = split_name(output.name)
        if reference := self._scopes.locate_table(parts, definition.scope_key):
            return reference
        if resource := self._resources_by_short_name.get(output.name):
            database_key, schema, _ = resource.parts
            return TableReference(database_key, schema, parts[-1])
        # Without a default database, the first of two parts can only be a database.
        is_qualified = len(parts) == 2
        return TableReference(normalize_name_part(parts[0]), "", parts[1]) if is_qualified else None

    @cached_property
    def _resources_by_short_name(self) -> dict[str, Resource]:
        """The fully qualified resource for each output name, keyed by the declared name.

        Only outputs of processes that have no database scope are included.
        """
        definitions = self._graph.definitions
        return {
            name: resource
            for resource in self._graph.resources
            if len(resource.parts) == 3
            for process, name in resource.explicit_writers.items()
            if definitions[process].scope_key not in self._scopes.by_name
        }
