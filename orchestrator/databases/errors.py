"""The dialect-independent categories of database errors, and the errors of a failed login."""

import re
from enum import Enum, auto

from orchestrator.model.execution_errors import DatabaseConnectionError, Failure

#: Drivers report most login failures without an error code, so these match the message.
_PERMANENT_FAILURE_PATTERN = re.compile(
    r"authenticat|login failed|no password|pg_hba|certificate|does not exist|can't open lib"
    r"|data source name|can't load plugin|no module|shares server sessions",
    re.IGNORECASE,
)


class ErrorCategory(Enum):
    """The result of `Database.classify_error`."""

    #: The server rolled the transaction back, for a deadlock or a serialization failure.
    DEADLOCK = auto()
    LOCK_TIMEOUT = auto()
    MISSING_TABLE = auto()
    #: Any other error that a retry may avoid, such as a failover.
    TRANSIENT = auto()
    OTHER = auto()

    @property
    def is_transient(self) -> bool:
        """Return whether the same request may succeed if it is sent again."""
        return self in (ErrorCategory.DEADLOCK, ErrorCategory.LOCK_TIMEOUT, ErrorCategory.TRANSIENT)


class TransientConnectionError(DatabaseConnectionError):
    """A connection failed or timed out, for a reason that a retry may avoid."""

    is_transient = True


def is_permanent_connection_failure(message: str) -> bool:
    """Return whether `message` reports a wrong login, certificate, database name or driver.

    A retry cannot correct these errors, and repeated logins can lock an account.
    """
    return _PERMANENT_FAILURE_PATTERN.search(message) is not None


def build_connection_error(failure: Failure) -> DatabaseConnectionError:
    """Return the exception for the connection failure `failure`.

    The exception is transient unless the message reports a permanent failure.
    """
    if is_permanent_connection_failure(failure.message):
        return DatabaseConnectionError(failure)
    return TransientConnectionError(failure)


def describe_timeout(subject: str, timeout_seconds: float) -> str:
    """Return the message that `subject` did not respond within `timeout_seconds`."""
    return (
        f"{subject} did not respond within {timeout_seconds:g} s. "
        "It may be frozen, or another session may hold a lock."
    )
