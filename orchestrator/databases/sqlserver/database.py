"""The `Database` implementation for SQL Server."""

from datetime import date, datetime
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, Unicode, event, text
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.mssql import DATETIME2
from sqlalchemy.exc import DBAPIError
from sqlalchemy.types import TypeEngine

from orchestrator.databases.base import (
    CONNECT_TIMEOUT_SECONDS,
    STORE_SCHEMA,
    Database,
    InstalledRoutine,
    SelectQuery,
)
from orchestrator.databases.errors import ErrorCategory
from orchestrator.databases.sqlserver.constants import BEGIN_SQL, DEFAULT_SCHEMA, ROLLBACK_SQL
from orchestrator.model.execution_errors import Failure
lazy from orchestrator.databases.activity import ActivityReader
lazy from orchestrator.databases.database_list import DatabaseLister
lazy from orchestrator.databases.fingerprints import Fingerprinter
lazy from orchestrator.databases.maintenance import TableMaintainer
lazy from orchestrator.databases.script import QueryParts, SqlTokenizer, Statement
lazy from orchestrator.databases.session import Session, SessionListener
lazy from orchestrator.databases.sqlserver import errors
lazy from orchestrator.databases.sqlserver.activity import read_activity
lazy from orchestrator.databases.sqlserver.connection_string import build_connection_string
lazy from orchestrator.databases.sqlserver.database_list import list_databases
lazy from orchestrator.databases.sqlserver.fingerprints import (
    VOLATILITY_RULES,
    SqlServerFingerprinter,
)
lazy from orchestrator.databases.sqlserver.maintenance import SqlServerMaintainer
lazy from orchestrator.databases.sqlserver.permissions import find_missing_permissions
lazy from orchestrator.databases.sqlserver.session import SqlServerSession
lazy from orchestrator.databases.sqlserver.store_connection import (
    connect_to_store,
    enable_row_versioning,
    fetch_rows,
)
lazy from orchestrator.databases.sqlserver.store_frozen_sessions import end_frozen_sessions
lazy from orchestrator.databases.sqlserver.store_triggers import describe_conflicting_triggers
lazy from orchestrator.databases.sqlserver.syntax import (
    SYNTAX,
    can_batch_end_transaction,
    is_module_definition,
    quote_name,
    split_query,
    split_script,
)
lazy from orchestrator.databases.volatility import VolatilityRules

# The server's start time differs between clones of a disk, and the database's id between a
# database and a restored dump. The result is text, so that no driver can round it.
_INSTANCE_SQL = (
    "SELECT CONCAT(@@SERVERNAME, ' ', DB_ID(), ' ', "
    "(SELECT CONVERT(varchar(30), create_date, 126) FROM sys.databases WHERE name = 'tempdb'))"
)
_TRANSACTION_KEYWORDS = {"TRAN", "TRANSACTION", "DISTRIBUTED"}


