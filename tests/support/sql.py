"""Runs a test's own SQL through SQLAlchemy."""

import sqlalchemy


def open_connection(url, **options):
    """Return a connection that is not pooled. `options` are those of `create_engine`."""
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **options).connect()


def execute_statements(connection, *statements):
    """Run `statements`, and return the rows of the last, or None if it has no result set."""
    for statement in statements:
        result = connection.execution_options(no_parameters=True).exec_driver_sql(statement)
    return [tuple(row) for row in result] if result.returns_rows else None


def run_autocommitted(url, *statements):
    """Call `execute_statements` on a new connection, outside a transaction."""
    with open_connection(url, isolation_level="AUTOCOMMIT") as connection:
        return execute_statements(connection, *statements)
