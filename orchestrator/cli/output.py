"""Terminal output. Text from users is never interpreted as markup or control codes."""

import logging
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TextIO

from orchestrator.model.formatting import format_json, get_first_line

_CONTROL_CODE_PATTERN = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
#: A longer cell is printed in full, but does not widen its column.
_MAX_COLUMN_WIDTH = 60

#: The functions that `print_error` applies to its text.
secret_maskers: list[Callable[[str], str]] = []


def strip_control_codes(text: str) -> str:
    return _CONTROL_CODE_PATTERN.sub("", text)


def write_line(text: str = "", file: TextIO | None = None) -> None:
    print(strip_control_codes(text), file=file, flush=True)


def write_progress(text: str, stream: TextIO) -> None:
    """Write a line of progress to `stream`, and discard the output after an OSError.

    A closed or full `stream` must not abort the running batch.
    """
    try:
        write_line(text, stream)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_error(text: str) -> None:
    """Write `text` to standard error with secrets masked, since a driver's error may hold a URL."""
    for mask_secrets in secret_maskers:
        text = mask_secrets(text)
    write_line(text, sys.stderr)


def print_json(document: Mapping[str, object] | Sequence[Mapping[str, object] | str]) -> None:
    """Print `document` as JSON. It is a type from `operations.responses`, or a list."""
    print(format_json(document))


def print_xml(document: str) -> None:
    """Print `document` as UTF-8 in any locale, since that is the default encoding of XML."""
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{document}\n".encode())
    sys.stdout.flush()


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `headings` and `rows` in aligned columns.

    Only the first line of each value is printed, and None is printed as an empty cell.
    """
    table = [headings, *(list(map(_format_cell, row)) for row in rows)]
    widths = [min(max(map(len, column)), _MAX_COLUMN_WIDTH) for column in zip(*table, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table)
    write_line("\n".join(lines))


def _format_cell(value: object) -> str:
    return "" if value is None else get_first_line(str(value))


class _StandardErrorHandler(logging.Handler):
    """A log handler that writes to the current `sys.stderr`.

    The stream is looked up for each record, because the live display replaces `sys.stderr`.
    """

    def emit(self, record: logging.LogRecord) -> None:
        try:
            print_error(self.format(record))
        except OSError:
            self.handleError(record)


def configure_logging(*, is_service: bool = False) -> None:
    """Log to standard error: INFO with timestamps for a service, and otherwise only warnings."""
    log_format = "%(asctime)s %(levelname)s %(message)s" if is_service else "%(message)s"
    logging.basicConfig(format=log_format, handlers=[_StandardErrorHandler()], force=True)
    for package in ("orchestrator", "workers"):
        logging.getLogger(package).setLevel(logging.INFO if is_service else logging.WARNING)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
