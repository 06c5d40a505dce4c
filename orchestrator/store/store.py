"""Provides connections and transactions on the store."""

import logging
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from datetime import datetime
from itertools import islice
from typing import Any, Self

from sqlalchemy import Connection, Engine, Executable
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, SQLAlchemyError

from orchestrator.config.project import Project
from orchestrator.databases import resolve_url
from orchestrator.databases.errors import ErrorCategory
from orchestrator.databases.targets import resolve_target
from orchestrator.model.errors import InvalidInputError, PreconditionError, StoreUnavailableError
from orchestrator.model.formatting import collapse_whitespace
from orchestrator.model.targets import Target
from orchestrator.store import lease
from orchestrator.store.clock import FilteredClock, get_store_time
from orchestrator.store.compiled_statements import open_request_sender
from orchestrator.store.deadlocks import StoreDeadlockError
from orchestrator.store.watchdog import Watchdog

log = logging.getLogger(__name__)


# SQL Server takes at most 2,100 parameters in a statement.
_MAX_IN_LIST_LENGTH = 1000
#: The default request timeout is the larger of these, so that it outlasts a frozen leader's lock.
_MIN_TIMEOUT_SECONDS, _TIMEOUT_LEASES = 60, 2
_MIN_HEARTBEAT_TIMEOUT_SECONDS = 2


