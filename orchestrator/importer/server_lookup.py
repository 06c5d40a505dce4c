"""Finds the project's connection for a server or a database that a job or a package names."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.databases import UrlDescription, describe_url
from orchestrator.databases.sqlserver.syntax import quote_name
from orchestrator.model.names import normalize_name_part

CATALOG_DATABASE = "SSISDB"
_LOCAL_HOSTS = frozenset({"", ".", "(local)", "localhost", "127.0.0.1"})
_SERVER_PATTERN = re.compile(r"(?:tcp:)?([^\\,]*)(\\[^,]*)?", re.IGNORECASE)


class DatabaseRoute(NamedTuple):
    connection: str
    #: The SQL that selects the database, if it is not the connection's own.
    prefix: str = ""


def is_tsql_connection(project: Project, connection: str) -> bool:
    return describe_connection(project, connection).database.sql_dialect == "tsql"


def describe_connection(project: Project, connection: str) -> UrlDescription:
    return describe_url(project.connections.get(connection, ""), project.root)


def find_named_connection(project: Project, name: str) -> str | None:
    key = normalize_name_part(name)
    return next((c for c in project.connections if normalize_name_part(c) == key), None)


def list_database_connections(project: Project, database: str) -> Iterator[str]:
    """Yield each connection whose URL has the database `database`, on any server."""
    for connection in project.connections:
        catalog = describe_connection(project, connection).catalog
        if catalog and catalog.casefold() == database.casefold():
            yield connection


def is_local_server(server: str) -> bool:
    """Return whether `server` means the machine that runs the job or the package."""
    return _parse_server(server)[0] in _LOCAL_HOSTS


def is_on_server(project: Project, connection: str, server: str) -> bool:
    """Return whether the URL of `connection` has the host and the instance of `server`."""
    address = describe_connection(project, connection).server
    return isinstance(address, tuple) and _parse_server(address[0]) == _parse_server(server)


def select_database(project: Project, default: str, database: str) -> DatabaseRoute:
    """Return the route to `database` on the SQL Server of the connection `default`."""
    server = describe_connection(project, default).server
    connections = [
        connection
        for connection in list_database_connections(project, database)
        if describe_connection(project, connection).server == server
    ]
    if connections:
        return DatabaseRoute(default if default in connections else connections[0])
    return DatabaseRoute(default, f"USE {quote_name(database)}\nGO\n")


def find_default_catalog_connection(project: Project) -> str | None:
    """Return the connection that is named SSISDB or is the only one to that database, or None."""
    connections = list(list_database_connections(project, CATALOG_DATABASE))
    only_connection = connections[0] if len(connections) == 1 else None
    return find_named_connection(project, CATALOG_DATABASE) or only_connection


def find_catalog_connection(project: Project, default: str, server: str = "") -> str | None:
    """Return a connection to `server` for its SSIS catalog, or None if the project has none.

    A local `server` is the server of the connection `default`.
    """
    default_server = describe_connection(project, default).server
    for connection in (
        *list_database_connections(project, CATALOG_DATABASE),
        default,
        *project.connections,
    ):
        if (
            describe_connection(project, connection).server == default_server
            if is_local_server(server)
            else is_on_server(project, connection, server)
        ):
            return connection
    return None


def _parse_server(server: str) -> tuple[str, str]:
    """Return the host of `server` without its domain, and the instance name."""
    match = _SERVER_PATTERN.match(server.strip().lower())
    assert match, "the pattern matches the empty string"
    host, instance = match.groups("")
    return (host if re.fullmatch(r"[\d.]+", host) else host.partition(".")[0]), instance
