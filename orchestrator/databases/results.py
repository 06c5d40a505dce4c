"""Describes the columns of a result set, and buffers its rows for another database."""

import pickle
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from enum import StrEnum
from typing import Any, NamedTuple, Self
from uuid import UUID

from orchestrator.model.execution_errors import ProcessFailed

Row = Sequence[Any]


class ValueType(StrEnum):
    """A portable column type. A value is of the matching Python type, or is text in ISO form."""

    BOOLEAN = "boolean"
    INTEGER = "integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    TEXT = "text"
    BINARY = "binary"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    ZONED = "timestamp with time zone"
    UUID = "uuid"


NUMBER_TYPES = (ValueType.INTEGER, ValueType.DECIMAL, ValueType.FLOAT)
DATE_TYPES = (ValueType.DATE, ValueType.TIMESTAMP, ValueType.ZONED)
_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
_TEXT_FORMS = {
    ValueType.DATE: re.compile(_DATE),
    ValueType.TIME: re.compile(_TIME),
    ValueType.TIMESTAMP: re.compile(rf"{_DATE}([ T]{_TIME})?"),
    ValueType.ZONED: re.compile(rf"{_DATE}[ T]{_TIME}(Z|[+-]\d\d(:\d\d)?)"),
}


class ZonedTimestamp(str):
    """A timestamp with a UTC offset, as text.

    A `datetime` would drop the seventh fractional digit.
    """


class PreciseTime(str):
    """A time, or a timestamp without an offset, in ISO form with seven fractional digits."""

    def truncate_to_microseconds(self) -> datetime | time:
        return datetime.fromisoformat(self) if "T" in self else time.fromisoformat(self)


VALUE_TYPES: dict[type, ValueType] = {
    bool: ValueType.BOOLEAN,
    int: ValueType.INTEGER,
    Decimal: ValueType.DECIMAL,
    float: ValueType.FLOAT,
    bytes: ValueType.BINARY,
    bytearray: ValueType.BINARY,
    date: ValueType.DATE,
    time: ValueType.TIME,
    datetime: ValueType.TIMESTAMP,
    ZonedTimestamp: ValueType.ZONED,
    UUID: ValueType.UUID,
}


class Column(NamedTuple):
    """A column of a result set or of a table."""

    name: str
    #: None if the database does not report it.
    type: ValueType | None = None
    #: The number of fractional digits, for a decimal or a time that has a fixed scale.
    scale: int | None = None
    #: The type's name in the source dialect. In a result, only a built-in type.
    native_type: str | None = None
    #: Its exact type as a `sqlserver.column_types.SqlType`, if it is from SQL Server.
    sqlserver_type: Any = None
    #: Its type OID and type modifier, if it is from PostgreSQL. A domain counts as its base type.
    postgresql_type: tuple[int, int] | None = None
    #: In a table: the server generates a value for each row that is inserted without one.
    is_identity: bool = False
    #: In a table: the column has a default.
    has_default: bool = False
    #: In a table: it is a 32-bit float.
    is_single_precision: bool = False
    #: In a result: a decimal expression with no fixed scale, such as an average or a quotient.
    is_computed_decimal: bool = False
    #: In a result whose database does not enforce types: the types that the declaration allows and
    #: that every value conforms to, narrowest first. `type` then depends only on the values.
    declared_types: tuple[ValueType, ...] = ()
    #: In a result: a text's maximum length, a decimal's precision, or an integer's size in bytes.
    size: int | None = None
    #: In a result from SQL Server: the code page of text that is not Unicode, if it is known.
    code_page: int | None = None

    def apply_declared_type(self, preferred_type: ValueType | None = None) -> Self:
        """Return the column with `type` set to one of `declared_types`.

        `preferred_type` is used if it is among them, and otherwise the first is. A column without
        declared types is returned unchanged.
        """
        if preferred_type in self.declared_types:
            return self._replace(type=preferred_type)
        return self._replace(type=self.declared_types[0]) if self.declared_types else self

    @property
    def is_text(self) -> bool:
        return self.type in (ValueType.TEXT, None)

    @property
    def has_seventh_digit(self) -> bool:
        """Return whether the column is a time or timestamp with seven fractional digits.

        A value of such a column may be a `PreciseTime`.
        """
        return self.type in (ValueType.TIME, ValueType.TIMESTAMP) and self.scale == 7


