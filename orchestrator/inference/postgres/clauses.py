"""Removes from a PostgreSQL query the clauses that sqlglot rejects or parses incorrectly."""

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    build_keyword,
    find_key,
    get_key,
    split_words,
)
from orchestrator.inference.parsing.parser import SqlParser
from orchestrator.inference.summary import SqlAction, StepFlag

_OPERATOR_SYMBOLS = split_words("+ - * / < > = ~ ! @ @@ # % ^ & | || ` ?")
_COMMON_OPERATORS = split_words("+ - * / < > = <= >= <> != || % =- *-")
_LOCKS = ("FOR UPDATE", "FOR SHARE", "FOR NO KEY UPDATE", "FOR KEY SHARE")
_IGNORED_PHRASES = (
    "OVERRIDING SYSTEM VALUE",
    "OVERRIDING USER VALUE",
    "WITH ORDINALITY",
    "WITH TIME ZONE",
    "WITHOUT TIME ZONE",
    "NOT MATERIALIZED",
    "SYMMETRIC",
)
_IGNORED_PHRASE_STARTS = frozenset(phrase.split()[0] for phrase in _IGNORED_PHRASES)


def normalize_clauses(parser: SqlParser, nodes: Nodes) -> list[SyntaxNode]:
    normalized: list[SyntaxNode] = []
    cursor = NodeCursor(nodes)
    while cursor.position < len(nodes):
        key, previous_key = cursor.key, get_key(normalized, len(normalized) - 1)
        if key in _IGNORED_PHRASE_STARTS and cursor.accept(*_IGNORED_PHRASES):
            continue
        if key == "::":
            _skip_cast(cursor)
        elif key in _OPERATOR_SYMBOLS:
            normalized += _parse_operator(cursor)
        elif key == "INTO" and previous_key not in ("INSERT", "MERGE"):
            _parse_into(parser, cursor)
        elif key == "FOR" and cursor.accept(*_LOCKS):
            if cursor.accept("OF"):
                cursor.read_names()
            cursor.accept("NOWAIT", "SKIP LOCKED")
        elif key == "WHERE" and cursor.accept("WHERE CURRENT OF"):
            cursor.read_name()
        elif key == "TABLESAMPLE":
            cursor.position += 3
            cursor.accept("REPEATABLE (")
        elif key == "ROWS" and cursor.accept("ROWS FROM ("):
            cursor.position -= 1
            normalized.append(SyntaxNode(NodeKind.NAME, "UNNEST", parts=("unnest",)))
        elif key == "OPERATOR" and cursor.accept("OPERATOR ("):
            normalized.append(build_keyword("+"))
        elif key == "TABLE" and previous_key != "AS":
            cursor.read_node()
            normalized += map(build_keyword, ("SELECT", "*", "FROM"))
        elif key == "ONLY" and previous_key not in ("ROW", "ROWS"):
            cursor.read_node()
        else:
            normalized.append(cursor.read_node())
    return _remove_conflict_target(normalized)


def _skip_cast(cursor: NodeCursor) -> None:
    cursor.read_node()
    cursor.read_name()
    cursor.accept("PRECISION", "VARYING")
    cursor.read_group()
    cursor.accept_all("[")


def _parse_operator(cursor: NodeCursor) -> list[SyntaxNode]:
    """Consume an operator and return its nodes.

    A rare or user-defined operator is replaced with `+`.
    """
    symbols = [cursor.read_node()]
    while (
        cursor.key in _OPERATOR_SYMBOLS and cursor.nodes[cursor.position].start == symbols[-1].end
    ):
        symbols.append(cursor.read_node())
    is_common = "".join(symbol.key for symbol in symbols) in _COMMON_OPERATORS
    return symbols if is_common else [build_keyword("+")]


def _parse_into(parser: SqlParser, cursor: NodeCursor) -> None:
    cursor.read_node()
    options = cursor.accept_all("GLOBAL", "LOCAL", "TEMP", "TEMPORARY", "UNLOGGED", "TABLE")
    flag = StepFlag.TEMPORARY if options & {"TEMP", "TEMPORARY"} else None
    parser.add_step(SqlAction.DEFINE, cursor.read_name(), kind=ObjectKind.TABLE, flag=flag)


def _remove_conflict_target(nodes: list[SyntaxNode]) -> list[SyntaxNode]:
    """Remove the ON CONFLICT target, which references no table, from `nodes`."""
    cursor = NodeCursor(nodes)
    if cursor.seek("ON CONFLICT"):
        del nodes[cursor.position : find_key(nodes, ("DO",), cursor.position)]
    return nodes
