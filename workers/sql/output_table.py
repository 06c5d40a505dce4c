"""Stores a process's result in its output table, inside an open transaction."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from orchestrator.databases.table import Conditions, DestinationTable
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.process import OutputTable, WriteMode
from orchestrator.transfer.deduplication import RowIdentity, append_missing_rows
from orchestrator.transfer.errors import prefix_errors
from orchestrator.transfer.keys import RowKey
from orchestrator.transfer.merge import WriteCounts, merge_rows
from orchestrator.transfer.metadata import (
    BATCH_START,
    EXECUTION,
    PROCESS,
    TARGET,
    get_metadata_names,
)
from orchestrator.transfer.sources import RowSource
from orchestrator.transfer.writer import TableWriter
from workers.context import ExecutionContext
from workers.sql.output_rows import (
    AppendedRows,
    LoadRecord,
    get_metadata_values,
    match_process_names,
)
from workers.sql.source_labels import SourceLabeler
from workers.sql.transfer_progress import TransferProgress


class StoredRows(NamedTuple):
    """The rows that `OutputTableSink.store_rows` has written."""

    #: A later attempt cannot duplicate the rows, because it replaces or skips them.
    is_idempotent: bool = True
    #: Set if the rows were appended regardless of the table's other rows.
    record: LoadRecord | None = None
    #: The names of the table's metadata columns, by key.
    metadata_names: Mapping[str, str] = {}


class OutputTableSink:
    """The output table of one execution."""

    def __init__(
        self, context: ExecutionContext, table: DestinationTable, progress: TransferProgress
    ) -> None:
        assert context.definition.output_table
        self.table, self.progress = table, progress
        self.output: OutputTable = context.definition.output_table
        self._context = context
        table.keeps_source_types = context.definition.traits.is_transfer

    def store_rows(
        self,
        source: RowSource,
        identity: RowIdentity | None = None,
        *,
        replaces_source_rows: bool = False,
        requires_source_rows: bool = False,
    ) -> StoredRows:
        """Write the rows of `source` according to the table's mode.

        With `identity`, an append skips the rows that the table has. `replaces_source_rows` first
        deletes the rows that this job's source has supplied. `requires_source_rows` raises
        ProcessFailed if the table has none of those rows. Both options need `identity`.
        """
        context, table, output = self._context, self.table, self.output
        with prefix_errors(f"Storing the result in {table.name}"), context.mark_storing_rows():
            table.use_database()
            has_source_rows = identity or (context.target and output.mode is WriteMode.MERGE)
            labeler = SourceLabeler(context, table) if has_source_rows else None

            def prepare_source_rows() -> None:
                if labeler:
                    labeler.relabel_rows()
                if requires_source_rows:
                    self._check_has_source_rows()
                if replaces_source_rows:
                    table.delete_rows(self.get_source_scope())

            # Deleting first allows a column's type to change. A target cannot do so, because its
            # lock on the rows would deadlock with the ALTER TABLE of another target.
            is_prepared = replaces_source_rows and not context.target and bool(table.load_columns())
            if is_prepared:
                self._block_readers()
                table.acquire_lock()
                prepare_source_rows()
            writer = TableWriter(source, table, output, get_metadata_values(context), self.progress)
            self._block_readers()
            if identity or output.mode is WriteMode.MERGE:
                self._write_matched_rows(
                    writer, identity, None if is_prepared else prepare_source_rows
                )
                stored_rows = StoredRows()
            else:
                stored_rows = self._insert_all_rows(writer)
            writer.create_indexes()
            if labeler:
                labeler.save_label()
            return stored_rows

    def get_source_scope(self) -> Conditions:
        """Return the conditions for the table's rows that come from this job's source."""
        columns = self.table.load_columns()
        names, scope = get_metadata_names(columns), dict[str, object]()
        if columns and (target := self._context.target):
            scope[_require_column(names, TARGET, "target")] = target.name
        if columns and self.output.shared:
            scope[_require_column(names, PROCESS, "process")] = match_process_names(self._context)
        return scope

    def delete_stored_rows(self, stored_rows: StoredRows) -> None:
        """Delete the committed `stored_rows` after the server rejects the work's own commit."""
        names, record = stored_rows.metadata_names, stored_rows.record
        if record and EXECUTION in names:
            AppendedRows(self._context, self.table, names).delete_current_attempt_rows(record)

    def _check_has_source_rows(self) -> None:
        if not self.table.has_matching_row(self.get_source_scope()):
            self._context.reports.set_transient_error(True)
            raise ProcessFailed("The table was emptied while the new rows were being read.")

    def _block_readers(self) -> None:
        """Lock the whole table, unless other jobs or the user's own work may be writing to it."""
        is_plain_append = self.output.mode is WriteMode.APPEND and not (
            self.table.is_managed or self._context.definition.traits.is_transfer
        )
        if not (self._context.target or self.output.shared or is_plain_append):
            self.table.block_readers()

    def _lock_target_rows(self, names: Mapping[str, str]) -> Conditions:
        """Lock the target's rows, or else the table, and return the conditions for those rows."""
        if (target := self._context.target) and TARGET in names:
            self.table.acquire_lock(target.name)
            return {names[TARGET]: target.name}
        self.table.acquire_lock()
        return {}

    def _write_matched_rows(
        self,
        writer: TableWriter,
        identity: RowIdentity | None,
        prepare_rows: Callable[[], None] | None,
    ) -> None:
        """Merge the rows, or else append those that the table lacks according to `identity`.

        `prepare_rows` is called after all DDL, with the lock for the source's rows.
        """
        key_names: Sequence[str] = self.output.key
        if identity and not key_names and all(map(writer.has_column, identity.primary_key)):
            key_names = identity.primary_key
        key = [writer.find_column(name, "key") for name in key_names]
        cursor = [writer.find_column(identity.cursor, "cursor")] if identity else []
        is_merge = self.output.mode is WriteMode.MERGE
        writer.request_indexes(*([key, cursor] if is_merge else [[*cursor, *key]]))
        scope = self._lock_target_rows(writer.metadata_names)
        if prepare_rows:
            prepare_rows()
        if is_merge:
            counts = merge_rows(writer, RowKey(writer, key), scope)
        else:
            assert identity
            counts = append_missing_rows(writer, identity, key, self.get_source_scope())
        self.progress.log_final_counts(counts)
        self._context.say(
            f"Rows for {self.table.name}: {counts.inserted_count:,} inserted, "
            f"{counts.updated_count:,} updated, of {counts.read_count:,} read"
        )

    def _insert_all_rows(self, writer: TableWriter) -> StoredRows:
        context, table, names = self._context, self.table, writer.metadata_names
        is_idempotent = True
        if self.output.replaces:
            self._delete_replaced_rows(names)
        elif context.definition.appends_whole_result:
            earlier_rows = AppendedRows(context, table, names)
            if is_idempotent := earlier_rows.is_identifiable:
                earlier_rows.delete_earlier_attempt_rows()
        row_count = writer.append_rows()
        record = LoadRecord(row_count, BATCH_START in names)
        if context.definition.appends_whole_result and is_idempotent and not record.has_batch_start:
            position_range = table.load_inserted_position_range(writer.columns, row_count)
            record = record._replace(position_range=position_range)
        self.progress.log_final_counts(WriteCounts(row_count, row_count))
        context.say(record.format_line(table.name, context.parameters["batch_start"]))
        return StoredRows(
            is_idempotent, record if context.definition.appends_whole_result else None, names
        )

    def _delete_replaced_rows(self, names: Mapping[str, str]) -> None:
        table, target = self.table, self._context.target
        if target and TARGET not in names:
            raise ProcessFailed(
                f"Each target replaces its own rows, so the table needs the text column "
                f"{TARGET}. Add it, or let the process create the table."
            )
        # With an index on the target, two targets never touch the same rows.
        if not (target and table.is_managed):
            table.acquire_lock()
        if target:
            _delete_target_rows(self._context, table, names, target.name)
        else:
            table.delete_rows({})


def delete_former_member_rows(
    context: ExecutionContext, table: DestinationTable, member_names: Collection[str]
) -> None:
    """Delete the rows of targets that are not in `member_names`.

    Each target replaces only its own rows, so a former member's rows would otherwise remain.
    """
    names = get_metadata_names(table.load_columns())
    if TARGET in names:
        for target in table.count_rows_by_text(names[TARGET], {}).keys() - member_names:
            _delete_target_rows(context, table, names, target)


def _delete_target_rows(
    context: ExecutionContext, table: DestinationTable, names: Mapping[str, str], target: object
) -> None:
    conditions = {names[TARGET]: target}
    if PROCESS in names:
        conditions[names[PROCESS]] = match_process_names(context)
    table.delete_rows(conditions)


def _require_column(names: Mapping[str, str], key: str, source_type: str) -> str:
    if key not in names:
        raise ProcessFailed(
            f"Each {source_type} has its own position, so the table needs the text column {key}. "
            "Add it, or let the process create the table."
        )
    return names[key]
