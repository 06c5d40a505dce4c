"""The `Database` implementation for SQLite."""

import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, event
from sqlalchemy.exc import OperationalError

from orchestrator.databases.base import STORE_SCHEMA, Database
from orchestrator.databases.errors import ErrorCategory
from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.model.execution_errors import Failure
lazy from orchestrator.databases.fingerprints import Fingerprinter
lazy from orchestrator.databases.maintenance import TableMaintainer
lazy from orchestrator.databases.script import SqlTokenizer, Statement
lazy from orchestrator.databases.session import Session, SessionListener
lazy from orchestrator.databases.sqlite import errors
lazy from orchestrator.databases.sqlite.fingerprints import VOLATILITY_RULES, SqliteFingerprinter
lazy from orchestrator.databases.sqlite.maintenance import SqliteMaintainer
lazy from orchestrator.databases.sqlite.session import SqliteSession
lazy from orchestrator.databases.sqlite.syntax import SYNTAX, split_script
lazy from orchestrator.databases.volatility import VolatilityRules

_STORE_LOCK_TIMEOUT_SECONDS = 60
#: Another process can hold the write lock for the whole of a long load.
_USER_LOCK_TIMEOUT_SECONDS = 3600
#: The first version with RETURNING.
_MIN_STORE_VERSION = (3, 35)


class SqliteDatabase(Database):
    default_schema = "main"
    has_schemas = False
    has_logins = False
    sql_dialect = "sqlite"
    can_hold_store = True
    store_schema = None
    begin_sql = "BEGIN IMMEDIATE"
    # A function that `create_store_engine` registers, since SQLite's clock has only milliseconds.
    now_sql = "utc_now()"
    xml_type_sql = "TEXT"

    def complete_url(self, url: URL, root: Path) -> URL:
        path = self.get_file_path(url)
        return url.set(drivername="sqlite", database=str((root / path).resolve())) if path else url

    def get_catalog_name(self, url: URL) -> None:
        return None

    def get_file_path(self, url: URL) -> Path | None:
        return Path(url.database) if url.database and url.database != ":memory:" else None

    def _classify_failure(self, failure: Failure) -> ErrorCategory:
        return errors.classify_failure(failure)

    def connect(self, url: URL, listener: SessionListener) -> Session:
        return SqliteSession(url, listener)

    def create_user_engine(self, url: URL, **options: Any) -> Engine:
        query = {"timeout": str(_USER_LOCK_TIMEOUT_SECONDS), **url.query}
        return super().create_user_engine(url.set(query=query), **options)

    def split_script(self, text: str) -> list[Statement]:
        return split_script(text)

    def must_precede_transaction(self, statement: Statement) -> bool:
        # Inside a transaction, PRAGMA foreign_keys is silently ignored.
        return statement.words[:1] in (("PRAGMA",), ("ATTACH",))

    def get_tokenizer(self) -> SqlTokenizer:
        return SYNTAX

    def get_volatility_rules(self) -> VolatilityRules:
        return VOLATILITY_RULES

    def get_fingerprinter_class(self) -> type[Fingerprinter]:
        return SqliteFingerprinter

    def get_maintainer_class(self, url: URL) -> type[TableMaintainer] | None:
        path = self.get_file_path(url)
        return SqliteMaintainer if path and path.is_file() else None

    def check_store_library(self) -> None:
        if sqlite3.sqlite_version_info < _MIN_STORE_VERSION:
            raise PreconditionError(
                f"A SQLite store needs SQLite 3.35 or later, and this Python uses "
                f"{sqlite3.sqlite_version}. Upgrade SQLite, or set `store` to a PostgreSQL or "
                "SQL Server database."
            )

    def create_store_engine(self, url: URL, **options: Any) -> Engine:
        if (path := self.get_file_path(url)) is None:
            raise InvalidInputError("A SQLite store must be a file, as in sqlite:///store.db.")
        path.parent.mkdir(parents=True, exist_ok=True)
        engine = super().create_store_engine(
            url,
            connect_args={"timeout": _STORE_LOCK_TIMEOUT_SECONDS},
            execution_options={"schema_translate_map": {STORE_SCHEMA: None}},
        )

        @event.listens_for(engine, "connect")
        def configure_connection(connection: sqlite3.Connection, _: object) -> None:
            connection.create_function("utc_now", 0, _format_utc_now)
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA synchronous = FULL")

        return engine

    def set_store_timeout(self, driver_connection: Any, timeout_seconds: float) -> None:
        driver_connection.execute(f"PRAGMA busy_timeout = {timeout_seconds * 1000:.0f}")

    def describe_store_instance(self, connection: Connection) -> str:
        file_status = Path(str(connection.engine.url.database)).stat()
        return f"{file_status.st_dev} {file_status.st_ino}"

    def end_frozen_sessions(self, connection: Connection, idle_seconds: float) -> str | None:
        """Return a message that names the probable holder of the store's lock, or None.

        Return None if the lease has no holder, or was renewed less than `idle_seconds` ago.
        SQLite has no server sessions, so nothing is terminated.
        """
        holder, lease_age_seconds = connection.exec_driver_sql(
            "SELECT Holder, (julianday('now') - julianday(RenewedDateTime)) * 86400 FROM Lease"
        ).one()
        if holder is None or lease_age_seconds < idle_seconds:
            return None
        return (
            f"The store is locked, and {holder} has not renewed its lease. "
            "If that process is frozen, terminate or resume it."
        )

    def prepare_store(self, connection: Connection) -> None:
        deadline = time.monotonic() + _STORE_LOCK_TIMEOUT_SECONDS
        while True:
            try:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                return
            except OperationalError as error:
                # If two commands create the store concurrently, one can fail without a busy wait.
                if not errors.is_busy_error(error.orig) or time.monotonic() > deadline:
                    raise
                time.sleep(errors.BUSY_TIMEOUT_SECONDS)


def _format_utc_now() -> str:
    return datetime.now(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")


DATABASE = SqliteDatabase()
