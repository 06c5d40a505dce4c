"""Discovers processes in a directory of SQL scripts, or among a database's procedures."""

from dataclasses import replace
from pathlib import Path

from orchestrator.config.project import SETTINGS_FILE, Project
from orchestrator.databases import describe_url
from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference import FileCatalog, LiveCatalog, SummaryCache, analyze_script
from orchestrator.inference.process_analyzer import ProcessAnalyzer, require_sql_dialect
from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.model.formatting import format_suggestion
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Definition
from orchestrator.operations.definitions.discovery.candidates import (
    Discovery,
    NameFilter,
    build_procedure_candidate,
    list_procedure_names,
)
from orchestrator.operations.definitions.discovery.generate import (
    GeneratedProcessFile,
    generate_process_file,
)
from orchestrator.operations.definitions.discovery.masters import import_masters
from orchestrator.operations.definitions.discovery.script_selection import ScriptSelector
from orchestrator.operations.definitions.discovery.source_files import (
    SourceFiles,
    read_source_files,
)
from orchestrator.operations.definitions.discovery.teardowns import omit_teardowns
from orchestrator.operations.definitions.import_load import select_connection

_DIALECT_SAMPLE_FILE_COUNT = 20
#: The connection that the generated file uses if the project has none, with its URL by dialect.
_PLACEHOLDER_CONNECTION = "db"
_PLACEHOLDER_URLS = {"tsql": "mssql://", "postgres": "postgresql://", "sqlite": "sqlite://"}


def discover_processes(
    project: Project, source: str, connection: str | None, group: str, name_filter: NameFilter
) -> GeneratedProcessFile:
    """Return a process file for `source`, which is a file, a directory or a connection."""
    is_connection = normalize_name(source) in map(normalize_name, project.connections)
    files, notes, cache = None, [], SummaryCache()
    # A directory is often named after its database. With a slash, `source` is always a path.
    if is_connection and not (connection and Path(source).exists()):
        connection = source
    elif Path(source).exists():
        files = read_source_files(project, Path(source))
    else:
        hint = format_suggestion(source, project.connections)
        raise InvalidInputError(f"'{source}' is not a file, a directory or a connection.{hint}")
    has_no_connection = not (project.connections or connection)
    if files and has_no_connection:
        dialect, name = _detect_dialect(files, cache), _PLACEHOLDER_CONNECTION
        project = replace(project, connections={name: _PLACEHOLDER_URLS[dialect]})
        notes.append(
            f"The files were read as {dialect}. Add [connections.{name}] to {SETTINGS_FILE}."
        )
    connection = select_connection(project, connection)
    discovery = Discovery(connection, group, notes)
    template = Definition("", ProcessKind.SQL, group=group, connection=connection, infer=True)
    with ProcessAnalyzer(project, offline=has_no_connection) as analyzer:
        analyzer.summary_cache = cache
        _add_candidates(discovery, analyzer, template, files, name_filter)
        if not has_no_connection:
            discovery.notes += analyzer.list_catalog_errors()
        import_masters(discovery, analyzer)
    return generate_process_file(project, source, discovery)


def _add_candidates(
    discovery: Discovery,
    analyzer: ProcessAnalyzer,
    template: Definition,
    files: SourceFiles | None,
    name_filter: NameFilter,
) -> None:
    """Add the results for `files` to `discovery`, or else those for the connection's procedures."""
    project, connection = analyzer.project, template.connection or ""
    database = describe_url(project.connections[connection], project.root).database
    dialect = require_sql_dialect(project, connection)
    catalog = analyzer.get_database_catalog(template, dialect)
    if files:
        ScriptSelector(project, files, template, database, catalog).add_results(
            discovery, name_filter
        )
        return
    live_catalog = analyzer.get_live_catalog(template, dialect)
    if isinstance(live_catalog, LiveCatalog):
        objects = live_catalog.list_objects()
    elif scripts := analyzer.get_definition_scripts(connection):
        file_catalog = FileCatalog(
            scripts, dialect, catalog.summary_cache, catalog.default_database
        )
        objects = sorted(
            {o for label in scripts for o in file_catalog.list_objects_by_label(label)}
        )
    else:
        raise PreconditionError(live_catalog or f"'{connection}' has no database yet.")
    for name, kind in objects:
        if kind is ObjectKind.PROCEDURE and name_filter.is_selected(*list_procedure_names(name)):
            discovery.add_result(
                build_procedure_candidate(template, name, catalog, is_deployed=True)
            )
    omit_teardowns(discovery, catalog)


def _detect_dialect(files: SourceFiles, cache: SummaryCache) -> str:
    """Return the dialect in which a sample of `files` has the fewest unresolved statements."""
    sample = list(files.texts.values())[:_DIALECT_SAMPLE_FILE_COUNT]

    def count_unresolved_statements(dialect: str) -> int:
        catalog = FileCatalog({}, dialect, cache)
        return sum(len(analyze_script(text, catalog).unresolved_statements) for text in sample)

    return min(_PLACEHOLDER_URLS, key=count_unresolved_statements)
