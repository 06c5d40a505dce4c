"""Calls the bulk copy functions of Microsoft's ODBC driver, on a session's own connection."""

import re
from collections.abc import Collection, Sequence
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_short, c_ubyte, c_void_p
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from orchestrator.databases.sqlserver.diagnostics import (
    find_driver_function,
    read_connection_records,
)
from orchestrator.databases.table import RejectedRowError
from orchestrator.model.execution_errors import Failure, ProcessFailed

_DB_IN = 1
_BCPMAXERRS, _BCPKEEPNULLS, _BCPHINTSW = 1, 5, 11
_SQL_VARLEN_DATA = -10
_PROTOTYPES = {
    "bcp_initW": CFUNCTYPE(c_short, c_void_p, c_char_p, c_char_p, c_char_p, c_int),
    "bcp_control": CFUNCTYPE(c_short, c_void_p, c_int, c_void_p),
    "bcp_columns": CFUNCTYPE(c_short, c_void_p, c_int),
    "bcp_colfmt": CFUNCTYPE(
        c_short, c_void_p, c_int, c_ubyte, c_int, c_int, c_char_p, c_int, c_int
    ),
    "bcp_exec": CFUNCTYPE(c_short, c_void_p, c_void_p),
}
#: A constant, because the driver is not documented to copy the string before `bcp_exec`.
_HINTS = "CHECK_CONSTRAINTS, FIRE_TRIGGERS\0".encode("utf-16-le")
_ERROR_POSITION = re.compile(rb"#@ Row (\d+), Column (\d+):")


class Field(NamedTuple):
    """A field of each row in bulk copy data."""

    #: The driver's code for the type of the data.
    type_code: int
    #: The size in bytes of the length that precedes the data. A length of -1 means NULL.
    prefix_size: int
    column_name: str
    #: The 1-based position of the column in the table.
    column_number: int


class BulkCopier:
    """Copies rows into tables, within the connection's open transaction."""

    def __init__(self, connection: Any, inexact_types: Collection[str]) -> None:
        self._connection = connection
        #: The names of the column types whose values the server would store inexactly.
        self.inexact_types = inexact_types
        self._functions = {
            name: prototype(address)
            for name, prototype in _PROTOTYPES.items()
            if (address := find_driver_function(connection, name))
        }

    @property
    def is_supported(self) -> bool:
        return len(self._functions) == len(_PROTOTYPES)

    def copy_rows(self, table_name: str, fields: Sequence[Field], data: bytes) -> None:
        """Insert the rows in `data`, which has a value for each column of the table.

        Raise RejectedRowError if the driver cannot convert a value.
        """
        with TemporaryDirectory(prefix="sprockit-") as directory:
            data_path, error_path = Path(directory, "rows"), Path(directory, "errors")
            data_path.write_bytes(data)
            # These buffers must outlive `bcp_exec`.
            names = list(map(_encode_wide_string, (table_name, str(data_path), str(error_path))))
            self._call_function("bcp_initW", *names, _DB_IN)
            self._set_options(fields)
            try:
                # The row count is not valid under SET NOCOUNT ON.
                self._call_function("bcp_exec", byref(c_int()))
            except ProcessFailed as error:
                raise _add_error_position(error, error_path, fields) from None
            if error_path.exists() and error_path.stat().st_size:
                rejection = self._build_error("the driver rejected a row")
                raise _add_error_position(rejection, error_path, fields)

    def _set_options(self, fields: Sequence[Field]) -> None:
        # By default, bulk copy skips ten bad rows, replaces NULLs with defaults, and ignores
        # constraints and triggers.
        for option in (_BCPMAXERRS, _BCPKEEPNULLS):
            self._call_function("bcp_control", option, 1)
        self._call_function("bcp_control", _BCPHINTSW, _HINTS)
        self._call_function("bcp_columns", len(fields))
        for number, (type_code, prefix_size, _, column_number) in enumerate(fields, 1):
            layout = type_code, prefix_size, _SQL_VARLEN_DATA, None, 0
            self._call_function("bcp_colfmt", number, *layout, column_number)

    def _call_function(self, name: str, *arguments: object) -> None:
        if not self._functions[name](self._connection.hdbc, *arguments):
            raise self._build_error(f"{name} returned an error")

    def _build_error(self, default_reason: str) -> ProcessFailed:
        records = read_connection_records(self._connection)
        failures = [record.to_failure() for record in records if not record.is_informational]
        return ProcessFailed(*failures or [Failure(f"The bulk copy failed: {default_reason}.")])


def _add_error_position(
    error: ProcessFailed, error_path: Path, fields: Sequence[Field]
) -> ProcessFailed:
    """Return `error` with the row and column that the driver has written to `error_path`."""
    match = _ERROR_POSITION.search(error_path.read_bytes()) if error_path.exists() else None
    if match is None:
        return error
    column_name = fields[int(match[2]) - 1].column_name
    return RejectedRowError(error.add_prefix(f"Column '{column_name}'"), int(match[1]) - 1)


def _encode_wide_string(text: str) -> bytes:
    return f"{text}\0".encode("utf-16-le")
