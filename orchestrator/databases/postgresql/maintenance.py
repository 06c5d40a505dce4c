"""Maintains the statistics and indexes of PostgreSQL tables.

Only the privileges of the table's owner are required.
"""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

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
from orchestrator.databases.postgresql.bloat import estimate_bloat_percent
from orchestrator.databases.postgresql.session import APPLICATION_NAME_PREFIX
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.maintenance import IndexAction, TableName

#: The timeout of a wait that blocks no reader or writer.
_NONBLOCKING_TIMEOUT_SECONDS = 30
#: The timeout of a plain REINDEX, including its lock wait, since it blocks the table's readers.
_BLOCKING_TIMEOUT_SECONDS = 2
_MAX_BLOCKING_REBUILD_BYTES = 64 * 2**20
_POLL_INTERVAL_SECONDS = 0.05
_LOCK_SPACE = int.from_bytes(b"sprm")
_NOT_PERMITTED, _TIMED_OUT = "42501", ("55P03", "57014")

_PAGES = "pg_relation_size(c.oid) / current_setting('block_size')::int"
# A session flushes its counters some time after its commit. Until then, only it can see them.
# Before version 15, they then pass through the statistics collector, where no session can.
_COUNTS = f"""
    format('%I.%I', n.nspname, c.relname), c.reltuples, c.relpages, {_PAGES},
    pg_stat_get_mod_since_analyze(c.oid) + pg_stat_get_xact_tuples_inserted(c.oid)
        + pg_stat_get_xact_tuples_updated(c.oid) + pg_stat_get_xact_tuples_deleted(c.oid),
    pg_stat_get_analyze_count(c.oid) + pg_stat_get_autoanalyze_count(c.oid) > 0,
    current_setting('track_counts')::bool AND current_setting('server_version_num')::int >= 150000
"""
_TABLES = f"""
    SELECT c.oid, n.nspname, c.relname, c.relkind = 'p', pg_table_is_visible(c.oid), {_COUNTS}
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE (SELECT set_config('lock_timeout', '{LOCK_TIMEOUT_SECONDS}s', false)) IS NOT NULL
        AND c.relkind IN ('r', 'p', 'm') AND c.relpersistence <> 't'
        AND lower(c.relname) = ANY(ARRAY(
            SELECT lower(json_array_elements_text($1::json) COLLATE "C")))
"""
_LEAVES = "SELECT $1::oid UNION SELECT relid FROM pg_partition_tree($1::oid) WHERE isleaf"
_PARTITIONS = f"""
    SELECT {_COUNTS} FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.oid IN ({_LEAVES}) AND c.relkind = 'r'
"""
# A session has flushed its counters by the time that it leaves pg_stat_activity.
_UNFLUSHED_SESSIONS = """
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
        AND (application_name = $1 OR NOT starts_with(application_name, 'orchestrator '))
        AND (state_change IS NULL OR state_change > now() - make_interval(secs => $2))
    LIMIT 1
"""
_MAY_ANALYZE = """
    SELECT pg_has_role(relowner, 'USAGE') OR pg_has_role(datdba, 'USAGE')
        OR CASE WHEN current_setting('server_version_num')::int >= 170000
            THEN has_table_privilege(c.oid, 'MAINTAIN') END
    FROM pg_class c, pg_database WHERE c.oid = $1 AND datname = current_database()
"""
_TABLE_INDEXES = f"pg_index i JOIN pg_class c ON c.oid = i.indexrelid WHERE indrelid IN ({_LEAVES})"
_INDEXES = f"""
    SELECT c.oid, c.relname, {_PAGES} FROM {_TABLE_INDEXES}
        AND c.relkind = 'i' AND i.indisvalid AND NOT i.indisexclusion
        AND c.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')
    ORDER BY c.relname
"""
_INVALID_INDEXES = f"""
    SELECT c.oid::regclass::text FROM {_TABLE_INDEXES}
        AND NOT i.indisvalid AND c.relname ~ '_cc(new|old)[0-9]*$'
"""
_INDEX = """
    SELECT indexrelid::regclass::text, indrelid, pg_relation_size(indrelid)
    FROM pg_index WHERE indexrelid = $1
"""
_OLD_SNAPSHOTS = """
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend'
        AND backend_xmin IS NOT NULL AND xact_start < now() - make_interval(secs => $1)
"""
_LOCK_HOLDERS = """
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = $1 AND pid IS DISTINCT FROM pg_backend_pid()
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND mode <> 'ShareUpdateExclusiveLock'
"""


