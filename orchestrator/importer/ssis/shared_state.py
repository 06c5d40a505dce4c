"""Finds what ties the tasks of a package together, so that it must stay one process."""

import re
from collections.abc import Iterator

from lxml import etree

from orchestrator.config.credential_patterns import find_credentials
from orchestrator.importer.context import ImportContext
from orchestrator.importer.ssis.documents import (
    get_property,
    is_property_true,
    list_expression_targets,
)
from orchestrator.importer.ssis.packages import Package, PackageDirectory
from orchestrator.importer.ssis.tasks import Task, TaskKind

_SPLITTABLE_KINDS = (TaskKind.SEQUENCE, TaskKind.SQL, TaskKind.PACKAGE)
_REQUIRED_TRANSACTION = ("2", "Required")
#: The default of each property that changes the outcome of a task.
_OUTCOME_DEFAULTS = {"MaxErrorCount": "1", "ForceExecutionResult": "-1"}
_VARIABLE_PATTERN = re.compile(r"(?:(?:@\[?)?User::|@\[?|Variables\[\")(\w+)")


def find_unsplit_reason(
    package: Package, directory: PackageDirectory, context: ImportContext
) -> str | None:
    """Return why the tasks of `package` cannot be separate processes, or None if they can."""
    tasks = package.enabled_tasks
    if data_flow := next((task for task in tasks if task.kind is TaskKind.DATA_FLOW), None):
        return f"{data_flow.label} is {data_flow.kind.value}"
    if package.has_configurations:
        return "it has package configurations"
    if package.root.is_disabled:
        return "it is disabled"
    for task in tasks:
        for predicate in _list_unsplit_reasons(task, package, context):
            return f"{task.label} {predicate}"
    return next(_list_inherited_variables(package, directory), None)


def _list_unsplit_reasons(task: Task, package: Package, context: ImportContext) -> Iterator[str]:
    if task.kind not in _SPLITTABLE_KINDS:
        yield f"is {task.kind.value}"
    if task.list_event_handlers():
        yield "has an event handler"
    if get_property(task.element, "TransactionOption") in _REQUIRED_TRANSACTION:
        yield "runs in a transaction"
    for target in list_expression_targets(task.element):
        yield f"has an expression for {target}"
    for name, default in _OUTCOME_DEFAULTS.items():
        if get_property(task.element, name, default) != default:
            yield f"sets {name}"
    yield from list_unsupported_settings(task, package, context)


def list_unsupported_settings(
    task: Task, package: Package, context: ImportContext
) -> Iterator[str]:
    """Yield each reason why the settings of an SQL or package task do not fit a process."""
    if task.kind is TaskKind.PACKAGE:
        if task.child_file_name is None:
            yield "runs a package outside the project"
        if task.settings.find("{*}ParameterAssignment") is not None:
            yield "passes a value to its package"
    elif task.kind is TaskKind.SQL:
        if not (task.has_direct_sql and task.sql.strip()):
            yield "takes its SQL from a variable or a file"
        if len(task.settings):
            yield "passes a value through a variable"
        if get_property(task.settings, "ResultType", "ResultSetType_None") != "ResultSetType_None":
            yield "expects a result set"
        if is_property_true(task.settings, "IsStoredProc"):
            yield "sets IsQueryStoredProcedure"
        if find_credentials(task.sql):
            yield "has a password in its SQL"
        if (manager := package.find_manager(get_property(task.settings, "Connection"))) is None:
            yield "uses a connection manager whose .conmgr file is not in the same directory"
        elif manager.retains_session:
            yield f"shares the session of '{manager.name}', which sets RetainSameConnection"
        elif manager.find_route(context) is None:
            yield manager.describe_missing_route()


def _list_inherited_variables(master: Package, directory: PackageDirectory) -> Iterator[str]:
    """Yield a reason for each child package that may use a variable of `master`."""
    if not master.variable_names:
        return
    for child in directory.walk_packages(master):
        if isinstance(child, str):
            yield f"a child package may use its variables, and {child}"
        elif child is not master:
            if child.has_configurations:
                yield f"a configuration of {child.path.name} may read its variables"
            text = etree.tostring(child.root.element, encoding="unicode")
            names = set(_VARIABLE_PATTERN.findall(text)) - child.variable_names
            for name in sorted(names & master.variable_names):
                yield f"{child.path.name} uses its variable {name}"
