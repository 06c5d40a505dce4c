"""Removes from a T-SQL query the clauses that sqlglot rejects or parses incorrectly."""

from dataclasses import replace
from itertools import pairwise

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.parsing.calls import WRITE_VERBS
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    build_keyword,
    find_key,
    get_key,
    split_words,
)
from orchestrator.inference.parsing.parser import SqlParser
from orchestrator.inference.parsing.queries import parse_expression
from orchestrator.inference.parsing.simplifier import iterate_subqueries
from orchestrator.inference.summary import SqlAction
from orchestrator.inference.tsql.grammar import verify_no_subquery
from orchestrator.inference.tsql.tokens import RESERVED_WORDS

_HINTS = split_words(
    """NOLOCK READUNCOMMITTED READCOMMITTED READPAST UPDLOCK XLOCK TABLOCK TABLOCKX ROWLOCK PAGLOCK
    HOLDLOCK SERIALIZABLE REPEATABLEREAD NOWAIT NOEXPAND SNAPSHOT"""
)
_AFTER_OUTPUT = split_words("FROM WHERE VALUES SELECT DEFAULT OPTION INTO")
_BEFORE_COLUMN = split_words(
    "SET WHERE AND OR NOT ON WHEN THEN ELSE CASE FROM JOIN INTO UPDATE AS USING"
)
_JOIN_HINTS = ("LOOP JOIN", "HASH JOIN", "MERGE JOIN", "REMOTE JOIN")
_TRAILING_CLAUSES = (
    "FOR XML",
    "FOR JSON",
    "FOR BROWSE",
    "FOR READ ONLY",
    "FOR UPDATE",
    "WHERE CURRENT OF",
)
#: Any other word in a query is a name, even if sqlglot knows it as a keyword of another dialect.
_QUERY_KEYWORDS = RESERVED_WORDS | split_words(
    """APPLY AT CUBE FIRST GROUPING MATCHED NEXT OFFSET ONLY ROLLUP ROW ROWS SETS SOURCE TARGET TIME
    USING WINDOW WITHIN ZONE"""
)
_COMPARISON_SYMBOLS = split_words("< > ! =")
_ANY_VALUE = SyntaxNode(NodeKind.VALUE)


def is_hint_list(nodes: Nodes) -> bool:
    """Return whether `nodes` are table hints, as in `Orders (NOLOCK)`, which looks like a call."""
    return bool(nodes) and all(node.key in _HINTS or node.key == "," for node in nodes)


def normalize_clauses(parser: SqlParser, nodes: Nodes) -> list[SyntaxNode]:
    normalized: list[SyntaxNode] = []
    cursor = NodeCursor(nodes)
    verb = ""
    while cursor.position < len(nodes):
        start = cursor.position
        if _skip_tableless_clause(cursor):
            verify_no_subquery(nodes[start : cursor.position])
        elif cursor.key in ("LOOP", "HASH", "MERGE", "REMOTE") and _accept_join_hint(
            cursor, normalized
        ):
            normalized.append(build_keyword("JOIN"))
        elif cursor.key == "NEXT" and cursor.accept("NEXT VALUE FOR"):
            cursor.read_name()
            if cursor.accept("OVER"):
                cursor.read_group()
            normalized.append(_ANY_VALUE)
        elif cursor.key == "TOP":
            _parse_top(parser, cursor)
        elif verb == "SELECT" and cursor.accept("INTO"):
            parser.add_step(SqlAction.DEFINE, cursor.read_name(), kind=ObjectKind.TABLE)
            if cursor.accept("ON"):
                cursor.read_name()
        elif (
            cursor.key == "OUTPUT"
            and verb in WRITE_VERBS
            and _is_output_clause(normalized[-1], get_key(nodes, cursor.position + 1))
        ):
            _parse_output(parser, cursor)
        else:
            node = cursor.read_node()
            if node.key == "SELECT" or (node.key in WRITE_VERBS and not verb):
                verb = node.key
            if node.key == "::" and normalized:
                # Treat a static method, such as geography::Point(), as a function call.
                normalized.pop()
            elif (
                node.key == "="
                and normalized
                and normalized[-1].key in ("+", "-", "*", "/", "%", "&", "|", "^")
            ):
                normalized[-1] = node
            elif {node.key, get_key(normalized, len(normalized) - 1)} <= _COMPARISON_SYMBOLS:
                # The two symbols of an operator, such as <>, may have whitespace between them.
                normalized[-1] = build_keyword("=")
            elif node.kind is NodeKind.NAME and node.key not in _QUERY_KEYWORDS:
                normalized.append(replace(node, key=""))
            elif node.key != "$":
                normalized.append(node)
    return _insert_omitted_keywords(normalized)


