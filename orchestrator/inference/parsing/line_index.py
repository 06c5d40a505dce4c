"""Converts between the offsets and the line numbers of a text."""

from bisect import bisect_left
from re import finditer


class LineIndex:
    def __init__(self, text: str) -> None:
        self._line_ends = [match.start() for match in finditer("\n", text)]

    def count_lines_before(self, offset: int) -> int:
        """Return the 0-based index of the line that has the character at `offset`."""
        return bisect_left(self._line_ends, offset)

    def get_line_offset(self, line: int) -> int:
        """Return the offset at which the 1-based `line` starts."""
        return self._line_ends[line - 2] + 1 if line > 1 else 0
