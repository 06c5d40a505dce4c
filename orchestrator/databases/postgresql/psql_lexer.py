"""Tokenizes a psql script: SQL, backslash commands, and the rows after COPY ... FROM STDIN."""

import re
from collections.abc import Iterator
from enum import StrEnum

from orchestrator.databases.postgresql.copy_command import parse_copy_command
from orchestrator.databases.postgresql.syntax import SYNTAX
from orchestrator.databases.script import Token

QUOTED_ARGUMENT = r"'(?:[^'\\\n]|\\.|'')*+'"
_COPY_COMMAND = re.compile(r"\\copy\b.*", re.IGNORECASE)
# Another command's arguments end at an unquoted backslash. After two, SQL continues on the line.
_COMMAND = re.compile(rf"""\\(?:{QUOTED_ARGUMENT}|"[^"\n]*"|[^\\\n])*+(?:\\\\)?""")
_END_OF_ROWS = re.compile(r"^\\\.\r?$", re.MULTILINE)
_STRING_SETTING = re.compile(
    r"(?:RESET\s+ALL|DISCARD\s+ALL|(?:RE)?SET\s+(?:SESSION\s+)?standard_conforming_strings)\b"
    r"(?P<off>\s*(?:=|TO)\s*'?(?:off|false|no|0)\b)?",
    re.IGNORECASE,
)
_NONSTANDARD_STRING = re.compile(r"'(?:[^'\\]|'')*+\\.(?:[^'\\]|\\.|'')*+'", re.DOTALL)
_REST_OF_LINE = re.compile(r"[ \t\r]*(?:--.*)?\n")


class PsqlTokenKind(StrEnum):
    """The values of `Token.kind` that only psql has."""

    COMMAND = "command"
    COPY_COMMAND = "copy command"
    INVALID_COPY_COMMAND = "invalid copy command"
    #: The lines after a COPY from standard input, including the final `\.`.
    ROWS = "rows"
    #: An empty token in place of ROWS, if they are absent or unterminated.
    MISSING_ROWS = "missing rows"
    #: A string with backslash escapes and no E, while `standard_conforming_strings` is off.
    NONSTANDARD_STRING = "nonstandard string"


def tokenize_psql(text: str) -> Iterator[Token]:
    """Yield the tokens of `SYNTAX` in `text`, and those of `PsqlTokenKind`."""
    tokens = SYNTAX.iterate_tokens(text)
    first_word = previous_word = ""
    depth, expects_rows, may_have_rows = 0, False, True
    has_escapes = False
    while token := next(tokens, None):
        if not first_word and (setting := _STRING_SETTING.match(text, token.start)):
            has_escapes = bool(setting["off"])
        if has_escapes and (string := _NONSTANDARD_STRING.match(text, token.start)):
            token = Token(PsqlTokenKind.NONSTANDARD_STRING, string[0], token.start)
            tokens = SYNTAX.iterate_tokens(text, token.end)
        if token.text == "\\":
            token, rows_follow = _read_command(text, token.start)
            tokens = SYNTAX.iterate_tokens(text, token.end)
        elif token.text == ";":
            rows_follow, expects_rows, first_word, depth = expects_rows, False, "", 0
        else:
            rows_follow, first_word = False, first_word or token.text.upper()
            if first_word == "COPY":
                word = token.text.upper()
                depth += (word == "(") - (word == ")")
                expects_rows |= (depth, previous_word, word) == (0, "FROM", "STDIN")
                previous_word = word
        yield token
        if rows_follow:
            rows = _read_rows(text, token.end) if may_have_rows else None
            # The script is invalid, and a search after each later COPY would take quadratic time.
            may_have_rows = rows is not None
            token = rows or Token(PsqlTokenKind.MISSING_ROWS, "", token.end)
            tokens = SYNTAX.iterate_tokens(text, token.end)
            yield token


def _read_command(text: str, start: int) -> tuple[Token, bool]:
    """Return the command at `start`, and whether rows follow it."""
    if match := _COPY_COMMAND.match(text, start):
        try:
            has_rows = parse_copy_command(match[0]).has_rows
        except ValueError:
            return Token(PsqlTokenKind.INVALID_COPY_COMMAND, match[0], start), False
        return Token(PsqlTokenKind.COPY_COMMAND, match[0], start), has_rows
    match = _COMMAND.match(text, start)
    assert match, "the pattern matches any backslash"
    return Token(PsqlTokenKind.COMMAND, match[0], start), False


def _read_rows(text: str, statement_end: int) -> Token | None:
    line_end = _REST_OF_LINE.match(text, statement_end)
    if line_end and (terminator := _END_OF_ROWS.search(text, line_end.end())):
        return Token(PsqlTokenKind.ROWS, text[line_end.end() : terminator.end()], line_end.end())
    return None
