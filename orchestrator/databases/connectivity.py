"""Read-only checks of a database connection and of this machine's drivers."""

from pathlib import Path

from sqlalchemy import URL

from orchestrator.databases.base import Database


def find_missing_file(database: Database, url: URL) -> Path | None:
    """Return the path of the database file of `url` if it is missing, or else None.

    Connecting would create the file.
    """
    path = database.get_file_path(url)
    return path if path and not path.exists() else None


def check_connection(database: Database, url: URL) -> list[str]:
    """Test the connection to `url`, and return the login's missing permissions.

    The permissions are those required to terminate an orphaned or timed-out session. The connection
    is opened as for a process, and a failure raises ProcessFailed.
    """
    with database.open_internal_session(url) as session:
        session.check_readable()
        return database.find_missing_session_permissions(session)


def is_odbc_url(url: URL) -> bool:
    return url.drivername.endswith("odbc")


def list_odbc_drivers() -> list[str] | None:
    """Return the names of the installed ODBC drivers, or None if there is no driver manager."""
    try:
        import pyodbc
    except ImportError:
        return None
    return list(pyodbc.drivers())
