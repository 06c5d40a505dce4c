"""Tokenizes T-SQL, splits it into batches, and classifies batches and procedure definitions."""

import re
from itertools import pairwise

from orchestrator.databases import script
from orchestrator.databases.script import QueryParts, Statement, Token

SYNTAX = script.SqlTokenizer(
    script.STRING, script.DOUBLE_QUOTED, script.BRACKETED, nested_comments=True
)

_CALLS = frozenset({"EXEC", "EXECUTE"})
_LOGGING_ROUTINE = re.compile(
    r"\s+(?:\[?\w+\]?\.)?\[?sprockit\]?\.\[?usp__LogExecution(?:Event|Property)\b", re.IGNORECASE
)
_MODULES = frozenset({"PROC", "PROCEDURE", "TRIGGER", "FUNCTION", "VIEW"})
_STATEMENT_KEYWORDS = frozenset({
    "(", ";", "ADD", "ALTER", "BACKUP", "BEGIN", "BULK", "CHECKPOINT", "CLOSE", "COMMIT", "COPY",
    "CREATE", "DBCC", "DEALLOCATE", "DECLARE", "DELETE", "DENY", "DISABLE", "DROP", "ENABLE", "END",
    "EXEC", "EXECUTE", "FETCH", "GET", "GOTO", "GRANT", "IF", "INSERT", "KILL", "MERGE", "MOVE",
    "OPEN", "PRINT", "RAISERROR", "READTEXT", "RECEIVE", "RECONFIGURE", "RESTORE", "RETURN",
    "REVERT", "REVOKE", "ROLLBACK", "SAVE", "SELECT", "SEND", "SET", "SETUSER", "SHUTDOWN", "THROW",
    "TRUNCATE", "UPDATE", "UPDATETEXT", "USE", "WAITFOR", "WHILE", "WITH", "WRITETEXT",
})  # fmt: skip


def split_script(text: str) -> list[Statement]:
    return script.build_statements(text, script.split_at_go(text, SYNTAX))


def split_query(statement: Statement) -> QueryParts:
    """Return the query `statement` in parts, since a subquery cannot have WITH or OPTION."""
    tokens = _list_top_level_tokens(statement)
    offsets = {token.text.upper(): token.start for token in reversed(tokens)}
    start = offsets.get("SELECT", 0) if statement.words[:1] == ("WITH",) else 0
    end = tokens[-1].end if tokens else 0
    option_start = offsets.get("OPTION", end)
    subquery = statement.text[start:option_start]
    if "ORDER" in offsets and offsets.keys().isdisjoint(("TOP", "OFFSET")):
        # A subquery can have ORDER BY only with one of those.
        subquery += "\nOFFSET 0 ROWS"
    return QueryParts(subquery, statement.text[:start], statement.text[option_start:end])


def build_outer_query(statement: Statement, select_list: str) -> Statement:
    """Return a query that selects `select_list` from the result of `statement`."""
    (outer_query,) = split_script(split_query(statement).build_outer_query(select_list))
    return outer_query._replace(line=statement.line)


def has_for_clause(statement: Statement) -> bool:
    """Return whether the query `statement` returns its rows as one XML or JSON document."""
    words = [token.text.upper() for token in _list_top_level_tokens(statement)]
    return any(pair in pairwise(words) for pair in (("FOR", "XML"), ("FOR", "JSON")))


def has_order_clause(statement: Statement) -> bool:
    return any(token.text.upper() == "ORDER" for token in _list_top_level_tokens(statement))


def _list_top_level_tokens(statement: Statement) -> list[Token]:
    """Return the tokens of `statement` that are outside parentheses, without semicolons."""
    tokens, depth = [], 0
    for token in SYNTAX.iterate_tokens(statement.text):
        depth += (token.text == "(") - (token.text == ")")
        if depth == 0 and token.text != ";":
            tokens.append(token)
    return tokens


def quote_name(*parts: str) -> str:
    return ".".join(part and "[" + part.replace("]", "]]") + "]" for part in parts)


def is_module_definition(statement: Statement) -> bool:
    """Return whether `statement` creates or alters a procedure, function, trigger or view.

    The rest of such a batch is the module's body, which the batch does not execute.
    """
    first_word, *later_words = statement.words[:4] or ("",)
    object_type = later_words[2:3] if later_words[:1] == ["OR"] else later_words[:1]
    return first_word in ("CREATE", "ALTER") and not _MODULES.isdisjoint(object_type)


def is_implicit_call(statement: Statement) -> bool:
    """Return whether the batch `statement` starts with a procedure call without EXEC.

    T-SQL allows only the first statement of a batch to omit EXEC.
    """
    first_token = next(SYNTAX.iterate_tokens(statement.text))
    is_label = statement.text[first_token.end : first_token.end + 1] == ":"
    return first_token.text.upper() not in _STATEMENT_KEYWORDS and not is_label


def can_batch_end_transaction(statement: Statement) -> bool:
    """Return whether the batch `statement` can end the enclosing transaction.

    This is true if the batch calls other code, or can catch a trigger's rollback and
    continue.
    """
    if is_module_definition(statement):
        return False
    has_keyword = not {*_CALLS, "CATCH"}.isdisjoint(statement.words)
    return has_keyword or is_implicit_call(statement)


def can_run_in_block(statement: Statement) -> bool:
    """Return whether the batch `statement` is valid between BEGIN and END.

    `statement` must not be a module definition.
    """
    is_schema_definition = statement.words[:2] == ("CREATE", "SCHEMA")
    return not (is_schema_definition or is_implicit_call(statement))


def has_nested_calls(definition: str) -> bool:
    """Return whether the procedure `definition` runs dynamic SQL or calls a procedure.

    Calls of the logging routines are ignored.
    """
    return any(
        token.text.upper() in _CALLS and not _LOGGING_ROUTINE.match(definition, token.end)
        for token in SYNTAX.iterate_tokens(definition)
    )


def can_procedure_end_transaction(definition: str) -> bool:
    words = {token.text.upper() for token in SYNTAX.iterate_tokens(definition)}
    return not words.isdisjoint(("COMMIT", "ROLLBACK", "CATCH")) or has_nested_calls(definition)


def has_non_null_default(definition: str, parameter: str) -> bool:
    """Return whether `definition` gives the output `parameter` a default other than NULL.

    The catalog does not report defaults, and passing a variable for an output parameter overrides
    the default.
    """
    tokens = (token.text.upper() for token in SYNTAX.iterate_tokens(definition))
    if f"@{parameter.upper()}" in tokens:
        for token in tokens:
            if token in ("OUT", "OUTPUT"):
                break
            if token == "=":
                return next(tokens, "NULL") != "NULL"
    return False
