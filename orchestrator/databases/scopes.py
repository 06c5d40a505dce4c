"""Builds the scope of each connection and target group, with which short names are qualified."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from orchestrator.config.project import Project
from orchestrator.databases import describe_url
from orchestrator.databases.sqlserver import constants as tsql
from orchestrator.databases.target_groups import TargetMatcher
from orchestrator.databases.targets import get_default_target
from orchestrator.model.names import (
    DatabaseScope,
    DatabaseScopes,
    normalize_name,
    normalize_name_part,
)
from orchestrator.model.targets import TargetRule

#: The schema of `database..table`, which is T-SQL syntax, if `database` has no scope.
FALLBACK_SCHEMA = tsql.DEFAULT_SCHEMA


def build_scopes(project: Project) -> DatabaseScopes:
    """Return the scopes of `project`, by connection, target group and database name.

    Two connections to one database share a scope.
    """
    scopes: dict[str, DatabaseScope] = {}
    scope_by_address: dict[object, DatabaseScope] = {}
    key_by_server: dict[object, str] = {}
    scopes_by_catalog: defaultdict[str, set[DatabaseScope]] = defaultdict(set)
    for name, template in project.connections.items():
        key = normalize_name(name)
        database, server, address, catalog = describe_url(template, project.root)
        scope = DatabaseScope(
            key,
            database.default_schema,
            database.has_schemas,
            server_key=key_by_server.setdefault(server or key, key),
            catalog=catalog and normalize_name_part(catalog),
        )
        scopes[key] = scope_by_address.setdefault(address or key, scope)
        if catalog:
            scopes_by_catalog[normalize_name(catalog)].add(scopes[key])
    matchers = {
        name: TargetMatcher(project, g.include) for name, g in project.target_groups.items()
    }
    for name, group in project.target_groups.items():
        database = describe_url(_get_url_template(project, group.include[0]), project.root).database
        overlaps = tuple(_find_overlapping_scopes(project, name, matchers))
        scopes[normalize_name(name)] = DatabaseScope(
            normalize_name(name), database.default_schema, database.has_schemas, overlaps
        )
    for catalog, candidates in scopes_by_catalog.items():
        first_scope, *other_scopes = sorted(candidates, key=lambda scope: scope.database)
        # If several servers have a database of this name, a full name could refer to any of them.
        scopes.setdefault(
            catalog, first_scope._replace(overlaps=tuple(other.database for other in other_scopes))
        )
    patterns = {
        normalize_name(name): tuple(pattern for rule in group.include for pattern in rule.databases)
        for name, group in project.target_groups.items()
    }
    return DatabaseScopes(
        scopes, project.ignore_resources, patterns, fallback_schema=FALLBACK_SCHEMA
    )


def _find_overlapping_scopes(
    project: Project, group: str, matchers: Mapping[str, TargetMatcher]
) -> Iterator[str]:
    """Yield the key of each connection and group that may share a database with `group`.

    Only the settings are used, since a target group's members are not listed until a process that
    uses the group starts.
    """
    included, excluded = (
        matchers[group],
        TargetMatcher(project, project.target_groups[group].exclude),
    )
    for name in project.connections:
        if (target := get_default_target(project, name)) in included and target not in excluded:
            yield normalize_name(name)
    for name, matcher in matchers.items():
        if name != group and included.may_overlap(matcher):
            yield normalize_name(name)


def _get_url_template(project: Project, rule: TargetRule) -> str:
    return project.connections[project.resolve_connection_name(rule.connection)]