class SqlServerDatabase(Database):
    default_schema = DEFAULT_SCHEMA
    default_port = 1433
    is_case_insensitive = True
    sql_dialect = "tsql"
    can_hold_store = True
    routines_directory = "sqlserver"
    begin_sql = BEGIN_SQL
    now_sql = "SYSUTCDATETIME()"
    rollback_sql = ROLLBACK_SQL

    def complete_url(self, url: URL, root: Path) -> URL:
        return url.set(drivername="mssql+pyodbc")

    def _classify_failure(self, failure: Failure) -> ErrorCategory:
        return errors.classify_failure(failure)

    def _classify_driver_error(self, error: BaseException) -> ErrorCategory:
        return errors.classify_driver_error(error)

    def connect(self, url: URL, listener: SessionListener) -> Session:
        return SqlServerSession(url, listener)

    def get_database_lister(self) -> DatabaseLister:
        return list_databases

    def split_script(self, text: str) -> list[Statement]:
        return split_script(text)

    def create_user_engine(self, url: URL, **options: Any) -> Engine:
        engine = super().create_user_engine(url, **options)

        @event.listens_for(engine, "do_connect")
        def apply_connection_options(
            _dialect: object, _record: object, arguments: list[str], keywords: dict[str, Any]
        ) -> None:
            arguments[:] = [build_connection_string(url)]
            keywords.setdefault("timeout", CONNECT_TIMEOUT_SECONDS)

        return engine

    def split_query(self, statement: Statement) -> QueryParts:
        return split_query(statement)

    def bind_cursor_value(self, placeholder: str, value: date | bytes | str) -> tuple[str, object]:
        if isinstance(value, bytes):
            return f"0x{value.hex()}", None
        return super().bind_cursor_value(placeholder, value)

    def is_transaction_control(self, statement: Statement) -> bool:
        words = statement.words
        if is_module_definition(statement):
            return False
        return bool({"COMMIT", "ROLLBACK"} & {*words}) or any(
            first == "BEGIN" and second in _TRANSACTION_KEYWORDS
            for first, second in pairwise(words)
        )

    def may_end_transaction(self, statement: Statement) -> bool:
        return can_batch_end_transaction(statement)

    def get_tokenizer(self) -> SqlTokenizer:
        return SYNTAX

    def get_volatility_rules(self) -> VolatilityRules:
        return VOLATILITY_RULES

    def get_fingerprinter_class(self) -> type[Fingerprinter]:
        return SqlServerFingerprinter

    def get_maintainer_class(self, url: URL) -> type[TableMaintainer]:
        return SqlServerMaintainer

    def get_activity_reader(self) -> ActivityReader:
        return read_activity

    def find_missing_session_permissions(self, session: Session) -> list[str]:
        assert isinstance(session, SqlServerSession)
        return find_missing_permissions(session.run_query)

    def create_store_engine(self, url: URL, **options: Any) -> Engine:
        registry.register("mssql.store", f"{__package__}.store_dialect", "StoreDialect")
        return super().create_store_engine(
            url.set(drivername="mssql+store"),
            creator=partial(connect_to_store, url),
            # The connection's cursors declare the types of parameters themselves.
            use_setinputsizes=False,
            # The store has no comments, and detecting support costs every command a catalog query.
            supports_comments=False,
        )

    def set_store_timeout(self, driver_connection: Any, timeout_seconds: float) -> None:
        driver_connection.set_timeout(timeout_seconds)

    def describe_store_instance(self, connection: Connection) -> str:
        return str(connection.exec_driver_sql(_INSTANCE_SQL).scalar())

    def find_missing_store_permissions(self, connection: Connection) -> list[str]:
        return find_missing_permissions(partial(fetch_rows, connection))

    def describe_write_conflicts(self, connection: Connection) -> str | None:
        return describe_conflicting_triggers(partial(fetch_rows, connection))

    def end_frozen_sessions(self, connection: Connection, idle_seconds: float) -> str | None:
        return end_frozen_sessions(connection, idle_seconds)

    def prepare_store(self, connection: Connection) -> None:
        enable_row_versioning(connection)

    def get_timestamp_type(self) -> TypeEngine[datetime]:
        return DATETIME2(precision=6)  # type: ignore[no-untyped-call]

    def get_key_type(self, length: int) -> TypeEngine[str]:
        return Unicode(length, collation="Latin1_General_BIN2")

    def list_store_objects(self, connection: Connection) -> set[str]:
        query = text(
            "SELECT name FROM sys.objects "
            "WHERE schema_id = SCHEMA_ID(:schema) AND type IN ('U', 'V')"
        )
        return {name.lower() for name in connection.scalars(query, {"schema": STORE_SCHEMA})}

    def lock_store_schema(self, connection: Connection) -> None:
        connection.exec_driver_sql(
            "EXEC sp_getapplock @Resource = 'sprockit migration', @LockMode = 'Exclusive'"
        )

    def list_installed_routines(self, connection: Connection) -> list[InstalledRoutine]:
        query = text(
            "SELECT name, OBJECT_DEFINITION(object_id), RTRIM(type) FROM sys.objects "
            "WHERE schema_id = SCHEMA_ID(:schema) AND type IN ('P', 'SN', 'IF', 'TF')"
        )
        kinds = {"P": "PROCEDURE", "SN": "SYNONYM"}
        return [
            InstalledRoutine(
                name, body, f"DROP {kinds.get(code, 'FUNCTION')} {quote_name(STORE_SCHEMA, name)}"
            )
            for name, body, code in connection.execute(query, {"schema": STORE_SCHEMA})
        ]

    def build_replace_sql(self, create_sql: str) -> str:
        return create_sql.replace("CREATE", "ALTER", 1)

    def is_routine_supported(self, connection: Connection, create_sql: str) -> bool:
        """Return False if `create_sql` uses XML methods, and this T-SQL server lacks them."""
        if ".nodes(" not in create_sql:
            return True
        # Use a separate connection, because an error would end the transaction of `connection`.
        with connection.engine.connect() as probe:
            try:
                probe.exec_driver_sql("DECLARE @xml XML = '<a/>'; SELECT @xml.exist('/a')").close()
            except DBAPIError:
                return False
        return True

    def skip_uncommitted_rows(self, query: SelectQuery, table: Table) -> SelectQuery:
        # The second hint is required under read-committed snapshot, Azure SQL's default.
        return query.with_hint(table, "WITH (READPAST, READCOMMITTEDLOCK)")


DATABASE = SqlServerDatabase()
