"""Classifies PostgreSQL's errors."""

import re

from orchestrator.databases.errors import ErrorCategory
from orchestrator.model.execution_errors import Failure

#: A message pattern, since a generic driver reports no SQLSTATE.
_MISSING_TABLE_PATTERN = re.compile(r"relation .* does not exist", re.IGNORECASE)
_SERIALIZATION_FAILURE, _DEADLOCK_DETECTED = "40001", "40P01"
_LOCK_NOT_AVAILABLE, _READ_ONLY_TRANSACTION = "55P03", "25006"


def classify_failure(failure: Failure) -> ErrorCategory:
    """Return the category of `failure`, which a session reported."""
    if failure.sql_state in (_SERIALIZATION_FAILURE, _DEADLOCK_DETECTED):
        return ErrorCategory.DEADLOCK
    if failure.sql_state == _LOCK_NOT_AVAILABLE:
        return ErrorCategory.LOCK_TIMEOUT
    if _MISSING_TABLE_PATTERN.search(failure.message):
        return ErrorCategory.MISSING_TABLE
    return ErrorCategory.OTHER


def classify_driver_error(error: BaseException) -> ErrorCategory:
    """Return the category of a psycopg error from the store."""
    sql_state = getattr(error, "sqlstate", None)
    if sql_state == _DEADLOCK_DETECTED:
        return ErrorCategory.DEADLOCK
    # A server is read-only for a while around a failover.
    return ErrorCategory.TRANSIENT if sql_state == _READ_ONLY_TRANSACTION else ErrorCategory.OTHER
