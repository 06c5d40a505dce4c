"""Indexes the tables that a project's processes may create or alter when they run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.graph.dag import Graph
from orchestrator.inference.summary import SqlAction
from orchestrator.model.names import is_path, normalize_name
from orchestrator.model.process import Definition
from orchestrator.operations.definitions.lint.findings import SqlUnit


class TableCreator(NamedTuple):
    #: Empty if the name has no schema.
    schema: str
    #: The script that defines the table's columns, or None if there is no such text.
    unit: SqlUnit | None
    #: False if the process only alters the table.
    can_create: bool = True


class TableCreators:
    """Tables are matched by schema and name, since connections may share a database."""

    def __init__(
        self,
        project: Project,
        definitions: Iterable[Definition],
        units: Mapping[str, Sequence[SqlUnit]],
    ) -> None:
        """Index `definitions`. `units` has the SQL of each, by process name."""
        self._creators: defaultdict[str, list[TableCreator]] = defaultdict(list)
        self._connection_keys = set(map(normalize_name, project.connections))
        self._opaque_names: set[str] = set()
        self._used_tables: set[str] = set()
        for definition in definitions:
            if definition.enabled:
                self._add_process(definition, units[definition.name])

    def list_creators(self, name: str) -> list[TableCreator]:
        schema, table = _split_table_name(name)
        return [
            creator
            for creator in self._creators.get(table, ())
            if creator.schema == schema or not (creator.schema and schema)
        ]

    def find_unknown_code(self, graph: Graph) -> list[int]:
        """Return the processes of `graph` whose unanalyzed code may create any object.

        A command, a function or dynamic SQL is assumed to create only the tables that it declares,
        if it declares a file or a table that some SQL uses.
        """
        return [
            process
            for process, definition in enumerate(graph.definitions)
            if definition.name in self._opaque_names
            and not any(
                is_path(output.name) or _split_table_name(output.name)[1] in self._used_tables
                for output in definition.outputs
            )
        ]

    def _add_process(self, definition: Definition, units: Sequence[SqlUnit]) -> None:
        for uses in filter(None, (unit.access for unit in units)):
            self._used_tables.update(_split_table_name(n)[1] for n in (*uses.reads, *uses.writes))
        body = next((unit for unit in units if not unit.is_condition), None)
        access, script = body and body.access, body if body and body.statements else None
        if table := definition.output_table:
            self._add_creator(table.name, script)
        for action, name in access.write_actions if access else ():
            if action in (SqlAction.DEFINE, SqlAction.ALTER):
                self._add_creator(name, script, can_create=action is SqlAction.DEFINE)
        traits = definition.traits
        is_analyzed = access is not None and not access.unresolved_statements
        if traits.is_runnable and not (is_analyzed or traits.is_transfer):
            self._opaque_names.add(definition.name)
            for output in definition.outputs:
                self._add_creator(output.name, None)

    def _add_creator(self, name: str, unit: SqlUnit | None, *, can_create: bool = True) -> None:
        schema, table = _split_table_name(name)
        # A table in a database without schemas can be declared as `connection.table`.
        schema = "" if schema in self._connection_keys else schema
        self._creators[table].append(TableCreator(schema, unit, can_create))


def _split_table_name(name: str) -> tuple[str, str]:
    schema, table = ("", *normalize_name(name).split("."))[-2:]
    return schema, table
