"""Parses PostgreSQL's CREATE, ALTER and DROP."""

from orchestrator.databases.catalog import LinkKind, ObjectKind
from orchestrator.inference.parsing import table_expressions, tables
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import UnsupportedSqlError, find_key, split_nodes
from orchestrator.inference.parsing.parser import UNKNOWN_STATEMENT
from orchestrator.inference.parsing.queries import parse_expression
from orchestrator.inference.postgres import routines
from orchestrator.inference.postgres.column_changes import (
    classify_value_change,
    list_retyped_columns,
)
from orchestrator.inference.postgres.state import PostgresParserBase
from orchestrator.inference.summary import NameParts, SqlAction, StepFlag

_KINDS = {
    "TABLE": ObjectKind.TABLE,
    "FOREIGN TABLE": ObjectKind.TABLE,
    "VIEW": ObjectKind.VIEW,
    "MATERIALIZED VIEW": ObjectKind.MATERIALIZED_VIEW,
    "SEQUENCE": ObjectKind.SEQUENCE,
    "INDEX": ObjectKind.INDEX,
    "FUNCTION": ObjectKind.FUNCTION,
    "AGGREGATE": ObjectKind.FUNCTION,
    "ROUTINE": ObjectKind.FUNCTION,
    "PROCEDURE": ObjectKind.PROCEDURE,
}
_MODIFIERS = (
    "OR REPLACE",
    "GLOBAL",
    "LOCAL",
    "TEMP",
    "TEMPORARY",
    "UNLOGGED",
    "UNIQUE",
    "CONSTRAINT",
    "RECURSIVE",
)
#: The keyword before an expression that ALTER TABLE evaluates for every row.
_COLUMN_EXPRESSION_KEYWORDS = {"ALTER": "USING", "ADD": "DEFAULT"}
#: Object types that contain no rows.
_IGNORED_OBJECT_TYPES = (
    *("SCHEMA", "EXTENSION", "TYPE", "DOMAIN", "ROLE", "USER", "GROUP", "COLLATION", "STATISTICS"),
    *("DEFAULT PRIVILEGES", "TEXT SEARCH", "SERVER", "PUBLICATION", "TABLESPACE", "LANGUAGE"),
)


def parse_definition(parser: PostgresParserBase, verb: str, cursor: NodeCursor) -> None:
    modifiers = cursor.accept_all(*_MODIFIERS)
    if type_keyword := cursor.accept(*_KINDS):
        if verb == "DROP":
            tables.parse_drop(parser, cursor, _KINDS[type_keyword])
        elif verb == "ALTER":
            _parse_alter(parser, cursor, _KINDS[type_keyword])
        elif type_keyword == "AGGREGATE":
            routines.parse_create_aggregate(parser, cursor)
        else:
            flag = StepFlag.TEMPORARY if modifiers & {"TEMP", "TEMPORARY"} else None
            _parse_create(parser, cursor, _KINDS[type_keyword], flag)
    elif type_keyword := cursor.accept("TRIGGER", "RULE", "POLICY"):
        if verb == "CREATE":
            routines.parse_create_trigger(parser, cursor, type_keyword)
        else:
            parser.add_step(SqlAction.ALTER, cursor.skip_past("ON").read_name(), flag=StepFlag.ONLY)
    elif type_keyword := cursor.accept(*_IGNORED_OBJECT_TYPES):
        if verb == "DROP" and cursor.seek("CASCADE"):
            raise UnsupportedSqlError("drops every object that depends on the named one")
        if type_keyword == "SCHEMA" and (cursor.seek("CREATE") or cursor.seek("RENAME")):
            raise UnsupportedSqlError(UNKNOWN_STATEMENT)
        if type_keyword == "TYPE" and cursor.seek("RENAME VALUE"):
            raise UnsupportedSqlError("changes a value in every table that uses the enum")
        if type_keyword == "STATISTICS" and cursor.seek("FROM"):
            parser.add_step(SqlAction.INDEX, cursor.read_name())
        else:
            parser.add_step(SqlAction.UNTRACKED_DDL)
    else:
        raise UnsupportedSqlError(UNKNOWN_STATEMENT)


