"""Binds the `:name` placeholders of a SQLite script, so that values compare by their type.

SQLite sorts any text after any number, and compares timestamps as text.
"""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

from orchestrator.databases.placeholders import (
    PlaceholderUse,
    find_placeholder_uses,
    infer_value_type,
)
from orchestrator.databases.results import ValueType
from orchestrator.databases.script import Statement, Token
from orchestrator.databases.sqlite.syntax import SYNTAX
from orchestrator.databases.sqlite.table import get_affinity
from orchestrator.databases.sqlite.timestamps import MAX_OFFSET_DAYS
from orchestrator.model.execution_errors import ProcessFailed

TIMESTAMP_COLLATION = "sprockit_timestamp"
_TEXT_OPERATORS = frozenset({"||", "->", "->>", "LIKE", "GLOB", "REGEXP", "MATCH", "COLLATE"})
_CONDITION_KEYWORDS = frozenset({"WHERE", "HAVING", "ON", "WHEN", "AND", "OR", "NOT"})
_TEXT_FUNCTIONS = frozenset({
    "CONCAT", "CONCAT_WS", "DATE", "DATETIME", "FORMAT", "GROUP_CONCAT", "HEX", "LOWER", "LTRIM",
    "PRINTF", "QUOTE", "REPLACE", "RTRIM", "SUBSTR", "SUBSTRING", "TIME", "TRIM", "UPPER",
})  # fmt: skip
#: The tokens that may follow a complete comparison.
_CONDITION_ENDS = frozenset({
    "", ";", ")", ",", "AND", "AS", "CROSS", "EXCEPT", "FROM", "GROUP", "INNER", "INTERSECT",
    "JOIN", "LEFT", "LIMIT", "ON", "OR", "ORDER", "RETURNING", "THEN", "UNION", "WHERE",
})  # fmt: skip
_NAME = r'(?:\w+|"[^"]*"|`[^`]*`|\[[^]]*\])'
# These two match the end of `_get_preceding_sql`.
_COLUMN_COMPARISON = re.compile(
    rf"(?:\(| WHERE| ON| AND| OR) (?P<column>{_NAME}(?: \. {_NAME})?) (?:[<>=](?: =)?)$", re.I
)
_ASSIGNMENT = re.compile(rf"(?: SET|,) {_NAME} =$", re.I)
_CLAUSE_KEYWORDS = frozenset({"SET", "SELECT", "RETURNING", "BY"})
_DECLARED_TYPES = """
    SELECT upper(c.type) FROM json_each(?) t, pragma_table_info(t.value) c
    WHERE c.name = ? COLLATE NOCASE
"""
Query = Callable[..., list[Any]]


def bind_parameters(
    run_query: Query, statement: Statement, parameters: Mapping[str, str]
) -> tuple[str, list[object]]:
    """Return the SQL of `statement` with markers, and the values of those markers."""
    markers: dict[Token, str] = {}
    values: list[object] = []
    for use in find_placeholder_uses(statement, SYNTAX, parameters):
        marker, *use_values = _bind_value(run_query, statement, use)
        values += use_values
        token = use.token
        if marker.startswith((" IN", " NOT IN")):
            # The marker also replaces the comparison's operator.
            start = _get_preceding_tokens(statement, use)[-len(use.previous_word)].start
            token = token._replace(text=statement.text[start : token.end], start=start)
        markers[token] = marker
    return statement._replace(placeholders=tuple(markers)).replace_placeholders(markers), values


def _bind_value(
    run_query: Query, statement: Statement, use: PlaceholderUse
) -> tuple[str, *tuple[object, ...]]:
    """Return the SQL that replaces the placeholder of `use`, and its markers' values."""
    text, value_type = use.value, infer_value_type(use.value)
    if not _TEXT_OPERATORS.isdisjoint((use.previous_word, use.next_word)):
        return "?", text
    if value_type in (ValueType.TIMESTAMP, ValueType.ZONED) and use.comparison:
        return _bind_timestamp(statement, use)
    if (number := _convert_to_number(text, value_type)) is None:
        return "?", text
    is_boolean = value_type is ValueType.BOOLEAN
    is_condition = use.previous_word in _CONDITION_KEYWORDS or use.next_word in ("AND", "OR")
    is_text = use.is_quoted and not (is_boolean and is_condition)
    is_in_list = use.function == "IN" and use.is_argument
    operand_type = None
    if use.comparison or is_in_list:
        operand_type = _get_operand_type(run_query, statement, use.operand)
    if operand_type is ValueType.TEXT:
        return "?", text
    # As a number, 1.10 would lose its last digit.
    keeps_digits = is_boolean or str(number) == text
    if use.comparison:
        if operand_type is None and is_boolean and is_text:
            return "?", text
        is_equality = (
            use.previous_word in ("=", "==", "<>", "!=") and use.next_word in _CONDITION_ENDS
        )
        if operand_type is None and is_equality and not keeps_digits:
            if _ASSIGNMENT.search(_get_preceding_sql(statement, use)) and _is_in_set_clause(
                statement, use
            ):
                return "?", text
            # 1.10 equals the number 1.1 and the text '1.10', but not the text '1.1'.
            return " IN (?, ?)" if use.previous_word[0] == "=" else " NOT IN (?, ?)", text, number
        # The cast's affinity also converts the other operand, if that is a number's text.
        return "CAST(? AS NUMERIC)", number
    if is_in_list:
        # No affinity applies to the elements of a list.
        return "?, ?", text, number
    is_label = use.function.endswith("_OBJECT") and use.argument_index % 2 == 0
    if use.is_argument and (is_label or use.function in _TEXT_FUNCTIONS):
        return "?", text
    return "?", (number if keeps_digits and not is_text else text)


