"""Finds the values that a server would silently change when storing them in a column."""

import math
import re
import struct
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

from orchestrator.databases.results import NUMBER_TYPES, Column, ValueType

#: Takes a non-NULL value, and returns how the column would change it, as in "round 1.25". Returns
#: None if the column keeps the value, or if the server rejects it.
LossCheck = Callable[[Any], str | None]

#: A computed decimal may be stored as a float that keeps four decimal places.
_MAX_COMPUTED_ERROR = Decimal("0.00005")
_TEMPORAL_TYPES = (ValueType.DATE, ValueType.TIME, ValueType.TIMESTAMP, ValueType.ZONED)
_TIME = re.compile(
    r"(?P<date>\d[ T])?(?P<time>\d\d:\d\d(?::\d\d)?)(?:\.(?P<fraction>\d+))?"
    r" ?(?P<offset>[+-][\d:]+)?"
)


def build_loss_check(source: Column, destination: Column) -> LossCheck | None:
    """Return a function that detects `source` values that `destination` would change.

    Return None if no value can change.
    """
    is_same_type = source.type is destination.type
    if destination.type in _TEMPORAL_TYPES:
        if is_same_type and destination.scale is None:
            return None
        return partial(_find_temporal_loss, destination)
    if source.type not in (*NUMBER_TYPES, ValueType.TEXT):
        return None
    match destination.type:
        case ValueType.BOOLEAN:
            return partial(_find_rounding_loss, lambda number: number in (0, 1))
        case ValueType.INTEGER if not is_same_type:
            return partial(_find_rounding_loss, partial(_is_within_scale, 0))
        case ValueType.DECIMAL if (scale := destination.scale) is not None:
            source_scale = 0 if source.type is ValueType.INTEGER else source.scale
            is_fixed = source.type in (ValueType.INTEGER, ValueType.DECIMAL)
            if not is_fixed or source_scale is None or source_scale > scale:
                return partial(_find_rounding_loss, partial(_is_within_scale, scale))
        case ValueType.FLOAT if destination.is_single_precision:
            return partial(_find_rounding_loss, _is_exact_float32)
        case ValueType.FLOAT if not is_same_type:
            return partial(
                _find_rounding_loss,
                partial(is_exact_double, is_computed=source.is_computed_decimal),
            )
    return None


def parse_number(value: object) -> Decimal | None:
    """Return `value` as a Decimal, or None if it is not a number.

    A float is converted to its shortest decimal form, so that 0.1 has one decimal place.
    """
    try:
        return Decimal(str(value))
    except InvalidOperation:
        return None


def remove_float_error(value: object, scale: int) -> object:
    """Round `value` to `scale` decimal places if the difference is only floating-point error.

    With a `scale` of 2, `0.1 + 0.2` becomes 0.3, and 1.125 is returned unchanged.
    """
    if not isinstance(value, float):
        return value
    rounded = round(value, scale)
    tolerance = max(10.0 ** -(scale + 6), 4 * math.ulp(value))
    return rounded if abs(value - rounded) <= tolerance else value


def is_exact_double(number: Decimal, *, is_computed: bool = False) -> bool:
    """Return whether `number` is read back unchanged from a 64-bit float.

    If `is_computed` is true, a difference below `_MAX_COMPUTED_ERROR` is accepted, because the
    server has already rounded a computed decimal such as a quotient.
    """
    converted = float(number)
    if (
        is_computed
        and number.is_finite()
        and abs(Decimal(converted) - number) < _MAX_COMPUTED_ERROR
    ):
        return True
    is_integer = number == number.to_integral_value()
    return Decimal(converted) == number or (not is_integer and Decimal(repr(converted)) == number)


def _is_exact_float32(number: Decimal) -> bool:
    try:
        (converted,) = struct.unpack("<f", struct.pack("<f", float(number)))
    except OverflowError:
        return False
    digit_count = len(number.normalize().as_tuple().digits)
    return bool(converted == float(number) or Decimal(f"{converted:.{digit_count}g}") == number)


def _is_within_scale(scale: int, number: Decimal) -> bool:
    _, digits, exponent = number.as_tuple()
    excess_count = -int(exponent) - scale
    return excess_count <= 0 or not any(digits[-excess_count:])


def _find_rounding_loss(is_exact: Callable[[Decimal], bool], value: object) -> str | None:
    number = parse_number(value)
    if number is None:
        # SQL Server converts blank text to 0.
        return None if str(value).strip() else "turn blank text into 0"
    return f"round {value}" if number.is_finite() and not is_exact(number) else None


def _find_temporal_loss(destination: Column, value: object) -> str | None:
    text = str(value)
    if not (match := _TIME.search(text)):
        return None if text.strip() else "turn blank text into a date or a time"
    fraction = (match["fraction"] or "").rstrip("0")
    if destination.type is not ValueType.ZONED and (match["offset"] or "").strip("+-0:"):
        return f"drop the UTC offset of {text}"
    if destination.type is ValueType.DATE and (fraction or match["time"].strip("0:")):
        return f"drop the time of {text}"
    if destination.type is ValueType.TIME and match["date"]:
        return f"drop the date of {text}"
    if destination.scale is not None and len(fraction) > destination.scale:
        return f"round {text}"
    return None
