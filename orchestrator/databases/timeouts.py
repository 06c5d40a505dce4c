"""Applies a timeout to this program's own requests to a user's database."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.databases.errors import TransientConnectionError, describe_timeout
from orchestrator.databases.session import NullListener, Session
from orchestrator.model.execution_errors import ProcessFailed

#: How long a cancel has to take effect before the connection is shut down.
_CANCEL_TIMEOUT_SECONDS = 2


@contextmanager
def enforce_request_timeout(session: Session, timeout_seconds: float) -> Iterator[None]:
    """Interrupt the request of `session` if the `with` block exceeds `timeout_seconds`.

    The interrupted request raises TransientConnectionError.
    """
    has_finished, has_expired = threading.Event(), threading.Event()
    error = TransientConnectionError(describe_timeout("The database", timeout_seconds))

    def interrupt_request() -> None:
        if has_finished.wait(timeout_seconds):
            return
        has_expired.set()
        if isinstance(session.listener, NullListener):
            # A session that polls, as for SQLite's lock, has no running request to cancel.
            session.listener.timeout_error = error
        threading.Thread(target=session.cancel_statement, daemon=True).start()
        if not has_finished.wait(_CANCEL_TIMEOUT_SECONDS):
            session.abort_connection()

    threading.Thread(target=interrupt_request, daemon=True).start()
    try:
        yield
    except ProcessFailed:
        if has_expired.is_set():
            raise error from None
        raise
    finally:
        has_finished.set()
