"""Classifies a script by what running it would do."""

import re
from collections.abc import Iterator
from enum import Enum, auto

from orchestrator.databases.catalog import ObjectKind
from orchestrator.databases.script import Statement
from orchestrator.inference import TableAccess, UnresolvedStatement
from orchestrator.inference.names import NAMING_RULES
from orchestrator.inference.parsing.parser import DYNAMIC_SQL
from orchestrator.inference.summary import SqlAction, StepFlag, Summary, SummaryStep
from orchestrator.operations.definitions.discovery.candidates import list_lost_objects

_DATABASE_COMMAND_PATTERN = re.compile(r"(?:CREATE|DROP|RESTORE) DATABASE\b", re.IGNORECASE)
#: Unresolved statements that load no data.
_ADMINISTRATION_PATTERN = re.compile(
    r"(?:CREATE|ALTER|DROP|GRANT|DENY|REVOKE|BACKUP|RESTORE|ADD)\b(?! TABLE .* AS\b)"
    # A user's procedure can also start with sp_.
    r"|EXEC(?:UTE)? (?:@\w+ ?= ?)?(?:\[?(?:sys|msdb|master)\]?\.\S*sp_(?!executesql|msforeach)"
    r"|(?:\S*\.)?\[?sp_(?:(?:add|drop|grant|revoke)(?:user|login|role|srvrole|linked|dbaccess|type)"
    r"|change(?:dbowner|_users_login|objectowner)|(?:db|table|server)option|fulltext_|(?:un)?bind))",
    re.IGNORECASE,
)
_CONSTANT_INSERT_PATTERN = re.compile(r"INSERT\b|MERGE\b|COPY\b.*\bFROM STDIN\b", re.IGNORECASE)
_DROP_PATTERN = re.compile(r"\bDROP\s+(?:TABLE|VIEW|SCHEMA|OWNED)\b", re.IGNORECASE)
_CREATE_PATTERN = re.compile(
    r"\bCREATE\s+(?:\w+\s+){0,3}?(?:TABLE|VIEW|PROC|FUNCTION)", re.IGNORECASE
)
#: A CREATE TABLE with a column list, as opposed to a query.
_COLUMN_LIST_PATTERN = re.compile(r"CREATE\b(?:(?!\bAS\b)[^(])*(?:\(|$)", re.IGNORECASE)
_REPEATABLE_PATTERN = re.compile(r"\b(?:DROP|IF NOT EXISTS|OR REPLACE|OR ALTER)\b", re.IGNORECASE)
_DDL_ACTIONS = (
    *(SqlAction.DEFINE, SqlAction.ALTER, SqlAction.RENAME, SqlAction.DROP),
    *(SqlAction.INDEX, SqlAction.INDEX_BY_NAME),
)


class ScriptRole(Enum):
    #: It changes rows, or may do so.
    LOAD = auto()
    #: It is a single query.
    QUERY = auto()
    #: It only creates or replaces views or indexes, and can run more than once.
    REPEATABLE_DDL = auto()
    #: It creates views, indexes or constraints, and so must follow a rebuild of their tables.
    DEPENDENT_DDL = auto()
    #: It creates empty tables, or procedures.
    DEFINITION = auto()
    DATABASE_SETUP = auto()
    DROP = auto()
    NO_EFFECT = auto()


