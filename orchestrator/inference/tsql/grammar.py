"""Verifies that a rule accounts for every token of a T-SQL statement that sqlglot does not parse.

Semicolons are optional, so an unexpected token may be the start of another statement.
"""

import re
from itertools import pairwise

from orchestrator.inference.parsing.calls import EXPRESSION_KEYWORDS
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    find_key,
    get_key,
    split_nodes,
    split_words,
)
from orchestrator.inference.parsing.simplifier import iterate_subqueries

_UNEXPECTED_TEXT = "cannot be parsed: it contains unexpected text"
#: In the patterns, `_` is any one node, and `<>` is a parenthesized group.
_OPTION = r" _(?: _(?: PERCENT| ROWS)?| = _)?(?: ON PARTITIONS <>)?"
_OPTIONS = rf"(?: WITH{_OPTION}(?: ,{_OPTION})*)?"
_STORAGE = r"(?: (?:ON|TEXTIMAGE_ON|FILESTREAM_ON) _(?: <>)?| WITH <>| AS (?:NODE|EDGE|FILETABLE))*"
_TRANSACTION = r" TRAN(?:SACTION)?(?: _)?"
_ARGUMENT = r"(?: _ =)?(?: [-+$])? _(?: [-+] _)?(?: OUT| OUTPUT)?"
_PATTERN_SOURCES = {
    "BEGIN": rf"| TRY| CATCH| ATOMIC(?: WITH <>)?|(?: DISTRIBUTED)?{_TRANSACTION}{_OPTIONS}",
    "END": r"| TRY| CATCH",
    "ELSE|BREAK|CONTINUE": r"",
    "COMMIT|ROLLBACK|SAVE": rf"(?: WORK|{_TRANSACTION})?(?: WITH <>)?",
    "USE|GOTO": r" _",
    "CHECKPOINT": r"(?: _)?",
    "RECONFIGURE|REVERT": _OPTIONS,
    "WAITFOR": r" (?:DELAY|TIME) _",
    "OPEN|CLOSE|DEALLOCATE": r"(?: GLOBAL)? _| (?:ALL )?(?:SYMMETRIC|MASTER) .*",
    "FETCH": r"(?:(?: _(?: -)?(?: _)?)? FROM)?(?: GLOBAL)? _(?: INTO _(?: , _)*)?",
    "RAISERROR": rf" <>{_OPTIONS}| _ _",
    "TRUNCATE TABLE": r" _(?: WITH <>)?",
    "BULK INSERT|COPY INTO": r" _(?: <>)? FROM _(?: , _)*(?: WITH <>)?",
    "RENAME OBJECT": r"(?: ::)? _ TO _",
    "UPDATE STATISTICS": rf" _(?: _)?{_OPTIONS}",
    "DBCC": rf" _(?: <>)?{_OPTIONS}",
    "CREATE SYNONYM": r" _ FOR _",
    "CREATE TABLE": rf" _(?: <>)?{_STORAGE}(?: AS (?:SELECT|WITH|<>).*)?",
    "CREATE(?: UNIQUE| CLUSTERED| NONCLUSTERED| COLUMNSTORE)* INDEX": (
        rf" _ ON _(?: <>)?(?: INCLUDE <>| ORDER <>)*(?: WHERE .*|{_OPTIONS}{_STORAGE})"
    ),
    "(?:ENABLE|DISABLE) TRIGGER": r" _(?: , _)* ON(?: ALL)? _",
    "EXEC|EXECUTE": (
        r" AS .*| <>(?: AS _ = _)?(?: AT .*)?(?: WITH .*)?"
        rf"|(?: _ =)? _(?:{_ARGUMENT}(?: ,{_ARGUMENT})*)?(?: WITH (?:RECOMPILE|RESULT).*)?"
    ),
    r"SET(?! @)": (
        r" TRANSACTION ISOLATION LEVEL(?: READ| REPEATABLE)? _| _(?: -)? _"
        r"|(?: STATISTICS| IDENTITY_INSERT| OFFSETS)? _(?: , _)* (?:ON|OFF)"
    ),
}
_PATTERNS = [
    (
        re.compile(rf"(?:{prefix})(?!\S)"),
        re.compile(re.sub(r"(?<= )_", lambda _: r"\S++", source)),
    )
    for prefix, source in _PATTERN_SOURCES.items()
]
_OPERATOR_KEYWORDS = EXPRESSION_KEYWORDS | split_words("AT COLLATE NEXT TIME VALUE WITHIN")


def verify_statement(nodes: Nodes) -> None:
    """Raise UnsupportedSqlError if `nodes` have text that their statement type does not allow."""
    verb = nodes[0].key
    signature = " ".join(map(_format_node, nodes))
    for prefix_pattern, pattern in _PATTERNS:
        if prefix := prefix_pattern.match(signature):
            if not pattern.fullmatch(signature, prefix.end()):
                raise UnsupportedSqlError(_UNEXPECTED_TEXT)
            return
    if verb in ("IF", "WHILE", "PRINT", "RETURN", "THROW"):
        _verify_expression(nodes[1:])
    elif verb in ("SET", "DECLARE") and find_key(nodes, ("CURSOR",)) == len(nodes):
        for item in split_nodes(nodes[1:], ","):
            _verify_expression(item[find_key(item, ("=",)) :])


def verify_no_subquery(nodes: Nodes) -> None:
    """Raise UnsupportedSqlError if `nodes`, which are not parsed as a query, have a subquery."""
    if any(iterate_subqueries(nodes)):
        raise UnsupportedSqlError("has a subquery in an unsupported clause")


def _format_node(node: SyntaxNode) -> str:
    return "<>" if node.key == "(" else node.key or "?"


def _verify_expression(nodes: Nodes) -> None:
    """Raise UnsupportedSqlError if two operands in `nodes` have no operator between them."""
    for index, (left, right) in enumerate(pairwise(nodes)):
        # An ODBC escape, such as {d '2030-01-01'}, starts with a keyword.
        is_escape = get_key(nodes, index - 1) == "{"
        is_operand_start = _is_operand(right) and right.key not in ("(", "END")
        if _is_operand(left) and is_operand_start and not is_escape:
            raise UnsupportedSqlError(_UNEXPECTED_TEXT)


def _is_operand(node: SyntaxNode) -> bool:
    return node.kind is not NodeKind.SYMBOL and node.key not in _OPERATOR_KEYWORDS
