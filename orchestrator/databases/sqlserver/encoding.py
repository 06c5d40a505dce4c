"""Measures text as SQL Server stores it."""


def count_utf16_units(text: str) -> int:
    """Return the length of `text` as an nvarchar, in two-byte UTF-16 code units."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le", "replace")) // 2
