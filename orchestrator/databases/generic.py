"""Runs scripts through a SQLAlchemy dialect, on databases that have no dedicated module."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import date
from typing import Any

from sqlalchemy import URL, NullPool, create_engine
from sqlalchemy.exc import SQLAlchemyError

from orchestrator.databases import get_database, script
from orchestrator.databases.base import Database
from orchestrator.databases.errors import ErrorCategory, build_connection_error
from orchestrator.databases.results import Column
from orchestrator.databases.script import Statement
from orchestrator.databases.session import Session, SessionListener, build_statement_error
from orchestrator.model.execution_errors import Failure, ProcessFailed
from orchestrator.model.formatting import collapse_whitespace

_SYNTAX = script.SqlTokenizer(
    script.STRING,
    script.DOUBLE_QUOTED,
    script.BACKTICKED,
    script.DOLLAR_QUOTED,
    nested_comments=False,
)
_MARKER_BY_PARAMSTYLE = {
    "qmark": "?",
    "format": "%s",
    "pyformat": "%s",
    "numeric": ":{}",
    "named": ":{}",
    "numeric_dollar": "${}",
}
_BEGIN_KEYWORDS = {
    ("BEGIN",),
    ("BEGIN", "WORK"),
    ("BEGIN", "TRANSACTION"),
    ("START", "TRANSACTION"),
}


class GenericDatabase(Database):
    def _classify_failure(self, failure: Failure) -> ErrorCategory:
        """Return the category of `failure`, trying each dialect because the server is unknown."""
        for scheme in ("postgresql", "mssql", "sqlite"):
            category = get_database(scheme).classify_error(ProcessFailed(failure))
            if category is not ErrorCategory.OTHER:
                return category
        return ErrorCategory.OTHER

    def connect(self, url: URL, listener: SessionListener) -> Session:
        return GenericSession(url, listener)

    def split_script(self, text: str) -> list[Statement]:
        """Split `text` at GO lines if it has any, and otherwise at semicolons.

        GO lets a script keep a block that contains semicolons in one statement.
        """
        spans = list(script.split_at_go(text, _SYNTAX))
        if len(spans) == 1:
            spans = list(script.split_at_semicolons(text, _SYNTAX, lambda *_: True))
        return script.build_statements(text, spans)

    def get_tokenizer(self) -> script.SqlTokenizer:
        return _SYNTAX

    def bind_cursor_value(self, placeholder: str, value: date | bytes | str) -> tuple[str, object]:
        return placeholder, value

    def is_transaction_control(self, statement: Statement) -> bool:
        return get_transaction_state_after(statement) is not None


def get_transaction_state_after(statement: Statement) -> bool | None:
    """Return True if `statement` begins a transaction, False if it ends one, or else None."""
    words = statement.words
    if words[:2] in _BEGIN_KEYWORDS:
        return True
    return False if words[:1] in (("COMMIT",), ("ROLLBACK",)) and "TO" not in words else None


class DriverSession(Session):
    """A session that tracks the transaction state, which the driver does not report."""

    has_complete_rollback = False
    _is_in_transaction = False

    def is_in_transaction(self) -> bool:
        return self._is_in_transaction

    def track_transaction(self, statement: Statement) -> None:
        if (is_open := get_transaction_state_after(statement)) is not None:
            self._is_in_transaction = is_open


class GenericSession(DriverSession):
    """A session on a DB-API driver."""

    def __init__(self, url: URL, listener: SessionListener) -> None:
        super().__init__(listener)
        try:
            engine = create_engine(url, poolclass=NullPool)
            self._connection = engine.connect()
        except (SQLAlchemyError, ImportError) as error:
            cause = collapse_whitespace(getattr(error, "orig", error))
            message = f"Cannot connect with the '{url.drivername}' driver: {cause}"
            raise build_connection_error(Failure(message)) from None
        self._driver: Any = self._connection.connection.dbapi_connection
        self._error: type[Exception] = engine.dialect.loaded_dbapi.Error
        self._marker = _MARKER_BY_PARAMSTYLE[engine.dialect.paramstyle]

    def execute_statement(self, statement: Statement, parameters: Mapping[str, str]) -> None:
        def escape_text(text: str) -> str:
            return text.replace("%", "%%") if self._marker == "%s" else text

        text, names = statement.convert_placeholders_to_markers(
            parameters, self._marker.format, escape_text
        )
        try:
            cursor = self._driver.cursor()
            # Without a parameter list, drivers do not interpret markers in the text.
            cursor.execute(text, *([[parameters[name] for name in names]] if names else []))
            if cursor.description:
                self.drain_cursor(cursor, (Column(name) for name, *_ in cursor.description))
            cursor.close()
            self.track_transaction(statement)
            # Drivers begin a transaction implicitly, and not all of them have an autocommit mode.
            if not self._is_in_transaction:
                self._driver.commit()
        except self._error as error:
            raise build_statement_error(
                statement, parameters, Failure(collapse_whitespace(error))
            ) from None

    def run_query(self, sql: str, *values: object) -> list[Any]:
        with self._translate_errors(), closing(self._driver.cursor()) as cursor:
            cursor.execute(sql, *([values] if values else []))
            return list(cursor.fetchall()) if cursor.description else []

    def quote_name(self, name: str) -> str:
        # The preparer doubles % for the driver, which a statement needs only if it has parameters.
        quoted_name = self._connection.dialect.identifier_preparer.quote_identifier(name)
        return quoted_name.replace("%%", "%") if self._marker == "%s" else quoted_name

    def begin(self) -> None:
        self._is_in_transaction = True

    def commit(self) -> None:
        with self._translate_errors():
            self._driver.commit()
        self._is_in_transaction = False

    def is_connected(self) -> bool:
        try:
            self._driver.rollback()
            return self._connection.dialect.do_ping(self._driver)
        except self._error:
            return False

    def cancel_statement(self) -> None:
        """Cancel the running statement with the driver's `cancel` or `interrupt` method.

        DB-API defines neither method, so this does nothing if the driver lacks both.
        """
        if cancel := getattr(self._driver, "cancel", None) or getattr(
            self._driver, "interrupt", None
        ):
            with suppress(self._error):
                cancel()

    def close(self) -> None:
        with suppress(self._error):
            self._driver.rollback()
        self._connection.invalidate()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except self._error as error:
            raise ProcessFailed(collapse_whitespace(error)) from None


DATABASE = GenericDatabase()
