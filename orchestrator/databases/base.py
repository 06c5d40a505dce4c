"""The interface that every dialect implements.

Every command imports this module and the subclass for its store at start-up. Modules that only
processes need, such as sessions and scripts, are therefore imported lazily.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import date, datetime
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple
lazy import pkgutil

from sqlalchemy import (
    URL,
    Connection,
    DateTime,
    Dialect,
    Engine,
    Select,
    Table,
    Unicode,
    create_engine,
    inspect,
)
from sqlalchemy.exc import DBAPIError, InterfaceError, OperationalError
from sqlalchemy.types import TypeEngine

from orchestrator.databases.errors import ErrorCategory
from orchestrator.databases.store_requests import RequestSender
from orchestrator.model.execution_errors import DatabaseConnectionError, Failure, ProcessFailed
from orchestrator.model.run_records import compute_digest
lazy from orchestrator.databases.activity import ActivityReader
lazy from orchestrator.databases.database_list import DatabaseLister
lazy from orchestrator.databases.fingerprints import Fingerprinter
lazy from orchestrator.databases.maintenance import TableMaintainer
lazy from orchestrator.databases.normalization import normalize_sql
lazy from orchestrator.databases.script import QueryParts, SqlTokenizer, Statement
lazy from orchestrator.databases.session import NullListener, Session, SessionListener
lazy from orchestrator.databases.timeouts import enforce_request_timeout
lazy from orchestrator.databases.volatility import VolatilityRules

CONNECT_TIMEOUT_SECONDS = 15
#: The timeout of a catalog read, and of a whole `open_internal_session` block.
REQUEST_TIMEOUT_SECONDS = 60
#: The maximum number of attempts at a store statement or transaction that deadlocks.
MAX_DEADLOCK_ATTEMPTS = 10
STORE_SCHEMA = "sprockit"
#: The application name of connections to the store.
STORE_APPLICATION_NAME = "orchestrator store"
FROZEN_SESSION_ENDED_MESSAGE = (
    "Ended the session of a program that was frozen while it held a lock on the store."
)

SelectQuery = Select[*tuple[Any, ...]]


class InstalledRoutine(NamedTuple):
    """A procedure, function or synonym in the store's schema."""

    name: str
    body: str | None
    drop_sql: str


