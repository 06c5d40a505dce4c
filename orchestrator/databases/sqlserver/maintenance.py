"""Maintains the statistics and rowstore indexes of SQL Server tables."""

import math
from collections.abc import Sequence
from typing import Any

from orchestrator.databases.maintenance import (
    LOCK_TIMEOUT_SECONDS,
    IndexInfo,
    MaintainedTable,
    MaintenanceUnavailableError,
    TableMaintainer,
    WriterExecution,
    is_stale,
    match_table_names,
)
from orchestrator.databases.sqlserver.constants import DEFAULT_SCHEMA
from orchestrator.databases.sqlserver.editions import EDITION_SQL, Edition
from orchestrator.databases.sqlserver.syntax import quote_name
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.maintenance import IndexAction, TableName

#: The errors for a missing object or permission, and Babelfish's for an unsupported feature.
_UNAVAILABLE_ERRORS = (208, 229, 262, 297, 300, 916, 1088, 33557097)
#: The edition, or a column's type, allows no online rebuild.
_OFFLINE_ONLY = (1712, 2725)
_ONLINE_EDITIONS = (Edition.ENTERPRISE, Edition.AZURE_SQL_DATABASE, Edition.MANAGED_INSTANCE)
_ONLINE = "ONLINE = ON (WAIT_AT_LOW_PRIORITY (MAX_DURATION = 1 MINUTES, ABORT_AFTER_WAIT = SELF))"

_TABLES = """
    SELECT t.object_id, m.name, t.name, SCHEMA_NAME(), {columns}
    FROM sys.tables t JOIN sys.schemas m ON m.schema_id = t.schema_id {joins}
    WHERE LOWER(t.name) IN ({names})
"""
_WITH_STATISTICS = {
    "columns": """s.name, p.stats_id, p.[rows], p.modification_counter,
        (SELECT SUM(r.[rows]) FROM sys.partitions r
            WHERE r.object_id = t.object_id AND r.index_id < 2 AND s.has_filter = 0)""",
    # Some statistics cannot be updated, such as those of a columnstore index.
    "joins": """
        LEFT JOIN sys.stats s ON s.object_id = t.object_id AND s.no_recompute = 0 AND NOT EXISTS (
            SELECT 1 FROM sys.indexes i WHERE i.object_id = s.object_id AND i.index_id = s.stats_id
                AND (i.type NOT IN (1, 2) OR i.is_disabled = 1 OR i.is_hypothetical = 1))
        OUTER APPLY sys.dm_db_stats_properties(s.object_id, s.stats_id) p""",
}
_WITHOUT_STATISTICS = {"columns": "NULL, NULL, NULL, NULL, NULL", "joins": ""}
_INDEXES = """
    SELECT i.index_id, i.name, p.page_count, p.partition_number, p.avg_fragmentation_in_percent,
        (SELECT COUNT(*) FROM sys.partitions r
            WHERE r.object_id = i.object_id AND r.index_id = i.index_id),
        i.allow_page_locks
    FROM sys.dm_db_index_physical_stats(DB_ID(), {table_id}, NULL, NULL, 'LIMITED') p
    JOIN sys.indexes i ON i.object_id = p.object_id AND i.index_id = p.index_id
    WHERE i.type IN (1, 2) AND i.is_disabled = 0 AND i.is_hypothetical = 0
        AND p.alloc_unit_type_desc = 'IN_ROW_DATA' AND p.index_level = 0
    ORDER BY i.index_id, p.partition_number
"""
_REBUILD_OPTIONS = f"""
    SELECT {EDITION_SQL},
        (SELECT no_recompute FROM sys.stats WHERE object_id = ? AND stats_id = ?)
"""


