"""Removes values from statements and error messages, since they can be rows of users' data."""

import re

from orchestrator.databases.script import SqlTokenizer

_PLACEHOLDER = "?"
#: The opening quote of an unterminated string.
_UNTERMINATED_STRING = re.compile(r"""[Ee]?'|"|\$(?:[^\W\d]\w*)?\$""")
_QUOTE = r"""\\?['"]"""
#: Group 1 of each pattern is kept. A value can contain quotes, so each match is greedy.
_ERROR_VALUE_PATTERNS = (
    # SQL Server 1505, 2601, 2627, 2628 and 2629.
    r"(duplicate key value is |truncated value: ).*",
    # PostgreSQL, as psql and other clients print it.
    r"(\bDETAIL: +|failing row contains |\bkey \(.*?\)=|\bCOPY \S+, line \d+[^:]*: ).*",
    # SQL Server 244, 245, 248 and 9819, PostgreSQL's ranges and formats, and MySQL.
    rf"(\b(?:value:?|duplicate entry|character string|time zone) ){_QUOTE}"
    rf"(?:.*{_QUOTE}(?= (?:(?:in)?to data type|overflowed|is out of range|for (?:key|column)) )"
    r"|.*)",
    r"(\bvalue =? ?)-?\d[\d.e+-]*(?<!\.)",
    # PostgreSQL's input functions, and Python's conversions.
    rf"(\b(?:invalid|malformed|out of range|could not convert)\b[^:]{{0,200}}: )b?{_QUOTE}.*",
    r"(unterminated quoted string at or near |\[parameters: |row with column values ).*",
    r'()"[^:]*"(?= is (?:out of range|not a valid) )',
    # This program's messages.
    rf"(, and would round |' cannot take )(?:{_QUOTE}.*|\S+(?<!\.))",
)


def remove_literals(statement: str, syntax: SqlTokenizer) -> str:
    """Return `statement` without comments, and with each string and number replaced by `?`.

    `statement` may have been truncated at any offset.
    """
    parts, offset = [], 0
    for token in syntax.iterate_tokens(statement):
        gap = statement[offset : token.start]
        parts.append(" " if gap.strip() else gap)
        offset = token.end
        if token.kind != "quoted" and _UNTERMINATED_STRING.match(statement, token.start):
            parts.append(_PLACEHOLDER)
            break
        is_string = token.kind == "quoted" and token.text[0] not in '"['
        parts.append(_PLACEHOLDER if is_string or token.text[0].isdigit() else token.text)
    return "".join(parts)


def remove_error_values(message: str) -> str:
    """Return the one-line error `message` with each data value replaced by `?`.

    Object names are kept.
    """
    for pattern in _ERROR_VALUE_PATTERNS:
        message = re.sub(pattern, rf"\1{_PLACEHOLDER}", message, flags=re.IGNORECASE)
    return message
