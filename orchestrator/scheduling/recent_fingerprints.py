"""Shares the fingerprints of large tables between the executions of one batch.

Otherwise a table would be scanned once by each of its readers. A fingerprint is withdrawn when an
execution may have written its table, and after `MAX_AGE_SECONDS`, in case another program has.
"""

from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.model.names import get_table_key
from orchestrator.model.run_records import LARGE_TABLE_ROW_COUNT, Fingerprint, RunRecord

MAX_AGE_SECONDS = 60


class _Entry(NamedTuple):
    fingerprint: Fingerprint
    #: No later than the fingerprint was taken.
    observed_at: float


class RecentFingerprints:
    def __init__(self) -> None:
        #: By unqualified table name, since one table can have several keys, and then by key.
        self._entries: dict[str, dict[str, _Entry]] = {}
        #: For each open execution: its reservation time, and the tables that have been written
        #: since, or None if any table may have been.
        self._open_executions: dict[object, tuple[float, set[str] | None]] = {}

    def start_execution(
        self, job: object, names: Iterable[str], now: float
    ) -> dict[str, Fingerprint]:
        """Record the reservation of `job`, and return the fingerprints of tables named `names`."""
        self._open_executions[job] = now, set()
        fingerprints = {}
        for table in map(get_table_key, names) if self._entries else ():
            entries = self._entries.get(table, {})
            for key, entry in list(entries.items()):
                if 0 <= now - entry.observed_at <= MAX_AGE_SECONDS:
                    fingerprints[key] = entry.fingerprint
                else:
                    del entries[key]
        return fingerprints

    def end_execution(self, job: object, record: RunRecord | None, *, has_run: bool) -> None:
        """Apply the end of `job`. Without a complete `record`, it may have written any table."""
        reserved_at, outdated_tables = self._open_executions.pop(job, (0, None))
        if record is None or record.forced_run_reason:
            self._entries.clear()
            self._open_executions = dict.fromkeys(self._open_executions, (0, None))
            return
        for table in map(get_table_key, record.output_keys if has_run else ()):
            self._entries.pop(table, None)
            for _, other_outdated_tables in self._open_executions.values():
                if other_outdated_tables is not None:
                    other_outdated_tables.add(table)
        for key, fingerprint in record.fingerprints.items():
            table = get_table_key(key)
            is_current = outdated_tables is not None and table not in outdated_tables
            if is_current and fingerprint.row_count >= LARGE_TABLE_ROW_COUNT:
                entries = self._entries.setdefault(table, {})
                # The execution may only be repeating the fingerprint that it was given.
                observed_at = entries[key].observed_at if key in entries else reserved_at
                entries[key] = _Entry(fingerprint, observed_at)
