"""Rewrites the T-SQL tokens that follow lexical rules which other dialects do not have."""

import re
from collections.abc import Iterable, Iterator

from orchestrator.databases.script import Token
from orchestrator.inference.parsing.nodes import split_words

PARTITION_FUNCTION_PREFIX = "$PARTITION"
#: The reserved words that can occur in a query, or directly before an object name.
RESERVED_WORDS = split_words(
    """ALL AND ANY AS ASC BETWEEN BY CASE COLLATE CROSS CURRENT DEFAULT DELETE DESC DISTINCT ELSE
    END ESCAPE EXCEPT EXEC EXECUTE EXISTS FETCH FOR FROM FULL FUNCTION GROUP HAVING IDENTITY_INSERT
    IF IN INDEX INNER INSERT INTERSECT INTO IS JOIN LEFT LIKE MERGE NOT NULL OF ON OPTION OR ORDER
    OUTER OVER PERCENT PRINT PROC PROCEDURE REFERENCES RETURN RIGHT SELECT SET SOME STATISTICS TABLE
    THEN TO TOP TRIGGER UNION UPDATE VALUES VIEW WHEN WHERE WHILE WITH"""
)
#: Unreserved keywords that precede an object name. Directly before a dot, they are names.
_UNRESERVED_NAME_PREFIXES = split_words("APPLY OBJECT SEQUENCE SYNONYM TRANSFER USING")
#: These start no query in an audit specification, as in `ADD (SELECT ON orders BY public)`.
_AUDIT_ACTIONS = split_words("SELECT INSERT UPDATE DELETE")
_NUMBER_BEFORE_WORD = re.compile(
    r"(0x[\da-f]*+|(?!0x)\d++(?:e\d++)?+)(?!e$)([a-z@#].*)", re.IGNORECASE
)


def normalize_tokens(tokens: Iterable[Token]) -> Iterator[Token]:
    """Yield `tokens` in the form that `build_tree` expects.

    A number is separated from an adjacent word, as in `1THEN`. Each omitted part of a name, as
    in `..orders`, becomes an empty quoted identifier.
    """
    separated_tokens = list(_separate_numbers(tokens))
    boundary = Token("symbol", ";", -1)
    padded_tokens = [boundary, *separated_tokens, boundary]
    # The word before each open parenthesis, and before the one that was closed last.
    group_prefixes, closed_group_prefix = [], ""
    for previous, token, following in zip(
        padded_tokens, separated_tokens, padded_tokens[2:], strict=False
    ):
        word = token.text.upper()
        if word == "(":
            group_prefixes.append(previous.text.upper())
        elif word == ")" and group_prefixes:
            closed_group_prefix = group_prefixes.pop()
        if word == "." and _is_name_part_omitted(previous, token, following, closed_group_prefix):
            yield from (Token("quoted", "[]", token.start), token)
        elif (word == "APPLY" and previous.text.upper() not in ("CROSS", "OUTER")) or (
            word in _AUDIT_ACTIONS
            and previous.text == "("
            and following.text.upper() in ("ON", ",")
        ):
            yield token._replace(kind="quoted", text=f"[{token.text}]")
        elif word == "PARTITION" and previous.text == "$":
            yield Token("word", PARTITION_FUNCTION_PREFIX, previous.start)
        elif word != "$" or following.text.upper() != "PARTITION":
            yield token


def _separate_numbers(tokens: Iterable[Token]) -> Iterator[Token]:
    for token in tokens:
        if token.text[0].isdigit() and (match := _NUMBER_BEFORE_WORD.fullmatch(token.text)):
            yield token._replace(text=match[1])
            yield Token("word", match[2], token.start + match.start(2))
        else:
            yield token


def _is_name_part_omitted(previous: Token, dot: Token, following: Token, group_prefix: str) -> bool:
    """Return whether `dot` belongs to a name, and `previous` is not a part of that name.

    If `previous` closes a parenthesis, `group_prefix` is the word before the opening one.
    """
    if following.text[0].isdigit():
        return False
    if previous.kind == "symbol":
        # After a parenthesized expression, the dot selects a method.
        return previous.text != ")" or group_prefix == "TOP"
    word = previous.text.upper()
    if word[0].isdigit() or word in _UNRESERVED_NAME_PREFIXES:
        return previous.end < dot.start
    return word in RESERVED_WORDS
