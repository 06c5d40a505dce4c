"""Reads the diagnostic records that pyodbc discards when a statement fails.

Outside Windows, pyodbc reports only the first record, which may be a warning, and then closes the
statement. Closing discards all other errors and messages, which may include the real error. The
only Python code that runs before the close is the exception's constructor, so the constructor is
hooked to read the records through the statement's ODBC handle.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_short, c_void_p, create_string_buffer
from functools import cache
from itertools import count
from typing import Any, NamedTuple

lazy import pyodbc

from orchestrator.databases.odbc_errors import DiagnosticRecord

_SQL_HANDLE_DBC, _SQL_HANDLE_STMT = 2, 3
_SQL_DRIVER_HDBC, _SQL_DRIVER_HSTMT, _SQL_DRIVER_HLIB = 3, 5, 76
_SQL_SUCCESS, _SQL_SUCCESS_WITH_INFO, _SQL_ERROR = 0, 1, -1
#: In UTF-16 code units. PRINT sends at most 8,000 characters.
_MAX_TEXT_LENGTH = 8200
_GET_MORE_RESULTS = CFUNCTYPE(c_short, c_void_p)
_GET_DIAGNOSTIC_RECORD = CFUNCTYPE(
    c_short, c_short, c_void_p, c_short, c_void_p, c_void_p, c_void_p, c_short, c_void_p
)

#: Takes a record, and whether it is an error.
RecordConsumer = Callable[[DiagnosticRecord, bool], None]

_error_callback: ContextVar[Callable[[], None] | None] = ContextVar("error_callback", default=None)


@contextmanager
def capture_diagnostics(cursor: Any, consume: RecordConsumer) -> Iterator[None]:
    """If a call on `cursor` fails, pass the rest of the server's response to `consume`."""
    _install_error_hook()
    with _error_callback.set(lambda: _read_remaining_response(cursor, consume)):
        yield


@cache
def _install_error_hook() -> None:
    def initialize_error(error: Exception, *arguments: object) -> None:
        Exception.__init__(error, *arguments)
        if callback := _error_callback.get():
            callback()

    pyodbc.Error.__init__ = initialize_error


@cache
def load_driver_manager() -> ctypes.CDLL:
    """Return pyodbc's shared library, which exposes the ODBC driver manager's functions."""
    return ctypes.CDLL(pyodbc.__file__)


def find_driver_function(connection: Any, name: str) -> int | None:
    """Return the address of the function `name` in the driver of the pyodbc `connection`.

    Return None if the driver lacks it, or if the driver manager does not expose its loader.
    """
    manager, library = load_driver_manager(), c_void_p()
    if not hasattr(manager, "lt_dlsym") or not _load_driver_handle(
        connection, _SQL_DRIVER_HLIB, library
    ):
        return None
    find_symbol = CFUNCTYPE(c_void_p, c_void_p, c_char_p)(("lt_dlsym", manager))
    address: int | None = find_symbol(library, name.encode())
    return address


def read_connection_records(connection: Any) -> list[DiagnosticRecord]:
    """Return the records of the last call that went directly to the driver of `connection`."""
    handle, address = c_void_p(), find_driver_function(connection, "SQLGetDiagRecW")
    if not (address and _load_driver_handle(connection, _SQL_DRIVER_HDBC, handle)):
        return []
    return list(_read_records(_GET_DIAGNOSTIC_RECORD(address), _SQL_HANDLE_DBC, handle))


def _load_driver_handle(connection: Any, info_type: int, handle: c_void_p) -> bool:
    """Set `handle` to the driver's handle of `info_type`, and return whether that succeeded."""
    get_info = load_driver_manager().SQLGetInfo
    return not c_short(get_info(connection.hdbc, info_type, byref(handle), 0, None)).value


class _StatementHandle(NamedTuple):
    """An ODBC statement handle, with the functions of the library that owns the handle."""

    handle: c_void_p
    get_diagnostic_record: Callable[..., int]
    get_more_results: Callable[..., int]


def _get_manager_statement_handle(cursor: Any) -> _StatementHandle:
    manager = load_driver_manager()
    return _StatementHandle(
        cursor.hstmt,
        _GET_DIAGNOSTIC_RECORD(("SQLGetDiagRecW", manager)),
        _GET_MORE_RESULTS(("SQLMoreResults", manager)),
    )


def _get_driver_statement_handle(cursor: Any) -> _StatementHandle:
    """Return the driver-level statement handle of `cursor`, bypassing the driver manager.

    If the first statement of a batch fails, unixODBC reports that there are no more results. If the
    driver manager does not expose its loader or the driver's handles, return the manager-level
    handle instead.
    """
    connection, handle = cursor.connection, cursor.hstmt
    get_record = find_driver_function(connection, "SQLGetDiagRecW")
    get_more_results = find_driver_function(connection, "SQLMoreResults")
    if (
        get_record
        and get_more_results
        and _load_driver_handle(connection, _SQL_DRIVER_HSTMT, handle)
    ):
        return _StatementHandle(
            handle, _GET_DIAGNOSTIC_RECORD(get_record), _GET_MORE_RESULTS(get_more_results)
        )
    return _get_manager_statement_handle(cursor)


def _read_remaining_response(cursor: Any, consume: RecordConsumer) -> None:
    if not _consume_records(_get_manager_statement_handle(cursor), _SQL_ERROR, consume):
        return
    statement = _get_driver_statement_handle(cursor)
    while _consume_records(statement, statement.get_more_results(statement.handle), consume):
        pass


def _consume_records(
    statement: _StatementHandle, return_code: int, consume: RecordConsumer
) -> bool:
    """Pass each diagnostic record of the last call on `statement` to `consume`.

    `return_code` is the result of that call. Return whether more results may follow.
    """
    errors = []
    for record in _read_records(
        statement.get_diagnostic_record, _SQL_HANDLE_STMT, statement.handle
    ):
        is_error = return_code == _SQL_ERROR and not record.is_informational
        if is_error := is_error or record.is_link_failure:
            errors.append(record)
        consume(record, is_error)
    if errors:
        return all(error.is_from_server for error in errors)
    return return_code in (_SQL_SUCCESS, _SQL_SUCCESS_WITH_INFO)


def _read_records(
    get_record: Callable[..., int], handle_type: int, handle: c_void_p
) -> Iterator[DiagnosticRecord]:
    state, text = create_string_buffer(12), create_string_buffer(2 * _MAX_TEXT_LENGTH)
    error_number, text_length = c_int(), c_short()
    for record_number in count(1):
        return_code = get_record(
            handle_type,
            handle,
            record_number,
            state,
            byref(error_number),
            text,
            _MAX_TEXT_LENGTH,
            byref(text_length),
        )
        if return_code not in (_SQL_SUCCESS, _SQL_SUCCESS_WITH_INFO):
            return
        yield DiagnosticRecord.from_driver(
            state.raw[:10].decode("utf-16-le"),
            error_number.value,
            text.raw[: 2 * text_length.value].decode("utf-16-le", "replace"),
        )
