"""The errors that a server reports for a statement which it compiles and does not run."""

import re
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from orchestrator.databases.query_extraction import extract_queries
from orchestrator.databases.script import SqlTokenizer, Statement
from orchestrator.model.execution_errors import Failure
from orchestrator.model.names import split_name


class CompileErrorKind(Enum):
    SYNTAX = auto()
    UNKNOWN_COLUMN = auto()
    #: Another error that depends on the columns of the tables, such as an ambiguous name.
    COLUMN_MISMATCH = auto()


class CompileError(NamedTuple):
    kind: CompileErrorKind
    message: str
    #: The unqualified name of an unknown column.
    column: str = ""
    #: The query that has the error, if that is only a part of the statement.
    query: str | None = None


class CompileErrorPatterns(NamedTuple):
    """A database's regular expression for the message of each `CompileErrorKind`."""

    syntax: str
    #: The group that matches last is the column's name.
    unknown_column: str
    column_mismatch: str

    def parse_failure(self, failure: Failure) -> CompileError | None:
        """Return the error in `failure`, or None if it is of another kind, such as a permission."""
        message = failure.message
        if re.search(self.syntax, message):
            return CompileError(CompileErrorKind.SYNTAX, message)
        if match := re.search(self.unknown_column, message):
            column = split_name(match[match.lastindex or 0])[-1]
            return CompileError(CompileErrorKind.UNKNOWN_COLUMN, message, column)
        if re.search(self.column_mismatch, message):
            return CompileError(CompileErrorKind.COLUMN_MISMATCH, message)
        return None


def find_compile_error(
    statement: Statement, syntax: SqlTokenizer, compile_sql: Callable[[str], CompileError | None]
) -> CompileError | None:
    """Return an error that `compile_sql` finds in `statement` or in one of its queries.

    Each placeholder is compiled as NULL. That is not valid in every position, so a statement
    with placeholders can only have an unknown column.
    """
    markers = dict.fromkeys(statement.placeholders, "NULL")
    statement = statement._replace(text=statement.replace_placeholders(markers), placeholders=())
    error = compile_sql(statement.text)
    if error and not error.column:
        if not markers:
            return error
        error = None
    for query in extract_queries(statement, syntax):
        if query != statement.text and (query_error := compile_sql(query)) and query_error.column:
            return query_error._replace(query=query)
    return error


#: Babelfish reports these too.
POSTGRESQL_PATTERNS = CompileErrorPatterns(
    r"^syntax error",
    r'^column ("[^"]+"|\S+)(?: of relation "[^"]+")? does not exist',
    r"^column reference .* is ambiguous|^missing FROM-clause entry|^INSERT has more"
    r"|must appear in the GROUP BY clause|^each \w+ query must have the same number",
)
