"""Lists the databases of a PostgreSQL server."""

from orchestrator.databases.database_list import DatabaseList
from orchestrator.databases.session import Session

# A database that rejects connections is listed too, so that it fails instead of being skipped. The
# flag is an integer because the ODBC driver returns a boolean as text by default.
_DATABASES = "SELECT datname, (datistemplate OR datname = 'postgres')::int FROM pg_database"


def list_databases(session: Session) -> DatabaseList:
    return DatabaseList(
        {name: bool(is_system) for name, is_system in session.run_query(_DATABASES)}
    )