class _TableStatistics(NamedTuple):
    """The planner's size estimates for a table, and the table's changes since the last ANALYZE."""

    sql_name: str
    #: Negative if the table has never been analyzed, or has been truncated since.
    estimated_row_count: float
    estimated_page_count: int
    page_count: int | None
    change_count: int
    was_analyzed: bool
    has_current_counters: bool

    def is_stale(self, may_lag: bool) -> bool:
        page_count = self.page_count or 0
        return (
            is_stale(self.change_count, max(self.estimated_row_count, 0))
            or abs(page_count - self.estimated_page_count) > 1 + self.estimated_page_count / 10
            or (self.estimated_row_count < 0 and self.was_analyzed and page_count > 0)
            or (page_count > 1 and (may_lag or not self.has_current_counters))
        )


class PostgresqlMaintainer(TableMaintainer):
    def find_tables(
        self, names: Sequence[TableName], writer: WriterExecution | None, *, with_statistics: bool
    ) -> list[MaintainedTable]:
        may_lag = (
            with_statistics and writer is not None and self._may_have_unflushed_counters(writer)
        )
        spellings = [form for table in names for form in (table.name, table.name.lower())]
        tables: list[MaintainedTable] = []
        for row in self._run_query(_TABLES, json.dumps(spellings)):
            table_id, schema, name, is_partitioned, is_visible, *counts = row
            matches = match_table_names(names, schema, name, is_visible or schema == "public")
            stale_names: Sequence[str] = ()
            if matches and with_statistics:
                statistics = _TableStatistics(*counts)
                if is_partitioned:
                    stale_names = self._find_stale_partitions(table_id, statistics, may_lag)
                elif statistics.is_stale(may_lag):
                    stale_names = [statistics.sql_name]
            tables += (
                MaintainedTable(match, table_id, schema, name, stale_names) for match in matches
            )
        return tables

    def refresh_statistics(self, table: MaintainedTable) -> None:
        # Without the privilege, ANALYZE would skip the table and succeed.
        if not any(is_allowed for (is_allowed,) in self._run_query(_MAY_ANALYZE, table.id)):
            raise MaintenanceUnavailableError(
                f"The login does not own {table.schema}.{table.name}. Make it a member of the "
                "owner's role, or set the parameter analyze_stats to 0."
            )
        self._run_query(f"ANALYZE {', '.join(table.stale_statistics)}")

    @contextmanager
    def lock_table(self, table: MaintainedTable) -> Iterator[None]:
        """Hold an advisory lock on `table`.

        The lock is acquired by polling, because a statement that blocked on the lock would deadlock
        with the holder's concurrent rebuild.
        """
        lock_key = (_LOCK_SPACE << 32) + table.id
        self._run_query(f"SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'")
        for _ in self._poll_until_timeout("Another process was maintaining the table"):
            if self._run_query("SELECT pg_try_advisory_lock($1::bigint)", lock_key)[0][0]:
                break
        try:
            yield
        finally:
            with suppress(ProcessFailed):
                self._run_query("SELECT pg_advisory_unlock($1::bigint)", lock_key)

    def list_indexes(self, table: MaintainedTable) -> list[IndexInfo]:
        # Otherwise a policy could hide rows, and so make a healthy index look too large.
        self._run_query("SET row_security = off")
        return [IndexInfo(*row) for row in self._run_query(_INDEXES, table.id)]

    def measure_fragmentation(self, table: MaintainedTable, index: IndexInfo) -> float:
        with _translate_permission_errors():
            return estimate_bloat_percent(self.session, index.id, index.page_count)

    def defragment_index(
        self, table: MaintainedTable, index: IndexInfo, action: IndexAction
    ) -> IndexAction:
        for name, table_id, table_bytes in self._run_query(_INDEX, index.id):
            may_block = action is IndexAction.REBUILD and table_bytes <= _MAX_BLOCKING_REBUILD_BYTES
            if not (may_block and self._try_blocking_rebuild(name)):
                self._rebuild_index_concurrently(name, table_id)
        return action

    def clean_up_rebuild(self, table: MaintainedTable) -> None:
        for (name,) in self._run_query(_INVALID_INDEXES, table.id):
            try:
                with self._override_setting("lock_timeout", f"{LOCK_TIMEOUT_SECONDS}s"):
                    self._run_query(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
            except ProcessFailed as error:
                raise ProcessFailed(
                    f"The invalid index {name} remains until the next maintenance: {error}"
                ) from None

    def _may_have_unflushed_counters(self, writer: WriterExecution) -> bool:
        """Return whether a session of `writer` may still have unflushed statistics counters.

        Poll up to three times, and return False as soon as there is no such session.
        """
        for delay_seconds in (0, _POLL_INTERVAL_SECONDS / 5, _POLL_INTERVAL_SECONDS):
            time.sleep(delay_seconds)
            application_name = f"{APPLICATION_NAME_PREFIX}{writer.execution_id}"
            if not self._run_query(
                _UNFLUSHED_SESSIONS, application_name, writer.duration_seconds + 1
            ):
                return False
        return True

    def _find_stale_partitions(
        self, table_id: int, parent: _TableStatistics, may_lag: bool
    ) -> list[str]:
        """Return the names of the stale partitions of table `table_id`.

        If a partition is stale and so are the statistics of the table as a whole, return only
        the name of `parent`. Analyzing the parent also analyzes every partition. `may_lag` is
        true if the change counters may not yet include the latest writes.
        """
        partitions = [_TableStatistics(*row) for row in self._run_query(_PARTITIONS, table_id)]
        stale_partitions = [partition for partition in partitions if partition.is_stale(may_lag)]
        row_count = sum(max(partition.estimated_row_count, 0) for partition in partitions)
        has_drifted = is_stale(
            abs(row_count - parent.estimated_row_count), parent.estimated_row_count
        )
        if stale_partitions and (
            has_drifted
            or is_stale(sum(partition.change_count for partition in stale_partitions), row_count)
        ):
            return [parent.sql_name]
        return [partition.sql_name for partition in stale_partitions]

    def _try_blocking_rebuild(self, name: str) -> bool:
        """Rebuild the index `name` with a non-concurrent REINDEX, and return False on a timeout.

        Unlike a concurrent rebuild, this statement does not wait for long queries on other tables.
        """
        try:
            with self._override_setting("statement_timeout", f"{_BLOCKING_TIMEOUT_SECONDS}s"):
                self._run_query(f"REINDEX INDEX {name}")
        except ProcessFailed as error:
            self.session.listener.raise_if_stopped()
            if error.failures[0].sql_state not in _TIMED_OUT:
                raise
            return False
        return True

    def _rebuild_index_concurrently(self, name: str, table_id: int) -> None:
        # The rebuild would wait for each old snapshot, delay the dependents, and then time out.
        if self._run_query(_OLD_SNAPSHOTS, _NONBLOCKING_TIMEOUT_SECONDS):
            raise ProcessFailed(
                f"A query has been running for more than {_NONBLOCKING_TIMEOUT_SECONDS} s."
            )
        # A transaction that outlasted the rebuild would also block the drop of its invalid index.
        holders = set(self._run_query(_LOCK_HOLDERS, table_id))
        for _ in self._poll_until_timeout("A transaction was using the table"):
            if not holders or not (
                holders := holders.intersection(self._run_query(_LOCK_HOLDERS, table_id))
            ):
                break
        # If this handler dies, let the server finish the rebuild. Some servers lack this setting.
        with suppress(ProcessFailed):
            self._run_query("SET client_connection_check_interval = 0")
        with self._override_setting("lock_timeout", f"{_NONBLOCKING_TIMEOUT_SECONDS}s"):
            self._run_query(f"REINDEX INDEX CONCURRENTLY {name}")

    def _poll_until_timeout(self, reason: str) -> Iterator[None]:
        """Yield once for each poll. At the timeout, raise ProcessFailed with `reason`."""
        deadline = time.monotonic() + _NONBLOCKING_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            yield
            self.session.listener.raise_if_stopped()
            time.sleep(_POLL_INTERVAL_SECONDS)
        raise ProcessFailed(f"{reason} for more than {_NONBLOCKING_TIMEOUT_SECONDS} s.")

    @contextmanager
    def _override_setting(self, name: str, value: str) -> Iterator[None]:
        ((previous_value, _),) = self._run_query(
            "SELECT current_setting($1), set_config($1, $2, false)", name, value
        )
        try:
            yield
        finally:
            with suppress(ProcessFailed):
                self._run_query("SELECT set_config($1, $2, false)", name, previous_value)

    def _run_query(self, sql: str, *values: object) -> list[Any]:
        with _translate_permission_errors():
            return self.session.run_query(sql, *values)


@contextmanager
def _translate_permission_errors() -> Iterator[None]:
    try:
        yield
    except ProcessFailed as error:
        if error.failures[0].sql_state == _NOT_PERMITTED:
            raise MaintenanceUnavailableError(*error.failures) from None
        raise
