"""Reads a SQL Server catalog in a fixed number of queries."""

from orchestrator.databases.catalog import (
    CatalogLink,
    CatalogListing,
    CatalogObject,
    LinkKind,
    ObjectKind,
    get_foreign_key_link_kinds,
)
from orchestrator.databases.odbc import OdbcSession
from orchestrator.databases.sqlserver.constants import DEFAULT_SCHEMA
from orchestrator.databases.sqlserver.syntax import quote_name
from orchestrator.model.execution_errors import ProcessFailed

_KINDS = {
    **dict.fromkeys(("U", "ET"), ObjectKind.TABLE),
    **dict.fromkeys(("P", "PC", "X"), ObjectKind.PROCEDURE),
    **dict.fromkeys(("FN", "IF", "TF", "FS", "FT", "AF"), ObjectKind.FUNCTION),
    **dict.fromkeys(("TR", "TA"), ObjectKind.TRIGGER),
    "V": ObjectKind.VIEW,
    "SN": ObjectKind.SYNONYM,
    "SO": ObjectKind.SEQUENCE,
}
_REFERENTIAL_ACTIONS = ("NO ACTION", "CASCADE", "SET NULL", "SET DEFAULT")
_SESSION = """
    SELECT DB_NAME(), SCHEMA_NAME(),
        CASE WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION') = 1
            OR IS_MEMBER('db_owner') = 1 OR IS_SRVROLEMEMBER('sysadmin') = 1 THEN 1 ELSE 0 END
"""
_OBJECTS = """
    SELECT o.object_id, s.name, o.name, RTRIM(o.type), o.parent_object_id, o.is_ms_shipped
    FROM sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id
"""
_DEFINITIONS = "SELECT object_id, definition FROM sys.sql_modules"
_SYNONYMS = "SELECT object_id, 'CREATE SYNONYM s FOR ' + base_object_name FROM sys.synonyms"
_FOREIGN_KEYS = """
    SELECT k.referenced_object_id, k.parent_object_id, k.delete_referential_action,
        k.update_referential_action, COL_NAME(c.referenced_object_id, c.referenced_column_id)
    FROM sys.foreign_keys k
    LEFT JOIN sys.foreign_key_columns c ON c.constraint_object_id = k.object_id
    WHERE k.delete_referential_action <> 0 OR k.update_referential_action <> 0
"""
_HISTORIES = "SELECT object_id, history_table_id FROM sys.tables WHERE history_table_id IS NOT NULL"


def read_listing(session: OdbcSession, database: str | None) -> CatalogListing:
    """Return the catalog of `database`, or of the current database if that is None."""
    if database is None:
        return _read_current_database(session)
    # Default schemas and permissions can be queried only from inside a database.
    original_database = session.run_query("SELECT DB_NAME()")[0][0]
    check_database_exists(session, database)
    session.run_query(f"USE {quote_name(database)}")
    try:
        return _read_current_database(session)
    finally:
        session.run_query(f"USE {quote_name(original_database)}")


def check_database_exists(session: OdbcSession, database: str) -> None:
    if session.fetch_row("SELECT DB_ID(?)", database)[0] is None:
        raise ProcessFailed(f"There is no database '{database}' on this connection's server.")


def _read_current_database(session: OdbcSession) -> CatalogListing:
    # An open transaction that has changed an object locks its rows in the catalog views.
    session.run_query("SET LOCK_TIMEOUT 5000")
    database, default_schema, is_complete = session.run_query(_SESSION)[0]
    rows = [row for row in session.run_query(_OBJECTS) if row[3] in _KINDS]
    names = {object_id: (schema, name) for object_id, schema, name, *_ in rows}
    definitions = dict(map(tuple, session.run_query(_DEFINITIONS) + session.run_query(_SYNONYMS)))
    objects = []
    for object_id, schema, name, type_code, parent_id, is_shipped in rows:
        has_code = _KINDS[type_code] not in (ObjectKind.TABLE, ObjectKind.SEQUENCE)
        definition = (definitions.get(object_id) or None) if has_code else ""
        table = names[parent_id][1] if parent_id in names else ""
        objects.append(
            CatalogObject(schema, name, _KINDS[type_code], definition, table, bool(is_shipped))
        )
    pairs = [
        (parent, child, kind, (column,) if column else ())
        for parent, child, on_delete, on_update, column in session.run_query(_FOREIGN_KEYS)
        for kind in get_foreign_key_link_kinds(
            _REFERENTIAL_ACTIONS[on_delete], _REFERENTIAL_ACTIONS[on_update]
        )
    ]
    pairs += (
        (table, history, LinkKind.HISTORY, ()) for table, history in session.run_query(_HISTORIES)
    )
    links = [
        CatalogLink(*names[parent], *names[child], kind, columns)
        for parent, child, kind, columns in pairs
        if parent in names and child in names
    ]
    search_path = tuple(dict.fromkeys((default_schema or DEFAULT_SCHEMA, DEFAULT_SCHEMA)))
    return CatalogListing(database, search_path, objects, links, bool(is_complete))