class SqlServerMaintainer(TableMaintainer):
    _fragmentation: dict[IndexInfo, float]
    _index_ids_without_page_locks: set[int]

    def find_tables(
        self, names: Sequence[TableName], writer: WriterExecution | None, *, with_statistics: bool
    ) -> list[MaintainedTable]:
        sql = _TABLES.format(
            names=", ".join(f"LOWER({_quote_literal(table.name)})" for table in names),
            **(_WITH_STATISTICS if with_statistics else _WITHOUT_STATISTICS),
        )
        if not writer and (database := self.url.database):
            # The process's script may have switched this session to another database.
            sql = f"IF DB_NAME() <> {_quote_literal(database)} USE {quote_name(database)};{sql}"
        stale_by_table: dict[MaintainedTable, list[str]] = {}
        for table_id, schema, name, login_schema, statistic, *counts in self._run_query(sql):
            is_default_schema = schema in (login_schema, DEFAULT_SCHEMA)
            for declared_name in match_table_names(names, schema, name, is_default_schema):
                table = MaintainedTable(declared_name, table_id, schema, name)
                stale_names = stale_by_table.setdefault(table, [])
                if _is_statistic_stale(*counts):
                    stale_names.append(statistic)
        return [
            table._replace(stale_statistics=stale_names)
            for table, stale_names in stale_by_table.items()
        ]

    def refresh_statistics(self, table: MaintainedTable) -> None:
        statistics = ", ".join(map(quote_name, table.stale_statistics))
        self._run_query(f"UPDATE STATISTICS {quote_name(table.schema, table.name)} ({statistics})")

    def list_indexes(self, table: MaintainedTable) -> list[IndexInfo]:
        rows = self._run_query(_INDEXES.format(table_id=int(table.id)))
        self._fragmentation = {
            IndexInfo(
                index_id, name, page_count, partition_number if partition_count > 1 else None
            ): percent or 0
            for index_id, name, page_count, partition_number, percent, partition_count, _ in rows
        }
        self._index_ids_without_page_locks = {row[0] for row in rows if not row[-1]}
        return list(self._fragmentation)

    def measure_fragmentation(self, table: MaintainedTable, index: IndexInfo) -> float:
        return self._fragmentation[index]

    def defragment_index(
        self, table: MaintainedTable, index: IndexInfo, action: IndexAction
    ) -> IndexAction:
        has_page_locks = index.id not in self._index_ids_without_page_locks
        alter = f"ALTER INDEX {quote_name(index.name)} ON {quote_name(table.schema, table.name)}"
        partition = f" PARTITION = {int(index.partition)}" if index.partition else ""
        if action is IndexAction.REORGANIZE and has_page_locks:
            self._run_query(f"{alter} REORGANIZE{partition}")
            return action
        rebuild = f"{alter} REBUILD{partition}"
        ((edition, no_recompute),) = self._run_query(_REBUILD_OPTIONS, table.id, index.id)
        # A rebuild that does not repeat this option drops it.
        options = ["STATISTICS_NORECOMPUTE = ON"] if no_recompute and not index.partition else []
        if edition in _ONLINE_EDITIONS:
            # Without page locks, a parallel online rebuild can leave the index fragmented.
            online_options = [*options, _ONLINE] + ([] if has_page_locks else ["MAXDOP = 1"])
            try:
                self._run_query(f"{rebuild} WITH ({', '.join(online_options)})")
                return IndexAction.REBUILD
            except ProcessFailed as error:
                if error.failures[0].number not in _OFFLINE_ONLY:
                    raise
        if action is IndexAction.REORGANIZE:
            raise ProcessFailed(
                "The index has ALLOW_PAGE_LOCKS = OFF, which prevents REORGANIZE, and cannot be "
                'rebuilt online. Allow page locks, or set indexRebuildMode="2" on the output for '
                "a rebuild that blocks readers."
            )
        self._run_query(rebuild + (f" WITH ({', '.join(options)})" if options else ""))
        return action

    def _run_query(self, sql: str, *values: object) -> list[Any]:
        settings_sql = f"SET LOCK_TIMEOUT {LOCK_TIMEOUT_SECONDS * 1000}; SET DEADLOCK_PRIORITY LOW;"
        try:
            return self.session.run_query(f"{settings_sql} {sql}", *values)
        except ProcessFailed as error:
            if error.failures[0].number in _UNAVAILABLE_ERRORS:
                raise MaintenanceUnavailableError(*error.failures) from None
            raise


def _is_statistic_stale(
    statistic_id: int | None,
    sampled_row_count: int | None,
    change_count: int | None,
    row_count: int | None,
) -> bool:
    if statistic_id is None:
        return False
    if sampled_row_count is None:
        # The statistic was created while the table was empty.
        return is_stale(row_count or 0, 0)
    # For a large table, the server's own threshold is the lower one.
    change_count = change_count or 0
    return is_stale(change_count, sampled_row_count) or change_count > max(
        500, math.sqrt(1000 * sampled_row_count)
    )


def _quote_literal(text: str) -> str:
    """Return `text` as a SQL string literal.

    A bound value would cost round trips to prepare the batch.
    """
    return "N'" + text.replace("'", "''") + "'"
