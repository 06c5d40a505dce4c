"""Binds values with explicit types, so that the driver never asks the server to describe them.

For None, pyodbc calls SQLDescribeParam, which runs sp_describe_undeclared_parameters. That costs
a round trip, cannot describe many valid statements, and can end the transaction when it fails.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

lazy import pyodbc

from orchestrator.databases.sqlserver.encoding import count_utf16_units

_SQL_WVARCHAR = -9
_NVARCHAR = (_SQL_WVARCHAR, 4000, 0)
#: pyodbc streams longer text, which FreeTDS accepts only with the type that pyodbc chooses.
_MAX_UNSTREAMED_BYTES = 4000


def execute_with_types(cursor: Any, sql: str, values: Sequence[object]) -> None:
    """Execute `sql` on the pyodbc `cursor`, binding `values` with explicit types.

    None is sent as an nvarchar NULL. Every short string is declared as nvarchar(4000), so the
    server caches one plan for `sql`.
    """
    cursor.setinputsizes(list(map(_get_input_size, values)))
    cursor.execute(sql, list(map(_convert_value, values)))


def _get_input_size(value: object) -> tuple[int, int, int] | None:
    if isinstance(value, str):
        is_short = 2 * count_utf16_units(value) <= _MAX_UNSTREAMED_BYTES
        return _NVARCHAR if is_short else None
    return _NVARCHAR if value is None or isinstance(value, datetime) else None


def _convert_value(value: object) -> object:
    if value is None:
        # The only NULL that pyodbc binds without a description.
        return pyodbc.BinaryNull
    if isinstance(value, datetime):
        # pyodbc truncates a datetime to the precision that the server's type list reports.
        naive = value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
        return naive.isoformat(timespec="microseconds")
    return value
