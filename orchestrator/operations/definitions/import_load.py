"""Imports a serial load as a process file with one <Sequence>."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from orchestrator.config.files import read_sql_text
from orchestrator.config.process_files.writer import ProcessEntry, format_process_file
from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.databases.session import NullListener
from orchestrator.databases.targets import resolve_connection
from orchestrator.importer.agent import is_job_script, load_agent_job, parse_job_script
from orchestrator.importer.context import UNKNOWN_DEPLOYMENT, ImportContext, PackageDeployment
from orchestrator.importer.entries import add_comments, sanitize_name
from orchestrator.importer.loads import (
    CHECK_PREFIX,
    ImportedLoad,
    build_source_error,
    check_source_size,
)
from orchestrator.importer.server_lookup import find_default_catalog_connection, is_tsql_connection
from orchestrator.importer.sql.importer import SqlImporter
from orchestrator.importer.ssis import read_package
from orchestrator.inference import LiveCatalog
from orchestrator.inference.process_analyzer import ProcessAnalyzer, require_sql_dialect
from orchestrator.model.errors import InvalidInputError, PreconditionError, SourceLocation
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import format_names
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.names import normalize_name
from orchestrator.model.process import DEFAULT_GROUP, Definition, RunCondition
from orchestrator.operations.definitions.parallelism import Parallelism, measure_parallelism
from orchestrator.operations.definitions.sequence_names import choose_sequence_name

#: Matches the comments that say why statements form one process.
_UNSPLIT_REASON = re.compile(r"\b(?:stays? (?:whole|together|one process)|is not split)\b")


class ImportResult(NamedTuple):
    xml: str
    process_count: int
    #: The comments that are marked CHECK in `xml`.
    checks: list[str]
    parallelism: Parallelism


class UniqueNames:
    def __init__(self, used_names: Sequence[str] = ()) -> None:
        self._counts = Counter(map(normalize_name, used_names))

    def allocate_name(self, base_name: str) -> str:
        """Return `base_name`, with a number if it has been allocated before."""
        name = base_name
        while self._counts[normalize_name(name)]:
            self._counts[normalize_name(base_name)] += 1
            name = f"{base_name} ({self._counts[normalize_name(base_name)]})"
        self._counts[normalize_name(name)] += 1
        return name


class LoadImporter:
    """Reads the sources of one project, with the catalogs that `analyzer` has open."""

    def __init__(
        self,
        project: Project,
        analyzer: ProcessAnalyzer,
        group: str = DEFAULT_GROUP,
        deployment: PackageDeployment = UNKNOWN_DEPLOYMENT,
    ) -> None:
        self._project, self._analyzer = project, analyzer
        self._group, self._deployment = group, deployment
        self._sql_importers: dict[str, SqlImporter] = {}

    def import_file(
        self,
        path: Path,
        connection: str,
        procedure: str | None = None,
        agent_job: str | None = None,
    ) -> ImportedLoad:
        location = SourceLocation(str(path))
        check_source_size(path)
        if _is_package(path):
            return read_package(path, self.create_context(connection))
        encoding = self._project.sql_encoding
        text = read_sql_text(path, location.file, encoding)
        if agent_job is not None or (not procedure and is_job_script(text)):
            return parse_job_script(text, location, self.create_context(connection), agent_job)
        return self._get_sql_importer(connection).import_file(path, text, encoding, procedure)

    def import_agent_job(self, connection: str, name: str) -> ImportedLoad:
        if not is_tsql_connection(self._project, connection):
            raise InvalidInputError(f"Connection '{connection}' is not to SQL Server.")
        database, url = resolve_connection(self._project, connection)
        try:
            session = database.connect(url, NullListener())
        except ProcessFailed as error:
            cause = SecretMasker(self._project).mask(str(error))
            raise PreconditionError(f"Cannot connect to '{connection}': {cause}") from None
        with closing(session):
            return load_agent_job(session, name, self.create_context(connection))

    def import_procedure(self, connection: str, name: str) -> ImportedLoad:
        importer = self._get_sql_importer(connection)
        catalog = self._analyzer.get_live_catalog(_build_definition(connection), importer.dialect)
        if isinstance(catalog, str) and not self._analyzer.get_definition_scripts(connection):
            raise PreconditionError(catalog)
        return importer.import_procedure(name)

    def create_context(self, connection: str) -> ImportContext:
        def split_script(text: str, location: SourceLocation, connection: str) -> ImportedLoad:
            return self._get_sql_importer(connection).split_script(text, location)

        return ImportContext(
            self._project, connection, split_script, self._analyzer, self._group, self._deployment
        )

    def _get_sql_importer(self, connection: str) -> SqlImporter:
        if connection not in self._sql_importers:
            project, analyzer = self._project, self._analyzer
            dialect = require_sql_dialect(project, connection)
            definition = _build_definition(connection)
            live_catalog = analyzer.get_live_catalog(definition, dialect)
            self._sql_importers[connection] = SqlImporter(
                connection,
                analyzer.get_database_catalog(definition, dialect),
                live_catalog if isinstance(live_catalog, LiveCatalog) else None,
                analyzer.get_definition_scripts(connection),
                project.root,
            )
        return self._sql_importers[connection]


def import_load(
    project: Project,
    source: str,
    connection: str | None,
    group: str,
    procedure: str | None = None,
    agent_job: str | None = None,
    deployment: PackageDeployment = UNKNOWN_DEPLOYMENT,
) -> ImportResult:
    """Return a process file for `source`: a file, or the connection of a procedure or a job."""
    _check_options(Path(source), procedure, agent_job, deployment)
    is_connection = normalize_name(source) in map(normalize_name, project.connections)
    with ProcessAnalyzer(project) as analyzer:
        importer = LoadImporter(project, analyzer, group, deployment)
        if agent_job is not None and (is_connection or not Path(source).exists()):
            load = importer.import_agent_job(project.resolve_connection_name(source), agent_job)
        elif is_connection and procedure:
            load = importer.import_procedure(project.resolve_connection_name(source), procedure)
        elif is_connection and not Path(source).is_file():
            raise InvalidInputError(f"Name the load of '{source}' with --procedure or --agent-job.")
        else:
            if _is_package(Path(source)):
                connection = connection or find_default_catalog_connection(project)
            connection = select_connection(project, connection)
            load = importer.import_file(Path(source), connection, procedure, agent_job)
        if not load.entries:
            raise build_source_error(SourceLocation(source), "The source has no step to run.")
        name, used_names = choose_sequence_name(project, load.name, group)
        entries = build_sequence(load._replace(name=name), group, UniqueNames(used_names))
        parallelism = measure_parallelism(project, analyzer, [e.definition for e in entries])
        if len(entries) == 1:
            reasons = list(filter(_UNSPLIT_REASON.search, entries[0].comments))
            parallelism = parallelism._replace(limits=reasons)
        else:
            entries = [_describe_unresolved_statements(analyzer, entry) for entry in entries]
    comments = [*load.comments, *(CHECK_PREFIX + e for e in analyzer.list_catalog_errors())]
    try:
        xml = format_process_file(entries, comments)
    except ValueError:
        cause = "The source has a control character, which a process file cannot hold."
        raise build_source_error(SourceLocation(source), cause) from None
    return ImportResult(xml, len(entries), list_checks(entries, comments), parallelism)


def build_sequence(load: ImportedLoad, group: str, names: UniqueNames) -> Sequence[ProcessEntry]:
    """Return the entries of `load` as the members of a sequence in `group`, with unique names."""
    entries = []
    for entry in load.entries:
        name = names.allocate_name(entry.definition.name)
        definition = entry.definition._replace(name=name, group=group, sequence=load.name)
        entries.append(entry._replace(definition=definition))
    return entries


def _describe_unresolved_statements(analyzer: ProcessAnalyzer, entry: ProcessEntry) -> ProcessEntry:
    """Return `entry` with a comment that names any statements that make it a barrier."""
    definition = entry.definition
    if not definition.infer or definition.run_on is not RunCondition.SUCCESS:
        return entry
    result = analyzer.analyze_process(definition)
    if result.catalog_error or not result.unresolved_statements:
        return entry
    # The text of a statement is omitted, since that of a called procedure can have a password.
    causes = [
        f"line {s.line} of {s.object_name or 'its script'} {s.reason}"
        for s in result.unresolved_statements
    ]
    return add_comments(
        entry,
        f"It is a barrier until you declare its <Inputs> and <Outputs>: {format_names(causes)}.",
    )


def _build_definition(connection: str) -> Definition:
    """Return an empty script process, which selects the catalog of `connection`."""
    return Definition("", ProcessKind.SQL, connection=connection)


def _is_package(path: Path) -> bool:
    return path.suffix.lower() == ".dtsx"


def _check_options(
    path: Path, procedure: str | None, agent_job: str | None, deployment: PackageDeployment
) -> None:
    if (procedure is not None) + (agent_job is not None) + _is_package(path) > 1:
        raise InvalidInputError("Give only one of --procedure, --agent-job and a .dtsx file.")
    for option, name in deployment._asdict().items():
        if name is not None and not _is_package(path):
            raise InvalidInputError(f"--ssis-{option} applies only to a .dtsx file.")
        if name is not None and (not name or sanitize_name(name, "") != name):
            raise InvalidInputError(f"--ssis-{option} must be a name, not {name!r}.")


def list_checks(entries: Sequence[ProcessEntry], comments: Sequence[str]) -> list[str]:
    """Return the text of the CHECK comments among a file's `comments` and in its `entries`."""
    sources = [("", comments), *((f"{e.definition.name}: ", e.comments) for e in entries)]
    return [
        subject + comment.removeprefix(CHECK_PREFIX)
        for subject, source_comments in sources
        for comment in source_comments
        if comment.startswith(CHECK_PREFIX)
    ]


def select_connection(project: Project, connection: str | None) -> str:
    if connection:
        return project.resolve_connection_name(connection)
    if len(project.connections) != 1:
        hint = ", ".join(project.connections)
        raise InvalidInputError(
            f"Choose the connection on which the load runs with --connection: {hint}."
            if hint
            else "Add the connection on which the load runs to [connections] in the settings."
        )
    return next(iter(project.connections))
