"""SQLAlchemy's pyodbc dialect, adjusted for the store."""

from typing import Any

from sqlalchemy.dialects.mssql.pyodbc import MSDialect_pyodbc
from sqlalchemy.engine.interfaces import IsolationLevel

from orchestrator.databases.odbc_errors import DiagnosticRecord
from orchestrator.databases.sqlserver import errors


class StoreDialect(MSDialect_pyodbc):
    supports_statement_cache = True
    # Only a statement that asks for RETURNING gets an OUTPUT clause, which rules out triggers.
    favor_returning_over_lastrowid = False

    def get_default_isolation_level(self, dbapi_conn: Any) -> IsolationLevel:
        """Return READ COMMITTED, which every connection sets, without a catalog query."""
        return "READ COMMITTED"

    def is_disconnect(self, e: Exception, connection: Any, cursor: Any) -> bool:
        if not isinstance(e, self.loaded_dbapi.Error):
            return False
        if errors.is_disconnect(DiagnosticRecord.from_exception(e)):
            return True
        return bool(super().is_disconnect(e, connection, cursor))  # type: ignore[no-untyped-call]
