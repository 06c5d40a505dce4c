"""Reads the entries that the logging routines store for sessions other than a handler's.

The PendingLogEntry table is installed with the routines: in the store, and on each connection that
`install-logging` has registered.
"""

from collections.abc import Iterable
from itertools import batched

from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Connection,
    Index,
    MetaData,
    Table,
    Unicode,
    delete,
    exists,
    insert,
    select,
)

from orchestrator.databases import get_database
from orchestrator.databases.base import STORE_SCHEMA
from orchestrator.model.execution import Effect
from orchestrator.model.execution_log import PendingLogEntry
from orchestrator.model.status import ExecutionStatus, ProcessStatus
from orchestrator.store.columns import Timestamp, column, unquoted
from orchestrator.store.execution_log import build_job_state_column
from orchestrator.store.executions import BATCH_PROCESS_JOIN, BATCH_TARGET_JOIN
from orchestrator.store.tables import batch_process, batch_target, execution, logging_connection

pending_log_entry = Table(
    unquoted("PendingLogEntry"),
    MetaData(schema=STORE_SCHEMA),
    column("PendingLogEntryId", BigInteger, primary_key=True),
    column("ExecutionId", BigInteger),
    column("LoggedDateTime", Timestamp),
    column("PropertyName", Unicode(), nullable=True),
    column("EntryText", Unicode(), nullable=True),
    column("RowsAffected", BigInteger, nullable=True),
    column("IsWarning", Boolean, nullable=True),
    Index("ix_pending_log_execution", "ExecutionId"),
)

_MAX_ENTRIES_PER_STATEMENT = 1000
#: The handler has not stored its own properties yet, or a recovery attempt may still inherit them.
_IS_UNRESOLVED = execution.c.EndDateTime.is_(None) | (
    execution.c.Effect.in_((Effect.UNKNOWN.value, Effect.COMPLETE.value))
    & (execution.c.EndStatus != ExecutionStatus.DONE.value)
    & (build_job_state_column("Status") != ProcessStatus.DONE.value)
)
_IS_DUE = pending_log_entry.c.PropertyName.is_(None) | ~(
    exists()
    .select_from(
        execution.join(batch_process, BATCH_PROCESS_JOIN).outerjoin(batch_target, BATCH_TARGET_JOIN)
    )
    .where(execution.c.ExecutionId == pending_log_entry.c.ExecutionId, _IS_UNRESOLVED)
)


def pop_due_entries(connection: Connection) -> list[PendingLogEntry]:
    """Remove and return the oldest due entries in the store's own table.

    An event is always due. A property is due once the outcome of its execution is resolved.
    """
    entries = read_entries(connection, _IS_DUE)
    remove_entries(connection, [entry.id for entry in entries])
    return entries


def read_entries(connection: Connection, condition: ColumnElement[bool]) -> list[PendingLogEntry]:
    """Return the oldest committed entries that meet `condition`.

    At most `_MAX_ENTRIES_PER_STATEMENT` entries are returned.
    """
    entry_id = pending_log_entry.c.PendingLogEntryId
    query = (
        select(pending_log_entry)
        .where(condition)
        .order_by(entry_id)
        .limit(_MAX_ENTRIES_PER_STATEMENT)
    )
    query = get_database(connection.dialect.name).skip_uncommitted_rows(query, pending_log_entry)
    return list(map(PendingLogEntry._make, connection.execute(query)))


def remove_entries(connection: Connection, entry_ids: Iterable[int]) -> None:
    entry_id = pending_log_entry.c.PendingLogEntryId
    for chunk in batched(entry_ids, _MAX_ENTRIES_PER_STATEMENT, strict=False):
        connection.execute(delete(pending_log_entry).where(entry_id.in_(chunk)))


def list_logging_connections(connection: Connection) -> list[str]:
    """Return the names of the connections on which the logging routines are installed."""
    return sorted(connection.scalars(select(logging_connection.c.ConnectionName)))


def add_logging_connection(connection: Connection, name: str) -> None:
    if name not in list_logging_connections(connection):
        connection.execute(insert(logging_connection).values(ConnectionName=name))
