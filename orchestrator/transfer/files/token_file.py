"""The format of normalized copies: one line for each row, and one JSON value for each field.

Without quoting or multi-line values, DuckDB can split such a file at any line.
"""

from collections.abc import Buffer, Iterable
from pathlib import Path

from orchestrator.transfer.files.engine import (
    CSV_OPTIONS_SQL,
    build_text_columns_sql,
    quote_literal,
)

#: Valid JSON text cannot contain this control character.
_DELIMITER = b"\x1f"


def encode_line(tokens: Iterable[Buffer]) -> bytes:
    """Return the line for the JSON texts `tokens`. An empty or omitted token is NULL."""
    # The first field is a constant, so that no line is blank.
    return _DELIMITER.join([b"0", *tokens]) + b"\n"


def build_relation_sql(path: Path, token_count: int) -> str:
    """Return the FROM clause for the file `path`, whose tokens are the columns c1, c2 and so on."""
    return (
        f"read_csv({quote_literal(path)}, {CSV_OPTIONS_SQL}, header = false, quote = '', "
        f"delim = {quote_literal(_DELIMITER.decode())}, escape = '', null_padding = true, "
        f"nullstr = ['', 'null'], {build_text_columns_sql(token_count + 1)})"
    )


def build_unquoted_sql(sql: str) -> str:
    """Return the expression for the contents of a JSON string, or the text of another value."""
    return (
        f"CASE WHEN NOT prefix({sql}, '\"') THEN {sql} WHEN contains({sql}, '\\') "
        f"THEN json_extract_string({sql}, '$') ELSE {sql}[2:-2] END"
    )
