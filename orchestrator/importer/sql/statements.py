"""The top-level statements of a serial SQL program, in a form that all dialects share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from orchestrator.databases.client_scripts import ScriptPart
from orchestrator.inference.summary import NameParts
from orchestrator.model.errors import SourceLocation
from orchestrator.model.process import Parameter


class UnsplittableError(Exception):
    """A routine must run whole. The message completes "It stays whole, because ..."."""


@dataclass(eq=False, slots=True)
class Variable:
    name: str
    #: None for a variable that needs no declaration.
    type_sql: str | None = None
    #: The file that declares the variable.
    file: str = ""


type Variables = frozenset[Variable]

#: The values that a statement leaves in its session, such as @@ROWCOUNT and SCOPE_IDENTITY().
STATEMENT_STATUS = Variable("the previous statement's status")
GENERATED_KEY = Variable("the last generated key")


class VariableAccess(NamedTuple):
    """The variables of one simple statement or condition."""

    reads: Variables = frozenset()
    #: The variables that may be assigned.
    writes: Variables = frozenset()
    #: The statement only computes a message or a variable, and queries no table.
    is_computation: bool = False
    #: A called routine assigns those of `reads` that it receives as output parameters.
    is_call: bool = False


class Constant(NamedTuple):
    """An expression that reads no table, such as a literal or a parameter's default."""

    sql: str
    #: The batch parameters that `sql` uses.
    parameters: tuple[Parameter, ...] = ()
    #: The value is the same in every session of a batch, unlike that of `now()`.
    is_repeatable: bool = True


class Argument(NamedTuple):
    #: The parameter's name in lower case, or None for a positional argument.
    name: str | None
    #: None for an expression that is neither a constant nor one variable.
    value: Constant | Variable | None


class RoutineCall(NamedTuple):
    name: NameParts
    arguments: Sequence[Argument]


class Routine(NamedTuple):
    """A procedure, function, view or trigger, with the statement that creates it."""

    name: NameParts
    definition: str
    location: SourceLocation
    is_callable: bool = True
    #: The table of a trigger.
    table: str = ""


class Exit(Enum):
    """The way in which a statement always ends its batch or routine."""

    SUCCESS = auto()
    FAILURE = auto()


@dataclass(eq=False, slots=True)
class SerialStatement:
    """One statement. A branch or a loop is one statement, together with its contents."""

    text: str
    location: SourceLocation
    #: Statements with the same scope are in one T-SQL batch or one routine.
    scope: object = None
    #: The included file that contains the statement, if that file can run on its own.
    file_part: ScriptPart | None = None
    #: The text for the process's script, if it has a client command or rows to copy.
    client_text: str | None = None
    #: `client_text` differs from the source's, so a process cannot include the statement's file.
    is_rewritten: bool = False
    accesses: Sequence[VariableAccess] = ()
    #: The variables that are always assigned.
    overwrites: Variables = frozenset()
    #: The variables whose declarations are in `text`.
    declarations: Variables = frozenset()
    #: The statement affects only variables and messages.
    is_pure: bool = False
    #: The value of an assignment, if it depends only on other variables.
    constant: Constant | None = None
    #: The session setting that the statement assigns a constant to.
    setting_key: str | None = None
    #: For a transaction or another state that spans statements: 1 to open it, and -1 to close it.
    nesting_changes: Mapping[str, int] = field(default_factory=dict)
    #: What the later statements share with this one, if they all must run in its session.
    lasting_state: str | None = None
    #: The statement may end its scope without an error.
    may_return: bool = False
    #: The statement may return a nonzero code, which a caller can ignore.
    may_return_code: bool = False
    #: The statement tests a condition and raises an error, so that later statements do not run.
    is_guard: bool = False
    exit: Exit | None = None
    #: The statement is a branch, a loop or a block around several statements that do work.
    has_nested_work: bool = False
    #: The statement is valid only in a PL/pgSQL block.
    is_procedural: bool = False
    #: Set if the statement is nothing but a call.
    call: RoutineCall | None = None
    #: The routine that the statement creates.
    routine: Routine | None = None
    #: The statement as an anonymous routine, if it is a DO block.
    block: Routine | None = None
    try_block: TryBlock | None = None

    @property
    def is_work(self) -> bool:
        return not (self.is_pure or self.setting_key)

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return self.constant.parameters if self.constant else ()

    @property
    def variables(self) -> Variables:
        return self.overwrites.union(*(access.reads | access.writes for access in self.accesses))


class TryBlock(NamedTuple):
    body: Sequence[SerialStatement]
    handler: Sequence[SerialStatement]


class RoutineParameter(NamedTuple):
    variable: Variable
    #: The name without any `@`.
    name: str
    default: Constant | None = None
    #: The default's value, if it is a string or a number.
    default_value: str | None = None
    is_output: bool = False


class RoutineBody(NamedTuple):
    parameters: Sequence[RoutineParameter]
    statements: Sequence[SerialStatement]
    scope: object
