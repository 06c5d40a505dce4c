"""Records the types of the columns that loads have created, which later files must fit."""

from collections.abc import Sequence

from orchestrator.databases.results import Column, ValueType
from orchestrator.databases.table import DestinationTable
from orchestrator.transfer.files.schema import InferredColumn, TableSchema
from orchestrator.transfer.metadata import get_column_key
from orchestrator.transfer.state import TransferState

#: The types that a later file can widen. None is the type of a column with only NULLs.
_NARROWEST_TYPES = (None, ValueType.INTEGER, ValueType.DATE)


class InferredColumns:
    """The inferred types of one table's columns."""

    def __init__(self, table: DestinationTable) -> None:
        self._table, self._state = table, TransferState(table, InferredColumn, "column")

    def load_schema(self) -> TableSchema:
        columns = self._load_columns()
        entries = {
            key: entry
            for key, entry in (self._state.load_entries() if columns else {}).items()
            if key in columns and columns[key].native_type == entry.native_type
        }
        return TableSchema(columns, entries)

    def save_columns(
        self, earlier_schema: TableSchema, source_columns: Sequence[Column]
    ) -> dict[str, ValueType | None]:
        """Record those of the stored `source_columns` that a load has created, now or earlier.

        Return the types that are new or have changed, by key.
        """
        schema = TableSchema(self._load_columns(), {})
        data_keys, entries = set(schema.data_keys), {}
        for key, value_type, *_ in source_columns:
            earlier_entry = earlier_schema.inferred_columns.get(key)
            if key in data_keys and (earlier_entry or key not in earlier_schema.columns):
                # The source's type may be narrower than the column's.
                if earlier_entry and earlier_entry.type not in _NARROWEST_TYPES:
                    value_type = earlier_entry.type
                entry = InferredColumn(value_type, schema.columns[key].native_type)
                if entry != earlier_entry:
                    entries[key] = entry
        if entries:
            obsolete_keys = self._state.load_entries().keys() - earlier_schema.inferred_columns
            self._state.save_entries(entries, obsolete_keys)
        return {key: entry.type for key, entry in entries.items()}

    def _load_columns(self) -> dict[str, Column]:
        return {get_column_key(column.name): column for column in self._table.load_columns()}
