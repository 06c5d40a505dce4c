"""Reads a SQL Server result for an output table, with its exact types and values.

`cursor.description` gives only Python classes, so the types come from the driver's column
attributes. The driver reads the attributes from the result's metadata, without a further request.
"""

import ctypes
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time, timedelta
from typing import Any

from orchestrator.databases.results import Column, PreciseTime, ValueType
from orchestrator.databases.sqlserver.column_types import (
    SqlType,
    build_type,
)
from orchestrator.databases.sqlserver.diagnostics import load_driver_manager
from orchestrator.model.execution_errors import ProcessFailed

_SQL_DESC_CONCISE_TYPE, _SQL_DESC_TYPE_NAME = 2, 14
_SQL_DECIMAL, _SQL_TYPE_TIMESTAMP, _SQL_SS_TIME2 = 3, 93, -154
#: By ODBC type code. A rowversion has the code of binary, and an alias type that of its base type.
_TYPE_NAMES = {
    -7: "bit",
    -6: "tinyint",
    5: "smallint",
    4: "int",
    -5: "bigint",
    2: "numeric",
    _SQL_DECIMAL: "decimal",
    7: "real",
    6: "float",
    8: "float",
    1: "char",
    12: "varchar",
    -1: "text",
    -8: "nchar",
    -9: "nvarchar",
    -10: "ntext",
    -152: "xml",
    -2: "binary",
    -3: "varbinary",
    -4: "image",
    -11: "uniqueidentifier",
    91: "date",
    _SQL_SS_TIME2: "time",
    _SQL_TYPE_TIMESTAMP: "datetime2",
    -155: "datetimeoffset",
}
_SMALLMONEY_PRECISION, _SMALLDATETIME_PRECISION = 10, 16
_DATETIME_EPOCH = datetime(1900, 1, 1)  # noqa: DTZ001
_SMALLDATETIME, _DATETIME = struct.Struct("<2H"), struct.Struct("<iI")
_DATETIME2, _TIME = struct.Struct("<h5HI"), struct.Struct("<3H2xI")


def describe_columns(cursor: Any) -> list[Column]:
    """Return the columns of the current result set, with their exact types.

    A CLR type is described as text, so its bytes are stored in hexadecimal.
    """
    columns = []
    for number, (name, _, _, _, size, scale, _) in enumerate(cursor.description, 1):
        if sql_type := _get_sql_type(cursor, number, size, scale):
            columns.append(
                Column(name, sql_type.value_type, sql_type.scale, sqlserver_type=sql_type)
            )
        else:
            columns.append(Column(name, ValueType.TEXT))
    return columns


@contextmanager
def preserve_time_precision(cursor: Any, columns: list[Column]) -> Iterator[None]:
    """Make `cursor` fetch times with seven fractional digits during the `with` block.

    pyodbc truncates times to microseconds. If none of `columns` has seven fractional
    digits, this has no effect.
    """
    is_needed = any(column.has_seventh_digit for column in columns)
    converters = {_SQL_TYPE_TIMESTAMP: _decode_timestamp, _SQL_SS_TIME2: _decode_time}
    connection = cursor.connection
    previous_converters = {
        code: connection.get_output_converter(code) for code in converters if is_needed
    }
    for code in previous_converters:
        connection.add_output_converter(code, converters[code])
    try:
        yield
    finally:
        for code, converter in previous_converters.items():
            # None removes the converter.
            connection.add_output_converter(code, converter)


def _get_sql_type(cursor: Any, number: int, size: int, scale: int) -> SqlType | None:
    code, _ = _get_column_attribute(cursor, number, _SQL_DESC_CONCISE_TYPE)
    if (name := _TYPE_NAMES.get(code)) is None:
        return None
    if code in (_SQL_DECIMAL, _SQL_TYPE_TIMESTAMP):
        # FreeTDS reports the name of the larger type for smallmoney and smalldatetime.
        _, reported_name = _get_column_attribute(cursor, number, _SQL_DESC_TYPE_NAME)
        if reported_name in ("money", "smallmoney"):
            name = "smallmoney" if size == _SMALLMONEY_PRECISION else "money"
        elif reported_name in ("datetime", "smalldatetime"):
            name = "smalldatetime" if size == _SMALLDATETIME_PRECISION else "datetime"
    return build_type(name, size, size, scale)


def _get_column_attribute(cursor: Any, number: int, field: int) -> tuple[int, str]:
    """Return the ODBC attribute `field` of the 1-based column `number`, as (integer, text).

    The driver sets only one of the two values, depending on `field`.
    """
    text, byte_count, integer = (
        ctypes.create_string_buffer(512),
        ctypes.c_short(),
        ctypes.c_ssize_t(),
    )
    return_code = load_driver_manager().SQLColAttributeW(
        cursor.hstmt,
        number,
        field,
        text,
        len(text),
        ctypes.byref(byte_count),
        ctypes.byref(integer),
    )
    # SQLRETURN has 16 bits.
    if ctypes.c_short(return_code).value not in (0, 1):
        raise ProcessFailed(f"The ODBC driver did not report the type of result column {number}.")
    return ctypes.c_short(integer.value).value, text.raw[: byte_count.value].decode(
        "utf-16-le", "replace"
    )


def _decode_timestamp(data: bytes) -> datetime | PreciseTime:
    """Decode the timestamp in the bytes `data`.

    The driver passes smalldatetime and datetime values in their storage formats.
    """
    if len(data) == _SMALLDATETIME.size:
        days, minutes = _SMALLDATETIME.unpack(data)
        return _DATETIME_EPOCH + timedelta(days, minutes=minutes)
    if len(data) == _DATETIME.size:
        days, ticks = _DATETIME.unpack(data)
        return _DATETIME_EPOCH + timedelta(days, milliseconds=round(ticks * 10 / 3))
    year, month, day, hour, minute, second, nanoseconds = _DATETIME2.unpack(data)
    value = datetime(year, month, day, hour, minute, second, nanoseconds // 1000)  # noqa: DTZ001
    return _add_seventh_fractional_digit(value, nanoseconds)


def _decode_time(data: bytes) -> time | PreciseTime:
    hour, minute, second, nanoseconds = _TIME.unpack(data)
    return _add_seventh_fractional_digit(
        time(hour, minute, second, nanoseconds // 1000), nanoseconds
    )


def _add_seventh_fractional_digit[T: (datetime, time)](
    value: T, nanoseconds: int
) -> T | PreciseTime:
    digit = nanoseconds // 100 % 10
    return PreciseTime(f"{value.isoformat(timespec='microseconds')}{digit}") if digit else value
