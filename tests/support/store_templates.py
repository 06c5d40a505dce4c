"""Creates stores by copying a migrated one, which costs a tenth of running the migrations."""

import sqlite3
import tempfile
import uuid
from contextlib import closing
from functools import cache
from pathlib import Path

lazy from orchestrator.config.project import Project
lazy from orchestrator.store.schema import open_store


def create_sqlite_store(path):
    """Create a store without processes in the new file `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(_build_sqlite_template())
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("UPDATE Lease SET InstallationId = ?", [uuid.uuid4().hex])


def create_postgresql_store(server):
    """Create a store without processes in a new database of `server`, and return its name."""
    name = server.create_database(template=_build_postgresql_template(server))
    with server.connect(name) as connection:
        connection.execute("UPDATE sprockit.Lease SET InstallationId = %s", [uuid.uuid4().hex])
    return name


@cache
def _build_sqlite_template():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "store.db")
        open_store(Project(path.parent, store=f"sqlite:///{path}")).disconnect()
        return path.read_bytes()


@cache
def _build_postgresql_template(server):
    name = "store_template"
    with server.connect() as connection:
        connection.execute(f"CREATE DATABASE {name}")
        open_store(Project(server.directory, store=server.build_url(name))).disconnect()
        # A session on the template would block the copies.
        connection.execute(f"ALTER DATABASE {name} IS_TEMPLATE true ALLOW_CONNECTIONS false")
    return name
