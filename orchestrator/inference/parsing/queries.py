"""Parses SELECT, INSERT, UPDATE, DELETE and MERGE with sqlglot."""

import logging
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import ParseError

from orchestrator.inference.parsing.calls import QUERY_STARTS, is_query, record_calls
from orchestrator.inference.parsing.nodes import (
    Nodes,
    SyntaxNode,
    UnsupportedSqlError,
    build_keyword,
    find_key,
    get_key,
    iterate_levels,
    split_nodes,
)
from orchestrator.inference.parsing.parser import SqlParser
from orchestrator.inference.parsing.scopes import QueryScopes
from orchestrator.inference.parsing.simplifier import SimplifiedQuery, iterate_subqueries
from orchestrator.inference.parsing.write_targets import find_base_tables
from orchestrator.inference.summary import NameParts, SqlAction, StepFlag

_WRITES = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_ACTIONS = {"INSERT": SqlAction.INSERT, "UPDATE": SqlAction.UPDATE, "DELETE": SqlAction.DELETE}

# Suppress sqlglot's warnings: the same statements are reported as unresolved.
logging.getLogger("sqlglot").addHandler(logging.NullHandler())


class _ParsedQuery(NamedTuple):
    tree: exp.Expr
    tables: list[exp.Table]
    writes: list[exp.Expr]


def parse_query(parser: SqlParser, nodes: Nodes) -> None:
    record_calls(parser, nodes)
    _parse_table_references(parser, nodes)


def parse_expression(parser: SqlParser, nodes: Nodes) -> None:
    """Parse an SQL fragment that can access tables only through function calls and subqueries."""
    if any(
        node.key == "FROM" and get_key(nodes, i - 1) != "DISTINCT" for i, node in enumerate(nodes)
    ):
        parse_query(parser, [build_keyword("SELECT"), *nodes])
        return
    record_calls(parser, nodes)
    for query in iterate_subqueries(nodes):
        _parse_table_references(parser, query.children)


def _parse_table_references(parser: SqlParser, nodes: Nodes) -> None:
    while len(nodes) == 1 and nodes[0].key == "(":
        nodes = nodes[0].children
    if get_key(nodes, 0) not in (*QUERY_STARTS, "("):
        raise UnsupportedSqlError("cannot be parsed: a query is missing")
    simplified_query = SimplifiedQuery(parser, nodes)
    tree, table_nodes, write_nodes = _parse_with_sqlglot(
        simplified_query.text, parser.sqlglot_dialect
    )
    scopes = QueryScopes(parser, simplified_query)
    tables = [table for table in table_nodes if scopes.is_table_name(table)]
    # sqlglot is lenient, and may parse a table name as an alias or an option.
    if missed_offsets := simplified_query.expected_tables - {
        scopes.get_offset(table.this) for table in tables
    }:
        table_name = ".".join(simplified_query.names[min(missed_offsets)].parts)
        raise UnsupportedSqlError(f"cannot be parsed: the role of {table_name} is ambiguous")
    target_ids: set[int] = set()
    writes = []
    for write in write_nodes:
        # The clauses of a MERGE have no target of their own.
        if not isinstance(write.parent, exp.When):
            target = write.this.this if isinstance(write.this, exp.Schema) else write.this
            if not isinstance(target, exp.Table) or not scopes.is_table_name(target):
                raise UnsupportedSqlError("cannot be parsed: its write target is ambiguous")
            written_tables = (
                find_base_tables(scopes, target, write)
                if parser.writes_through_aliases
                else [target]
            )
            target_ids.add(id(target))
            # Of several possible targets, all but one are only read, so each is also a read.
            if len(written_tables) == 1:
                target_ids.add(id(written_tables[0]))
            actions = _list_write_actions(write, nodes)
            writes += [
                (action, scopes.get_name(table), _is_upsert_action(write, action, actions))
                for action in actions
                for table in written_tables
            ]
    reads = {
        (
            scopes.get_name(table),
            StepFlag.SOURCE if scopes.is_row_source(table, tree) else None,
        ): None
        for table in tables
        if id(table) not in target_ids and not scopes.find_cte(table)
    }
    for name, flag in reads:
        parser.add_step(SqlAction.READ, name, flag=flag)
    inserted_names = {name for action, name, _ in writes if action is SqlAction.INSERT}
    for action, name, is_upsert in writes:
        columns = _list_assigned_columns(nodes) if action is SqlAction.UPDATE else ()
        # An upsert can also be an UPDATE in a CTE, and an INSERT of the rows that it missed.
        is_upsert |= action is SqlAction.UPDATE and inserted_names == {name}
        flag = None if is_upsert else _get_write_flag(parser, action, nodes)
        parser.add_step(action, name, details=columns, flag=flag)