class Database(ABC):
    """The behaviour of one dialect. It is stateless, and each subclass has one instance."""

    #: The schema of a table that has a one-part name.
    default_schema: str | None = None
    has_schemas = True
    has_logins = True
    default_port: int | None = None
    #: Database names are case-insensitive.
    is_case_insensitive = False
    #: The dialect's name in `orchestrator.inference`, or None if it has no parser.
    sql_dialect: str | None = None
    #: The data formats that `DestinationTable.insert_encoded` accepts.
    bulk_formats: tuple[str, ...] = ()
    #: A session can run the statements of `list_client_copies`.
    supports_client_copy = False

    def get_database_lister(self) -> DatabaseLister | None:
        """Return the function that lists a server's databases, or None if that is unsupported."""
        return None

    def complete_url(self, url: URL, root: Path) -> URL:
        """Return `url` with the driver and default options set.

        A relative file path is resolved against `root`.
        """
        return url

    def get_catalog_name(self, url: URL) -> str | None:
        """Return the name that SQL uses for the database of `url`, or None if it has none."""
        return url.database

    def get_file_path(self, url: URL) -> Path | None:
        """Return the path of the database file of `url`, or None if it is not a file.

        Connecting creates that file.
        """
        return None

    def classify_error(self, error: BaseException) -> ErrorCategory:
        """Return the category of `error`, which a session or the store's engine raised."""
        if isinstance(error, DBAPIError):
            category = self._classify_driver_error(error.orig or error)
            is_operational = isinstance(error, OperationalError | InterfaceError)
            if category is ErrorCategory.OTHER and is_operational:
                return ErrorCategory.TRANSIENT
            return category
        if isinstance(error, DatabaseConnectionError):
            return ErrorCategory.TRANSIENT if error.is_transient else ErrorCategory.OTHER
        if isinstance(error, ProcessFailed):
            return self._classify_failure(error.failures[0])
        return ErrorCategory.OTHER

    @abstractmethod
    def _classify_failure(self, failure: Failure) -> ErrorCategory:
        """Return the category of `failure`, which a session reported."""

    def _classify_driver_error(self, error: BaseException) -> ErrorCategory:
        """Return the category of the store driver's `error`, or OTHER if it is unknown."""
        return ErrorCategory.OTHER

    # Running processes

    def preload_modules(self) -> None:
        """Import the modules of the dialect's package now, instead of on first use."""
        package = import_module(type(self).__module__.removesuffix(".database"))
        for module in pkgutil.iter_modules(getattr(package, "__path__", ())):
            # A missing driver is reported by the first process that needs it.
            with suppress(ImportError):
                import_module(f"{package.__name__}.{module.name}")

    @abstractmethod
    def connect(self, url: URL, listener: SessionListener) -> Session:
        """Open a session that reports to `listener`, or raise ProcessFailed."""

    @contextmanager
    def open_internal_session(self, url: URL) -> Iterator[Session]:
        """Open a session that runs no user SQL.

        The whole `with` block has one timeout, `REQUEST_TIMEOUT_SECONDS`.
        """
        with (
            closing(self.connect(url, NullListener())) as session,
            enforce_request_timeout(session, REQUEST_TIMEOUT_SECONDS),
        ):
            yield session

    def create_user_engine(self, url: URL, **options: Any) -> Engine:
        """Return an engine for a user's own code. `options` are those of `create_engine`."""
        return create_engine(url, **options)

    @abstractmethod
    def split_script(self, text: str) -> list[Statement]:
        """Split the script `text` into the statements or batches that are sent separately."""

    @abstractmethod
    def get_tokenizer(self) -> SqlTokenizer: ...

    def normalize_script(self, text: str) -> str:
        """Return a form of the script `text` that does not depend on comments or whitespace."""
        return " ; ".join(
            normalize_sql(statement.text, self.get_tokenizer())
            + (
                f" {compute_digest(statement.copy_rows, statement.copy_file)}"
                if statement.is_client_copy
                else ""
            )
            for statement in self.split_script(text)
        )

    def get_volatility_rules(self) -> VolatilityRules | None:
        """Return the rules that find volatile SQL, or None if there are none for the dialect."""
        return None

    def get_fingerprinter_class(self) -> type[Fingerprinter] | None:
        """Return the class that detects changes to tables, or None if that is unsupported."""
        return None

    def list_client_copies(self, text: str) -> list[Statement]:
        """Return the statements of the script `text` that use rows or a file on the client."""
        return []

    def split_query(self, statement: Statement) -> QueryParts:
        """Return the parts with which the query `statement` can be nested in another query."""
        return QueryParts(statement.text)

    def bind_cursor_value(self, placeholder: str, value: date | bytes | str) -> tuple[str, object]:
        """Return the SQL for `value`, and the parameter value for any `placeholder` in that SQL."""
        if isinstance(value, bytes):
            return placeholder, f"\\x{value.hex()}"
        return placeholder, value if isinstance(value, str) else value.isoformat()

    def is_transaction_control(self, statement: Statement) -> bool:
        """Return whether `statement` begins, commits or rolls back a transaction."""
        first_word, *later_words = statement.words[:3] or ("",)
        if first_word == "ROLLBACK":
            return "TO" not in later_words
        return first_word in ("BEGIN", "START", "COMMIT", "END", "ABORT")

    def may_end_transaction(self, statement: Statement) -> bool:
        """Return whether `statement` calls code that can end the enclosing transaction."""
        return False

    def must_precede_transaction(self, statement: Statement) -> bool:
        """Return whether `statement` must run before the script's transaction begins.

        This applies to a leading statement that has no effect inside a transaction.
        """
        return False

    def get_maintainer_class(self, url: URL) -> type[TableMaintainer] | None:
        """Return the maintainer class for `url`, or None if there is nothing to maintain."""
        return None

    def get_activity_reader(self) -> ActivityReader | None:
        """Return the function that samples session activity, or None if that is unsupported."""
        return None

    def find_missing_session_permissions(self, session: Session) -> list[str]:
        """Return the permissions that the login lacks to terminate its other sessions."""
        return []

    # Hosting the store

    can_hold_store = False
    store_schema: str | None = STORE_SCHEMA
    begin_sql = "BEGIN"
    rollback_sql = "ROLLBACK"
    #: The server's current time in UTC. It must advance during a transaction.
    now_sql = ""
    xml_type_sql = "XML"

    def check_store_library(self) -> None:
        """Raise PreconditionError if this machine's database library is too old for a store."""
        return

    def create_store_engine(self, url: URL, **options: Any) -> Engine:
        """Return an autocommit engine, on which a single statement costs one round trip.

        A transaction starts explicitly, with `begin_sql`.
        """
        self.check_store_library()
        return create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
            hide_parameters=True,
            # Threads that wait for a lock must not stop the watchdog from connecting to release it.
            max_overflow=-1,
            **options,
        )

    def get_request_sender(self, driver_connection: Any, dialect: Dialect) -> RequestSender:
        """Return the sender of compiled statements for a connection of the store's engine."""
        return RequestSender(driver_connection, dialect)

    def set_store_timeout(self, driver_connection: Any, timeout_seconds: float) -> None:
        """Make each later request fail with a transient error after `timeout_seconds`."""
        raise NotImplementedError("a Database with can_hold_store must override set_store_timeout")

    def describe_store_instance(self, connection: Connection) -> str:
        """Return text that distinguishes the store's database from any copy.

        The text must be equal for all connections to the database, whatever their host name or
        driver.
        """
        raise NotImplementedError("a Database with can_hold_store must describe its instance")

    def find_missing_store_permissions(self, connection: Connection) -> list[str]:
        """Return the permissions that the login lacks for `end_frozen_sessions`."""
        return []

    def describe_write_conflicts(self, connection: Connection) -> str | None:
        """Return a message that names the user-defined objects that break store writes.

        Return None if there is no such object.
        """
        return None

    def end_frozen_sessions(self, connection: Connection, idle_seconds: float) -> str | None:
        """Terminate store sessions that have been idle in a transaction for `idle_seconds`.

        Return a message to log, or None if there is no such session.
        """
        return None

    def get_timestamp_type(self) -> TypeEngine[datetime]:
        """Return the column type of a timestamp in the store."""
        return DateTime(timezone=True)

    def get_key_type(self, length: int) -> TypeEngine[str]:
        """Return a text type of size `length` that compares exactly under any collation."""
        return Unicode(length)

    def list_store_objects(self, connection: Connection) -> set[str]:
        """Return the names of the tables and views in the store's schema, in lower case."""
        inspector = inspect(connection)
        names = inspector.get_table_names(self.store_schema)
        return {name.lower() for name in names + inspector.get_view_names(self.store_schema)}

    def has_store_schema(self, connection: Connection) -> bool:
        return inspect(connection).has_schema(STORE_SCHEMA)

    def prepare_store(self, connection: Connection) -> None:
        """Apply the database settings that cannot be changed inside a transaction.

        This is called after the store has been verified.
        """
        return

    def lock_store_schema(self, connection: Connection) -> None:
        """Block other sessions from creating or migrating the store until the transaction ends."""
        return

    # In-database routines

    #: A subdirectory of `orchestrator/store/routines`, or None if the dialect has no procedures.
    routines_directory: str | None = None

    def list_installed_routines(self, connection: Connection) -> list[InstalledRoutine]:
        """Return the routines in the store's schema."""
        return []

    def build_replace_sql(self, create_sql: str) -> str:
        """Return the form of `create_sql` that redefines the routine and keeps its grants."""
        return create_sql

    def is_routine_supported(self, connection: Connection, create_sql: str) -> bool:
        """Return whether the server has the features that `create_sql` uses."""
        return True

    def try_bulk_insert(
        self, connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]
    ) -> bool:
        """Insert `rows`, which have the same keys, into store table `table` in one statement.

        Return False, and insert nothing, if the database has no such statement.
        """
        return False

    def skip_uncommitted_rows(self, query: SelectQuery, table: Table) -> SelectQuery:
        """Return `query`, changed to skip uncommitted rows of `table` instead of waiting."""
        return query
