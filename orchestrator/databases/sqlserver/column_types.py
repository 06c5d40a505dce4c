"""SQL Server's column types, with tests of whether a value fits and rules for widening."""

import re
import struct
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

from orchestrator.databases.results import Column, ValueType
from orchestrator.databases.sqlserver.encoding import count_utf16_units

MAX_PRECISION = 38
_MICROSECOND_SCALE, _MAX_TIME_SCALE = 6, 7

#: From the narrowest to the widest.
_INTEGER_RANGES = {
    "tinyint": range(2**8),
    "smallint": range(-(2**15), 2**15),
    "int": range(-(2**31), 2**31),
    "bigint": range(-(2**63), 2**63),
}
_INTEGER_NAMES_BY_SIZE = {2: "smallint", 4: "int", 8: "bigint"}
_MONEY_LIMITS = {"smallmoney": Decimal(2**31) / 10_000, "money": Decimal(2**63) / 10_000}
_UNICODE_TYPES = ("nchar", "nvarchar", "ntext")
_CODE_PAGE_TYPES = ("char", "varchar", "text")
_PADDED_TYPES = ("char", "nchar", "binary")
_TYPES_WITH_LENGTH = (*_PADDED_TYPES, "varchar", "nvarchar", "varbinary")
_TYPES_WITH_TIME_SCALE = {
    ValueType.TIME: "time",
    ValueType.TIMESTAMP: "datetime2",
    ValueType.ZONED: "datetimeoffset",
}
_VALUE_TYPES = {
    name: value_type
    for value_type, names in {
        ValueType.BOOLEAN: ["bit"],
        ValueType.INTEGER: [*_INTEGER_RANGES],
        ValueType.DECIMAL: ["decimal", "numeric", *_MONEY_LIMITS],
        ValueType.FLOAT: ["real", "float"],
        ValueType.TEXT: [*_UNICODE_TYPES, *_CODE_PAGE_TYPES, "xml"],
        ValueType.BINARY: ["binary", "varbinary", "image"],
        ValueType.DATE: ["date"],
        ValueType.TIME: ["time"],
        ValueType.TIMESTAMP: ["smalldatetime", "datetime", "datetime2"],
        ValueType.ZONED: ["datetimeoffset"],
        ValueType.UUID: ["uniqueidentifier"],
    }.items()
    for name in names
}
_FRACTION = re.compile(r"\.(\d+)")
_MAX_BYTE_COUNT = 8000


class SqlType(NamedTuple):
    """A SQL Server type with its length, precision and scale."""

    name: str
    #: A string's length, which is None for `max`, or a decimal's precision.
    size: int | None = None
    #: The fractional digits of a decimal or of a time's seconds.
    scale: int = 0

    def __str__(self) -> str:
        if self.name in _TYPES_WITH_LENGTH:
            return f"{self.name}({self.size or 'max'})"
        if self.name in ("decimal", "numeric"):
            return f"{self.name}({self.size}, {self.scale})"
        if self.name in _TYPES_WITH_TIME_SCALE.values():
            return f"{self.name}({self.scale})"
        return self.name

    @property
    def value_type(self) -> ValueType | None:
        return _VALUE_TYPES.get(self.name)

    @property
    def has_code_page(self) -> bool:
        return self.name in _CODE_PAGE_TYPES


def build_type(name: str, length: int | None, precision: int, scale: int) -> SqlType:
    """Return the `SqlType` for `name`, with the size and scale that apply to the type.

    A `length` that is None or out of range means `max`.
    """
    if name in _TYPES_WITH_LENGTH:
        max_length = _MAX_BYTE_COUNT // (2 if name in _UNICODE_TYPES else 1)
        if length and 0 < length <= max_length:
            return SqlType(name, length)
        return SqlType(
            {"char": "varchar", "nchar": "nvarchar", "binary": "varbinary"}.get(name, name)
        )
    if _VALUE_TYPES.get(name) is ValueType.DECIMAL:
        return SqlType(name, precision, scale)
    return SqlType(name, None, scale)


def get_source_type(column: Column) -> SqlType | None:
    """Return the type that corresponds to the declared type of the result's `column`, if any."""
    if column.sqlserver_type:
        sql_type: SqlType = column.sqlserver_type
        return sql_type
    size, scale = column.size, column.scale or 0
    match column.type:
        case ValueType.INTEGER if size in _INTEGER_NAMES_BY_SIZE:
            return SqlType(_INTEGER_NAMES_BY_SIZE[size])
        case ValueType.DECIMAL if size and scale <= size <= MAX_PRECISION:
            return SqlType("decimal", size, scale)
        case ValueType.TEXT if size:
            return build_type("nvarchar", size, 0, 0)
        case ValueType.TIME | ValueType.TIMESTAMP | ValueType.ZONED if column.postgresql_type:
            return SqlType(_TYPES_WITH_TIME_SCALE[column.type], None, _MICROSECOND_SCALE)
    return None


