"""Splits a script into statements, and attaches its rows or its file to each client-side COPY."""

from orchestrator.databases.postgresql.copy_command import parse_copy_command
from orchestrator.databases.postgresql.psql_lexer import PsqlTokenKind, tokenize_psql
from orchestrator.databases.postgresql.syntax import split_script
from orchestrator.databases.script import Statement


def split_psql_script(text: str) -> list[Statement]:
    """Return the statements of `text`. Commands other than a valid `\\copy` are left as SQL."""
    if "\\" not in text:
        return split_script(text)
    statements: list[Statement] = []
    offset, line = 0, 1

    def add_statements(sql: str) -> None:
        statements.extend(s._replace(line=line + s.line - 1) for s in split_script(sql))

    for token in tokenize_psql(text):
        if token.kind not in (PsqlTokenKind.COPY_COMMAND, PsqlTokenKind.ROWS):
            continue
        add_statements(text[offset : token.start])
        line += text.count("\n", offset, token.start)
        if token.kind == PsqlTokenKind.ROWS:
            rows = token.text[: token.text.rindex("\\")]
            statements[-1] = statements[-1]._replace(copy_rows=rows)
        else:
            command = parse_copy_command(token.text)
            add_statements(command.sql)
            statements[-1] = statements[-1]._replace(copy_file=command.file)
        offset, line = token.end, line + token.text.count("\n")
    add_statements(text[offset:])
    return statements
