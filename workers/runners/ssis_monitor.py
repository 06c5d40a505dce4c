"""Polls one SSIS execution until it ends, and stops it when a stop is requested."""

import threading
import time

from orchestrator.databases.sqlserver import ssis
from orchestrator.model.execution_errors import Failure, ProcessFailed, UnconfirmedStopError
from orchestrator.model.status import ExecutionStatus
from workers.context import ExecutionContext, ExecutionInterruptedError
from workers.runners.ssis_connection import CatalogConnection
from workers.timeouts import start_background_call

_MIN_POLL_INTERVAL_SECONDS = 0.05
_MAX_POLL_INTERVAL_SECONDS = 2.0
_STOP_POLL_INTERVAL_SECONDS = 0.25
_STOP_RETRY_INTERVAL_SECONDS = 1.0
#: How long the catalog has to confirm a stop. A recovery attempt follows a timeout at once, so
#: each of the two attempts gets half.
_STOP_TIMEOUT_SECONDS = {ExecutionStatus.STOPPED: 9.0, ExecutionStatus.TIMED_OUT: 4.5}
_MAX_ERROR_COUNT = 100
#: The number of attempts to read the messages of a package that has ended.
_MAX_FINAL_POLL_COUNT = 3
_RECOVERY_HINT = (
    "No second copy is started: `orchestrator restart` queries the catalog again. If you know "
    "that the package has ended, use `orchestrator rewind` or `orchestrator skip`."
)


