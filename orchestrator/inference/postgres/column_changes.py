"""Classifies the clauses of PostgreSQL's ALTER TABLE by their effect on the stored values."""

from collections.abc import Iterator

from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import NodeKind, Nodes, find_key, split_nodes, split_words
from orchestrator.inference.summary import NameParts, StepFlag

#: The keys that can follow the first word of a type's name.
_TYPE_SUFFIX_KEYS = split_words("( [ ARRAY PRECISION VARYING WITH WITHOUT TIME ZONE")


def list_retyped_columns(clauses: Nodes) -> NameParts:
    return tuple(column for column, _ in _iterate_type_changes(clauses))


def classify_value_change(clauses: Nodes) -> StepFlag | None:
    """Return CHANGES_VALUES or DISCARDS_VALUES for `clauses`, or None if they keep every value."""
    flag = None
    for column, cursor in _iterate_type_changes(clauses):
        if cursor.seek("USING") and not _is_column_with_casts(cursor.remaining, column):
            return StepFlag.CHANGES_VALUES
        flag = StepFlag.DISCARDS_VALUES
    for clause in map(NodeCursor, split_nodes(clauses, ",")):
        verb = clause.accept("RENAME", "INHERIT", "NO INHERIT", "DROP")
        if verb and clause.key != "CONSTRAINT":
            if verb != "DROP":
                return StepFlag.CHANGES_VALUES
            flag = StepFlag.DISCARDS_VALUES
    return flag


def _iterate_type_changes(clauses: Nodes) -> Iterator[tuple[str, NodeCursor]]:
    """Yield the case-folded name of each retyped column, with a cursor at its new type."""
    for clause in map(NodeCursor, split_nodes(clauses, ",")):
        if clause.accept("ALTER COLUMN", "ALTER"):
            column = clause.read_name()[-1]
            if clause.accept("TYPE", "SET DATA TYPE"):
                yield column.casefold(), clause


def _is_column_with_casts(expression: Nodes, column: str) -> bool:
    """Return whether `expression` is only `column`, with any casts and parentheses."""
    while expression:
        operand, *type_names = split_nodes(expression, "::") or [[]]
        if any(node.key not in _TYPE_SUFFIX_KEYS for name in type_names for node in name[1:]):
            return False
        match operand:
            case [group] if group.key == "(":
                expression = group.children
            case [function, group] if function.key == "CAST":
                expression = group.children[: find_key(group.children, ("AS",))]
            case [name]:
                return name.kind is NodeKind.NAME and name.parts[-1].casefold() == column
            case _:
                return False
    return False
