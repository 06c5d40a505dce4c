"""Reads the entries that other sessions, such as a package's, have logged for an execution."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

lazy from sqlalchemy import Connection, select

from orchestrator.model.errors import OrchestratorError
from orchestrator.model.execution_log import MAX_EVENT_COUNT, PendingLogEntry
from workers.context import ExecutionContext
from workers.timeouts import CallTimeoutError, start_background_call, wait_for_result
lazy from orchestrator.databases.targets import get_default_target
lazy from orchestrator.store import pending_log
lazy from orchestrator.store.columns import Now
lazy from orchestrator.store.store import Store

#: What `PendingLogReader.read_entries` raises if the entries cannot be read.
COLLECTION_ERRORS = (OrchestratorError, CallTimeoutError)

_CLOCK_TOLERANCE = timedelta(seconds=2)
_REQUEST_TIMEOUT_SECONDS = 30
#: Applies once the execution has been stopped, or has timed out.
_STOPPED_REQUEST_TIMEOUT_SECONDS = 4
_DISCONNECT_TIMEOUT_SECONDS = 1


class PendingLogReader:
    """Reads and deletes an execution's rows in the PendingLogEntry table of one connection.

    Reading does not delete the rows, so a later attempt can read entries that this attempt failed
    to record.
    """

    def __init__(self, context: ExecutionContext, connection_name: str) -> None:
        self._context = context
        self.connection_name = connection_name
        self.entry_ids: list[int] = []
        self._is_abandoned = False
        self._store: Store | None = None
        self._events: list[PendingLogEntry] = []

    def read_entries(self) -> None:
        """Read the pending entries, log the properties, and keep the events for `log_events`.

        Properties are logged immediately because logging them is idempotent.
        """
        context, columns = self._context, pending_log.pending_log_entry.c
        server_start = self._run_request(
            lambda connection: (
                connection.execute(select(Now())).scalar_one()
                - timedelta(seconds=context.elapsed_seconds)
            )
        )
        # Older entries with this id were for another store, or for this one before a restore.
        condition = (columns.ExecutionId == context.execution_id) & (
            columns.LoggedDateTime >= server_start - _CLOCK_TOLERANCE
        )
        if earlier_execution := context.spec.in_doubt_execution:
            # A package continues to log under the id of the execution that started it.
            condition |= columns.ExecutionId == earlier_execution.execution_id

        def read_page(connection: Connection) -> list[PendingLogEntry]:
            last_id = self.entry_ids[-1] if self.entry_ids else 0
            return pending_log.read_entries(
                connection, condition & (columns.PendingLogEntryId > last_id)
            )

        while entries := self._run_request(read_page):
            for entry in entries:
                self.entry_ids.append(entry.id)
                # Convert from that server's clock to the store's.
                entry = entry._replace(time=context.claim.start + (entry.time - server_start))
                if entry.property_name is not None:
                    context.reports.add_entry(entry)
                elif len(self._events) <= MAX_EVENT_COUNT:
                    self._events.append(entry)

    def abandon_requests(self) -> None:
        """Make a blocked request raise CallTimeoutError. Any thread may call this."""
        self._is_abandoned = True

    def log_events(self) -> None:
        for event in self._events:
            self._context.reports.add_entry(event)

    def delete_entries(self) -> None:
        """Delete the entries that have been read, and log a warning if that fails."""
        if not self.entry_ids:
            return
        try:
            self._run_request(
                lambda connection: pending_log.remove_entries(connection, self.entry_ids)
            )
        except COLLECTION_ERRORS as error:
            self._context.reports.add_warning(
                f"Collected entries remain in PendingLogEntry on connection "
                f"'{self.connection_name}': {error}"
            )

    def close(self) -> None:
        if self._store:
            with suppress(CallTimeoutError):
                wait_for_result(
                    start_background_call(self._store.disconnect), _DISCONNECT_TIMEOUT_SECONDS
                )

    def _run_request[T](self, request: Callable[[Connection], T]) -> T:
        context = self._context
        store = self._store = self._store or Store(
            context.project, get_default_target(context.project, self.connection_name)
        ).with_timeout(_REQUEST_TIMEOUT_SECONDS)
        deadline = context.elapsed_seconds + _STOPPED_REQUEST_TIMEOUT_SECONDS

        def connect_and_run() -> T:
            with store.connect() as connection:
                return request(connection)

        def is_cancelled() -> bool:
            is_overdue = context.stop_status is not None and context.elapsed_seconds >= deadline
            return self._is_abandoned or is_overdue

        return wait_for_result(
            start_background_call(connect_and_run), _REQUEST_TIMEOUT_SECONDS, is_cancelled
        )