class ExecutionMonitor:
    """Polls the catalog for the status and messages of one SSIS execution.

    The package runs on the server, so a lost connection only delays the next poll.
    """

    def __init__(self, context: ExecutionContext, catalog_id: int, *, has_timed_out: bool) -> None:
        """Initialize the monitor for the SSIS execution `catalog_id`.

        `has_timed_out` means that an earlier attempt has begun to stop the package.
        """
        self._has_timed_out = has_timed_out
        self._context = context
        self._package_name = ssis.parse_package_name(context.definition.body)
        self._catalog_id = catalog_id
        self._status: int | None = None
        self._is_missing = False
        self._last_message_id = 0
        self._poll_error: ProcessFailed | None = None
        self._stop_error: ProcessFailed | None = None
        #: In `context.elapsed_seconds`. None until the stop has been requested from the catalog.
        self._stop_deadline: float | None = None
        self._is_finished = threading.Event()
        self.errors: list[Failure] = []

    def wait_for_final_status(self) -> int:
        """Wait for the package to end, and return its final status.

        Raise ProcessFailed if the catalog reports no final status.
        """
        context, interval = self._context, _MIN_POLL_INTERVAL_SECONDS
        failed_final_poll_count = 0
        catalog = CatalogConnection(context.project, context.definition, self._is_stop_action_due)
        try:
            with catalog:
                while not self._is_stop_overdue():
                    if context.has_lost_ownership:
                        # Another handler monitors the package now.
                        raise ExecutionInterruptedError
                    if self._stop_status and self._stop_deadline is None:
                        timeout_seconds = _STOP_TIMEOUT_SECONDS[self._stop_status]
                        self._stop_deadline = context.elapsed_seconds + timeout_seconds
                        start_background_call(self._request_stop)
                    if not self._poll_catalog(catalog):
                        interval = _MAX_POLL_INTERVAL_SECONDS
                        failed_final_poll_count += self._status in ssis.FINAL_STATUS_DESCRIPTIONS
                        if failed_final_poll_count == _MAX_FINAL_POLL_COUNT:
                            context.reports.add_warning(
                                "The package has ended, but its messages cannot be read."
                            )
                            break
                    elif self._is_missing or self._status in ssis.FINAL_STATUS_DESCRIPTIONS:
                        break
                    self._sleep_until_stop_action(
                        _STOP_POLL_INTERVAL_SECONDS if self._stop_status else interval
                    )
                    interval = min(interval * 1.3, _MAX_POLL_INTERVAL_SECONDS)
        finally:
            self._is_finished.set()
        if self._stop_status and self._status != ssis.SUCCEEDED:
            context.request_stop(self._stop_status)
        if self._status not in ssis.FINAL_STATUS_DESCRIPTIONS:
            raise self._build_unknown_outcome_error()
        return self._status

    @property
    def _stop_status(self) -> ExecutionStatus | None:
        inherited_status = ExecutionStatus.TIMED_OUT if self._has_timed_out else None
        return self._context.stop_status or inherited_status

    def _is_stop_overdue(self) -> bool:
        return (
            self._stop_deadline is not None and self._context.elapsed_seconds >= self._stop_deadline
        )

    def _is_stop_action_due(self) -> bool:
        """Return whether a stop is newly requested or overdue.

        In either case, the current catalog request or sleep must end.
        """
        is_new_stop = self._stop_status is not None and self._stop_deadline is None
        return is_new_stop or self._is_stop_overdue()

    def _sleep_until_stop_action(self, seconds: float) -> None:
        end_time = time.monotonic() + seconds
        while time.monotonic() < end_time and not self._is_stop_action_due():
            time.sleep(_MIN_POLL_INTERVAL_SECONDS)

    def _poll_catalog(self, catalog: CatalogConnection) -> bool:
        """Read the status and any new messages. Return whether the catalog responded."""
        try:
            status = catalog.run_request(ssis.get_status, self._catalog_id)
            self._status, self._is_missing = status or self._status, status is None
            while messages := catalog.run_request(
                ssis.list_messages, self._catalog_id, self._last_message_id
            ):
                for message in messages:
                    self._record_message(message)
                if self._is_stop_action_due():
                    return False
        except ProcessFailed as error:
            catalog.close()
            if not (self._poll_error or self._stop_status):
                self._context.reports.add_warning(
                    f"Cannot query the SSIS catalog, and will retry: {error}"
                )
            self._poll_error = error
            return False
        return True

    def _record_message(self, message: ssis.SsisMessage) -> None:
        context, package = self._context, self._package_name
        self._last_message_id = message.id
        text = (message.text or "").strip()
        if message.type != ssis.ERROR:
            context.say(text)
            context.log_event(text, is_warning=message.type == ssis.WARNING)
            return
        context.say(f"Error: {text}")
        if len(self.errors) < _MAX_ERROR_COUNT:
            source = message.source or package.file
            self.errors.append(
                Failure(text, message.code, None, package.folder, package.project, source)
            )

    def _request_stop(self) -> None:
        """Call the catalog's stop_operation until it succeeds or monitoring ends.

        The call blocks, so it uses a separate connection.
        """
        with CatalogConnection(self._context.project, self._context.definition) as catalog:
            while True:
                try:
                    catalog.run_request(ssis.stop_execution, self._catalog_id)
                    self._stop_error = None
                    return
                except ProcessFailed as error:
                    # The catalog rejects a stop of an execution that is not running yet.
                    self._stop_error = error
                    catalog.close()
                if self._is_finished.wait(_STOP_RETRY_INTERVAL_SECONDS):
                    return

    def _build_unknown_outcome_error(self) -> ProcessFailed:
        subject = f"SSIS execution {self._catalog_id}"
        if self._is_missing:
            cause = "is no longer in the catalog, or this login may no longer see it."
        elif self._status is None:
            cause = f"may still be running: its status could not be read. {self._poll_error}"
        else:
            status_name = ssis.ACTIVE_STATUS_NAMES.get(self._status, "unknown")
            cause = f"may still be running: its last status was {self._status} ({status_name})."
        if self._stop_error and not self._is_missing:
            cause += f" stop_operation failed: {self._stop_error}"
        error_type = UnconfirmedStopError if self._stop_status else ProcessFailed
        return error_type(f"{subject} {cause}\n{_RECOVERY_HINT}", *self.errors)
