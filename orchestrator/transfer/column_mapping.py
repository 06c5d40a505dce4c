"""Matches a result's columns to those of its output table, and alters a managed table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from secrets import token_hex

from orchestrator.databases.results import NUMBER_TYPES, Column, Row, ValueType
from orchestrator.databases.table import DestinationTable
from orchestrator.databases.value_loss import remove_float_error
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import format_names, format_suggestion
from orchestrator.model.process import OutputTable
from orchestrator.transfer.errors import add_row_location, build_loss_error, prefix_errors
from orchestrator.transfer.listener import TransferListener
from orchestrator.transfer.metadata import (
    BATCH,
    BATCH_START,
    EXECUTION,
    METADATA_COLUMNS,
    PROCESS,
    TARGET,
    get_column_key,
)
from orchestrator.transfer.sources import RowSource

_MAX_EXACT_FLOAT = 2**53
#: For LIKE: a fraction, an exponent, or more digits than 64 bits may hold.
_NON_INTEGER_PATTERNS = ("%.%", "%e%", "_" * 19 + "%")
_EXACT_TYPES = (ValueType.TEXT, ValueType.DECIMAL)
#: An index or a constraint whose name has this prefix marks a table that the orchestrator created.
_MARKER_PREFIX = "ix_sprockit_"


def generate_marker_name() -> str:
    """Return a new name for an index or a constraint, which no renamed table can already have."""
    return _MARKER_PREFIX + token_hex(6)


class ColumnMapping:
    """Maps a result's columns to a table's columns by normalized name."""

    def __init__(
        self,
        source: RowSource,
        table: DestinationTable,
        output: OutputTable,
        listener: TransferListener,
    ) -> None:
        self._source, self._table, self._output, self._listener = source, table, output, listener
        columns = [
            column._replace(name=table.truncate_name(column.name))
            for column in source.get_columns()
        ]
        _check_column_names(columns)
        #: A metadata column replaces a result's column of its name.
        self._indexes = {
            key: index
            for index, column in enumerate(columns)
            if (key := get_column_key(column.name)) not in METADATA_COLUMNS
        }
        self._source_columns = {key: columns[index] for key, index in self._indexes.items()}
        self.table_columns: dict[str, Column] = {}
        self.has_created_table = False

    def prepare_table(self) -> dict[str, Column]:
        """Create or alter the table for the result. Return the columns to insert, by key."""
        table = self._table
        self._load_table_columns()
        if not self.table_columns:
            self._create_table()
        table.is_managed = (
            self.has_created_table
            or table.has_index(_MARKER_PREFIX)
            or table.has_constraint(_MARKER_PREFIX)
        )
        if table.is_managed and self._has_schema_mismatch():
            # Before any read of the table, whose lock would block another target's ALTER TABLE.
            table.acquire_lock()
            self._load_table_columns()
            self._alter_table()
        self._check_columns()
        columns = self._get_insert_columns()
        if table.is_managed and table.widen_columns(
            list(columns.values()), lambda: self.read_rows(list(columns))
        ):
            self._load_table_columns()
        self._check_values(list(columns))
        return columns

    def read_rows(
        self, keys: Sequence[str], suffix: Sequence[object] = ()
    ) -> Iterator[Sequence[Row]]:
        """Return batches of the result's values for `keys`, with `suffix` added to each row."""
        scales = {
            index: column.scale
            for index, key in enumerate(keys)
            if self._source_columns[key].type is ValueType.FLOAT
            and (column := self.table_columns[key]).type is ValueType.DECIMAL
            and column.scale is not None
        }

        def convert_rows(rows: Sequence[Row]) -> Sequence[Row]:
            self._listener.raise_if_stopped()
            if scales:
                rows = [
                    tuple(
                        remove_float_error(value, scales[index]) if index in scales else value
                        for index, value in enumerate(row)
                    )
                    for row in rows
                ]
            return [(*row, *suffix) for row in rows] if suffix else rows

        return map(convert_rows, self._source.read_batches(self.get_source_indexes(keys)))

    def get_source_indexes(self, keys: Sequence[str]) -> list[int]:
        return [self._indexes[key] for key in keys]

    def find_table_column(self, name: str, attribute: str) -> Column:
        """Return the table's column for the result column `name`, which `attribute` specifies."""
        key = get_column_key(self._table.truncate_name(name))
        if key in self._source_columns and key in self.table_columns:
            return self.table_columns[key]
        names = [column.name for column in self._source_columns.values()]
        hint = " Give a metadata column another name with AS." if key in METADATA_COLUMNS else ""
        raise ProcessFailed(
            f"'{attribute}' names '{name}', which is not among the stored columns of the result."
            + (hint or format_suggestion(name, names))
        )

    def _load_table_columns(self) -> None:
        # Of two columns whose names differ only in case, the one spelled as in the result wins.
        names = {column.name for column in self._source_columns.values()}
        columns = sorted(self._table.load_columns(), key=lambda column: column.name in names)
        self.table_columns = {get_column_key(column.name): column for column in columns}

    def _create_table(self) -> None:
        table = self._table
        table.acquire_lock()
        if not table.load_columns():
            keys = set(map(get_column_key, self._output.key))
            types = {
                column.name: (table.get_key_type_sql if key in keys else table.get_type_sql)(
                    column.apply_declared_type()
                )
                for key, column in self._source_columns.items()
            }
            if self._output.has_metadata_columns:
                types |= {BATCH: "int", PROCESS: table.name_type_sql, TARGET: table.name_type_sql}
                types |= {EXECUTION: "int", BATCH_START: table.sql_types[ValueType.ZONED]}
            marker = None if self._output.has_metadata_columns else generate_marker_name()
            table.create_table(types, marker)
            self.has_created_table = True
        self._load_table_columns()

    def _is_outdated(self) -> bool:
        """Return whether an earlier release created the table."""
        return EXECUTION in self.table_columns and BATCH_START not in self.table_columns

    def _has_schema_mismatch(self) -> bool:
        return self._is_outdated() or any(
            key not in self.table_columns or self._has_type_mismatch(key)
            for key in self._source_columns
        )

    def _has_type_mismatch(self, key: str) -> bool:
        source, destination = self._source_columns[key], self.table_columns[key]
        if self._table.is_type_compatible(
            source.apply_declared_type(destination.type), destination
        ):
            return False
        # NULL fits any type.
        return any(row[0] is not None for rows in self.read_rows([key]) for row in rows)

    def _alter_table(self) -> None:
        table = self._table
        for key, source in self._source_columns.items():
            if key not in self.table_columns:
                self._add_column(source.apply_declared_type())
            elif self._has_type_mismatch(key):
                self._resolve_type_mismatch(source, self.table_columns[key])
        is_outdated = self._is_outdated()
        if is_outdated:
            self._add_column(Column(BATCH_START, ValueType.ZONED))
        self._load_table_columns()
        if is_outdated:
            table.migrate_legacy_values(list(self._get_insert_columns().values()))

    def _add_column(self, column: Column) -> None:
        with self._report_alteration(f"add column '{column.name}'"):
            self._table.add_column(column.name, self._table.get_type_sql(column))

    def _resolve_type_mismatch(self, source: Column, destination: Column) -> None:
        table = self._table
        if new_column := self._choose_new_type(source.apply_declared_type(), destination):
            with self._report_alteration(
                f"change column '{destination.name}' to {table.get_type_sql(new_column)}"
            ):
                table.retype_column(new_column)
        elif not table.is_type_compatible(source, destination) and (
            destination.type is not ValueType.TEXT or source.type is ValueType.BINARY
        ):
            raise ProcessFailed(
                f"The result's columns or types differ from the table's in: {destination.name}. "
                f"The result has {source.type} values, and the column has {destination.type} "
                "values. Cast the result, or alter the table to match."
            )

    def _choose_new_type(self, source: Column, destination: Column) -> Column | None:
        """Return `destination` with a type that can also store the values of `source`.

        Return None if there is no supported type change.
        """
        table, name = self._table, destination.name
        quoted_name = table.quote_name(name)
        if not table.has_row(f"{quoted_name} IS NOT NULL"):
            return source._replace(name=name)
        if source.type not in NUMBER_TYPES:
            return None
        if destination.type is ValueType.INTEGER:
            condition = f"{quoted_name} NOT BETWEEN -{_MAX_EXACT_FLOAT} AND {_MAX_EXACT_FLOAT}"
        elif destination.type is ValueType.TEXT and table.has_only_numbers(name):
            # Earlier versions created text columns for some numbers.
            if source.type is ValueType.FLOAT:
                return Column(name, ValueType.FLOAT)
            condition = " OR ".join(
                f"{quoted_name} LIKE '{pattern}'" for pattern in _NON_INTEGER_PATTERNS
            )
        else:
            return None
        return Column(name, ValueType.DECIMAL if table.has_row(condition) else source.type)

    @contextmanager
    def _report_alteration(self, description: str) -> Iterator[None]:
        with prefix_errors(f"Could not {description}"):
            yield
        self._listener.say(f"Altered {self._table.name}: {description}.")

    def _check_columns(self) -> None:
        sources, destinations = self._source_columns, self.table_columns
        extra_names = [column.name for key, column in sources.items() if key not in destinations]
        missing_names = [
            column.name
            for key, column in destinations.items()
            if key not in (*sources, *METADATA_COLUMNS)
            and not (column.is_identity or column.has_default)
        ]
        if self._table.is_managed and missing_names:
            raise ProcessFailed(
                f"The result lacks columns that the table has: {format_names(missing_names)}. "
                "Select each one, as NULL if its source is gone, or rename or drop it in the table."
            )
        if len(extra_names) == len(sources):
            raise ProcessFailed(
                f"The table has none of the result's columns: {format_names(extra_names)}."
            )
        if extra_names and not self._output.ignores_extra_columns:
            raise ProcessFailed(
                f"The table has no writable column for: {format_names(extra_names)}. Add or rename "
                'the columns, or set extraColumns="ignore" on <OutputTable> to discard their '
                "values."
            )

    def _get_insert_columns(self) -> dict[str, Column]:
        """Return the columns to insert, by key, with their destination names and bind types."""
        columns = {}
        for key, source in self._source_columns.items():
            if destination := self.table_columns.get(key):
                value_type = self._get_value_type(key)
                # SQL Server's own conversions of a float keep six digits, or expose binary
                # rounding error.
                if value_type is ValueType.FLOAT and destination.type in _EXACT_TYPES:
                    value_type = destination.type
                columns[key] = source._replace(
                    name=destination.name, type=value_type, is_identity=destination.is_identity
                )
        return columns

    def _get_value_type(self, key: str) -> ValueType | None:
        source, table_type = self._source_columns[key], self.table_columns[key].type
        return table_type if table_type in source.declared_types else source.type or table_type

    def _check_values(self, keys: Sequence[str]) -> None:
        """Raise ProcessFailed for the first value that its column cannot store without loss."""
        checks = {}
        for key in keys:
            source = self._source_columns[key]._replace(type=self._get_value_type(key))
            if check := self._table.build_loss_check(source, self.table_columns[key]):
                checks[key] = check
        row_count = 0
        for rows in self.read_rows(list(checks)) if checks else ():
            for (key, check), values in zip(checks.items(), zip(*rows, strict=True), strict=True):
                for index, value in enumerate(values, row_count):
                    if value is not None and (loss := check(value)):
                        error = build_loss_error(self.table_columns[key], loss)
                        raise add_row_location(error, self._source, index)
            row_count += len(rows)


def _check_column_names(columns: Sequence[Column]) -> None:
    counts = Counter(get_column_key(column.name) for column in columns)
    if "" in counts:
        raise ProcessFailed("A column of the result has no name. Give it one with AS.")
    if duplicates := [name for name, count in counts.items() if count > 1]:
        raise ProcessFailed(f"The result has two columns called '{duplicates[0]}'. Rename one.")
