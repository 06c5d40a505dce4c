"""Converts a parameter's text to the SQL type that the SSIS catalog requires."""

import math
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from orchestrator.databases.sqlserver.values import convert_text
from orchestrator.model.execution_errors import ProcessFailed

_SQL_TYPES = {
    "Boolean": "bit",
    "DateTime": "datetime2",
    "Double": "float",
    "Single": "real",
    "String": "nvarchar(4000)",
}
#: The SQL type, the minimum and the maximum. The catalog has no type for a larger UInt64.
_INTEGER_TYPES = {
    "Byte": ("tinyint", 0, 2**8 - 1),
    "SByte": ("smallint", -(2**7), 2**7 - 1),
    "Int16": ("smallint", -(2**15), 2**15 - 1),
    "Int32": ("int", -(2**31), 2**31 - 1),
    "Int64": ("bigint", -(2**63), 2**63 - 1),
    "UInt32": ("bigint", 0, 2**32 - 1),
    "UInt64": ("bigint", 0, 2**63 - 1),
}
_MAX_FLOATS = {"Single": 3.4028235e38, "Double": math.nextafter(math.inf, 0)}
#: The precision of a .NET Decimal.
_MAX_DECIMAL_DIGITS = 28


class TypedValue(NamedTuple):
    sql_type: str
    value: object


def convert_parameter(name: str, data_type: str, text: str) -> list[TypedValue]:
    """Return the candidate SQL values of `text` for the SSIS `data_type`, preferred first."""
    try:
        if data_type in _INTEGER_TYPES:
            return _convert_integer(data_type, text)
        if data_type == "Decimal":
            return [_convert_decimal(text)]
        if data_type not in _SQL_TYPES:
            raise ValueError("the SSIS catalog has no SQL type for it")
        value = convert_text(name, _SQL_TYPES[data_type], text)
        if isinstance(value, float) and not abs(value) <= _MAX_FLOATS[data_type]:
            raise ValueError("it is out of range")
        return [TypedValue(_SQL_TYPES[data_type], value)]
    except ValueError as error:
        raise ProcessFailed(
            f"Parameter '{name}' is {data_type}, and cannot take {text[:100]!r}: {error}."
        ) from None


def _convert_integer(data_type: str, text: str) -> list[TypedValue]:
    sql_type, minimum, maximum = _INTEGER_TYPES[data_type]
    range_error = ValueError(f"it must be an integer from {minimum} to {maximum}")
    try:
        value = int(text)
    except ValueError:
        raise range_error from None
    if not minimum <= value <= maximum:
        raise range_error
    candidates = [TypedValue(sql_type, value)]
    # The catalog's own check converts these two to tinyint and bigint, but the reference of
    # create_environment_variable pairs them with binary and int.
    if data_type == "Byte":
        candidates.append(TypedValue("binary(1)", bytes([value])))
    elif data_type == "UInt32" and value < 2**31:
        candidates.append(TypedValue("int", value))
    return candidates


def _convert_decimal(text: str) -> TypedValue:
    """Return `text` as a decimal with the smallest scale that holds the value.

    Padding with trailing zeros can overflow a .NET Decimal.
    """
    range_error = ValueError(f"it must be a number of at most {_MAX_DECIMAL_DIGITS} digits")
    try:
        number = Decimal(text)
    except InvalidOperation:
        raise range_error from None
    if not number.is_finite() or abs(number.adjusted()) > _MAX_DECIMAL_DIGITS:
        raise range_error
    digits = format(number, "f")
    integer_part, _, fraction = digits.partition(".")
    scale = len(fraction.rstrip("0"))
    if len(integer_part.lstrip("-0")) + scale > _MAX_DECIMAL_DIGITS:
        raise range_error
    return TypedValue(f"decimal(38, {scale})", digits)
