"""Compiles a SQLite statement without running it."""

from orchestrator.databases.compile_errors import (
    CompileError,
    CompileErrorPatterns,
    find_compile_error,
)
from orchestrator.databases.script import Statement
from orchestrator.databases.session import Session
from orchestrator.databases.sqlite.syntax import SYNTAX
from orchestrator.model.execution_errors import ProcessFailed

_PATTERNS = CompileErrorPatterns(
    r"syntax error|^incomplete input|^unrecognized token",
    r"(?:^no such column: |has no column named )(.+?)(?: - should this be.*)?\.$",
    r"^ambiguous column name|values for \d+ columns|values were supplied|same number of result",
)


def find_error(session: Session, statement: Statement) -> CompileError | None:
    def compile_sql(sql: str) -> CompileError | None:
        try:
            session.run_query(f"EXPLAIN {sql}")
        except ProcessFailed as error:
            session.listener.raise_if_stopped()
            return _PATTERNS.parse_failure(error.failures[0])
        return None

    # Some pragmas take effect when they are compiled.
    if statement.words[:1] in (("PRAGMA",), ("EXPLAIN",)):
        return None
    return find_compile_error(statement, SYNTAX, compile_sql)
