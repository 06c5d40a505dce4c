"""Parses the statements of one T-SQL batch or module body."""

from collections.abc import Iterator, Sequence

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.parsing import tables
from orchestrator.inference.parsing.calls import WRITE_VERBS
from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.error_handlers import BlockTracker
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    UnsupportedSqlError,
    build_keyword,
    find_key,
    get_key,
    split_nodes,
    split_words,
)
from orchestrator.inference.parsing.parser import UNKNOWN_STATEMENT
from orchestrator.inference.parsing.queries import parse_expression, parse_query
from orchestrator.inference.summary import FlowEvent, NameParts, SqlAction, StepFlag, SummaryStep
from orchestrator.inference.tsql import boundaries, definitions, execute, grammar
from orchestrator.inference.tsql.state import TsqlParserBase

_QUERIES = WRITE_VERBS | split_words("SELECT WITH (")
_BRANCHES = split_words("IF WHILE GOTO")
_BRANCH_HEADERS = split_words("IF ELSE WHILE")
_JUMPS = split_words("GOTO RETURN")
#: The session options under which a statement may change only some of its rows, or none.
_LIMITING_OPTIONS = split_words(
    "ROWCOUNT NOEXEC PARSEONLY FMTONLY SHOWPLAN_ALL SHOWPLAN_TEXT SHOWPLAN_XML"
)
#: RAISERROR with a lower severity only prints a message.
_MIN_ERROR_SEVERITY = 11
_EXPRESSIONS = _BRANCHES | split_words("SET DECLARE PRINT RETURN RAISERROR THROW")
_IGNORED_STATEMENTS = boundaries.PERMISSIONS | split_words(
    """BEGIN END ELSE BREAK CONTINUE COMMIT ROLLBACK SAVE OPEN CLOSE FETCH DEALLOCATE CHECKPOINT
    RECONFIGURE REVERT WAITFOR"""
)


def parse_batch(parser: TsqlParserBase, nodes: Nodes, *, is_body: bool = False) -> None:
    statements = list(boundaries.split_statements(nodes))
    constants = execute.find_constant_variables(parser, statements)
    parser.has_branched = False
    parser.executed_variables.clear()
    # A backward jump can repeat the statements before a USE, and an error can leave a TRY block.
    parser.has_goto, try_depth = any(nodes[0].key == "GOTO" for nodes in statements), 0
    blocks, previous_verb = BlockTracker(parser), ""
    for statement, is_guarded in zip(statements, _flag_guarded_statements(statements), strict=True):
        if get_key(statement, 1) == "TRY":
            try_depth += (statement[0].key == "BEGIN") - (statement[0].key == "END")
        with parser.enter_statement(statement):
            cursor = NodeCursor(statement)
            if cursor.accept("EXEC", "EXECUTE"):
                grammar.verify_no_subquery(statement)
                execute.parse_execute(parser, cursor, constants)
            elif cursor.accept("USE"):
                parser.scan_special_constructs(statement)
                if (parser.has_branched and is_guarded) or parser.has_goto or try_depth:
                    parser.add_unresolved_step("may or may not change the database")
                parser.add_step(SqlAction.USE, cursor.read_name())
                parser.temporary_procedures.clear()
                parser.executed_variables.clear()
            elif not _parse_statement(parser, cursor):
                # The first statement of a batch may be a call without its EXEC.
                if is_body or statement[0] is not nodes[0] or nodes[0].kind is not NodeKind.NAME:
                    raise UnsupportedSqlError(UNKNOWN_STATEMENT)
                execute.parse_execute(parser, NodeCursor(statement), constants)
                grammar.verify_statement([build_keyword("EXEC"), *statement])
            grammar.verify_statement(statement)
        _track_flow(parser, blocks, statement, is_branch_body=previous_verb in _BRANCH_HEADERS)
        previous_verb = statement[0].key
    blocks.close_all_blocks()


