"""Applies default connections to a definition, and converts names to their configured spelling."""

from collections.abc import Callable
from contextlib import suppress
from copy import replace

from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.names import split_name
from orchestrator.model.process import Definition


def resolve_connections(definition: Definition, project: Project) -> Definition:
    """Return `definition` with its default connections, and its names as `project` spells them.

    An unknown name, or a missing connection that has no default, is left for `validate_definition`.
    """
    connection = _resolve_name(project.resolve_connection_name, definition.connection)
    if not (connection or definition.target_group) and _uses_default_connection(definition):
        connection = _get_only_connection(project)
    definition = replace(
        definition,
        connection=connection,
        credentials=_resolve_name(project.resolve_connection_name, definition.credentials),
        target_group=_resolve_name(project.resolve_target_group_name, definition.target_group),
    )
    if definition.output_table or definition.waits or definition.checks:
        return _resolve_element_connections(definition, project)
    return definition


def _uses_default_connection(definition: Definition) -> bool:
    traits = definition.traits
    if traits.calls_procedure:
        return len(split_name(definition.body)) < 3
    return traits.is_sql_script or traits.catalog_connection is not None


def _resolve_element_connections(definition: Definition, project: Project) -> Definition:
    """Resolve the connections of the output table, the wait conditions and the checks."""

    def resolve_connection(name: str | None, default: str | None) -> str | None:
        return _resolve_name(project.resolve_connection_name, name) or default

    table_default = _get_data_connection(definition, project)
    # For a process that runs SQL, None means its own database or each of its targets.
    query_default = None if definition.traits.runs_sql else table_default
    if table := definition.output_table:
        table = replace(table, connection=resolve_connection(table.connection, table_default) or "")
    # A transfer changes only the database of its output table.
    check_default = (
        table.connection or None if table and definition.traits.is_transfer else query_default
    )
    if definition.traits.reads_files:
        query_default = check_default
    waits = (
        replace(wait, connection=resolve_connection(wait.connection, query_default))
        if wait.query
        else wait
        for wait in definition.waits
    )
    checks = (
        replace(check, connection=resolve_connection(check.connection, check_default))
        for check in definition.checks
    )
    return replace(definition, output_table=table, waits=tuple(waits), checks=tuple(checks))


def _get_data_connection(definition: Definition, project: Project) -> str | None:
    """Return the default connection for the output table and queries of `definition`, or None.

    This is the process's own connection, unless the process has none or connects to a package
    catalog. In those cases it is the project's connection, if the project has exactly one.
    """
    if definition.traits.catalog_connection is None:
        with suppress(InvalidInputError):
            if connection := project.get_connection_name(definition):
                return connection
    return _get_only_connection(project)


def _get_only_connection(project: Project) -> str | None:
    return next(iter(project.connections)) if len(project.connections) == 1 else None


def _resolve_name(resolve: Callable[[str], str], name: str | None) -> str | None:
    try:
        return name and resolve(name)
    except InvalidInputError:
        return name
