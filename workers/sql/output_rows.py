"""Deletes the rows that a batch's own attempts appended to an output table, and no other rows.

The column `sprockit_batch_start` identifies a row's batch. A row with no value in that column may
have the same batch and execution ids as rows written through another store, so such rows are
deleted only if they match the attempt's `LoadRecord`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from orchestrator.databases.table import CollatedValues, DestinationTable
from orchestrator.model.execution import Effect
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.status import ExecutionStatus
from orchestrator.transfer.metadata import BATCH, BATCH_START, EXECUTION, PROCESS, TARGET
from workers.context import ExecutionContext
lazy from orchestrator.store.queries import executions as execution_queries
lazy from orchestrator.store.store import Store

_AMBIGUOUS_ROWS = "cannot be told apart"
_RECORD_LINE_PATTERN = re.compile(
    r"^Rows for .*: (?P<count>\S+)"
    r"(?: \((?:(?P<start>batch start .*)|positions (?P<first>-?\d+) to (?P<last>-?\d+))\))?$",
    re.MULTILINE,
)


def get_metadata_values(context: ExecutionContext) -> dict[str, object]:
    return {
        BATCH: context.claim.run.batch_id,
        PROCESS: context.definition.name,
        TARGET: context.target and context.target.name,
        EXECUTION: context.execution_id,
        BATCH_START: context.parameters["batch_start"],
    }


def match_process_names(context: ExecutionContext) -> CollatedValues:
    """Return the condition for the process's rows. No other process has its name in any case."""
    return CollatedValues(context.definition.all_names)


class LoadRecord(NamedTuple):
    """A record of the rows that an attempt inserted.

    The record is a line of the attempt's output, stored before the commit. Every version has
    written that line, so attempts from before an upgrade also have a record.
    """

    #: None if the line was masked.
    row_count: int | None
    has_batch_start: bool = False
    #: As `DestinationTable.load_inserted_position_range` returns it.
    position_range: tuple[int, int] | None = None
    #: False if the attempt failed, and its rows may or may not have been committed.
    is_committed: bool = False
    #: Other rows have been seen with the same ids, so an equal row count does not identify the
    #: attempt's rows.
    is_ambiguous: bool = False

    def format_line(self, table_name: str, batch_start: object) -> str:
        line = f"Rows for {table_name}: {self.row_count:,}"
        if self.has_batch_start:
            return f"{line} (batch start {batch_start})"
        if self.position_range:
            return f"{line} (positions {self.position_range[0]} to {self.position_range[1]})"
        return line

    @classmethod
    def parse_output(cls, output: str) -> Self | None:
        if not (matches := list(_RECORD_LINE_PATTERN.finditer(output))):
            return None
        match = matches[-1]
        digits = match["count"].replace(",", "")
        return cls(
            int(digits) if digits.isdecimal() else None,
            bool(match["start"]),
            (int(match["first"]), int(match["last"])) if match["first"] else None,
        )


