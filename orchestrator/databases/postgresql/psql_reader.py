"""Applies the backslash commands and variables of a psql script."""

import re

from orchestrator.databases.postgresql.copy_command import parse_copy_command
from orchestrator.databases.postgresql.psql_lexer import (
    QUOTED_ARGUMENT,
    PsqlTokenKind,
    tokenize_psql,
)
from orchestrator.databases.postgresql.syntax import SYNTAX
from orchestrator.databases.script import Token, quote_identifier
from orchestrator.databases.script_reader import ScriptReader

#: These commands only affect what psql prints.
_DISPLAY_COMMANDS = frozenset({"echo", "qecho", "warn", "timing", "pset", "conninfo", *"aCfHtTx"})
_USE_COMMAND = "Remove it, or run the script with psql in a <Command>."
_HINTS_BY_COMMAND = {
    **dict.fromkeys(("c", "connect"), "Use one process for each database, with its 'connection'."),
    **dict.fromkeys(("if", "elif", "else", "endif"), "Use a DO block, or 'when' on the process."),
    **dict.fromkeys(("gset", "gexec"), "Use a DO block, with variables or EXECUTE."),
    "cd": "Write the directory in each path.",
    "encoding": "Use the setting sql_encoding, or the ENCODING option of \\copy.",
    "g": "End the statement with a semicolon.",
    "!": "Move the shell command to a <Command> process.",
}
_TRUE, _FALSE = ("on", "1", "true", "yes", "t", "y", ""), ("off", "0", "false", "no", "f", "n")
#: The variables that change how psql runs statements, with the values that match a process.
_SUPPORTED_VALUES = {
    "ON_ERROR_STOP": _TRUE,
    "AUTOCOMMIT": _TRUE,
    "ON_ERROR_ROLLBACK": _FALSE,
    "SINGLELINE": _FALSE,
    "SINGLESTEP": _FALSE,
}
#: A statement with one of these tokens can have a colon before a quote in plain SQL.
_COLON_SYNTAX_TOKENS = frozenset({"[", "JSON_OBJECT", "JSON_OBJECTAGG"})
_PARAMETERIZED_VERBS = frozenset(
    {"SELECT", "WITH", "VALUES", "INSERT", "UPDATE", "DELETE", "MERGE", "CALL"}
)
#: Any expression can follow these tokens. After a type, as in `DATE :'day'`, only a literal can.
_BEFORE_OPERAND = frozenset({
    *"(,=<>+-*/|~", "SELECT", "WHERE", "AND", "OR", "NOT", "BETWEEN", "LIKE", "ILIKE", "CASE",
    "WHEN", "THEN", "ELSE", "LIMIT", "OFFSET",
})  # fmt: skip

_VARIABLE_PATTERN = r""":(?P<quote>['"]?)(?P<name>\w+)(?P=quote)"""
_VARIABLE = re.compile(f"(?<!:){_VARIABLE_PATTERN}")
_COMMAND_NAME = re.compile(r"\\(!|[^\s\\]*)")
_ARGUMENT = re.compile(rf"""(?:{QUOTED_ARGUMENT}|"[^"]*"|[^\s\\])++""")
_ARGUMENT_PART = re.compile(rf"""{_VARIABLE_PATTERN}|{QUOTED_ARGUMENT}|"[^"]*"|['"`]""")
_ESCAPE = re.compile(rb"''|\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|(.))")
_ESCAPED_BYTES = {b"n": b"\n", b"t": b"\t", b"b": b"\b", b"r": b"\r", b"f": b"\f"}
_NEEDS_READING = re.compile(r"""\\|:['"]|\b(?i:stdin)\b""")


