"""Applies the log entries that other sessions, such as a package's, have written to the store."""

from collections import defaultdict
from collections.abc import Callable

from sqlalchemy import Connection

from orchestrator.model.execution_log import ExecutionLog, PendingLogEntry
from orchestrator.store import execution_log, pending_log, watermarks


def apply_pending_logs(connection: Connection, mask: Callable[[str], str]) -> bool:
    """Apply one chunk of due log entries. Return True if there were any, since more may remain."""
    by_execution: defaultdict[int, list[PendingLogEntry]] = defaultdict(list)
    for entry in pending_log.pop_due_entries(connection):
        by_execution[entry.execution_id].append(entry)
    for execution_id, entries in by_execution.items():
        stored = execution_log.load_stored_log(connection, execution_id)
        if stored is None:
            continue
        log = ExecutionLog(
            stored.log_level,
            mask,
            properties=stored.properties,
            event_count=stored.event_count,
            watermark_time=stored.watermark_time,
        )
        for entry in entries:
            log.add_entry(entry)
        execution_log.add_events(connection, stored.batch_id, stored.execution_id, log.events)
        if log.property_update_count:
            execution_log.amend_log(connection, stored.execution_id, log)
        if log.watermark is not None:
            watermarks.promote_watermark(connection, stored.execution_id)
    return bool(by_execution)