def _bind_timestamp(statement: Statement, use: PlaceholderUse) -> tuple[str, *tuple[object, ...]]:
    """Return a marker that compares the timestamp of `use` chronologically, and the value.

    No index uses the timestamp collation. For a comparison such as `column > :name`, the marker
    therefore adds the implied range condition on the column's text, which can use an index.
    """
    marker = f"? COLLATE {TIMESTAMP_COLLATION}"
    match = _COLUMN_COMPARISON.search(_get_preceding_sql(statement, use))
    if match and use.next_word in _CONDITION_ENDS:
        day = date.fromisoformat(use.value[:10])
        for operator, day_count in ((">", -MAX_OFFSET_DAYS - 1), ("<", MAX_OFFSET_DAYS + 1)):
            if use.previous_word[0] in (operator, "="):
                with suppress(OverflowError):
                    marker += f" AND {match['column']} {operator} '{day + timedelta(day_count)}'"
    return marker, use.value


def _is_in_set_clause(statement: Statement, use: PlaceholderUse) -> bool:
    #: The latest clause keyword at each depth of parentheses.
    clauses = [""]
    for token in SYNTAX.iterate_tokens(statement.text[: use.token.start]):
        if token.text == "(":
            clauses.append("")
        elif token.text == ")" and len(clauses) > 1:
            clauses.pop()
        elif token.text.upper() in _CLAUSE_KEYWORDS:
            clauses[-1] = token.text.upper()
    return clauses[-1] == "SET"


def _get_preceding_tokens(statement: Statement, use: PlaceholderUse) -> list[Token]:
    """Return the six tokens before the placeholder of `use`.

    Six are enough for `WHERE t.c >=`, in which each symbol character is a separate token.
    """
    return list(SYNTAX.iterate_tokens(statement.text[: use.token.start]))[-6:]


def _get_preceding_sql(statement: Statement, use: PlaceholderUse) -> str:
    """Return the SQL of the tokens before the placeholder of `use` in `statement`.

    Each token is prefixed with a space, and each string literal is replaced with `''`.
    """
    tokens = _get_preceding_tokens(statement, use)
    return "".join(" ''" if token.text[0] == "'" else f" {token.text}" for token in tokens)


def _convert_to_number(text: str, value_type: ValueType) -> int | float | None:
    if value_type is ValueType.BOOLEAN:
        return int(text == "true")
    if value_type is ValueType.INTEGER:
        return int(text) if len(text) <= 20 and -(2**63) <= int(text) < 2**63 else None
    return float(text) if value_type is ValueType.DECIMAL else None


def _get_operand_type(run_query: Query, statement: Statement, operand: Token) -> ValueType | None:
    """Return the type of `operand` as TEXT or DECIMAL, or None if it may have any type."""
    if operand.text.startswith("'") or operand.text.upper() in _TEXT_FUNCTIONS - {"DATE", "TIME"}:
        return ValueType.TEXT
    if operand.text[:1].isdecimal() or operand.text.upper() in ("TRUE", "FALSE"):
        return ValueType.DECIMAL
    if not (column_name := _get_identifier(operand)):
        return None
    # Any identifier of the statement may be the table's name.
    table_names = json.dumps([*set(map(_get_identifier, SYNTAX.iterate_tokens(statement.text)))])
    affinities = set()
    with suppress(ProcessFailed):
        rows = run_query(_DECLARED_TYPES, table_names, column_name)
        affinities = {get_affinity(declared_type) for (declared_type,) in rows}
    if not affinities or None in affinities:
        return None
    return ValueType.TEXT if ValueType.TEXT in affinities else ValueType.DECIMAL


def _get_identifier(token: Token) -> str:
    if token.kind == "quoted" and not token.text.startswith("'"):
        return token.text[1:-1]
    return token.text if token.kind == "word" else ""
