"""Reduces a query to the parts that determine its table access, before sqlglot parses it.

Arguments, literals and long names differ most between dialects, and dominate parse time. They can
reference a table only in a subquery, and subqueries are preserved.
"""

from collections.abc import Iterator

from orchestrator.inference.parsing.calls import is_call, is_query
from orchestrator.inference.parsing.joins import rewrite_unconditional_joins
from orchestrator.inference.parsing.nodes import (
    NodeKind,
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    get_key,
    iterate_levels,
    split_words,
)
from orchestrator.inference.parsing.parser import SqlParser

#: The placeholder for a call or expression. Its arguments are the original's subqueries.
ANY_CALL = "_call"
_ANY_NAME = "_name"
_BEFORE_TABLE = split_words("FROM JOIN APPLY INTO USING")
_AFTER_FROM = split_words(
    "WHERE GROUP HAVING WINDOW ORDER LIMIT UNION INTERSECT EXCEPT SELECT SET RETURNING VALUES"
)
_TABLE_REFERENCE_KEYWORDS = split_words("FROM JOIN APPLY INTO TABLE UPDATE DELETE INSERT MERGE")
_CALL_SUFFIXES = split_words("OVER FILTER WITHIN")


def iterate_subqueries(nodes: Nodes) -> Iterator[SyntaxNode]:
    """Yield the outermost subqueries in `nodes`."""
    for node in nodes:
        if is_query(node):
            yield node
        else:
            yield from iterate_subqueries(node.children)


class SimplifiedQuery:
    def __init__(self, parser: SqlParser, nodes: Nodes) -> None:
        self._parser = parser
        self._fragments: list[str] = []
        self._length = 0
        #: The original name nodes, by their offset in `text`.
        self.names: dict[int, SyntaxNode] = {}
        #: The offsets of names in positions where only a table is valid. sqlglot must find each.
        self.expected_tables: set[int] = set()
        self._add_level(nodes)
        self.text = "".join(self._fragments)

    def _add_text(self, text: str, *, is_joined: bool = False) -> int:
        fragment = text if is_joined else " " + text
        self._fragments.append(fragment)
        self._length += len(fragment)
        return self._length - len(text)

    def _add_level(self, nodes: Nodes, *, is_join: bool = False) -> None:
        nodes = rewrite_unconditional_joins(self._parser.normalize_clauses(nodes))
        index, is_in_from_clause = 0, is_join
        while index < len(nodes):
            node, previous_key = nodes[index], get_key(nodes, index - 1)
            is_table = (
                is_in_from_clause and (previous_key == "," or not index)
            ) or _is_table_keyword(nodes, index - 1)
            if _is_table_keyword(nodes, index):
                is_in_from_clause = node.key != "INTO"
            elif node.key in _AFTER_FROM and not is_table:
                is_in_from_clause = False
            if is_call(nodes, index) or (node.key == "ARRAY" and get_key(nodes, index + 1) == "("):
                end = _find_call_end(nodes, index + 2)
                self._add_call(nodes[index + 1 : end])
                index = end - 1
            elif node.key == "." and index + 1 < len(nodes):
                # A field, a method or `*` of the preceding expression.
                index += 2 if get_key(nodes, index + 2) == "(" else 1
                if any(iterate_subqueries(nodes[index : index + 1])):
                    raise UnsupportedSqlError("has a subquery among the arguments of a method")
            elif node.kind is NodeKind.NAME:
                self._add_name(node, is_table=is_table and node.key != "LATERAL")
            elif node.children or node.kind is NodeKind.GROUP:
                self._add_group(node, previous_key)
            elif node.kind is NodeKind.SYMBOL:
                is_adjacent = index > 0 and 0 < nodes[index - 1].end == node.start
                self._add_text(
                    node.key, is_joined=is_adjacent and previous_key in ("<", ">", "!", "=")
                )
            else:
                self._add_text("'1'" if node.kind is NodeKind.STRING else "1")
            index += 1

    def _add_name(self, node: SyntaxNode, *, is_table: bool) -> None:
        is_word = node.key.isidentifier() and not is_table
        offset = self._add_text(node.key if is_word else _ANY_NAME)
        self.names[offset] = node
        if is_table:
            self.expected_tables.add(offset)

    def _add_call(self, arguments: Nodes) -> None:
        self._add_text(f"{ANY_CALL}(")
        for index, query in enumerate(iterate_subqueries(arguments)):
            self._add_text("," if index else "")
            self._add_group(query, "")
        self._add_text(")")

    def _add_group(self, node: SyntaxNode, previous_key: str) -> None:
        children = node.children
        if not any(
            child.key in _TABLE_REFERENCE_KEYWORDS
            for level in iterate_levels(children)
            for child in level
        ):
            is_subquery = is_query(node) and previous_key != "VALUES"
            self._add_text(
                "[1]" if node.key == "[" else "(SELECT 1)" if is_subquery else f"({_ANY_NAME})"
            )
            return
        self._add_text(node.key)
        if is_query(node) or _has_join(children):
            self._add_level(children, is_join=not is_query(node))
        else:
            self._add_call(children)
        self._add_text("]" if node.key == "[" else ")")


def _is_table_keyword(nodes: Nodes, index: int) -> bool:
    return get_key(nodes, index) in _BEFORE_TABLE and get_key(nodes, index - 1) != "DISTINCT"


def _has_join(nodes: Nodes) -> bool:
    while len(nodes) == 1 and not is_query(nodes[0]):
        nodes = nodes[0].children
    return any(node.key in ("JOIN", "APPLY") for node in nodes)


def _find_call_end(nodes: Nodes, index: int) -> int:
    while get_key(nodes, index) in _CALL_SUFFIXES:
        end = index + (3 if nodes[index].key == "WITHIN" else 2)
        if get_key(nodes, end - 1) != "(" and nodes[index].key != "OVER":
            break
        index = end
    return index
