"""The interface through which the splitter reads and writes the SQL of one dialect."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from orchestrator.databases.script import SqlTokenizer
from orchestrator.importer.sql.source_text import SourceText
from orchestrator.importer.sql.statements import (
    Constant,
    Routine,
    RoutineBody,
    RoutineParameter,
    SerialStatement,
    UnsplittableError,
    Variable,
    VariableAccess,
)
from orchestrator.model.process import Parameter

MAX_STATEMENT_COUNT = 100_000
HANDLER_ERROR_MESSAGE = "An earlier process of this batch failed. See orchestrator status."
NEVER = re.compile(r"(?!)")


class SessionPatterns(NamedTuple):
    """Finds the use of session state in lower-case SQL, including the SQL in its strings.

    A false match costs only parallelism.
    """

    #: Captures the name of an object that lasts until its session ends.
    creation: re.Pattern[str]
    #: The same, for the definition of a routine that the session calls.
    routine_creation: re.Pattern[str]
    #: Matches a whole statement that removes such objects, and captures the list of their names.
    removal: re.Pattern[str]
    #: Any other state that outlasts the statement or the routine.
    lasting_state: re.Pattern[str]
    #: Matches a call statement, and captures the name unless the routine may be built in.
    call: re.Pattern[str]
    dynamic_sql: re.Pattern[str]
    #: SQL that cannot run in a transaction, or that behaves differently in one.
    nontransactional_sql: re.Pattern[str]


class ImportDialect(ABC):
    name: ClassVar[str]
    syntax: ClassVar[SqlTokenizer]
    patterns: ClassVar[SessionPatterns]
    #: A routine's statements are in one transaction, unless the routine commits.
    has_atomic_routines: ClassVar[bool] = False
    #: A rollback restores the settings.
    has_transactional_settings: ClassVar[bool] = False
    #: A setting may have no effect if it is assigned in a transaction.
    has_nontransactional_settings: ClassVar[bool] = False
    #: A routine resolves an unqualified name in its own schema first.
    resolves_in_routine_schema: ClassVar[bool] = False

    @abstractmethod
    def parse_script(self, source: SourceText) -> list[SerialStatement]:
        """Return the statements of `source`. Raise InvalidConfigurationError if it is malformed."""

    @abstractmethod
    def format_statements(self, statements: Sequence[SerialStatement]) -> str:
        """Return a script that declares the variables of `statements`, and runs them."""

    @abstractmethod
    def format_include(self, path: str) -> str | None:
        """Return the client command that runs the file `path`, if the dialect has one."""

    def format_script(self, settings: Sequence[SerialStatement], script: str, sql: str) -> str:
        """Return a script that applies `settings` and then runs `script`, which runs `sql`."""
        return f"{self.format_statements(settings)}\n{script}" if settings else script

    def parse_routine(self, routine: Routine) -> RoutineBody:
        """Return the body of `routine`. Raise UnsplittableError if it must run whole."""
        raise UnsplittableError("its dialect has no procedures")

    def format_function_call(self, routine: Routine) -> str | None:
        """Return the SQL that runs `routine`, or None if a procedure process can run it."""
        return None

    def format_assignment(self, variable: Variable, value_sql: str) -> str:
        """Return a statement that assigns `variable`. Only a dialect with routines needs this."""
        raise NotImplementedError

    def bind_parameter(self, parameter: RoutineParameter) -> Constant:
        """Return the expression for the batch parameter that supplies `parameter`."""
        return Constant(f":{parameter.name}", (Parameter(parameter.name, parameter.default_value),))

    def wrap_handler(self, statements: Sequence[SerialStatement]) -> SerialStatement:
        """Return one statement that runs `statements` as the handler of an error."""
        return SerialStatement(
            self.format_handler(join_statements(statements)),
            statements[0].location,
            statements[0].scope,
            accesses=[VariableAccess(statement.variables) for statement in statements],
            declarations=frozenset().union(*(statement.declarations for statement in statements)),
            is_procedural=True,
        )

    def format_handler(self, statements_sql: str) -> str:
        """Return a statement that raises an error, and handles it with `statements_sql`.

        Only a dialect with TRY blocks needs this.
        """
        raise NotImplementedError


def join_statements(statements: Sequence[SerialStatement]) -> str:
    return "\n".join(s.client_text or s.text.removesuffix(";") + ";" for s in statements)


def list_declared_variables(statements: Sequence[SerialStatement]) -> list[Variable]:
    variables = {v for statement in statements for v in statement.variables if v.type_sql}
    variables.difference_update(*(statement.declarations for statement in statements))
    return sorted(variables, key=lambda variable: variable.name)
