"""Normalizes and compares timestamps for SQLite, which stores and compares them as text."""

import re
from datetime import UTC, date, datetime
from functools import lru_cache

#: Two timestamps whose dates are further apart sort as their text does, whatever their offsets.
MAX_OFFSET_DAYS = 2
_TIMESTAMP = re.compile(
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:\.(?P<fraction>\d+))?)?(?: ?(?:Z|[+-][\d:]+))?"
)


def normalize_timestamp(text: str, separator: str | None = " ") -> str | None:
    """Return `text` in a form that sorts chronologically, or None if it is not ISO 8601.

    `text` must have a date and a time. A timestamp with an offset is converted to UTC. `separator`
    goes between the date and the time; None keeps the separator of `text`.
    """
    if not (match := _TIMESTAMP.fullmatch(text)):
        return None
    try:
        timestamp = datetime.fromisoformat(text[:11] + text[11:].replace(" ", ""))
        if text[16:17] == ":" and text[11:13] != "24" and not timestamp.utcoffset():
            # Formatting is the slowest step of a large copy.
            whole_seconds = text[:10] + (separator or text[10]) + text[11:19]
        else:
            timestamp = timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp
            whole_seconds = timestamp.isoformat(separator or text[10], "seconds")[:19]
    except ValueError, OverflowError:
        return None
    # Taken from the text, because Python keeps six decimals and SQL Server seven.
    fraction = f".{match['fraction'] or ''}".rstrip("0").rstrip(".")
    return whole_seconds + fraction + ("+00:00" if timestamp.tzinfo else "")


def compare_timestamps(left: str, right: str) -> int:
    """Return -1, 0 or 1 for the chronological order of `left` and `right`.

    This is a SQLite collation. As in SQLite's date functions, a timestamp without an offset is in
    UTC.
    """
    if _can_offsets_affect_order(left[:10], right[:10]):
        left, right = (
            (normalize_timestamp(text) or text).removesuffix("+00:00") for text in (left, right)
        )
    return (left > right) - (left < right)


@lru_cache(maxsize=8192)
def _can_offsets_affect_order(left_date: str, right_date: str) -> bool:
    """Return whether UTC offsets can reorder timestamps on `left_date` and `right_date`."""
    try:
        difference = date.fromisoformat(left_date) - date.fromisoformat(right_date)
    except ValueError:
        return False
    return abs(difference.days) <= MAX_OFFSET_DAYS
