"""Reads and writes the PostgreSQL statements of a serial load."""

import re
from collections.abc import Sequence

from orchestrator.databases.postgresql.psql_splitter import split_psql_script
from orchestrator.databases.postgresql.syntax import SYNTAX
from orchestrator.databases.script import quote_identifier
from orchestrator.importer.sql import plpgsql_routines
from orchestrator.importer.sql.dialect import (
    HANDLER_ERROR_MESSAGE,
    ImportDialect,
    SessionPatterns,
    join_statements,
    list_declared_variables,
)
from orchestrator.importer.sql.plain_scripts import (
    QUALIFIED_NAME_PATTERN,
    REMOVAL,
    TEMPORARY_OBJECT_PATTERN,
    read_plain_statements,
)
from orchestrator.importer.sql.plpgsql_statements import find_setting_key, read_call
from orchestrator.importer.sql.source_text import SourceText
from orchestrator.importer.sql.statements import (
    Constant,
    Routine,
    RoutineBody,
    RoutineParameter,
    SerialStatement,
    Variable,
)
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import Nodes
from orchestrator.model.process import Parameter

_CREATION = rf"{TEMPORARY_OBJECT_PATTERN}|\bpg_temp\s*\.\s*(\w+)|\bprepare\s+(\w+)"
#: Settings that affect only the speed of a statement, or its messages.
_TUNING_SETTINGS = (
    r"\w*work_mem|enable_\w+|jit\w*|max_parallel_\w+|\w+_cost|\w+_timeout|client_min_messages"
    r"|synchronous_commit|application_name|temp_buffers"
)
#: A DO block cannot have parameters, so their values pass through settings with this prefix.
_PARAMETER_PREFIX = "sprockit_parameter."


class PostgresDialect(ImportDialect):
    name, syntax = "postgres", SYNTAX
    has_atomic_routines = has_transactional_settings = True
    patterns = SessionPatterns(
        creation=re.compile(rf"{_CREATION}|^declare (\w+)"),
        routine_creation=re.compile(_CREATION),
        removal=REMOVAL,
        lasting_state=re.compile(
            r"\b(pg_(?:try_)?advisory_\w*lock\w*|set_config|setseed|dblink_connect"
            r"|temp(?:orary)?\s+table\s+(?:if\s+not\s+exists\s+)?(?=[\w.\"]*['%]))"
            r"|(?:[;']|\b(?:begin|then|else|loop)\b|\$\w*\$)"
            r"(?:\s|--[^\n]*|/\*(?:[^*]|\*(?!/))*+\*/)*+"
            rf"((?:re)?set\s+(?!(?:local\s+|session\s+)?(?:{_TUNING_SETTINGS})\b)\w+)"
            r"|^(load|listen)\b"
        ),
        call=re.compile(rf"\b(?:call\s+({QUALIFIED_NAME_PATTERN})\s*\(|perform\b)"),
        dynamic_sql=re.compile(r"\bexecute\s+(?!function\b|procedure\b)"),
        nontransactional_sql=re.compile(
            r"\b(?:commit|rollback|vacuum|concurrently|add\s+value)\b"
            r"|^(?:(?:create|alter|drop) (?:database|tablespace|system|subscription)|cluster"
            r"|reindex|discard|set local)\b"
        ),
    )

    def parse_script(self, source: SourceText) -> list[SerialStatement]:
        statements = []
        for statement, nodes in read_plain_statements(
            source, split_psql_script(source.text), SYNTAX
        ):
            statement.setting_key = find_setting_key(nodes, statement.text)
            statement.call = read_call(nodes, statement.text, lambda _: None)
            statement.routine = _find_routine(statement, nodes)
            if nodes[0].key == "DO":
                statement.block = Routine(("do",), statement.text, statement.location)
                statement.is_guard = plpgsql_routines.may_raise(statement.text)
            statements.append(statement)
        return statements

    def parse_routine(self, routine: Routine) -> RoutineBody:
        return plpgsql_routines.parse_routine(routine)

    def format_function_call(self, routine: Routine) -> str | None:
        names = plpgsql_routines.list_function_parameters(routine)
        if names is None:
            return None
        arguments = ", ".join(f":{name}" for name in names)
        return f"SELECT {quote_identifier(*routine.name)}({arguments});"

    def format_statements(self, statements: Sequence[SerialStatement]) -> str:
        variables = list_declared_variables(statements)
        body = join_statements(statements)
        if not (variables or any(statement.is_procedural for statement in statements)):
            return body
        lines = [
            f"SELECT set_config('{_PARAMETER_PREFIX}{name}', :{name}, false);"
            for name in sorted({p.name for statement in statements for p in statement.parameters})
        ]
        declarations = "".join(f"DECLARE {v.name} {v.type_sql};\n" for v in variables)
        tag = "$$"
        while tag in body + declarations:
            tag = f"$_{tag[1:]}"
        return "\n".join([*lines, f"DO {tag}\n{declarations}BEGIN\n{body}\nEND {tag};"])

    def format_include(self, path: str) -> str:
        return "\\ir '{}'".format(path.replace("'", "''"))

    def format_assignment(self, variable: Variable, value_sql: str) -> str:
        return f"{variable.name} := {value_sql}"

    def format_handler(self, statements_sql: str) -> str:
        return (
            f"BEGIN\nRAISE EXCEPTION '{HANDLER_ERROR_MESSAGE}';\n"
            f"EXCEPTION WHEN OTHERS THEN\n{statements_sql}\nEND"
        )

    def bind_parameter(self, parameter: RoutineParameter) -> Constant:
        setting_sql = f"current_setting('{_PARAMETER_PREFIX}{parameter.name}')"
        return Constant(
            f"CAST({setting_sql} AS {parameter.variable.type_sql})",
            (Parameter(parameter.name, parameter.default_value),),
        )


def _find_routine(statement: SerialStatement, nodes: Nodes) -> Routine | None:
    cursor = NodeCursor(nodes)
    if not cursor.accept("CREATE OR REPLACE", "CREATE"):
        return None
    kind = cursor.accept("PROCEDURE", "FUNCTION", "TRIGGER", "CONSTRAINT TRIGGER")
    if not (kind and cursor.remaining and (name := cursor.read_node().parts)):
        return None
    is_trigger = kind.endswith("TRIGGER")
    has_table = is_trigger and cursor.seek("ON") and cursor.remaining
    table = "".join(cursor.read_node().parts[-1:]) if has_table else ""
    return Routine(name, statement.text, statement.location, not is_trigger, table)
