"""Finds how a statement uses each `:name`, and infers a value's type from its text."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from orchestrator.databases.results import DATE_TYPES, ValueType
from orchestrator.databases.script import SqlTokenizer, Statement, Token
from orchestrator.model.parameters import Parameters

ORDERING_OPERATORS = frozenset({"<", ">", "<=", ">=", "BETWEEN"})
ARITHMETIC_OPERATORS = frozenset("+-*/%")
_COMPARISON_OPERATORS = ORDERING_OPERATORS | {"=", "==", "<>", "!=", "IS"}
_OPERATOR_CHARACTERS = frozenset("<>=!|-+*/%&~:")
_DATE, _TIME = r"\d{4}-\d\d-\d\d", r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"
# A leading zero or plus sign marks a code, such as a postal code or a telephone number.
_TYPE_PATTERNS = {
    ValueType.BOOLEAN: "true|false",
    ValueType.INTEGER: r"0|-?[1-9]\d*",
    ValueType.DECIMAL: r"-?(0|[1-9]\d*)(\.\d+)?(e[+-]\d+)?",
    ValueType.DATE: _DATE,
    ValueType.TIMESTAMP: _DATE + _TIME,
    ValueType.ZONED: _DATE + _TIME + r" ?(Z|[+-]\d\d(:?\d\d)?)",
}
_NO_TOKEN = Token("symbol", "", -1)


class PlaceholderUse(NamedTuple):
    """One occurrence of a placeholder, with its value and its syntactic context."""

    token: Token
    value: str
    #: The settings declare the parameter as a string.
    is_quoted: bool
    #: The adjacent tokens, in upper case.
    previous_word: str
    next_word: str
    #: The word before the innermost enclosing parentheses, and the placeholder's index in their
    #: list.
    function: str
    argument_index: int
    #: The comparison operator, or "" if the placeholder is not compared.
    comparison: str
    #: The other operand of the comparison or IN list: a literal, a placeholder, or the name of a
    #: column or function.
    operand: Token

    @property
    def is_argument(self) -> bool:
        return self.previous_word in ("(", ",") and self.next_word in (",", ")")

    @property
    def is_arithmetic_operand(self) -> bool:
        return not ARITHMETIC_OPERATORS.isdisjoint((self.previous_word, self.next_word))


def infer_value_type(text: str) -> ValueType:
    """Return the type of which `text` is a valid literal, or TEXT if no other type matches."""
    matches = (t for t, pattern in _TYPE_PATTERNS.items() if re.fullmatch(pattern, text, re.ASCII))
    value_type = next(matches, ValueType.TEXT)
    if value_type in DATE_TYPES:
        try:
            datetime.fromisoformat(text[:10])
        except ValueError:
            return ValueType.TEXT
    return value_type


def find_placeholder_uses(
    statement: Statement, syntax: SqlTokenizer, parameters: Mapping[str, str]
) -> list[PlaceholderUse]:
    """Return the use of each placeholder that has a value in `parameters`, in order."""
    if not any(token.text[1:] in parameters for token in statement.placeholders):
        return []
    padding = [_NO_TOKEN] * 3
    tokens = [*padding, *_join_operators(syntax.iterate_tokens(statement.text)), *padding]
    words = [token.text.upper() for token in tokens]
    uses = []
    #: For each open parenthesis: the index of the token before it, and the comma count since.
    parentheses = [(0, 0)]
    #: Maps the index of a closing parenthesis to the index of the token before its opening one.
    callers: dict[int, int] = {}
    #: Maps the index of BETWEEN, or of its AND, to the index of the tested expression's last token.
    subjects: dict[int, int] = {}
    open_ranges: dict[int, int] = {}
    #: For each open CASE, the token that ends the expression before its first WHEN.
    case_operands: list[Token] = []

    def get_operand_before(index: int) -> Token:
        index -= words[index] == "NOT"
        return tokens[callers.get(index, index)]

    def get_operand_after(index: int) -> Token:
        while words[index] in ("NOT", "(", "-") or words[index + 1] == ".":
            index += 2 if words[index + 1] == "." else 1
        return tokens[index]

    def find_comparison(index: int) -> tuple[str, Token]:
        previous_word, next_word = words[index - 1], words[index + 1]
        if index - 1 in subjects:
            return "BETWEEN", get_operand_before(subjects[index - 1])
        if previous_word in _COMPARISON_OPERATORS:
            return previous_word, get_operand_before(index - 2)
        if (words[index - 2], previous_word) == ("IS", "NOT"):
            return "IS", get_operand_before(index - 3)
        index += next_word == "NOT"
        if (operator := words[index + 1]) in _COMPARISON_OPERATORS or operator == "IN":
            return operator, get_operand_after(index + 2)
        if (previous_word, next_word) == ("CASE", "WHEN"):
            return "=", get_operand_after(index + 2)
        if (previous_word, next_word) == ("WHEN", "THEN"):
            return "=", case_operands[-1] if case_operands else _NO_TOKEN
        caller = parentheses[-1][0]
        return "", get_operand_before(caller - 1) if words[caller] == "IN" else _NO_TOKEN

    for index, (token, word) in enumerate(zip(tokens, words, strict=True)):
        caller, comma_count = parentheses[-1]
        if word == "(":
            is_subquery = words[index + 1] in ("SELECT", "WITH", "VALUES")
            parentheses.append((0 if is_subquery else index - 1, 0))
        elif word == ")" and len(parentheses) > 1:
            callers[index] = parentheses.pop()[0]
        elif word == ",":
            parentheses[-1] = caller, comma_count + 1
        elif word == "CASE":
            case_operands.append(_NO_TOKEN)
        elif word == "WHEN" and case_operands[-1:] == [_NO_TOKEN]:
            case_operands[-1] = get_operand_before(index - 1)
        elif word == "END" and case_operands:
            case_operands.pop()
        elif word == "BETWEEN":
            subjects[index] = open_ranges[len(parentheses)] = index - 1
        elif word == "AND" and len(parentheses) in open_ranges:
            subjects[index] = open_ranges.pop(len(parentheses))
        elif token.kind == "placeholder" and token.text[1:] in parameters:
            name = token.text[1:]
            is_quoted = isinstance(parameters, Parameters) and parameters.is_quoted(name)
            comparison, operand = find_comparison(index)
            use = PlaceholderUse(
                token,
                parameters[name],
                is_quoted,
                previous_word=words[index - 1],
                next_word=words[index + 1],
                function=words[caller],
                argument_index=comma_count,
                comparison=comparison,
                operand=operand,
            )
            uses.append(use)
    return uses


def _join_operators(tokens: Iterable[Token]) -> Iterator[Token]:
    """Yield `tokens`, with each operator such as `<=` or `->>` merged into one token.

    A `+` or `-` is never merged into the preceding token, since it may be a sign.
    """
    pending = _NO_TOKEN
    for token in tokens:
        is_adjacent = pending.end == token.start and pending.text[-1:] in _OPERATOR_CHARACTERS
        if is_adjacent and token.text in _OPERATOR_CHARACTERS and token.text not in "+-":
            pending = pending._replace(text=pending.text + token.text)
        else:
            yield pending
            pending = token
    yield pending
