"""Timeouts for calls that a driver cannot interrupt, such as a login to an unresponsive server."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

lazy from sqlalchemy import URL

from orchestrator.model.execution_errors import ProcessFailed
from workers.context import ExecutionContext, ExecutionInterruptedError
lazy from orchestrator.databases.base import Database
lazy from orchestrator.databases.session import Session

LOCK_RETRY_INTERVAL_SECONDS = 0.2

_POLL_INTERVAL_SECONDS = 0.05
_CANCEL_INTERVAL_SECONDS = 0.5
_LOCK_CHECK_COUNT = 5

# The stages of a stop, in seconds from its start.
#: A second session starts to log in.
_LOGIN_START_SECONDS = 2
#: The cancel counts as ignored, and the second session terminates the first.
_GRACE_SECONDS = 5
#: A server that has not answered the login counts as frozen.
_LOGIN_DEADLINE_SECONDS = 6
#: The latest time at which the socket is shut down.
_ABORT_DEADLINE_SECONDS = 7
#: The execution stops waiting for the server.
_FINAL_DEADLINE_SECONDS = 8.5


class CallTimeoutError(Exception):
    """The call has not returned. It continues on its thread, and may still take effect."""


def start_background_call[T](function: Callable[[], T]) -> Future[T]:
    """Call `function` on a daemon thread, and return a future for its result or exception.

    A daemon thread cannot delay the exit of the process.
    """
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future


def wait_for_result[T](
    future: Future[T], timeout_seconds: float, is_cancelled: Callable[[], bool] = lambda: False
) -> T:
    """Return the result of `future`.

    Raise CallTimeoutError after `timeout_seconds`, or as soon as `is_cancelled` returns true.
    """
    started_at = time.monotonic()
    while not wait([future], _POLL_INTERVAL_SECONDS).done:
        elapsed_seconds = time.monotonic() - started_at
        if elapsed_seconds >= timeout_seconds or is_cancelled():
            raise CallTimeoutError(f"The server did not respond within {elapsed_seconds:.0f} s.")
    return future.result()


def run_interruptible_call[T](
    context: ExecutionContext,
    function: Callable[[], T],
    clean_up: Callable[[T], None] = lambda _: None,
) -> T:
    """Return the result of `function`, which must have no side effects.

    If the execution is stopped first, abandon the call and raise ExecutionInterruptedError.
    `clean_up` receives the result of an abandoned call.
    """
    future = start_background_call(function)
    try:
        return wait_for_result(future, math.inf, lambda: context.stop_status is not None)
    except CallTimeoutError:
        future.add_done_callback(
            lambda _: None if future.exception() else clean_up(future.result())
        )
        raise ExecutionInterruptedError from None


class SessionCanceller:
    """Stops a session in stages: cancel, terminate from a second session, shut down the socket."""

    def __init__(
        self, session: Session, database: Database, url: URL, lock_id: int, execution_id: int
    ) -> None:
        self._session = session
        self._database, self._url = database, url
        self._lock_id, self._execution_id = lock_id, execution_id
        self._started_at: float | None = None
        self._next_cancel_at = 0.0
        self._cancel_call: Future[None] | None = None
        self._termination_call: Future[None] | None = None
        self._is_termination_due = threading.Event()
        self._has_logged_in = self._has_released_lock = self.has_aborted_connection = False

    @property
    def is_termination_unconfirmed(self) -> bool:
        return self.has_aborted_connection and not self._has_released_lock

    def escalate_cancel(self) -> None:
        """Perform the cancellation stage that is due. Call it repeatedly after a stop request."""
        now = time.monotonic()
        self._started_at = self._started_at or now
        if now < self._next_cancel_at:
            return
        self._next_cancel_at = now + _CANCEL_INTERVAL_SECONDS
        if self._cancel_call is None or self._cancel_call.done():
            # On a thread, since a cancel blocks if the server is frozen.
            self._cancel_call = start_background_call(self._session.cancel_statement)
        if now - self._started_at >= _LOGIN_START_SECONDS and not self._termination_call:
            self._start_termination()
        if now - self._started_at >= _GRACE_SECONDS:
            self.terminate_session(_ABORT_DEADLINE_SECONDS)
            self.has_aborted_connection = True
            self._session.abort_connection()

    def terminate_session(self, deadline_seconds: float = _FINAL_DEADLINE_SECONDS) -> None:
        """Terminate the session through a second session.

        Wait for the termination until at most `deadline_seconds` after the stop began.
        """
        self._is_termination_due.set()
        if self._has_released_lock:
            return
        self._started_at = started_at = self._started_at or time.monotonic()
        self._start_termination()
        if call := self._termination_call:
            wait([call], started_at + _LOGIN_DEADLINE_SECONDS - time.monotonic())
            if self._has_logged_in:
                wait([call], started_at + deadline_seconds - time.monotonic())

    def _start_termination(self) -> None:
        call = self._termination_call
        if self._session.has_lock and (call is None or call.done()):
            # On a thread, since a server that ignores a cancel may ignore a login too.
            self._termination_call = start_background_call(self._terminate_lock_holder)

    def _terminate_lock_holder(self) -> None:
        """Terminate the session that holds the lock.

        If that session ignored the cancel, confirm the termination by acquiring its lock.
        """
        with suppress(ProcessFailed), self._database.open_internal_session(self._url) as session:
            self._has_logged_in = True
            self._is_termination_due.wait(_FINAL_DEADLINE_SECONDS)
            session.terminate_lock_holder(self._lock_id, self._execution_id)
            has_ignored_cancel = time.monotonic() - (self._started_at or 0) >= _GRACE_SECONDS
            for _ in range(_LOCK_CHECK_COUNT if has_ignored_cancel else 0):
                if session.try_acquire_lock(self._lock_id, 0):
                    self._has_released_lock = True
                    return
                time.sleep(LOCK_RETRY_INTERVAL_SECONDS)
