"""Binds the `:name` placeholders of a T-SQL script, independently of the session's language.

Parameter values are text. SQL Server converts `2027-01-07` to `datetime` by the session's date
format, which gives 1 July under most languages other than English. Under such a format, the value
is bound with a date type. A number is bound with a numeric type if, as text, it would be rounded or
compared with other text.
"""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from orchestrator.databases.odbc import OdbcSession
from orchestrator.databases.placeholders import (
    ORDERING_OPERATORS,
    PlaceholderUse,
    find_placeholder_uses,
    infer_value_type,
)
from orchestrator.databases.results import NUMBER_TYPES
from orchestrator.databases.script import Statement
from orchestrator.databases.sqlserver.context_values import ContextValues, can_store_in_context
from orchestrator.databases.sqlserver.syntax import SYNTAX, is_implicit_call
from orchestrator.model.parameters import is_batch_start

_MAY_SEND_MESSAGES = frozenset({"EXEC", "EXECUTE", "PRINT", "RAISERROR"})
_ISO_DATE = re.compile(
    r"\d{4}-\d\d-\d\d(?:(?P<separator>[ T])\d\d:\d\d(?::\d\d(?:\.(?P<decimals>\d{1,7}))?)?)?"
)
_DATE_FORMAT_PROBE = "SELECT CONVERT(CHAR(8), CAST('2000-01-02' AS DATETIME), 112)"
#: The values of SET DATEFORMAT and SET LANGUAGE under which the month comes before the day.
_ISO_SETTINGS = frozenset({"YMD", "MDY", "US_ENGLISH", "ENGLISH"})
_DATE_OPERATORS = frozenset({"=", "<", ">", "!", "AND", "AT", "BETWEEN", "IN", "CASE"})
_TEXT_OPERATORS = frozenset({"+", "COLLATE", "LIKE"})
_TEXT_FUNCTIONS = frozenset({
    "CHARINDEX", "CONCAT", "CONCAT_WS", "EXEC", "EXECUTE", "FORMATMESSAGE", "HASHBYTES",
    "LEFT", "LEN", "LOWER", "LTRIM", "PARSE", "PATINDEX", "QUOTENAME", "RAISERROR", "REPLACE",
    "RIGHT", "RTRIM", "STRING_SPLIT", "STUFF", "SUBSTRING", "TRANSLATE", "TRIM", "TRY_PARSE",
    "UPPER",
})  # fmt: skip


class BoundBatch(NamedTuple):
    #: Precedes `text`, on the same line.
    declarations: str
    text: str
    values: list[object]


class _BoundArgument(NamedTuple):
    text: str
    #: None if the argument is bound as text.
    declared_type: str | None = None

    @property
    def sql_type(self) -> str:
        return (
            self.declared_type or f"NVARCHAR({4000 if can_store_in_context(self.text) else 'MAX'})"
        )


class _DateUsage(NamedTuple):
    needs_text: bool
    #: The placeholder is formatted as a date, which has no effect on text.
    needs_date: bool
    #: The innermost function around the placeholder, unless the placeholder is compared.
    function: str


_PLAIN_USAGE = _DateUsage(needs_text=False, needs_date=False, function="")


def bind_parameters(
    session: OdbcSession,
    statement: Statement,
    parameters: Mapping[str, str],
    *,
    avoids_markers: bool = False,
) -> BoundBatch:
    """Return the batch for `statement`, with its values bound.

    A typed value becomes a variable, since clauses such as AS OF accept no expression. With
    `avoids_markers`, every value does, unless it is too long for the session context.
    """
    arguments = _build_arguments(session, statement, parameters)
    for index, use in enumerate(find_placeholder_uses(statement, SYNTAX, parameters)):
        if number_type := _get_number_type(use, parameters):
            arguments[index] = _BoundArgument(use.value, number_type)
    needs_variables = avoids_markers or not _MAY_SEND_MESSAGES.isdisjoint(statement.words)
    if not any(needs_variables or argument.declared_type for argument in arguments):
        text, _ = statement.convert_placeholders_to_markers(parameters, lambda _: "?")
        return BoundBatch("", text, [argument.text for argument in arguments])
    context = ContextValues()
    variables = [
        f"@sprockit_{number} {argument.sql_type} = {context.bind_value(argument.text)}"
        for number, argument in enumerate(arguments, 1)
    ]
    context.send_values(session)
    text, _ = statement.convert_placeholders_to_markers(parameters, "@sprockit_{}".format)
    # Only the first statement of a batch may omit EXEC.
    keyword = "EXEC " if is_implicit_call(statement) else ""
    return BoundBatch(f"DECLARE {', '.join(variables)}; {keyword}", text, context.long_values)


def _get_number_type(use: PlaceholderUse, parameters: Mapping[str, str]) -> str | None:
    """Return the numeric SQL type that `use` needs, or None if the value can be bound as text.

    The server converts text to the other operand's type: with a decimal(9, 2) operand, 0.175 would
    become 0.18.
    """
    value_type = infer_value_type(use.value)
    integer_part, _, fraction = use.value.removeprefix("-").partition(".")
    if value_type not in NUMBER_TYPES or "e" in use.value or len(integer_part + fraction) > 38:
        return None
    adjacent_words, is_ordered = (
        {use.previous_word, use.next_word},
        use.comparison in ORDERING_OPERATORS,
    )
    if not _TEXT_OPERATORS.isdisjoint(adjacent_words):
        return None
    if is_ordered and use.operand.kind == "placeholder":
        is_number = infer_value_type(parameters.get(use.operand.text[1:], "")) in NUMBER_TYPES
    else:
        is_compared = is_ordered and not use.is_quoted
        is_number = bool(fraction) and (is_compared or use.is_arithmetic_operand)
    if not is_number:
        return None
    is_bigint = not fraction and len(integer_part) < 19
    return "BIGINT" if is_bigint else f"DECIMAL({len(integer_part + fraction)}, {len(fraction)})"


