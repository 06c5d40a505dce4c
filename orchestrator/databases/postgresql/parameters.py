"""Binds the `:name` placeholders of a PostgreSQL script.

A value is sent untyped, so that the server infers its type from its position. If the server infers
no type, or one that does not fit the value, the type is inferred from the value's text.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from psycopg.errors import Diagnostic
from psycopg.postgres import types

from orchestrator.databases.placeholders import (
    ORDERING_OPERATORS,
    PlaceholderUse,
    find_placeholder_uses,
    infer_value_type,
)
from orchestrator.databases.postgresql.results import VALUE_TYPES
from orchestrator.databases.postgresql.syntax import SYNTAX
from orchestrator.databases.results import DATE_TYPES, NUMBER_TYPES, ValueType
from orchestrator.databases.script import Statement, Token

#: Parses SQL with the given parameter type OIDs, and returns the inferred ones or the error.
Describe = Callable[[str, Sequence[int]], list[int] | Diagnostic]

_UNTYPED, _TEXT, _INTERVAL = 0, types["text"].oid, types["interval"].oid
_INDETERMINATE_TYPE, _AMBIGUOUS_FUNCTION, _DATATYPE_MISMATCH = "42P18", "42725", "42804"
_NULL_TESTS = ("ISNULL", "NOTNULL")
_MARKER = re.compile(r"\$(\d+)")
_TYPE_NAMES = {
    ValueType.BOOLEAN: "bool",
    ValueType.DECIMAL: "numeric",
    ValueType.DATE: "date",
    ValueType.TIMESTAMP: "timestamp",
    ValueType.ZONED: "timestamptz",
    ValueType.TEXT: "text",
}


class BoundStatement(NamedTuple):
    sql: str
    values: list[str]
    type_oids: list[int]
    #: The index in `values` for each placeholder.
    value_indexes: dict[Token, int]


def bind_parameters(
    describe: Describe, statement: Statement, parameters: Mapping[str, str]
) -> BoundStatement:
    # With separate markers, each use of a name gets the type that its position needs. But an
    # expression matches its copy in GROUP BY or DISTINCT only if both have the same markers.
    shares_markers = not {"GROUP", "DISTINCT"}.isdisjoint(statement.words)
    groups: dict[object, list[PlaceholderUse]] = {}
    for use in find_placeholder_uses(statement, SYNTAX, parameters):
        key = (use.token.text.lower(), _is_null_test(use)) if shares_markers else use.token
        groups.setdefault(key, []).append(use)
    # The uses of each marker, from $1.
    marker_uses = list(groups.values())
    indexes = {use.token: index for index, uses in enumerate(marker_uses) for use in uses}
    sql = statement.replace_placeholders({token: f"${n + 1}" for token, n in indexes.items()})
    type_oids = [_TEXT if _is_null_test(uses[0]) else _UNTYPED for uses in marker_uses]
    if not all(_is_type_implied_by_context(use) for uses in marker_uses for use in uses):
        type_oids = _resolve_types(describe, sql, marker_uses, type_oids)
    return BoundStatement(sql, [uses[0].value for uses in marker_uses], type_oids, indexes)


def _resolve_types(
    describe: Describe, sql: str, marker_uses: list[list[PlaceholderUse]], initial_oids: list[int]
) -> list[int]:
    """Return the type OID of each marker.

    If no choice of types makes `sql` valid, return `initial_oids`, so that running `sql` reports
    the original error.
    """
    oids = list(initial_oids)
    while isinstance(inferred_oids := describe(sql, oids), Diagnostic):
        index = _find_untyped_marker(sql, inferred_oids, oids)
        if index is None:
            break
        use = marker_uses[index][0]
        is_text = inferred_oids.sqlstate != _AMBIGUOUS_FUNCTION and not _is_json_scalar(use)
        oids[index] = _TEXT if is_text else _get_value_oid(use.value)
    is_valid = isinstance(inferred_oids, list)
    if not isinstance(inferred_oids, list):
        # As in `date_column >= :day - 1`, where the server infers an integer for :day.
        oids, inferred_oids = list(initial_oids), [_UNTYPED] * len(oids)
    corrected_oids = [
        _get_value_oid(uses[0].value) if any(_is_mistyped(use, inferred) for use in uses) else oid
        for uses, oid, inferred in zip(marker_uses, oids, inferred_oids, strict=True)
    ]
    if corrected_oids != oids and isinstance(describe(sql, corrected_oids), list):
        return corrected_oids
    return oids if is_valid else initial_oids


def _find_untyped_marker(sql: str, error: Diagnostic, oids: list[int]) -> int | None:
    """Return the index in `oids` of the untyped marker that most likely caused `error`.

    Return None if `error` is not a type inference error, or if no candidate is untyped.
    """
    if error.sqlstate == _INDETERMINATE_TYPE:
        markers = list(_MARKER.finditer(error.message_primary or ""))
    elif error.sqlstate in (_AMBIGUOUS_FUNCTION, _DATATYPE_MISMATCH):
        # The position is that of the function's name or of the operator.
        position = int(error.statement_position or 1) - 1
        markers = sorted(_MARKER.finditer(sql), key=lambda m: (m.start() < position, m.start()))
    else:
        return None
    indexes = (int(marker[1]) - 1 for marker in markers)
    return next((i for i in indexes if i in range(len(oids)) and oids[i] == _UNTYPED), None)


def _is_null_test(use: PlaceholderUse) -> bool:
    is_tested = use.next_word in _NULL_TESTS or (
        use.next_word == "IS" and use.operand.text.upper() == "NULL"
    )
    return is_tested and not use.is_arithmetic_operand


def _is_type_implied_by_context(use: PlaceholderUse) -> bool:
    """Return whether the server is certain to infer the correct type for `use`.

    Such a placeholder needs no describe request.
    """
    if use.next_word == "::" or use.function == "CAST" or _is_null_test(use):
        return True
    if use.function in ("VALUES", "IN") and use.is_argument:
        return True
    return bool(use.comparison) and not (
        use.is_arithmetic_operand
        or use.operand.kind == "placeholder"
        or infer_value_type(use.value) is ValueType.DECIMAL
    )


def _is_json_scalar(use: PlaceholderUse) -> bool:
    """Return whether `use` is a number or a boolean that is passed to a JSON function.

    A JSON function needs the value's real type. Other functions only format their arguments as
    text.
    """
    is_scalar = infer_value_type(use.value) in (*NUMBER_TYPES, ValueType.BOOLEAN)
    return "JSON" in use.function and is_scalar and not use.is_quoted


def _is_mistyped(use: PlaceholderUse, inferred_oid: int) -> bool:
    """Return whether `inferred_oid` is wrong for the value of `use`.

    `inferred_oid` is _UNTYPED if the server has rejected the statement.
    """
    value_type, inferred_type = infer_value_type(use.value), VALUE_TYPES.get(inferred_oid)
    is_ordered = use.comparison in ORDERING_OPERATORS
    if use.next_word == "::" or value_type not in (*NUMBER_TYPES, *DATE_TYPES):
        return False
    if is_ordered and use.operand.kind == "placeholder" and inferred_type is ValueType.TEXT:
        return True
    if (value_type, inferred_type) == (ValueType.DECIMAL, ValueType.INTEGER):
        # Not for `=`, which may be an assignment that would round the value.
        return is_ordered or use.is_arithmetic_operand
    if not use.is_arithmetic_operand:
        return False
    if value_type in DATE_TYPES:
        return inferred_oid in (_UNTYPED, _INTERVAL) or inferred_type in NUMBER_TYPES
    return inferred_oid == _UNTYPED or (inferred_type in DATE_TYPES and len(use.value) < 6)


def _get_value_oid(text: str) -> int:
    value_type = infer_value_type(text)
    if value_type is ValueType.INTEGER:
        digit_count = len(text.removeprefix("-"))
        return types["int4" if digit_count < 10 else "int8" if digit_count < 19 else "numeric"].oid
    return types[_TYPE_NAMES[value_type]].oid
