"""The psycopg connection through which SQLAlchemy reaches a store on PostgreSQL."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import psycopg
from psycopg.abc import PQGen

from orchestrator.databases.base import CONNECT_TIMEOUT_SECONDS
from orchestrator.databases.errors import describe_timeout
from orchestrator.databases.postgresql.store_requests import PipelinedRequestSender

_CANCEL_TIMEOUT_SECONDS = 1


class PostgresqlStoreConnection(psycopg.Connection[Any]):
    """A psycopg connection with a client-side request timeout, and a pipeline of requests.

    An unresponsive server does not enforce `statement_timeout`.
    """

    timeout_seconds: float = CONNECT_TIMEOUT_SECONDS

    @cached_property
    def request_sender(self) -> PipelinedRequestSender:
        return PipelinedRequestSender(self)

    def cursor(self, *args: Any, **kwargs: Any) -> Any:
        self.request_sender.send_queue()
        return super().cursor(*args, **kwargs)

    def _deallocate(self, name: bytes | None) -> PQGen[None]:
        # After a ROLLBACK, DROP or ALTER, psycopg deallocates all of the session's statements.
        if name is None:
            self.request_sender.forget_prepared_statements()
        return super()._deallocate(name)

    def wait(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().wait(*args, **{"timeout": self.timeout_seconds, **kwargs})
        except psycopg.errors._WaitTimeout:
            # Otherwise a backend that waits for a lock outlives its connection.
            with suppress(psycopg.Error):
                self.cancel_safe(timeout=_CANCEL_TIMEOUT_SECONDS)
            self.close()
            raise psycopg.OperationalError(
                describe_timeout("The server", self.timeout_seconds)
            ) from None
