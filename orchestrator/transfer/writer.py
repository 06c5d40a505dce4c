"""Prepares an output table for a result, and inserts the result's rows."""

from collections.abc import Iterator, Mapping, Sequence
from zlib import crc32

from orchestrator.databases.results import Column, Row, ValueType
from orchestrator.databases.table import DestinationTable, RejectedRowError
from orchestrator.model.process import OutputTable
from orchestrator.transfer.column_mapping import ColumnMapping, generate_marker_name
from orchestrator.transfer.errors import add_row_location, build_loss_error
from orchestrator.transfer.listener import TransferListener
from orchestrator.transfer.metadata import (
    BATCH,
    EXECUTION,
    TARGET,
    get_column_key,
    get_metadata_names,
)
from orchestrator.transfer.sources import InsertPlan, RowSource


class TableWriter:
    """Writes one result to one table, in the open transaction of the table's session."""

    def __init__(
        self,
        source: RowSource,
        table: DestinationTable,
        output: OutputTable,
        metadata: Mapping[str, object],
        listener: TransferListener,
    ) -> None:
        """Create or alter `table` for `source`, and check that it can store every value.

        `metadata` has the value of each metadata column, by key.
        """
        self.table, self.listener = table, listener
        self._source, self._has_target = source, metadata[TARGET] is not None
        self._mapping = mapping = ColumnMapping(source, table, output, listener)
        #: The result's columns with their names in the table, by key.
        self.bound_columns = mapping.prepare_table()
        #: The names of the table's metadata columns, by key.
        self.metadata_names = get_metadata_names(mapping.table_columns.values())
        #: The table's columns that the result fills.
        self.columns = [mapping.table_columns[key] for key in self.bound_columns]
        self.metadata_columns = [mapping.table_columns[key] for key in self.metadata_names]
        self.metadata_values = [metadata[key] for key in self.metadata_names]
        self._bound_metadata_columns = [
            Column(name, _get_metadata_type(key, mapping.table_columns[key]))
            for key, name in self.metadata_names.items()
        ]
        self._index_columns: list[list[str]] = []
        self._check_metadata_values()

    def has_column(self, name: str) -> bool:
        """Return whether the table stores the result column `name`."""
        return get_column_key(name) in self.bound_columns

    def find_column(self, name: str, attribute: str) -> Column:
        """Return the table's column for the result column `name`, which `attribute` specifies."""
        return self._mapping.find_table_column(name, attribute)

    def get_source_column(self, column: Column) -> Column:
        return next(bound for bound in self.bound_columns.values() if bound.name == column.name)

    def append_rows(self) -> int:
        """Insert every row of the result into the table, and return their count."""
        return self._insert_rows(self.table, includes_metadata=True)

    def stage_rows(self, key_columns: Sequence[Column]) -> tuple[DestinationTable, int]:
        """Insert the result into a temporary table that has the types of `columns`.

        Return that table and its row count. `key_columns` are those on which it will be joined.
        """
        stage = self.table.create_staging_table("stage", self.columns)
        row_count = self._insert_rows(stage, includes_metadata=False)
        stage.prepare_join(key_columns)
        return stage, row_count

    def append_selected(self, from_sql: str, *values: object) -> int:
        """Insert the rows of the FROM clause `from_sql`, whose alias is `s`. Return their count.

        `values` are for the markers in `from_sql`, which are numbered after `metadata_values`.
        """
        expressions = [f"s.{self.table.quote_name(column.name)}" for column in self.columns]
        columns = [*self.columns, *self.metadata_columns]
        return self.table.insert_selected(
            columns, expressions, self.metadata_values, from_sql, *values
        )

    def request_indexes(self, *column_lists: Sequence[Column]) -> None:
        """Make a managed table have an index on the target and each of `column_lists`.

        Call this before any write. A new table gets the indexes from `create_indexes`.
        """
        names = self.metadata_names
        prefix = [names[TARGET]] if self._has_target and TARGET in names else []
        self._index_columns = [
            list(dict.fromkeys([*prefix, *(column.name for column in columns)]))
            for columns in column_lists
            if columns and self.table.is_managed
        ]
        if not self._mapping.has_created_table and self._list_missing_indexes():
            self.table.acquire_lock()
            self._create_missing_indexes()

    def create_indexes(self) -> None:
        """Index a table that this writer has created. That is faster after the rows are loaded."""
        if self._mapping.has_created_table:
            names = self.metadata_names
            if EXECUTION in names:
                self._index_columns.append([names[EXECUTION]])
            if self._has_target and TARGET in names:
                self._index_columns.append([names[TARGET]])
            self._create_missing_indexes()

    def _list_missing_indexes(self) -> dict[str, list[str]]:
        """Return the columns of each index that the table lacks, by the suffix of its name."""
        indexes = {f"_{crc32(repr(names).encode()):08x}": names for names in self._index_columns}
        return {
            suffix: names
            for suffix, names in indexes.items()
            if (self._mapping.has_created_table or not self.table.has_index(suffix))
            and self.table.can_index(names)
        }

    def _create_missing_indexes(self) -> None:
        for suffix, names in self._list_missing_indexes().items():
            self.table.create_index(generate_marker_name() + suffix, names)

    def _check_metadata_values(self) -> None:
        # A row whose metadata were changed could not be found again.
        for bound_column, column, value in zip(
            self._bound_metadata_columns, self.metadata_columns, self.metadata_values, strict=True
        ):
            check = self.table.build_loss_check(bound_column, column)
            if check and value is not None and (loss := check(value)):
                raise build_loss_error(column, loss)

    def _insert_rows(self, table: DestinationTable, *, includes_metadata: bool) -> int:
        keys = list(self.bound_columns)
        columns, bound_columns = list(self.columns), list(self.bound_columns.values())
        constants = self.metadata_values if includes_metadata else []
        if includes_metadata:
            columns += self.metadata_columns
            bound_columns += self._bound_metadata_columns
        else:
            columns, bound_columns = map(_clear_identity_flags, (columns, bound_columns))
        row_count = 0

        def count_rows(batches: Iterator[Sequence[Row]]) -> Iterator[Sequence[Row]]:
            nonlocal row_count
            for rows in batches:
                yield rows
                row_count += len(rows)
                self.listener.report_rows_written(row_count)

        plan = InsertPlan(columns, self._mapping.get_source_indexes(keys), constants)
        try:
            if (direct_count := self._source.insert_directly(table, plan)) is not None:
                return direct_count
            table.insert_rows(bound_columns, count_rows(self._mapping.read_rows(keys, constants)))
        except RejectedRowError as error:
            raise add_row_location(error, self._source, error.row_index) from None
        return row_count


def _get_metadata_type(key: str, destination: Column) -> ValueType:
    if key in (BATCH, EXECUTION):
        return ValueType.INTEGER
    return ValueType.ZONED if destination.type is ValueType.ZONED else ValueType.TEXT


def _clear_identity_flags(columns: Sequence[Column]) -> list[Column]:
    return [column._replace(is_identity=False) for column in columns]
