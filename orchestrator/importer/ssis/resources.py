"""Collects the tables and files that a package reads and writes."""

from dataclasses import dataclass, field

from orchestrator.config.credential_patterns import find_credentials
from orchestrator.databases.sqlserver.syntax import SYNTAX
from orchestrator.importer.context import ImportContext
from orchestrator.importer.server_lookup import is_tsql_connection
from orchestrator.importer.ssis.components import (
    FileAccess,
    get_component_access,
    get_manager_reference,
)
from orchestrator.importer.ssis.connection_managers import ConnectionManager
from orchestrator.importer.ssis.documents import (
    get_property,
    is_property_true,
    list_expression_targets,
)
from orchestrator.importer.ssis.packages import Package, PackageDirectory
from orchestrator.importer.ssis.tasks import Task, TaskKind
from orchestrator.inference import FileCatalog, TableAccess, analyze_script
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.names import MAX_NAME_LENGTH, is_path, quote_name_part, split_name
from orchestrator.model.process import Definition

#: An expression for one of these properties cannot change which resources a task may use.
_NEUTRAL_PROPERTIES = frozenset({"Disable", "Description", "TimeOut", "DelayValidation"})


@dataclass
class PackageResources:
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    #: The tables that have a foreign key to one of `writes`.
    referencing_tables: set[str] = field(default_factory=set)
    #: The reasons why there may be other resources, as an ordered set.
    unknown_reasons: dict[str, None] = field(default_factory=dict)


class ResourceCollector:
    def __init__(self, directory: PackageDirectory, context: ImportContext) -> None:
        self._directory = directory
        self._context = context
        self._resources_by_package: dict[Package, PackageResources] = {}

    def collect_resources(self, first_package: Package | str) -> PackageResources:
        """Return the resources of `first_package` and of the packages that it runs."""
        total = PackageResources()
        for package in self._directory.walk_packages(first_package):
            if isinstance(package, str):
                total.unknown_reasons[package] = None
                continue
            if package not in self._resources_by_package:
                self._resources_by_package[package] = _PackageScan(
                    package, self._context
                ).find_resources()
            resources = self._resources_by_package[package]
            total.reads |= resources.reads
            total.writes |= resources.writes
            total.referencing_tables |= resources.referencing_tables
            suffix = "" if package is first_package else f" (in {package.path.name})"
            total.unknown_reasons |= {reason + suffix: None for reason in resources.unknown_reasons}
        return total


class _PackageScan:
    """Finds the resources of one package, without those of its child packages."""

    def __init__(self, package: Package, context: ImportContext) -> None:
        self._package = package
        self._context = context
        self._resources = PackageResources()

    def find_resources(self) -> PackageResources:
        if self._package.has_configurations:
            self._add_unknown("a package configuration can change any table or connection")
        for task in self._package.enabled_tasks:
            self._scan_task(task)
        return self._resources

    def _add_unknown(self, reason: str) -> None:
        self._resources.unknown_reasons[reason] = None

    def _scan_task(self, task: Task) -> None:
        kind = task.kind
        if kind in (TaskKind.SEQUENCE, TaskKind.LOOP, TaskKind.EXPRESSION):
            return
        if targets := sorted(set(list_expression_targets(task.element)) - _NEUTRAL_PROPERTIES):
            self._add_unknown(f"an expression sets {targets[0]} of {task.label}")
        if kind is TaskKind.DATA_FLOW:
            self._scan_data_flow(task)
        elif kind is TaskKind.SQL and task.has_direct_sql:
            is_call = is_property_true(task.settings, "IsStoredProc")
            if manager := self._find_manager(get_property(task.settings, "Connection"), task.label):
                self._add_sql(f"EXEC {task.sql}" if is_call else task.sql, manager, task.label)
        elif kind is TaskKind.SQL:
            self._add_unknown(f"{task.label} takes its SQL from a variable or a file")
        elif kind is TaskKind.OTHER:
            self._add_unknown(f"{task.label} is {kind.value}")
        elif task.child_file_name is None:
            self._add_unknown(f"{task.label} runs a package outside the project")

    def _scan_data_flow(self, task: Task) -> None:
        for component in task.settings.iterfind("components/component"):
            label = f"'{component.get('name')}' (line {component.sourceline})"
            statements, file_access, unknown_reason = get_component_access(component)
            if unknown_reason:
                self._add_unknown(f"{label} {unknown_reason}")
            elif (statements or file_access) and (
                manager := self._find_manager(get_manager_reference(component), label)
            ):
                for sql in statements:
                    self._add_sql(sql, manager, label)
                if file_access:
                    self._add_file(manager, file_access)

    def _find_manager(self, reference: str, label: str) -> ConnectionManager | None:
        manager = self._package.find_manager(reference)
        if manager is None:
            self._add_unknown(f"the .conmgr file for {label} is not in the same directory")
        return manager

    def _add_file(self, manager: ConnectionManager, file_access: FileAccess) -> None:
        if manager.is_dynamic or not is_path(manager.file_path or ""):
            self._add_unknown(f"the file of '{manager.name}' is chosen at run time")
        else:
            resources = self._resources
            names = resources.reads if file_access is FileAccess.READ else resources.writes
            self._add_name(names, manager.file_path or "")

    def _add_sql(self, sql: str, manager: ConnectionManager, label: str) -> None:
        project, analyzer = self._context.project, self._context.analyzer
        if route := manager.find_route(self._context):
            # A marker can be an output parameter, so in T-SQL it must become a variable.
            value = "@parameter" if is_tsql_connection(project, route.connection) else "NULL"
            script = route.prefix + _replace_markers(sql, value)
            definition = Definition(
                label, ProcessKind.SQL, script, sequence="package", connection=route.connection
            )
            result = analyzer.analyze_process(definition)
            access, database = result.access or TableAccess(), route.connection
            inferred = result.get_inferred_resources(definition)
            if not (inferred and inferred.is_complete):
                self._add_unknown(f"the catalog of '{route.connection}' could not be read")
            elif inferred.changes_untracked_objects or inferred.runtime_definitions:
                self._add_unknown(f"{label} defines an object whose users are not known")
        else:
            self._add_unknown(f"the package {manager.describe_missing_route()}")
            catalog = FileCatalog({}, "tsql", analyzer.summary_cache)
            access = analyze_script(_replace_markers(sql, "@parameter"), catalog)
            database = manager.database or manager.name
        for unresolved in access.unresolved_statements[:1]:
            self._add_unknown(f"a statement of {label} {unresolved.reason}")
        for names, new_names in (
            (self._resources.reads, (*access.reads, *access.dropped_view_sources)),
            (self._resources.writes, (*access.writes, *access.indexes, *access.number_generators)),
            (self._resources.referencing_tables, access.referencing_tables),
        ):
            for name in new_names:
                has_database = len(split_name(name)) > 2
                self._add_name(
                    names, name if has_database else f"{quote_name_part(database)}.{name}"
                )

    def _add_name(self, names: set[str], name: str) -> None:
        if len(name) > MAX_NAME_LENGTH or not name.isprintable() or find_credentials(name):
            self._add_unknown("the name of a table or a file is not a valid resource name")
        else:
            names.add(name)


def _replace_markers(sql: str, value: str) -> str:
    """Return `sql` with `value` in place of each parameter marker."""
    pieces, offset = [], 0
    for token in SYNTAX.iterate_tokens(sql):
        if token.text == "?":
            pieces.append(sql[offset : token.start])
            offset = token.end
    return f" {value} ".join([*pieces, sql[offset:]])
