"""Opens a store, and creates or migrates its tables."""

import re
import uuid
from pathlib import Path

from sqlalchemy import Connection, column, insert, select, table
from sqlalchemy.schema import CreateSchema
lazy from alembic import command
lazy from alembic.config import Config

from orchestrator import __version__
from orchestrator.config.project import Project
from orchestrator.databases import connectivity, resolve_url
from orchestrator.databases.base import STORE_SCHEMA, SelectQuery
from orchestrator.model.errors import IncompatibleVersionError, InvalidInputError, PreconditionError
from orchestrator.model.formatting import format_names
from orchestrator.model.properties import VERSION_PROPERTY
from orchestrator.store import properties, routines, tables
from orchestrator.store.columns import Now
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.pending_log import pending_log_entry
from orchestrator.store.store import Store
lazy from orchestrator.store import views
lazy from orchestrator.store.migrations.v0002_resource_writes import fill_resource_writes

#: The revision of the newest migration. It is repeated here so that
#: opening a store does not need Alembic.
FORMAT = "0002"
FORMAT_TABLE = "store_format"
#: One statement of a migration can rewrite the whole history.
_MIGRATION_TIMEOUT_SECONDS = 3600


def open_store(project: Project, *, create: bool = True) -> Store:
    """Return the project's store, after checking its format.

    If there is no store yet, create it, or raise PreconditionError if `create` is false.
    """
    store = Store(project)
    try:
        stored_format = _load_format(store)
        if stored_format is None and not create:
            raise PreconditionError(
                f"There is no store in {store.name} yet. Check the `store` setting, or create it "
                "with `orchestrator configure`."
            )
        if stored_format is None:
            migrate_store(store)
        else:
            _check_format(store, stored_format)
    except BaseException:
        store.disconnect()
        raise
    return store


def check_compatibility(store: Store, connection: Connection) -> None:
    """Raise IncompatibleVersionError if the store has another format or a newer minor version.

    A service calls this because it may keep running after an upgrade, and must not run work that
    the newer version has defined.
    """
    _check_format(store, str(connection.scalar(_build_format_query(store))))
    installed_version = properties.load_raw_values(connection).get(
        VERSION_PROPERTY.name, __version__
    )
    if _parse_minor_version(installed_version) > _parse_minor_version(__version__):
        raise IncompatibleVersionError(
            f"The store ({store.name}) has been upgraded by version {installed_version}, and "
            f"this is {__version__}, so it takes no work. Install {installed_version} here."
        )


def open_store_read_only(project: Project) -> Store | None:
    """Return the project's store, or None if it does not exist.

    Unlike `open_store`, it creates no file and terminates no session.
    """
    if connectivity.find_missing_file(*resolve_url(project.store, project.root, "the store")):
        return None
    # Leaving the block only closes idle connections.
    with Store(project, is_read_only=True) as store:
        if (stored_format := _load_format(store)) is None:
            return None
        _check_format(store, stored_format)
    return store


@retry_on_deadlock
def migrate_store(store: Store) -> str | None:
    """Migrate `store` to the current format in one transaction.

    Return the previous format, or None if the store did not exist.
    """
    # This rejects another program's schema before `prepare_store` can modify the database.
    _load_format(store)
    with store.connect() as connection:
        store.database.prepare_store(connection)
    with store.with_timeout(_MIGRATION_TIMEOUT_SECONDS).transaction() as connection:
        store.database.lock_store_schema(connection)
        stored_format = _read_format(store, connection)
        if stored_format is not None:
            _check_format_not_newer(store, stored_format)
        if stored_format != FORMAT:
            _run_migrations(store, connection, stored_format)
        properties.seed_properties(connection)
        routines.install_routines(store.database, connection)
    return stored_format


def _run_migrations(store: Store, connection: Connection, stored_format: str | None) -> None:
    schema = store.database.store_schema
    if stored_format is not None:
        _check_no_running_batch(connection)
        views.drop_views(connection)
    elif schema and not store.database.has_store_schema(connection):
        connection.execute(CreateSchema(schema))
    config = Config(
        attributes={
            "connection": connection,
            "version_table": FORMAT_TABLE,
            "version_table_schema": schema,
        }
    )
    directory = Path(__file__).with_name("migrations")
    config.set_main_option("script_location", str(directory).replace("%", "%%"))
    command.upgrade(config, "head")
    if stored_format == "0001":
        fill_resource_writes(connection)
    views.create_views(connection)
    if stored_format is None:
        connection.execute(
            insert(tables.lease).values(
                InstallationId=uuid.uuid4().hex, RenewedDateTime=Now(), LeaseSeconds=0, Revision=0
            )
        )


def _load_format(store: Store) -> str | None:
    with store.connect() as connection:
        return _read_format(store, connection)


def _read_format(store: Store, connection: Connection) -> str | None:
    """Return the store's format, or None if the database has no store.

    Raise InvalidInputError if the schema holds objects that this program did not create.
    """
    objects = store.database.list_store_objects(connection)
    if FORMAT_TABLE in objects:
        return str(connection.scalar(_build_format_query(store)))
    objects.discard(pending_log_entry.name.lower())
    if store.database.store_schema is None:
        # A database without schemas may also hold the user's tables.
        objects &= {store_table.name.lower() for store_table in tables.metadata.tables.values()}
    if objects:
        raise InvalidInputError(
            f"{store.name} already holds a `{STORE_SCHEMA}` schema that this program did not "
            f"create ({format_names(sorted(objects), 3)}). Nothing was changed. "
            "Point `store` at another database."
        )
    return None


def _build_format_query(store: Store) -> SelectQuery:
    return select(table(FORMAT_TABLE, column("version_num"), schema=store.database.store_schema))


def _parse_minor_version(version: str) -> list[int]:
    """Return the major and minor numbers of `version`."""
    return list(map(int, re.findall(r"\d+", version)[:2]))


def _check_format(store: Store, stored_format: str) -> None:
    _check_format_not_newer(store, stored_format)
    if stored_format != FORMAT:
        raise IncompatibleVersionError(
            f"The store ({store.name}) has the older format {stored_format}. "
            "Run `orchestrator upgrade` when no batch is running."
        )


def _check_format_not_newer(store: Store, stored_format: str) -> None:
    if stored_format > FORMAT:
        raise IncompatibleVersionError(
            f"The store ({store.name}) has format {stored_format}, from a newer version than "
            f"this one ({__version__}, format {FORMAT}). Install the newer version here."
        )


def _check_no_running_batch(connection: Connection) -> None:
    """Acquire the write lock, and raise PreconditionError if a batch is running.

    The statements use only columns that exist in every store format.
    """
    connection.execute(tables.lease.update().values(Revision=tables.lease.c.Revision + 1))
    batch = tables.batch
    if batch_id := connection.scalar(select(batch.c.BatchId).where(batch.c.EndDateTime.is_(None))):
        raise PreconditionError(
            f"Batch {batch_id} is running. Let it end, or stop it with the version that started "
            "it, and then upgrade."
        )
