"""Converts logged values to text that every store can hold.

A user's step imports this module to log, so it imports no other module of the project.
"""

from datetime import date, time

MAX_TEXT_LENGTH = 4000


def format_log_value(value: object) -> str | None:
    """Return `value` as text, or None for None.

    The conversion is lossless, since a logged watermark is passed to the next run as a parameter.
    """
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes | bytearray):
        return f"0x{value.hex().upper()}"
    return str(value)


def sanitize_text(text: str, max_length: int | None = MAX_TEXT_LENGTH) -> str:
    """Return `text` with NULs and lone surrogates replaced, since databases reject them.

    Text longer than `max_length` characters is truncated to that length, and " [...]" is
    appended. If `max_length` is None, nothing is truncated.
    """
    if max_length is not None and len(text) > max_length:
        text = f"{text[:max_length]} [...]"
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()
