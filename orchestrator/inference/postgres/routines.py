"""Parses the definitions of routines, triggers, rules and policies."""

from collections.abc import Sequence

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.parsing import tables
from orchestrator.inference.parsing.calls import is_query
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    find_key,
    get_key,
    split_nodes,
)
from orchestrator.inference.parsing.queries import parse_expression
from orchestrator.inference.postgres.state import PostgresParserBase, parse_search_path
from orchestrator.inference.summary import STRICT, NameParts, SqlAction, StepFlag

#: The second words of type names, such as `double precision`.
_TYPE_CONTINUATIONS = ("PRECISION", "VARYING", "WITH", "WITHOUT", "ARRAY")


def find_code_and_language(nodes: Nodes) -> tuple[SyntaxNode, str]:
    """Return the string node that holds a routine or DO body, and the body's language.

    The language is an empty string if `nodes` have no LANGUAGE clause.
    """
    language_index = find_key(nodes, ("LANGUAGE",)) + 1
    language = (
        (nodes[language_index].value or "".join(nodes[language_index].parts)).lower()
        if language_index < len(nodes)
        else ""
    )
    body_start = find_key(nodes, ("AS",)) + 1
    for index in range(body_start if body_start <= len(nodes) else 0, len(nodes)):
        if nodes[index].kind is NodeKind.STRING and index != language_index:
            if index + 1 < len(nodes) and nodes[index + 1].kind is NodeKind.STRING:
                raise UnsupportedSqlError("has its body in several strings")
            return nodes[index], language
    raise UnsupportedSqlError("cannot be parsed: it has no body")


def parse_create_routine(parser: PostgresParserBase, cursor: NodeCursor, kind: ObjectKind) -> None:
    name = cursor.read_name()
    parameters = split_nodes(cursor.read_group(), ",")
    is_strict = bool(parameters) and has_strict_option(cursor.remaining)
    flag = None
    with parser.collect_body() as body:
        if (path := _parse_routine_search_path(cursor.remaining)) is not None:
            flag = StepFlag.OWN_PATH
            parser.add_step(SqlAction.SEARCH_PATH, path)
        # A default is evaluated only if the call omits its argument.
        with parser.enter_branch():
            for parameter in parameters:
                parse_expression(parser, parameter[find_key(parameter, ("DEFAULT", "=")) + 1 :])
        if cursor.seek("BEGIN ATOMIC"):
            flag = StepFlag.BOUND
            for statement in split_nodes(cursor.remaining[:-1], ";"):
                with parser.enter_statement(statement):
                    if statement[0].key == "RETURN":
                        parse_expression(parser, statement[1:])
                    else:
                        parser.parse_statement(statement)
        elif cursor.seek("RETURN"):
            flag = StepFlag.BOUND
            parse_expression(parser, cursor.remaining)
        else:
            code, language = find_code_and_language(cursor.remaining)
            parser.parse_code(code, language or "sql")
    parameter_count = str(len(parameters))
    parser.add_step(
        SqlAction.DEFINE,
        name,
        kind=kind,
        flag=flag,
        details=(parameter_count, STRICT) if is_strict else (parameter_count,),
        required_parameters=_list_required_parameters(parameters),
        body=tuple(body),
    )


def has_strict_option(options: Nodes) -> bool:
    return any(map(NodeCursor(options).seek, ("STRICT", "RETURNS NULL ON NULL INPUT")))


def _list_required_parameters(parameters: Sequence[Nodes]) -> NameParts:
    """Return the names of the named input `parameters` that have no default."""
    names: list[str] = []
    for cursor in map(NodeCursor, parameters):
        cursor.accept("IN", "VARIADIC")
        nodes = cursor.remaining
        is_optional = find_key(nodes, ("OUT", "INOUT", "DEFAULT", "=")) < len(nodes)
        is_named = len(nodes) > 1 and nodes[1].kind is NodeKind.NAME
        if is_named and not is_optional and nodes[1].key not in _TYPE_CONTINUATIONS:
            names += nodes[0].parts[:1]
    return tuple(names)


def _parse_routine_search_path(options: Nodes) -> NameParts | None:
    for index, node in enumerate(options):
        is_setting = node.parts == ("search_path",) and get_key(options, index - 1) == "SET"
        if is_setting and get_key(options, index + 1) in ("TO", "="):
            end = index + 3
            while get_key(options, end) == ",":
                end += 2
            return parse_search_path(options[index + 2 : end])
        if is_setting:
            raise UnsupportedSqlError("takes its search path from the session that created it")
    return None


def parse_create_aggregate(parser: PostgresParserBase, cursor: NodeCursor) -> None:
    name = cursor.read_name()
    with parser.collect_body() as body:
        for option in (
            item for node in cursor.remaining for item in split_nodes(node.children, ",")
        ):
            if option[0].key.endswith("FUNC") and len(option) > 2:
                function = option[2].parts or parser.parse_name(option[2].value)
                parser.record_function_call(function, (), is_table=False)
    parser.add_step(SqlAction.DEFINE, name, kind=ObjectKind.FUNCTION, body=tuple(body))


def parse_create_trigger(parser: PostgresParserBase, cursor: NodeCursor, type_keyword: str) -> None:
    """Parse CREATE TRIGGER, CREATE RULE or CREATE POLICY.

    All three are modeled as triggers that fire when their table is accessed.
    """
    name = cursor.read_name()
    table = cursor.skip_past("TO" if type_keyword == "RULE" else "ON").read_name()
    header = cursor.nodes[: cursor.position]
    events = tables.list_trigger_events(header)
    # A rule with a condition replaces the write only for some rows.
    is_instead = NodeCursor(header).seek("INSTEAD OF") or bool(cursor.accept("DO INSTEAD"))
    with parser.collect_body() as body:
        if type_keyword == "POLICY":
            events = tables.ROW_EVENTS
            parse_expression(parser, [node for node in cursor.remaining if node.key == "("])
        elif type_keyword == "RULE":
            _parse_rule(parser, cursor, is_instead)
        else:
            _parse_trigger(parser, cursor)
    parser.add_step(
        SqlAction.DEFINE,
        name,
        kind=ObjectKind.TRIGGER,
        flag=StepFlag.INSTEAD if is_instead else None,
        target=table,
        details=events or (SqlAction.READ,),
        body=tuple(body),
    )


def _parse_rule(parser: PostgresParserBase, cursor: NodeCursor, is_past_do: bool) -> None:
    if not is_past_do:
        parse_expression(parser, cursor.remaining[: find_key(cursor.remaining, ("DO",))])
        cursor.skip_past("DO").accept("ALSO", "INSTEAD")
    if not cursor.accept("NOTHING"):
        is_list = len(cursor.remaining) == 1 and is_query(cursor.remaining[0])
        for statement in split_nodes(cursor.read_group() if is_list else cursor.remaining, ";"):
            parser.parse_statement(statement)


def _parse_trigger(parser: PostgresParserBase, cursor: NodeCursor) -> None:
    transition_tables = []
    while cursor.seek("TABLE"):
        cursor.accept("AS")
        transition_tables.append(cursor.read_name())
    if cursor.seek("WHEN"):
        parse_expression(parser, cursor.read_group())
    cursor.skip_past("EXECUTE").accept("FUNCTION", "PROCEDURE")
    for name in transition_tables:
        parser.add_step(SqlAction.DEFINE, name, kind=ObjectKind.TABLE, flag=StepFlag.TEMPORARY)
    parser.record_function_call(cursor.read_name(), (), is_table=False)
    for name in transition_tables:
        parser.add_step(SqlAction.DROP, ("pg_temp", *name), kind=ObjectKind.TABLE)
