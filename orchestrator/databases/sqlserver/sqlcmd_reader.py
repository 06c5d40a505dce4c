"""Applies the commands and scripting variables of a sqlcmd script."""

import re

from orchestrator.databases.script import Token
from orchestrator.databases.script_reader import ScriptReader
from orchestrator.databases.sqlserver.syntax import SYNTAX
from orchestrator.model.errors import InvalidConfigurationError

_COMMAND = re.compile(
    r"^[ \t]*(?P<command>(?:(?P<shell>:?!!)|:(?P<name>setvar|r|on|connect|out|error|perftrace"
    r"|exit|quit|reset|ed|list|listvar|serverlist|help|xml)\b)(?P<arguments>.*))",
    re.IGNORECASE | re.MULTILINE,
)
#: The forms that cannot be a parameter such as `:r` or `:out` at the start of a line.
_UNAMBIGUOUS_COMMAND = re.compile(
    r""":?!!|:setvar\s+\w|:on\s+error\b|:connect\s+\S+(\s+-\w|\s*$)|:xml\s+(on|off)\s*$"""
    r"""|:(r|out|error|perftrace)\s+(?![-+*%=<>,)])("[^"]*|[^\s"(]*)(\$\(|\\|\.[a-z])""",
    re.IGNORECASE,
)
_ASSIGNMENT = re.compile(
    r'\s+(?P<name>[\w-]+)(?:\s+(?:"(?P<quoted>(?:[^"]|"")*)"|(?P<bare>(?!--)[^\s"]+)))?\s*(?:--.*)?'
)
_FILE_NAME = re.compile(r'\s*((?:"[^"]*"|[^\s"])++)\s*(?:--.*)?')
_ON_ERROR_EXIT = re.compile(r"\s+error\s+exit\s*;?\s*(?:--.*)?", re.IGNORECASE)
_VARIABLE = re.compile(r"\$\(([\w-]+)\)")
_USE_COMMAND = "Remove it, or run the script with sqlcmd in a <Command>."
_HINTS_BY_COMMAND = {
    ":connect": "Use one process for each server, with its 'connection'.",
    "!!": "Move the shell command to a <Command> process.",
}


class SqlcmdReader(ScriptReader):
    syntax = SYNTAX

    _has_commands = False
    #: The first variable with no value that is also valid T-SQL: in quotes, or as in `Sheet1$(a)`.
    _undefined_variable: re.Match[str] | None = None

    def _apply_commands(self) -> None:
        text = self._text
        commands = {match.start("command"): match for match in _COMMAND.finditer(text)}
        if not (commands or self._is_included or "$(" in text):
            return
        tokens, is_statement_start = SYNTAX.iterate_tokens(text), True
        while token := next(tokens, None):
            command = commands.get(token.start)
            if command and (is_statement_start or _UNAMBIGUOUS_COMMAND.match(command["command"])):
                self._apply_command(command)
                tokens, is_statement_start = SYNTAX.iterate_tokens(text, command.end()), True
            else:
                self._record_if_unclosed(token)
                self._substitute_variables(token)
                is_statement_start = token.text.upper() in (";", "GO")
        if self._undefined_variable and (self._has_commands or self._is_included):
            raise self._build_undefined_error(
                self._undefined_variable.start(), self._undefined_variable[1]
            )

    def _substitute_variables(self, token: Token) -> None:
        """Replace each variable that starts in `token`."""
        if "$" not in token.text:
            return
        if token.kind == "quoted":
            matches = list(_VARIABLE.finditer(self._text, token.start, token.end))
        else:
            matches = list(filter(None, [_VARIABLE.match(self._text, token.end - 1)]))
        for match in matches:
            if (value := self._get_constant(match[1].upper(), match.start())) is not None:
                self._replace_text(match.start(), match.end(), value)
            elif token.text not in ("$", f"[{match[0]}]"):
                self._undefined_variable = self._undefined_variable or match
            else:
                raise self._build_undefined_error(match.start(), match[1])

    def _apply_command(self, command: re.Match[str]) -> None:
        self._has_commands = True
        start, arguments = command.start("command"), command["arguments"]
        match name := "!!" if command["shell"] else f":{command['name'].lower()}":
            case ":r":
                self._apply_include(start, command.end(), arguments)
                return
            case ":setvar":
                self._apply_assignment(start, arguments)
            case ":on":
                if not _ON_ERROR_EXIT.fullmatch(arguments):
                    cause = "A process always stops at an error, as with ':on error exit'."
                    raise self._build_error(start, f"{cause} Use TRY and CATCH to continue.")
            case ":list" | ":listvar":
                pass
            case _:
                hint = _HINTS_BY_COMMAND.get(name, _USE_COMMAND)
                cause = f"The sqlcmd command {name} is not supported. {hint}"
                raise self._build_error(start, cause)
        self._replace_text(start, command.end(), "")

    def _apply_include(self, start: int, end: int, arguments: str) -> None:
        if not (match := _FILE_NAME.fullmatch(arguments)):
            cause = ":r needs the name of one file. Put a name with spaces in double quotes."
            raise self._build_error(start, cause)
        name = self._evaluate_argument(match[1].replace('"', "").rstrip(";"), start)
        # sqlcmd starts from its working directory, and Visual Studio from the including file.
        self._include_file(start, end, name, [self._open_paths[0].parent, self._path.parent])

    def _apply_assignment(self, offset: int, arguments: str) -> None:
        if not (match := _ASSIGNMENT.fullmatch(arguments)):
            cause = "Write :setvar NAME VALUE. Put a value with spaces in double quotes."
            raise self._build_error(offset, cause)
        value = match["bare"] or (match["quoted"] and match["quoted"].replace('""', '"'))
        self._set_constant(match["name"].upper(), value and self._evaluate_argument(value, offset))

    def _evaluate_argument(self, argument: str, offset: int) -> str:
        def get_value(match: re.Match[str]) -> str:
            if (value := self._get_constant(match[1].upper(), offset)) is None:
                raise self._build_undefined_error(offset, match[1])
            return value

        return _VARIABLE.sub(get_value, argument)

    def _build_undefined_error(self, offset: int, name: str) -> InvalidConfigurationError:
        return self._build_error(
            offset,
            f"No :setvar gives a value to $({name}). Add one, or write :{name} outside quotes to "
            "bind a parameter as a value.",
        )
