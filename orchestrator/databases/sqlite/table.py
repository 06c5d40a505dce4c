"""Writes rows to a SQLite table. A transaction locks the whole file, so no table lock is needed."""

import re
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import partial
from operator import length_hint
from typing import Any, ClassVar, Protocol

from orchestrator.databases.query import QuerySession
from orchestrator.databases.results import Column, Row, ValueType
from orchestrator.databases.sqlite.result_columns import get_candidate_types
from orchestrator.databases.sqlite.timestamps import normalize_timestamp
from orchestrator.databases.table import NUMBER_PATTERN, DestinationTable, RejectedRowError
from orchestrator.databases.value_loss import LossCheck, is_exact_double, parse_number
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.log_values import format_log_value
from orchestrator.model.names import split_name

_NATIVE_TYPES = (int, float, str, bytes, bytearray, type(None))
_TIMESTAMP_TYPES = (ValueType.TIMESTAMP, ValueType.ZONED)
_INFINITIES = ("infinity", "-infinity")
#: Patterns of common values that are stored without loss, so a large copy skips their exact checks.
_SHORT_DECIMAL = re.compile(r"-?[\d.]{1,15}")
_COMMON_TIMESTAMP = re.compile(r"[12]\d{3}-[-+:.\d T]+")
_LEADING_ZERO = re.compile(r"\s*[+-]?0\d")
#: SQLite's rules for a column's affinity, in order. INTEGER affinity also keeps fractions.
_AFFINITIES = {
    "INT": ValueType.DECIMAL,
    "CHAR|CLOB|TEXT": ValueType.TEXT,
    "BLOB|^(ANY)?$": None,
    "REAL|FLOA|DOUB": ValueType.FLOAT,
    "": ValueType.DECIMAL,
}
_AFFINITY_TYPES = {
    ValueType.DECIMAL: "NUMERIC",
    ValueType.TEXT: "TEXT",
    ValueType.FLOAT: "REAL",
    None: "",
}
_COLUMNS = "SELECT name, upper(type), dflt_value IS NOT NULL FROM pragma_table_info(?)"


class _BulkSession(QuerySession, Protocol):
    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def create_function(self, name: str, function: Callable[[Any], Any]) -> None: ...


