"""The SQL expressions that differ between SQL Server and Babelfish."""

from typing import NamedTuple

from orchestrator.databases.odbc import OdbcSession


class EngineExpressions(NamedTuple):
    transaction_id: str
    #: Changes when the object `o` is altered.
    object_version: str
    min_active_rowversion: str
    #: A query for the name and code page of each column of the temporary table `{}`.
    code_pages: str
    #: The column types in which a bulk copy stores a different value than an INSERT.
    inexact_bulk_types: tuple[str, ...] = ()


_SQL_SERVER = EngineExpressions(
    "CURRENT_TRANSACTION_ID()",
    "CONVERT(VARCHAR(30), o.modify_date, 126)",
    # A readable secondary does not track the row versions of the primary's open transactions.
    "CASE CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS NVARCHAR(128)) "
    "WHEN 'READ_WRITE' THEN MIN_ACTIVE_ROWVERSION() END",
    "SELECT name, CAST(COLLATIONPROPERTY(collation_name, 'CodePage') AS INT) "
    "FROM tempdb.sys.columns WHERE object_id = OBJECT_ID('tempdb..{}')",
)
_BABELFISH = EngineExpressions(
    "pg_catalog.txid_current()",
    "(SELECT CAST(p.xmin AS VARCHAR(30)) FROM pg_catalog.pg_proc p WHERE p.oid = o.object_id)",
    "NULL",
    # Babelfish does not list temporary columns. A NULL name stands for all columns.
    "SELECT NULL, CAST(COLLATIONPROPERTY(CAST(SERVERPROPERTY('Collation') AS NVARCHAR(128)), "
    "'CodePage') AS INT)",
    # Only in an INSERT does Babelfish round a datetime to milliseconds, and pad a char or an nchar.
    # Its bulk copy converts a time through a float, which can lose a microsecond.
    ("datetime", "char", "nchar", "time"),
)
_expressions_by_connection_string: dict[str, EngineExpressions] = {}


def get_engine_expressions(session: OdbcSession) -> EngineExpressions:
    """Return the expressions for the server of `session`, which is queried only once."""
    key = session.connection_string
    if key not in _expressions_by_connection_string:
        is_babelfish = any(
            "Babelfish" in str(row[0]) for row in session.run_query("SELECT @@VERSION")
        )
        _expressions_by_connection_string[key] = _BABELFISH if is_babelfish else _SQL_SERVER
    return _expressions_by_connection_string[key]
