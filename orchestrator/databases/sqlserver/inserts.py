"""Sends rows to a SQL Server table, by bulk copy or in INSERT statements."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from itertools import batched, chain, groupby
from operator import itemgetter
from typing import Any

from orchestrator.databases.query import QuerySession
from orchestrator.databases.results import (
    DATE_TYPES,
    NUMBER_TYPES,
    Column,
    PreciseTime,
    Row,
    ValueType,
    ZonedTimestamp,
)
from orchestrator.databases.sqlserver.bulk_copy import BulkCopier, Field
from orchestrator.databases.sqlserver.bulk_format import FIELD_FORMATS
from orchestrator.databases.sqlserver.column_types import SqlType
from orchestrator.databases.sqlserver.syntax import quote_name
from orchestrator.databases.table import RejectedRowError
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.log_values import format_log_value

#: For one INSERT, which may have 1,000 rows and 2,100 parameters. The time to compile a statement
#: grows faster than its length, and a shorter one needs more round trips.
_MAX_VALUE_COUNT = 1000
#: These need field formats of their own.
_LOB_TYPES = ("xml", "text", "ntext", "image")
#: The driver converts text with the system's library, which can differ from the server's
#: conversion for any other code page.
_BULK_COPY_CODE_PAGE = 1252
#: Each bulk copy begins with a query for the table's metadata.
_BULK_COPY_BYTES = 16 * 2**20
# Without a cast, a NULL or the statement's other rows would determine a value's type.
_CASTS = {
    ValueType.BINARY: "CAST(? AS VARBINARY(MAX))",
    ValueType.TIMESTAMP: "CAST(? AS DATETIME2(7))",
    ValueType.ZONED: "CAST(? AS DATETIMEOFFSET(7))",
    ValueType.DATE: "CAST(? AS DATE)",
    ValueType.FLOAT: "CAST(? AS FLOAT)",
}
#: The columns of a table in which a bulk copy has the same effect as an INSERT, or else no rows.
#: Bulk copy can ignore rules, triggers and foreign keys, and on Babelfish it does not advance an
#: identity.
_BULK_COPY_COLUMNS = """
    DECLARE @name NVARCHAR(600) = ?;
    DECLARE @id INT = OBJECT_ID(@name, 'U');
    SELECT name FROM sys.columns
    WHERE object_id = @id AND HAS_PERMS_BY_NAME(@name, 'OBJECT', 'SELECT') = 1
        AND NOT EXISTS (
            SELECT 1 FROM sys.columns c
            WHERE c.object_id = @id AND (c.rule_object_id <> 0 OR c.is_identity = 1)
        )
        AND NOT EXISTS (SELECT 1 FROM sys.triggers WHERE parent_id = @id)
        AND NOT EXISTS (SELECT 1 FROM sys.foreign_keys WHERE parent_object_id = @id)
    ORDER BY column_id
