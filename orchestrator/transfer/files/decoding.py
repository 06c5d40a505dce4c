"""Decompresses and decodes a file, so that DuckDB reads only plain UTF-8 or Parquet."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO
lazy import lzma
lazy import zlib
lazy from compression import zstd

from orchestrator.config.files import get_marked_encoding
from orchestrator.model.execution_errors import ProcessFailed

#: The standard library's module for each file name suffix.
_COMPRESSION_MODULES = {
    ".gz": "gzip",
    ".zst": "compression.zstd",
    ".zstd": "compression.zstd",
    ".bz2": "bz2",
    ".xz": "lzma",
}
_CHUNK_SIZE = 1 << 20


def decompress_file(path: Path, output_path: Path, raise_if_stopped: Callable[[], None]) -> None:
    """Make `output_path` the decompressed copy of `path`, or a link if it is not compressed.

    DuckDB would take some characters of `path` for wildcards.
    """
    if not is_compressed(path):
        output_path.symlink_to(path.absolute())
        return
    with open_compressed(path) as file, output_path.open("wb") as output:
        copy_stream(file, output, raise_if_stopped)


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _COMPRESSION_MODULES


@contextmanager
def open_compressed(path: Path) -> Iterator[IO[bytes]]:
    """Open the decompressed contents of `path`. Raise ProcessFailed if they cannot be read."""
    try:
        with import_module(_COMPRESSION_MODULES[path.suffix.lower()]).open(path) as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise ProcessFailed(f"The file cannot be decompressed: {error}.") from None


def convert_to_utf8(
    path: Path, encoding: str | None, output_path: Path, raise_if_stopped: Callable[[], None]
) -> Path:
    """Return `path` if it is in UTF-8, or else `output_path` with a UTF-8 copy.

    A byte-order mark takes precedence over `encoding`.
    """
    with path.open("rb") as file:
        encoding = get_marked_encoding(file.peek(4)) or encoding or "utf-8"
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            return path
        with (
            io.TextIOWrapper(file, encoding, newline="") as text,
            output_path.open("w", encoding="utf-8", newline="") as output,
        ):
            try:
                copy_stream(text, output, raise_if_stopped)
            except UnicodeDecodeError as error:
                # The error's own position is relative to a buffer, not to the file.
                invalid_bytes = error.object[error.start : error.end].hex()
                raise ProcessFailed(
                    f"The file is not valid {encoding} at the bytes 0x{invalid_bytes} "
                    f"({error.reason}). Correct 'encoding' on <Load>."
                ) from None
    return output_path


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Open the UTF-8 file `path`. Invalid bytes become surrogates, which `check_text` reports."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        yield file


def check_text(text: str, location: str) -> None:
    """Raise ProcessFailed if `text`, from `open_text`, had a byte that is not valid UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        byte = text[error.start].encode(errors="surrogateescape").hex()
        raise ProcessFailed(
            f"{location}: The byte 0x{byte} is not valid UTF-8. Set 'encoding' on <Load>, as in "
            'encoding="cp1252".'
        ) from None


def copy_stream[T: (str, bytes)](
    source: IO[T], output: IO[T], raise_if_stopped: Callable[[], None]
) -> None:
    while chunk := source.read(_CHUNK_SIZE):
        raise_if_stopped()
        output.write(chunk)
