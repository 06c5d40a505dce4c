"""Reads a JSON Lines file."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import msgspec

from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.transfer.files.data_file import (
    DataFile,
    FileColumn,
    check_column_names,
    normalize_column_name,
)
from orchestrator.transfer.files.decoding import check_text
from orchestrator.transfer.files.engine import MAX_LINE_BYTES
from orchestrator.transfer.files.token_file import (
    build_relation_sql,
    build_unquoted_sql,
    encode_line,
)

_MAX_CACHED_KEY_ORDERS = 1000


class JsonLinesFile(DataFile):
    """A file with one JSON object on each line.

    DuckDB's JSON reader converts decimal text to floats. So each object is split into the unparsed
    text of its values, which DuckDB then reads as delimited fields.
    """

    omits_empty_columns = True

    def _read_structure(self) -> None:
        self._convert_to_utf8()
        self._indexes_by_name: dict[str, int] = {}
        path = self.engine.allocate_path()
        self._split_objects(path)
        names = list(self._indexes_by_name)
        self.from_sql = build_relation_sql(path, len(names))
        fields = [f"c{number}" for number in range(1, len(names) + 1)]
        _, histograms = self.scan_rows([f"histogram(ascii({sql}))" for sql in fields])
        self.columns = list(map(_build_column, names, fields, histograms, strict=True))

    def locate_row(self, row_index: int) -> str:
        line_number, _ = next(islice(self._read_lines(), row_index, None))
        return self._format_line(line_number)

    def _read_lines(self) -> Iterator[tuple[int, bytes]]:
        """Yield each line that is not blank, with its number."""
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                self._raise_if_stopped()
                if text := line.removeprefix(codecs.BOM_UTF8).strip():
                    yield number, text

    def _split_objects(self, path: Path) -> None:
        decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
        indexes_by_keys: dict[tuple[str, ...], list[int] | None] = {}
        with path.open("wb") as output:
            for number, line in self._read_lines():
                if not line.isascii():
                    check_text(line.decode(errors="surrogateescape"), self._format_line(number))
                try:
                    if len(line) > MAX_LINE_BYTES:
                        raise ValueError(f"it is longer than {MAX_LINE_BYTES:,} bytes")
                    values_by_key = decode(line.replace(b"\r", b" "))
                except (ValueError, RecursionError) as error:
                    raise ProcessFailed(
                        f"{self._format_line(number)}: The line is not a JSON object ({error}). "
                        "JSON Lines has one complete object on each line."
                    ) from None
                if (keys := tuple(values_by_key)) not in indexes_by_keys:
                    if len(indexes_by_keys) >= _MAX_CACHED_KEY_ORDERS:
                        indexes_by_keys.clear()
                    indexes_by_keys[keys] = self._assign_indexes(keys, number)
                fields: list[bytes | msgspec.Raw] = list(values_by_key.values())
                if indexes := indexes_by_keys[keys]:
                    fields = [b""] * (max(indexes) + 1)
                    for index, value in zip(indexes, values_by_key.values(), strict=True):
                        fields[index] = value
                output.write(encode_line(fields))

    def _assign_indexes(self, keys: Sequence[str], line_number: int) -> list[int] | None:
        """Return the column index of each of `keys`, or None if they are in column order."""
        names = [normalize_column_name(key) or "column" for key in keys]
        known = self._indexes_by_name
        indexes = [known.setdefault(name, len(known)) for name in names]
        for checked_names in (names, list(known)):
            check_column_names(checked_names, self._format_line(line_number))
        return None if indexes == list(range(len(indexes))) else indexes


def _build_column(name: str, sql: str, first_character_codes: Iterable[int] | None) -> FileColumn:
    characters = set(map(chr, first_character_codes or ()))
    has_string, has_number = '"' in characters, not characters.isdisjoint("-0123456789")
    sql = build_unquoted_sql(sql) if has_string else sql
    return FileColumn(name, sql, is_string=has_string, is_number=has_number)