"""


class RowInserter:
    """Inserts rows into `columns` of one table."""

    def __init__(
        self,
        session: QuerySession,
        table_name: str,
        columns: Sequence[Column],
        table_types: Mapping[str, SqlType],
        code_pages: Mapping[str, int | None],
    ) -> None:
        """Initialize the inserter. The mappings describe each writable column, by name."""
        self._session, self._table_name = session, table_name
        self._columns, self._table_types, self._code_pages = columns, table_types, code_pages

    def insert_batches(
        self, batches: Iterable[Sequence[Row]], get_copier: Callable[[], BulkCopier]
    ) -> None:
        """Insert `batches`, by bulk copy if they exceed one statement and the table allows it."""
        batches, first_rows = filter(None, batches), list[Row]()
        for rows in batches:
            first_rows += rows
            if len(first_rows) * len(self._columns) > _MAX_VALUE_COUNT:
                batches = chain([first_rows], batches)
                copier = get_copier()
                if fields := self._load_bulk_fields(copier):
                    self._copy_batches(batches, copier, fields)
                else:
                    self._execute_inserts(batches)
                return
        self._execute_inserts([first_rows] if first_rows else [])

    def _load_bulk_fields(self, copier: BulkCopier) -> list[Field]:
        """Return a field for each column, or no fields if bulk copy could differ from INSERT."""
        if not (copier.is_supported and all(map(self._is_plain_conversion, self._columns))):
            return []
        if any(self._table_types[c.name].name in copier.inexact_types for c in self._columns):
            return []
        names = [name for (name,) in self._session.run_query(_BULK_COPY_COLUMNS, self._table_name)]
        if set(names) != {column.name for column in self._columns}:
            return []
        return [
            Field(*FIELD_FORMATS[_get_value_type(c)][:2], c.name, names.index(c.name) + 1)
            for c in self._columns
        ]

    def _is_plain_conversion(self, column: Column) -> bool:
        """Return whether the driver converts the values of `column` as the server would."""
        table_type = self._table_types[column.name]
        if column.type is ValueType.INTEGER:
            return table_type.value_type in NUMBER_TYPES
        if table_type.has_code_page and self._code_pages[column.name] != _BULK_COPY_CODE_PAGE:
            return False
        return (
            table_type.value_type is _get_value_type(column) and table_type.name not in _LOB_TYPES
        )

    def _copy_batches(
        self, batches: Iterable[Sequence[Row]], copier: BulkCopier, fields: Sequence[Field]
    ) -> None:
        sent_count = 0
        for needs_insert, group in groupby(batches, self._has_nul_string):
            if needs_insert:
                for rows in group:
                    self._execute_inserts([rows])
                    sent_count += len(rows)
                continue
            for data, row_count in self._encode_batches(group):
                try:
                    copier.copy_rows(self._table_name, fields, data)
                except RejectedRowError as error:
                    raise RejectedRowError(error, sent_count + error.row_index) from None
                sent_count += row_count

    def _has_nul_string(self, rows: Sequence[Row]) -> bool:
        """Return whether a value is the one character U+0000, which bulk copy stores as ''."""
        return any(
            column.is_text and "\0" in map(itemgetter(index), rows)
            for index, column in enumerate(self._columns)
        )

    def _encode_batches(self, batches: Iterable[Sequence[Row]]) -> Iterator[tuple[bytes, int]]:
        """Yield the data and the row count of each bulk copy."""
        encoders = [FIELD_FORMATS[_get_value_type(c)].encode_values for c in self._columns]
        data, row_count = bytearray(), 0
        for rows in batches:
            with _translate_value_errors():
                value_lists = zip(encoders, self._convert_columns(rows), strict=True)
                field_lists = [encode(values) for encode, values in value_lists]
            data += b"".join(chain.from_iterable(zip(*field_lists, strict=True)))
            row_count += len(rows)
            if len(data) >= _BULK_COPY_BYTES:
                yield bytes(data), row_count
                data, row_count = bytearray(), 0
        if row_count:
            yield bytes(data), row_count

    def _execute_inserts(self, batches: Iterable[Sequence[Row]]) -> None:
        names = ", ".join(quote_name(column.name) for column in self._columns)
        markers = f"({', '.join(map(self._get_insert_marker, self._columns))})"
        rows_per_statement = max(1, _MAX_VALUE_COUNT // len(self._columns))
        for batch in batches:
            converted_rows = zip(*self._convert_columns(batch), strict=True)
            for rows in batched(converted_rows, rows_per_statement, strict=False):
                values_sql = ", ".join([markers] * len(rows))
                self._session.run_query(
                    f"INSERT {self._table_name} ({names}) VALUES {values_sql}",
                    *chain.from_iterable(rows),
                )

    def _convert_columns(self, rows: Sequence[Row]) -> Iterator[Sequence[Any]]:
        return map(convert_values, self._columns, zip(*rows, strict=True), strict=True)

    def _get_insert_marker(self, column: Column) -> str:
        if column.is_text:
            return get_text_marker(self._table_types[column.name])
        return _CASTS.get(_get_value_type(column), "?")


def get_text_marker(table_type: SqlType) -> str:
    """Return the marker for text that is stored in, or compared with, a column of `table_type`."""
    # As a `datetime`, the text 2027-01-07 is 1 July under most languages.
    return _CASTS[table_type.value_type] if table_type.value_type in DATE_TYPES else "?"


def convert_values(column: Column, values: Sequence[Any]) -> Sequence[Any]:
    """Return the `values` of the result's `column` in the form in which they are bound."""
    convert, unchanged_class = _CONVERTERS.get(_get_value_type(column), (format_log_value, str))
    if set(map(type, values)) <= {unchanged_class, type(None)}:
        return values
    if len(values) > 1 and type(values[0]) is str and values.count(values[0]) == len(values):
        return [*convert_values(column, values[:1])] * len(values)
    with _translate_value_errors():
        return [None if value is None else convert(value) for value in values]


def _get_value_type(column: Column) -> ValueType:
    return column.type or ValueType.TEXT


@contextmanager
def _translate_value_errors() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ProcessFailed(f"SQL Server cannot hold this value: {error}.") from None


def _format_decimal(value: object) -> str:
    text = str(value)
    if text.removeprefix("-").replace(".", "", 1).isdecimal():
        return text
    if not (number := Decimal(text)).is_finite():
        raise ValueError(text)
    return format(number, "f")


def _format_timestamp(value: str | datetime) -> str:
    if isinstance(value, ZonedTimestamp | PreciseTime):
        return str(value)
    return (datetime.fromisoformat(value) if isinstance(value, str) else value).isoformat()


#: Each converter, with the class of the values that it would return unchanged.
_CONVERTERS: dict[ValueType, tuple[Callable[[Any], object], type | None]] = {
    ValueType.BOOLEAN: (int, int),
    ValueType.INTEGER: (int, int),
    ValueType.FLOAT: (float, float),
    ValueType.BINARY: (bytes, bytes),
    ValueType.DECIMAL: (_format_decimal, None),
    ValueType.TIMESTAMP: (_format_timestamp, None),
    ValueType.ZONED: (_format_timestamp, None),
}
