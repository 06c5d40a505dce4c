"""A task or a container of a package."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from orchestrator.config.process_files.xml_reader import Element, get_tag
from orchestrator.importer.ssis.documents import (
    DTS,
    get_property,
    is_property_true,
    list_expression_targets,
)


class TaskKind(Enum):
    """The type of a task. The value describes such a task in a comment."""

    SEQUENCE = "a container"
    LOOP = "a loop"
    SQL = "an Execute SQL task"
    PACKAGE = "an Execute Package task"
    DATA_FLOW = "a data flow"
    EXPRESSION = "an expression task"
    OTHER = "a task that only SSIS can run"


#: The names of the task types differ between versions, but the tags of their settings do not.
_KINDS_BY_SETTINGS_TAG = {
    "SqlTaskData": TaskKind.SQL,
    "ExecutePackageTask": TaskKind.PACKAGE,
    "pipeline": TaskKind.DATA_FLOW,
    "ExpressionTask": TaskKind.EXPRESSION,
}
_KINDS_BY_CONTAINER_TYPE = {
    "STOCK:SEQUENCE": TaskKind.SEQUENCE,
    "STOCK:FORLOOP": TaskKind.LOOP,
    "STOCK:FOREACHLOOP": TaskKind.LOOP,
}


class Task(NamedTuple):
    """A task, a container, an event handler, or the package itself."""

    element: Element

    @property
    def name(self) -> str:
        return get_property(self.element, "ObjectName")

    @property
    def label(self) -> str:
        return f"'{self.name}' (line {self.element.sourceline})"

    @property
    def settings(self) -> Element:
        """The element that has the settings of the task's type, or else the task's own."""
        return next(self.element.iterfind(f"{DTS}ObjectData/*"), self.element)

    @property
    def kind(self) -> TaskKind:
        if self.element.getparent() is None or get_tag(self.element) == "EventHandler":
            return TaskKind.SEQUENCE
        type_name = get_property(self.element, "ExecutableType") or get_property(
            self.element, "CreationName"
        )
        return _KINDS_BY_CONTAINER_TYPE.get(type_name.upper()) or _KINDS_BY_SETTINGS_TAG.get(
            get_tag(self.settings), TaskKind.OTHER
        )

    @property
    def is_disabled(self) -> bool:
        """Whether the task is disabled, and no expression can enable it."""
        is_conditional = "Disable" in list_expression_targets(self.element)
        return is_property_true(self.element, "Disabled") and not is_conditional

    @property
    def has_direct_sql(self) -> bool:
        """Whether the statement of an Execute SQL task is in the package."""
        return get_property(self.settings, "SqlStmtSourceType", "DirectInput") == "DirectInput"

    @property
    def sql(self) -> str:
        return get_property(self.settings, "SqlStatementSource")

    @property
    def child_file_name(self) -> str | None:
        """The package of an Execute Package task, or None if it is outside the project."""
        if (self.settings.findtext("{*}UseProjectReference") or "").strip().lower() != "true":
            return None
        name = (self.settings.findtext("{*}PackageName") or "").strip()
        return name if name.lower().endswith(".dtsx") else None

    def list_children(self) -> list[Task]:
        return list(map(Task, self.element.iterfind(f"{DTS}Executables/{DTS}Executable")))

    def list_event_handlers(self) -> list[Task]:
        """Return the event handlers that have tasks. The designer also saves empty ones."""
        handlers = map(Task, self.element.iterfind(f"{DTS}EventHandlers/{DTS}EventHandler"))
        return [h for h in handlers if h.list_children() and not h.is_disabled]

    def walk_enabled_tasks(self) -> Iterator[Task]:
        """Yield this task and each enabled one inside it, including those of event handlers."""
        pending_tasks = [self]
        while pending_tasks:
            yield (task := pending_tasks.pop())
            nested_tasks = (*task.list_children(), *task.list_event_handlers())
            pending_tasks += (nested for nested in reversed(nested_tasks) if not nested.is_disabled)
