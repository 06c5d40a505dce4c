"""The summary of an SQL text: its operations in order, with unresolved names."""

import json
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, NamedTuple

NameParts = tuple[str, ...]
#: Appears in the `details` of a temporary table that is dropped when its transaction ends.
UNTIL_COMMIT = "until commit"
#: Appears in the `details` of a function call that runs whenever its statement does.
ALWAYS_CALLED = "always called"
#: Appears in the `details` of a function whose body does not run if an argument is NULL.
STRICT = "strict"


class SqlAction(StrEnum):
    READ = "read"
    #: `details` holds the path of a file that the client reads.
    READ_FILE = "read file"
    #: `details` holds the path of a file that the client writes.
    WRITE_FILE = "write file"
    INSERT = "insert"
    #: `details` are the assigned columns, or empty if any column may be assigned.
    UPDATE = "update"
    DELETE = "delete"
    TRUNCATE = "truncate"
    TRUNCATE_CASCADE = "truncate cascade"
    #: `details` are the columns whose types change.
    ALTER = "alter"
    DROP = "drop"
    #: `target` is the new schema and name. An empty part is unchanged.
    RENAME = "rename"
    REFRESH = "refresh"
    INDEX = "index"
    #: `name` is an index or trigger whose table the statement does not name.
    INDEX_BY_NAME = "index by name"
    CALL = "call"
    #: `target` is the table of a trigger or index, or the base object of a synonym.
    DEFINE = "define"
    #: Changes to `name` propagate to `target`. `details` are the key columns of `name`.
    LINK = "link"
    #: DDL for an object that is not a resource, such as a schema, a type or a role.
    UNTRACKED_DDL = "untracked ddl"
    USE = "use"
    #: `name` lists the schemas. If it is empty, the session's default search path is restored.
    SEARCH_PATH = "search path"
    #: A commit or a rollback.
    END_TRANSACTION = "end transaction"
    #: `kind` is a `FlowEvent`.
    FLOW = "flow"
    #: `body` runs as a nested batch.
    BATCH = "batch"
    #: `details` holds the reason.
    UNRESOLVED = "unresolved"


class FlowEvent(StrEnum):
    """An event that determines whether the effect of other steps can be relied on."""

    #: The start of a block that has error handlers.
    TRY = "try"
    #: The start of one of the block's handlers.
    CATCH = "catch"
    #: The end of the handlers, each of which raises an error.
    RETHROW = "rethrow"
    #: The end of the handlers, of which one may swallow the error.
    RESUME = "resume"
    #: A rollback of the transaction, or to a savepoint.
    ROLLBACK = "rollback"
    #: A session option under which later statements change some of their rows, or none.
    LIMIT = "limit"


class StepFlag(StrEnum):
    #: The relation is a row source of the query, so a write through the query modifies it.
    SOURCE = "source"
    #: The table's partitions are not accessed.
    ONLY = "only"
    #: The object need not exist: a built-in function, or IF EXISTS.
    OPTIONAL = "optional"
    TEMPORARY = "temporary"
    #: Defined in a block or a string, which may not run.
    TENTATIVE = "tentative"
    #: A BATCH that runs only one of the steps in its body.
    ALTERNATIVES = "alternatives"
    #: A DELETE with no condition.
    ALL_ROWS = "all rows"
    #: The statement changes rows of the table and transfers them, as DELETE ... RETURNING does.
    MOVES_ROWS = "moves rows"
    #: An ALTER that is not idempotent: a computed USING, a column rename or a change of parent.
    CHANGES_VALUES = "changes values"
    #: An ALTER that drops a column, or converts one to a type that may be narrower.
    DISCARDS_VALUES = "discards values"
    #: A trigger that replaces the write.
    INSTEAD = "instead"
    #: A routine that sets a search path, and restores the caller's when it returns.
    OWN_PATH = "own path"
    #: A routine whose names were bound when it was created.
    BOUND = "bound"
    #: A trigger that need not be in its table's schema, which is how a security policy is modelled.
    OWN_SCHEMA = "own schema"


class SummaryStep(NamedTuple):
    action: SqlAction
    name: NameParts = ()
    line: int = 0
    #: An excerpt of the statement, which is reported if the step is unresolved.
    statement: str = ""
    #: An `ObjectKind`, `LinkKind` or `FlowEvent` value.
    kind: str = ""
    flag: StepFlag | None = None
    target: NameParts = ()
    #: See `SqlAction`. For DEFINE, a trigger's events, or first a routine's parameter count.
    details: NameParts = ()
    #: The step follows a branch, and so may not run.
    is_conditional: bool = False
    #: For the DEFINE of a routine: the input parameters that have no default.
    required_parameters: NameParts = ()
    body: Summary = ()


Summary = tuple[SummaryStep, ...]


def build_flow_step(event: FlowEvent) -> SummaryStep:
    return SummaryStep(SqlAction.FLOW, kind=event)


def encode_summary(summary: Summary) -> str:
    """Return `summary` as nested JSON arrays, which are a quarter of the size of JSON objects.

    The cache key includes `ANALYZER_VERSION`, so the format needs no backward compatibility.
    """
    return json.dumps(_encode_rows(summary), separators=(",", ":"))


def decode_summary(text: str) -> Summary:
    return _decode_rows(json.loads(text))


def _encode_rows(summary: Summary) -> list[Any]:
    """Return one row for each step of `summary`.

    A row has None as its statement excerpt if the excerpt equals the previous step's.
    """
    rows, previous_statement = [], ""
    for step in summary:
        statement = None if step.statement == previous_statement else step.statement
        rows.append([*step[:3], statement, *step[4:-1], _encode_rows(step.body)])
        previous_statement = step.statement
    return rows


def _decode_rows(rows: Sequence[Any]) -> Summary:
    steps, statement = [], ""
    for (
        action,
        name,
        line,
        text,
        kind,
        flag,
        target,
        details,
        is_conditional,
        required,
        body,
    ) in rows:
        statement = statement if text is None else text
        steps.append(
            SummaryStep(
                SqlAction(action),
                tuple(name),
                line,
                statement,
                kind,
                flag and StepFlag(flag),
                tuple(target),
                tuple(details),
                is_conditional,
                tuple(required),
                _decode_rows(body),
            )
        )
    return tuple(steps)
