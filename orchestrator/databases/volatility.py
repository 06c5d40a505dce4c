"""Finds the SQL whose result can change although its tables and parameters do not.

The patterns apply to normalized SQL, including its string literals, which may hold dynamic SQL.
A false match only makes a process run.
"""

import re
from functools import cached_property

CLOCK = "reads the clock"
RANDOM = "uses random or generated values"
SERVER_STATE = "reads the state of the server"
OUTSIDE = "reaches outside its tables"
ISOLATION = "chooses its own isolation"
PARTIAL_TRUNCATE = "truncates only some partitions"

_COMMON_PATTERNS = {
    CLOCK: r"CURRENT_(?:DATE|TIME|TIMESTAMP)\b",
    RANDOM: r"TABLESAMPLE\b",
    SERVER_STATE: r"INFORMATION_SCHEMA\b",
    OUTSIDE: r"(?:DROP|ALTER)\s+(?:SCHEMA|EXTENSION|DOMAIN|TYPE|DATABASE|ROLE|USER)\b",
}


class VolatilityRules:
    """The volatile constructs of one dialect."""

    def __init__(self, patterns_by_effect: dict[str, str], identity_keep_pattern: str) -> None:
        """Each pattern is verbose and case-insensitive, and matches from the start of a word.

        `identity_keep_pattern` matches a TRUNCATE after which identity columns do not start again.
        """
        self._patterns = [*patterns_by_effect.items(), *_COMMON_PATTERNS.items()]
        self._identity_keep_pattern = identity_keep_pattern

    def describe_volatility(self, sql: str) -> str | None:
        """Return a predicate for the first volatile construct in the normalized `sql`, or None."""
        if not (match := self._expression.search(sql)):
            return None
        effect, _ = self._patterns[int(str(match.lastgroup)[1:])]
        return f"{effect} ({match[0].rstrip(' (.')})"

    def keeps_identity(self, sql: str) -> bool:
        return bool(re.search(self._identity_keep_pattern, sql, re.IGNORECASE))

    @cached_property
    def _expression(self) -> re.Pattern[str]:
        groups = (f"(?P<p{index}>{pattern})" for index, (_, pattern) in enumerate(self._patterns))
        return re.compile(rf"(?<![\w@#$])(?:{'|'.join(groups)})", re.IGNORECASE | re.VERBOSE)
