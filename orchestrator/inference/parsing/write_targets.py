"""Finds the base tables that a T-SQL write modifies through an alias, CTE or derived table."""

from collections.abc import Sequence

from sqlglot import exp

from orchestrator.inference.parsing.nodes import UnsupportedSqlError
from orchestrator.inference.parsing.scopes import QueryScopes, is_aggregated
from orchestrator.inference.summary import NameParts


def find_base_tables(scopes: QueryScopes, target: exp.Table, write: exp.Expr) -> list[exp.Table]:
    """Return the tables that `write` may modify through `target`.

    An UPDATE modifies only the table of its assigned columns. If the query does not show which
    table that is, every table that can be updated is returned.
    """
    source: exp.Expr | None = None
    if isinstance(write, exp.Update | exp.Delete):
        source = _find_from_item(
            scopes, _list_from_items(write, target), scopes.normalize_name(target)
        )
    tables, visited_keys = [], set()
    stack = [(source or target, _get_assigned_column(scopes, write))]
    while stack:
        node, column = stack.pop()
        if (id(node), column) in visited_keys or is_aggregated(node):
            continue
        visited_keys.add((id(node), column))
        if (alias := node.args.get("alias")) and alias.args.get("columns"):
            # A column list renames the columns.
            column = ""
        if isinstance(node, exp.CTE | exp.Subquery) and not node.args.get("joins"):
            stack.append((node.this, column))
        elif isinstance(node, exp.Table) and scopes.is_table_name(node):
            if cte := scopes.find_cte(node):
                stack.append((cte, column))
            else:
                tables.append(node)
            if node is not source and node is not target and isinstance(node.parent, exp.Subquery):
                # The other tables of a parenthesized join are children of its first table.
                stack += ((join.this, "") for join in node.args.get("joins") or ())
        elif column_source := _find_column_source(scopes, node, column):
            stack.append(column_source)
        else:
            row_sources = [
                table
                for table in node.find_all(exp.Table)
                if table is not node and scopes.is_row_source(table, node)
            ]
            if not row_sources or isinstance(node, exp.Table):
                raise UnsupportedSqlError("writes through a function")
            stack += ((table, "") for table in row_sources)
    if not tables:
        raise UnsupportedSqlError("writes through a query that cannot be updated")
    return tables


def _get_assigned_column(scopes: QueryScopes, write: exp.Expr) -> str:
    """Return the first column that `write` assigns, or an empty string if it is unknown."""
    assignment = (
        write.expressions[0] if isinstance(write, exp.Update) and write.expressions else None
    )
    name = _get_column_name(scopes, assignment.this) if isinstance(assignment, exp.EQ) else ()
    return name[-1] if name and not name[-1].startswith("@") else ""


def _get_column_name(scopes: QueryScopes, node: exp.Expr) -> NameParts:
    is_column = isinstance(node, exp.Column) and scopes.has_name(node)
    return scopes.normalize_name(node) if is_column else ()


def _find_column_source(
    scopes: QueryScopes, query: exp.Expr, column: str
) -> tuple[exp.Expr, str] | None:
    """Return the FROM item and the column that `query` returns as `column`, or None if unknown."""
    if not column or not isinstance(query, exp.Select):
        return None
    items = _list_from_items(query, query)
    for projection in query.expressions:
        name = output_name = _get_column_name(scopes, projection.unalias())
        if isinstance(projection, exp.Alias):
            alias = exp.TableAlias(this=projection.args["alias"].copy())
            output_name = scopes.normalize_name(alias) if scopes.has_name(alias) else ()
        if name and output_name[-1:] == (column,):
            item = _find_from_item(scopes, items, name[:-1]) if name[:-1] else None
            item = items[0] if len(items) == 1 else item
            return (item, name[-1]) if item else None
    return None


def _find_from_item(
    scopes: QueryScopes, items: Sequence[exp.Expr], name: NameParts
) -> exp.Expr | None:
    """Return the one of `items` that the alias or table name `name` refers to, or None."""
    for item in items:
        alias = item.args.get("alias")
        if alias and alias.this and scopes.normalize_name(alias) == name:
            return item
    for item in items:
        is_table = isinstance(item, exp.Table) and scopes.is_table_name(item)
        if is_table and not item.alias and scopes.normalize_name(item)[-len(name) :] == name:
            return item
    return None


def _list_from_items(statement: exp.Expr, excluded_node: exp.Expr) -> list[exp.Expr]:
    def is_nested_scope(node: exp.Expr) -> bool:
        return node is not statement and isinstance(node, exp.Select | exp.With | exp.Where)

    return [
        node
        for node in statement.walk(prune=is_nested_scope)
        if isinstance(node, exp.Table | exp.Subquery | exp.Lateral) and node is not excluded_node
    ]
