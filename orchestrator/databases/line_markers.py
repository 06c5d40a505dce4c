"""Comments that map the lines of a stored script to the files that it includes."""

import re

from orchestrator.model.errors import SourceLocation
from orchestrator.model.formatting import collapse_whitespace

_PREFIX = "-- orchestrator source: "
_MARKER = re.compile(rf"{_PREFIX}(.+):(\d{{1,9}})")


def format_line_marker(location: SourceLocation) -> str:
    """Return the comment that precedes the text at `location`."""
    return f"{_PREFIX}{collapse_whitespace(location)}\n"


def find_source_location(script: str, line: int) -> SourceLocation | None:
    """Return the origin of line number `line` of `script`, or None if no marker precedes it."""
    for distance, text in enumerate(reversed(script.split("\n", line)[:line])):
        if match := _MARKER.fullmatch(text):
            return SourceLocation(match[1], int(match[2]) + max(distance - 1, 0))
    return None
