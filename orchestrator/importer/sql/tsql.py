"""Reads and writes the T-SQL of a serial load."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice

from orchestrator.databases.script import ScriptSpan, split_at_go
from orchestrator.databases.sqlserver.syntax import SYNTAX
from orchestrator.importer.implicit_calls import has_implicit_call
from orchestrator.importer.sql.dialect import (
    HANDLER_ERROR_MESSAGE,
    MAX_STATEMENT_COUNT,
    ImportDialect,
    SessionPatterns,
    join_statements,
    list_declared_variables,
)
from orchestrator.importer.sql.expressions import get_literal_value, list_keys
from orchestrator.importer.sql.source_text import SourceText
from orchestrator.importer.sql.statements import (
    Constant,
    Routine,
    RoutineBody,
    RoutineParameter,
    SerialStatement,
    UnsplittableError,
    Variable,
)
from orchestrator.importer.sql.tsql_blocks import BlockError, parse_blocks
from orchestrator.importer.sql.tsql_statements import TsqlStatementReader
from orchestrator.importer.sql.tsql_variables import OUTPUT_WORDS
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    build_tree,
    find_key,
    get_key,
    split_nodes,
)
from orchestrator.inference.tsql.batches import find_body_start
from orchestrator.inference.tsql.boundaries import MODULES, is_module_start
from orchestrator.inference.tsql.tokens import normalize_tokens

_NAME = r"(?:\[[^\]]*\]|[\w#]+)"
_QUALIFIERS = rf"(?:{_NAME}(?: ?\.)+ ?){{0,3}}"
_ERROR_HANDLING = re.compile(r"\bCATCH\b|@@ERROR\b|\bEXEC(UTE)?\b", re.IGNORECASE)


class TsqlDialect(ImportDialect):
    name, syntax, resolves_in_routine_schema = "tsql", SYNTAX, True
    patterns = SessionPatterns(
        creation=re.compile(rf"(##?\w+)|\bdeclare ({_NAME}) (?:insensitive |scroll )*cursor\b"),
        routine_creation=re.compile(r"(##\w+)"),
        removal=re.compile(
            r"(?:if object_id \([^()]*\) is not null )?(?:drop table (?:if exists )?|deallocate )"
            r"([\w# ,\[\]]+)"
        ),
        lasting_state=re.compile(
            r"\b(sp_getapplock|sp_set_session_context|sp_setapprole|sp_xml_preparedocument"
            r"|set\s+context_info|open\s+(?:symmetric|master)\s+key|dbcc\s+traceon)\b"
        ),
        call=re.compile(
            r"\bexec(?:ute)? (?:@\w+ = )?(?!as\b|@)"
            rf"(?:{_QUALIFIERS}\[?[sx]p_|({_QUALIFIERS}{_NAME}))"
        ),
        dynamic_sql=re.compile(r"\bsp_executesql\b|\bexec(?:ute)? (?:\(|(?:@\w+ = )?@\w+\b(?! =))"),
        nontransactional_sql=re.compile(
            r"\b(?:commit|rollback|catch|backup|restore|reconfigure|dbcc|fulltext|trancount"
            r"|(?:create|alter|drop)\s+database|[sx]p_(?!executesql|rename)\w+)\b"
        ),
    )

    def parse_script(self, source: SourceText) -> list[SerialStatement]:
        statements: list[SerialStatement] = []
        # The limit also bounds the repetitions of `GO n`.
        for batch in islice(split_at_go(source.text, SYNTAX), MAX_STATEMENT_COUNT + 1):
            with _translate_block_errors(source):
                statements += _read_batch(source, batch) if batch.tokens else ()
        return statements

    def parse_routine(self, routine: Routine) -> RoutineBody:
        source = SourceText.from_text(routine.definition, routine.location)
        nodes = _build_nodes(source, next(split_at_go(source.text, SYNTAX)))
        cursor = NodeCursor(nodes)
        cursor.position = find_key(nodes, MODULES) + 2
        body_start = find_body_start(cursor)
        header, body = nodes[cursor.position : body_start], nodes[body_start + 1 :]
        options = header[find_key(header, ("WITH", "FOR")) :]
        if {"EXEC", "EXECUTE"} & list_keys(options) and "CALLER" not in list_keys(options):
            raise UnsplittableError("it runs as another user, with EXECUTE AS")
        if "NATIVE_COMPILATION" in list_keys(options) or get_key(body, 0) == "EXTERNAL":
            raise UnsplittableError("it is compiled")
        if unsupported_words := list_keys(nodes) & {"GOTO", "@@PROCID", "@@NESTLEVEL", "READONLY"}:
            raise UnsplittableError(f"it uses {min(unsupported_words)}")
        reader = TsqlStatementReader(source, nodes, 0)
        declarations = header[: len(header) - len(options)]
        if get_key(declarations, 0) == "(":
            declarations = declarations[0].children
        parameters = [_read_parameter(reader, source, d) for d in split_nodes(declarations, ",")]
        with _translate_block_errors(source):
            return RoutineBody(parameters, reader.read_statements(parse_blocks(body)), reader)

    def format_statements(self, statements: Sequence[SerialStatement]) -> str:
        batches = []
        for _, members in groupby(statements, key=lambda statement: statement.scope):
            batch = list(members)
            declarations = (
                f"DECLARE {variable.name} {variable.type_sql};\n"
                for variable in list_declared_variables(batch)
            )
            batches.append("".join(declarations) + join_statements(batch))
        return "\nGO\n".join(batches)

    def format_script(self, settings: Sequence[SerialStatement], script: str, sql: str) -> str:
        lines = [join_statements([setting]) for setting in settings]
        if _ERROR_HANDLING.search(sql) and "SET XACT_ABORT" not in (
            setting.setting_key for setting in settings
        ):
            # The server's default, which a handler's session does not have.
            lines.append("SET XACT_ABORT OFF;")
        return "\n".join([*lines, "GO", script]) if lines else script

    def format_include(self, path: str) -> str:
        return f':r "{path}"'

    def format_assignment(self, variable: Variable, value_sql: str) -> str:
        return f"SET {variable.name} = {value_sql}"

    def format_handler(self, statements_sql: str) -> str:
        return (
            f"BEGIN TRY\nTHROW 50000, '{HANDLER_ERROR_MESSAGE}', 1;\nEND TRY\n"
            f"BEGIN CATCH\n{statements_sql}\nEND CATCH"
        )


@contextmanager
def _translate_block_errors(source: SourceText) -> Iterator[None]:
    try:
        yield
    except BlockError as error:
        raise source.build_error(error.offset, str(error)) from None


def _build_nodes(source: SourceText, batch: ScriptSpan) -> Nodes:
    nodes = build_tree(normalize_tokens(batch.tokens), folds_case=False)
    source.check_well_formed(nodes)
    return nodes


def _read_batch(source: SourceText, batch: ScriptSpan) -> list[SerialStatement]:
    nodes = _build_nodes(source, batch)
    location, file_part = source.locate_offset(nodes[0].start)
    text = source.text[nodes[0].start : nodes[-1].end]
    whole_batch = SerialStatement(text, location, object(), file_part)
    if is_module_start(nodes, 0):
        type_index = find_key(nodes, MODULES)
        if not (name := nodes[type_index + 1].parts if nodes[type_index + 1 :] else ()):
            raise BlockError(nodes[0].start, "This definition has no name.")
        table_nodes = nodes[type_index + 3 :][:1] if nodes[type_index].key == "TRIGGER" else ()
        table = "".join(part for node in table_nodes for part in node.parts[-1:])
        is_callable = nodes[type_index].key.startswith("PROC")
        whole_batch.routine = Routine(name, text, location, is_callable, table)
        return [whole_batch]
    if has_implicit_call(batch.tokens):
        nodes = [SyntaxNode(NodeKind.NAME, "EXEC", nodes[0].start, nodes[0].start), *nodes]
    blocks = parse_blocks(nodes)
    try:
        statements = TsqlStatementReader(source, nodes, batch.start).read_statements(blocks)
    except UnsplittableError:
        offset = nodes[find_key(nodes, ("RETURN",))].start
        raise BlockError(offset, "Only a RETURN in a procedure can have a value.") from None
    if "GOTO" not in list_keys(nodes):
        return statements
    whole_batch.is_guard = any(statement.is_guard for statement in statements)
    if any(s.setting_key or s.lasting_state or any(s.nesting_changes.values()) for s in statements):
        whole_batch.lasting_state = "the session state of a batch with a GOTO"
    return [whole_batch]


def _read_parameter(
    reader: TsqlStatementReader, source: SourceText, nodes: Nodes
) -> RoutineParameter:
    is_output = len(nodes) > 1 and nodes[-1].key in OUTPUT_WORDS
    declaration = reader.variables.declare_variable(nodes[:-1] if is_output else nodes, "")
    if declaration is None:
        raise source.build_error(nodes[0].start, "This parameter's declaration is malformed.")
    variable, default = declaration
    default_value = get_literal_value(default, source.text)
    if default and default_value is None and default[0].key != "NULL":
        raise UnsplittableError(f"the default of {variable.name} is not a string or a number")
    constant = Constant(reader.get_text(default)) if default else None
    return RoutineParameter(variable, variable.name[1:], constant, default_value, is_output)
