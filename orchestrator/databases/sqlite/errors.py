"""Classifies SQLite's errors."""

import sqlite3

from orchestrator.databases.errors import ErrorCategory
from orchestrator.model.execution_errors import Failure

#: SQLite's busy wait cannot be interrupted, so it is kept short and repeated.
BUSY_TIMEOUT_SECONDS = 0.1


def classify_failure(failure: Failure) -> ErrorCategory:
    """Return the category of `failure`, which a session reported."""
    is_table_missing = "no such table" in failure.message.lower()
    return ErrorCategory.MISSING_TABLE if is_table_missing else ErrorCategory.OTHER


def is_busy_error(error: BaseException | None) -> bool:
    """Return whether `error` reports that another connection has locked the database file.

    The failed statement can then be retried.
    """
    return getattr(error, "sqlite_errorcode", None) in (
        sqlite3.SQLITE_BUSY,
        sqlite3.SQLITE_BUSY_RECOVERY,
    )
