"""Distinguishes the tables in a parsed query from its CTEs and aliases."""

from collections import defaultdict
from collections.abc import Callable

from sqlglot import exp

from orchestrator.inference.parsing.nodes import UnsupportedSqlError
from orchestrator.inference.parsing.parser import SqlParser
from orchestrator.inference.parsing.simplifier import SimplifiedQuery
from orchestrator.inference.summary import NameParts

_NON_SOURCE_CLAUSES = ("where", "on", "having", "order", "group", "limit")


class QueryScopes:
    def __init__(self, parser: SqlParser, simplified_query: SimplifiedQuery) -> None:
        self._parser = parser
        self._names = simplified_query.names
        #: The CTEs of each WITH clause by name, keyed by the clause's `id`.
        self._ctes: dict[int, dict[NameParts, exp.CTE]] = {}
        #: The caches of `_find_ancestor`. The second has one for the `id` of each query.
        self._scope_members: dict[int, exp.Expr] = {}
        self._row_consumers: defaultdict[int, dict[int, exp.Expr]] = defaultdict(dict)

    def get_offset(self, identifier: exp.Expr) -> int:
        return int(identifier.meta.get("start", -1))

    def is_table_name(self, table: exp.Table) -> bool:
        """Return whether `table` is a name, and not a function call or a parenthesized join."""
        return isinstance(table.this, exp.Identifier)

    def has_name(self, node: exp.Expr) -> bool:
        """Return whether `get_name` can map `node` to a name in the original SQL."""
        return bool(node.this) and self.get_offset(node.this) in self._names

    def get_name(self, node: exp.Expr) -> NameParts:
        """Return the name of the table or alias `node`, as written in the original SQL.

        Raise UnsupportedSqlError if `node` cannot be mapped to a name in that SQL.
        """
        if not self.has_name(node):
            raise UnsupportedSqlError("cannot be parsed: a table name is ambiguous")
        return self._names[self.get_offset(node.this)].parts

    def find_cte(self, table: exp.Table) -> exp.CTE | None:
        name = self.normalize_name(table)
        child: exp.Expr = table
        while len(name) == 1:
            child = _find_ancestor(child, _is_in_cte_scope, self._scope_members)
            if (parent := child.parent) is None:
                break
            if isinstance(parent, exp.With) and child.arg_key == "expressions":
                cte = self._get_ctes(parent).get(name)
                if cte and self._parser.is_cte_visible(
                    cte.index or 0, child.index or 0, is_recursive=bool(parent.recursive)
                ):
                    return cte
            elif (
                (clause := parent.args.get("with_"))
                and clause is not child
                and (cte := self._get_ctes(clause).get(name))
            ):
                return cte
            child = parent
        return None

    def _get_ctes(self, clause: exp.With) -> dict[NameParts, exp.CTE]:
        if id(clause) not in self._ctes:
            self._ctes[id(clause)] = {
                self.normalize_name(cte.args["alias"]): cte for cte in reversed(clause.expressions)
            }
        return self._ctes[id(clause)]

    def is_row_source(self, table: exp.Expr, query: exp.Expr) -> bool:
        """Return whether `table` supplies rows to `query`, and no filter, scalar or aggregate."""

        def is_last_node(node: exp.Expr) -> bool:
            is_column = node.arg_key == "expressions" and isinstance(node.parent, exp.Select)
            return (
                node is query
                or is_column
                or node.arg_key in _NON_SOURCE_CLAUSES
                or is_aggregated(node)
            )

        node = _find_ancestor(table, is_last_node, self._row_consumers[id(query)])
        return node is query or node.parent is None

    def normalize_name(self, node: exp.Expr) -> NameParts:
        name = self.get_name(node)
        return name if self._parser.folds_case else tuple(part.casefold() for part in name)


def _find_ancestor(
    node: exp.Expr, is_match: Callable[[exp.Expr], bool], cache: dict[int, exp.Expr]
) -> exp.Expr:
    """Return the first of `node` and its ancestors that satisfies `is_match`, or else the root.

    A UNION or an OR of n operands is n levels deep, so without `cache` a search from each operand
    would take quadratic time.
    """
    path = []
    while id(node) not in cache and node.parent and not is_match(node):
        path.append(id(node))
        node = node.parent
    node = cache.get(id(node), node)
    cache.update(dict.fromkeys(path, node))
    return node


def _is_in_cte_scope(node: exp.Expr) -> bool:
    """Return whether the parent of `node` is a WITH clause, or has one."""
    return isinstance(node.parent, exp.With) or bool(node.parent and node.parent.args.get("with_"))


def is_aggregated(node: exp.Expr) -> bool:
    """Return whether `node` is a query that combines rows, and so cannot be written through."""
    return isinstance(node, exp.Select) and any(
        node.args.get(clause) for clause in ("group", "having", "distinct")
    )
