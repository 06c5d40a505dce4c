"""A connection to the SSIS catalog on which every request has a timeout."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Concatenate, Self

from orchestrator.config.project import Project
from orchestrator.databases.session import NullListener, SessionListener
from orchestrator.databases.sqlserver import ssis
from orchestrator.databases.sqlserver.session import SqlServerSession
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.process import Definition
from workers.sql.sessions import resolve_process_database
from workers.timeouts import CallTimeoutError, start_background_call, wait_for_result

_REQUEST_TIMEOUT_SECONDS = 120
_CLOSE_TIMEOUT_SECONDS = 0.2


class CatalogTimeoutError(ProcessFailed):
    """The catalog has not responded, and may still execute the request."""


class CatalogConnection:
    """A connection that opens on first use, and again after `close` or a timeout.

    A request is abandoned as soon as `is_cancelled` is true.
    """

    def __init__(
        self,
        project: Project,
        definition: Definition,
        is_cancelled: Callable[[], bool] = lambda: False,
        listener: SessionListener | None = None,
    ) -> None:
        self._listener = listener or NullListener()
        self._database, self._url = resolve_process_database(project, definition)
        self._is_cancelled = is_cancelled
        self._session: SqlServerSession | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run_request[**P, T](
        self,
        request: Callable[Concatenate[SqlServerSession, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Call `request(session, *args, **kwargs)` with a timeout, and return its result.

        Open the catalog session first if none is open. On a timeout, discard the session
        and raise CatalogTimeoutError.
        """
        session = self._session = self._session or self._call_with_timeout(
            self._open_session, _close_session
        )
        try:
            return self._call_with_timeout(
                lambda: request(session, *args, **kwargs), lambda _: session.close()
            )
        except CatalogTimeoutError:
            self._session = None
            start_background_call(session.abort_connection)
            raise
        except ProcessFailed as error:
            raise ssis.add_login_hint(error) from None

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            with suppress(CallTimeoutError):
                wait_for_result(start_background_call(session.close), _CLOSE_TIMEOUT_SECONDS)

    def _open_session(self) -> SqlServerSession:
        try:
            session = self._database.connect(self._url, self._listener)
        except ProcessFailed as error:
            raise ssis.add_login_hint(error) from None
        if not isinstance(session, SqlServerSession):
            session.close()
            raise ProcessFailed(
                "An SSIS package needs a connection to the SQL Server that has SSISDB."
            )
        return session

    def _call_with_timeout[T](
        self, function: Callable[[], T], clean_up: Callable[[Future[T]], None]
    ) -> T:
        """Return the result of `function`, or raise CatalogTimeoutError.

        After a timeout, `clean_up` is called with the future when `function` eventually returns.
        """
        future = start_background_call(function)
        try:
            return wait_for_result(future, _REQUEST_TIMEOUT_SECONDS, self._is_cancelled)
        except CallTimeoutError as error:
            future.add_done_callback(clean_up)
            raise CatalogTimeoutError(f"A request to the SSIS catalog timed out. {error}") from None


def _close_session(future: Future[SqlServerSession]) -> None:
    if not future.exception():
        future.result().close()
