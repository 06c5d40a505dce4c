"""Finds the files that a shell command names, directly or through its scripts."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

_MAX_SCRIPT_BYTES = 1_000_000
_MAX_SCRIPT_COUNT = 50
_SHELL_SUFFIXES = (".sh", ".bash")
COMMENT_LINE_PATTERN = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_PROGRAM_SUFFIXES = (".sql", ".py", ".r", ".js", ".ps1", ".pl", ".rb", ".awk")


def read_named_files(command: str, root: Path) -> Iterator[tuple[str, bool]]:
    """Yield `command`, and then the text of each file that it or one of its scripts names.

    Each text is paired with whether it is code, and not data.
    """
    pending: list[tuple[str, Path | None, bool]] = [(command, root, True)]
    visited_paths: set[Path] = set()
    while pending:
        text, directory, is_code = pending.pop()
        yield text, is_code
        paths = _find_script_paths(text, {root, directory}) if directory else set()
        for path in sorted(paths - visited_paths):
            if len(visited_paths) < _MAX_SCRIPT_COUNT:
                visited_paths.add(path)
                with suppress(OSError):
                    contents = path.read_text(errors="replace")
                    # Only a shell script is searched for further paths.
                    is_script = contents.startswith("#!") or path.suffix in _SHELL_SUFFIXES
                    is_code = is_script or path.suffix.lower() in _PROGRAM_SUFFIXES
                    pending.append((contents, path.parent if is_script else None, is_code))


def _find_script_paths(text: str, directories: set[Path]) -> set[Path]:
    """Return the files in `directories` that `text` names.

    A leading slash may follow a variable, as in `$here/lib.sh`, so each path is tried with and
    without its leading slash.
    """
    words = set(re.findall(r"[\w./-]+", COMMENT_LINE_PATTERN.sub("", text)))
    paths = set()
    for directory, word in product(directories, words | {word.lstrip("/") for word in words}):
        with suppress(OSError):
            path = directory / word
            if path.is_file() and path.stat().st_size <= _MAX_SCRIPT_BYTES:
                paths.add(path.resolve())
    return paths
