"""Writes rows to a PostgreSQL table."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import ClassVar, Protocol

from orchestrator.databases.postgresql.results import VALUE_TYPES, get_decimal_scale
from orchestrator.databases.postgresql.types import (
    BULK_FORMATS,
    get_assignment_sql,
    is_portable_type,
    widen_column,
)
from orchestrator.databases.query import QuerySession
from orchestrator.databases.results import Column, PreciseTime, Row, ValueType
from orchestrator.databases.script import quote_identifier
from orchestrator.databases.table import NUMBER_PATTERN, DestinationTable
from orchestrator.databases.value_loss import LossCheck
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.names import split_name

LOCK_SPACE = int.from_bytes(b"sprk")
_MAX_NAME_BYTES = 63
_MAX_TIME_SCALE = 6
_FLOAT4_OID = 700
# A domain counts as its base type.
_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod),
        coalesce(nullif(typbasetype, 0), atttypid)::int, greatest(atttypmod, typtypmod),
        pg_get_serial_sequence($1, attname) IS NOT NULL, atthasdef
    FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    ORDER BY attnum
"""
_SEQUENCE = """
    SELECT seqrelid::regclass::text, seqincrement > 0, seqmin, seqmax,
        has_sequence_privilege(seqrelid, 'SELECT') AND has_sequence_privilege(seqrelid, 'UPDATE')
            AND has_column_privilege($1, $2, 'SELECT'),
        CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE')
            AND has_column_privilege($1, $2, 'SELECT')
        THEN coalesce(pg_sequence_last_value(seqrelid), seqstart::numeric - sign(seqincrement))
        END
    FROM pg_sequence JOIN pg_attribute ON attrelid = to_regclass($1) AND attname = $2
    WHERE seqrelid = pg_get_serial_sequence($1, $2)::regclass
        AND atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)
"""
# A view or a foreign table has no xmin, and a login may lack the privilege to read it.
_TRANSACTION_ID = """
    SELECT pg_current_xact_id()::xid::text::bigint FROM pg_class
    WHERE oid = to_regclass($1) AND relkind IN ('r', 'p') AND has_table_privilege(oid, 'SELECT')
"""
_TABLE_SCHEMA = """
    SELECT coalesce(
        (SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE c.oid = to_regclass($1)),
        current_schema(), 'public')
"""
_INDEX = """
    SELECT 1 FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE indrelid = to_regclass($1) AND strpos(relname, $2) > 0
"""
_CONSTRAINT = "SELECT 1 FROM pg_constraint WHERE conrelid = to_regclass($1) AND conname ^@ $2"


class _CopySession(QuerySession, Protocol):
    def copy_rows(self, sql: str, batches: Iterable[Sequence[Row]]) -> None: ...

    def copy_chunks(self, sql: str, chunks: Iterable[bytes]) -> int: ...


