"""Classifies SQL Server's errors."""

import re

from orchestrator.databases.errors import ErrorCategory
from orchestrator.databases.odbc_errors import DiagnosticRecord
from orchestrator.model.execution_errors import Failure

DEADLOCK_VICTIM = 1205
LOCK_TIMEOUT = 1222

_SESSION_KILLED = 596
_SERIALIZATION_FAILURE = "40001"
#: The second message is Babelfish's.
_MISSING_TABLE_PATTERN = re.compile(r"invalid object name|relation .* does not exist", re.I)
#: Driver 18 reports IMC01 to IMC06 for a broken connection that it cannot recover.
_RECOVERY_STATE_PREFIX = "IMC"
#: HY000 is the state of every error that the driver does not map, such as Azure's 40613.
_TRANSIENT_STATES = (_SERIALIZATION_FAILURE, "HY000")
_TRANSIENT_NUMBERS = frozenset(
    {
        # The server is starting or stopping, or the database is recovering or failing over.
        *(921, 922, 926, 927, 976, 978, 983, 3906, 4060, 4221, 6005, 18401),
        # Azure SQL is reconfiguring or throttling the database.
        *(10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920),
    }
)


def classify_failure(failure: Failure) -> ErrorCategory:
    """Return the category of `failure`, which a session reported."""
    if failure.number == DEADLOCK_VICTIM or failure.sql_state == _SERIALIZATION_FAILURE:
        return ErrorCategory.DEADLOCK
    if failure.number == LOCK_TIMEOUT:
        return ErrorCategory.LOCK_TIMEOUT
    if _MISSING_TABLE_PATTERN.search(failure.message):
        return ErrorCategory.MISSING_TABLE
    return ErrorCategory.OTHER


def classify_driver_error(error: BaseException) -> ErrorCategory:
    """Return the category of a pyodbc error from the store."""
    record = DiagnosticRecord.from_exception(error)
    if record.number == DEADLOCK_VICTIM:
        return ErrorCategory.DEADLOCK
    if record.number == LOCK_TIMEOUT:
        return ErrorCategory.LOCK_TIMEOUT
    return ErrorCategory.TRANSIENT if _is_transient(record) else ErrorCategory.OTHER


def is_disconnect(record: DiagnosticRecord) -> bool:
    return (
        record.is_link_failure
        or record.state.startswith(_RECOVERY_STATE_PREFIX)
        or record.number == _SESSION_KILLED
    )


def _is_transient(record: DiagnosticRecord) -> bool:
    return (
        is_disconnect(record)
        # pyodbc reports only the first record, so a warning can hide any error.
        or record.is_informational
        or record.state in _TRANSIENT_STATES
        or record.number in _TRANSIENT_NUMBERS
    )
