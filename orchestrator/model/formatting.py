"""Formats durations, times, counts and names for the terminal, pages, messages and JSON."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
lazy import difflib


def format_json(value: object) -> str:
    """Return `value` as JSON, with each datetime in ISO 8601."""

    def encode_time(time: datetime) -> str:
        return time.isoformat(timespec="microseconds")

    return json.dumps(value, default=encode_time)


def get_first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def collapse_whitespace(value: object) -> str:
    """Return the text of `value` on one line."""
    return " ".join(str(value).split())


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_local_time(time: datetime | None, timezone: tzinfo) -> str:
    return time.astimezone(timezone).strftime("%Y-%m-%d %H:%M:%S") if time else ""


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which is pluralized unless `count` is 1."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def format_names(names: Sequence[str], max_count: int = 10) -> str:
    """Return the first `max_count` of `names`, comma-separated, and the count of any others."""
    text = ", ".join(names[:max_count])
    return f"{text} and {len(names) - max_count:,} more" if len(names) > max_count else text


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean 'CHOICE'?" for the choice closest to `word`, or "" if none is close."""
    choices_by_key = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(word.casefold(), choices_by_key, n=1)
    return f" Did you mean '{choices_by_key[matches[0]]}'?" if matches else ""