class SqliteTable(DestinationTable):
    sql_types: ClassVar = dict.fromkeys(ValueType, "TEXT") | {
        ValueType.BOOLEAN: "INTEGER",
        ValueType.INTEGER: "INTEGER",
        ValueType.DECIMAL: "NUMERIC",
        ValueType.FLOAT: "REAL",
        ValueType.BINARY: "BLOB",
    }
    name_type_sql = "TEXT"
    row_position_sql = "_rowid_"
    session: _BulkSession

    def __init__(self, session: _BulkSession, name: str) -> None:
        super().__init__(session, name)
        *schema, self._table = split_name(name)
        if schema and schema[0].lower() != "main":
            raise ProcessFailed(f"SQLite has no schemas. Name the output table '{self._table}'.")
        self.full_name = self.quote_name(self._table)

    def load_columns(self) -> list[Column]:
        return [
            Column(
                name,
                get_affinity(declared_type),
                native_type=declared_type,
                has_default=has_default,
            )
            for name, declared_type, has_default in self.session.run_query(_COLUMNS, self._table)
        ]

    def build_new_column_check(self, source: Column) -> LossCheck | None:
        affinity = get_affinity(self.get_type_sql(source))
        return self.build_loss_check(source, Column(source.name, affinity))

    def get_declared_type(self, column: Column) -> ValueType | None:
        return next(iter(get_candidate_types(column.native_type or "")), None)

    def has_index(self, name_part: str) -> bool:
        query = "SELECT 1 FROM pragma_index_list(?) WHERE instr(name, ?)"
        return bool(self.session.run_query(query, self._table, name_part))

    def has_constraint(self, name_prefix: str) -> bool:
        query = "SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE AND instr(sql, ?)"
        return bool(self.session.run_query(query, self._table, f"CONSTRAINT {name_prefix}"))

    def _create_temporary_copy(self, name: str, columns: Sequence[Column]) -> str:
        definitions = (
            f"{self.quote_name(column.name)} {_AFFINITY_TYPES[column.type]} "
            f"COLLATE {self._find_collation(column)}"
            for column in columns
        )
        self.session.run_query(f"CREATE TEMP TABLE {name} ({', '.join(definitions)})")
        return f"temp.{name}"

    def prepare_join(self, columns: Sequence[Column]) -> None:
        name = self.full_name.removeprefix("temp.")
        self.session.run_query(
            f"CREATE INDEX temp.{name}_key ON {name} ({self.join_names(columns)})"
        )

    def _find_collation(self, column: Column) -> str:
        # No pragma reports it, but a compound query takes the collation of its first member.
        return str(
            self.session.run_query(
                "SELECT CASE x WHEN 'A' THEN 'NOCASE' WHEN 'a ' THEN 'RTRIM' ELSE 'BINARY' END "
                f"FROM (SELECT {self.quote_name(column.name)} AS x FROM {self.full_name} WHERE 0 "
                "UNION ALL SELECT 'a' LIMIT 1)"
            )[0][0]
        )

    def get_assignment_sql(self, sql: str, source: Column, destination: Column) -> str:
        return sql

    def get_exact_sql(self, sql: str, column: Column) -> str:
        return f"{sql} COLLATE BINARY"

    def get_difference_sql(self, left_list: str, right_list: str) -> str:
        return f"({left_list}) IS NOT ({right_list})"

    def get_type_sql(self, column: Column) -> str:
        """Return the SQL type for `column`.

        An untyped column from SQLite gets an empty string, so that its values are stored unchanged.
        """
        is_untyped = _is_from_sqlite(column) and not column.declared_types
        return "" if is_untyped else super().get_type_sql(column)

    def is_type_compatible(self, source: Column, destination: Column) -> bool:
        if _is_from_sqlite(source) or destination.type is None or source.type is None:
            return True
        return get_affinity(self.sql_types[source.type]) is destination.type

    def build_loss_check(self, source: Column, destination: Column) -> LossCheck | None:
        if _is_from_sqlite(source) and destination.type in (None, ValueType.TEXT):
            return None
        if _is_from_sqlite(source) and source.type is destination.type is ValueType.DECIMAL:
            return None
        if source.type in _TIMESTAMP_TYPES:
            return _find_timestamp_loss
        if destination.type is ValueType.TEXT:
            return None
        if source.type is ValueType.TEXT:
            return partial(_find_text_loss, source, destination) if destination.type else None
        if source.type in (ValueType.DECIMAL, ValueType.FLOAT) or (
            source.type is ValueType.INTEGER and destination.type is ValueType.FLOAT
        ):
            return partial(_find_number_loss, source, destination)
        return None

    def has_only_numbers(self, name: str) -> bool:
        self.session.create_function("sprockit_is_number", _is_number)
        return not self.has_row(f"NOT sprockit_is_number({self.quote_name(name)})")

    def retype_column(self, column: Column) -> None:
        """Change the type of `column` by copying its values to a new column that replaces it.

        SQLite cannot alter a column's type. The replacement becomes the table's last column.
        """
        name, alter = self.quote_name(column.name), f"ALTER TABLE {self.full_name}"
        self.session.create_function("sprockit_number", _convert_decimal)
        self.session.create_function("sprockit_is_rounded", _would_lose_precision)
        if self.has_row(f"sprockit_is_rounded({name})"):
            raise ProcessFailed(
                "A stored decimal has more digits than a SQLite number keeps. Cast the result to "
                f"text, or round the stored values: UPDATE {self.full_name} "
                f"SET {name} = printf('%.15g', {name}) WHERE {name} IS NOT NULL."
            )
        self.add_column("sprockit_retyped", self.get_type_sql(column))
        self.session.run_query(
            f"UPDATE {self.full_name} SET sprockit_retyped = sprockit_number({name})"
        )
        self.session.run_query(f"{alter} DROP COLUMN {name}")
        self.session.run_query(f"{alter} RENAME COLUMN sprockit_retyped TO {name}")

    def migrate_legacy_values(self, columns: Sequence[Column]) -> None:
        self.session.create_function("sprockit_timestamp", partial(_convert_timestamp, " "))
        for column in columns:
            if column.type in _TIMESTAMP_TYPES and not _is_from_sqlite(column):
                name = self.quote_name(column.name)
                self.session.run_query(
                    f"UPDATE {self.full_name} SET {name} = sprockit_timestamp({name})"
                )

    def insert_rows(self, columns: Sequence[Column], batches: Iterable[Sequence[Row]]) -> None:
        names = self.join_names(columns)
        sql = f"INSERT INTO {self.full_name} ({names}) VALUES ({', '.join('?' * len(columns))})"
        affinities = {column.name: column.type for column in self.load_columns()}
        converters = [self._get_converter(column, affinities[column.name]) for column in columns]
        row_count = 0
        for rows in filter(None, batches):
            value_lists = map(_convert_column, converters, zip(*rows, strict=True), strict=True)
            remaining_rows = iter(list(zip(*value_lists, strict=True)))
            row_count += len(rows)
            try:
                self.session.execute_many(sql, remaining_rows)
            except ProcessFailed as error:
                raise RejectedRowError(error, row_count - length_hint(remaining_rows) - 1) from None

    def load_inserted_position_range(
        self, columns: Sequence[Column], row_count: int
    ) -> tuple[int, int] | None:
        query = "SELECT name FROM pragma_table_info(?) WHERE pk AND upper(type) = 'INTEGER'"
        key_names = {name for (name,) in self.session.run_query(query, self._table)}
        if not key_names.isdisjoint(column.name for column in columns):
            # The result supplied the row ids.
            return None
        try:
            ((last_id,),) = self.session.run_query(f"SELECT max(_rowid_) FROM {self.full_name}")
        except ProcessFailed:
            # The table is a view, or is declared WITHOUT ROWID.
            return None
        return None if last_id is None else (last_id - row_count + 1, last_id)

    def _get_converter(self, column: Column, affinity: ValueType | None) -> Callable[[Any], object]:
        if _is_from_sqlite(column):
            return _convert_value
        if column.type in _TIMESTAMP_TYPES:
            # A user's table keeps the source's separator, which its older rows have.
            return partial(_convert_timestamp, " " if self.is_managed else None)
        if column.type is ValueType.TEXT:
            return format_log_value
        is_number = column.type is ValueType.DECIMAL and affinity is not ValueType.TEXT
        return _convert_decimal if is_number else _convert_value


