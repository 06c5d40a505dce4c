"""Encodes columns of values as the length-prefixed fields of a bulk copy."""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from orchestrator.databases.results import ValueType

_SQLCHARACTER, _SQLNCHAR, _SQLBINARY, _SQLINT8, _SQLFLT8 = 0x2F, 0xEF, 0x2D, 0x7F, 0x3E
_INTEGER, _FLOAT, _LENGTH = struct.Struct("<bq"), struct.Struct("<bd"), struct.Struct("<q")


class FieldFormat(NamedTuple):
    type_code: int
    prefix_size: int
    #: Takes the values of one column, as they would be bound in an INSERT.
    encode_values: Callable[[Sequence[Any]], list[bytes]]


def _encode_numbers(layout: struct.Struct, values: Sequence[float | None]) -> list[bytes]:
    pack = layout.pack
    try:
        return [b"\xff" if value is None else pack(8, value) for value in values]
    except struct.error:
        raise ValueError("an integer needs more than 64 bits") from None


def _encode_binaries(values: Sequence[bytes | None]) -> list[bytes]:
    pack, null = _LENGTH.pack, _LENGTH.pack(-1)
    return [null if value is None else pack(len(value)) + value for value in values]


def _encode_strings(encoding: str, values: Sequence[str | None]) -> list[bytes]:
    if len(values) > 1 and values.count(values[0]) == len(values):
        return _encode_strings(encoding, values[:1]) * len(values)
    return _encode_binaries([None if v is None else v.encode(encoding) for v in values])


def _encode_timestamps(values: Sequence[str | None]) -> list[bytes]:
    # The driver requires a space between the date and the time.
    return _encode_strings("ascii", [value and value.replace("T", " ") for value in values])


_INTEGER_FORMAT = FieldFormat(_SQLINT8, 1, partial(_encode_numbers, _INTEGER))
_ASCII_FORMAT = FieldFormat(_SQLCHARACTER, 8, partial(_encode_strings, "ascii"))
_TIMESTAMP_FORMAT = FieldFormat(_SQLCHARACTER, 8, _encode_timestamps)
FIELD_FORMATS = {
    ValueType.BOOLEAN: _INTEGER_FORMAT,
    ValueType.INTEGER: _INTEGER_FORMAT,
    ValueType.DECIMAL: _ASCII_FORMAT,
    ValueType.FLOAT: FieldFormat(_SQLFLT8, 1, partial(_encode_numbers, _FLOAT)),
    ValueType.TEXT: FieldFormat(_SQLNCHAR, 8, partial(_encode_strings, "utf-16-le")),
    ValueType.BINARY: FieldFormat(_SQLBINARY, 8, _encode_binaries),
    ValueType.DATE: _ASCII_FORMAT,
    ValueType.TIME: _ASCII_FORMAT,
    ValueType.TIMESTAMP: _TIMESTAMP_FORMAT,
    ValueType.ZONED: _TIMESTAMP_FORMAT,
    ValueType.UUID: _ASCII_FORMAT,
}
