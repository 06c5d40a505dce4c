"""Reduces SQL to a form that does not change with its comments and whitespace."""

import re
from collections.abc import Iterator

from orchestrator.databases.script import SqlTokenizer

_DOLLAR_TAG_PATTERN = re.compile(r"\$\w*\$")
#: Indentation is significant in some languages, and their comments are not those of SQL.
_OTHER_LANGUAGE_PATTERN = re.compile(r"\bLANGUAGE\s+'?(?!sql\b|plpgsql\b)\w", re.IGNORECASE)
_WORDS_BEFORE_BODY = ("AS", "DO", "PLPGSQL")


def normalize_sql(text: str, tokenizer: SqlTokenizer) -> str:
    """Return the tokens of `text` and of any routine body in it, separated by single spaces."""
    return " ".join(_iterate_tokens(text, tokenizer))


def _iterate_tokens(text: str, tokenizer: SqlTokenizer) -> Iterator[str]:
    has_sql_bodies = "$" in text and not _OTHER_LANGUAGE_PATTERN.search(text)
    previous_text = ""
    for kind, token_text, _ in tokenizer.iterate_tokens(text):
        may_be_body = has_sql_bodies and previous_text.upper() in _WORDS_BEFORE_BODY
        if may_be_body and kind == "quoted" and (tag := _DOLLAR_TAG_PATTERN.match(token_text)):
            yield f"$$ {normalize_sql(token_text[tag.end() : -tag.end()], tokenizer)} $$"
        else:
            yield token_text
        previous_text = token_text
