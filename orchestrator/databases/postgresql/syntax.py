"""Tokenizes PostgreSQL scripts, and splits them into statements."""

from orchestrator.databases import script
from orchestrator.databases.script import Statement, Token

#: A string on the next line continues the literal, and has the same escapes.
_ESCAPE_STRING = r"[Ee]'(?:[^'\\]|\\.|''|'[ \t\r]*+\n\s*+')*'"
SYNTAX = script.SqlTokenizer(
    _ESCAPE_STRING, script.STRING, script.DOUBLE_QUOTED, script.DOLLAR_QUOTED, nested_comments=True
)


def split_script(text: str) -> list[Statement]:
    return script.build_statements(
        text, script.split_at_semicolons(text, SYNTAX, _is_complete_statement)
    )


def _is_complete_statement(_: str, tokens: list[Token]) -> bool:
    """Return whether `tokens` form a complete statement.

    Only a CREATE statement can be incomplete, if it ends inside parentheses or a BEGIN
    ATOMIC body.
    """
    if tokens[0].text.upper() != "CREATE":
        return True
    depth, is_in_body, previous_word = 0, False, ""
    for token in tokens:
        word = token.text.upper()
        if word == "ATOMIC" and previous_word == "BEGIN":
            depth, is_in_body = depth + 1, True
        elif word == "(" or (is_in_body and word == "CASE"):
            depth += 1
        elif word == ")" or (is_in_body and word == "END"):
            depth -= 1
        previous_word = word
    return depth <= 0