class PostgresqlTable(DestinationTable):
    sql_types: ClassVar = {value_type: value_type.value for value_type in ValueType} | {
        ValueType.INTEGER: "bigint",
        ValueType.BINARY: "bytea",
    }
    name_type_sql = "text"
    row_position_sql = "xmin::text::bigint"
    session: _CopySession

    def __init__(self, session: _CopySession, name: str) -> None:
        """Resolve `name`. Unquoted parts fold to lower case, unless the table exists as written."""
        super().__init__(session, name)
        written_parts = split_name(name)
        table_oid = session.run_query("SELECT to_regclass($1)", quote_identifier(*written_parts))[
            0
        ][0]
        parts = [
            part if table_oid or f'"{part}"' in name else part.lower() for part in written_parts
        ]
        if len(parts) == 1:
            parts.insert(0, session.run_query(_TABLE_SCHEMA, self.quote_name(parts[0]))[0][0])
        self.schema = parts[0]
        self.full_name = quote_identifier(*parts)

    @property
    def name_key(self) -> str:
        return self.full_name

    def load_columns(self) -> list[Column]:
        return [_build_column(*row) for row in self.session.run_query(_COLUMNS, self.full_name)]

    def truncate_name(self, name: str) -> str:
        return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")

    def build_loss_check(self, source: Column, destination: Column) -> LossCheck | None:
        if source.postgresql_type and source.postgresql_type == destination.postgresql_type:
            return None
        if destination.native_type == "money":
            destination = destination._replace(type=ValueType.DECIMAL, scale=2)
        return super().build_loss_check(source, destination)

    def has_only_numbers(self, name: str) -> bool:
        pattern = NUMBER_PATTERN.replace("\\.", "[.]")
        return not self.has_row(f"{self.quote_name(name)} !~ '^{pattern}$'")

    def retype_column(self, column: Column) -> None:
        name, type_sql = self.quote_name(column.name), self.get_type_sql(column)
        self.session.run_query(
            f"ALTER TABLE {self.full_name} ALTER {name} TYPE {type_sql} "
            f"USING {name}::text::{type_sql}"
        )

    def load_inserted_position_range(
        self, columns: Sequence[Column], row_count: int
    ) -> tuple[int, int] | None:
        rows = self.session.run_query(_TRANSACTION_ID, self.full_name)
        return (rows[0][0], rows[0][0]) if rows else None

    def has_index(self, name_part: str) -> bool:
        return bool(self.session.run_query(_INDEX, self.full_name, name_part))

    def has_constraint(self, name_prefix: str) -> bool:
        return bool(self.session.run_query(_CONSTRAINT, self.full_name, name_prefix))

    def _acquire_named_lock(self, name: str) -> None:
        key = zlib.crc32(name.encode()) >> 1
        # An advisory lock does not refresh the session's catalog cache, which could then lack a
        # table that the previous holder created. Opening a relation does, even a nonexistent one.
        lock_sql = f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, {key})"
        self.session.run_query(f"{lock_sql}; SELECT pg_relation_size(0)")

    def set_lock_timeout(self, timeout_seconds: int) -> None:
        self.session.run_query(f"SET lock_timeout = {timeout_seconds * 1000}")

    def _has_schema(self) -> bool:
        # Unlike to_regnamespace, a query sees a schema that was created during the lock wait.
        return bool(
            self.session.run_query("SELECT FROM pg_namespace WHERE nspname = $1", self.schema)
        )

    def get_type_sql(self, column: Column) -> str:
        if self.keeps_source_types and column.postgresql_type and is_portable_type(column):
            format_sql = "SELECT format_type($1::oid, $2::int)"
            return str(self.session.run_query(format_sql, *column.postgresql_type)[0][0])
        return column.native_type or super().get_type_sql(column)

    def widen_columns(
        self, columns: Sequence[Column], read_batches: Callable[[], Iterable[Sequence[Row]]]
    ) -> bool:
        if not (self.keeps_source_types and self._list_wider_columns(columns)):
            return False
        self.acquire_lock()
        for column in self._list_wider_columns(columns):
            self.retype_column(column)
        return True

    def _list_wider_columns(self, columns: Sequence[Column]) -> list[Column]:
        """Return the table's columns that are narrower than `columns`, with their new types."""
        table_columns = {column.name: column for column in self.load_columns()}
        return list(filter(None, (widen_column(table_columns[c.name], c) for c in columns)))

    def can_index(self, column_names: Sequence[str]) -> bool:
        types = {column.name: column.type for column in self.load_columns()}
        return all(types[name] for name in column_names)

    def _create_temporary_copy(self, name: str, columns: Sequence[Column]) -> str:
        self.session.run_query(
            f"CREATE TEMP TABLE {name} ON COMMIT DROP AS "
            f"SELECT {self.join_names(columns)} FROM {self.full_name} WITH NO DATA"
        )
        return f"pg_temp.{name}"

    def prepare_join(self, columns: Sequence[Column]) -> None:
        # A small sample is enough to choose a join, and takes a tenth of the time.
        analyze_sql = f"ANALYZE {self.full_name} ({self.join_names(columns)})"
        self.session.run_query(f"SET LOCAL default_statistics_target = 5; {analyze_sql}")

    def get_assignment_sql(self, sql: str, source: Column, destination: Column) -> str | None:
        return get_assignment_sql(sql, source, destination)

    def get_exact_sql(self, sql: str, column: Column) -> str:
        # Some types have no equality operator, and that of `numeric` ignores the scale.
        is_inexact = column.is_text or column.type is ValueType.DECIMAL
        return f'{sql}::text COLLATE "C"' if is_inexact else sql

    def get_difference_sql(self, left_list: str, right_list: str) -> str:
        return f"({left_list}) IS DISTINCT FROM ({right_list})"

    def get_marker(self, number: int, column_name: str) -> str:
        return f"${number}"

    def insert_rows(self, columns: Sequence[Column], batches: Iterable[Sequence[Row]]) -> None:
        if any(column.has_seventh_digit for column in columns):
            batches = map(_truncate_times, batches)
        self.session.copy_rows(self._get_copy_sql(columns), batches)
        self._advance_sequences(columns)

    def insert_encoded(
        self, columns: Sequence[Column], data_format: str, chunks: Iterable[bytes]
    ) -> int:
        sql = f"{self._get_copy_sql(columns)} (FORMAT {BULK_FORMATS[data_format]})"
        row_count = self.session.copy_chunks(sql, chunks)
        self._advance_sequences(columns)
        return row_count

    def _insert_query_rows(
        self, columns: Sequence[Column], select_sql: str, values: Sequence[object]
    ) -> int:
        select_sql = f"OVERRIDING SYSTEM VALUE {select_sql}"
        row_count = super()._insert_query_rows(columns, select_sql, values)
        self._advance_sequences(columns)
        return row_count

    def _get_copy_sql(self, columns: Sequence[Column]) -> str:
        # COPY keeps the given values even in a column that is GENERATED ALWAYS AS IDENTITY.
        return f"COPY {self.full_name} ({self.join_names(columns)}) FROM STDIN"

    def _advance_sequences(self, columns: Sequence[Column]) -> None:
        for column in columns:
            if column.is_identity:
                self._advance_sequence(column.name)

    def _advance_sequence(self, column_name: str) -> None:
        """Advance the sequence of `column_name` past the stored keys, never moving it backwards."""
        rows = self.session.run_query(_SEQUENCE, self.full_name, column_name)
        if not rows:
            return
        ((sequence, is_ascending, minimum, maximum, is_permitted, last_value),) = rows
        aggregate, operator = ("max", ">=") if is_ascending else ("min", "<=")
        key = self.quote_name(column_name)
        if not is_permitted:
            is_ahead = f"{key} BETWEEN {minimum} AND {maximum} AND {key} {operator[0]} {last_value}"
            if last_value is None or self.has_row(is_ahead):
                raise ProcessFailed(
                    f"Sequence {sequence} cannot be advanced past the result's keys, so it could "
                    "generate them again. Grant SELECT and UPDATE on the sequence and SELECT on "
                    f"column '{column_name}', or omit the column from the result."
                )
            return
        # Otherwise a target with lower keys could set the sequence after one with higher keys.
        self.acquire_lock()
        self.session.run_query(
            f"SELECT setval(s.tableoid, last_key) FROM {sequence} s, "
            f"(SELECT {aggregate}({key}) AS last_key FROM {self.full_name} "
            f"WHERE {key} BETWEEN {minimum} AND {maximum}) k WHERE last_key {operator} last_value"
        )


def _build_column(
    name: str, type_sql: str, oid: int, modifier: int, has_sequence: bool, has_default: bool
) -> Column:
    value_type, scale = VALUE_TYPES.get(oid), None
    if value_type is ValueType.DECIMAL:
        scale = get_decimal_scale(modifier)
    elif value_type in (ValueType.TIME, ValueType.TIMESTAMP, ValueType.ZONED):
        scale = modifier if 0 <= modifier < _MAX_TIME_SCALE else None
    return Column(
        name,
        value_type,
        scale,
        type_sql,
        postgresql_type=(oid, modifier),
        is_identity=has_sequence,
        has_default=has_default,
        is_single_precision=oid == _FLOAT4_OID,
    )


def _truncate_times(rows: Sequence[Row]) -> list[Row]:
    """Return `rows` with each `PreciseTime` truncated to microseconds.

    Rounding could move a value to the next day.
    """
    return [
        [v.truncate_to_microseconds() if isinstance(v, PreciseTime) else v for v in row]
        for row in rows
    ]
