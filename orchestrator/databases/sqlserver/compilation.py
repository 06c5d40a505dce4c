"""Compiles a T-SQL batch without running it.

SET NOEXEC is not used, because the batch could turn it off.
"""

from orchestrator.databases.compile_errors import (
    POSTGRESQL_PATTERNS,
    CompileError,
    CompileErrorPatterns,
    find_compile_error,
)
from orchestrator.databases.script import Statement
from orchestrator.databases.session import Session
from orchestrator.databases.sqlserver.syntax import SYNTAX, is_module_definition
from orchestrator.model.execution_errors import ProcessFailed

_PATTERNS = CompileErrorPatterns(
    r"^Incorrect syntax near",
    r"^Invalid column name '(.+)'",
    r"^Ambiguous column name|^The multi-part identifier|is invalid in the select list"
    r"|^The select list for the INSERT statement|^Column name or number of supplied values",
)


def find_error(session: Session, statement: Statement) -> CompileError | None:
    def compile_sql(sql: str) -> CompileError | None:
        try:
            session.run_query("EXEC sp_describe_first_result_set @tsql = ?", sql)
        except ProcessFailed as error:
            session.listener.raise_if_stopped()
            if not session.is_connected():
                raise
            failure = error.failures[0]
            return _PATTERNS.parse_failure(failure) or POSTGRESQL_PATTERNS.parse_failure(failure)
        return None

    if is_module_definition(statement):
        return None
    return find_compile_error(statement, SYNTAX, compile_sql)
