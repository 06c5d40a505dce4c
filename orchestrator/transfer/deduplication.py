"""Appends the rows that a table lacks, from a result that overlaps the table's newest rows."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from orchestrator.databases.results import Column
from orchestrator.databases.table import Conditions, DestinationTable
from orchestrator.model.execution_errors import ERROR_DETAIL_MARKER, ProcessFailed
from orchestrator.model.log_values import format_log_value
from orchestrator.transfer.keys import RowKey, append_rows_with_new_keys
from orchestrator.transfer.merge import WriteCounts
from orchestrator.transfer.writer import TableWriter


class RowIdentity(NamedTuple):
    """The names of the source columns by which an incremental copy recognizes a copied row."""

    cursor: str
    primary_key: Sequence[str]
    #: The columns of the first run. Any other column is NULL in the rows from before it was added.
    initial_columns: Collection[str]


def append_missing_rows(
    writer: TableWriter, identity: RowIdentity, key: Sequence[Column], scope: Conditions
) -> WriteCounts:
    """Insert the rows of the result that the table does not have in `scope`.

    Two rows are the same if they have equal values in the cursor and in `key`. If `key` is empty,
    all their values must be equal. The caller must hold the lock for `scope`.
    """
    table, cursor = writer.table, writer.find_column(identity.cursor, "cursor")
    version_key = RowKey(writer, list(dict.fromkeys([cursor, *key])))
    if not table.has_matching_row(scope):
        row_count = writer.append_rows()
        if key:
            version_key.check_unique(table, scope)
        return WriteCounts(row_count, row_count)
    if table.has_matching_row({**scope, cursor.name: None}):
        raise ProcessFailed(
            f"The table has rows in which the cursor '{cursor.name}' is NULL, as after a change of "
            "the cursor, so they could be copied again. Fill in that column, or run "
            "`orchestrator submit-batch --full-refresh`."
        )
    stage, row_count = writer.stage_rows(version_key.columns)
    inserted_count = 0
    if key:
        version_key.check_unique(stage, {})
    else:
        matcher = _KeylessMatcher(writer, stage, cursor, scope)
        inserted_count = matcher.append_unpaired_rows(identity.initial_columns)
    inserted_count += append_rows_with_new_keys(writer, stage, version_key, scope)
    return WriteCounts(row_count, inserted_count)


class _KeylessMatcher:
    """Pairs staged rows with equal rows of the table, for the cursor values that both have.

    Identical rows are paired one to one.
    """

    def __init__(
        self, writer: TableWriter, stage: DestinationTable, cursor: Column, scope: Conditions
    ) -> None:
        self._writer, self._stage, self._cursor = writer, stage, cursor
        self._table = table = writer.table
        self._cursor_sql = table.quote_name(cursor.name)
        self._columns_sql = table.join_names(writer.columns)
        #: The table's rows that have the cursor value of a staged row.
        self._overlap = table.create_staging_table("overlap", writer.columns)
        scope_sql, values = table.build_condition_sql(scope, "t")
        table.session.execute_dml(
            f"INSERT INTO {self._overlap.full_name} SELECT {self._columns_sql} "
            f"FROM {table.full_name} t WHERE {scope_sql} AND {self._build_cursor_test(stage)}",
            *values,
        )
        self._overlap.prepare_join([cursor])

    def append_unpaired_rows(self, initial_names: Collection[str]) -> int:
        """Insert the staged rows that have no partner, and return their count.

        Raise ProcessFailed if both sides have such rows with one cursor value. The staged row could
        then be either a new row, or an update of the table's row.
        """
        writer = self._writer
        rows_sql = self._remove_pairs(
            f"SELECT {self._columns_sql}, 1 AS sprockit_is_staged FROM {self._stage.full_name} "
            f"WHERE {self._build_cursor_test(self._overlap)} "
            f"UNION ALL SELECT {self._columns_sql}, 0 FROM {self._overlap.full_name}",
            writer.columns,
        )
        initial_keys = {self._table.truncate_name(name).lower() for name in initial_names}
        initial_columns = [
            column
            for column in writer.columns
            if column.name.lower() in initial_keys or column == self._cursor
        ]
        if initial_columns != writer.columns:
            rows_sql = self._remove_pairs(rows_sql, initial_columns)
        if ambiguous_rows := self._table.session.run_query(
            f"SELECT {self._cursor_sql} FROM ({rows_sql}) r GROUP BY {self._cursor_sql} "
            "HAVING MIN(sprockit_is_staged) < MAX(sprockit_is_staged) "
            f"ORDER BY 1 {self._table.get_limit_sql(1)}"
        ):
            name = self._cursor.name
            raise ProcessFailed(
                f"The source has a row with the same '{name}' as a different row of the table, so "
                "it may be either an update of that row or a new row. Set 'key' on <OutputTable> "
                "to the columns that identify a row."
                f"{ERROR_DETAIL_MARKER}{name}={format_log_value(ambiguous_rows[0][0])}."
            )
        return writer.append_selected(f"({rows_sql}) s WHERE sprockit_is_staged = 1")

    def _remove_pairs(self, rows_sql: str, columns: Sequence[Column]) -> str:
        """Return a query for the rows of `rows_sql` that have no partner with equal `columns`."""
        table = self._table
        values_sql = ", ".join(table.get_exact_sql(table.quote_name(c.name), c) for c in columns)
        window = f"PARTITION BY {values_sql}"
        # In each group, the table's rows are numbered before the staged rows.
        return f"""
            SELECT {self._columns_sql}, sprockit_is_staged FROM (
                SELECT r.*,
                    ROW_NUMBER() OVER ({window} ORDER BY sprockit_is_staged) AS sprockit_number,
                    SUM(1 - sprockit_is_staged) OVER ({window}) AS sprockit_table_count,
                    SUM(sprockit_is_staged) OVER ({window}) AS sprockit_staged_count
                FROM ({rows_sql}) r
            ) r WHERE sprockit_number > CASE sprockit_is_staged
                WHEN 1 THEN 2 * sprockit_table_count ELSE sprockit_staged_count END
        """

    def _build_cursor_test(self, table: DestinationTable) -> str:
        return f"{self._cursor_sql} IN (SELECT {self._cursor_sql} FROM {table.full_name})"
