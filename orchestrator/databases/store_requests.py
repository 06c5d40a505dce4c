"""Sends the store's compiled statements to a database driver."""

from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import Dialect


class RequestSender:
    """Sends statements on one driver connection, and raises the driver's own errors.

    This class sends each statement at once. A subclass may queue those that have no result.
    """

    def __init__(self, driver_connection: Any, dialect: Dialect) -> None:
        self._driver_connection = driver_connection
        #: The dialect in whose parameter style the statements must be compiled.
        self.dialect = dialect

    def fetch_rows(self, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        return list(self._run_on_cursor(lambda cursor: cursor.execute(sql, parameters).fetchall()))

    def execute_write(self, sql: str, parameters: Sequence[Any]) -> int:
        """Execute `sql`, and return the number of affected rows."""
        return int(self._run_on_cursor(lambda cursor: cursor.execute(sql, parameters).rowcount))

    def queue_writes(self, sql: str, parameter_sets: Sequence[Sequence[Any]]) -> None:
        """Execute `sql` for each of `parameter_sets`, before any later statement.

        In a transaction, an error may be raised by that later statement instead of by this call.
        """
        if len(parameter_sets) == 1:
            self.execute_write(sql, parameter_sets[0])
        else:
            self._run_on_cursor(lambda cursor: cursor.executemany(sql, parameter_sets))

    def begin_transaction(self, begin_sql: str) -> None:
        self._run_on_cursor(lambda cursor: cursor.execute(begin_sql))

    def commit_transaction(self) -> None:
        self._run_on_cursor(lambda cursor: cursor.execute("COMMIT"))

    def roll_back_transaction(self, rollback_sql: str) -> None:
        self._run_on_cursor(lambda cursor: cursor.execute(rollback_sql))

    def defer_log_flush(self) -> None:
        """Let the open transaction commit without a log flush, if the database supports that.

        A crash may then undo the transaction, but not once a later one has committed normally.
        """
        return

    def _run_on_cursor[T](self, action: Callable[[Any], T]) -> T:
        cursor = self._driver_connection.cursor()
        result = action(cursor)
        cursor.close()
        return result
