"""Models the function calls in a table's definition as triggers on that table."""

from collections.abc import Iterable

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.parsing.calls import record_calls
from orchestrator.inference.parsing.nodes import Nodes, find_key, split_words
from orchestrator.inference.parsing.parser import SqlParser
from orchestrator.inference.summary import NameParts, SqlAction, StepFlag

_WRITE_EVENTS = (SqlAction.INSERT, SqlAction.UPDATE)
_EXPRESSION_STARTS = split_words("DEFAULT CHECK AS")
_EXPRESSION_ENDS = _EXPRESSION_STARTS | split_words(", CONSTRAINT REFERENCES PRIMARY UNIQUE INDEX")


def record_column_expressions(parser: SqlParser, table: NameParts, columns: Nodes) -> None:
    """Record the calls in the defaults, check constraints and computed columns in `columns`."""
    for index, node in enumerate(columns):
        if node.key in _EXPRESSION_STARTS:
            expression = columns[index + 1 : find_key(columns, _EXPRESSION_ENDS, index + 1)]
            # A computed column that is not stored is evaluated when the table is read.
            is_virtual = node.key == "AS" and expression and expression[-1].key != "STORED"
            events = (SqlAction.READ, *_WRITE_EVENTS) if is_virtual else _WRITE_EVENTS
            record_table_expression(parser, table, expression, events)


def record_table_expression(
    parser: SqlParser, table: NameParts, expression: Nodes, events: Iterable[SqlAction]
) -> None:
    """Record that each of `events` on `table` calls the functions in `expression`."""
    with parser.collect_body() as steps:
        record_calls(parser, expression)
    details = tuple(events)
    for step in steps:
        if step.action is SqlAction.CALL:
            parser.add_step(
                SqlAction.DEFINE,
                (" ".join((table[-1], *details, *step.name)),),
                kind=ObjectKind.TRIGGER,
                target=table,
                details=details,
                # The definition fails unless the function exists, so an unknown one is built in
                # or belongs to an extension.
                body=(step._replace(flag=StepFlag.OPTIONAL),),
            )
