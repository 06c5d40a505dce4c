"""Maintains SQLite's statistics, which exist only for indexes. Fragmentation is not measured."""

import time
from collections.abc import Sequence
from typing import Any

from orchestrator.databases.maintenance import (
    LOCK_TIMEOUT_SECONDS,
    MaintainedTable,
    TableMaintainer,
    WriterExecution,
    is_stale,
)
from orchestrator.databases.script import quote_identifier
from orchestrator.databases.session import NullListener, SessionListener
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.maintenance import TableName

_INDEXED_TABLES = """
    SELECT DISTINCT tbl_name FROM main.sqlite_master
    WHERE type = 'index' OR name = 'sqlite_stat1' OR sql LIKE '%WITHOUT ROWID%'
"""
_ANALYZED_ROW_COUNT = "SELECT max(CAST(stat AS INTEGER)) FROM main.sqlite_stat1 WHERE tbl = ?"


class SqliteMaintainer(TableMaintainer):
    def find_tables(
        self, names: Sequence[TableName], writer: WriterExecution | None, *, with_statistics: bool
    ) -> list[MaintainedTable]:
        if not with_statistics:
            return []
        indexed_tables = {name.lower(): name for (name,) in self._run_query(_INDEXED_TABLES)}
        tables = []
        for declared_name in names:
            name = indexed_tables.get(declared_name.name.lower())
            if name and declared_name.schema.lower() in ("", "main"):
                sql_name = quote_identifier("main", name)
                ((row_count,),) = self._run_query(f"SELECT count(*) FROM {sql_name}")
                analyzed_count = (
                    "sqlite_stat1" in indexed_tables
                    and self._run_query(_ANALYZED_ROW_COUNT, name)[0][0]
                )
                if is_stale(abs(row_count - int(analyzed_count or 0)), int(analyzed_count or 0)):
                    tables.append(MaintainedTable(declared_name, 0, "main", name, [sql_name]))
        return tables

    def refresh_statistics(self, table: MaintainedTable) -> None:
        # Analyze only a sample, since the whole file is locked meanwhile.
        self._run_query("PRAGMA analysis_limit = 10000")
        self._run_query(f"ANALYZE {table.stale_statistics[0]}")

    def _run_query(self, sql: str, *values: object) -> list[Any]:
        listener, self.session.listener = (
            self.session.listener,
            _LockTimeoutListener(self.session.listener),
        )
        try:
            return self.session.run_query(sql, *values)
        finally:
            self.session.listener = listener


class _LockTimeoutListener(NullListener):
    """A listener that raises ProcessFailed after `LOCK_TIMEOUT_SECONDS`.

    A SQLite session waits for a lock until its listener raises, so this acts as a lock timeout.
    """

    def __init__(self, listener: SessionListener) -> None:
        self._listener = listener
        self._deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS

    def raise_if_stopped(self) -> None:
        self._listener.raise_if_stopped()
        if time.monotonic() > self._deadline:
            raise ProcessFailed(f"The database was locked for {LOCK_TIMEOUT_SECONDS} s.")
