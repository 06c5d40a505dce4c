"""Writes rows to a SQL Server table."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import ClassVar, NamedTuple, Protocol

from orchestrator.databases.query import QuerySession
from orchestrator.databases.results import NUMBER_TYPES, Column, Row, ValueType
from orchestrator.databases.session import SessionListener
from orchestrator.databases.sqlserver import value_checks
from orchestrator.databases.sqlserver.bulk_copy import BulkCopier
from orchestrator.databases.sqlserver.column_types import (
    SqlType,
    build_fit_test,
    build_type,
    get_source_type,
    list_wider_types,
)
from orchestrator.databases.sqlserver.inserts import RowInserter, get_text_marker
from orchestrator.databases.sqlserver.syntax import quote_name
from orchestrator.databases.table import DestinationTable
from orchestrator.databases.value_loss import LossCheck
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.names import split_name

#: Three such columns fit in one index.
_KEY_TYPE_REPLACEMENTS = {"nvarchar(max)": "nvarchar(255)", "varbinary(max)": "varbinary(255)"}
_DEFAULT_SCALE = 18
#: UTF-8 and supplementary collations reject these types.
_LEGACY_TYPE_REPLACEMENTS = {"text": "varchar(max)", "ntext": "nvarchar(max)"}
_FIXED_STRING = re.compile(r"(n?)(char|binary)\((\d+)\)")
_MAX_ROW_BYTES = 8060
_MAX_KEY_BYTES = 1700
#: The maximum in-row size of a column of any other type.
_MAX_SCALAR_BYTES = 26
_COLUMNS = """
    SELECT name, COALESCE(TYPE_NAME(system_type_id), TYPE_NAME(user_type_id)),
        max_length, precision, scale, is_identity, is_nullable,
        CAST(COLLATIONPROPERTY(collation_name, 'CodePage') AS INT), collation_name,
        default_object_id
    FROM sys.columns WHERE object_id = OBJECT_ID(?) AND is_computed = 0 ORDER BY column_id
"""
_LOCK = """
    DECLARE @result INT;
    EXEC @result = sp_getapplock @Resource = ?, @LockMode = 'Exclusive', @LockTimeout = -1;
    IF @result < 0 THROW 50000, 'The output table could not be locked.', 1;
"""
_NOT_FOUND_OR_DENIED = 1088
_INDEX_COLUMNS = """
    SELECT i.name, c.name FROM sys.indexes i
    JOIN sys.index_columns k ON k.object_id = i.object_id AND k.index_id = i.index_id
    JOIN sys.columns c ON c.object_id = k.object_id AND c.column_id = k.column_id
    WHERE i.object_id = OBJECT_ID(?) AND k.key_ordinal > 0 ORDER BY k.key_ordinal
