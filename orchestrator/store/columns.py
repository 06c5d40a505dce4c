"""Column types and constructors that behave alike on every database.

Migration 0001 imports `Key`, `Timestamp`, `Xml`, `column` and `unquoted`, so their names are fixed.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Column, Dialect, TypeDecorator, Unicode, quoted_name
from sqlalchemy import DateTime as PlainDateTime
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler, TypeCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine, UserDefinedType

from orchestrator.databases import get_database


def unquoted(name: str) -> quoted_name:
    """Return `name` as an identifier that is never quoted.

    PostgreSQL then folds its case, so that a user's `SELECT ExecutionId` works there too.
    """
    return quoted_name(name, quote=False)


def column(name: str, *arguments: Any, nullable: bool = False, **options: Any) -> Column[Any]:
    """Return a column that has an unquoted name, and is NOT NULL by default."""
    return Column(unquoted(name), *arguments, nullable=nullable, **options)


class Timestamp(TypeDecorator[datetime]):
    """A column type for UTC times with microsecond precision."""

    impl = PlainDateTime
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return get_database(dialect.name).get_timestamp_type()

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], datetime | None]:
        # One function is several times faster than `process_result_value` after the base type's.
        return _convert_to_utc


def _convert_to_utc(value: datetime | str | None) -> datetime | None:
    if isinstance(value, str):
        return datetime.fromisoformat(f"{value}Z")
    return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Key(TypeDecorator[str]):
    """A column type for normalized text, which must be compared exactly."""

    impl = Unicode
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return get_database(dialect.name).get_key_type(self.length)


class Xml(UserDefinedType[str]):
    """A column type for XML text, which is the database's XML type if it has one."""

    cache_ok = True


@compiles(Xml)
def _compile_xml_type(_: Xml, compiler: TypeCompiler, **__: Any) -> str:
    return get_database(compiler.dialect.name).xml_type_sql


class Now(FunctionElement[datetime]):
    """An SQL expression for the store's current time, the only clock that all machines share."""

    type = Timestamp()
    inherit_cache = True


@compiles(Now)
def _compile_now(_: Now, compiler: SQLCompiler, **__: Any) -> str:
    return get_database(compiler.dialect.name).now_sql