class ResultSink(ABC):
    """Receives the first result set of a script or a procedure call."""

    batch_size = 1000
    #: None until a result set has begun.
    columns: list[Column] | None = None

    @property
    def is_accepting(self) -> bool:
        """Return whether the next result set should be sent to this sink."""
        return self.columns is None

    def begin_result(self, columns: list[Column]) -> None:
        self.columns = columns

    @abstractmethod
    def add_rows(self, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def discard_result(self) -> None:
        """Discard the received result, because the statement will be sent again."""


class RowSample(ResultSink):
    """A sink that keeps the first `size` rows of a query's only result set, and counts all rows."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.row_count = 0
        self.rows: list[Row] = []

    @property
    def is_accepting(self) -> bool:
        return True

    def begin_result(self, columns: list[Column]) -> None:
        if self.columns is not None:
            raise ProcessFailed(
                "The query returns several result sets. Put each query in its own element."
            )
        super().begin_result(columns)

    def add_rows(self, rows: Sequence[Row]) -> None:
        self.row_count += len(rows)
        self.rows += rows[: self._size - len(self.rows)]

    def discard_result(self) -> None:
        self.columns, self.row_count, self.rows = None, 0, []


class Spool(ResultSink):
    """Buffers the first result set in a temporary file.

    Memory use stays constant, and the destination table is locked only during the write, not while
    a slow query runs.
    """

    def __init__(
        self, batch_size: int, report_row_count: Callable[[int], None] = lambda _: None
    ) -> None:
        self.batch_size = batch_size
        self._report_row_count = report_row_count
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.discard_result()

    def discard_result(self) -> None:
        self._file.seek(0)
        self._file.truncate()
        self.columns = None
        self.row_count = self._batch_count = 0
        self._value_classes: dict[int, set[type]] = {}

    def begin_result(self, columns: list[Column]) -> None:
        super().begin_result(columns)
        self._value_classes = {
            index: set() for index, column in enumerate(columns) if column.type is None
        }

    def add_rows(self, rows: Sequence[Row]) -> None:
        if rows:
            pickle.dump(rows, self._file)
            self.row_count += len(rows)
            self._batch_count += 1
            self._report_row_count(self.row_count)
            for index, classes in self._value_classes.items():
                values = [row[index] for row in rows if row[index] is not None]
                classes.update(_get_value_classes(values))
                self._narrow_declared_types(index, values)

    def _narrow_declared_types(self, index: int, values: list[object]) -> None:
        assert self.columns is not None
        column = self.columns[index]
        types = tuple(t for t in column.declared_types if _are_values_of_type(t, values))
        self.columns[index] = column._replace(declared_types=types)

    def read_batches(self) -> Iterator[Sequence[Row]]:
        self._file.seek(0)
        for _ in range(self._batch_count):
            yield pickle.load(self._file)

    def infer_columns(self) -> list[Column]:
        """Return the columns, giving each untyped column a type that holds all its values."""
        columns = list(self.columns or ())
        for index, classes in self._value_classes.items():
            if classes:
                first_class, *other_classes = {float} if classes == {int, float} else classes
                value_type = (
                    ValueType.TEXT
                    if other_classes
                    else VALUE_TYPES.get(first_class, ValueType.TEXT)
                )
                columns[index] = columns[index]._replace(type=value_type)
        return columns

    def close(self) -> None:
        self._file.close()


def _are_values_of_type(value_type: ValueType, values: list[Any]) -> bool:
    """Return whether `values`, as SQLite returns them, are all of `value_type`."""
    classes = set(map(type, values))
    if pattern := _TEXT_FORMS.get(value_type):
        parse = time.fromisoformat if value_type is ValueType.TIME else datetime.fromisoformat
        try:
            return classes <= {str} and all(pattern.fullmatch(v) and parse(v) for v in values)
        except ValueError:
            return False
    if value_type is ValueType.BOOLEAN:
        return classes <= {int} and set(values) <= {0, 1}
    if value_type is ValueType.TEXT:
        return classes <= {str}
    return classes <= ({int} if value_type is ValueType.INTEGER else {int, float})


def _get_value_classes(values: list[Any]) -> set[type]:
    classes = set(map(type, values))
    if not any(issubclass(value_class, datetime) for value_class in classes):
        return classes
    return {ZonedTimestamp if isinstance(v, datetime) and v.tzinfo else type(v) for v in values}