class PsqlReader(ScriptReader):
    syntax = SYNTAX
    part_terminator = ";\n"

    _is_in_statement = _may_have_colon_syntax = False
    _restrict_key: str | None = None
    #: The first token of the current statement and the latest one, in upper case.
    _first_word = _previous_word = ""

    def _apply_commands(self) -> None:
        if not (self._is_included or _NEEDS_READING.search(self._text)):
            return
        for token in tokenize_psql(self._text):
            if token.start < self._copied_offset:
                continue
            match token.kind:
                case (
                    PsqlTokenKind.COMMAND
                    | PsqlTokenKind.COPY_COMMAND
                    | PsqlTokenKind.INVALID_COPY_COMMAND
                ):
                    self._apply_command(token)
                case PsqlTokenKind.ROWS:
                    pass
                case PsqlTokenKind.NONSTANDARD_STRING:
                    # An escape string has the same value under either setting.
                    self._replace_text(token.start, token.start, " E")
                    self._track_statement(token)
                case PsqlTokenKind.MISSING_ROWS:
                    raise self._build_error(
                        token.start,
                        "The rows of COPY ... FROM STDIN must start on the next line, and end "
                        "with a line that has only \\. on it. Check that the file is complete.",
                    )
                case _ if token.text[0] == ":" and self._substitute_variable(token.start):
                    pass
                case _:
                    self._record_if_unclosed(token)
                    self._track_statement(token)

    def _track_statement(self, token: Token) -> None:
        self._previous_word = token.text.upper()
        if not self._is_in_statement:
            self._first_word = self._previous_word
        self._is_in_statement = token.text != ";"
        self._may_have_colon_syntax = self._is_in_statement and (
            self._may_have_colon_syntax or token.text.upper() in _COLON_SYNTAX_TOKENS
        )

    def _substitute_variable(self, offset: int) -> bool:
        """Replace the variable at `offset` in SQL. Return False if no constant is named there."""
        if not (match := _VARIABLE.match(self._text, offset)):
            return False
        if (value := self._format_variable(match, offset)) is None:
            if match["quote"] == "'" and self._can_bind_parameter(match["name"]):
                self._replace_text(offset, match.end(), f" :{match['name']} ")
                self._previous_word = match[0]
                return True
            if match["quote"] and not self._may_have_colon_syntax:
                raise self._build_error(
                    offset,
                    f"No \\set gives a value to {match[0]}, and a parameter cannot be bound in "
                    "this position. Add a \\set.",
                )
            return False
        # The final token is missing if the value ends inside a comment.
        tokens = list(SYNTAX.iterate_tokens(f"{value} ."))
        if (
            "\n" in value
            or not tokens
            or tokens.pop().start <= len(value)
            or any(self._affects_reading(token, value) for token in tokens)
        ):
            raise self._build_error(
                offset,
                f"The value of {match[0]} has a line break, a comment, an unclosed quote, a "
                "command or another variable. Write its text in the statement.",
            )
        for token in tokens:
            self._track_statement(token)
        self._replace_text(offset, match.end(), value)
        return True

    def _can_bind_parameter(self, name: str) -> bool:
        """Return whether the parameter `name` is valid where the next token would be a string."""
        return (
            name.isascii()
            and name.isidentifier()
            and self._is_in_statement
            and self._first_word in _PARAMETERIZED_VERBS
            and self._previous_word in _BEFORE_OPERAND
        )

    def _affects_reading(self, token: Token, value: str) -> bool:
        """Return whether psql would treat `token`, which is in `value`, as more than SQL."""
        if variable := _VARIABLE.match(value, token.start):
            return variable["name"] in self._expansion.constants
        return token.text == "\\" or SYNTAX.is_unclosed(token)

    def _format_variable(self, match: re.Match[str], offset: int) -> str | None:
        value = self._get_constant(match["name"], offset)
        if value is None or not match["quote"]:
            return value
        return _quote_literal(value) if match["quote"] == "'" else quote_identifier(value)

    def _apply_command(self, token: Token) -> None:
        match = _COMMAND_NAME.match(token.text)
        assert match, "a command starts with a backslash"
        name = match[1]
        if self._restrict_key is not None and name != "unrestrict":
            cause = f"\\{name} is not allowed between \\restrict and \\unrestrict."
            raise self._build_error(token.start, cause)
        if token.kind != PsqlTokenKind.COMMAND:
            self._check_copy_command(token)
            return
        arguments = _ARGUMENT.findall(token.text, match.end())
        if any(part[0] == "`" for text in arguments for part in _ARGUMENT_PART.finditer(text)):
            cause = f"Text in backquotes runs a shell command. {_USE_COMMAND}"
            raise self._build_error(token.start, cause)
        match name:
            case "i" | "include" | "ir" | "include_relative":
                self._apply_include(token, arguments, is_relative=name not in ("i", "include"))
                return
            case "set" | "unset":
                self._apply_assignment(token, arguments, is_unset=name == "unset")
            case "restrict":
                self._restrict_key = "".join(arguments)
            case "unrestrict":
                if self._restrict_key != "".join(arguments):
                    cause = "\\unrestrict does not have the key of an earlier \\restrict."
                    raise self._build_error(token.start, cause)
                self._restrict_key = None
            case _ if name in _DISPLAY_COMMANDS:
                pass
            case _:
                hint = _HINTS_BY_COMMAND.get(name, _USE_COMMAND)
                cause = f"The psql command \\{name} is not supported. {hint}"
                raise self._build_error(token.start, cause)
        self._replace_text(token.start, token.end, " " if token.text.endswith("\\\\") else "")

    def _apply_include(self, token: Token, arguments: list[str], *, is_relative: bool) -> None:
        self._check_statement_is_complete(token)
        if not arguments:
            raise self._build_error(token.start, "The include needs the name of a file.")
        name = self._evaluate_argument(arguments[0].rstrip(";"), token.start)
        script_path = self._path if is_relative else self._open_paths[0]
        self._include_file(token.start, token.end, name, [script_path.parent])

    def _apply_assignment(self, token: Token, arguments: list[str], *, is_unset: bool) -> None:
        if not arguments:
            return
        name, *values = (self._evaluate_argument(text, token.start) for text in arguments)
        value = None if is_unset else "".join(values)
        if not re.fullmatch(r"\w+", name):
            cause = f"'{name}' is not a variable name. Write \\set NAME VALUE."
            raise self._build_error(token.start, cause)
        supported_values = _SUPPORTED_VALUES.get(name)
        if supported_values and ("off" if value is None else value.lower()) not in supported_values:
            raise self._build_error(
                token.start,
                f"A process always runs with {name} {supported_values[0]}. {_USE_COMMAND}",
            )
        self._set_constant(name, value)

    def _evaluate_argument(self, argument: str, offset: int) -> str:
        def evaluate_part(match: re.Match[str]) -> str:
            if not match["name"]:
                return self._evaluate_quoted_text(match[0], offset)
            if (value := self._format_variable(match, offset)) is not None:
                return value
            # As in `12:30` and `now()::date`.
            if match["name"][0].isdigit() or argument.endswith(":", 0, match.start()):
                return match[0]
            raise self._build_error(
                offset,
                f"No \\set gives a value to {match[0]}, and a command cannot use a parameter. Put "
                "literal text in single quotes.",
            )

        return _ARGUMENT_PART.sub(evaluate_part, argument)

    def _evaluate_quoted_text(self, text: str, offset: int) -> str:
        """Return the value of the quoted `text`. Raise if it is a lone quote."""
        if len(text) == 1:
            raise self._build_error(offset, f"The {text} in this command is never closed.")
        if text[0] == '"':
            return text
        value = _ESCAPE.sub(_decode_escape, text[1:-1].encode())
        try:
            if b"\0" not in value:
                return value.decode()
        except UnicodeDecodeError:
            pass
        raise self._build_error(offset, f"The escapes in {text} give a NUL or invalid UTF-8.")

    def _check_copy_command(self, token: Token) -> None:
        self._check_statement_is_complete(token)
        try:
            parse_copy_command(token.text)
        except ValueError as error:
            raise self._build_error(token.start, str(error)) from None

    def _check_statement_is_complete(self, token: Token) -> None:
        if self._is_in_statement:
            self._check_quotes_are_closed()
            cause = "The statement before this command has not ended. Add a semicolon to it."
            raise self._build_error(token.start, cause)


def _decode_escape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, character = match.groups()
    if octal or hexadecimal:
        return bytes([int(octal, 8) % 256 if octal else int(hexadecimal, 16)])
    return _ESCAPED_BYTES.get(character, character) if character else b"'"


def _quote_literal(value: str) -> str:
    """Return `value` as a string literal on one line."""
    escaped_value = value.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
    prefix = "" if escaped_value == value else " E"
    return prefix + "'" + escaped_value.replace("'", "''") + "'"
