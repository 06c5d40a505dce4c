"""Converts a package to one process for each task, or to one SSIS process."""

from collections.abc import Iterable
from pathlib import Path

from orchestrator.config.credential_patterns import mask_credentials
from orchestrator.config.process_files.writer import ProcessEntry
from orchestrator.importer.context import ImportContext
from orchestrator.importer.entries import (
    add_comments,
    build_failing_entry,
    build_package_entry,
    build_sql_entry,
    clear_first_run_condition,
    sanitize_name,
    update_definition,
)
from orchestrator.importer.loads import CHECK_PREFIX, ImportedLoad
from orchestrator.importer.server_lookup import find_catalog_connection
from orchestrator.importer.ssis.control_flow import (
    PlannedTask,
    UnsplittableError,
    check_constraints,
    plan_tasks,
)
from orchestrator.importer.ssis.documents import get_property
from orchestrator.importer.ssis.packages import Package, PackageDirectory
from orchestrator.importer.ssis.resources import PackageResources, ResourceCollector
from orchestrator.importer.ssis.shared_state import find_unsplit_reason, list_unsupported_settings
from orchestrator.importer.ssis.tasks import Task, TaskKind
from orchestrator.model.formatting import format_count
from orchestrator.model.kinds import PackageOptions, ProcessKind
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Output

_MAX_LISTED_REASON_COUNT = 5
_MAX_TIMEOUT_DIGITS = 7


def read_package(path: Path, context: ImportContext) -> ImportedLoad:
    """Return the processes for the package at `path`."""
    directory = PackageDirectory(path.parent)
    package = directory.read_package(path)
    if not package.root.list_children():
        raise package.build_error(package.root.element, "The package has no tasks.")
    check_constraints(package)
    return _PackageConverter(package, directory, context).convert_package()


class _PackageConverter:
    def __init__(
        self, package: Package, directory: PackageDirectory, context: ImportContext
    ) -> None:
        self._package = package
        self._directory = directory
        self._context = context
        self._collector = ResourceCollector(directory, context)
        self._project_name = context.deployment.project or directory.find_project_name()
        self._folder = context.deployment.folder or self._project_name

    def convert_package(self) -> ImportedLoad:
        try:
            entries = self._split_package()
        except UnsplittableError as error:
            entry = self._build_package_entry(
                self._package.path.name, self._collector.collect_resources(self._package)
            )
            reason = mask_credentials(f"The package stays one process, because {error}.")
            entries = [entry._replace(comments=(reason, *entry.comments))]
        comments = []
        deployment = self._context.deployment
        if any(entry.definition.kind == ProcessKind.SSIS for entry in entries):
            if not deployment.folder:
                comments.append(
                    f"{CHECK_PREFIX}A package's file does not name its catalog folder, so "
                    f"'{self._folder}' is assumed. The option ssis-folder sets another."
                )
            if not deployment.environment:
                comments.append(
                    f"{CHECK_PREFIX}If the package runs with a catalog environment today, import "
                    "with the option ssis-environment. Otherwise it uses the project's defaults."
                )
        return ImportedLoad(sanitize_name(self._package.path.stem, "package"), entries, comments)

    def _split_package(self) -> list[ProcessEntry]:
        if reason := find_unsplit_reason(self._package, self._directory, self._context):
            raise UnsplittableError(reason)
        return clear_first_run_condition(list(map(self._convert_plan, plan_tasks(self._package))))

    def _convert_plan(self, plan: PlannedTask) -> ProcessEntry:
        entry = self._convert_task(plan.task)
        entry = update_definition(entry, run_on=plan.run_on, enabled=plan.is_enabled)
        if not plan.is_enabled:
            return add_comments(entry, "The task or its container is disabled in the package.")
        if plan.is_approximate:
            return add_comments(
                entry,
                f"{CHECK_PREFIX}SSIS ran this task only if its own precedence constraints were "
                f'met. With runOn="{plan.run_on}", it runs after a failure of any earlier process.',
            )
        return entry

    def _convert_task(self, task: Task) -> ProcessEntry:
        name = sanitize_name(task.name, "task")
        # Only a disabled task can have an unsupported setting here.
        for predicate in list_unsupported_settings(task, self._package, self._context):
            return build_failing_entry(name, f"it {predicate}")
        if task.kind is TaskKind.PACKAGE and (file_name := task.child_file_name):
            resources = self._collector.collect_resources(self._directory.find_package(file_name))
            # In a sequence, this orders the writers of two tables that have a foreign key.
            resources.reads |= resources.referencing_tables
            entry = self._build_package_entry(file_name, resources)
            return add_comments(entry, f"From the task {task.label}.")
        manager = self._package.find_manager(get_property(task.settings, "Connection"))
        if not (
            task.kind is TaskKind.SQL and manager and (route := manager.find_route(self._context))
        ):
            return build_failing_entry(name, f"it is {task.kind.value}")
        entry = build_sql_entry(
            name, route.prefix + task.sql.replace("\r\n", "\n"), route.connection
        )
        timeout = get_property(task.settings, "TimeOut")
        if timeout.isdecimal() and len(timeout) <= _MAX_TIMEOUT_DIGITS and int(timeout):
            entry = update_definition(entry, timeout_seconds=float(timeout))
        return entry

    def _build_package_entry(self, file_name: str, resources: PackageResources) -> ProcessEntry:
        context = self._context
        entry = build_package_entry(
            self._folder,
            self._project_name,
            file_name,
            find_catalog_connection(context.project, context.connection) or context.connection,
            PackageOptions(context.deployment.environment),
        )
        entry = update_definition(
            entry,
            inputs=_sort_unique_names(resources.reads),
            outputs=tuple(map(Output, _sort_unique_names(resources.writes))),
            is_barrier=bool(resources.unknown_reasons),
        )
        if not (reasons := list(resources.unknown_reasons)):
            return entry
        if len(reasons) > _MAX_LISTED_REASON_COUNT:
            omitted_count = len(reasons) - _MAX_LISTED_REASON_COUNT
            reasons[_MAX_LISTED_REASON_COUNT:] = [f"and {format_count(omitted_count, 'other')}"]
        return add_comments(
            entry,
            f"{CHECK_PREFIX}The package is a barrier, because its resources are not all known: "
            f"{'; '.join(reasons)}. Complete <Inputs> and <Outputs>, and then remove `barrier`.",
        )


def _sort_unique_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return one spelling of each of `names`, in ascending order."""
    return tuple(dict(sorted((normalize_name(name), name) for name in names)).values())