def _track_flow(
    parser: TsqlParserBase, blocks: BlockTracker, statement: Nodes, *, is_branch_body: bool
) -> None:
    match statement[0].key, get_key(statement, 1):
        case "BEGIN", "" | "TRY" | "ATOMIC":
            blocks.open_block()
        case "BEGIN", "CATCH":
            blocks.open_handler()
        case "END", "" | "CATCH":
            blocks.close_block()
        case "RETURN" | "GOTO" | "BREAK" | "CONTINUE", _:
            blocks.record_jump()
        case "THROW" | "RAISERROR", _ if not is_branch_body and _raises_error(parser, statement):
            blocks.record_raise()
        case "ROLLBACK", _:
            parser.add_flow_step(FlowEvent.ROLLBACK)
        case "SET", _ if _limits_statements(parser, statement):
            parser.add_flow_step(FlowEvent.LIMIT)


def _raises_error(parser: TsqlParserBase, statement: Nodes) -> bool:
    """Return whether the THROW or RAISERROR `statement` is certain to raise an error."""
    arguments = split_nodes(statement[1].children, ",") if get_key(statement, 1) == "(" else []
    severity = parser.get_text(arguments[1]) if len(arguments) > 1 else ""
    return statement[0].key == "THROW" or (
        severity.isdecimal() and int(severity) >= _MIN_ERROR_SEVERITY
    )


def _limits_statements(parser: TsqlParserBase, statement: Nodes) -> bool:
    """Return whether the SET `statement` enables one of `_LIMITING_OPTIONS`."""
    is_disabled = parser.get_text(statement[-1:]).upper() in ("OFF", "0")
    return not is_disabled and any(node.key in _LIMITING_OPTIONS for node in statement)


def _flag_guarded_statements(statements: Sequence[Nodes]) -> Iterator[bool]:
    """Yield whether each of `statements` is in a block or a branch, or a jump may bypass it."""
    has_jump = any(nodes[0].key in _JUMPS or get_key(nodes, 1) == "NOEXEC" for nodes in statements)
    block_depth, previous_verb = 0, ""
    for nodes in statements:
        yield has_jump or block_depth > 0 or previous_verb in _BRANCH_HEADERS
        previous_verb = nodes[0].key
        if get_key(nodes, 1) in ("", "TRY", "CATCH", "ATOMIC"):
            block_depth += (previous_verb == "BEGIN") - (previous_verb == "END")


def _parse_statement(parser: TsqlParserBase, cursor: NodeCursor) -> bool:
    nodes, verb = cursor.nodes, cursor.key
    if verb in ("CREATE", "ALTER") and _parse_module(parser, NodeCursor(nodes)):
        return True
    parser.scan_special_constructs(nodes)
    if cursor.accept("UPDATE STATISTICS"):
        parser.add_step(SqlAction.INDEX, cursor.read_name())
    elif verb in _QUERIES:
        parse_query(parser, nodes)
    elif verb in ("DECLARE", "SET") and cursor.seek("CURSOR") and cursor.seek("FOR"):
        parse_query(parser, cursor.remaining)
    elif verb in _EXPRESSIONS:
        parser.has_branched |= verb in _BRANCHES
        parse_expression(parser, nodes[1:])
    elif verb in _IGNORED_STATEMENTS:
        parser.has_branched |= (verb, get_key(nodes, 1)) == ("BEGIN", "CATCH")
        grammar.verify_no_subquery(nodes)
    else:
        if not (verb == "CREATE" and cursor.seek("TABLE") and cursor.seek("AS")):
            grammar.verify_no_subquery(nodes)
        return definitions.parse_definition(parser, NodeCursor(nodes))
    return True


