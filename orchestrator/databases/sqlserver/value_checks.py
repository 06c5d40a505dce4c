"""Finds the values that a SQL Server column would change, and the types that would keep them."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from orchestrator.databases.results import NUMBER_TYPES, Column, Row, ValueType
from orchestrator.databases.sqlserver.column_types import (
    MAX_PRECISION,
    SqlType,
    build_fit_test,
    get_source_type,
    is_contained_type,
    list_wider_types,
)
from orchestrator.databases.sqlserver.inserts import convert_values
from orchestrator.databases.value_loss import LossCheck
from orchestrator.databases.value_loss import build_loss_check as build_portable_check

#: The length of a datetimeoffset(7) that the server converts to text.
MAX_TIMESTAMP_LENGTH = 34


def is_lossless(source: Column, sql_type: SqlType, code_page: int | None) -> bool:
    """Return whether the type of `source` proves that `sql_type` keeps each value or rejects it."""
    source_type = get_source_type(source)
    if source_type is None or not is_contained_type(source_type, sql_type):
        return False
    if source.is_text and sql_type.size and not source.sqlserver_type:
        # Other databases count a supplementary character once, and SQL Server twice.
        return 2 * (source_type.size or 0) <= sql_type.size
    return not sql_type.has_code_page or (code_page is not None and source.code_page == code_page)


def build_loss_check(
    source: Column, destination: Column, sql_type: SqlType, code_page: int | None
) -> LossCheck | None:
    """Implement `DestinationTable.build_loss_check`, for a `destination` of `sql_type`."""
    if is_lossless(source, sql_type, code_page):
        return None
    checks = [build_portable_check(source, destination)]
    if source.type in (ValueType.FLOAT, ValueType.DECIMAL) and not source.sqlserver_type:
        checks.insert(0, None if destination.type is ValueType.TEXT else _find_non_finite_loss)
    is_limited = destination.type is ValueType.DECIMAL or list_wider_types(sql_type, None)
    if is_limited and is_fit_test_applicable(source, sql_type):
        checks.append(_build_fit_check(source, sql_type, code_page))
    required_checks = list(filter(None, checks))
    if len(required_checks) <= 1:
        return next(iter(required_checks), None)
    return lambda value: next(filter(None, (check(value) for check in required_checks)), None)


def is_fit_test_applicable(source: Column, table_type: SqlType) -> bool:
    """Return whether the fit test for `table_type` accepts the bound values of `source`."""
    value_type = table_type.value_type
    if value_type in (ValueType.TIME, ValueType.TIMESTAMP, ValueType.ZONED):
        return source.type in (value_type, ValueType.TIMESTAMP, ValueType.ZONED, ValueType.TEXT)
    if value_type is ValueType.DECIMAL:
        return source.type in NUMBER_TYPES
    return value_type in (ValueType.TEXT, source.type)


def convert_for_fit_test(column: Column, table_type: SqlType, values: Iterable[Any]) -> list[Any]:
    """Return the non-NULL `values`, converted as for binding `column`."""
    bound_values = list(convert_values(column, [value for value in values if value is not None]))
    if table_type.value_type is not ValueType.TEXT or column.is_text:
        return bound_values
    # The server formats these as text, and pads the fraction of a timestamp.
    is_timestamp = column.type in (ValueType.TIMESTAMP, ValueType.ZONED)
    return [str(value).ljust(MAX_TIMESTAMP_LENGTH * is_timestamp) for value in bound_values]


def choose_decimal_type(
    current: SqlType, column: Column, batches: Iterable[Sequence[Row]], index: int
) -> SqlType:
    """Return the decimal type that is closest to `current` and holds the values at `index`.

    Return `current` if no type holds them.
    """
    digit_count = scale = 0
    for rows in batches:
        for text in convert_for_fit_test(column, current, [row[index] for row in rows]):
            integer_part, _, fraction = text.partition(".")
            digit_count = max(digit_count, len(integer_part.lstrip("-0")))
            scale = max(scale, len(fraction.rstrip("0")))
    is_held = scale <= current.scale and digit_count <= (current.size or 0) - current.scale
    if is_held or digit_count + scale > MAX_PRECISION:
        return current
    scale = min(max(scale, current.scale), MAX_PRECISION - digit_count)
    return SqlType("decimal", MAX_PRECISION, scale)


def _find_non_finite_loss(value: object) -> str | None:
    is_finite = math.isfinite(value) if type(value) is float else Decimal(str(value)).is_finite()
    return None if is_finite else f"reject {value}, which SQL Server lacks"


def _build_fit_check(source: Column, sql_type: SqlType, code_page: int | None) -> LossCheck | None:
    if sql_type.value_type is ValueType.FLOAT:
        return None
    if sql_type.name in ("char", "nchar"):
        # The server ignores the padding when it compares text.
        sql_type = sql_type._replace(name=sql_type.name.replace("char", "varchar"))
    if source.type is ValueType.FLOAT:
        source = source._replace(type=sql_type.value_type)
    is_exact: Callable[[Any], bool] = build_fit_test(sql_type, code_page)
    has_characters = build_fit_test(sql_type._replace(size=None), code_page)
    is_text = source.is_text and sql_type.value_type is ValueType.TEXT

    def find_loss(value: object) -> str | None:
        if is_text and type(value) is str and is_exact(value):
            return None
        (bound_value,) = convert_for_fit_test(source, sql_type, [value])
        # Text that is not in ISO 8601 raises ValueError here, and is left for the server to parse.
        with suppress(ValueError):
            if is_exact(bound_value):
                return None
            if sql_type.value_type not in (ValueType.TEXT, ValueType.BINARY):
                return f"round or reject {value}"
            if sql_type.has_code_page and not has_characters(bound_value):
                return f"replace characters that code page {code_page} lacks"
            return "change the length of a value"
        return None

    return find_loss
