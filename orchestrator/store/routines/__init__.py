"""Installs the routines that users call in the database. Each has one file per dialect."""

from collections.abc import Collection
from pathlib import Path

from sqlalchemy import Connection
from sqlalchemy.schema import CreateSchema

from orchestrator.databases.base import STORE_SCHEMA, Database
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import format_names
from orchestrator.store.pending_log import pending_log_entry

#: These need only the PendingLogEntry table, so they can be installed in any database.
LOGGING_ROUTINES = ("usp__LogExecutionProperty", "usp__LogExecutionEvent")

_OWNER_MARKER = "Installed by sprockit-orchestrator."


def install_routines(
    database: Database,
    connection: Connection,
    routine_names: Collection[str] | None = None,
    *,
    replace: bool = False,
) -> list[str]:
    """Create or update the routines, and return their names. Call this inside a transaction.

    With `routine_names`, only those routines are installed. Unless `replace` is true, raise
    InvalidInputError if this program did not create an existing routine of the same name.
    """
    if database.routines_directory is None:
        return []
    files = sorted(Path(__file__).with_name(database.routines_directory).glob("*.sql"))
    sql_by_name = {
        file.stem: file.read_text()
        for file in files
        if routine_names is None or file.stem in routine_names
    }
    keys = {name.lower() for name in sql_by_name}
    existing_routines = [
        routine
        for routine in database.list_installed_routines(connection)
        if routine.name.lower() in keys
    ]
    foreign_routines = [
        routine for routine in existing_routines if _OWNER_MARKER not in (routine.body or "")
    ]
    if foreign_routines and not replace:
        raise InvalidInputError(
            f"The database already has "
            f"{format_names([f'{STORE_SCHEMA}.{routine.name}' for routine in foreign_routines])}, "
            "which this program did not create. A live Sprockit may depend on them, so nothing "
            "was changed. `orchestrator install-logging --replace` replaces the logging routines."
        )
    options = {"no_parameters": True}
    for routine in foreign_routines:
        connection.exec_driver_sql(routine.drop_sql, execution_options=options)
    if not database.has_store_schema(connection):
        connection.execute(CreateSchema(STORE_SCHEMA))
    if pending_log_entry.name.lower() not in database.list_store_objects(connection):
        pending_log_entry.create(connection)
    managed_keys = {
        routine.name.lower() for routine in existing_routines if routine not in foreign_routines
    }
    supported_names = [
        name for name, sql in sql_by_name.items() if database.is_routine_supported(connection, sql)
    ]
    for name in supported_names:
        sql = (
            database.build_replace_sql(sql_by_name[name])
            if name.lower() in managed_keys
            else sql_by_name[name]
        )
        connection.exec_driver_sql(sql, execution_options=options)
    return supported_names
