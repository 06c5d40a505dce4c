"""Identifies the contents of the files that a pattern has matched."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO

from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.records import Record
from orchestrator.transfer.errors import prefix_errors
from orchestrator.transfer.files.decoding import open_compressed

_CHUNK_BYTES = 1 << 20


class FileVersion(Record, frozen=True):
    """The metadata that changes when a file's contents do."""

    size: int
    mtime_ns: int
    #: A program can restore the modification time, but not this one.
    ctime_ns: int


class MatchedFiles:
    """The files of one load, as they were when the pattern was matched."""

    def __init__(
        self,
        root: Path,
        statuses: Mapping[str, os.stat_result],
        raise_if_stopped: Callable[[], None],
    ) -> None:
        """`statuses` are by path, which is absolute or relative to `root`."""
        self.root, self._raise_if_stopped = root, raise_if_stopped
        versions = {
            _normalize_name(root, path): _get_version(statuses[path])
            for path in _list_distinct_paths(root, statuses)
        }
        #: By name, which is relative if the path is inside `root`, in `build_sort_key` order.
        self.versions = {name: versions[name] for name in sorted(versions, key=build_sort_key)}
        self._digests: dict[str, str] = {}

    def compute_digest(self, name: str) -> str:
        """Return the SHA-256 digest of the file `name`. The result is cached."""
        if name not in self._digests:
            with (self.root / name).open("rb", buffering=0) as file:
                self._digests[name] = self._hash_contents(name, file)
        return self._digests[name]

    def compute_decompressed_digest(self, name: str) -> str:
        """Return the digest that the compressed file `name` had before its compression."""
        with prefix_errors(name), open_compressed(self.root / name) as file:
            return self._hash_contents(name, file)

    def check_unchanged(self, names: Iterable[str]) -> None:
        """Raise FileChangedError unless each of `names` still has the version that was matched."""
        for name in names:
            path = self.root / name
            if not path.exists() or _get_version(path.stat()) != self.versions[name]:
                raise FileChangedError(
                    f"{name} changed while it was being read, so nothing was loaded. Write the "
                    "file under another name and then rename it, or wait for it with <WaitFor>."
                )

    def _hash_contents(self, name: str, file: IO[bytes]) -> str:
        digest = hashlib.sha256()
        while chunk := file.read(_CHUNK_BYTES):
            self._raise_if_stopped()
            digest.update(chunk)
        self.check_unchanged([name])
        return digest.hexdigest()


class FileChangedError(ProcessFailed):
    """A file was modified or removed during its load."""


def build_sort_key(name: str) -> tuple[str, str]:
    """Return a key that orders file names by their numbers, so that 9.csv precedes 10.csv."""
    return re.sub(r"\d+", lambda match: match[0].zfill(32), name), name


def _list_distinct_paths(root: Path, statuses: Mapping[str, os.stat_result]) -> list[str]:
    """Return one path for each file, preferably one without a symbolic link."""
    inode_counts = Counter(status.st_ino for status in statuses.values())
    paths, shared_paths = [], dict[Path, str]()
    for path, status in statuses.items():
        if inode_counts[status.st_ino] == 1:
            paths.append(path)
            continue
        full_path = root / path
        real_path = full_path.resolve()
        if real_path not in shared_paths or not (
            full_path.is_symlink() or full_path.parent.is_symlink()
        ):
            shared_paths[real_path] = path
    return [*paths, *shared_paths.values()]


def _normalize_name(root: Path, name: str) -> str:
    if name != name.encode(errors="replace").decode():
        raise ProcessFailed(f"The file name {name!a} is not valid UTF-8. Rename the file.")
    path = root / name
    if ".." in path.parts:
        # After a symbolic link, ".." is the parent of the link's target.
        short_path = root / os.path.normpath(name)
        path = short_path if short_path.resolve() == path.resolve() else path
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _get_version(status: os.stat_result) -> FileVersion:
    return FileVersion(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
