"""Parses the table, view and index DDL that the dialects have in common."""

from orchestrator.databases.catalog import LinkKind, ObjectKind
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import (
    Nodes,
    UnsupportedSqlError,
    find_key,
    get_key,
    iterate_levels,
    split_nodes,
)
from orchestrator.inference.parsing.parser import SqlParser
from orchestrator.inference.parsing.queries import parse_query
from orchestrator.inference.parsing.table_expressions import record_column_expressions
from orchestrator.inference.summary import UNTIL_COMMIT, NameParts, SqlAction, StepFlag

ROW_EVENTS = (SqlAction.READ, SqlAction.INSERT, SqlAction.UPDATE, SqlAction.DELETE)
_TRIGGER_EVENTS = ("INSERT", "UPDATE", "DELETE", "TRUNCATE")
_STATEMENT_SUFFIX_KEYWORDS = ("CHECK", "LOCAL", "CASCADED", "DATA", "NO")


def parse_create_table(
    parser: SqlParser, cursor: NodeCursor, flag: StepFlag | None = None
) -> NameParts:
    cursor.accept("IF NOT EXISTS")
    name = cursor.read_name()
    definition = cursor.remaining
    if cursor.seek("AS") and cursor.key not in ("NODE", "EDGE", "FILETABLE"):
        # The query does not run with WITH NO DATA, nor with IF NOT EXISTS if the table exists.
        with parser.enter_branch():
            parse_query(parser, _strip_statement_suffix(cursor.remaining))
    details = (UNTIL_COMMIT,) if NodeCursor(definition).seek("ON COMMIT DROP") else ()
    parser.add_step(SqlAction.DEFINE, name, kind=ObjectKind.TABLE, flag=flag, details=details)
    record_foreign_keys(parser, name, definition)
    record_column_expressions(parser, name, NodeCursor(definition).read_group())
    return name


def parse_create_view(
    parser: SqlParser, cursor: NodeCursor, kind: ObjectKind, flag: StepFlag | None = None
) -> None:
    cursor.accept("IF NOT EXISTS")
    name = cursor.read_name()
    with parser.collect_body() as body:
        parser.scan_special_constructs(cursor.remaining)
        parse_query(parser, _strip_statement_suffix(cursor.skip_past("AS").remaining))
    parser.add_step(SqlAction.DEFINE, name, kind=kind, flag=flag, body=tuple(body))


def parse_create_index(parser: SqlParser, cursor: NodeCursor) -> None:
    cursor.accept_all("CONCURRENTLY", "IF NOT EXISTS")
    name = () if cursor.key == "ON" else cursor.read_name()
    cursor.skip_past("ON").accept("ONLY")
    # SQLite qualifies the index name with the schema; other dialects qualify the table name.
    table = (*name[:-1], *cursor.read_name())
    parser.add_step(SqlAction.INDEX, table)
    if name and not parser.is_session_local(table):
        parser.add_step(SqlAction.DEFINE, name[-1:], kind=ObjectKind.INDEX, target=table)


def parse_drop(parser: SqlParser, cursor: NodeCursor, kind: ObjectKind) -> None:
    cursor.accept("CONCURRENTLY")
    flag = StepFlag.OPTIONAL if cursor.accept("IF EXISTS") else None
    for name in cursor.read_names():
        is_table_implicit = kind in (ObjectKind.INDEX, ObjectKind.TRIGGER)
        parser.add_step(
            SqlAction.INDEX_BY_NAME if is_table_implicit else SqlAction.DROP,
            name,
            kind=kind,
            flag=flag,
        )
    cursor.accept("CASCADE", "RESTRICT")
    if cursor.remaining:
        raise UnsupportedSqlError("cannot be parsed: unexpected text follows the object names")


def record_foreign_keys(parser: SqlParser, table: NameParts, definition: Nodes) -> None:
    for level in iterate_levels(definition):
        for index in (index for index, node in enumerate(level) if node.key == "REFERENCES"):
            cursor = NodeCursor(level[index + 1 : find_key(level, (",", "REFERENCES"), index + 1)])
            parent = cursor.read_name()
            columns = _list_column_names(cursor.read_group())
            parser.add_step(SqlAction.READ, parent, flag=StepFlag.ONLY)
            kinds = [LinkKind.FOREIGN_KEY]
            while cursor.seek("ON"):
                if cursor.accept("DELETE CASCADE"):
                    kinds.append(LinkKind.DELETE_DELETES)
                elif cursor.accept("DELETE SET"):
                    kinds.append(LinkKind.DELETE_UPDATES)
                elif cursor.accept("UPDATE CASCADE", "UPDATE SET"):
                    kinds.append(LinkKind.UPDATE_UPDATES)
            for kind in kinds:
                parser.add_step(SqlAction.LINK, parent, kind=kind, target=table, details=columns)
            referencing_columns = _list_referencing_columns(level[:index])
            parser.add_step(
                SqlAction.LINK,
                table,
                kind=LinkKind.REFERS_TO,
                target=parent,
                details=referencing_columns,
            )


def _list_referencing_columns(preceding_nodes: Nodes) -> NameParts:
    """Return the columns of the FOREIGN KEY clause or column definition before REFERENCES."""
    cursor = NodeCursor((split_nodes(preceding_nodes, ",") or [[]])[-1])
    if cursor.seek("FOREIGN KEY") and cursor.key == "(":
        return _list_column_names(cursor.read_group())
    cursor.position = 0
    cursor.accept_all("ADD", "COLUMN", "IF NOT EXISTS")
    return _list_column_names(cursor.remaining)


def _list_column_names(nodes: Nodes) -> NameParts:
    return tuple(part.casefold() for item in split_nodes(nodes, ",") for part in item[0].parts)


def list_trigger_events(header: Nodes) -> NameParts:
    return tuple(node.key.lower() for node in header if node.key in _TRIGGER_EVENTS)


def _strip_statement_suffix(query: Nodes) -> Nodes:
    """Return `query` without WITH CHECK OPTION or WITH NO DATA, which belong to the statement."""
    for index in range(max(1, len(query) - 4), len(query)):
        if query[index].key == "WITH" and get_key(query, index + 1) in _STATEMENT_SUFFIX_KEYWORDS:
            return query[:index]
    return query
