"""Matches a secret in any of the escaped forms in which a program can print it."""

import html
import json
import re
from functools import lru_cache
from itertools import groupby

#: Masking a shorter secret wherever it occurs would garble the text, and so reveal the secret.
_MIN_MASKED_LENGTH = 4
_MAX_ESCAPE_LENGTH_PER_BYTE = 8
#: SQL and ODBC escape these by doubling them. JSON inside JSON doubles a backslash twice.
_MAX_REPEAT_COUNTS = {"'": 2, '"': 2, "}": 2, "\\": 4}


@lru_cache(maxsize=64)
def compile_secret_pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    """Return a regular expression that matches any of `secrets`.

    Each character matches both literally and in escaped form, because encoders differ in
    which characters they escape.
    """
    patterns = []
    for secret in sorted(secrets, key=len, reverse=True):
        pattern = "".join(_build_run_pattern(c, len(list(run))) for c, run in groupby(secret))
        patterns.append(pattern if len(secret) >= _MIN_MASKED_LENGTH else f"(?<=:){pattern}(?=@)")
    return re.compile("|".join(patterns))


def get_max_escaped_length(secret: str) -> int:
    escapable_bytes = re.sub(r"[A-Za-z0-9]", "", secret).encode(errors="replace")
    return len(secret) + _MAX_ESCAPE_LENGTH_PER_BYTE * len(escapable_bytes)


def _build_run_pattern(character: str, count: int) -> str:
    """Return a pattern for `count` repeats of `character`. One quantifier limits backtracking."""
    if character.isascii() and character.isalnum():
        return character * count
    encoded = character.encode(errors="replace")
    escapes = {
        "".join(f"%{byte:02x}" for byte in encoded),
        "".join(f"%25{byte:02x}" for byte in encoded),
        "".join(f"\\x{byte:02x}" for byte in encoded),
        f"\\u{ord(character):04x}",
        f"&#{ord(character)};",
        html.escape(character),
        json.dumps(character)[1:-1],
        ascii(character)[1:-1],
        *{" ": ["+"], "'": ["'\"'\"'", "'\\''"]}.get(character, ()),
    } - {character, "\\\\"}
    escaped = "|".join(
        re.escape(escape).replace("\\\\", r"\\{1,2}")
        for escape in sorted(escapes - {f"\\{character}"}, key=len, reverse=True)
    )
    plain = r"\\" if character == "\\" else rf"\\{{0,3}}{re.escape(character)}"
    return f"(?:(?i:{escaped})|{plain}){{{count},{count * _MAX_REPEAT_COUNTS.get(character, 1)}}}"
