"""Finds and reads the files of a code base."""

import codecs
import re
from collections.abc import Iterable
from pathlib import Path

_INCLUDE = re.compile(r"^\\i\s+(\S+)", re.MULTILINE)
_PSQL_COMMAND = re.compile(r"^\\.*", re.MULTILINE)


def read_texts(directory: Path, patterns: Iterable[str]) -> dict[str, str]:
    """Return the text of each file that matches `patterns`, by path relative to `directory`.

    A psql file with include directives is replaced by the included files, in order.
    """
    texts = {}
    for pattern in patterns:
        if not (paths := sorted(directory.glob(pattern))):
            raise SystemExit(f"Nothing in {directory} matches {pattern}.")
        for path in paths:
            included_paths = [path.parent / name for name in _INCLUDE.findall(_read_text(path))]
            for sql_path in included_paths or [path]:
                texts[str(sql_path.relative_to(directory))] = _PSQL_COMMAND.sub(
                    "", _read_text(sql_path)
                )
    return texts


def _read_text(path: Path) -> str:
    data = path.read_bytes()
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