class AppendedRows:
    """The rows that the attempts at one job have appended to a table."""

    def __init__(
        self, context: ExecutionContext, table: DestinationTable, names: Mapping[str, str]
    ) -> None:
        """Initialize the row set. `names` maps each metadata column's key to its name."""
        self._context, self._table, self._names = context, table, names
        self._values = get_metadata_values(context)
        self._values[PROCESS] = match_process_names(context)

    @property
    def is_identifiable(self) -> bool:
        required = {PROCESS, *([TARGET] if self._context.target else [])}
        has_batch = not self._names.keys().isdisjoint((BATCH, BATCH_START))
        return EXECUTION in self._names or (has_batch and self._names.keys() >= required)

    def delete_earlier_attempt_rows(self) -> None:
        earlier_ids = self._context.spec.earlier_execution_ids
        if EXECUTION in self._names:
            groups = [[execution_id] for execution_id in earlier_ids]
        else:
            groups = [list(earlier_ids)] if earlier_ids else []
        records = None
        for execution_ids in groups:
            if BATCH_START in self._names and self._delete_rows_by_batch_start(execution_ids[0]):
                continue
            conditions = self._build_id_conditions(execution_ids[0])
            if self._table.count_rows(conditions):
                records = self._load_records(earlier_ids) if records is None else records
                self._delete_recorded_rows(
                    conditions, [records[key] for key in execution_ids if key in records]
                )

    def delete_current_attempt_rows(self, record: LoadRecord) -> None:
        execution_id = self._context.execution_id
        if record.has_batch_start:
            self._delete_rows_by_batch_start(execution_id)
            return
        conditions = self._build_id_conditions(execution_id)
        try:
            if record.position_range:
                self._table.delete_rows(conditions, record.position_range)
            else:
                self._delete_recorded_rows(conditions, [record])
        except ProcessFailed:
            # Without a batch start, the next attempt does not search for the rows of an attempt
            # that was rolled back.
            self._context.effects.record_partial_effect()
            raise

    def _delete_rows_by_batch_start(self, execution_id: int) -> bool:
        """Delete rows with this batch's id and start time, and return whether any existed.

        The rows must also match `execution_id`, or the process and the target if the table
        has no execution id column.
        """
        keys = [EXECUTION] if EXECUTION in self._names else [PROCESS, TARGET]
        conditions = self._build_conditions(execution_id, BATCH_START, BATCH, *keys)
        if has_rows := bool(self._table.count_rows(conditions)):
            self._table.delete_rows(conditions)
        return has_rows

    def _build_id_conditions(self, execution_id: int) -> dict[str, object]:
        key = EXECUTION if EXECUTION in self._names else TARGET
        conditions = self._build_conditions(execution_id, BATCH, PROCESS, key)
        if BATCH_START in self._names:
            conditions[self._names[BATCH_START]] = None
        return conditions

    def _build_conditions(self, execution_id: int, *keys: str) -> dict[str, object]:
        values = self._values | {EXECUTION: execution_id}
        return {self._names[key]: values[key] for key in keys if key in self._names}

    def _delete_recorded_rows(
        self, conditions: dict[str, object], records: list[LoadRecord]
    ) -> None:
        """Delete the rows that match `conditions` and that the last committed attempt inserted.

        `records` describe the attempts. Raise ProcessFailed if the rows cannot be identified.
        """
        table, records = self._table, [record for record in records if record.row_count != 0]
        row_count = table.count_rows(conditions) if records else 0
        if not row_count:
            return
        for record in reversed(records):
            position_range = record.position_range
            if position_range and table.count_rows(conditions, position_range) == record.row_count:
                table.delete_rows(conditions, position_range)
                return
            # An UPDATE, a VACUUM or a restore can move the rows of a committed attempt.
            may_have_moved = record.is_committed or not position_range
            if row_count == record.row_count and may_have_moved and not record.is_ambiguous:
                table.delete_rows(conditions)
                return
        values = ", ".join(
            f"{name} = {value[0] if isinstance(value, list) else value!r}"
            for name, value in conditions.items()
            if value is not None
        )
        raise ProcessFailed(
            f"The rows of an earlier attempt in this batch (row count {records[-1].row_count}) "
            f"{_AMBIGUOUS_ROWS} among those with {values} (row count {row_count}). Another store "
            f"may have used the same ids, so nothing was deleted. Add the column {BATCH_START} if "
            f"the table lacks it, set it to '{self._values[BATCH_START]}' in this batch's rows and "
            "to any other time in the rest, and `restart`; or `skip` the process."
        )

    def _load_records(self, execution_ids: Sequence[int]) -> dict[int, LoadRecord]:
        """Return load records by execution id, for attempts that may have left rows in the table.

        Attempts whose rows have a `sprockit_batch_start` value are omitted.
        """
        with (
            Store(self._context.project, is_read_only=True) as store,
            store.connect() as connection,
        ):
            executions = sorted(execution_queries.load_executions(connection, execution_ids))
            outputs = execution_queries.load_outputs(connection, execution_ids)
        is_ambiguous = any(_AMBIGUOUS_ROWS in (execution.error or "") for execution in executions)
        records_by_target: dict[str | None, dict[int, LoadRecord]] = {}
        for execution in executions:
            record = LoadRecord.parse_output(outputs[execution.id])
            if record is None or self._has_left_no_rows(execution):
                continue
            records = records_by_target.setdefault(execution.target, {})
            if is_committed := execution.status == ExecutionStatus.DONE:
                # A Done attempt has deleted the rows of the earlier attempts.
                records.clear()
            if not (record.has_batch_start and BATCH_START in self._names):
                records[execution.id] = record._replace(
                    is_committed=is_committed, is_ambiguous=is_ambiguous
                )
        return {
            execution_id: record
            for records in records_by_target.values()
            for execution_id, record in records.items()
        }

    def _has_left_no_rows(self, execution: execution_queries.Execution) -> bool:
        """Return whether `execution` is known to have left no rows in the table.

        That is the case if a <Check> failed, since checks run before the commit, or if `execution`
        was rolled back and any rows that it had committed were deleted by execution id.
        """
        is_rolled_back = execution.effect == Effect.ROLLED_BACK and EXECUTION in self._names
        return is_rolled_back or (execution.error or "").startswith("Check '")
