"""Selects the `Database` for a URL. No code outside this package depends on the dialect."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from orchestrator.config.variables import expand_url
from orchestrator.databases.base import Database
from orchestrator.model.errors import InvalidInputError

#: The module that defines each dialect's `DATABASE`. Any other scheme uses `generic`.
_MODULE_BY_SCHEME = {
    "sqlite": "sqlite.database",
    "sqlite+pyodbc": "odbc",
    "postgresql": "postgresql.database",
    "postgresql+pyodbc": "postgresql.odbc",
    "mssql": "sqlserver.database",
    "odbc": "odbc",
}


@cache
def get_database(scheme: str) -> Database:
    """Return the `Database` for `scheme`, which is a dialect name or a URL scheme.

    The dialect's module is imported on demand, because drivers are slow to import.
    """
    module_name = _MODULE_BY_SCHEME.get(scheme) or _MODULE_BY_SCHEME.get(
        scheme.partition("+")[0], "generic"
    )
    database: Database = import_module(f"{__name__}.{module_name}").DATABASE
    return database


def _get_database_for_url(url: URL) -> Database:
    driver = str(url.query.get("driver")).lower()
    is_postgresql = url.drivername == "odbc" and ("postgres" in driver or "psqlodbc" in driver)
    return get_database("postgresql+pyodbc" if is_postgresql else url.drivername)


def resolve_url(template: str, root: Path, setting_name: str) -> tuple[Database, URL]:
    """Return the database and the expanded URL for the URL `template` from the settings.

    `setting_name` names the setting in the error for an invalid URL.
    """
    try:
        url = make_url(expand_url(template))
        if "@" in (url.host or ""):
            raise ValueError("part of the password was parsed as the host")
    except ArgumentError, ValueError:
        # The message omits the URL, which may contain a password.
        raise InvalidInputError(
            f"The URL of {setting_name} is not valid. Write it as "
            "dialect://user:password@host/name, or sqlite:///path. Give a password with special "
            "characters as ${NAME}."
        ) from None
    database = _get_database_for_url(url)
    return database, database.complete_url(url, root)


class UrlDescription(NamedTuple):
    """The dialect, server and database that a URL identifies."""

    database: Database
    server: object = None
    #: Equal for two URLs of one database.
    address: object = None
    catalog: str | None = None

    def get_address(self, name: str) -> object:
        """Return a key that identifies the database `name` on this URL's server.

        The key can be compared with `address`.
        """
        return self.server, name.casefold() if self.database.is_case_insensitive else name


@cache
def describe_url(template: str, root: Path) -> UrlDescription:
    """Return the dialect, server and database that the URL `template` identifies.

    Unset variables stay unexpanded, because the machine that loads process files need not have the
    variables that the URL uses.
    """
    try:
        url = make_url(expand_url(template, keep_unset=True))
    except ArgumentError, ValueError:
        return UrlDescription(get_database(template.partition(":")[0]))
    database = _get_database_for_url(url)
    url = database.complete_url(url, root)
    host = str(url.query.get("host") or url.host or "").lower()
    server = host, str(url.query.get("port") or url.port or database.default_port)
    description = UrlDescription(database, server, catalog=database.get_catalog_name(url))
    return description._replace(address=url.database and description.get_address(url.database))
