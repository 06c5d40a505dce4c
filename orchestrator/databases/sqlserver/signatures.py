"""Finds a SQL Server procedure in the catalog, and caches its signature.

Each version of a procedure has a separate cache entry.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from orchestrator.databases.odbc import OdbcSession, ResultSets
from orchestrator.databases.session import Procedure, ProcedureParameter
from orchestrator.databases.sqlserver.catalog import check_database_exists
from orchestrator.databases.sqlserver.engines import get_engine_expressions
from orchestrator.databases.sqlserver.syntax import (
    can_procedure_end_transaction,
    has_nested_calls,
    has_non_null_default,
    quote_name,
)
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import format_suggestion
from orchestrator.model.names import split_name

#: The `type_name` of a parameter of a CLR type, such as hierarchyid, and of a table-valued one.
CLR_TYPE, TABLE_TYPE = "clr", "table"

_KINDS = {
    **dict.fromkeys(("P", "PC", "X"), "procedure"),
    **dict.fromkeys(("FN", "IF", "TF", "FS", "FT", "AF"), "function"),
    "V": "view",
    "U": "table",
    "SN": "synonym",
}
_OBJECT = """
    SELECT o.object_id, RTRIM(o.type), s.name, o.name, {version}, DB_NAME()
    FROM {catalog}.{view} o JOIN {catalog}.schemas s ON s.schema_id = o.schema_id
    WHERE o.object_id = OBJECT_ID(?)
"""
# The first result always has a row, since FreeTDS omits an empty one that another follows.
# A CLR or table type has no base type.
_SIGNATURE = """
    SELECT (SELECT definition FROM {catalog}.sql_modules WHERE object_id = {object_id});
    SELECT p.name, b.name, p.max_length, p.precision, p.scale, p.is_output,
        s.name, t.name, t.is_table_type
    FROM {catalog}.all_parameters p
    LEFT JOIN {catalog}.types b ON b.user_type_id = p.system_type_id
    LEFT JOIN {catalog}.types t ON t.user_type_id = p.user_type_id
    LEFT JOIN {catalog}.schemas s ON s.schema_id = t.schema_id
    WHERE p.object_id = {object_id} AND p.parameter_id > 0 ORDER BY p.parameter_id;
"""
_MAX_CACHED_COUNT = 10_000

#: By connection string, database and the object's row, which has its id and version.
_cached_procedures: dict[tuple[object, ...], Procedure] = {}


def find_procedure(session: OdbcSession, parts: Sequence[str]) -> Procedure:
    """Return the procedure, function, view or table with the name `parts`.

    Raise ProcessFailed if there is no such object. If the procedure's signature is cached,
    only one small query is sent.
    """
    if len(parts) > 3:
        raise ProcessFailed(
            f"'{'.'.join(parts)}' is on a linked server. Give that server a connection of its own."
        )
    database, schema, name = ("", "", *parts)[-3:]
    catalog = f"{quote_name(database)}.sys" if database else "sys"
    row = _find_object(session, catalog, database, schema, name)
    object_id, type_code, schema, name, _, current_database = row
    database = database or current_database
    if type_code not in _KINDS:
        raise ProcessFailed(f"'{name}' is not a procedure, a function, a view or a table.")
    if _KINDS[type_code] == "synonym":
        query = f"SELECT base_object_name FROM {catalog}.synonyms WHERE object_id = ?"
        base_parts = split_name(session.fetch_row(query, object_id)[0])
        return find_procedure(
            session, base_parts if len(base_parts) > 2 else [database, *["", *base_parts][-2:]]
        )
    procedure = Procedure(database, schema, name, _KINDS[type_code])
    if procedure.kind != "procedure":
        return procedure
    key = (session.connection_string, database, *row)
    if key not in _cached_procedures:
        if len(_cached_procedures) >= _MAX_CACHED_COUNT:
            _cached_procedures.clear()
        _cached_procedures[key] = _add_signature(session, catalog, object_id, procedure)
    return _cached_procedures[key]


def _find_object(
    session: OdbcSession, catalog: str, database: str, schema: str, name: str
) -> Sequence[Any]:
    if database:
        check_database_exists(session, database)
    full_name = quote_name(database, schema, name).lstrip(".")
    version = get_engine_expressions(session).object_version
    # The first view is much cheaper, and usually enough.
    for view in ("procedures", "all_objects"):
        query = _OBJECT.format(catalog=catalog, view=view, version=version)
        if rows := session.run_query(query, full_name):
            return tuple(rows[0])
    database = database or session.fetch_row("SELECT DB_NAME()")[0]
    rows = session.run_query(f"SELECT name FROM {catalog}.objects WHERE type IN ('P', 'V')")
    raise ProcessFailed(
        f"There is no procedure, function or view '{f'{schema}.{name}'.lstrip('.')}' in database "
        f"'{database}', or this login may not see it."
        + format_suggestion(name, (row[0] for row in rows if row[0] != name))
    )


def _add_signature(
    session: OdbcSession, catalog: str, object_id: int, procedure: Procedure
) -> Procedure:
    results: ResultSets = []
    query = _SIGNATURE.format(catalog=catalog, object_id=int(object_id))
    session.run_batch(query, (), lambda _: True, results)
    parameter_rows = chain.from_iterable(results[1:])
    # Empty if the procedure is encrypted or not T-SQL, or if the login may not view its definition.
    definition = results[0][0][0] or ""
    return procedure._replace(
        parameters=[_build_parameter(row, definition) for row in parameter_rows],
        may_end_transaction=not definition or can_procedure_end_transaction(definition),
        has_nested_calls=not definition or has_nested_calls(definition),
    )


def _build_parameter(row: Any, definition: str) -> ProcedureParameter:
    name, type_name, size, precision, scale, is_output, *user_type, is_table_type = row
    type_sql = type_name
    if is_table_type:
        type_name = type_sql = TABLE_TYPE
    elif type_name is None:
        type_name, type_sql = CLR_TYPE, quote_name(*filter(None, user_type))
    elif type_name in ("text", "ntext", "image"):
        # A variable cannot have these types.
        type_sql = "VARBINARY(MAX)" if type_name == "image" else "NVARCHAR(MAX)"
    elif type_name.endswith(("char", "binary")):
        length = size // 2 if type_name.startswith("n") else size
        type_sql += f"({length if size >= 0 else 'MAX'})"
    elif type_name in ("decimal", "numeric"):
        type_sql += f"({precision}, {scale})"
    elif type_name in ("datetime2", "datetimeoffset", "time"):
        type_sql += f"({scale})"
    default = has_non_null_default(definition, name[1:]) if is_output else None
    return ProcedureParameter(name[1:], type_name, type_sql, True, bool(is_output), default)