def _is_from_sqlite(column: Column) -> bool:
    return column.native_type == ""


def get_affinity(declared_type: str) -> ValueType | None:
    """Return the affinity of a column of `declared_type`, or None if it converts no value."""
    return next(t for pattern, t in _AFFINITIES.items() if re.search(pattern, declared_type))


def _convert_column(convert: Callable[[Any], object], values: Sequence[Any]) -> Iterable[object]:
    """Return `values` converted by `convert`, which is not called if it would change none."""
    unchanged_classes = _UNCHANGED_CLASSES.get(convert, ())
    is_unchanged = set(map(type, values)).issubset(unchanged_classes)
    return values if is_unchanged else map(convert, values)


def _convert_value(value: object) -> object:
    return value if isinstance(value, _NATIVE_TYPES) else format_log_value(value)


def _convert_timestamp(separator: str | None, value: object) -> str | None:
    text = value if isinstance(value, str) else format_log_value(value)
    return text and (normalize_timestamp(text, separator) or text)


def _convert_decimal(value: Any) -> int | float | None:
    if value is None:
        return None
    if isinstance(value, str) and _SHORT_DECIMAL.fullmatch(value):
        approximation = float(value)
        return int(approximation) if approximation.is_integer() else approximation
    number = Decimal(str(value))
    return int(number) if _is_64_bit_integer(number) else float(number)


def _is_64_bit_integer(number: Decimal) -> bool:
    return number == number.to_integral_value() and -(2**63) <= number < 2**63


def _is_number(value: object) -> bool:
    return value is None or bool(re.fullmatch(NUMBER_PATTERN, str(value)))


def _would_lose_precision(value: object) -> bool:
    number = parse_number(value)
    return number is not None and not (_is_64_bit_integer(number) or is_exact_double(number))


def _find_number_loss(source: Column, destination: Column, value: object) -> str | None:
    if value != value or value == "NaN":
        return "turn NaN into NULL"
    if isinstance(value, float) or _SHORT_DECIMAL.fullmatch(str(value)):
        return None
    number = Decimal(str(value))
    if destination.type is not ValueType.FLOAT and _is_64_bit_integer(number):
        return None
    is_exact = is_exact_double(number, is_computed=source.is_computed_decimal)
    return None if is_exact else f"round {value} to a 64-bit float"


def _find_text_loss(source: Column, destination: Column, value: object) -> str | None:
    """Describe how a column with numeric affinity would change the text `value`.

    Return None if `value` would be stored without loss.
    """
    number = parse_number(value)
    if number is None or not number.is_finite():
        return None
    if _LEADING_ZERO.match(str(value)):
        return "drop the leading zeros of text"
    return _find_number_loss(source, destination, value)


def _find_timestamp_loss(value: object) -> str | None:
    text = str(value)
    if _COMMON_TIMESTAMP.fullmatch(text):
        return None
    # The two infinities, and a date without a time, sort correctly as they are.
    if text in _INFINITIES or len(text) == len("2000-01-01") or normalize_timestamp(text):
        return None
    return f"misorder {text}, which is outside the years 1 to 9999"


_UNCHANGED_CLASSES: dict[object, tuple[type, ...]] = {
    _convert_value: (*_NATIVE_TYPES, bool),
    format_log_value: (str, type(None)),
}
