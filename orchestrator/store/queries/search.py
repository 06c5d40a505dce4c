"""The search condition that every list in the store shares."""

import re
from typing import Any

from sqlalchemy import ColumnElement, func, or_, true

from orchestrator.model.names import QUOTE_CHARACTERS, normalize_search_text, remove_quotes


def build_search_condition(search: str, *columns: ColumnElement[Any]) -> ColumnElement[bool]:
    """Return the condition that one of `columns` contains `search`, ignoring case and quotes."""
    if not (search_text := normalize_search_text(search)):
        return true()
    # SQLite's lower() changes only ASCII letters, and no database's lower() folds "ß" to "ss".
    typed_text = re.sub("[A-Z]", lambda match: match[0].lower(), remove_quotes(search.strip()))
    conditions: list[ColumnElement[bool]] = []
    for column in columns:
        text: ColumnElement[Any] = func.lower(column)
        for character in QUOTE_CHARACTERS:
            text = func.replace(text, character, "")
        # Not LIKE, in which T-SQL also takes "[" for a wildcard, and SQLAlchemy does not escape it.
        conditions += (func.replace(text, s, "") != text for s in sorted({search_text, typed_text}))
    return or_(*conditions)
