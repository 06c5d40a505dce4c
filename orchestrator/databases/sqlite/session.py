"""An execution's connection to a SQLite file."""

import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import URL

from orchestrator.databases.catalog import CatalogListing
from orchestrator.databases.results import Column, Spool
from orchestrator.databases.script import Statement, quote_identifier
from orchestrator.databases.session import Session, SessionListener, build_statement_error
from orchestrator.databases.sqlite import catalog
from orchestrator.databases.sqlite.errors import BUSY_TIMEOUT_SECONDS, is_busy_error
from orchestrator.databases.sqlite.parameters import TIMESTAMP_COLLATION, bind_parameters
from orchestrator.databases.sqlite.result_columns import infer_staged_columns, load_result_columns
from orchestrator.databases.sqlite.syntax import SYNTAX
from orchestrator.databases.sqlite.table import SqliteTable
from orchestrator.databases.sqlite.timestamps import compare_timestamps
from orchestrator.model.execution_errors import Failure, ProcessFailed
from orchestrator.model.names import normalize_name, split_name
lazy from orchestrator.databases.compile_errors import CompileError
lazy from orchestrator.databases.sqlite import compilation

_FETCH_SIZE = 1000


class SqliteSession(Session):
    def __init__(self, url: URL, listener: SessionListener) -> None:
        super().__init__(listener)
        self._outermost_savepoint: str | None = None
        try:
            self._connection = sqlite3.connect(
                url.database or ":memory:", timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None
            )
        except sqlite3.Error as error:
            raise ProcessFailed(f"Cannot open {url.database}: {error}.") from None
        self._connection.create_collation(TIMESTAMP_COLLATION, compare_timestamps)

    def execute_statement(self, statement: Statement, parameters: Mapping[str, str]) -> None:
        text, values = bind_parameters(self.run_query, statement, parameters)
        if statement.words[:1] == ("BEGIN",) and "EXCLUSIVE" not in statement.words:
            # A deferred transaction that has read fails at once if it cannot get the write lock.
            text = "BEGIN IMMEDIATE"
        if statement.words[:1] == ("SAVEPOINT",) and not self.is_in_transaction():
            # Outside a transaction, SAVEPOINT would begin a deferred one.
            self.begin()
            self._outermost_savepoint = _get_savepoint_name(statement)
        changes_before, sink = self._connection.total_changes, self.pending_sink
        is_first_result = sink and sink.columns is None
        declared_types = {}
        if isinstance(sink, Spool) and statement.words[:1] in (("SELECT",), ("WITH",)):
            described_columns = self._load_result_columns(statement, parameters)
            declared_types = dict(enumerate(c.declared_types for c in described_columns))

        def run_statement() -> list[Any]:
            if sink and is_first_result:
                sink.discard_result()
            cursor = self._connection.execute(text, values)
            if cursor.description:
                columns = (
                    Column(name, native_type="", declared_types=declared_types.get(index, ()))
                    for index, (name, *_) in enumerate(cursor.description)
                )
                self.drain_cursor(cursor, columns)
            return []

        try:
            self._retry_while_busy(run_statement)
        except ProcessFailed as error:
            raise build_statement_error(statement, parameters, error.failures[0]) from None
        if change_count := self._connection.total_changes - changes_before:
            self.listener.say(f"{statement.words[0]} {change_count}")
        if (
            statement.words[:1] == ("RELEASE",)
            and _get_savepoint_name(statement) == self._outermost_savepoint
        ):
            self.commit()
        if not self.is_in_transaction():
            self._outermost_savepoint = None

    def run_query(self, sql: str, *values: object) -> list[Any]:
        return self._retry_while_busy(lambda: self._connection.execute(sql, values).fetchall())

    def iterate_rows(self, sql: str, *values: object) -> Iterator[Any]:
        """Yield the rows of the internal query `sql`, without holding them all in memory."""
        (cursor,) = self._retry_while_busy(lambda: [self._connection.execute(sql, values)])
        while rows := self._retry_while_busy(lambda: cursor.fetchmany(_FETCH_SIZE)):
            yield from rows

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._retry_while_busy(lambda: self._connection.executemany(sql, rows).fetchall())

    def execute_dml(self, sql: str, *values: object) -> int:
        self.run_query(sql, *values)
        return int(self.run_query("SELECT changes()")[0][0])

    def resolve_table_name(self, name: str) -> str:
        return quote_identifier(*split_name(name))

    def load_primary_key(self, table_name: str) -> list[str]:
        query = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
        return [name for (name,) in self.run_query(query, split_name(table_name)[-1])]

    def list_open_transactions(self) -> frozenset[str]:
        # There is one writer at a time, so none can commit values from before a committed one's.
        return frozenset()

    def describe_query(
        self, statement: Statement, parameters: Mapping[str, str]
    ) -> list[Column] | None:
        columns = self._load_result_columns(statement, parameters)
        # A view renames a duplicate column to name:1, and may name an expression differently.
        return (
            columns if columns and all(re.fullmatch(r"[\w ]+", c.name) for c in columns) else None
        )

    def _load_result_columns(
        self, statement: Statement, parameters: Mapping[str, str]
    ) -> list[Column]:
        select_sql, _ = statement.convert_placeholders_to_markers(parameters, lambda _: "NULL")
        return load_result_columns(self.run_query, select_sql)

    def stage_query(
        self, statement: Statement, parameters: Mapping[str, str], columns: list[Column]
    ) -> tuple[str, list[Column]]:
        name = "temp.sprockit_result"
        sql, values = bind_parameters(self.run_query, statement, parameters)
        # Columns without a type store every value unchanged.
        self.run_query(f"CREATE TABLE {name} ({', '.join(f'c{n}' for n in range(len(columns)))})")
        try:
            self.run_query(f"INSERT INTO {name} {sql}", *values)
        except ProcessFailed as error:
            raise build_statement_error(statement, parameters, error.failures[0]) from None
        return name, infer_staged_columns(self.run_query, name, columns)

    def create_function(self, name: str, function: Callable[[Any], Any]) -> None:
        self._connection.create_function(name, 1, function, deterministic=True)

    def open_table(self, name: str) -> SqliteTable:
        return SqliteTable(self, name)

    def read_catalog(self, database: str | None) -> CatalogListing:
        if database:
            return super().read_catalog(database)
        return catalog.read_listing(self.run_query)

    def find_compile_error(self, statement: Statement) -> CompileError | None:
        return compilation.find_error(self, statement)

    def check_readable(self) -> None:
        # SQLite opens any file, and validates it only at the first read.
        self.run_query("PRAGMA schema_version")

    def is_in_transaction(self) -> bool:
        return self._connection.in_transaction

    def cancel_statement(self) -> None:
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    def _retry_while_busy(self, run_statement: Callable[[], list[Any]]) -> list[Any]:
        while True:
            try:
                return run_statement()
            except (sqlite3.Error, OverflowError) as error:
                self.listener.raise_if_stopped()
                if not is_busy_error(error):
                    number = getattr(error, "sqlite_errorcode", None)
                    raise ProcessFailed(Failure(f"{error}.", number)) from None
                time.sleep(BUSY_TIMEOUT_SECONDS / 10)


def _get_savepoint_name(statement: Statement) -> str:
    return normalize_name(list(SYNTAX.iterate_tokens(statement.text))[-1].text)
