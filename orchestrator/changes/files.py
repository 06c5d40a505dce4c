"""Fingerprints the files that a pattern matches."""

import glob
import time
from collections.abc import Callable, Iterator
from hashlib import file_digest
from pathlib import Path

from orchestrator.model.run_records import Fingerprint, compute_digest

#: A file system with coarse timestamps can give a later write the same time within this interval.
_TIMESTAMP_RESOLUTION_SECONDS = 2


def take_file_fingerprint(
    root: Path, pattern: str, previous: Fingerprint | None, raise_if_stopped: Callable[[], None]
) -> Fingerprint:
    """Return the fingerprint of the files that the glob `pattern` matches, and those beneath them.

    The contents are read unless the files' metadata proves that they are those of `previous`.
    Raise OSError if a file cannot be read.
    """
    names = sorted(
        name
        for match in glob.iglob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
        for name in _list_files(root, match)
    )
    if not names:
        return Fingerprint()
    statuses = [(root / name).stat() for name in names]
    version = compute_digest(
        names, [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in statuses]
    )
    if previous and previous.version == version and not previous.is_recent:
        return previous
    is_recent = time.time() - max(s.st_ctime for s in statuses) < _TIMESTAMP_RESOLUTION_SECONDS
    digests = []
    for name in names:
        raise_if_stopped()
        with (root / name).open("rb") as file:
            digests.append(file_digest(file, "sha256").digest())
    return Fingerprint(
        compute_digest(names), version=version, content=compute_digest(digests), is_recent=is_recent
    )


def _list_files(root: Path, name: str) -> list[str]:
    if not (path := root / name).is_dir():
        return [name] if path.is_file() else []
    return [str(name / other.relative_to(path)) for other in _iterate_files(path, frozenset())]


def _iterate_files(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Yield the files beneath `directory`, following each symlink that does not form a cycle."""
    if (real_path := directory.resolve()) in ancestors:
        return
    for path in directory.iterdir():
        if path.is_file():
            yield path
        elif path.is_dir():
            yield from _iterate_files(path, ancestors | {real_path})
