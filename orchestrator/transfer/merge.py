"""Merges a result into a table: updates the rows whose key exists, and inserts the others."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.databases.results import Column
from orchestrator.databases.table import Conditions, DestinationTable
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.transfer.keys import RowKey, append_rows_with_new_keys
from orchestrator.transfer.writer import TableWriter


class WriteCounts(NamedTuple):
    read_count: int
    inserted_count: int
    updated_count: int = 0


def merge_rows(writer: TableWriter, key: RowKey, scope: Conditions) -> WriteCounts:
    """Merge the result of `writer` into the table's rows in `scope`.

    A row whose values are unchanged is not updated, so it keeps its metadata. The caller must
    hold the lock for `scope`.
    """
    table = writer.table
    if table.is_managed and not table.has_matching_row(scope):
        row_count = writer.append_rows()
        key.check_unique(table, scope)
        return WriteCounts(row_count, row_count)
    stage, row_count = writer.stage_rows(key.columns)
    key.check_unique(stage, {})
    updated_count = _update_changed_rows(writer, stage, key, scope)
    inserted_count = append_rows_with_new_keys(writer, stage, key, scope)
    return WriteCounts(row_count, inserted_count, updated_count)


def _update_changed_rows(
    writer: TableWriter, stage: DestinationTable, key: RowKey, scope: Conditions
) -> int:
    table, quote_name = writer.table, writer.table.quote_name
    _check_identities_unchanged(writer, stage, key, scope)
    # A text key is updated too, because a collation can match it in another spelling.
    columns = [
        column
        for column in writer.columns
        if not column.is_identity and (column not in key.columns or column.is_text)
    ]
    if not columns:
        return 0
    assignments = [f"{quote_name(c.name)} = s.{quote_name(c.name)}" for c in columns]
    assignments += (
        f"{quote_name(column.name)} = {table.get_marker(number, column.name)}"
        for number, column in enumerate(writer.metadata_columns, 1)
    )
    scope_sql, values = table.build_condition_sql(scope, "t", len(writer.metadata_values))
    return table.session.execute_dml(
        f"{table.get_update_sql(', '.join(assignments), stage.full_name)} "
        f"WHERE {key.build_match_sql('t', 's')} AND {scope_sql} "
        f"AND ({_build_difference_sql(table, columns)})",
        *writer.metadata_values,
        *values,
    )


def _check_identities_unchanged(
    writer: TableWriter, stage: DestinationTable, key: RowKey, scope: Conditions
) -> None:
    table = writer.table
    scope_sql, values = table.build_condition_sql(scope, "t")
    for column in writer.columns:
        if column.is_identity and column not in key.columns:
            sql = (
                f"SELECT 1 WHERE EXISTS (SELECT 1 FROM {table.full_name} t, {stage.full_name} s "
                f"WHERE {key.build_match_sql('t', 's')} AND {scope_sql} "
                f"AND ({_build_difference_sql(table, [column])}))"
            )
            if table.session.run_query(sql, *values):
                raise ProcessFailed(
                    f"The result has another value in the identity column '{column.name}' for an "
                    "existing key, and a merge cannot update that column. Use it as the key, or "
                    "omit it from the result."
                )


def _build_difference_sql(table: DestinationTable, columns: Sequence[Column]) -> str:
    """Return the condition that the rows `t` and `s` differ in any of `columns`."""
    left, right = (
        [table.get_exact_sql(f"{alias}.{table.quote_name(c.name)}", c) for c in columns]
        for alias in "ts"
    )
    return table.get_difference_sql(", ".join(left), ", ".join(right))
