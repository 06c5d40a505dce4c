"""Determines which of a process's resources an execution on one target uses.

In a graph, a table of a target group is a resource of that group, and also of each connection and
other group that may share a database with it.
"""

from collections.abc import Iterator

from orchestrator.graph.dag import Graph
from orchestrator.graph.qualified_names import get_qualified_names
from orchestrator.graph.resources import Resource, create_resource, is_ignored
from orchestrator.model.names import DatabaseScopes, normalize_name, normalize_name_part
from orchestrator.model.process import Definition
from orchestrator.model.targets import Target


class TargetResolver:
    """Matches targets to the resources of graphs that have `scopes`."""

    def __init__(self, scopes: DatabaseScopes) -> None:
        self.scopes = scopes
        self._key_by_location = {
            (scope.server_key, scope.catalog): scope.database for scope in scopes.by_name.values()
        }
        self._key_by_target: dict[Target, str | None] = {}
        self._is_member_table: dict[tuple[str, str], bool] = {}

    def get_database_key(self, target: Target) -> str | None:
        """Return the key of the connection whose database is `target`, or None."""
        if target not in self._key_by_target:
            self._key_by_target[target] = self._find_database_key(target)
        return self._key_by_target[target]

    def is_member_table(self, definition: Definition, name: str) -> bool:
        """Return whether `name` is a different table on each target of `definition`."""
        if definition.target_group is None:
            return False
        cache_key = definition.target_group, name
        if cache_key not in self._is_member_table:
            parts = get_qualified_names(name, definition, self.scopes)[0]
            self._is_member_table[cache_key] = len(parts) > 1 and parts[0] == definition.scope_key
        return self._is_member_table[cache_key]

    def is_group_resource(self, resource: Resource) -> bool:
        return resource.database_key in self.scopes.patterns

    def list_written_resources(
        self, graph: Graph, process: int, target: Target | None
    ) -> Iterator[Resource]:
        """Yield the resources that an execution of `process` on `target` writes."""
        definition = graph.definitions[process]
        if definition.target_group and target is None:
            return
        outputs = graph.get_outputs(process)
        if definition.is_resource:
            # `graph` has this resource only if it has a reader, which may be in another batch.
            known_parts = {resource.parts for resource in outputs}
            outputs = outputs + [
                resource
                for parts in get_qualified_names(definition.name, definition, self.scopes)
                if parts not in known_parts
                and not is_ignored(
                    resource := create_resource(parts, definition.name, self.scopes), self.scopes
                )
            ]
        database_keys = (definition.scope_key, self.get_database_key(target)) if target else ()
        for resource in outputs:
            name = resource.writers.get(process, definition.name)
            if (
                not self.is_member_table(definition, name)
                or resource.database_key is None
                or resource.database_key in database_keys
            ):
                yield resource

    def _find_database_key(self, target: Target) -> str | None:
        scope = self.scopes.by_name.get(normalize_name(target.connection))
        if scope is None or target.database is None:
            return scope.database if scope else None
        return self._key_by_location.get((scope.server_key, normalize_name_part(target.database)))