def _parse_create(
    parser: PostgresParserBase, cursor: NodeCursor, kind: ObjectKind, flag: StepFlag | None
) -> None:
    if kind is ObjectKind.TABLE:
        start = cursor.position
        name = tables.parse_create_table(parser, cursor, flag)
        header = cursor.nodes[start : find_key(cursor.nodes, ("AS",), start)]
        for column in (item for node in header for item in split_nodes(node.children, ",")):
            if column[0].key == "LIKE":
                parser.add_step(
                    SqlAction.READ, NodeCursor(column[1:]).read_name(), flag=StepFlag.ONLY
                )
        if (clause := NodeCursor(header)).seek("PARTITION OF"):
            _link_child_table(parser, clause.read_name(), name, LinkKind.PARTITION)
        if (clause := NodeCursor(header)).seek("INHERITS"):
            for parent in NodeCursor(clause.read_group()).read_names():
                _link_child_table(parser, parent, name, LinkKind.INHERITANCE)
    elif kind in (ObjectKind.VIEW, ObjectKind.MATERIALIZED_VIEW):
        tables.parse_create_view(parser, cursor, kind, flag)
    elif kind is ObjectKind.INDEX:
        tables.parse_create_index(parser, cursor)
    elif kind is ObjectKind.SEQUENCE:
        cursor.accept("IF NOT EXISTS")
        parser.add_step(SqlAction.DEFINE, cursor.read_name(), kind=kind, flag=flag)
    else:
        routines.parse_create_routine(parser, cursor, kind)


def _link_child_table(
    parser: PostgresParserBase, parent: NameParts, child: NameParts, kind: LinkKind
) -> None:
    parser.add_step(SqlAction.ALTER, parent, flag=StepFlag.ONLY)
    parser.add_step(SqlAction.LINK, parent, kind=kind, target=child)


def _parse_alter(parser: PostgresParserBase, cursor: NodeCursor, kind: ObjectKind) -> None:
    options = cursor.accept_all("IF EXISTS", "ONLY")
    if cursor.accept("ALL IN"):
        raise UnsupportedSqlError("works on every table")
    name = cursor.read_name()
    cursor.read_group()
    if kind is ObjectKind.INDEX:
        flag = StepFlag.OPTIONAL if options else None
        parser.add_step(SqlAction.INDEX_BY_NAME, name, kind=kind, flag=flag)
    elif cursor.accept("RENAME TO"):
        parser.add_step(SqlAction.RENAME, name, target=("", cursor.read_name()[-1]))
    elif cursor.accept("SET SCHEMA"):
        parser.add_step(SqlAction.RENAME, name, target=(cursor.read_name()[-1], ""))
    elif change := cursor.accept("ATTACH PARTITION", "DETACH PARTITION"):
        child = cursor.read_name()
        parser.add_step(SqlAction.ALTER, child, flag=StepFlag.MOVES_ROWS)
        parser.add_step(SqlAction.ALTER, name, flag=StepFlag.ONLY)
        if change == "ATTACH PARTITION":
            parser.add_step(SqlAction.LINK, name, kind=LinkKind.PARTITION, target=child)
    elif kind in (ObjectKind.FUNCTION, ObjectKind.PROCEDURE) and cursor.seek("SEARCH_PATH"):
        raise UnsupportedSqlError("changes the search path of a routine")
    elif kind in (ObjectKind.FUNCTION, ObjectKind.PROCEDURE) and routines.has_strict_option(
        cursor.remaining
    ):
        raise UnsupportedSqlError("makes a function STRICT")
    else:
        flag = StepFlag.ONLY if "ONLY" in options else None
        flag = classify_value_change(cursor.remaining) or flag
        parser.add_step(
            SqlAction.ALTER, name, flag=flag, details=list_retyped_columns(cursor.remaining)
        )
        tables.record_foreign_keys(parser, name, cursor.remaining)
        table_expressions.record_column_expressions(parser, name, cursor.remaining)
        for clause in map(NodeCursor, split_nodes(cursor.remaining, ",")):
            if clause.accept("INHERIT"):
                _link_child_table(parser, clause.read_name(), name, LinkKind.INHERITANCE)
            elif clause.accept("NO INHERIT"):
                parser.add_step(SqlAction.ALTER, clause.read_name(), flag=StepFlag.ONLY)
            elif (verb := clause.accept("ALTER", "ADD")) and clause.seek(
                _COLUMN_EXPRESSION_KEYWORDS[verb]
            ):
                parse_expression(
                    parser, clause.remaining[: find_key(clause.remaining, ("REFERENCES",))]
                )
