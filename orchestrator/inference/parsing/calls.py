"""Finds function calls.

sqlglot is not used, because it confuses a user's function with any dialect's built-in function of
the same name.
"""

from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    get_key,
    iterate_levels,
    split_words,
)
from orchestrator.inference.parsing.parser import SqlParser
from orchestrator.inference.summary import ALWAYS_CALLED, SqlAction

WRITE_VERBS = split_words("INSERT UPDATE DELETE MERGE")
QUERY_STARTS = WRITE_VERBS | split_words("SELECT WITH VALUES TABLE")
#: The keywords that can precede an expression or a table.
_BEFORE_EXPRESSION = split_words(
    """SELECT FROM JOIN APPLY LATERAL USING WHERE HAVING ON BY AND OR NOT CASE WHEN THEN ELSE IN IS
    LIKE ILIKE BETWEEN SYMMETRIC ESCAPE DISTINCT ALL LIMIT OFFSET RETURNING OUTPUT SET FOR TO ZONE
    VARIADIC BOTH LEADING TRAILING PLACING SIMILAR OVERLAPS PASSING DEFAULT PERCENT TIES"""
)
EXPRESSION_KEYWORDS = _BEFORE_EXPRESSION | split_words(
    """AS EXISTS ANY SOME ARRAY VALUES OVER UNION INTERSECT EXCEPT WITH INSERT UPDATE TOP CONFLICT
    MATERIALIZED GROUP SETS OPTION ONLY CHECK"""
)


def is_query(node: SyntaxNode) -> bool:
    """Return whether `node` is a parenthesized query, not an expression with a subquery."""
    children = node.children
    if node.key != "(" or not children:
        return False
    if children[0].key in QUERY_STARTS:
        return True
    return children[0].key == "(" and get_key(children, 1) in ("UNION", "INTERSECT", "EXCEPT")


def is_call(nodes: Nodes, index: int) -> bool:
    """Return whether `nodes[index]` is the name in a function call.

    A name before parentheses is a call unless it is a keyword, type, alias, CTE or write target.
    """
    node = nodes[index]
    if (
        node.kind is not NodeKind.NAME
        or get_key(nodes, index + 1) != "("
        or node.key in EXPRESSION_KEYWORDS
    ):
        return False
    if not index:
        return True
    previous_node = nodes[index - 1]
    if previous_node.key in ("INTO", "INSERT", "MERGE", "AS", "::", ".", "WITH", "RECURSIVE"):
        return False
    earlier_keys = get_key(nodes, index - 3), get_key(nodes, index - 2)
    if earlier_keys in (("INSERT", "TOP"), ("MERGE", "TOP")):
        return False
    if previous_node.key == "," and get_key(nodes, index + 2) == "AS" and index + 3 < len(nodes):
        next_node = nodes[index + 3]
        return not (next_node.key in ("MATERIALIZED", "NOT") or is_query(next_node))
    if (
        len(node.parts) > 1
        or previous_node.kind is NodeKind.SYMBOL
        or previous_node.key in _BEFORE_EXPRESSION
    ):
        return True
    return earlier_keys == ("DISTINCT", "ON") or earlier_keys[1] in ("TOP", "OPERATOR")


def record_calls(parser: SqlParser, nodes: Nodes) -> None:
    for level in iterate_levels(nodes):
        # Without a verb, FROM and USING separate the arguments of a function such as TRIM.
        verbs = QUERY_STARTS.intersection(node.key for node in level)
        is_in_from_clause = False
        for index, node in enumerate(level):
            previous_key = get_key(level, index - 1)
            if node.key == "FROM":
                is_in_from_clause = bool(verbs) and previous_key != "DISTINCT"
            elif (
                node.key in ("SELECT", "WHERE", "BY", "SET", "HAVING")
                or (previous_key == "FOR" and node.key in ("XML", "JSON"))
                or (node.key == "OUTPUT" and "DELETE" in verbs)
            ):
                is_in_from_clause = False
            elif is_call(level, index):
                is_table = (
                    previous_key in ("JOIN", "APPLY")
                    or (previous_key == "USING" and bool(verbs))
                    or (is_in_from_clause and previous_key in ("FROM", ","))
                )
                step_count = len(parser.steps)
                parser.record_function_call(
                    node.parts, level[index + 1].children, is_table=is_table
                )
                is_recorded = len(parser.steps) > step_count
                is_sole_call = is_recorded and level is nodes and _is_sole_call(nodes, index)
                if (
                    is_sole_call
                    and parser.steps[-1].action is SqlAction.CALL
                    and not _may_have_set_argument(parser, level[index + 1].children)
                ):
                    parser.steps[-1] = parser.steps[-1]._replace(details=(ALWAYS_CALLED,))


def _may_have_set_argument(parser: SqlParser, arguments: Nodes) -> bool:
    """Return whether `arguments` may give no row, so that their function is not called."""
    return any(
        (is_call(arguments, index) and parser.may_return_set(node.parts))
        or (not is_query(node) and _may_have_set_argument(parser, node.children))
        for index, node in enumerate(arguments)
    )


def _is_sole_call(nodes: Nodes, index: int) -> bool:
    """Return whether `nodes` are `[SELECT [* FROM]] call [AS alias]`, with `call` at `index`."""
    return (
        index <= 3
        and [node.key for node in nodes[:index]] in ([], ["SELECT"], ["SELECT", "*", "FROM"])
        and len(nodes) == index + (4 if get_key(nodes, index + 2) == "AS" else 2)
    )