def _build_arguments(
    session: OdbcSession, statement: Statement, parameters: Mapping[str, str]
) -> list[_BoundArgument]:
    texts_by_offset = {
        token.start: parameters[token.text[1:]]
        for token in statement.placeholders
        if token.text[1:] in parameters
    }
    texts = texts_by_offset.values()
    dates = [text for text in texts if _match_date(text)]
    if not (dates or any(is_batch_start(text, parameters) for text in texts)):
        return list(map(_BoundArgument, texts))
    is_misread = any(map(_is_ambiguous_date, dates)) and not _has_iso_date_format(
        session, statement
    )
    usages = _find_date_usages(statement)
    arguments = []
    for offset, text in texts_by_offset.items():
        usage = usages[offset]
        if usage.needs_text:
            arguments.append(_BoundArgument(text))
        elif is_batch_start(text, parameters) and usage.function != "ISDATE":
            # As text, the batch start's offset and six decimals do not convert to `datetime`.
            arguments.append(_BoundArgument(text, "DATETIMEOFFSET(6)"))
        elif usage.needs_date and _match_date(text):
            arguments.append(_build_typed_argument(text))
        elif is_misread and _is_ambiguous_date(text):
            arguments.append(_build_unambiguous_argument(text, usage))
        else:
            arguments.append(_BoundArgument(text))
    return arguments


def _build_typed_argument(text: str) -> _BoundArgument:
    match = _match_date(text)
    assert match
    if not match["separator"]:
        return _BoundArgument(text, "DATE")
    decimals = match["decimals"] or ""
    seconds = datetime.fromisoformat(text).isoformat(timespec="seconds")
    return _BoundArgument(f"{seconds}.{decimals}".removesuffix("."), f"DATETIME2({len(decimals)})")


def _build_unambiguous_argument(text: str, usage: _DateUsage) -> _BoundArgument:
    if "." in text or usage.function in ("DATEADD", "ISDATE"):
        # Only text compares equal to both a datetime, whose resolution is 1/300 s, and a
        # datetime2. DATEADD converts text to a datetime, and cannot add hours to a date.
        # ISDATE rejects a date.
        return _BoundArgument(datetime.fromisoformat(text).isoformat(timespec="milliseconds"))
    return _build_typed_argument(text)


def _match_date(text: str) -> re.Match[str] | None:
    if match := _ISO_DATE.fullmatch(text):
        try:
            datetime.fromisoformat(text)
        except ValueError:
            return None
    return match


def _is_ambiguous_date(text: str) -> bool:
    """Return whether the session's date format affects how `text` converts to `datetime`.

    No date format affects a timestamp with the `T` separator, and `datetime` rejects more than
    three fractional digits.
    """
    match = _match_date(text)
    return match is not None and match["separator"] != "T" and len(match["decimals"] or "") <= 3


def _has_iso_date_format(session: OdbcSession, statement: Statement) -> bool:
    """Return whether the month precedes the day in the date format that `statement` runs under."""
    texts = [token.text.upper() for token in SYNTAX.iterate_tokens(statement.text)]
    settings_by_index = {
        index: texts[index + 2].strip("'[]")
        for index in range(len(texts) - 2)
        if texts[index] == "SET" and texts[index + 1] in ("DATEFORMAT", "LANGUAGE")
    }
    # In `UPDATE t SET Language = ...`, the word is a column.
    if not {*settings_by_index.values()} <= {*_ISO_SETTINGS, "="}:
        return False
    return 0 in settings_by_index or session.fetch_row(_DATE_FORMAT_PROBE)[0] == "20000102"


def _find_date_usages(statement: Statement) -> dict[int, _DateUsage]:
    """Return the `_DateUsage` of each placeholder in `statement`, keyed by its offset."""
    tokens = list(SYNTAX.iterate_tokens(statement.text))
    texts = ["", *(token.text.upper() for token in tokens), ""]
    usages, enclosing_usages = {}, [_PLAIN_USAGE]
    for token, previous_word, next_word in zip(tokens, texts[:-2], texts[2:], strict=True):
        if token.text == "(":
            converts_to_text = previous_word.endswith("CONVERT") and next_word.endswith("CHAR")
            needs_text = converts_to_text or previous_word in _TEXT_FUNCTIONS
            enclosing_usages.append(
                _DateUsage(needs_text, converts_to_text or previous_word == "FORMAT", previous_word)
            )
        elif token.text == ")" and len(enclosing_usages) > 1:
            enclosing_usages.pop()
        elif token.kind == "placeholder":
            adjacent_words = {previous_word, next_word}
            is_argument = previous_word in ("(", ",") and next_word in (",", ")")
            is_date_operand = previous_word == "WHEN" or not _DATE_OPERATORS.isdisjoint(
                adjacent_words
            )
            usage = enclosing_usages[-1]
            if is_date_operand or (usage.needs_date and not is_argument):
                usage = _PLAIN_USAGE
            # The placeholder is formatted only if a style or a pattern follows it.
            needs_date = usage.needs_date and next_word == ","
            is_text_operand = not _TEXT_OPERATORS.isdisjoint(adjacent_words)
            needs_text = is_text_operand or (usage.needs_text and not needs_date)
            usages[token.start] = _DateUsage(needs_text, needs_date, usage.function)
    return usages
