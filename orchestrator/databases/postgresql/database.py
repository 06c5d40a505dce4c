"""The `Database` implementation for PostgreSQL."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import (
    JSON,
    URL,
    Connection,
    Dialect,
    Engine,
    Table,
    Text,
    bindparam,
    cast,
    column,
    event,
    func,
    insert,
    quoted_name,
    select,
    text,
)

from orchestrator.databases.base import (
    CONNECT_TIMEOUT_SECONDS,
    FROZEN_SESSION_ENDED_MESSAGE,
    STORE_APPLICATION_NAME,
    STORE_SCHEMA,
    Database,
    InstalledRoutine,
)
from orchestrator.databases.errors import ErrorCategory
from orchestrator.databases.store_requests import RequestSender
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution_errors import Failure
lazy from orchestrator.databases.activity import ActivityReader
lazy from orchestrator.databases.database_list import DatabaseLister
lazy from orchestrator.databases.fingerprints import Fingerprinter
lazy from orchestrator.databases.maintenance import TableMaintainer
lazy from orchestrator.databases.postgresql import errors
lazy from orchestrator.databases.postgresql.activity import read_activity
lazy from orchestrator.databases.postgresql.database_list import list_databases
lazy from orchestrator.databases.postgresql.fingerprints import (
    VOLATILITY_RULES,
    PostgresqlFingerprinter,
)
lazy from orchestrator.databases.postgresql.maintenance import PostgresqlMaintainer
lazy from orchestrator.databases.postgresql.pooler import require_dedicated_session
lazy from orchestrator.databases.postgresql.psql_splitter import split_psql_script
lazy from orchestrator.databases.postgresql.session import PostgresqlSession
lazy from orchestrator.databases.postgresql.store_connection import PostgresqlStoreConnection
lazy from orchestrator.databases.postgresql.syntax import SYNTAX
lazy from orchestrator.databases.script import SqlTokenizer, Statement
lazy from orchestrator.databases.session import Session, SessionListener
lazy from orchestrator.databases.volatility import VolatilityRules

_MIGRATION_LOCK = int.from_bytes(STORE_SCHEMA.encode())
# The server's start time differs between clones of a disk, and the database's id between a
# database and a restored dump. The result is text, so that no driver can round it.
_INSTANCE_SQL = (
    "SELECT concat(extract(epoch FROM pg_postmaster_start_time()), ' ', oid) "
    "FROM pg_database WHERE datname = current_database()"
)
# A sequential scan that is planned for a nearly empty table stays cached as a batch fills it.
# psycopg reads a timestamp with a time zone only in the ISO style.
_SET_SESSION_OPTIONS = (
    "SELECT set_config('enable_seqscan', 'off', false), set_config('jit', 'off', false), "
    "set_config('DateStyle', 'ISO', false)"
)


class PostgresqlDatabase(Database):
    default_schema = "public"
    default_port = 5432
    sql_dialect = "postgres"
    bulk_formats = ("postgresql text", "postgresql binary")
    supports_client_copy = True
    can_hold_store = True
    routines_directory = "postgresql"
    now_sql = "clock_timestamp()"
    # Conditional writes rely on seeing the latest commit, whatever the server's default level is.
    begin_sql = "BEGIN ISOLATION LEVEL READ COMMITTED"

    def complete_url(self, url: URL, root: Path) -> URL:
        defaults = {
            "connect_timeout": str(CONNECT_TIMEOUT_SECONDS),
            # With these, an unreachable server is detected in a minute instead of two hours.
            "keepalives_idle": "30",
            "keepalives_interval": "10",
            "keepalives_count": "3",
            "tcp_user_timeout": "60000",
            "client_encoding": "utf8",
        }
        return url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})

    def _classify_failure(self, failure: Failure) -> ErrorCategory:
        return errors.classify_failure(failure)

    def _classify_driver_error(self, error: BaseException) -> ErrorCategory:
        return errors.classify_driver_error(error)

    def connect(self, url: URL, listener: SessionListener) -> Session:
        return PostgresqlSession(url, listener)

    def get_database_lister(self) -> DatabaseLister:
        return list_databases

    def split_script(self, text: str) -> list[Statement]:
        return split_psql_script(text)

    def list_client_copies(self, text: str) -> list[Statement]:
        return [s for s in split_psql_script(text) if s.is_client_copy] if "\\" in text else []

    def get_tokenizer(self) -> SqlTokenizer:
        return SYNTAX

    def get_volatility_rules(self) -> VolatilityRules:
        return VOLATILITY_RULES

    def get_fingerprinter_class(self) -> type[Fingerprinter]:
        return PostgresqlFingerprinter

    def get_maintainer_class(self, url: URL) -> type[TableMaintainer]:
        return PostgresqlMaintainer

    def get_activity_reader(self) -> ActivityReader:
        return read_activity

    def create_store_engine(self, url: URL, **options: Any) -> Engine:
        named_url = url.update_query_dict({"application_name": STORE_APPLICATION_NAME})
        engine = super().create_store_engine(named_url, use_native_hstore=False)

        @event.listens_for(engine, "do_connect")
        def connect_to_store(
            _dialect: object, _record: object, args: Any, kwargs: Any
        ) -> PostgresqlStoreConnection:
            return PostgresqlStoreConnection.connect(*args, **kwargs)

        @event.listens_for(engine, "connect")
        def configure_connection(connection: Any, _: object) -> None:
            # The PID reported at login differs from `pg_backend_pid()` only behind a pooler.
            direct_only_sql = f"{_SET_SESSION_OPTIONS} WHERE pg_backend_pid() = %s"
            if not connection.execute(direct_only_sql, [connection.info.backend_pid]).rowcount:
                require_dedicated_session(connection)
                connection.execute(_SET_SESSION_OPTIONS)

        return engine

    def try_bulk_insert(
        self, connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]
    ) -> bool:
        # Encoding one JSON parameter costs much less than the driver's adaptation of each value.
        names = list(rows[0])
        source = (
            func.json_to_recordset(cast(bindparam("rows", type_=Text), JSON))
            .table_valued(*(column(quoted_name(n, quote=True), table.c[n].type) for n in names))
            .render_derived(with_types=True)
        )
        records = [{name: v for name, v in row.items() if v is not None} for row in rows]
        document = json.dumps(records, ensure_ascii=False, default=datetime.isoformat)
        connection.execute(insert(table).from_select(names, select(source)), {"rows": document})
        return True

    def get_request_sender(
        self, driver_connection: PostgresqlStoreConnection, dialect: Dialect
    ) -> RequestSender:
        return driver_connection.request_sender

    def set_store_timeout(self, driver_connection: Any, timeout_seconds: float) -> None:
        driver_connection.timeout_seconds = timeout_seconds

    def describe_store_instance(self, connection: Connection) -> str:
        return str(connection.exec_driver_sql(_INSTANCE_SQL).scalar())

    def prepare_store(self, connection: Connection) -> None:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise InvalidInputError(
                f"The store's database is encoded in {encoding}, which cannot hold all that "
                "processes print. Create one with ENCODING 'UTF8'."
            )

    def end_frozen_sessions(self, connection: Connection, idle_seconds: float) -> str | None:
        query = text(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = :client AND datname = current_database() "
            "AND wait_event_type = 'Client' "
            "AND state_change < clock_timestamp() - make_interval(secs => :seconds) "
            "AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity)"
        )
        results = connection.scalars(
            query, {"client": STORE_APPLICATION_NAME, "seconds": idle_seconds}
        )
        return FROZEN_SESSION_ENDED_MESSAGE if any(results) else None

    def list_store_objects(self, connection: Connection) -> set[str]:
        query = text(
            "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace(:schema) "
            "AND relkind IN ('r', 'p', 'v', 'm', 'f')"
        )
        return set(connection.scalars(query, {"schema": STORE_SCHEMA}))

    def lock_store_schema(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")

    def list_installed_routines(self, connection: Connection) -> list[InstalledRoutine]:
        query = text(
            "SELECT proname, prosrc, 'DROP ROUTINE ' || oid::regprocedure FROM pg_proc "
            "WHERE pronamespace = to_regnamespace(:schema)"
        )
        return list(
            map(InstalledRoutine._make, connection.execute(query, {"schema": STORE_SCHEMA}))
        )

    def build_replace_sql(self, create_sql: str) -> str:
        return create_sql.replace("CREATE", "CREATE OR REPLACE", 1)


DATABASE = PostgresqlDatabase()
