"""Lists the procedure calls in a job's script, with their constant arguments."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.databases.script import Token
from orchestrator.importer.implicit_calls import has_implicit_call
from orchestrator.model.names import split_name

_END = Token("symbol", ";", -1)
_CALL_KEYWORDS = ("EXEC", "EXECUTE")
_OUTPUT_KEYWORDS = ("OUT", "OUTPUT")
_OPERATORS = frozenset("+-*/%&|^(.")
_MAX_NUMBER_LENGTH = 18


class RuntimeValue(NamedTuple):
    """The value of a variable that is not assigned exactly one constant."""

    variable: str


#: None is NULL or DEFAULT.
type ArgumentValue = str | int | RuntimeValue | None


class Argument(NamedTuple):
    #: In lower case, without `@`. None for a positional argument.
    name: str | None
    value: ArgumentValue
    #: The offset of the value in the script.
    offset: int


class ProcedureCall(NamedTuple):
    #: The last part of the procedure's name, in lower case. Empty for dynamic SQL.
    procedure: str
    arguments: Sequence[Argument]
    offset: int
    #: The offset of the token at which the argument list is malformed, if it is.
    error_offset: int | None = None


class CallScanner:
    """Scans the tokens of one batch, which is the scope of a variable."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        if has_implicit_call(tokens):
            tokens = [Token("word", "EXEC", tokens[0].start), *tokens]
        self._tokens = tokens
        self._constants: dict[str, ArgumentValue] = {}
        self._assignment_counts: Counter[str] = Counter()

    def scan_calls(self) -> Iterator[ProcedureCall]:
        index, declared_variable = 0, None
        while index < len(self._tokens):
            word = self._get_word(index)
            if word in _CALL_KEYWORDS:
                call, index = self._parse_call(index)
                declared_variable = None
                yield call
                continue
            previous_word = self._get_word(index - 1)
            if word.startswith("@") and previous_word in ("DECLARE", "SET", "SELECT", ",", "INTO"):
                declared_variable = word
                if self._get_word(index + 1) in _OPERATORS or previous_word == "INTO":
                    self._assign_variable(word, RuntimeValue(self._tokens[index].text))
            elif word == "=" and declared_variable:
                value, end = self._parse_value(index + 1)
                is_constant = end > index + 1 and self._get_word(end) not in _OPERATORS
                self._assign_variable(
                    declared_variable, value if is_constant else RuntimeValue(declared_variable)
                )
                declared_variable = None
            elif word in ("IF", "WHILE", "WHERE", ";"):
                declared_variable = None
            index += 1

    def _assign_variable(self, variable: str, value: ArgumentValue) -> None:
        # A second assignment may be in a branch.
        self._assignment_counts[variable] += 1
        if self._assignment_counts[variable] == 1 and not isinstance(value, RuntimeValue):
            self._constants[variable] = value
        else:
            self._constants.pop(variable, None)

    def _get_token(self, index: int) -> Token:
        return self._tokens[index] if 0 <= index < len(self._tokens) else _END

    def _get_word(self, index: int) -> str:
        token = self._get_token(index)
        return token.text[0] if token.kind == "quoted" else token.text.upper()

    def _parse_call(self, index: int) -> tuple[ProcedureCall, int]:
        """Return the call whose EXEC is at `index`, and the index of the token after it."""
        offset = self._tokens[index].start
        index += 3 if self._get_word(index + 2) == "=" else 1
        while "." in (self._get_word(index), self._get_word(index + 1)):
            index += 1
        if self._get_token(index).kind == "symbol":
            return ProcedureCall("", (), offset), index
        procedure = split_name(self._tokens[index].text)[-1].lower()
        arguments: list[Argument] = []
        index += 1
        while True:
            name = None
            if self._get_word(index).startswith("@") and self._get_word(index + 1) == "=":
                name, index = self._get_word(index)[1:].lower(), index + 2
            value, end = self._parse_value(index, allows_identifier=name is not None)
            if end == index:
                is_malformed = bool(arguments or name)
                break
            arguments.append(Argument(name, value, self._tokens[index].start))
            if self._get_word(end) in _OUTPUT_KEYWORDS:
                self._assign_variable(self._get_word(index), RuntimeValue(self._get_word(index)))
                end += 1
            if self._get_word(index := end) != ",":
                # Only a missing comma or an expression puts one of these after an argument.
                is_malformed = self._get_word(index)[0] in {"@", "'", *_OPERATORS} - {"("}
                break
            index += 1
        error_offset = self._tokens[min(index, len(self._tokens) - 1)].start
        return ProcedureCall(
            procedure, arguments, offset, error_offset if is_malformed else None
        ), index

    def _parse_value(
        self, index: int, *, allows_identifier: bool = False
    ) -> tuple[ArgumentValue, int]:
        """Return the value at `index` and the index after it, which is `index` if there is none."""
        word = self._get_word(index)
        if word == "N" and self._get_word(index + 1) == "'":
            word, index = "'", index + 1
        token = self._get_token(index)
        if word == "'" and token.kind == "quoted":
            return token.text[1:-1].replace("''", "'"), index + 1
        if word in ("NULL", "DEFAULT"):
            return None, index + 1
        if word.startswith("@"):
            return self._constants.get(word, RuntimeValue(token.text)), index + 1
        digits = self._get_word(index + 1) if word == "-" else word
        if digits.isdecimal() and len(digits) <= _MAX_NUMBER_LENGTH:
            return (-int(digits), index + 2) if word == "-" else (int(digits), index + 1)
        if allows_identifier and token.kind != "symbol":
            return split_name(token.text)[0], index + 1
        return None, index