class _SharedConnection:
    """A mutex-protected connection that avoids a pool checkout per store operation."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._connection: Connection | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> Connection:
        self._lock.acquire()
        try:
            self._connection = self._connection or self._engine.connect()
        except BaseException:
            self._lock.release()
            raise
        return self._connection

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type:
                self.close()
        finally:
            self._lock.release()

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


class Store:
    """The database that holds the Sprockit tables.

    Open the store with `schema.open_store`, which checks the format. With `target`, the object
    connects to the target's database instead, which holds only the logging routines and their
    table.
    """

    def __init__(
        self,
        project: Project,
        target: Target | None = None,
        *,
        is_read_only: bool = False,
    ) -> None:
        self._description = f"'{target.name}'" if target else "the store"
        self.database, url = (
            resolve_target(project, target)
            if target
            else resolve_url(project.store, project.root, self._description)
        )
        if not self.database.can_hold_store:
            raise InvalidInputError(
                f"The URL of {self._description} starts with '{url.drivername}', but this needs "
                "SQLite, PostgreSQL or SQL Server."
            )
        #: The host and the database, without the login or the query, which may hold a password.
        self.name = "/".join(filter(None, (url.host, url.database))) or url.drivername
        try:
            self._engine = self.database.create_store_engine(url)
        except (ImportError, OSError) as error:
            raise self.build_unavailable_error(error) from None
        except (ArgumentError, ValueError) as error:
            raise InvalidInputError(
                f"An option in the URL of {self._description} is not valid: {error}"
            ) from None
        self._shared_connection: _SharedConnection | None = None
        self._lease_seconds = project.lease_seconds
        self._timeout_seconds = max(_MIN_TIMEOUT_SECONDS, _TIMEOUT_LEASES * project.lease_seconds)
        self._heartbeat_timeout_seconds = max(
            _MIN_HEARTBEAT_TIMEOUT_SECONDS, project.lease_seconds / 4
        )
        self.clock = FilteredClock(project.lease_seconds)
        self._last_warning: str | None = None
        can_end_sessions = target is None and not is_read_only
        self._watchdog = Watchdog(
            self._end_frozen_sessions if can_end_sessions else lambda: None, project.lease_seconds
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def with_one_connection(self) -> Self:
        """Return a copy of this store whose operations share one connection.

        Operations on the copy must not be nested. Its timeout is short, so that a heartbeat
        on a stalled connection is retried before the lease expires.
        """
        store_copy = self.with_timeout(self._heartbeat_timeout_seconds)
        store_copy._shared_connection = _SharedConnection(self._engine)
        return store_copy

    def with_timeout(self, timeout_seconds: float) -> Self:
        """Return a copy whose requests raise StoreUnavailableError after `timeout_seconds`."""
        store_copy = copy(self)
        store_copy._timeout_seconds = timeout_seconds
        return store_copy

    def release_connection(self) -> None:
        """Return the connection of `with_one_connection`, if there is one, to the pool."""
        if self._shared_connection:
            self._shared_connection.close()

    def disconnect(self) -> None:
        """Close idle connections. The next store operation opens a new connection."""
        self._watchdog.close()
        self.release_connection()
        self._engine.dispose()

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """Yield a connection in autocommit mode.

        A transient driver error becomes StoreUnavailableError. Any other, except IntegrityError,
        becomes PreconditionError.
        """
        try:
            with (
                self._watchdog.track_store_access(),
                self._shared_connection or self._engine.connect() as connection,
            ):
                self._apply_timeout(connection, self._timeout_seconds)
                yield connection
        except IntegrityError:
            raise
        except DBAPIError as error:
            category = self.database.classify_error(error)
            if category is ErrorCategory.DEADLOCK:
                raise StoreDeadlockError(str(self.build_unavailable_error(error.orig))) from None
            if error.connection_invalidated or category.is_transient:
                # A new connection may reach another server, or a recovered one.
                self._engine.dispose()
                raise self.build_unavailable_error(error.orig) from None
            raise PreconditionError(str(self.build_unavailable_error(error.orig))) from None

    @contextmanager
    def transaction(self, *, commit: bool = True) -> Iterator[Connection]:
        """Yield a connection in a transaction, which rolls back on an error or without `commit`.

        A caller that has no retry loop of its own needs `retry_on_deadlock`.
        """
        with self.connect() as connection:
            with open_request_sender(connection) as sender:
                sender.begin_transaction(self.database.begin_sql)
            try:
                yield connection
                with open_request_sender(connection) as sender:
                    if commit:
                        sender.commit_transaction()
                    else:
                        sender.roll_back_transaction(self.database.rollback_sql)
            except BaseException:
                # The server may have rolled back already, or be unreachable.
                if not connection.invalidated:
                    with suppress(DBAPIError), open_request_sender(connection) as sender:
                        sender.roll_back_transaction(self.database.rollback_sql)
                raise

    @contextmanager
    def write_transaction(self, *, dry_run: bool = False) -> Iterator[tuple[Connection, datetime]]:
        """Yield a connection that holds the store's write lock, and the time of lock acquisition.

        The lock lasts for one transaction. It excludes the leader and every other write
        transaction, and makes the leader reload its batches. With `dry_run`, the caller may only
        read, and there is no transaction or lock.
        """
        with self.connect() if dry_run else self.transaction() as connection:
            now = get_store_time(connection) if dry_run else lease.lock_lease(connection).now
            yield connection, now

    def build_unavailable_error(self, cause: BaseException | None) -> StoreUnavailableError:
        return StoreUnavailableError(
            f"Cannot use {self._description} ({self.name}): {collapse_whitespace(cause)}"
        )

    def _apply_timeout(self, connection: Connection, timeout_seconds: float) -> None:
        if connection.info.get("timeout_seconds") != timeout_seconds:
            driver_connection = connection.connection.driver_connection
            self.database.set_store_timeout(driver_connection, timeout_seconds)
            connection.info["timeout_seconds"] = timeout_seconds

    def _end_frozen_sessions(self) -> None:
        with suppress(SQLAlchemyError), self._engine.connect() as connection:
            # A pooled connection may be hung too.
            self._apply_timeout(connection, self._heartbeat_timeout_seconds)
            # Not returned to the pool, where it would permanently double a handler's connections.
            connection.detach()
            warning = self.database.end_frozen_sessions(connection, self._lease_seconds)
            if warning and warning != self._last_warning:
                log.warning("%s", warning)
            self._last_warning = warning


def iter_chunks[T](values: Iterable[T], size: int = _MAX_IN_LIST_LENGTH) -> Iterator[list[T]]:
    """Yield `values` in lists of at most `size`, which by default fit in an IN list."""
    iterator = iter(values)
    while chunk := list(islice(iterator, size)):
        yield chunk


def execute_in_chunks(
    connection: Connection, statement: Executable, rows: Iterable[Mapping[str, Any]]
) -> None:
    """Execute `statement` for each of `rows`, holding only one chunk in memory.

    Unlike `Connection.execute`, it does nothing if `rows` is empty.
    """
    for chunk in iter_chunks(rows):
        connection.execute(statement, chunk)