def _skip_tableless_clause(cursor: NodeCursor) -> bool:
    """Skip the next clause if it references no table, and return whether it was skipped."""
    key, next_key = cursor.key, get_key(cursor.nodes, cursor.position + 1)
    if key == "(" and is_hint_list(cursor.nodes[cursor.position].children):
        cursor.read_node()
    elif key in ("WITH", "OPTION", "TABLESAMPLE", "REPEATABLE") and next_key == "(":
        cursor.position += 2
    elif key == "TABLESAMPLE":
        cursor.position += 3
    elif key in ("PIVOT", "UNPIVOT"):
        cursor.position += 2
        cursor.accept("AS")
        cursor.read_name()
    elif key == "WITH" and cursor.accept("WITH XMLNAMESPACES ("):
        if cursor.key == ",":
            position = cursor.position
            cursor.nodes = [*cursor.nodes[:position], build_keyword("WITH"), *cursor.remaining[1:]]
    elif key in ("FOR", "WHERE") and cursor.accept(*_TRAILING_CLAUSES):
        cursor.position = find_key(cursor.nodes, ("UNION", "EXCEPT", "INTERSECT"), cursor.position)
    elif key == "FOR" and cursor.accept("FOR SYSTEM_TIME"):
        lengths = {"ALL": 0, "AS OF": 1, "CONTAINED IN": 1, "FROM": 3, "BETWEEN": 3}
        length = lengths.get(cursor.accept(*lengths), 0)
        cursor.position += length
    else:
        return False
    return True


def _accept_join_hint(cursor: NodeCursor, normalized: Nodes) -> bool:
    previous_key = get_key(normalized, len(normalized) - 1)
    return previous_key in ("INNER", "OUTER", "LEFT", "RIGHT", "FULL") and bool(
        cursor.accept(*_JOIN_HINTS)
    )


def _parse_top(parser: SqlParser, cursor: NodeCursor) -> None:
    cursor.read_node()
    parse_expression(parser, [cursor.read_node()])
    cursor.accept_all("PERCENT", "WITH TIES")


def has_output_clause(nodes: Nodes) -> bool:
    # After SELECT, or without a verb, the word can only be a name.
    write_nodes = nodes[find_key(nodes, WRITE_VERBS) : find_key(nodes, ("SELECT",))]
    return any(
        node.key == "OUTPUT" and _is_output_clause(previous_node, get_key(write_nodes, index + 1))
        for index, (previous_node, node) in enumerate(pairwise(write_nodes), 1)
    )


def _is_output_clause(previous_node: SyntaxNode, next_key: str) -> bool:
    """Return whether the word OUTPUT between `previous_node` and `next_key` starts a clause.

    OUTPUT is not a reserved word, so it may also be a name.
    """
    follows_operator = previous_node.kind is NodeKind.SYMBOL or previous_node.key in _BEFORE_COLUMN
    return not follows_operator and next_key not in ("SET", "ON", "WHERE", "USING", "VALUES", "=")


def _parse_output(parser: SqlParser, cursor: NodeCursor) -> None:
    end = find_key(cursor.nodes, _AFTER_OUTPUT, cursor.position)
    if any(iterate_subqueries(cursor.nodes[cursor.position : end])):
        raise UnsupportedSqlError("has a subquery in its OUTPUT clause")
    cursor.position = end
    if cursor.accept("INTO"):
        parser.add_step(SqlAction.INSERT, cursor.read_name())
        if not any(iterate_subqueries(cursor.remaining[:1])):
            cursor.read_group()


def _insert_omitted_keywords(nodes: list[SyntaxNode]) -> list[SyntaxNode]:
    """Insert into `nodes` the INTO and FROM keywords that T-SQL allows to be omitted."""
    verb_index = find_key(nodes, {"SELECT", *WRITE_VERBS})
    verb = get_key(nodes, verb_index)
    if verb in ("INSERT", "MERGE") and get_key(nodes, verb_index + 1) != "INTO":
        nodes.insert(verb_index + 1, build_keyword("INTO"))
    elif verb == "DELETE":
        if get_key(nodes, verb_index + 1) != "FROM":
            nodes.insert(verb_index + 1, build_keyword("FROM"))
        if get_key(nodes, verb_index + 3) == "FROM":
            nodes[verb_index + 3] = build_keyword("USING")
    return nodes
