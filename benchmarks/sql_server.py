"""Temporary databases on a T-SQL server that the user supplies."""

import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pyodbc
from sqlalchemy import URL

from orchestrator.databases.sqlserver.connection_string import build_connection_string
from tests.support.waiting import wait_until

# A pooled connection would keep its database from being dropped.
pyodbc.pooling = False


def open_connection(url: URL) -> closing[pyodbc.Connection]:
    return closing(pyodbc.connect(build_connection_string(url), autocommit=True))


def execute_sql(url: URL, *statements: str) -> None:
    with open_connection(url) as connection:
        for statement in statements:
            connection.execute(statement).close()


@contextmanager
def create_database(server_url: URL) -> Iterator[URL]:
    name = f"benchmark_{uuid.uuid4().hex[:12]}"

    def try_drop_database() -> bool:
        """Drop the database, and return False if that fails, as it does while sessions close."""
        try:
            execute_sql(server_url, f"DROP DATABASE {name}")
        except pyodbc.Error:
            return False
        return True

    execute_sql(server_url, f"CREATE DATABASE {name}")
    try:
        yield server_url.set(database=name)
    finally:
        wait_until(try_drop_database, f"database {name} to be dropped")
