"""Runs the statements of the per-execution path directly on the database driver.

SQLAlchemy still builds and compiles them. For these statements its execution overhead exceeds the
database's own time, and would be a quarter of a short process's duration.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Dialect, Double, Insert, Select, Update
from sqlalchemy.exc import DBAPIError
from sqlalchemy.sql.compiler import SQLCompiler

from orchestrator.databases import get_database
from orchestrator.databases.base import STORE_SCHEMA
from orchestrator.databases.store_requests import RequestSender

#: A statement that is built once and reused, since the compilation cache is keyed by identity.
CachedStatement = Select[*tuple[Any, ...]] | Insert | Update
_Processor = Callable[[Any], Any] | None


class _CompiledStatement(NamedTuple):
    """The SQL text of a statement, with the converters of its parameters and result columns."""

    sql: str
    #: The name, default value and converter of each positional parameter.
    parameters: list[tuple[str, Any, _Processor]]
    columns: list[_Processor]

    def bind_values(self, values: Mapping[str, Any]) -> list[Any]:
        return [
            convert(values.get(name, default)) if convert else values.get(name, default)
            for name, default, convert in self.parameters
        ]


def fetch_rows(
    connection: Connection, statement: CachedStatement, values: Mapping[str, Any]
) -> list[list[Any]]:
    """Execute `statement` with `values`, and return all its rows."""
    with open_request_sender(connection) as sender:
        compiled = _compile_statement(statement, sender.dialect, tuple(values))
        rows = sender.fetch_rows(compiled.sql, compiled.bind_values(values))
    return [
        [
            convert(value) if convert else value
            for convert, value in zip(compiled.columns, row, strict=True)
        ]
        for row in rows
    ]


def execute_write(
    connection: Connection, statement: CachedStatement, values: Mapping[str, Any]
) -> int:
    """Execute `statement` with `values`, and return the number of affected rows."""
    with open_request_sender(connection) as sender:
        compiled = _compile_statement(statement, sender.dialect, tuple(values))
        return sender.execute_write(compiled.sql, compiled.bind_values(values))


def execute_many(
    connection: Connection, statement: CachedStatement, value_sets: Sequence[Mapping[str, Any]]
) -> None:
    """Execute `statement` once for each of `value_sets`, which must all have the same keys.

    In a transaction, a later statement or the commit may be what raises its error.
    """
    if value_sets:
        with open_request_sender(connection) as sender:
            compiled = _compile_statement(statement, sender.dialect, tuple(value_sets[0]))
            sender.queue_writes(compiled.sql, list(map(compiled.bind_values, value_sets)))


def defer_log_flush(connection: Connection) -> None:
    """Let the open transaction commit without a log flush. See `RequestSender.defer_log_flush`."""
    with open_request_sender(connection) as sender:
        sender.defer_log_flush()


@contextmanager
def open_request_sender(connection: Connection) -> Iterator[RequestSender]:
    """Yield the sender for the driver connection of `connection`.

    Like SQLAlchemy, it wraps a driver error in DBAPIError, and invalidates a lost connection.
    """
    dialect, driver_connection = connection.dialect, connection.connection.driver_connection
    try:
        yield get_database(dialect.name).get_request_sender(driver_connection, dialect)
    except dialect.loaded_dbapi.Error as error:
        is_disconnected = dialect.is_disconnect(error, driver_connection, None)
        if is_disconnected:
            connection.invalidate(error)
        raise DBAPIError.instance(
            None, None, error, dialect.loaded_dbapi.Error, connection_invalidated=is_disconnected
        ) from error


@lru_cache(maxsize=500)
def _compile_statement(
    statement: CachedStatement, dialect: Dialect, value_names: tuple[str, ...]
) -> _CompiledStatement:
    compiled = statement.compile(
        dialect=dialect,
        column_keys=list(value_names),
        schema_translate_map={STORE_SCHEMA: get_database(dialect.name).store_schema},
        render_schema_translate=True,
    )
    assert isinstance(compiled, SQLCompiler)
    parameters_by_name = {name: parameter for parameter, name in compiled.bind_names.items()}
    return _CompiledStatement(
        compiled.string,
        [
            (
                name,
                parameters_by_name[name].value,
                parameters_by_name[name].type.dialect_impl(dialect).bind_processor(dialect),
            )
            for name in compiled.positiontup or ()
        ],
        [
            # Every driver returns a float, and psycopg's converter requires the column's type code.
            None
            if isinstance(column.type, Double)
            else column.type.dialect_impl(dialect).result_processor(dialect, None)
            for column in statement.exported_columns
        ],
    )
