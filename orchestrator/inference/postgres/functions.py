"""Determines the table access of a PostgreSQL function call."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import takewhile

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    UnsupportedSqlError,
    get_key,
    split_nodes,
    split_words,
)
from orchestrator.inference.postgres.state import PostgresParserBase
from orchestrator.inference.summary import NameParts, SqlAction, StepFlag

#: For each function that runs queries, the indexes of its query arguments.
_QUERY_ARGUMENT_INDEXES = {
    **dict.fromkeys(("query_to_xml", "query_to_xml_and_xmlschema", "ts_stat"), (0,)),
    **dict.fromkeys(("crosstab2", "crosstab3", "crosstab4"), (0,)),
    "crosstab": (0, 1),
}
_ACTIONS_ON_NAMED_OBJECT = {
    "nextval": SqlAction.READ,
    "currval": SqlAction.READ,
    "setval": SqlAction.ALTER,
    "table_to_xml": SqlAction.READ,
    "table_to_xml_and_xmlschema": SqlAction.READ,
    "connectby": SqlAction.READ,
}
_ALL_TABLE_READERS = split_words(
    "schema_to_xml schema_to_xml_and_xmlschema database_to_xml database_to_xml_and_xmlschema"
)
#: All but the first are those of PostGIS, whose functions no script of a project defines.
_BUILT_IN_PREFIXES = ("pg_", "st_", "_st_")
#: The PostGIS functions that alter a table. Their first arguments are its name and a column.
_GEOMETRY_COLUMN_FUNCTIONS = split_words("addgeometrycolumn dropgeometrycolumn updategeometrysrid")
#: Matches the names in `built_in_functions.txt` that return a set.
_SET_RETURNING_PATTERN = re.compile(
    r"aclexplode|generate_s\w+|regexp_matches|\w+_to_table|ts_\w+|txid_snapshot_xip|unnest"
    r"|jsonb?_(?:array_elements|each|object_keys|path_query|\w+_recordset)(?:_text|_tz)?"
)


@cache
def _load_built_in_functions() -> frozenset[str]:
    lines = files(__package__).joinpath("built_in_functions.txt").read_text().splitlines()
    return split_words(" ".join(line for line in lines if not line.startswith("#")))


def may_return_set(name: NameParts) -> bool:
    is_built_in = name[-1] in _load_built_in_functions() and name[:-1] in ((), ("pg_catalog",))
    return not is_built_in or bool(_SET_RETURNING_PATTERN.fullmatch(name[-1]))


def record_function_call(parser: PostgresParserBase, name: NameParts, arguments: Nodes) -> None:
    function, values = name[-1], split_nodes(arguments, ",")
    try:
        is_known = _record_known_function_access(parser, function, values)
    except UnsupportedSqlError as error:
        parser.add_unresolved_step(str(error))
        return
    is_built_in = function in _load_built_in_functions() or function.startswith(_BUILT_IN_PREFIXES)
    # A user's function may have the name of a built-in, so the catalog is still searched.
    flag = (
        StepFlag.OPTIONAL if is_known or (is_built_in and name[:-1] in ((), ("public",))) else None
    )
    parser.add_step(SqlAction.CALL, name, kind=ObjectKind.FUNCTION, flag=flag)


def _record_known_function_access(
    parser: PostgresParserBase, function: str, values: Sequence[Nodes]
) -> bool:
    if function.startswith("dblink"):
        raise UnsupportedSqlError("reaches another database through dblink")
    if function in _ALL_TABLE_READERS:
        raise UnsupportedSqlError("works on every table")
    if function in _QUERY_ARGUMENT_INDEXES:
        for index in _QUERY_ARGUMENT_INDEXES[function][: len(values)]:
            parser.parse_dynamic_sql(_strip_cast(values[index]))
    elif function in _ACTIONS_ON_NAMED_OBJECT and values:
        if (text := _get_string_literal(values[0])) is not None:
            parser.add_step(_ACTIONS_ON_NAMED_OBJECT[function], parser.parse_name(text))
        elif values[0][0].key == "PG_GET_SERIAL_SEQUENCE" and get_key(values[0], 1) == "(":
            # A serial sequence is treated as part of its table.
            return _record_known_function_access(
                parser, function, split_nodes(values[0][1].children, ",")
            )
        else:
            raise UnsupportedSqlError("takes the name of an object from an expression")
    elif function in _GEOMETRY_COLUMN_FUNCTIONS:
        parser.add_step(SqlAction.ALTER, _get_geometry_table(function, values))
    elif function == "set_config" and len(values) == 3:
        setting, value = _get_string_literal(values[0]), _get_string_literal(values[1])
        if setting is None or (setting.lower() == "search_path" and value is None):
            raise UnsupportedSqlError("may set a search path that is not a constant")
        if setting.lower() == "search_path":
            schemas = parser.create_nested_parser(value or "''", values[1][0]).build_syntax_tree()
            parser.set_search_path(schemas, is_local=values[2][0].key != "FALSE")
    else:
        return False
    return True


def _get_geometry_table(function: str, values: Sequence[Nodes]) -> NameParts:
    """Return the table in the arguments of one of `_GEOMETRY_COLUMN_FUNCTIONS`."""
    literals = list(map(_get_string_literal, values))
    # An SRID can be written as a string.
    names = list(takewhile(lambda text: text is not None and not text.isdigit(), literals))
    # A constant SRID must follow the column, or else the next argument may be part of the name.
    if function == "dropgeometrycolumn":
        is_complete = len(names) == len(values)
    else:
        is_complete = len(names) < len(values) and values[len(names)][0].kind is NodeKind.VALUE
    if not (is_complete and 2 <= len(names) <= 4 and names[-2]):
        raise UnsupportedSqlError("takes the name of an object from an expression")
    return tuple(name for name in names[-3:-1] if name)


def _strip_cast(nodes: Nodes) -> Nodes:
    return nodes[:1] if len(nodes) == 3 and nodes[1].key == "::" else nodes


def _get_string_literal(nodes: Nodes) -> str | None:
    first, *other_nodes = _strip_cast(nodes)
    return first.value if first.kind is NodeKind.STRING and not other_nodes else None
