"""Parses one PostgreSQL SQL statement."""

import re
from collections.abc import Iterator

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.parsing.calls import WRITE_VERBS
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import (
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    get_key,
    split_nodes,
    split_words,
)
from orchestrator.inference.parsing.parser import UNKNOWN_STATEMENT
from orchestrator.inference.parsing.queries import parse_expression, parse_query
from orchestrator.inference.postgres import definitions, routines
from orchestrator.inference.postgres.state import PostgresParserBase
from orchestrator.inference.summary import FlowEvent, SqlAction, StepFlag

QUERIES = WRITE_VERBS | split_words("SELECT WITH VALUES TABLE (")
_IGNORED_STATEMENTS = split_words(
    """BEGIN START SAVEPOINT RELEASE GRANT REVOKE COMMENT SHOW LISTEN UNLISTEN NOTIFY CHECKPOINT
    FETCH MOVE CLOSE DEALLOCATE LOAD SECURITY REASSIGN"""
)
#: A path that is its own resource name: it has a directory, and no wildcard, quote or dot segment.
_RESOURCE_PATH = re.compile(r"(?:\w[\w.-]*)?(?:/\w[\w.-]*)+")
_MAINTENANCE_OPTIONS = ("(", "FULL", "FREEZE", "VERBOSE", "ANALYZE", "ANALYSE", "CONCURRENTLY")


def split_script(nodes: Nodes) -> Iterator[Nodes]:
    """Yield each statement. A semicolon inside a BEGIN ATOMIC body is not a separator."""
    statement: list[SyntaxNode] = []
    depth = 0
    for index, node in enumerate(nodes):
        if node.key == ";" and not depth:
            if statement:
                yield statement
            statement = []
            continue
        statement.append(node)
        if node.key == "ATOMIC" and get_key(nodes, index - 1) == "BEGIN":
            depth = 1
        elif depth:
            depth += (node.key == "CASE") - (node.key == "END")
    if statement:
        yield statement


def parse_statement(parser: PostgresParserBase, nodes: Nodes) -> None:
    cursor = NodeCursor(nodes)
    if any(node.key == "\\" for node in nodes):
        raise UnsupportedSqlError("has a psql command")
    if cursor.key in QUERIES:
        parse_query(parser, nodes)
        return
    match verb := cursor.read_node().key:
        case "CREATE" | "ALTER" | "DROP":
            definitions.parse_definition(parser, verb, cursor)
        case "CALL":
            parser.add_step(SqlAction.CALL, cursor.read_name(), kind=ObjectKind.PROCEDURE)
            parse_expression(parser, cursor.remaining)
        case "DO":
            code, language = routines.find_code_and_language(cursor.remaining)
            parser.parse_code(code, language or "plpgsql")
        case "TRUNCATE":
            cursor.accept("TABLE")
            tables = map(NodeCursor, split_nodes(cursor.remaining, ","))
            action = SqlAction.TRUNCATE_CASCADE if cursor.seek("CASCADE") else SqlAction.TRUNCATE
            for table in tables:
                flag = StepFlag.ONLY if table.accept("ONLY") else None
                parser.add_step(action, table.read_name(), flag=flag)
        case "COPY":
            _parse_copy(parser, cursor)
            if file := parser.copy_files.get(nodes[0].start):
                if not (file.is_input or _RESOURCE_PATH.fullmatch(file.path)):
                    raise UnsupportedSqlError(f"writes the file {file.path}")
                action = SqlAction.READ_FILE if file.is_input else SqlAction.WRITE_FILE
                parser.add_step(action, details=(file.path,))
        case "REFRESH":
            cursor.skip_past("VIEW").accept("CONCURRENTLY")
            parser.add_step(SqlAction.REFRESH, cursor.read_name())
        case "ANALYZE" | "ANALYSE" | "VACUUM" | "CLUSTER" | "REINDEX":
            _parse_maintenance_statement(parser, verb, cursor)
        case "LOCK":
            cursor.accept("TABLE")
            for name in cursor.read_names():
                parser.add_step(SqlAction.READ, name)
        case "SET" | "RESET":
            is_local = cursor.accept("LOCAL", "SESSION") == "LOCAL"
            # The name of a setting can be quoted, and is still case-insensitive.
            if ".".join(cursor.read_node().parts).lower() in ("search_path", "schema", "all"):
                cursor.accept("TO", "=")
                parser.set_search_path(cursor.remaining, is_local=is_local)
        case "COMMIT" | "END" | "ROLLBACK" | "ABORT":
            if is_rollback := verb in ("ROLLBACK", "ABORT"):
                parser.add_flow_step(FlowEvent.ROLLBACK)
            if not cursor.seek("TO"):
                if is_rollback:
                    parser.drop_temporary_tables(is_rollback=True)
                parser.end_transaction()
        case "DISCARD":
            if cursor.key in ("ALL", "TEMP", "TEMPORARY"):
                parser.drop_temporary_tables(is_rollback=False)
            if cursor.key == "ALL":
                parser.set_search_path((), is_local=False)
        case "EXPLAIN":
            cursor.accept_all(*_MAINTENANCE_OPTIONS)
            with parser.enter_branch():
                parse_statement(parser, cursor.remaining)
        case "DECLARE":
            with parser.enter_branch():
                parse_query(parser, cursor.skip_past("FOR").remaining)
        case "PREPARE":
            parser.prepared_statements.add(cursor.read_name())
            with parser.enter_branch():
                parse_query(parser, cursor.skip_past("AS").remaining)
        case "EXECUTE":
            if cursor.read_name() not in parser.prepared_statements:
                raise UnsupportedSqlError("runs a statement that was prepared elsewhere")
            parse_expression(parser, cursor.remaining)
        case _ if verb not in _IGNORED_STATEMENTS:
            raise UnsupportedSqlError(UNKNOWN_STATEMENT)


def _parse_copy(parser: PostgresParserBase, cursor: NodeCursor) -> None:
    if cursor.key == "(":
        parse_query(parser, cursor.read_group())
    else:
        name = cursor.read_name()
        cursor.read_group()
        parser.add_step(SqlAction.READ if cursor.key == "TO" else SqlAction.INSERT, name)
    if not cursor.accept("FROM", "TO"):
        raise UnsupportedSqlError("cannot be parsed: FROM or TO is missing")
    if cursor.accept("PROGRAM"):
        raise UnsupportedSqlError("runs a program")


def _parse_maintenance_statement(parser: PostgresParserBase, verb: str, cursor: NodeCursor) -> None:
    cursor.accept_all(*_MAINTENANCE_OPTIONS)
    object_type = cursor.accept("INDEX", "TABLE") if verb == "REINDEX" else "TABLE"
    cursor.accept("CONCURRENTLY")
    if not object_type or not cursor.remaining:
        # Without a table name, the statement changes no data and implies no dependency.
        return
    if verb == "CLUSTER":
        cursor.seek("ON")
    for name in cursor.read_names():
        if object_type == "INDEX":
            parser.add_step(SqlAction.INDEX_BY_NAME, name, kind=ObjectKind.INDEX)
        else:
            parser.add_step(SqlAction.INDEX, name)
