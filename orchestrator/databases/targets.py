"""Resolves connections and targets to the database and login that a process uses."""

from typing import NamedTuple

from sqlalchemy import URL

from orchestrator.config.project import Project
from orchestrator.databases import UrlDescription, describe_url, resolve_url
from orchestrator.databases.base import Database
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.names import DatabaseScopes, normalize_name
from orchestrator.model.process import Definition
from orchestrator.model.targets import Target

#: The URL options that identify the login, for libpq and for ODBC drivers.
_LOGIN_OPTIONS = {
    *("user", "password", "passfile", "sslcert", "sslkey", "sslpassword"),
    *("uid", "pwd", "trusted_connection", "authentication"),
}


def get_default_target(project: Project, connection: str) -> Target:
    """Return the target for the database that the URL of `connection` names."""
    name = project.resolve_connection_name(connection)
    return Target(name, describe_connection(project, name).catalog)


def get_target_address(project: Project, target: Target) -> object:
    """Return a key that is equal for targets whose URLs identify the same database."""
    description = describe_connection(project, target.connection)
    if target.database is None:
        return description.address or target.connection
    return description.get_address(target.database)


def is_same_database(project: Project, target: Target, connection: str) -> bool:
    return get_target_address(project, target) == get_target_address(
        project, get_default_target(project, connection)
    )


def is_same_login(left: URL, right: URL) -> bool:
    left_login, right_login = (
        (url.username, {k.lower(): v for k, v in url.query.items() if k.lower() in _LOGIN_OPTIONS})
        for url in (left, right)
    )
    return left_login == right_login


def resolve_connection(project: Project, connection: str) -> tuple[Database, URL]:
    """Return the database and the expanded URL of `connection`."""
    name = project.resolve_connection_name(connection)
    return resolve_url(project.connections[name], project.root, f"connection '{name}'")


def get_process_target(project: Project, definition: Definition, target: Target | None) -> Target:
    """Return `target`, or if it is None the default target for `definition`.

    The default target is the database that the URL of the definition's connection names.
    """
    if target:
        return target
    name = project.get_connection_name(definition)
    assert name is not None, "`configure` gives these kinds a connection, or their name implies one"
    return get_default_target(project, name)


class ScopeTarget(NamedTuple):
    target: Target
    #: The process's SQL runs there, with any credentials that the process names.
    is_process_database: bool


def find_scope_target(
    project: Project,
    definition: Definition,
    target: Target | None,
    scopes: DatabaseScopes,
    key: str,
) -> ScopeTarget | None:
    """Return the database that the scope `key` means in an execution of `definition` on `target`.

    Return None if `key` is another process's target group.
    """
    names_by_key = {normalize_name(name): name for name in project.connections}
    process_key = normalize_name(project.get_location_name(definition))
    if key == process_key or (
        key not in names_by_key and scopes.by_name.get(process_key) == scopes.by_name.get(key)
    ):
        return ScopeTarget(get_process_target(project, definition, target), True)
    name = names_by_key.get(key) or names_by_key.get(scopes.by_name[key].database)
    return ScopeTarget(get_default_target(project, name), False) if name else None


def resolve_target(
    project: Project, target: Target, credentials: str | None = None
) -> tuple[Database, URL]:
    """Return the database and the URL of `target`.

    If `credentials` names a connection, the URL uses the login of that connection.
    """
    database, url = resolve_connection(project, target.connection)
    if target.database not in (None, database.get_catalog_name(url)):
        check_url_is_editable(url, target.connection)
        url = url.set(database=target.database)
    if credentials and database.has_logins:
        login_url = resolve_connection(project, credentials)[1]
        for checked_url, name in ((url, target.connection), (login_url, credentials)):
            if "odbc_connect" in checked_url.query:
                check_url_is_editable(checked_url, name)
        options = {k: v for k, v in url.query.items() if k.lower() not in _LOGIN_OPTIONS}
        options |= {k: v for k, v in login_url.query.items() if k.lower() in _LOGIN_OPTIONS}
        url = url._replace(username=login_url.username, password=login_url.password).set(
            query=options
        )
    return database, url


def check_url_is_editable(url: URL, connection: str) -> None:
    """Raise InvalidInputError unless the database and the login of `url` can be replaced.

    They cannot be replaced if `url` names no database, or has an overriding option such as `dsn`.
    """
    overrides = {"odbc_connect", "dsn", "database", "dbname"} & set(map(str.lower, url.query))
    if overrides or not url.database:
        raise InvalidInputError(
            f"Connection '{connection}' cannot be used for other databases or logins. Write its "
            "URL as dialect://login@host/database, with no DSN or connection string."
        )


def describe_connection(project: Project, connection: str) -> UrlDescription:
    return describe_url(
        project.connections[project.resolve_connection_name(connection)], project.root
    )
