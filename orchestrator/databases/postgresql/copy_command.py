"""Parses psql's `\\copy` command."""

import posixpath
import re
from typing import NamedTuple

from orchestrator.databases.postgresql.syntax import SYNTAX
from orchestrator.databases.script import STRING, CopyFile, Token

_FILE = re.compile(
    rf"\s*(?P<program>PROGRAM(?:\s+|(?=')))?(?P<name>{STRING}|[^\s;']+)", re.IGNORECASE
)
#: A shell command that only decompresses one file, which the handler can do without a shell.
_GZIP_COMMAND = re.compile(r"(?:gzip +-(?:dc|cd)|gunzip +-c|zcat) +(?:< *)?([\w./][\w./-]*\.gz)")


class CopyCommand(NamedTuple):
    #: The COPY statement that the server receives.
    sql: str
    #: None for STDIN or STDOUT.
    file: CopyFile | None
    #: The rows follow the command in the script.
    has_rows: bool


def parse_copy_command(text: str) -> CopyCommand:
    """Parse the `\\copy` command `text`. Raise ValueError if a process cannot run it."""
    text = text.removeprefix("\\")
    token, match = _find_file(text)
    is_input = token.text.upper() == "FROM"
    option_tokens = list(SYNTAX.iterate_tokens(text, match.end()))
    while option_tokens and option_tokens[-1].text == ";":
        option_tokens.pop()
    if any(t.text in (";", "\\") for t in option_tokens):
        raise ValueError("\\copy must be alone on its line. Move the text after it to a new line.")
    options = text[option_tokens[0].start : option_tokens[-1].end] if option_tokens else ""
    sql = f"{text[: token.end]} {'STDIN' if is_input else 'STDOUT'} {options}".rstrip()
    if match["name"][0] == ":" or any(t.kind == "placeholder" for t in SYNTAX.iterate_tokens(sql)):
        raise ValueError("\\copy takes no variables or parameters. Write the value, or use <Load>.")
    file = _parse_file(match["name"], is_input=is_input, is_program=bool(match["program"]))
    return CopyCommand(sql, file, has_rows=is_input and file is None)


def prefix_copy_path(text: str, directory: str) -> str:
    """Return the `\\copy` command `text`, with `directory` before any relative path."""
    file, (_, match) = parse_copy_command(text).file, _find_file(text)
    if file is None or posixpath.isabs(file.path):
        return text
    path = posixpath.normpath(posixpath.join(directory, file.path))
    name = (f"gzip -dc {path}" if file.is_compressed else path).replace("'", "''")
    return f"{text[: match.start('name')]}'{name}'{text[match.end() :]}"


def _find_file(text: str) -> tuple[Token, re.Match[str]]:
    """Return the FROM or TO of the command `text`, and the match of `_FILE` after it."""
    depth = 0
    for token in SYNTAX.iterate_tokens(text):
        depth += (token.text == "(") - (token.text == ")")
        is_direction = not depth and token.text.upper() in ("FROM", "TO")
        if is_direction and (match := _FILE.match(text, token.end)):
            return token, match
    raise ValueError("\\copy needs FROM or TO and a file, on the same line.")


def _parse_file(name: str, *, is_input: bool, is_program: bool) -> CopyFile | None:
    path = name[1:-1].replace("''", "'") if name[0] == "'" else name
    if is_program:
        if is_input and (match := _GZIP_COMMAND.fullmatch(path.strip())):
            return CopyFile(match[1], is_input=True, is_compressed=True)
        raise ValueError(
            "\\copy can run no PROGRAM other than 'gzip -dc FILE.gz'. Use a file, <Load> or a "
            "<Command>."
        )
    if name.upper() in ("PSTDIN", "PSTDOUT") or not path:
        raise ValueError(f"\\copy cannot use {name}. Name a file.")
    return None if name.upper() in ("STDIN", "STDOUT") else CopyFile(path, is_input)