def _parse_module(parser: TsqlParserBase, cursor: NodeCursor) -> bool:
    cursor.accept("CREATE OR ALTER", "CREATE", "ALTER")
    module_type = cursor.accept(*boundaries.MODULES)
    if module_type == "VIEW":
        query = [node for node in cursor.remaining if node.key != ";"]
        tables.parse_create_view(parser, NodeCursor(query), ObjectKind.VIEW)
    elif module_type:
        name = cursor.read_name()
        header = cursor.nodes[cursor.position : find_body_start(cursor)]
        cursor.position += len(header)
        # A procedure can be empty, as the stub before an ALTER PROCEDURE is.
        can_be_empty = cursor.accept("AS") and module_type.startswith("PROC")
        # The body runs later, when a temporary procedure may have another definition.
        temporary_procedures, parser.temporary_procedures = parser.temporary_procedures, {}
        with parser.collect_body() as body:
            if cursor.accept("EXTERNAL NAME"):
                raise UnsupportedSqlError("is written in .NET")
            if not (cursor.remaining or can_be_empty):
                raise UnsupportedSqlError("cannot be parsed: it has no body")
            _parse_body(parser, cursor)
        parser.temporary_procedures = temporary_procedures
        if parser.is_session_local(name):
            if parser.is_nested:
                raise UnsupportedSqlError("defines a temporary procedure in a string")
            if get_key(header, 0) == ";":
                raise UnsupportedSqlError("defines a numbered temporary procedure")
            if (key := name[-1].casefold()) in temporary_procedures:
                # A redefinition may not take effect, as under SET NOEXEC ON, so either may run.
                bodies = temporary_procedures[key], tuple(body)
                batches = tuple(SummaryStep(SqlAction.BATCH, body=steps) for steps in bodies)
                body = [SummaryStep(SqlAction.BATCH, flag=StepFlag.ALTERNATIVES, body=batches)]
            temporary_procedures[key] = tuple(body)
        elif module_type != "TRIGGER":
            kind = ObjectKind.FUNCTION if module_type == "FUNCTION" else ObjectKind.PROCEDURE
            parser.add_step(
                SqlAction.DEFINE,
                name,
                kind=kind,
                required_parameters=_list_required_parameters(header),
                body=tuple(body),
            )
        elif get_key(header, 1) in ("DATABASE", "ALL"):
            if any(step.action is not SqlAction.FLOW for step in body):
                raise UnsupportedSqlError("creates a DDL or logon trigger that accesses tables")
        else:
            transition_tables = (["inserted"], ["deleted"])
            parser.add_step(
                SqlAction.DEFINE,
                name[-1:],
                kind=ObjectKind.TRIGGER,
                flag=StepFlag.INSTEAD if NodeCursor(header).seek("INSTEAD OF") else None,
                target=NodeCursor(header).skip_past("ON").read_name(),
                details=tables.list_trigger_events(header),
                body=tuple(
                    step for step in body if [*map(str.lower, step.name)] not in transition_tables
                ),
            )
    return bool(module_type)


def _list_required_parameters(header: Nodes) -> NameParts:
    """Return the names of the parameters in a module's `header` that a call must pass."""
    declarations = split_nodes(header[0].children if get_key(header, 0) == "(" else header, ",")
    return tuple(
        nodes[0].parts[0][1:]
        for nodes in declarations
        if nodes[0].key.startswith("@") and nodes[0].parts
        if find_key(nodes, ("=", "OUT", "OUTPUT", "READONLY")) == len(nodes)
    )


def _parse_body(parser: TsqlParserBase, cursor: NodeCursor) -> None:
    # An inline function is RETURN and a query, which needs no parentheses.
    first_key, second_key = (get_key(cursor.nodes, cursor.position + n) for n in (1, 2))
    is_query = first_key in ("WITH", "SELECT") or second_key in ("UNION", "EXCEPT", "INTERSECT")
    if cursor.key == "RETURN" and is_query:
        cursor.read_node()
    parse_batch(parser, cursor.remaining, is_body=True)


def find_body_start(cursor: NodeCursor) -> int:
    nodes, index = cursor.nodes, cursor.position
    while (index := find_key(nodes, ("AS", "BEGIN", "RETURN"), index)) < len(nodes):
        previous_key = get_key(nodes, index - 1)
        if nodes[index].key != "AS" or not (
            previous_key in ("EXEC", "EXECUTE") or previous_key[:1] == "@"
        ):
            break
        index += 1
    return index
