"""Infers the table access of processes from the project's scripts and each database's catalog."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, MutableMapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import reduce
from typing import NamedTuple, Self

from orchestrator.config.project import Project
from orchestrator.config.script_files import read_definition_scripts
from orchestrator.config.secrets import SecretMasker
from orchestrator.databases import connectivity, describe_url
from orchestrator.databases.session import NullListener
from orchestrator.databases.target_groups import get_sample_target, list_targets
from orchestrator.databases.targets import get_process_target, resolve_target
from orchestrator.inference import (
    Catalog,
    ChainedCatalog,
    DefaultDatabase,
    FileCatalog,
    LiveCatalog,
    SummaryCache,
    TableAccess,
    UnresolvedStatement,
    analyze_object,
    analyze_script,
)
from orchestrator.inference.code_summary import CodeSummarizer, merge_code_summaries
from orchestrator.inference.definition_catalog import DefinitionCatalog
from orchestrator.inference.live_catalog import DefinitionReadError
from orchestrator.inference.view_lineage import ViewLineageCollector
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import collapse_whitespace, format_names
from orchestrator.model.kinds import CopyOptions, ProcessKind
from orchestrator.model.names import normalize_name, split_name
from orchestrator.model.process import CheckInputTable, CodeSummary, Definition, InferredResources
from orchestrator.model.targets import Target

OFFLINE_CAUSE = "--offline was given"
_MAX_LISTED_STATEMENT_COUNT = 3
_MAX_STATEMENT_LENGTH = 120
_MAX_PARALLEL_CATALOG_READS = 8
#: Finds `SqlAction.UNTRACKED_DDL` in a script with unresolved statements, which have no such step.
_UNTRACKED_DDL_PATTERN = re.compile(
    r"\b(?:CREATE|ALTER|DROP)\s+(?:SCHEMA|EXTENSION|DOMAIN|COLLATION|TYPE|DATABASE|SERVER|ROLE|USER"
    r"|LOGIN|PARTITION)\b",
    re.IGNORECASE,
)


class AnalysisResult(NamedTuple):
    #: None if there is no SQL to analyze.
    access: TableAccess | None
    #: Why the database's catalog was not read, or does not contain the object.
    catalog_error: str | None
    is_missing: bool = False
    code: CodeSummary | None = None

    @property
    def unresolved_statements(self) -> tuple[UnresolvedStatement, ...]:
        return self.access.unresolved_statements if self.access else ()

    @property
    def inferred(self) -> InferredResources | None:
        if (access := self.access) is None:
            return (
                InferredResources(is_complete=False, is_missing=True) if self.is_missing else None
            )
        statements = tuple(unresolved.statement for unresolved in access.unresolved_statements)
        # A view or function is never executed; it only orders its readers.
        is_executed = access.kind in ("script", "procedure")
        is_fully_resolved = not (statements or self.catalog_error)
        return InferredResources(
            access.reads,
            access.writes * is_executed,
            access.indexes * is_executed,
            statements,
            not self.catalog_error,
            not is_executed,
            file_reads=access.file_reads,
            view_sources=access.view_sources,
            defines=access.defines,
            clears=access.clears,
            moves=access.moves,
            drains=access.drains,
            accumulates=access.accumulates if is_fully_resolved else None,
            keeps_rows=access.keeps_rows and is_fully_resolved,
        )

    def get_inferred_resources(self, definition: Definition) -> InferredResources | None:
        """Return `inferred` with `code`, and the fields that only a process in a sequence needs."""
        inferred = self.inferred and self.inferred._replace(code=self.code)
        if not (inferred and (access := self.access) and definition.sequence):
            return inferred
        return inferred._replace(
            referencing_tables=access.referencing_tables,
            dropped_view_sources=access.dropped_view_sources,
            number_generators=access.number_generators,
            runtime_definitions=access.runtime_definitions,
            changes_untracked_objects=access.has_untracked_ddl
            or bool(access.unresolved_statements and _UNTRACKED_DDL_PATTERN.search(definition.body))
            or not set(access.writes).isdisjoint(access.number_generators),
        )


class ProcessAnalyzer:
    """Infers the table access of process definitions.

    As a context manager, the analyzer keeps a session open on each database until the `with` block
    exits. If `target` is given, only that target is analyzed, instead of every member of a
    process's target group. If `is_live_only`, the `definitions` of connections are not read.
    """

    def __init__(
        self,
        project: Project,
        cache: MutableMapping[str, str] | None = None,
        *,
        offline: bool = False,
        target: Target | None = None,
        is_live_only: bool = False,
    ) -> None:
        self.summary_cache = SummaryCache(cache)
        #: The connections and targets whose catalogs a handler need not read again.
        self.verified_catalogs: set[str] = set()
        #: The exception from the last failed catalog read.
        self.last_catalog_exception: Exception | None = None
        self.view_lineage = ViewLineageCollector()
        self.project = project
        self._target = target
        self._fan_outs: list[Definition] = []
        self._target_group_results: dict[object, AnalysisResult] = {}
        self._offline = offline
        self._is_live_only = is_live_only
        self._definition_scripts: dict[str, Mapping[str, str]] = {}
        self._database_catalogs: dict[object, Catalog] = {}
        self._sessions = ExitStack()
        self._scripts: defaultdict[object, dict[str, Definition]] = defaultdict(dict)
        self._live_catalogs: dict[object, LiveCatalog | str | None] = {}
        self._catalogs: dict[object, Catalog] = {}
        self._summarizers: dict[Catalog, CodeSummarizer] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sessions.close()

    def register_definitions(self, definitions: Iterable[Definition]) -> None:
        """Register the project's processes, whose scripts may define views and routines.

        A script's definitions override the live catalog only for processes in the same process
        group.
        """
        scripts: defaultdict[object, dict[str, Definition]] = defaultdict(dict)
        self._fan_outs, self._target_group_results = [], {}
        for definition in definitions:
            if definition.target_group and definition.infer:
                self._fan_outs.append(definition)
            traits = definition.traits
            if traits.is_sql_script and not traits.is_transfer and definition.enabled:
                scripts[self._get_database_key(definition)][definition.name] = definition
        if scripts != self._scripts:
            self._scripts, self._catalogs = scripts, {}

    def get_definition_scripts(self, connection: str) -> Mapping[str, str]:
        """Return the text of each script in the `definitions` of `connection`, by display path.

        The result is empty if `connection` does not have that setting.
        """
        if self._is_live_only:
            return {}
        if connection not in self._definition_scripts:
            scripts = read_definition_scripts(self.project, connection)
            self._definition_scripts[connection] = scripts
        return self._definition_scripts[connection]

    def add_definition_scripts(self, connection: str, scripts: Mapping[str, str]) -> None:
        """Treat `scripts` as part of the `definitions` of `connection`."""
        if scripts:
            self._definition_scripts[connection] = {
                **self.get_definition_scripts(connection),
                **scripts,
            }
            self._database_catalogs.clear()

    def get_database_catalog(self, definition: Definition, dialect: str) -> Catalog:
        """Return the live catalog of the database of `definition`, over its `definitions`.

        Either may be unavailable, so the result may be empty.
        """
        project = self.project
        connection = project.get_representative_connection(definition) or ""
        live_catalog = self.get_live_catalog(definition, dialect)
        is_database_empty = live_catalog is None
        if not isinstance(live_catalog, LiveCatalog):
            live_catalog = None
        if (key := (connection, live_catalog)) not in self._database_catalogs:
            default_database = (
                live_catalog.default_database
                if live_catalog
                else DefaultDatabase(
                    describe_url(project.connections[connection], project.root).catalog
                )
            )
            scripts = self.get_definition_scripts(connection)
            catalog: Catalog = DefinitionCatalog(
                scripts,
                dialect,
                self.summary_cache,
                default_database,
                is_database_empty=is_database_empty,
            )
            if live_catalog:
                catalog = ChainedCatalog(live_catalog, catalog) if scripts else live_catalog
            self._database_catalogs[key] = catalog
        return self._database_catalogs[key]

    def analyze_process(self, definition: Definition) -> AnalysisResult:
        if not definition.target_group or self._target or self._offline:
            return self._analyze_single_database(definition)
        if _get_sql_key(definition) not in self._target_group_results:
            self._analyze_target_group(definition)
        return self._target_group_results[_get_sql_key(definition)]

    def analyze_checks(self, definition: Definition) -> tuple[CheckInputTable, ...]:
        """Return the tables that the <Check> queries of `definition` read.

        Each table is paired with the connection that its check names, if any.
        """
        reads: set[CheckInputTable] = set()
        for check in definition.checks:
            query = build_query_definition(self.project, definition, check.query, check.connection)
            result = self._analyze_single_database(query)
            reads.update(
                CheckInputTable(check.connection, name)
                for name in (result.access or TableAccess()).reads
            )
            if result.catalog_error:
                reads.update(definition.check_reads or ())
        return tuple(sorted(reads, key=str))

    def find_output_references(self, definition: Definition) -> tuple[str, ...] | None:
        """Return the tables that have a foreign key to the output table of `definition`.

        Return None if the catalog of the output table's database cannot be read.
        """
        if (table := definition.output_table) is None:
            return ()
        name = ".".join('"' + part.replace('"', '""') + '"' for part in split_name(table.name))
        result = self._analyze_single_database(
            Definition(
                definition.name,
                ProcessKind.SQL,
                f"UPDATE {name} SET a = 1",
                definition.group,
                sequence=definition.sequence,
                connection=table.connection,
            )
        )
        if result.catalog_error or result.access is None:
            return None
        # A table that a cascade writes is not among `referencing_tables`.
        return tuple(sorted({*result.access.referencing_tables, *result.access.writes}))

    def list_catalog_errors(self) -> list[str]:
        """Return the cause for each live catalog that was needed and could not be read."""
        return [error for error in self._live_catalogs.values() if isinstance(error, str)]

    def _analyze_target_group(self, definition: Definition) -> None:
        """Analyze the processes that share the target group and credentials of `definition`.

        Each process is analyzed on every member, because the members' catalogs can differ.
        The union of each process's table accesses is cached.
        """
        location = definition.target_group, definition.credentials
        definitions = {
            _get_sql_key(other): other
            for other in (definition, *self._fan_outs)
            if (other.target_group, other.credentials) == location
        }

        def analyze_member(target: Target) -> list[AnalysisResult]:
            with ProcessAnalyzer(self.project, target=target, is_live_only=True) as analyzer:
                analyzer.summary_cache, analyzer._scripts = self.summary_cache, self._scripts
                results = list(map(analyzer.analyze_process, definitions.values()))
            if analyzer.verified_catalogs or not any(result.catalog_error for result in results):
                self.verified_catalogs.add(target.name)
            self.view_lineage.add_sources(analyzer.view_lineage)
            return results

        try:
            members = list_targets(self.project, definition.target_group or "")[0]
        except InvalidInputError, ProcessFailed:
            members = []
        with ThreadPoolExecutor(_MAX_PARALLEL_CATALOG_READS) as executor:
            # With no members, this reports the catalog error and analyzes scripts without a
            # catalog.
            results_by_member = list(executor.map(analyze_member, members)) or [
                list(map(self._analyze_single_database, definitions.values()))
            ]
        for key, results in zip(definitions, zip(*results_by_member, strict=True), strict=True):
            accesses = [
                result.access for result in results if result.access and not result.catalog_error
            ]
            if accesses:
                code = merge_code_summaries(
                    r.code for r in results if r.code and not r.catalog_error
                )
                result = AnalysisResult(reduce(TableAccess.union, accesses), None, code=code)
            elif members and self.project.definition_directories:
                result = self._analyze_single_database(definitions[key])
            else:
                result = results[0]
            self._target_group_results[key] = result

    def _analyze_single_database(self, definition: Definition) -> AnalysisResult:
        try:
            return self._analyze_with_catalog(definition)
        except DefinitionReadError as error:
            self._record_catalog_error(definition, error)
            self.verified_catalogs.discard(self.project.get_location_name(definition))
            return self._analyze_with_catalog(definition)

    def _analyze_with_catalog(self, definition: Definition) -> AnalysisResult:
        try:
            connection = self.project.get_representative_connection(definition) or ""
            template = self.project.connections[self.project.resolve_connection_name(connection)]
        except InvalidInputError as error:
            return AnalysisResult(None, str(error))
        description = describe_url(template, self.project.root)
        if (dialect := description.database.sql_dialect) is None:
            self.verified_catalogs.add(connection)
            if table_name := definition.get_options(CopyOptions).table:
                return AnalysisResult(TableAccess(reads=(table_name,), kind="script"), None)
            return AnalysisResult(None, "Only T-SQL, PostgreSQL and SQLite can be read.")
        live_catalog = self.get_live_catalog(definition, dialect)
        catalog_error = live_catalog if isinstance(live_catalog, str) else None
        catalog = self.get_catalog(definition, dialect)
        if not (catalog_error or definition.target_group):
            self.verified_catalogs.add(connection)
        if self.get_definition_scripts(connection):
            # The scripts may differ from what is deployed, so a handler still reads the catalog.
            catalog_error = None
        if definition.traits.is_sql_script:
            access = analyze_script(definition.script, catalog)
        else:
            name = self.project.get_procedure_name(definition)
            if (access := analyze_object(name, catalog)).kind is None:
                if catalog_error:
                    return AnalysisResult(None, catalog_error)
                message = f"'{connection}' has no procedure or view '{name}'."
                return AnalysisResult(None, message, is_missing=True)
        if definition.sequence:
            sources = {
                source
                for view in access.dropped_views
                for source in analyze_object(view, catalog).reads
            }
            access = access._replace(dropped_view_sources=tuple(sorted(sources)))
        if not catalog_error:
            self.view_lineage.add_reads(definition.scope_key, catalog, access.reads)
        if catalog not in self._summarizers:
            deployed = self.get_database_catalog(definition, dialect)
            self._summarizers[catalog] = CodeSummarizer(description.database, catalog, deployed)
        script = definition.script if definition.traits.is_sql_script else ""
        code = self._summarizers[catalog].summarize_code(script, access)
        return AnalysisResult(access, catalog_error, code=code)

    def get_catalog(self, definition: Definition, dialect: str) -> Catalog:
        """Return the chained catalog with which `definition` is analyzed.

        In order of precedence, it has the scripts of the process's group, the database's catalog
        and the scripts of other groups. A process of a sequence may run before a script replaces
        an object, so it also has the replaced definition.
        """
        database_key, group = self._get_database_key(definition), normalize_name(definition.group)
        database_catalog = self.get_database_catalog(definition, dialect)
        key = database_key, group, database_catalog, bool(definition.sequence)
        if key not in self._catalogs:
            group_scripts: dict[str, str] = {}
            other_scripts: dict[str, str] = {}
            for name, script in self._scripts.get(database_key, {}).items():
                scripts = group_scripts if normalize_name(script.group) == group else other_scripts
                scripts[name] = script.body
            group_catalog, other_catalog = (
                FileCatalog(texts, dialect, self.summary_cache, database_catalog.default_database)
                for texts in (group_scripts, other_scripts)
            )
            self._catalogs[key] = ChainedCatalog(
                group_catalog,
                ChainedCatalog(database_catalog, other_catalog),
                keeps_replaced=bool(definition.sequence),
            )
        return self._catalogs[key]

    def get_live_catalog(self, definition: Definition, dialect: str) -> LiveCatalog | str | None:
        """Return the live catalog for `definition`, or an error message if it cannot be read.

        Return None for a SQLite file that does not exist yet.
        """
        key = self.project.get_location_name(definition), definition.credentials
        if key not in self._live_catalogs:
            try:
                self._live_catalogs[key] = self._open_live_catalog(definition, dialect)
            except (InvalidInputError, ProcessFailed) as error:
                self._record_catalog_error(definition, error)
        return self._live_catalogs[key]

    def _record_catalog_error(self, definition: Definition, error: Exception) -> None:
        self.last_catalog_exception = error
        key = self.project.get_location_name(definition), definition.credentials
        cause = SecretMasker(self.project).mask(str(error)).rstrip(".")
        self._live_catalogs[key] = f"The catalog of '{key[0]}' could not be read: {cause}."

    def _open_live_catalog(self, definition: Definition, dialect: str) -> LiveCatalog | None:
        if self._offline:
            raise InvalidInputError(OFFLINE_CAUSE)
        project = self.project
        target = get_process_target(
            project, definition, self._target or get_sample_target(project, definition)
        )
        database, url = resolve_target(project, target, definition.credentials)
        if connectivity.find_missing_file(database, url):
            return None
        session = self._sessions.enter_context(closing(database.connect(url, NullListener())))
        return LiveCatalog(session, dialect, self.summary_cache)

    def _get_database_key(self, definition: Definition) -> object:
        """Return a key that is equal for all connections to the process's database."""
        try:
            location_name = self.project.get_location_name(definition)
        except InvalidInputError:
            return None
        template = self.project.connections.get(location_name)
        address = template and describe_url(template, self.project.root).address
        return address or normalize_name(location_name)


