"""Reads and writes the files of `\\copy` commands."""

import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
lazy import gzip
lazy import zlib

from orchestrator.databases.script import CopyFile
from orchestrator.model.execution_errors import ProcessFailed

CHUNK_SIZE = 256 * 1024


def read_copy_file(file: CopyFile) -> Iterator[bytes]:
    """Yield the decompressed contents of `file`. Raise ProcessFailed if they cannot be read."""
    path = Path(file.path)
    # Opening a named pipe could block past the process's timeout.
    if not path.is_file():
        raise ProcessFailed(
            f"There is no file {path}. The path of \\copy is relative to the project directory."
        )
    try:
        with gzip.open(path) if file.is_compressed else path.open("rb") as stream:
            while chunk := stream.read(CHUNK_SIZE):
                yield chunk
    except (OSError, EOFError, zlib.error) as error:
        raise ProcessFailed(f"Cannot read {path}: {_describe_error(error)}.") from None


def write_copy_file(file: CopyFile, chunks: Iterable[bytes]) -> None:
    """Replace `file` with `chunks`. If they end in an error, the earlier file is kept."""
    path = Path(file.path).resolve()
    if path.exists() and not path.is_file():
        raise ProcessFailed(f"Cannot write {path}: it is not a regular file.")
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        stream = temporary_path.open("xb")
        try:
            with stream:
                if path.exists():
                    temporary_path.chmod(path.stat().st_mode)
                stream.writelines(chunks)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise ProcessFailed(f"Cannot write {path}: {_describe_error(error)}.") from None


def _describe_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
