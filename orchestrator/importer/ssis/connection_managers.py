"""Reads connection managers, and matches them to the project's connections."""

import re
from typing import NamedTuple

from orchestrator.config.process_files.xml_reader import Element
from orchestrator.importer.context import ImportContext
from orchestrator.importer.server_lookup import (
    DatabaseRoute,
    find_named_connection,
    is_local_server,
    is_on_server,
    is_tsql_connection,
    list_database_connections,
    select_database,
)
from orchestrator.importer.ssis.documents import (
    DTS,
    get_property,
    is_property_true,
    list_expression_targets,
)

_OPTION_PATTERN = re.compile(
    r"""([^=;]*+)(?:=\s*+(?:"((?:[^"]|"")*+)"|'((?:[^']|'')*+)'|\{((?:[^}]|\}\})*+)\}|([^;]*+)))?"""
)
#: Bounds the search for the end of each quoted value.
_MAX_OPTIONS_LENGTH = 8000
_FILE_TYPES = ("FLATFILE", "EXCEL")
#: An expression for one of these does not change which database or file is used.
_LOGIN_PROPERTIES = frozenset({"UserName", "Password"})


class ConnectionManager(NamedTuple):
    """A connection manager. It omits the connection string, which can have a password."""

    name: str
    server: str = ""
    database: str = ""
    #: None if the manager is not for a file.
    file_path: str | None = None
    #: An expression chooses the server, the database or the file at run time.
    is_dynamic: bool = False
    #: The tasks share one session.
    retains_session: bool = False

    def find_route(self, context: ImportContext) -> DatabaseRoute | None:
        """Return how a process reaches the manager's database, or None if that is not known."""
        project, default = context.project, context.connection
        if self.file_path is not None:
            return None
        if connection := find_named_connection(project, self.name):
            return DatabaseRoute(connection)
        if self.is_dynamic or not self.database:
            return None
        # The saved server is often the developer's, so it only chooses between candidates.
        candidates = list(list_database_connections(project, self.database))
        matches = [c for c in candidates if is_on_server(project, c, self.server)]
        if matches or len(candidates) == 1:
            return DatabaseRoute((matches or candidates)[0])
        if connection := find_named_connection(project, self.database):
            return DatabaseRoute(connection)
        is_default_server = is_local_server(self.server) or is_on_server(
            project, default, self.server
        )
        if is_default_server and is_tsql_connection(project, default):
            return select_database(project, default, self.database)
        return None

    def describe_missing_route(self) -> str:
        return (
            f"uses the connection manager '{self.name}', which matches no connection. Add a "
            "connection of that name"
        )


def parse_connection_manager(element: Element) -> ConnectionManager:
    settings = next(element.iterfind(f"{DTS}ObjectData/*"), element)
    connection_string = get_property(settings, "ConnectionString")
    options = {
        key.strip().lower(): "".join(values).strip()
        for key, *values in _OPTION_PATTERN.findall(connection_string[:_MAX_OPTIONS_LENGTH])
    }
    source = options.get("data source") or options.get("server", "")
    file_path = None
    if (manager_type := get_property(element, "CreationName").upper()) in _FILE_TYPES:
        file_path = connection_string if manager_type == "FLATFILE" else source
    return ConnectionManager(
        get_property(element, "ObjectName"),
        source,
        options.get("initial catalog") or options.get("database", ""),
        file_path,
        is_dynamic=not _LOGIN_PROPERTIES.issuperset(list_expression_targets(element)),
        retains_session=is_property_true(settings, "Retain"),
    )
