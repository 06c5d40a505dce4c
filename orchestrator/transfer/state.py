"""Stores a transfer's state beside its output table, so that both commit in one transaction."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from itertools import batched

from orchestrator.databases.results import Column, ValueType
from orchestrator.databases.table import DestinationTable
from orchestrator.model.records import Record, decode_record, encode_record
from orchestrator.transfer.errors import prefix_errors

STATE_TABLE_NAME = "sprockit_transfer_state"
_TABLE, _ID, _NAME, _VALUE = _COLUMN_NAMES = "table_name", "entry_id", "entry_name", "entry_value"
_MAX_IDS_PER_STATEMENT = 500


def compute_state_digest(value: object) -> str:
    """Return a digest of `repr(value)`. Users' state tables store these, so it must not change."""
    return sha256(repr(value).encode()).hexdigest()[:32]


class TransferState[T: Record]:
    """The named entries of one type that describe what `table` has received."""

    def __init__(self, table: DestinationTable, entry_type: type[T], kind: str) -> None:
        """Initialize the state. `kind` distinguishes its entries from those of other types."""
        self._table_key, self._entry_type, self._prefix = table.name_key, entry_type, f"{kind} "
        self._state_table = table.open_sibling(STATE_TABLE_NAME)

    def load_entries(self) -> dict[str, T]:
        table = self._state_table
        if not table.load_columns():
            return {}
        condition_sql, values = table.build_condition_sql({_TABLE: self._table_key})
        with prefix_errors(f"Reading {STATE_TABLE_NAME}"):
            rows = table.session.run_query(
                f"SELECT {_NAME}, {_VALUE} FROM {table.full_name} WHERE {condition_sql}", *values
            )
        return {
            name.removeprefix(self._prefix): decode_record(value, self._entry_type)
            for name, value in rows
            if name.startswith(self._prefix)
        }

    def save_entries(self, entries: Mapping[str, T], deleted_names: Iterable[str] = ()) -> None:
        """Insert or replace `entries`, and delete those with `deleted_names`.

        Call this last in the transaction, because it can block other transfers until the commit.
        """
        table = self._state_table
        with prefix_errors(f"Writing {STATE_TABLE_NAME}"):
            self._create_table()
            for names in batched([*deleted_names, *entries], _MAX_IDS_PER_STATEMENT, strict=False):
                table.delete_rows({_ID: list(map(self._get_entry_id, names))})
            rows = [
                (
                    self._table_key,
                    self._get_entry_id(name),
                    self._prefix + name,
                    encode_record(entry),
                )
                for name, entry in entries.items()
            ]
            table.insert_rows([Column(name, ValueType.TEXT) for name in _COLUMN_NAMES], [rows])

    def _get_entry_id(self, name: str) -> str:
        """Return a key for `name` that is short enough to index, and exact under any collation."""
        return compute_state_digest((self._table_key, self._prefix, name))

    def _create_table(self) -> None:
        table = self._state_table
        if table.load_columns():
            return
        table.acquire_creation_lock()
        if not table.load_columns():
            types = dict.fromkeys((_TABLE, _ID), table.name_type_sql)
            types |= dict.fromkeys((_NAME, _VALUE), table.sql_types[ValueType.TEXT])
            table.create_table(types)
            for name in (_TABLE, _ID):
                table.create_index(f"ix_sprockit_transfer_{name}", [name])
            table.load_columns()