def is_contained_type(source: SqlType, destination: SqlType) -> bool:
    """Return whether `destination` has every value of `source`, if their code pages are equal."""
    if source == destination:
        return True
    if source.value_type is not destination.value_type:
        return False
    match destination.name:
        case "smallint" | "int" | "bigint":
            return _INTEGER_RANGES[source.name].stop <= _INTEGER_RANGES[destination.name].stop
        case "decimal" | "numeric":
            added_scale = destination.scale - source.scale
            return 0 <= added_scale <= (destination.size or 0) - (source.size or 0)
        case "varchar" | "nvarchar" | "varbinary":
            is_long_enough = not destination.size or 0 < (source.size or 0) <= destination.size
            return is_long_enough and (source.has_code_page or not destination.has_code_page)
        case "time" | "datetime2" | "datetimeoffset":
            return source.scale <= destination.scale
    return False


def list_wider_types(current: SqlType, source: SqlType | None) -> list[SqlType]:
    """Return the types to which a column of type `current` can be widened, narrowest first.

    `source` is the type of the result's column, if it is known. The first type is
    no wider than is needed to hold both `current` and `source`. A decimal keeps its scale.
    """
    is_comparable = source is not None and source.value_type is current.value_type
    other = source if source and is_comparable else current
    length = max(current.size, other.size) if current.size and other.size else None
    match current.value_type:
        case ValueType.INTEGER:
            name = max(current.name, other.name, key=list(_INTEGER_RANGES).index)
            candidates = [SqlType(name), SqlType("bigint")]
        case ValueType.DECIMAL:
            digit_count = max(
                (sql_type.size or 0) - sql_type.scale for sql_type in (current, other)
            )
            precisions = min(MAX_PRECISION, digit_count + current.scale), MAX_PRECISION
            candidates = [SqlType("decimal", precision, current.scale) for precision in precisions]
        case ValueType.FLOAT:
            candidates = [SqlType("float")]
        case ValueType.TEXT if current.name != "xml":
            names = ["varchar"] * (current.has_code_page and other.has_code_page) + ["nvarchar"]
            candidates = [*(build_type(name, length, 0, 0) for name in names), SqlType("nvarchar")]
        case ValueType.BINARY:
            candidates = [SqlType("varbinary", length), SqlType("varbinary")]
        case ValueType.TIME | ValueType.TIMESTAMP | ValueType.ZONED as value_type:
            scales = max(current.scale, other.scale), _MAX_TIME_SCALE
            candidates = [SqlType(_TYPES_WITH_TIME_SCALE[value_type], None, n) for n in scales]
        case _:
            candidates = []
    return [candidate for candidate in dict.fromkeys(candidates) if candidate != current]


def build_fit_test(sql_type: SqlType, code_page: int | None) -> Callable[[Any], bool]:
    """Return a predicate for whether a column of `sql_type` stores a value unchanged.

    The predicate takes the value in the form in which it is bound. A decimal's scale is not tested.
    """
    match sql_type.value_type:
        case ValueType.INTEGER:
            return _INTEGER_RANGES[sql_type.name].__contains__
        case ValueType.DECIMAL:
            digit_count = (sql_type.size or 0) - sql_type.scale
            return partial(_is_within_limit, _MONEY_LIMITS.get(sql_type.name, 10**digit_count))
        case ValueType.FLOAT if sql_type.name == "real":
            return _fits_real_type
        case ValueType.TEXT if sql_type.has_code_page:
            return partial(_is_within_code_page, sql_type, f"cp{code_page}")
        case ValueType.TEXT:
            return lambda text: _is_within_length(sql_type, count_utf16_units(text))
        case ValueType.BINARY:
            return lambda data: _is_within_length(sql_type, len(data))
        case ValueType.TIME | ValueType.TIMESTAMP | ValueType.ZONED:
            return partial(_is_exact_time, sql_type)
    return lambda _: True


def _is_within_length(sql_type: SqlType, length: int) -> bool:
    if sql_type.name in _PADDED_TYPES:
        return length == sql_type.size
    return sql_type.size is None or length <= sql_type.size


def _is_within_code_page(sql_type: SqlType, encoding: str, text: str) -> bool:
    if text.isascii():
        return _is_within_length(sql_type, len(text))
    try:
        data = text.encode(encoding)
    except UnicodeError, LookupError:
        return False
    # Some codecs substitute a similar character.
    return data.decode(encoding) == text and _is_within_length(sql_type, len(data))


def _is_within_limit(limit: Decimal | int, value: str | int) -> bool:
    number = Decimal(value)
    return number.is_finite() and number.copy_abs() < limit


def _fits_real_type(value: float) -> bool:
    try:
        return bool(struct.unpack("<f", struct.pack("<f", value))[0] == value)
    except OverflowError:
        return False


def _is_exact_time(sql_type: SqlType, text: str) -> bool:
    fraction = match[1].rstrip("0") if (match := _FRACTION.search(text)) else ""
    if len(fraction) > sql_type.scale:
        return False
    if sql_type.name == "datetime":
        # The resolution of `datetime` is 1/300 of a second.
        return not (text[:4].isdecimal() and text < "1753") and fraction[2:] in ("", "3", "7")
    if sql_type.name == "smalldatetime":
        return "1900" <= text < "2079-06-07" and datetime.fromisoformat(text).second == 0
    return True
