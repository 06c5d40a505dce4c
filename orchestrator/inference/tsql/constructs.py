"""Finds the T-SQL constructs that can occur in any statement: sequences and remote queries."""

from orchestrator.inference.parsing.cursor import NodeCursor
from orchestrator.inference.parsing.nodes import (
    Nodes,
    UnsupportedSqlError,
    evaluate_string_constant,
    get_key,
    iterate_levels,
    split_words,
)
from orchestrator.inference.parsing.parser import SqlParser
from orchestrator.inference.summary import SqlAction, StepFlag

_REMOTE_ROWSET_FUNCTIONS = split_words("OPENQUERY OPENROWSET OPENDATASOURCE")
_BEFORE_ROW_SOURCE = split_words("FROM JOIN APPLY USING ,")
_NON_WRITING_ACTIONS = (SqlAction.READ, SqlAction.CALL, SqlAction.FLOW, SqlAction.UNRESOLVED)


def scan_special_constructs(parser: SqlParser, nodes: Nodes) -> None:
    """Record the reads of each NEXT VALUE FOR and OPENQUERY in `nodes`.

    Raise UnsupportedSqlError for a sqlcmd variable or any other use of a remote rowset function.
    """
    for level in iterate_levels(nodes):
        for index, node in enumerate(level):
            next_key = get_key(level, index + 1)
            if "$(" in "".join(node.parts) or (node.key, next_key) == ("$", "("):
                raise UnsupportedSqlError("uses a sqlcmd variable")
            if node.key in _REMOTE_ROWSET_FUNCTIONS and next_key == "(":
                arguments = level[index + 1].children
                if node.key == "OPENQUERY" and get_key(level, index - 1) in _BEFORE_ROW_SOURCE:
                    _record_remote_query(parser, arguments)
                elif get_key(arguments, 0) != "BULK":
                    raise UnsupportedSqlError(f"reaches another server through {node.key}")
            elif (node.key, next_key) == ("NEXT", "VALUE"):
                sequence = NodeCursor(level[index:]).skip_past("FOR").read_name()
                parser.add_step(SqlAction.READ, sequence)


def _record_remote_query(parser: SqlParser, arguments: Nodes) -> None:
    """Record the tables in the `arguments` of OPENQUERY as reads of four-part names.

    The query is in the linked server's dialect. If it names no table that can be parsed, the
    name is `server...OPENQUERY`.
    """
    text = evaluate_string_constant(arguments[2:], "+")
    if text is None or len(arguments[0].parts) != 1:
        raise UnsupportedSqlError("passes OPENQUERY a query that is not a constant")
    steps = parser.create_nested_parser(text, arguments[2]).build_summary()
    if any(step.action not in _NON_WRITING_ACTIONS for step in steps):
        raise UnsupportedSqlError("may write to another server through OPENQUERY")
    names = [step.name for step in steps if step.action is SqlAction.READ]
    for name in names or [("OPENQUERY",)]:
        remote_name = (*arguments[0].parts, *("", "", *name)[-3:])
        parser.add_step(SqlAction.READ, remote_name, flag=StepFlag.SOURCE)
