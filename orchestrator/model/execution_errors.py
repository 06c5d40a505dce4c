"""The errors that end an execution, and the details that are stored about each."""

from orchestrator.model.records import Record

#: In an error message, the text after this marker may quote the rows that caused the error.
ERROR_DETAIL_MARKER = " Detail: "


class Failure(Record, frozen=True):
    """One error of an execution, as the Error table stores it."""

    message: str
    number: int | None = None
    sql_state: str | None = None
    database: str | None = None
    schema: str | None = None
    routine: str | None = None
    line: int | None = None


class ProcessFailed(Exception):
    """The process's work failed. The first of `failures` is the cause."""

    def __init__(self, *failures: Failure | str) -> None:
        self.failures = [
            Failure(failure) if isinstance(failure, str) else failure for failure in failures
        ]
        super().__init__(self.failures[0].message)

    def add_prefix(self, prefix: str) -> ProcessFailed:
        """Return a ProcessFailed with the same failures, and `prefix` before the first message."""
        cause, *other_failures = self.failures
        return ProcessFailed(cause._replace(message=f"{prefix}: {cause.message}"), *other_failures)


class DatabaseConnectionError(ProcessFailed):
    """The connection failed, so no statement was sent to the database."""

    #: Whether a retry may succeed. A wrong password is permanent, and retries can lock an account.
    is_transient = False


class WaitTimeoutError(ProcessFailed):
    """A <WaitFor> condition was not met within its timeout. The execution is not retried."""


class UnconfirmedStopError(ProcessFailed):
    """The execution was cancelled, but its work may still be running.

    The error message is stored with the stopped execution.
    """


class SkipExecution(Exception):
    """The process has no work to run, as with a view. Its execution ends as Skipped."""
