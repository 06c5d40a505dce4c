"""Compares rows by their key columns, and rejects a result whose keys are not unique."""

from collections.abc import Sequence

from orchestrator.databases.results import Column
from orchestrator.databases.table import Conditions, DestinationTable
from orchestrator.model.execution_errors import ERROR_DETAIL_MARKER, ProcessFailed
from orchestrator.model.formatting import format_names
from orchestrator.model.log_values import format_log_value
from orchestrator.transfer.writer import TableWriter

_MAX_DISPLAYED_KEY_COUNT = 5


class RowKey:
    """The columns that identify a row of the table that `writer` writes."""

    def __init__(self, writer: TableWriter, columns: Sequence[Column]) -> None:
        self._writer, self.columns = writer, columns

    def build_match_sql(self, left_alias: str, right_alias: str) -> str:
        """Return the condition that the rows of two table aliases have the same key."""
        pairs = zip(
            self._list_expressions(left_alias), self._list_expressions(right_alias), strict=True
        )
        return " AND ".join(f"{left} = {right}" for left, right in pairs)

    def check_unique(self, table: DestinationTable, scope: Conditions) -> None:
        """Raise ProcessFailed if a key is NULL or repeated in the rows of `table` in `scope`."""
        names = [f"s.{table.quote_name(column.name)}" for column in self.columns]
        null_sql = " OR ".join(f"{name} IS NULL" for name in names)
        scope_sql, values = table.build_condition_sql(scope, "s")
        rows = table.session.run_query(
            f"SELECT COUNT(*), {', '.join(names)} FROM {table.full_name} s WHERE {scope_sql} "
            f"GROUP BY {', '.join(self._list_expressions('s'))} "
            f"HAVING COUNT(*) > 1 OR {null_sql} "
            f"ORDER BY 1 DESC, 2 {table.get_limit_sql(_MAX_DISPLAYED_KEY_COUNT)}",
            *values,
        )
        if rows:
            problem = (
                "NULL in its key" if any(v is None for r in rows for v in r) else "duplicate keys"
            )
            raise ProcessFailed(
                f"The result has {problem} ({format_names([c.name for c in self.columns])}). Each "
                "row needs a key of its own, so correct the rows or add a column to 'key'."
                f"{ERROR_DETAIL_MARKER}{'; '.join(map(self._format_key, rows))}."
            )

    def _format_key(self, row: Sequence[object]) -> str:
        row_count, *values = row
        cells = (
            f"{column.name}={'NULL' if value is None else format_log_value(value)}"
            for column, value in zip(self.columns, values, strict=True)
        )
        return f"{', '.join(cells)} in {row_count} row{'s' * (row_count != 1)}"

    def _list_expressions(self, alias: str) -> list[str]:
        table, expressions = self._writer.table, []
        for column in self.columns:
            expressions.append(name := f"{alias}.{table.quote_name(column.name)}")
            if table.may_merge_distinct_values(self._writer.get_source_column(column), column):
                expressions.append(table.get_exact_sql(name, column))
        return expressions


def append_rows_with_new_keys(
    writer: TableWriter, stage: DestinationTable, key: RowKey, scope: Conditions
) -> int:
    """Insert the rows of `stage` whose key the table lacks in `scope`, and return their count."""
    table = writer.table
    scope_sql, values = table.build_condition_sql(scope, "t", len(writer.metadata_values))
    # Unlike NOT EXISTS, a join lets SQLite build a temporary index if the table has none.
    return writer.append_selected(
        f"{stage.full_name} s LEFT JOIN {table.full_name} t ON {key.build_match_sql('t', 's')} "
        f"AND {scope_sql} WHERE t.{table.quote_name(key.columns[0].name)} IS NULL",
        *values,
    )