"""
#: This excludes the names that Babelfish lists, which end in a hash. It alters indexed columns.
_MANAGED_INDEX = re.compile(r"ix_sprockit_[0-9a-f]{12}_[0-9a-f]{8}")


class _BulkCopySession(QuerySession, Protocol):
    listener: SessionListener

    def create_bulk_copier(self) -> BulkCopier: ...


class _ColumnDefinition(NamedTuple):
    sql_type: SqlType
    is_identity: bool
    is_nullable: bool
    code_page: int | None
    collation: str | None
    #: 0 if it has no default.
    default_id: int | None


class SqlServerTable(DestinationTable):
    sql_types: ClassVar = {
        ValueType.BOOLEAN: "bit",
        ValueType.INTEGER: "bigint",
        ValueType.DECIMAL: "decimal",
        ValueType.FLOAT: "float",
        ValueType.TEXT: "nvarchar(max)",
        ValueType.BINARY: "varbinary(max)",
        ValueType.DATE: "date",
        ValueType.TIME: "time(7)",
        ValueType.TIMESTAMP: "datetime2(7)",
        ValueType.ZONED: "datetimeoffset(7)",
        ValueType.UUID: "uniqueidentifier",
    }
    name_type_sql = "nvarchar(400)"
    session: _BulkCopySession

    def __init__(self, session: _BulkCopySession, name: str) -> None:
        super().__init__(session, name)
        self._database, default_schema = session.run_query("SELECT DB_NAME(), SCHEMA_NAME()")[0]
        *_, schema, table = default_schema, *split_name(name)
        self.schema, self.full_name = schema, quote_name(schema, table)
        #: By column name, as of the last call of `load_columns`.
        self._definitions: dict[str, _ColumnDefinition] = {}

    def load_columns(self) -> list[Column]:
        self._definitions = self._load_definitions()
        return [
            Column(
                name,
                sql_type.value_type,
                sql_type.scale if sql_type.value_type is ValueType.DECIMAL else None,
                str(sql_type),
                is_identity=is_identity,
                has_default=bool(default_id),
                is_single_precision=sql_type.name == "real",
            )
            for name, (sql_type, is_identity, *_, default_id) in self._definitions.items()
        ]

    def _load_definitions(self) -> dict[str, _ColumnDefinition]:
        definitions = {}
        for row in self.session.run_query(_COLUMNS, self.full_name):
            name, type_name, byte_count, precision, scale, is_identity, *other_fields = row
            if type_name in ("timestamp", "rowversion"):
                continue
            length = byte_count // 2 if type_name in ("nchar", "nvarchar") else byte_count
            sql_type = build_type(type_name, length, precision, scale)
            definitions[name] = _ColumnDefinition(sql_type, bool(is_identity), *other_fields)
        return definitions

    def has_index(self, name_part: str) -> bool:
        query = "SELECT name FROM sys.indexes WHERE object_id = OBJECT_ID(?)"
        return any(
            name_part in (row[0] or "") for row in self.session.run_query(query, self.full_name)
        )

    def use_database(self) -> None:
        # Azure SQL rejects USE, so a script there cannot have changed the database.
        if self.session.run_query("SELECT DB_NAME()")[0][0] != self._database:
            self.session.run_query(f"USE {quote_name(self._database)}")

    def has_constraint(self, name_prefix: str) -> bool:
        query = "SELECT name FROM sys.check_constraints WHERE parent_object_id = OBJECT_ID(?)"
        return any(
            row[0].startswith(name_prefix) for row in self.session.run_query(query, self.full_name)
        )

    def _acquire_named_lock(self, name: str) -> None:
        self.session.run_query(_LOCK, f"sprockit {name or 'create'}"[:255])

    def block_readers(self) -> None:
        # Under locking READ COMMITTED, a scan can pass some pages before a load changes them, and
        # reach the others after its commit. A memory-optimized table has row versions instead, and
        # a statement with these hints does not compile for it.
        self.acquire_lock()
        self.session.run_query(
            "IF HAS_PERMS_BY_NAME(?, 'OBJECT', 'SELECT') = 1 "
            "AND COALESCE(OBJECTPROPERTY(OBJECT_ID(?), 'TableIsMemoryOptimized'), 0) = 0 "
            "EXEC sp_executesql ?",
            self.full_name,
            self.full_name,
            f"SELECT TOP 1 1 FROM {self.full_name} WITH (TABLOCKX, HOLDLOCK)",
        )

    def set_lock_timeout(self, timeout_seconds: int) -> None:
        self.session.run_query(f"SET LOCK_TIMEOUT {timeout_seconds * 1000}")

    def _has_schema(self) -> bool:
        return self.session.run_query("SELECT SCHEMA_ID(?)", self.schema)[0][0] is not None

    def can_index(self, column_names: Sequence[str]) -> bool:
        types = [self._definitions[name].sql_type for name in column_names]
        sizes = [
            2 * (sql_type.size or _MAX_KEY_BYTES)
            if sql_type.value_type in (ValueType.TEXT, ValueType.BINARY)
            else _MAX_SCALAR_BYTES
            for sql_type in types
        ]
        return sum(sizes) <= _MAX_KEY_BYTES

    def _create_temporary_copy(self, name: str, columns: Sequence[Column]) -> str:
        # With UNION, the new table does not inherit an identity column.
        select_sql = f"SELECT TOP 0 {self.join_names(columns)}"
        self.session.run_query(
            f"{select_sql} INTO #{name} FROM {self.full_name} "
            f"UNION ALL {select_sql} FROM {self.full_name}"
        )
        return f"#{name}"

    def _insert_query_rows(
        self, columns: Sequence[Column], select_sql: str, values: Sequence[object]
    ) -> int:
        with self._allow_identity_values(columns):
            return super()._insert_query_rows(columns, select_sql, values)

    def get_assignment_sql(self, sql: str, source: Column, destination: Column) -> str | None:
        table_type = self._definitions[destination.name].sql_type
        if source.type in (ValueType.INTEGER, ValueType.DECIMAL):
            return sql if table_type.value_type in NUMBER_TYPES else None
        # The server would convert a datetime's .997 to .9966667, and format XML in its own way.
        names = {source.sqlserver_type.name, table_type.name}
        is_special = len(names) > 1 and not names.isdisjoint(("datetime", "xml"))
        return sql if source.type is table_type.value_type and not is_special else None

    def get_exact_sql(self, sql: str, column: Column) -> str:
        # Collations ignore case and trailing spaces, and some types cannot be compared at all.
        # A comparison of binary values ignores trailing zero bytes.
        if column.is_text:
            return f"CAST({sql} AS NVARCHAR(MAX)) COLLATE Latin1_General_BIN2 + N'.'"
        if column.type is ValueType.ZONED:
            return f"CAST({sql} AS NVARCHAR({value_checks.MAX_TIMESTAMP_LENGTH}))"
        if column.type is ValueType.BINARY:
            return f"HASHBYTES('SHA2_256', CAST({sql} AS VARBINARY(MAX)))"
        return sql

    def _list_case_sensitive_operands(self, name: str, column_sql: str) -> list[str]:
        # Unlike `get_exact_sql`, this ignores the padding of a `char` column.
        is_text = self._definitions[name].sql_type.value_type is ValueType.TEXT
        return [f"CAST({column_sql} AS NVARCHAR(MAX)) COLLATE Latin1_General_BIN2"] * is_text

    def may_merge_distinct_values(self, source: Column, destination: Column) -> bool:
        is_string = destination.is_text or destination.type is ValueType.BINARY
        return self.is_managed and is_string and not source.sqlserver_type

    def get_difference_sql(self, left_list: str, right_list: str) -> str:
        return f"EXISTS (SELECT {left_list} EXCEPT SELECT {right_list})"

    def get_update_sql(self, assignments_sql: str, other_table: str) -> str:
        return f"UPDATE t SET {assignments_sql} FROM {self.full_name} t, {other_table} s"

    def get_limit_sql(self, row_count: int, offset: int = 0) -> str:
        return f"OFFSET {offset:d} ROWS FETCH FIRST {row_count:d} ROWS ONLY"

    def get_type_sql(self, column: Column) -> str:
        if sql_type := self._get_source_type(column):
            source_type = str(sql_type)
            return _LEGACY_TYPE_REPLACEMENTS.get(source_type, source_type)
        if column.type is ValueType.DECIMAL:
            return (
                f"decimal(38, {min(38, _DEFAULT_SCALE if column.scale is None else column.scale)})"
            )
        return super().get_type_sql(column)

    def get_key_type_sql(self, column: Column) -> str:
        type_sql = self.get_type_sql(column)
        return _KEY_TYPE_REPLACEMENTS.get(type_sql, type_sql)

    def _get_source_type(self, column: Column) -> SqlType | None:
        """Return the type of the result's `column`, if a managed table should follow it."""
        return get_source_type(column) if self.keeps_source_types else column.sqlserver_type

    def create_table(self, types: Mapping[str, str], constraint_name: str | None = None) -> None:
        """Create the table with the column types `types`.

        If the fixed-length string columns exceed the maximum row size, variable-length types
        are used instead.
        """
        fixed_strings = {
            name: match for name, sql in types.items() if (match := _FIXED_STRING.fullmatch(sql))
        }
        byte_count = sum(int(match[3]) * (2 if match[1] else 1) for match in fixed_strings.values())
        if byte_count + _MAX_SCALAR_BYTES * len(types) > _MAX_ROW_BYTES:
            types = {**types, **{n: m.expand(r"\1var\2(\3)") for n, m in fixed_strings.items()}}
        super().create_table(types, constraint_name)

    def quote_name(self, name: str) -> str:
        return quote_name(name)

    def has_only_numbers(self, name: str) -> bool:
        name = quote_name(name)
        return not self.has_row(
            f"{name} IS NOT NULL AND (TRY_CAST({name} AS FLOAT) IS NULL OR {name} = '' "
            f"OR {name} LIKE '0[0-9]%' OR {name} LIKE '+%' OR {name} LIKE '% %')"
        )

    def retype_column(self, column: Column) -> None:
        # Through text, since some pairs of types have no conversion, even for NULL.
        old_type = self._definitions[column.name].sql_type.value_type
        is_direct = old_type is ValueType.TEXT or {old_type, column.type} <= {*NUMBER_TYPES}
        types = [*([] if is_direct else ["nvarchar(max)"]), self.get_type_sql(column)]
        self._execute_alterations(column.name, types)

    def build_loss_check(self, source: Column, destination: Column) -> LossCheck | None:
        sql_type, _, _, code_page, *_ = self._definitions[destination.name]
        return value_checks.build_loss_check(source, destination, sql_type, code_page)

    def widen_columns(
        self, columns: Sequence[Column], read_batches: Callable[[], Iterable[Sequence[Row]]]
    ) -> bool:
        if not self._choose_wider_types(columns, read_batches):
            return False
        # Another target may have widened a column further since the definitions were read.
        self.acquire_lock()
        self._definitions = self._load_definitions()
        for name, sql_type in self._choose_wider_types(columns, read_batches).items():
            self._alter_column(name, sql_type)
        return True

    def _choose_wider_types(
        self, columns: Sequence[Column], read_batches: Callable[[], Iterable[Sequence[Row]]]
    ) -> dict[str, SqlType]:
        """Return the wider type for each of `columns` that needs widening, by column name."""
        candidates: dict[int, list[SqlType]] = {}
        for index, column in enumerate(columns):
            current, _, _, code_page, *_ = self._definitions[column.name]
            if value_checks.is_lossless(column, current, code_page):
                continue
            if self.keeps_source_types and column.type is current.value_type is ValueType.DECIMAL:
                sql_type = value_checks.choose_decimal_type(current, column, read_batches(), index)
                if sql_type != current and not self._would_round_rows(column.name, sql_type):
                    candidates[index] = [sql_type]
            elif value_checks.is_fit_test_applicable(column, current) and (
                wider_types := list_wider_types(current, self._get_source_type(column))
            ):
                candidates[index] = [current, *wider_types]
        for batch in read_batches() if candidates else ():
            for index, types in candidates.items():
                definition = self._definitions[columns[index].name]
                values = value_checks.convert_for_fit_test(
                    columns[index], definition.sql_type, [row[index] for row in batch]
                )
                while len(types) > 1 and not all(
                    map(build_fit_test(types[0], definition.code_page), values)
                ):
                    del types[0]
        return {
            columns[index].name: types[0]
            for index, types in candidates.items()
            if types[0] != self._definitions[columns[index].name].sql_type
        }

    def _would_round_rows(self, name: str, sql_type: SqlType) -> bool:
        """Return whether changing the decimal column `name` to `sql_type` would round a value."""
        if sql_type.scale >= self._definitions[name].sql_type.scale:
            return False
        return self.has_row(f"{quote_name(name)} <> ROUND({quote_name(name)}, {sql_type.scale}, 1)")

    def _alter_column(self, name: str, sql_type: SqlType) -> None:
        old_type, _, is_nullable, _, collation, _ = self._definitions[name]
        # ALTER COLUMN resets the collation and the nullability. Babelfish keeps its default
        # collation, and rejects a COLLATE clause for it.
        options = f" COLLATE {collation}" if collation and not collation.startswith("bbf_") else ""
        options += "" if is_nullable else " NOT NULL"
        steps = [sql_type]
        if old_type.name == "datetime" and sql_type.scale > old_type.scale:
            # Converted in one step, a stored .997 would become .9966667.
            steps.insert(0, sql_type._replace(scale=old_type.scale))
        change = f"'{name}' from {old_type} to {sql_type}"
        try:
            self._execute_alterations(name, [f"{step}{options}" for step in steps])
        except ProcessFailed as error:
            raise error.add_prefix(
                f"A value does not fit, and widening column {change} failed"
            ) from None
        self.session.listener.say(f"Widened column {change} in {self.name}.")

    def _execute_alterations(self, name: str, definitions: Sequence[str]) -> None:
        """Alter the column `name` to each of `definitions` in turn.

        An index prevents most changes, so the orchestrator's own are dropped and created again.
        """
        indexes: dict[str, list[str]] = {}
        for index_name, column_name in self.session.run_query(_INDEX_COLUMNS, self.full_name):
            if _MANAGED_INDEX.fullmatch(index_name):
                indexes.setdefault(index_name, []).append(column_name)
        indexes = {index_name: names for index_name, names in indexes.items() if name in names}
        for index_name in indexes:
            self.session.run_query(f"DROP INDEX {index_name} ON {self.full_name}")
        for definition in definitions:
            self.session.run_query(
                f"ALTER TABLE {self.full_name} ALTER COLUMN {quote_name(name)} {definition}"
            )
        if indexes:
            self._definitions = self._load_definitions()
        for index_name, names in indexes.items():
            if self.can_index(names):
                self.create_index(index_name, names)

    def insert_rows(self, columns: Sequence[Column], batches: Iterable[Sequence[Row]]) -> None:
        types = {name: definition.sql_type for name, definition in self._definitions.items()}
        code_pages = {name: definition.code_page for name, definition in self._definitions.items()}
        inserter = RowInserter(self.session, self.full_name, columns, types, code_pages)
        with self._allow_identity_values(columns):
            inserter.insert_batches(batches, self.session.create_bulk_copier)

    @contextmanager
    def _allow_identity_values(self, columns: Sequence[Column]) -> Iterator[None]:
        """Turn IDENTITY_INSERT on for the block, if `columns` include an identity column.

        The setting survives a rollback, and a session can enable it for only one table at a time.
        """
        if not (column_name := next((c.name for c in columns if c.is_identity), None)):
            yield
            return
        statement = f"SET IDENTITY_INSERT {self.full_name}"
        try:
            self.session.run_query(f"{statement} ON")
        except ProcessFailed as error:
            if error.failures[0].number != _NOT_FOUND_OR_DENIED:
                raise
            raise error.add_prefix(
                f"Keeping the result's values in identity column '{column_name}' needs the ALTER "
                "permission on the table. Grant it, or omit the column from the result",
            ) from None
        try:
            yield
        except BaseException:
            with suppress(ProcessFailed):
                self.session.run_query(f"{statement} OFF")
            raise
        self.session.run_query(f"{statement} OFF")

    def get_marker(self, number: int, column_name: str) -> str:
        return get_text_marker(self._definitions[column_name].sql_type)
