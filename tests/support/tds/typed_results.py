"""Encodes a result set whose columns have types that `tokens.encode_result` cannot choose."""

import struct
from datetime import date
from typing import NamedTuple

from tests.support.tds.tokens import COLLATION, encode_done_token

_COLUMN_METADATA, _ROW, _SELECT_COMMAND = 0x81, 0xD1, 0xC1
_ROWVERSION_USER_TYPE = 80
_IS_NULLABLE, _IS_IDENTITY = 0x01, 0x10


class EncodedValue(NamedTuple):
    type_info: bytes
    #: With its length prefix.
    data: bytes
    user_type: int = 0
    flags: int = _IS_NULLABLE


def encode_typed_result(**values):
    """Return a result set of one row. `values` are `EncodedValue`s, by column name."""
    parts = [struct.pack("<BH", _COLUMN_METADATA, len(values))]
    for name, value in values.items():
        parts += struct.pack("<IH", value.user_type, value.flags), value.type_info
        parts += bytes([len(name)]), name.encode("utf-16-le")
    parts += bytes([_ROW]), *(value.data for value in values.values())
    return b"".join(parts) + encode_done_token(command=_SELECT_COMMAND)


def build_time(text):
    """Return a time(7), from text such as 23:59:59.9999999."""
    return EncodedValue(b"\x29\7", b"\5" + _encode_time(text))


def build_datetime2(text):
    """Return a datetime2(7), from text such as 2026-01-02T23:59:59.9999999."""
    day, time = text.split("T")
    day_count = date.fromisoformat(day).toordinal() - 1
    return EncodedValue(b"\x2a\7", b"\x08" + _encode_time(time) + day_count.to_bytes(3, "little"))


def build_datetime(day_count, tick_count):
    """Return an encoded datetime value.

    `day_count` is the days since 1900, and `tick_count` is the 1/300-second ticks since
    midnight.
    """
    return EncodedValue(b"\x6f\x08", struct.pack("<BiI", 8, day_count, tick_count))


def build_smalldatetime(day_count, minute_count):
    return EncodedValue(b"\x6f\4", struct.pack("<B2H", 4, day_count, minute_count))


def build_rowversion(number):
    return EncodedValue(b"\xad\x08\0", b"\x08\0" + number.to_bytes(8), _ROWVERSION_USER_TYPE)


def build_identity(number):
    return EncodedValue(b"\x38", struct.pack("<i", number), flags=_IS_IDENTITY)


def build_varchar(text):
    """Return a varchar value whose declared length equals that of `text`, as for a SQL literal."""
    length = struct.pack("<H", len(text))
    return EncodedValue(b"\xa7" + length + COLLATION, length + text.encode("cp1252"))


def _encode_time(text):
    hours, minutes, ticks = map(int, text.replace(".", "").split(":"))
    return ((hours * 60 + minutes) * 60 * 10**7 + ticks).to_bytes(5, "little")
