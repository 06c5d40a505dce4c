"""Reads user-written files, and distinguishes a missing file from an unreadable one."""

import codecs
import hashlib
from pathlib import Path

from orchestrator.model.errors import (
    Diagnostic,
    InvalidConfigurationError,
    InvalidInputError,
    SourceLocation,
)

#: The little-endian mark of UTF-32 starts with that of UTF-16, so it comes first.
_ENCODINGS_BY_MARK = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def parse_encoding(text: str) -> str:
    try:
        "".encode(encoding := text.strip())
    except LookupError, UnicodeError:
        raise ValueError("must be the name of a text encoding, such as cp1252") from None
    return encoding


def get_marked_encoding(prefix: bytes) -> str | None:
    """Return the encoding that the byte-order mark at the start of `prefix` names, or None."""
    return next(
        (name for mark, name in _ENCODINGS_BY_MARK.items() if prefix.startswith(mark)), None
    )


def read_text(path: Path, display_name: str) -> str:
    """Return the UTF-8 text of `path`, without a byte-order mark and with `\\n` line endings."""
    hint = "Windows tools often save UTF-16 ('Unicode') or ANSI. Save it as UTF-8."
    return _decode_text(_read_bytes(path, display_name), display_name, "utf-8", hint)


def read_marked_text(path: Path, display_name: str) -> str:
    """Return the text of `path` as `read_text` does, in the encoding of any byte-order mark."""
    data = _read_bytes(path, display_name)
    encoding = get_marked_encoding(data) or "utf-8"
    return _decode_text(data, display_name, encoding, "Save the file as UTF-8.")


def read_sql_text(path: Path, display_name: str, encoding: str) -> str:
    """Return the text of the SQL file `path`, in the form that `read_text` returns.

    A byte-order mark takes precedence over `encoding`, which is `Project.sql_encoding`.
    """
    data = _read_bytes(path, display_name)
    if marked_encoding := get_marked_encoding(data):
        hint = "Its byte-order mark names that encoding. Save the file again."
    else:
        hint = 'Save it as UTF-8, or set its encoding, as in sql_encoding = "cp1252".'
    return _decode_text(data, display_name, marked_encoding or encoding, hint)


def _read_bytes(path: Path, display_name: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        message = f"The file cannot be read: {error.strerror}."
    raise InvalidConfigurationError([Diagnostic(SourceLocation(display_name), message)])


def _decode_text(data: bytes, display_name: str, encoding: str, hint: str) -> str:
    try:
        text = _normalize_text(data.decode(encoding))
    except UnicodeDecodeError as error:
        valid_text = _normalize_text(error.object[: error.start].decode(encoding, "ignore"))
        byte = error.object[error.start]
        message = f"The byte 0x{byte:02x} is not valid {encoding.upper()}. {hint}"
    else:
        if "\0" not in text:
            return text
        valid_text = text.partition("\0")[0]
        message = "The file contains NUL characters, as UTF-16 text does. Save it as UTF-8."
    location = SourceLocation(display_name, valid_text.count("\n") + 1)
    raise InvalidConfigurationError([Diagnostic(location, message)])


def _normalize_text(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def compute_fingerprint(data: bytes) -> str:
    """Return a hash of `data` that ignores the difference between CRLF and LF line endings."""
    return hashlib.sha256(data.replace(b"\r\n", b"\n")).hexdigest()


def is_path_present(path: Path) -> bool:
    """Return whether `path` exists. Raise InvalidInputError if it cannot be accessed.

    `Path.exists` returns False in both cases, so inaccessible settings would become the defaults.
    """
    try:
        path.stat()
    except OSError as error:
        if isinstance(error, FileNotFoundError | NotADirectoryError) and not path.is_symlink():
            return False
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None
    return True
