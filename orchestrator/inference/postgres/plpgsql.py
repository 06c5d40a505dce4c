"""Parses PL/pgSQL. Every branch is assumed to run."""

from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.error_handlers import BlockTracker
from orchestrator.inference.parsing.nodes import (
    Nodes,
    UnsupportedSqlError,
    build_keyword,
    find_key,
    get_key,
    split_nodes,
    split_words,
)
from orchestrator.inference.parsing.queries import parse_expression, parse_query
from orchestrator.inference.postgres.state import PostgresParserBase
from orchestrator.inference.postgres.statements import QUERIES

#: Maps each control keyword to the keyword that ends its condition.
CONDITIONS = {
    **dict.fromkeys(("IF", "ELSIF", "ELSEIF", "WHEN"), "THEN"),
    **dict.fromkeys(("WHILE", "FOR", "FOREACH"), "LOOP"),
    "CASE": "WHEN",
}
_EXPRESSIONS = split_words("RETURN RAISE ASSERT EXIT CONTINUE")
MESSAGE_LEVELS = split_words("DEBUG LOG INFO NOTICE WARNING")
_IGNORED_STATEMENTS = split_words("END NULL GET FETCH MOVE CLOSE")


def parse_block(parser: PostgresParserBase) -> None:
    is_declaring, blocks = False, BlockTracker(parser)
    for segment in split_nodes(parser.build_syntax_tree(), ";"):
        # Between two semicolons, any number of block openers precede at most one statement.
        cursor = NodeCursor(segment)
        while remaining := cursor.remaining:
            if cursor.accept("< <"):
                cursor.position += 3
            elif cursor.key.startswith("#"):
                cursor.position += 2
            elif block_keyword := cursor.accept("DECLARE", "BEGIN"):
                is_declaring = block_keyword == "DECLARE"
                if not is_declaring:
                    blocks.open_block()
            elif not is_declaring and (keyword := cursor.accept("LOOP", "ELSE", "EXCEPTION WHEN")):
                parser.has_branched = True
                if keyword == "LOOP":
                    blocks.open_block()
                elif keyword != "ELSE":
                    blocks.open_handler()
                    cursor.seek("THEN")
            elif not is_declaring and cursor.key in CONDITIONS:
                parser.has_branched = True
                if cursor.key == "WHEN" and blocks.is_in_handler:
                    blocks.open_handler()
                elif cursor.key not in ("WHEN", "ELSIF", "ELSEIF"):
                    blocks.open_block()
                length = get_condition_length(remaining)
                with parser.enter_statement(remaining[:length]):
                    if length == len(remaining):
                        raise UnsupportedSqlError(
                            f"cannot be parsed: {CONDITIONS[cursor.key]} is missing"
                        )
                    _parse_condition(parser, NodeCursor(remaining[:length]))
                cursor.position += length + (cursor.key != "CASE")
            else:
                with parser.enter_statement(remaining):
                    (_parse_declaration if is_declaring else _parse_statement)(
                        parser, NodeCursor(remaining)
                    )
                if not is_declaring:
                    _track_flow(blocks, remaining)
                break
    blocks.close_all_blocks()


def _track_flow(blocks: BlockTracker, statement: Nodes) -> None:
    verb, next_key = statement[0].key, get_key(statement, 1)
    if verb == "END":
        blocks.close_block()
    elif verb == "RAISE" and next_key not in MESSAGE_LEVELS:
        blocks.record_raise()
    elif verb in ("EXIT", "CONTINUE") or (verb == "RETURN" and next_key not in ("NEXT", "QUERY")):
        blocks.record_jump()


def get_condition_length(nodes: Nodes) -> int:
    end_keyword, case_depth = CONDITIONS[nodes[0].key], 0
    for index, node in enumerate(nodes[1:], 1):
        if node.key == end_keyword and not case_depth:
            return index
        case_depth += (node.key == "CASE") - (node.key == "END")
    return len(nodes)


def _parse_condition(parser: PostgresParserBase, cursor: NodeCursor) -> None:
    if (verb := cursor.read_node().key) in ("FOR", "FOREACH"):
        cursor.skip_past("IN").accept("REVERSE", "ARRAY")
        # A leading parenthesis may start a range, so that case is parsed as an expression.
        if cursor.key in ("EXECUTE", "EXPLAIN", *QUERIES - {"("}):
            _parse_row_source(parser, cursor)
            return
        if verb == "FOR" and len(cursor.remaining) == 2:
            # A cursor and its arguments.
            cursor.read_node()
    parse_expression(parser, cursor.remaining)


def _parse_row_source(parser: PostgresParserBase, cursor: NodeCursor) -> None:
    if not cursor.accept("EXECUTE"):
        parser.parse_statement(cursor.remaining)
        return
    end = find_key(cursor.remaining, ("INTO", "USING"))
    parse_expression(parser, _remove_into_clause(cursor.remaining[end:]))
    parser.parse_dynamic_sql(cursor.remaining[:end])


def _parse_declaration(parser: PostgresParserBase, cursor: NodeCursor) -> None:
    cursor.read_name()
    cursor.accept("NO SCROLL", "SCROLL")
    if cursor.accept("CURSOR"):
        cursor.read_group()
        cursor.accept("FOR", "IS")
        with parser.enter_branch():
            parse_query(parser, cursor.remaining)
    else:
        parse_expression(
            parser, cursor.remaining[find_key(cursor.remaining, ("=", "DEFAULT")) + 1 :]
        )


def _parse_statement(parser: PostgresParserBase, cursor: NodeCursor) -> None:
    nodes = cursor.nodes
    target_end = 1
    while get_key(nodes, target_end) in ("[", ".") or get_key(nodes, target_end - 1) == ".":
        target_end += 1
    if get_key(nodes, target_end) in (":", "="):
        parse_expression(parser, nodes[1:target_end])
        parse_expression(parser, nodes[find_key(nodes, ("=",)) + 1 :])
    elif cursor.accept("PERFORM"):
        parse_query(parser, [build_keyword("SELECT"), *cursor.remaining])
    elif cursor.accept("RETURN QUERY") or cursor.key == "EXECUTE":
        _parse_row_source(parser, cursor)
    elif cursor.accept("OPEN"):
        if cursor.seek("FOR"):
            with parser.enter_branch():
                _parse_row_source(parser, cursor)
        else:
            parse_expression(parser, nodes[2:])
    elif cursor.key in _EXPRESSIONS:
        cursor.read_node()
        cursor.accept("NEXT")
        parse_expression(parser, cursor.remaining)
    elif cursor.key not in _IGNORED_STATEMENTS:
        parser.parse_statement(_remove_into_clause(nodes) if cursor.key in QUERIES else nodes)


def _remove_into_clause(nodes: Nodes) -> Nodes:
    """Return `nodes` without INTO, which names variables and can appear almost anywhere."""
    for index, node in enumerate(nodes):
        if node.key == "INTO" and get_key(nodes, index - 1) not in ("INSERT", "MERGE"):
            end = index + (3 if get_key(nodes, index + 1) == "STRICT" else 2)
            while get_key(nodes, end) == ",":
                end += 2
            return [*nodes[:index], *nodes[end:]]
    return nodes
