"""Classifies SQL expressions by the functions and keywords that they use."""

from collections.abc import Callable, Iterator

from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    get_key,
    iterate_levels,
    split_words,
)

#: The words of an expression whose value depends only on its operands.
_DETERMINISTIC_WORDS = split_words(
    """NULL TRUE FALSE CASE WHEN THEN ELSE END AND OR NOT IS IN AS CAST CONVERT COALESCE ISNULL
    NULLIF CONCAT LOWER UPPER LEFT RIGHT REPLACE DATEADD DATEDIFF DATEFROMPARTS EOMONTH DATE_TRUNC
    YEAR MONTH WEEK DAY HOUR MINUTE SECOND INTERVAL INT INTEGER BIGINT SMALLINT BIT BOOLEAN DECIMAL
    NUMERIC DATE DATETIME DATETIME2 TIMESTAMP TEXT CHAR VARCHAR NVARCHAR MAX"""
)
#: The words before a parenthesis that call no function with a side effect.
_SIDE_EFFECT_FREE_WORDS = _DETERMINISTIC_WORDS | split_words(
    """SELECT FROM WHERE ON EXISTS IF ELSIF WHILE COUNT SUM MIN AVG ROUND NOW CLOCK_TIMESTAMP
    STATEMENT_TIMESTAMP TIMEOFDAY EXTRACT DATE_PART AGE TO_CHAR FORMAT REPEAT"""
)
#: PostgreSQL converts these strings to the current date or time.
_CLOCK_STRINGS = frozenset({"now", "today", "tomorrow", "yesterday"})


def iterate_nodes(nodes: Nodes) -> Iterator[SyntaxNode]:
    for level in iterate_levels(nodes):
        yield from level


def list_keys(nodes: Nodes) -> set[str]:
    return {node.key for node in iterate_nodes(nodes)}


def is_deterministic(nodes: Nodes, is_variable: Callable[[SyntaxNode], object]) -> bool:
    """Return whether the value of the expression `nodes` depends only on its variables."""
    return bool(nodes) and all(
        (node.key in _DETERMINISTIC_WORDS or is_variable(node))
        if node.kind is NodeKind.NAME
        else node.value.strip().lower() not in _CLOCK_STRINGS
        for node in iterate_nodes(nodes)
    )


def may_have_side_effect(nodes: Nodes) -> bool:
    """Return whether the PostgreSQL expression `nodes` calls a function that may change data."""
    return any(
        node.kind is NodeKind.NAME
        and get_key(level, index + 1) == "("
        and node.key not in _SIDE_EFFECT_FREE_WORDS
        for level in iterate_levels(nodes)
        for index, node in enumerate(level)
    )


def may_be_assertion(nodes: Nodes) -> bool:
    """Return whether `nodes` divide by a query's result, which is a way to raise an error."""
    return list_keys(nodes) >= {"SELECT", "/"}


def get_literal_value(nodes: Nodes, text: str) -> str | None:
    """Return the value of `nodes`, whose offsets are in `text`, if they are a string or number."""
    if nodes and nodes[0].kind is NodeKind.STRING and get_key(nodes, 1) in ("", "::"):
        is_literal = len(nodes) <= 3 and is_deterministic(nodes, lambda _: False)
        return nodes[0].value if is_literal else None
    digits = nodes[1:] if get_key(nodes, 0) == "-" else nodes
    if len(digits) == 1 and digits[0].kind is NodeKind.VALUE:
        number = text[nodes[0].start : nodes[-1].end]
        return None if "x" in number.lower() else number
    return None
