"""The interface for creating, inspecting and writing an output table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from typing import Any, ClassVar, Self

from orchestrator.databases.query import QuerySession
from orchestrator.databases.results import NUMBER_TYPES, Column, Row, ValueType
from orchestrator.databases.script import quote_identifier
from orchestrator.databases.value_loss import LossCheck, build_loss_check
from orchestrator.model.execution_errors import ProcessFailed

#: The text of a number. A leading zero or plus sign marks a code, such as a postal code.
NUMBER_PATTERN = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[+-][0-9]+)?"
#: By column name: a value, None for NULL, or a list of alternative values. Text must match in its
#: letter case, as the names of files and databases do, whatever the server's default collation.
Conditions = Mapping[str, object]


class CollatedValues(list[str]):
    """Alternative values in `Conditions`, which may match in any case if the collation allows."""


class RejectedRowError(ProcessFailed):
    """The database rejected the inserted row at the 0-based `row_index`."""

    def __init__(self, error: ProcessFailed, row_index: int) -> None:
        super().__init__(*error.failures)
        self.row_index = row_index


class DestinationTable(ABC):
    """An output table.

    Construct the instance before user SQL runs, because user SQL can change name resolution.
    """

    #: The widest SQL type for each value type, used if this dialect lacks the result's exact type.
    sql_types: ClassVar[Mapping[ValueType, str]]
    #: The SQL type for short text that can be indexed.
    name_type_sql: ClassVar[str]
    #: The quoted name.
    full_name: str
    #: The unquoted schema, if the dialect has schemas.
    schema: str | None = None
    #: An integer expression that distinguishes the rows of different inserts, if there is one.
    row_position_sql: ClassVar[str | None] = None
    #: The orchestrator created the table, and may alter it. The loader sets this.
    is_managed = False
    #: A new column gets the exact type of a source in the same dialect, and not the widest one.
    keeps_source_types = False

    def __init__(self, session: QuerySession, name: str) -> None:
        self.session = session
        self.name = name

    @property
    def name_key(self) -> str:
        """A name that is equal for every spelling of the table's name."""
        return self.full_name.lower()

    @abstractmethod
    def load_columns(self) -> list[Column]:
        """Return the writable columns, or an empty list if the table does not exist."""

    @abstractmethod
    def has_index(self, name_part: str) -> bool:
        """Return whether the table has an index whose name contains `name_part`."""

    @abstractmethod
    def has_constraint(self, name_prefix: str) -> bool: ...

    @abstractmethod
    def insert_rows(self, columns: Sequence[Column], batches: Iterable[Sequence[Row]]) -> None:
        """Insert the rows in `batches` into `columns`.

        Each of `columns` has the name of a table column and the type of the source values. An
        identity column keeps the given values, and its generator is advanced past them.
        """

    @abstractmethod
    def has_only_numbers(self, name: str) -> bool:
        """Return whether every value of the text column `name` is NULL or a number's text."""

    @abstractmethod
    def retype_column(self, column: Column) -> None:
        """Change the column `column.name`, which has only NULLs and numbers, to `column.type`."""

    def is_type_compatible(self, source: Column, destination: Column) -> bool:
        """Return whether values of `source` keep their comparison semantics in `destination`."""
        if source.type is None or destination.type in (None, source.type):
            return True
        return source.type in NUMBER_TYPES and destination.type in (
            ValueType.DECIMAL,
            ValueType.FLOAT,
        )

    def build_loss_check(self, source: Column, destination: Column) -> LossCheck | None:
        """Return a function that detects `source` values that `destination` would change.

        Return None if no value can change. `destination` must come from the latest call of
        `load_columns`.
        """
        return build_loss_check(source, destination)

    def build_new_column_check(self, source: Column) -> LossCheck | None:
        """Like `build_loss_check`, for the column that would be created for `source`."""
        return None

    def get_declared_type(self, column: Column) -> ValueType | None:
        """Return the type of the values that the declaration of the table's `column` calls for."""
        return column.type

    def truncate_name(self, name: str) -> str:
        """Return the name that a column gets if it is created as `name`."""
        return name

    def migrate_legacy_values(self, columns: Sequence[Column]) -> None:
        """Convert the values that earlier releases stored in `columns` to the current format.

        The current format is the one that `insert_rows` writes.
        """
        return

    def load_inserted_position_range(
        self, columns: Sequence[Column], row_count: int
    ) -> tuple[int, int] | None:
        """Return the (first, last) `row_position_sql` values of the last insert, or None.

        That insert wrote `row_count` rows to `columns`. None means that the range is unknown.
        """
        return None

    def widen_columns(
        self, columns: Sequence[Column], read_batches: Callable[[], Iterable[Sequence[Row]]]
    ) -> bool:
        """Alter each of `columns` that is too narrow for one of its values in `read_batches()`.

        `columns` are as for `insert_rows`. Call this before the transaction writes to the table.
        Return whether the table may have changed.
        """
        return False

    def use_database(self) -> None:
        """Switch the session back to the table's database, if a script has switched databases."""
        return

    def acquire_lock(self, scope: str = "") -> None:
        """Acquire the writer lock for the table, or for its rows in `scope`, until the commit."""
        self._acquire_named_lock(f"{self.name_key} {scope}".rstrip())

    def acquire_creation_lock(self) -> None:
        """Acquire the lock for creating objects that output tables share, until the commit."""
        self._acquire_named_lock("")

    def _acquire_named_lock(self, name: str) -> None:
        return

    def block_readers(self) -> None:
        """Make readers wait until the commit, if they could otherwise see part of a load."""
        return

    def set_lock_timeout(self, timeout_seconds: int) -> None:
        return

    def _create_schema(self) -> None:
        # IF NOT EXISTS would require the CREATE privilege, even if the schema exists.
        if self.schema and not self._has_schema():
            self.acquire_creation_lock()
            if not self._has_schema():
                self.session.run_query(f"CREATE SCHEMA {self.quote_name(self.schema)}")

    def _has_schema(self) -> bool:
        raise NotImplementedError("schema requires an override of _has_schema")

    def get_type_sql(self, column: Column) -> str:
        return self.sql_types[column.type or ValueType.TEXT]

    def get_key_type_sql(self, column: Column) -> str:
        """Return the SQL type for a new key column, which should allow an index."""
        return self.get_type_sql(column)

    def quote_name(self, name: str) -> str:
        return quote_identifier(name)

    def join_names(self, columns: Sequence[Column]) -> str:
        """Return the quoted names of `columns`, separated by commas."""
        return ", ".join(self.quote_name(column.name) for column in columns)

    def get_marker(self, number: int, column_name: str) -> str:
        """Return the SQL marker for a bound value that is compared with column `column_name`.

        `number` is the value's 1-based position among the statement's parameters.
        """
        return "?"

    def create_table(self, types: Mapping[str, str], constraint_name: str | None = None) -> None:
        """Create the table. `types` maps each column name to its SQL type.

        With `constraint_name`, the table gets a constraint that every row meets, as a marker.
        """
        self._create_schema()
        elements = [f"{self.quote_name(name)} {sql} NULL" for name, sql in types.items()]
        if constraint_name:
            elements.append(f"CONSTRAINT {constraint_name} CHECK (1 = 1)")
        self.session.run_query(f"CREATE TABLE {self.full_name} ({', '.join(elements)})")

    def can_index(self, column_names: Sequence[str]) -> bool:
        return True

    def create_index(self, name: str, column_names: Sequence[str]) -> None:
        self.session.run_query(
            f"CREATE INDEX {self.quote_name(name)} ON {self.full_name} "
            f"({', '.join(map(self.quote_name, column_names))})"
        )

    def open_sibling(self, name: str) -> Self:
        """Return the table `name` in the same schema. It need not exist."""
        prefix = f"{self.quote_name(self.schema)}." if self.schema else ""
        return type(self)(self.session, prefix + name)

    def create_staging_table(self, name: str, columns: Sequence[Column]) -> Self:
        """Create a temporary table with the types of `columns`, and with no constraints.

        The result supports inserts and queries, but cannot be inspected or altered.
        """
        stage = copy(self)
        stage.full_name = self._create_temporary_copy(f"sprockit_{name}", columns)
        return stage

    @abstractmethod
    def _create_temporary_copy(self, name: str, columns: Sequence[Column]) -> str:
        """Create an empty temporary table with the types of `columns`, and return its name."""

    def prepare_join(self, columns: Sequence[Column]) -> None:
        """Let the server plan a fast join on `columns` of this staging table."""
        return

    def insert_encoded(
        self, columns: Sequence[Column], data_format: str, chunks: Iterable[bytes]
    ) -> int:
        """Insert data in one of `Database.bulk_formats` into `columns`. Return the row count."""
        raise NotImplementedError("bulk_formats requires an override of insert_encoded")

    def insert_selected(
        self,
        columns: Sequence[Column],
        expressions: Sequence[str],
        constants: Sequence[object],
        from_sql: str,
        *values: object,
    ) -> int:
        """Insert a row for each row of the FROM clause `from_sql`, and return their count.

        `columns` get the values of `expressions`, followed by `constants`. `values` are for the
        markers in `from_sql`. An identity column is treated as in `insert_rows`.
        """
        markers = [
            self.get_marker(number, column.name)
            for number, column in enumerate(columns[len(expressions) :], 1)
        ]
        select_sql = f"SELECT {', '.join([*expressions, *markers])} FROM {from_sql}"
        return self._insert_query_rows(columns, select_sql, [*constants, *values])

    def _insert_query_rows(
        self, columns: Sequence[Column], select_sql: str, values: Sequence[object]
    ) -> int:
        return self.session.execute_dml(
            f"INSERT INTO {self.full_name} ({self.join_names(columns)}) {select_sql}", *values
        )

    @abstractmethod
    def get_assignment_sql(self, sql: str, source: Column, destination: Column) -> str | None:
        """Return the expression that stores the value `sql` as `insert_rows` would.

        `source` is a column of the same server. Return None if the server may convert the value
        differently.
        """

    @abstractmethod
    def get_exact_sql(self, sql: str, column: Column) -> str:
        """Return an expression for the value `sql` that equals only that of an identical value."""

    def may_merge_distinct_values(self, source: Column, destination: Column) -> bool:
        """Return whether values that differ in `source` may be equal in a managed `destination`."""
        return False

    @abstractmethod
    def get_difference_sql(self, left_list: str, right_list: str) -> str:
        """Return the condition that two lists of expressions differ. NULL equals NULL."""

    def get_update_sql(self, assignments_sql: str, other_table: str) -> str:
        """Return an UPDATE without WHERE, of this table as `t` from `other_table` as `s`."""
        return f"UPDATE {self.full_name} AS t SET {assignments_sql} FROM {other_table} s"

    def get_limit_sql(self, row_count: int, offset: int = 0) -> str:
        """Return the clause that limits the result of a query that has ORDER BY."""
        return f"LIMIT {row_count:d} OFFSET {offset:d}"

    def load_nth_greatest_value(self, name: str, rank: int, conditions: Conditions) -> object:
        """Return the value of column `name` at the 1-based `rank`, or None if there are too few."""
        condition_sql, values = self.build_condition_sql(conditions)
        name = self.quote_name(name)
        rows = self.session.run_query(
            f"SELECT {name} FROM {self.full_name} WHERE {name} IS NOT NULL AND {condition_sql} "
            f"ORDER BY {name} DESC {self.get_limit_sql(1, rank - 1)}",
            *values,
        )
        return rows[0][0] if rows else None

    def count_rows_by_text(self, name: str, conditions: Conditions) -> dict[Any, int]:
        """Return the row count for each exact value of the text column `name`."""
        condition_sql, values = self.build_condition_sql(conditions)
        column_sql = self.quote_name(name)
        rows = self.session.run_query(
            f"SELECT {column_sql}, COUNT(*) FROM {self.full_name} WHERE {condition_sql} "
            f"GROUP BY {column_sql}, {self.get_exact_sql(column_sql, Column(name))}",
            *values,
        )
        return {value: int(row_count) for value, row_count in rows}

    def add_column(self, name: str, type_sql: str) -> None:
        self.session.run_query(
            f"ALTER TABLE {self.full_name} ADD {self.quote_name(name)} {type_sql} NULL"
        )

    def has_row(self, condition_sql: str, *values: object) -> bool:
        exists_sql = f"EXISTS (SELECT 1 FROM {self.full_name} WHERE {condition_sql})"
        return bool(self.session.run_query(f"SELECT 1 WHERE {exists_sql}", *values))

    def has_matching_row(self, conditions: Conditions) -> bool:
        condition_sql, values = self.build_condition_sql(conditions)
        return self.has_row(condition_sql, *values)

    def update_rows(self, name: str, value: object, conditions: Conditions) -> None:
        """Set the column `name` to `value` in the rows that meet `conditions`."""
        condition_sql, values = self.build_condition_sql(conditions, marker_offset=1)
        assignment = f"{self.quote_name(name)} = {self.get_marker(1, name)}"
        self.session.run_query(
            f"UPDATE {self.full_name} SET {assignment} WHERE {condition_sql}", value, *values
        )

    def count_rows(
        self, conditions: Conditions, position_range: tuple[int, int] | None = None
    ) -> int:
        return int(
            self._execute_on_matching_rows("SELECT COUNT(*)", conditions, position_range)[0][0]
        )

    def delete_rows(
        self, conditions: Conditions, position_range: tuple[int, int] | None = None
    ) -> None:
        """Delete the rows that meet all `conditions` and are within `position_range`, if given.

        Empty `conditions` match every row.
        """
        self._execute_on_matching_rows("DELETE", conditions, position_range)

    def build_condition_sql(
        self, conditions: Conditions, alias: str = "", marker_offset: int = 0
    ) -> tuple[str, list[object]]:
        """Return the SQL for `conditions` on the table `alias`, and the values of its markers.

        `marker_offset` is the number of markers that precede the SQL in its statement.
        """
        predicates = ["1 = 1"]
        values: list[object] = []
        for name, expected in conditions.items():
            column_sql = f"{alias}.{self.quote_name(name)}".removeprefix(".")
            if expected is None:
                predicates.append(f"{column_sql} IS NULL")
                continue
            alternatives = expected if isinstance(expected, list) else [expected]
            operands = [column_sql]
            if not isinstance(expected, CollatedValues):
                operands += self._list_case_sensitive_operands(name, column_sql)
            for operand in operands:
                first = marker_offset + len(values) + 1
                markers = [self.get_marker(first + n, name) for n in range(len(alternatives))]
                predicates.append(f"{operand} IN ({', '.join(markers)})")
                values += alternatives
        return " AND ".join(predicates), values

    def _list_case_sensitive_operands(self, name: str, column_sql: str) -> list[str]:
        """Return an expression to compare besides `column_sql`, if that may ignore letter case."""
        return []

    def _execute_on_matching_rows(
        self, command: str, conditions: Conditions, position_range: tuple[int, int] | None
    ) -> list[Row]:
        condition_sql, values = self.build_condition_sql(conditions)
        if position_range and self.row_position_sql:
            first, last = position_range
            condition_sql += f" AND {self.row_position_sql} BETWEEN {first:d} AND {last:d}"
        return self.session.run_query(
            f"{command} FROM {self.full_name} WHERE {condition_sql}", *values
        )
