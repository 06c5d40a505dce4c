"""Reads a PostgreSQL or SQLite script, which has neither variables nor branches."""

import re
from collections.abc import Iterable, Iterator

from orchestrator.databases.postgresql.copy_command import parse_copy_command
from orchestrator.databases.postgresql.psql_lexer import PsqlTokenKind, tokenize_psql
from orchestrator.databases.script import SqlTokenizer, Statement
from orchestrator.importer.sql.expressions import list_keys
from orchestrator.importer.sql.source_text import SourceText
from orchestrator.importer.sql.statements import (
    GENERATED_KEY,
    STATEMENT_STATUS,
    SerialStatement,
    VariableAccess,
)
from orchestrator.inference.parsing.nodes import Nodes, build_tree

NAME_PATTERN = r'(?:"[^"]*"|`[^`]*`|\[[^\]]*\]|[\w$%]+)'
QUALIFIED_NAME_PATTERN = rf"(?:{NAME_PATTERN}\s*\.\s*){{0,2}}{NAME_PATTERN}"
TEMPORARY_OBJECT_PATTERN = (
    r"\b(?:create\s+(?:or\s+replace\s+)?|into\s+)(?:(?:global|local)\s+)?temp(?:orary)?\s+"
    r"(?:recursive\s+)?(?:(?:table|view|sequence)\s+)?(?:if\s+not\s+exists\s+)?"
    rf"({QUALIFIED_NAME_PATTERN})"
)
REMOVAL = re.compile(r"drop (?:table|view) (?:if exists )?([\w\" ,]+)")
IMPLICIT_VARIABLES = {
    **dict.fromkeys(("CURRVAL", "LASTVAL", "LAST_INSERT_ROWID", "TOTAL_CHANGES"), GENERATED_KEY),
    "CHANGES": STATEMENT_STATUS,
}
_NESTING_CHANGES = {
    **dict.fromkeys(("BEGIN", "START", "SAVEPOINT"), 1),
    **dict.fromkeys(("COMMIT", "END", "ROLLBACK", "ABORT", "RELEASE"), -1),
}


def read_plain_statements(
    source: SourceText, statements: Iterable[Statement], syntax: SqlTokenizer
) -> Iterator[tuple[SerialStatement, Nodes]]:
    """Yield each of `statements`, which are those of `source`, with its syntax tree."""
    file_copy_commands = _iterate_file_copy_commands(source.text)
    for statement in statements:
        offset = source.lines.get_line_offset(statement.line)
        # A tree is for classification only, so its offsets refer to the statement's text.
        nodes = build_tree(syntax.iterate_tokens(statement.text), folds_case=True)
        if not statement.is_client_copy:
            source.check_well_formed(nodes, source.text.index(statement.text, offset))
        location, file_part = source.locate_offset(offset)
        serial_statement = SerialStatement(statement.text, location, None, file_part)
        if statement.copy_rows is not None:
            serial_statement.client_text = f"{statement.text};\n{statement.copy_rows}\\."
        elif statement.copy_file:
            serial_statement.client_text = next(file_copy_commands)
        keys, verb = list_keys(nodes), nodes[0].key
        reads = frozenset(IMPLICIT_VARIABLES[key] for key in keys & IMPLICIT_VARIABLES.keys())
        serial_statement.accesses = [VariableAccess(reads)]
        if verb in ("INSERT", "UPDATE", "DELETE"):
            serial_statement.overwrites = frozenset({STATEMENT_STATUS})
        if verb in _NESTING_CHANGES and not keys & {"TO", "CHAIN"}:
            serial_statement.nesting_changes = {"a transaction": _NESTING_CHANGES[verb]}
        yield serial_statement, nodes


def _iterate_file_copy_commands(text: str) -> Iterator[str]:
    """Yield each `\\copy` command of the psql script `text` that names a file."""
    for token in tokenize_psql(text):
        if token.kind == PsqlTokenKind.COPY_COMMAND and parse_copy_command(token.text).file:
            yield token.text