def _is_upsert_action(write: exp.Expr, action: SqlAction, actions: list[SqlAction]) -> bool:
    """Return whether `action`, one of the `actions` of `write`, only replaces conflicting rows."""
    return isinstance(write, exp.Insert) or (
        action is SqlAction.UPDATE and SqlAction.INSERT in actions
    )


def _get_write_flag(parser: SqlParser, action: SqlAction, nodes: Nodes) -> StepFlag | None:
    """Return ALL_ROWS for exactly `DELETE [FROM] name`, and MOVES_ROWS if old rows are returned."""
    if action not in (SqlAction.DELETE, SqlAction.UPDATE):
        return None
    if get_key(nodes, 0) == "DELETE" and len(nodes) == 2 + (get_key(nodes, 1) == "FROM"):
        return StepFlag.ALL_ROWS
    returns_rows = any(map(parser.has_returning_clause, iterate_levels(nodes)))
    return StepFlag.MOVES_ROWS if returns_rows else None


@cache
def _get_dialect(name: str) -> Dialect:
    return Dialect.get_or_raise(name)


@lru_cache(maxsize=256)
def _parse_with_sqlglot(text: str, dialect: str) -> _ParsedQuery:
    """Parse the simplified query `text`. The result is shared, so do not modify it.

    `text` has no table names or values, so the statements of a generated script often repeat it.
    """
    try:
        (tree,) = _get_dialect(dialect).parse(text)
    except RecursionError:
        raise
    except Exception as error:
        # On malformed input, sqlglot also raises exceptions other than ParseError.
        detail = error.errors[0]["description"] if isinstance(error, ParseError) else ""
        is_readable = detail and "<" not in detail
        raise UnsupportedSqlError(
            "cannot be parsed" + (f": {detail}" if is_readable else "")
        ) from None
    if not isinstance(tree, (exp.Query, exp.Values, *_WRITES)):
        raise UnsupportedSqlError("cannot be parsed")
    nodes = list(tree.find_all(exp.Table, exp.Command, *_WRITES))
    if any(isinstance(node, exp.Command) for node in nodes):
        raise UnsupportedSqlError("cannot be parsed")
    return _ParsedQuery(
        tree,
        [node for node in nodes if isinstance(node, exp.Table)],
        [node for node in nodes if isinstance(node, _WRITES)],
    )


def _list_write_actions(write: exp.Expr, nodes: Nodes) -> list[SqlAction]:
    actions = [] if isinstance(write, exp.Merge) else [_ACTIONS[write.key.upper()]]
    for previous_key, node in _iterate_with_previous_key(nodes):
        if isinstance(write, exp.Merge) and previous_key == "THEN" and node.key in _ACTIONS:
            actions.append(_ACTIONS[node.key])
        elif isinstance(write, exp.Insert) and (previous_key, node.key) == ("DO", "UPDATE"):
            actions.append(SqlAction.UPDATE)
        elif node.key == "REPLACE" and previous_key == "OR":
            actions.append(SqlAction.DELETE)
    return list(dict.fromkeys(actions)) or [SqlAction.UPDATE]


def _iterate_with_previous_key(nodes: Nodes) -> Iterator[tuple[str, SyntaxNode]]:
    for level in iterate_levels(nodes):
        for index, node in enumerate(level):
            yield get_key(level, index - 1), node


def _list_assigned_columns(nodes: Nodes) -> NameParts:
    """Return a superset of the columns that the statement assigns, or () if they are unknown."""
    columns: set[str] = set()
    for level in iterate_levels(nodes):
        for index in (index for index, node in enumerate(level) if node.key == "SET"):
            for item in split_nodes(level[index + 1 :], ","):
                assignment_target = item[: find_key(item, ("=",))]
                if not assignment_target or is_query(assignment_target[0]):
                    continue
                if assignment_target[0].key.startswith("@"):
                    # `SET @variable = column = value` sets both.
                    return ()
                for name in assignment_target[0].children or assignment_target[:1]:
                    columns.update(part.casefold() for part in name.parts)
    return tuple(sorted(columns))
