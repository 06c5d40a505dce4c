"""Finds what a component of a data flow reads or writes."""

import re
from enum import Enum, auto
from typing import NamedTuple

from orchestrator.config.process_files.xml_reader import Element

#: The types of the components that use only the rows of their data flow.
_IN_MEMORY_TYPES = frozenset({
    "aggregate", "audit", "charactermap", "conditionalsplit", "copycolumn", "copymap",
    "dataconversion", "dataconvert", "derivedcolumn", "merge", "mergejoin", "multicast",
    "pctsampling", "percentagesampling", "pivot", "recordsetdestination", "rowcount",
    "rowsampling", "sort", "unionall", "unpivot",
})  # fmt: skip
_FILE_SOURCE_TYPES = ("flatfilesource", "excelsource")
_FILE_DESTINATION_TYPES = ("flatfiledestination", "exceldestination")
_SQL_TYPES = ("lookup", "oledbcommand", "scd", "slowlychangingdimension")
#: For each type, the property that names its table.
_SOURCE_TABLE_PROPERTIES = {
    "oledbsource": "OpenRowset",
    "datareadersourceadapter": "TableOrViewName",
}
_DESTINATION_TABLE_PROPERTIES = {
    "oledbdestination": "OpenRowset",
    "adonetdestination": "TableOrViewName",
    "sqlserverdestination": "BulkInsertTableName",
}
_TABLE_MODES, _SQL_MODE = ("0", "3"), "2"


class FileAccess(Enum):
    READ = auto()
    WRITE = auto()


class ComponentAccess(NamedTuple):
    """What a component does through its connection manager. The default is nothing."""

    #: Statements that access the same tables as the component.
    statements: tuple[str, ...] = ()
    file_access: FileAccess | None = None
    #: A predicate that says why the access is not known.
    unknown_reason: str | None = None


def get_manager_reference(component: Element) -> str:
    connection = next(component.iterfind("connections/connection"), component)
    return connection.get("connectionManagerRefId") or connection.get("connectionManagerID", "")


def get_component_access(component: Element) -> ComponentAccess:
    properties = {
        element.get("name", ""): (element.text or "").strip()
        for element in component.iterfind("properties/property")
    }
    component_type = _get_component_type(component, properties.get("UserComponentTypeName", ""))
    mode, sql = properties.get("AccessMode", "0"), properties.get("SqlCommand", "")
    if component_type in _IN_MEMORY_TYPES:
        return ComponentAccess()
    if component_type in _FILE_SOURCE_TYPES:
        return ComponentAccess(file_access=FileAccess.READ)
    if component_type in _FILE_DESTINATION_TYPES:
        return ComponentAccess(file_access=FileAccess.WRITE)
    if component_type in _SQL_TYPES:
        # A lookup without a full cache runs its own query for each row.
        statements = [sql, properties.get("SqlCommandParam", "")] if sql else []
    elif table_property := _SOURCE_TABLE_PROPERTIES.get(component_type):
        table = properties.get(table_property) if mode in _TABLE_MODES else None
        statements = [f"SELECT * FROM {table}"] if table else [sql] if mode == _SQL_MODE else []
    elif table_property := _DESTINATION_TABLE_PROPERTIES.get(component_type):
        table = properties.get(table_property) if mode in _TABLE_MODES else None
        statements = [f"INSERT INTO {table} (a) VALUES (1)"] if table else []
    else:
        return ComponentAccess(unknown_reason="is a script or has an unsupported type")
    if not any(statements):
        return ComponentAccess(unknown_reason="has no constant table or SQL")
    return ComponentAccess(tuple(filter(None, statements)))


def _get_component_type(component: Element, managed_type: str) -> str:
    """Return the component's type in lower case, without its namespace and its version."""
    class_id = managed_type.partition(",")[0] or component.get("componentClassID", "")
    if class_id.startswith("{"):
        # SQL Server 2012 writes a GUID, which differs between builds.
        description, _, vendor = component.get("contactInfo", "").partition(";")
        is_built_in = vendor.strip().startswith("Microsoft")
        return description.replace(" ", "").lower() if is_built_in else ""
    match = re.fullmatch(
        r"(?:Microsoft|DTSAdapter|DTSTransform)\.(?:\w+\.)*?(\w+)(?:\.\d+)?", class_id
    )
    return match[1].lower() if match else ""
