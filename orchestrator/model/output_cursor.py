"""Finds the new text in successive versions of an execution's stored output.

A long output is stored as its head, a marker with the omitted byte count, and its current tail.
"""

import re

_MARKER_PATTERN = re.compile(rb"\n\[\.\.\. ([\d,]+) bytes omitted \.\.\.\]\n")
_ANCHOR_BYTES = 256
#: Masking and decoding change lengths, so an offset in the tail can be wrong by this much.
_MAX_DRIFT_BYTES = 8192


def format_omission_marker(byte_count: int) -> str:
    return f"[... {byte_count:,} bytes omitted ...]"


class OutputCursor:
    """A position in the output of one execution."""

    def __init__(self) -> None:
        #: In bytes from the start of the output, including omitted bytes.
        self._offset = 0
        #: The bytes just before `_offset`.
        self._anchor = b""

    def read_new_text(self, output: str, *, is_complete: bool) -> str:
        """Return the text of `output` after the cursor, and advance the cursor.

        Unless `is_complete`, an unfinished last line is left for a later call, because the rest
        of the line can change how it is masked.
        """
        head, tail, tail_offset = b"", output.encode(), 0
        if marker := _MARKER_PATTERN.search(tail):
            head, tail = tail[: marker.start()], tail[marker.end() :]
            tail_offset = len(head) + int(marker[1].replace(b",", b""))
        start = self._find_start(tail, self._offset - tail_offset)
        end = len(tail) if is_complete else tail.rfind(b"\n") + 1
        if end <= max(start, 0):
            return ""
        data = tail[max(start, 0) : end]
        if start < 0:
            omitted_count = tail_offset - max(self._offset, len(head))
            lines = head[self._offset :], format_omission_marker(omitted_count).encode(), data
            data = b"\n".join(filter(None, lines))
        self._offset, self._anchor = tail_offset + end, tail[max(end - _ANCHOR_BYTES, 0) : end]
        return data.decode(errors="replace")

    def _find_start(self, tail: bytes, estimate: int) -> int:
        """Return the end of the anchor in `tail` that is nearest to `estimate`, or `estimate`."""
        if not self._anchor or estimate < len(self._anchor):
            return estimate
        matches = re.finditer(b"(?=%b)" % re.escape(self._anchor), tail)
        ends = (match.start() + len(self._anchor) for match in matches)
        nearest = min(ends, key=lambda end: abs(end - estimate), default=estimate)
        return nearest if abs(nearest - estimate) <= _MAX_DRIFT_BYTES else estimate
