"""Keeps a read outside a transaction from deadlocking with the store's writers.

Under locking READ COMMITTED, a join holds shared locks on one table while it waits for the next,
and the leader may lock the two tables in the opposite order. Such a read therefore uses row
versioning if the database allows it. Otherwise the read gets a short lock timeout, at which it
releases its locks and is retried. Writes and transactions always use READ COMMITTED with no lock
timeout.
"""

import re
from enum import Enum, auto

from orchestrator.databases.base import STORE_SCHEMA
from orchestrator.databases.query import RunQuery

WRITE_SETTINGS = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCK_TIMEOUT -1"
ALLOW_SNAPSHOT_SQL = "ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON"
#: The database no longer allows snapshot isolation, or cannot provide this snapshot.
SNAPSHOT_ERRORS = frozenset({3950, 3952, 3953, 3954, 3956, 3957, 3958, 3961})

_SNAPSHOT_SETTINGS = "SET TRANSACTION ISOLATION LEVEL SNAPSHOT; SET LOCK_TIMEOUT -1"
_LOCKING_SETTINGS = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCK_TIMEOUT {}"
#: The timeouts increase so that long transactions cannot starve a read. The last one repeats.
_LOCK_TIMEOUTS_MS = (100, 200, 400, 800)
#: READPAST waits for no row lock, and SNAPSHOT rejects it.
_READ = re.compile(r"\s*SELECT\b(?!.*\bREADPAST\b)", re.DOTALL)
_OPTIONS_SQL = (
    "SELECT is_read_committed_snapshot_on, snapshot_isolation_state "
    "FROM sys.databases WHERE name = DB_NAME()"
)
_SNAPSHOT_STATE_ON = 1
# Only a login that can alter the database is sure to see every table.
_IS_DEDICATED_SQL = (
    "SELECT CASE WHEN HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'CONTROL') = 1 "
    "AND NOT EXISTS (SELECT 1 FROM sys.tables "
    f"WHERE is_ms_shipped = 0 AND SCHEMA_NAME(schema_id) <> '{STORE_SCHEMA}') THEN 1 ELSE 0 END"
)


class ReadIsolation(Enum):
    READ_COMMITTED_SNAPSHOT = auto()
    SNAPSHOT = auto()
    LOCKING = auto()


def is_read_statement(sql: str) -> bool:
    return _READ.match(sql) is not None


def detect_read_isolation(run_query: RunQuery) -> ReadIsolation:
    for is_read_committed_snapshot_on, snapshot_state in run_query(_OPTIONS_SQL):
        if is_read_committed_snapshot_on:
            return ReadIsolation.READ_COMMITTED_SNAPSHOT
        if snapshot_state == _SNAPSHOT_STATE_ON:
            return ReadIsolation.SNAPSHOT
    return ReadIsolation.LOCKING


def get_read_settings(isolation: ReadIsolation, timeout_count: int) -> str:
    """Return the SET statements for a read that has had `timeout_count` lock timeouts."""
    if isolation is ReadIsolation.READ_COMMITTED_SNAPSHOT:
        return WRITE_SETTINGS
    if isolation is ReadIsolation.SNAPSHOT:
        return _SNAPSHOT_SETTINGS
    index = min(timeout_count, len(_LOCK_TIMEOUTS_MS) - 1)
    return _LOCKING_SETTINGS.format(_LOCK_TIMEOUTS_MS[index])


def allow_snapshot_if_dedicated(run_query: RunQuery) -> None:
    """Allow snapshot isolation, unless the database has tables outside the store's schema.

    The option changes no query's result, but every update of those tables would write row versions.
    """
    is_locking = detect_read_isolation(run_query) is ReadIsolation.LOCKING
    if is_locking and run_query(_IS_DEDICATED_SQL)[0][0]:
        run_query(ALLOW_SNAPSHOT_SQL)