def classify_script(
    text: str, statements: list[Statement], summary: Summary, access: TableAccess
) -> ScriptRole:
    """Return the role of the script `text`, of which the other arguments are the analyses."""
    unresolved = [s for s in access.unresolved_statements if not _is_administration(s)]
    if any(_DATABASE_COMMAND_PATTERN.match(s.statement) for s in access.unresolved_statements):
        return ScriptRole.DATABASE_SETUP
    steps = [step for step in _iterate_steps(summary) if step.flag is not StepFlag.TEMPORARY]
    ddl_steps = [step for step in steps if step.action in _DDL_ACTIONS]
    kinds = {step.kind for step in steps if step.action is SqlAction.DEFINE}
    query_tables, empty_tables = _list_created_tables(steps)
    is_schema = bool(empty_tables) or ObjectKind.PROCEDURE in kinds
    if is_seeded_schema(summary) and not (unresolved or access.file_reads):
        return ScriptRole.DEFINITION
    builds_table = (
        query_tables
        or access.list_written_objects(SqlAction.WRITE_FILE)
        or access.list_written_objects(SqlAction.INSERT, SqlAction.UPDATE, SqlAction.REFRESH)
        or (ObjectKind.MATERIALIZED_VIEW in kinds and not is_schema)
        or (access.list_written_objects(SqlAction.DEFINE) and not ddl_steps)
    )
    if builds_table:
        return ScriptRole.LOAD
    has_unresolved_drop = (
        access.unresolved_statements
        and _DROP_PATTERN.search(text)
        and not _CREATE_PATTERN.search(text)
    )
    if (list_lost_objects(access) or has_unresolved_drop) and not is_schema:
        return ScriptRole.DROP
    # An unresolved statement in a view, or beside a routine, is not evidence of a load.
    runs_unknown_code = kinds <= {ObjectKind.TABLE, ObjectKind.INDEX} and any(
        s.reason.startswith((DYNAMIC_SQL, "calls the unknown procedure")) for s in unresolved
    )
    if access.list_changed_tables() or (unresolved and not kinds) or runs_unknown_code:
        return ScriptRole.DROP if list_lost_objects(access) else ScriptRole.LOAD
    if is_schema:
        return ScriptRole.DEFINITION
    if ddl_steps:
        return _classify_ddl(statements, ddl_steps, kinds)
    if access.indexes:
        return ScriptRole.LOAD
    is_query = len(statements) == 1 and statements[0].is_plain_query and access.reads
    is_single = len({(step.line, step.statement) for step in steps}) == 1
    return ScriptRole.QUERY if is_query and is_single else ScriptRole.NO_EFFECT


def is_seeded_schema(summary: Summary) -> bool:
    """Return whether `summary` leaves a new table empty, and adds only constant rows."""
    steps = [step for step in _iterate_steps(summary) if step.flag is not StepFlag.TEMPORARY]
    query_tables, empty_tables = _list_created_tables(steps)
    inserts = [step for step in steps if step.action is SqlAction.INSERT]
    return (
        not query_tables
        and not {step.name[-1].casefold() for step in inserts}.issuperset(empty_tables)
        and all(_CONSTANT_INSERT_PATTERN.match(step.statement) for step in inserts)
        and not any(map(_may_load_rows, steps))
    )


def _may_load_rows(step: SummaryStep) -> bool:
    if step.action is SqlAction.READ:
        is_system_table = any(rules.is_system_object(step.name) for rules in NAMING_RULES.values())
        return step.flag is not StepFlag.ONLY and not is_system_table
    if step.action is SqlAction.CALL:
        return step.flag is not StepFlag.OPTIONAL and step.name[0] != "pg_catalog"
    return step.action in (SqlAction.UPDATE, SqlAction.REFRESH)


def _classify_ddl(
    statements: list[Statement], ddl_steps: list[SummaryStep], kinds: set[str]
) -> ScriptRole:
    words = " ".join(word for statement in statements for word in statement.words)
    is_index_only = all(s.action in (SqlAction.INDEX, SqlAction.INDEX_BY_NAME) for s in ddl_steps)
    if is_index_only and not re.search(r"\bCREATE\b", words):
        # The script drops indexes, or else maintains them.
        return ScriptRole.DROP if re.search(r"\bDROP\b", words) else ScriptRole.LOAD
    if kinds == {ObjectKind.VIEW} and _REPEATABLE_PATTERN.search(words):
        return ScriptRole.REPEATABLE_DDL
    return ScriptRole.DEPENDENT_DDL


def _is_administration(statement: UnresolvedStatement) -> bool:
    return not statement.object_name and bool(_ADMINISTRATION_PATTERN.match(statement.statement))


def _iterate_steps(summary: Summary) -> Iterator[SummaryStep]:
    """Yield the steps of a script, including those in constant strings and blocks."""
    for step in summary:
        if step.action is SqlAction.BATCH:
            yield from _iterate_steps(step.body)
        else:
            yield step


def _list_created_tables(steps: list[SummaryStep]) -> tuple[list[str], list[str]]:
    """Return the unqualified tables that `steps` create from a query, and the others."""
    queries = {
        (step.line, step.statement)
        for step in steps
        if step.action is SqlAction.READ and step.flag is not StepFlag.ONLY
    }
    query_tables: list[str] = []
    empty_tables: list[str] = []
    for step in steps:
        if step.action is SqlAction.DEFINE and step.kind == ObjectKind.TABLE:
            has_query = (step.line, step.statement) in queries
            is_empty = not has_query and _COLUMN_LIST_PATTERN.match(step.statement)
            (empty_tables if is_empty else query_tables).append(step.name[-1].casefold())
    return query_tables, empty_tables
