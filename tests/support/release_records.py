"""A store of commit 475f66d that holds every kind, child element and type of record.

    python -m tests.support.release_records CHECKOUT_OF_COMMIT_475f66d

This command regenerates records-store.sql from the project in tests/release_dumps/records. The dump
is of a SQLite store, and `restore_store` copies its rows to any other database.
"""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy
from alembic import command
from alembic.config import Config
from sqlalchemy.schema import CreateSchema

from orchestrator.config.project import Project
from orchestrator.store import schema
from orchestrator.store.columns import Timestamp, unquoted
from orchestrator.store.store import Store
from tests.support.release_scenario import DUMP_DIRECTORY, dump_sqlite_database, remove_host_name
from tests.support.tds.server import ScriptedServer

_DUMP_PATH = DUMP_DIRECTORY / "records-store.sql"


def copy_project_files(directory):
    """Copy the project's files. Connection `erp` needs ERP_URL, but is never opened."""
    shutil.copytree(DUMP_DIRECTORY / "records", directory, dirs_exist_ok=True)


def restore_store(directory, url):
    """Create a store of format 0001 at `url`, with the rows of the dump."""
    source_path = directory / "release.db"
    with closing(sqlite3.connect(source_path)) as connection:
        connection.executescript(_DUMP_PATH.read_text(encoding="utf-8"))
    engine = sqlalchemy.create_engine(f"sqlite:///{source_path}", poolclass=sqlalchemy.NullPool)
    metadata = sqlalchemy.MetaData()
    metadata.reflect(engine, only=lambda name, _: name != schema.FORMAT_TABLE)
    with (
        engine.connect() as source,
        Store(Project(directory, store=url)) as store,
        store.connect() as connection,
    ):
        schema_name = store.database.store_schema
        _create_initial_schema(connection, schema_name)
        for table in metadata.sorted_tables:
            if rows := source.execute(table.select()).mappings().all():
                _insert_rows(connection, schema_name, table, rows)


def _create_initial_schema(connection, schema_name):
    if schema_name:
        connection.execute(CreateSchema(schema_name))
    options = {"version_table": schema.FORMAT_TABLE, "version_table_schema": schema_name}
    config = Config(attributes={"connection": connection, **options})
    config.set_main_option("script_location", "orchestrator.store:migrations")
    command.upgrade(config, "0001")


def _insert_rows(connection, schema_name, source_table, rows):
    """Insert `rows` with their ids. PostgreSQL's sequences do not advance."""
    columns = [_copy_column(column) for column in source_table.columns]
    # SQLAlchemy sets IDENTITY_INSERT on SQL Server for an autoincrement column.
    table = sqlalchemy.Table(
        unquoted(source_table.name), sqlalchemy.MetaData(), *columns, schema=schema_name
    )
    for row in rows:
        values = {
            name: value.replace(tzinfo=UTC) if isinstance(value, datetime) else value
            for name, value in row.items()
            if value is not None
        }
        connection.execute(table.insert().inline(), values)


def _copy_column(column):
    column_type = column.type.as_generic()
    if isinstance(column_type, sqlalchemy.DateTime):
        column_type = Timestamp()
    elif isinstance(column_type, sqlalchemy.String):
        # Untyped, so that PostgreSQL also accepts the value for an XML column.
        column_type = sqlalchemy.types.UserDefinedType()
        column_type.cache_ok = False
    return sqlalchemy.Column(unquoted(column.name), column_type, primary_key=column.primary_key)


def _regenerate_dump(checkout):
    with tempfile.TemporaryDirectory() as directory, closing(ScriptedServer()) as server:
        copy_project_files(directory)
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(checkout),
            "LOGNAME": "etl",
            "ERP_URL": server.build_url("erp"),
        }
        arguments = [sys.executable, "-B", DUMP_DIRECTORY / "write_records.py"]
        subprocess.run(arguments, cwd=directory, env=environment, check=True)
        dump = dump_sqlite_database(Path(directory, ".orchestrator/store.db"))
    _DUMP_PATH.write_text(remove_host_name(dump), encoding="utf-8")


if __name__ == "__main__":
    _regenerate_dump(Path(sys.argv[1]).resolve())
