"""Reads the parameters, the declarations and the body of a PL/pgSQL routine or DO block."""

import re

from orchestrator.databases.postgresql.syntax import SYNTAX
from orchestrator.importer.sql.expressions import get_literal_value, is_deterministic, list_keys
from orchestrator.importer.sql.plpgsql_statements import PlpgsqlStatementReader
from orchestrator.importer.sql.source_text import SourceText
from orchestrator.importer.sql.statements import (
    Constant,
    Routine,
    RoutineBody,
    RoutineParameter,
    UnsplittableError,
)
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    UnsupportedSqlError,
    build_tree,
    find_key,
    get_key,
    split_nodes,
)
from orchestrator.inference.postgres.routines import find_code_and_language

_RAISE = re.compile(
    r"\bassert\b|\braise\b(?!\s+(?:notice|info|log|debug|warning)\b)", re.IGNORECASE
)
#: The second word of a type whose name has several, as in a parameter that has no name.
_TYPE_CONTINUATIONS = ("PRECISION", "VARYING", "WITH", "WITHOUT", "(", "[", "DEFAULT", "=", "")


def may_raise(text: str) -> bool:
    return bool(_RAISE.search(text))


def parse_routine(routine: Routine) -> RoutineBody:
    text = routine.definition
    nodes = build_tree(SYNTAX.iterate_tokens(text), folds_case=True)
    declarations, options = _split_header(nodes)
    try:
        code, language = find_code_and_language(options)
    except UnsupportedSqlError:
        raise UnsplittableError("its body is not one string") from None
    if language not in ("plpgsql", ""):
        raise UnsplittableError(f"it is written in {language}")
    if clauses := list_keys(options) & {"DEFINER", "SET", "STRICT"}:
        raise UnsplittableError(f"its definition has {min(clauses)}")
    if get_key(options, 0) == "RETURNS" and get_key(options, 1) != "VOID":
        raise UnsplittableError("it returns a value")
    line = (routine.location.line or 1) + text.count("\n", 0, code.start)
    reader = PlpgsqlStatementReader(
        SourceText.from_text(code.value, routine.location._replace(line=line))
    )
    parameters = [_read_parameter(reader, text, item) for item in split_nodes(declarations, ",")]
    return RoutineBody(parameters, reader.read_routine(routine.name[-1]), reader)


def list_function_parameters(routine: Routine) -> list[str] | None:
    """Return a name for each required parameter of `routine`, or None if it is not a function."""
    nodes = build_tree(SYNTAX.iterate_tokens(routine.definition), folds_case=True)
    if "FUNCTION" not in (node.key for node in nodes[:4]):
        return None
    items = [item for item in split_nodes(_split_header(nodes)[0], ",") if item[0].key != "OUT"]
    return [
        _find_parameter_name(item[item[0].key in ("IN", "INOUT") :]) or f"argument{number}"
        for number, item in enumerate(items, 1)
        if find_key(item, ("DEFAULT", "=")) == len(item)
    ]


def _split_header(nodes: Nodes) -> tuple[Nodes, Nodes]:
    """Return the parameter list of the routine `nodes`, and the clauses after it."""
    index = find_key(nodes, ("(",))
    if nodes[0].key == "DO" or index == len(nodes):
        return (), nodes[1:]
    return nodes[index].children, nodes[index + 1 :]


def _find_parameter_name(nodes: Nodes) -> str | None:
    is_named = get_key(nodes, 1) not in _TYPE_CONTINUATIONS or bool(
        nodes[1:] and nodes[1].parts[1:]
    )
    return nodes[0].key.lower() if is_named and nodes[0].kind is NodeKind.NAME else None


def _read_parameter(reader: PlpgsqlStatementReader, text: str, nodes: Nodes) -> RoutineParameter:
    mode = nodes[0].key if nodes[0].key in ("IN", "OUT", "INOUT", "VARIADIC") else ""
    nodes = nodes[bool(mode) :]
    if mode == "VARIADIC" or not (name := _find_parameter_name(nodes)):
        raise UnsplittableError("a parameter is variadic, quoted or unnamed")
    default_index = find_key(nodes, ("DEFAULT", "="))
    type_sql = text[nodes[1].start : nodes[default_index - 1].end]
    # PostgreSQL ignores the length or the scale of a parameter, but not that of a variable.
    type_sql = re.sub(r"\s*\([\d, ]*\)", "", type_sql)
    variable = reader.declare_variable(name, re.sub(r"(?i)^char(acter)?$", "bpchar", type_sql))
    default = nodes[default_index + 1 :]
    constant = None
    if default:
        is_repeatable = is_deterministic(default, lambda _: False)
        constant = Constant(text[default[0].start : default[-1].end], is_repeatable=is_repeatable)
    return RoutineParameter(
        variable, name, constant, get_literal_value(default, text), mode == "OUT"
    )