def require_sql_dialect(project: Project, connection: str) -> str:
    """Return the dialect of `connection`. Raise InvalidInputError if it cannot be analyzed."""
    dialect = describe_url(project.connections[connection], project.root).database.sql_dialect
    if dialect is None:
        raise InvalidInputError(
            f"Connection '{connection}' has an unsupported dialect. Only T-SQL, PostgreSQL and "
            "SQLite can be analyzed."
        )
    return dialect


def build_query_definition(
    project: Project, definition: Definition, query: str, connection: str | None
) -> Definition:
    """Return a script process for `query`, which is in a <Check> or a <WaitFor> of `definition`.

    A `connection` of None means the process's own database.
    """
    script = definition._replace(kind=ProcessKind.SQL, body=query, options=None)
    if connection:
        return script._replace(connection=connection, target_group=None, credentials=None)
    with suppress(InvalidInputError):
        return script._replace(connection=project.get_connection_name(definition))
    return script


def _get_sql_key(definition: Definition) -> object:
    return (
        definition.kind,
        definition.script,
        definition.group,
        definition.target_group,
        definition.credentials,
        bool(definition.sequence),
    )


def format_unresolved_statements(statements: Iterable[UnresolvedStatement]) -> str:
    def format_statement(unresolved: UnresolvedStatement) -> str:
        statement = collapse_whitespace(unresolved.statement)
        if len(statement) > _MAX_STATEMENT_LENGTH:
            statement = f"{statement[:_MAX_STATEMENT_LENGTH]}..."
        return (
            f"line {unresolved.line} of {unresolved.object_name or 'its script'}, `{statement}`, "
            f"{unresolved.reason}"
        )

    return format_names(list(map(format_statement, statements)), _MAX_LISTED_STATEMENT_COUNT)
