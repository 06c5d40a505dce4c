"""Extracts the queries of a statement, which compile even if their target is missing."""

from collections.abc import Iterator, Sequence

from orchestrator.databases.script import SqlTokenizer, Statement, Token

_MODULE_TYPES = frozenset({"PROC", "PROCEDURE", "FUNCTION", "TRIGGER", "RULE"})


def extract_queries(statement: Statement, syntax: SqlTokenizer) -> Iterator[str]:
    """Yield the query of each SELECT, INSERT and CREATE ... AS in the batch `statement`.

    Only a semicolon separates statements, so the result is not always valid SQL.
    """
    if not _MODULE_TYPES.isdisjoint(statement.words[:5]):
        # The body can use names that exist only when it runs.
        return
    tokens: list[Token] = []
    depth = 0
    for token in (
        *syntax.iterate_tokens(statement.text),
        Token("symbol", ";", len(statement.text)),
    ):
        depth -= token.text == ")"
        if depth == 0 and token.text == ";":
            if span := _find_query_span(tokens, token.start):
                yield statement.text[slice(*span)]
            tokens = []
        elif depth == 0:
            tokens.append(token)
        depth += token.text == "("


def _find_query_span(tokens: Sequence[Token], end: int) -> tuple[int, int] | None:
    """Return the offsets of the query in a statement that has the top-level `tokens`."""
    words = ["", *(token.text.upper() for token in tokens), ""]
    if words[1] not in ("SELECT", "INSERT", "CREATE"):
        return None
    start = None
    for token, previous_word, word, next_word in zip(tokens, words, words[1:], words[2:]):  # noqa: B905
        if start is None:
            is_query = word == "SELECT" or (word == "WITH" and next_word != "(")
            if (previous_word == "AS") if words[1] == "CREATE" else is_query:
                start = token.start
        elif word == "RETURNING" or (word, next_word) == ("ON", "CONFLICT"):
            return start, token.start
    return None if start is None else (start, end)
