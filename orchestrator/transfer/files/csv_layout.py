"""Finds the delimiter and the header of a CSV file from its first records."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.kinds import LoadOptions
from orchestrator.transfer.files.engine import MAX_LINE_BYTES

_DELIMITERS = ",;\t|"
_DELIMITER_DECLARATION = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
#: A number, a date or a time, in any notation.
_DATA_VALUE = re.compile(r"\s*[-+(]?\d[-+\d.,:/ TZ)]*\s*")
#: The number of typed columns, and of later rows, that show a first row to be units.
_MIN_UNIT_EVIDENCE_COUNT = 2


class CsvRecord(NamedTuple):
    first_line: int
    last_line: int
    fields: list[str]

    @property
    def width(self) -> int:
        """The number of fields, without the blank ones at the end."""
        return max((n for n, field in enumerate(self.fields, 1) if field.strip()), default=0)

    @property
    def value_count(self) -> int:
        """The number of fields that are not blank."""
        return sum(bool(field.strip()) for field in self.fields)


class CsvLayout(NamedTuple):
    delimiter: str
    #: One name for each field. A name may be empty.
    names: list[str]
    #: The number of the first line after the header.
    data_line: int
    #: Each delimiter is followed by a space that is not part of the value.
    skips_spaces: bool = False


class _Candidate(NamedTuple):
    """The header and the data that result from one delimiter."""

    delimiter: str
    preamble: list[CsvRecord]
    header: CsvRecord
    rows: list[CsvRecord]

    @property
    def rank(self) -> tuple[bool, int, bool]:
        """A sort key: the most plausible candidate has the lowest."""
        width = self.header.width
        has_mismatch = any(row.width > width or len(row.fields) < width for row in self.rows)
        return len(self.header.fields) == 1, self.header.first_line, has_mismatch


def read_records(
    lines: Iterable[str], delimiter: str, first_line: int = 1, **options: bool
) -> Iterator[CsvRecord]:
    """Yield the records of `lines` that have a value. `options` are for `csv.reader`.

    Raise csv.Error, with the record's first line number as its second argument, for invalid CSV.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 8 * MAX_LINE_BYTES))
    reader = csv.reader(lines, delimiter=delimiter, **options)  # type: ignore[arg-type]
    line_number = first_line
    try:
        for fields in reader:
            last_line = first_line + reader.line_num - 1
            if any(fields) and (len(fields) > 1 or fields[0].strip()):
                yield CsvRecord(line_number, last_line, fields)
            line_number = last_line + 1
    except csv.Error as error:
        raise csv.Error(str(error), line_number) from None


def detect_layout(name: str, lines: Sequence[str], options: LoadOptions) -> CsvLayout:
    """Return the layout of the file `name`, which begins with `lines`."""
    delimiters, first_line = options.delimiter or _DELIMITERS, options.header_line or 1
    if lines and (declaration := _DELIMITER_DECLARATION.fullmatch(lines[0])):
        delimiters, first_line = options.delimiter or declaration[1], max(first_line, 2)
    has_header = not options.column_names or options.header_line is not None
    if not has_header:
        first_line = options.data_line or first_line
    is_fixed = options.header_line is not None or not has_header
    candidates = sorted(
        (
            _build_candidate(delimiter, records, is_fixed=is_fixed)
            for delimiter in delimiters
            if (records := list(read_records(lines[first_line - 1 :], delimiter, first_line)))
        ),
        key=lambda candidate: candidate.rank,
    )
    if not candidates and not has_header:
        return CsvLayout(delimiters[0], list(options.column_names), first_line)
    if not candidates or not candidates[0].header.width:
        raise ProcessFailed(f"{name}: The file has no header. It may be an incomplete export.")
    best = candidates[0]
    location = f"{name}, line {best.header.first_line}"
    if len(candidates) > 1 and len(best.header.fields) > 1 and candidates[1].rank == best.rank:
        raise ProcessFailed(
            f"{location}: The delimiter may be {best.delimiter!r} or {candidates[1].delimiter!r}. "
            "Set 'delimiter' on <Load>."
        )
    if not has_header:
        return CsvLayout(best.delimiter, list(options.column_names), first_line)
    if not is_fixed:
        _check_header(location, best)
    if options.data_line is None:
        _check_first_row(name, best, options.null_marker)
    header = best.header
    skips_spaces = header.width > 1 and all(
        field.startswith(" ") for field in header.fields[1 : header.width]
    )
    if skips_spaces:
        header_lines = lines[header.first_line - 1 :]
        header = next(
            read_records(header_lines, best.delimiter, header.first_line, skipinitialspace=True)
        )
    names = list(options.column_names) or header.fields[: header.width]
    data_line = max(header.last_line + 1, options.data_line or 0)
    return CsvLayout(best.delimiter, names, data_line, skips_spaces)


def _build_candidate(delimiter: str, records: list[CsvRecord], *, is_fixed: bool) -> _Candidate:
    """Take the first record that is as wide as the usual record as the header."""
    index = 0
    if not is_fixed:
        counts = Counter(len(record.fields) for record in records)
        # One-field records are titles, however many they are, unless they end the sample.
        if len(records[-1].fields) > 1 and counts[1] <= counts.total() - counts[1] + 3:
            del counts[1]
        ((field_count, _),) = counts.most_common(1)
        width = max(record.width for record in records if len(record.fields) == field_count)
        index = next(index for index, record in enumerate(records) if record.width >= width)
    return _Candidate(delimiter, records[:index], records[index], records[index + 1 :])


def _check_header(location: str, candidate: _Candidate) -> None:
    """Raise ProcessFailed unless the sample shows that the header of `candidate` is not data."""
    _, preamble, header, rows = candidate
    value = next((field for field in header.fields if _DATA_VALUE.fullmatch(field)), None)
    is_separated = not preamble or preamble[-1].last_line + 1 < header.first_line
    typed_row_count = sum(any(map(_DATA_VALUE.fullmatch, row.fields)) for row in rows)
    has_typed_rows = 2 * typed_row_count > len(rows)
    # A title has one value, or at most half as many as the header. Otherwise the preamble may be
    # the header and the first rows, and `header` a row with an extra field.
    title = max(preamble, key=lambda record: record.value_count, default=None)
    is_title = title is None or title.value_count <= max(1, header.value_count // 2)
    if value is None and is_title and (is_separated or has_typed_rows):
        return
    if title:
        raise ProcessFailed(
            f"{location}: The line has {header.width} fields, and line {title.first_line} "
            f"has {title.width}, so either may be the header. Correct the line, or set "
            "'headerLine' or 'delimiter' on <Load>."
        )
    raise ProcessFailed(
        f"{location}: The value {value!r} may be data, and not a column name. On <Load>, set "
        f"headerLine=\"{header.first_line}\", or list the names in 'columns' if there is no header."
    )


def _check_first_row(name: str, candidate: _Candidate, null_marker: str | None) -> None:
    """Raise ProcessFailed if the first row has text in every otherwise numeric or date column."""
    if not candidate.rows:
        return
    first_row, *rows = candidate.rows
    # A blank line suggests that the supposed header is a title, so less evidence is enough.
    is_separated = candidate.header.last_line + 1 < first_row.first_line
    min_count = 1 if is_separated else _MIN_UNIT_EVIDENCE_COUNT
    values = [
        value
        for value, *others in zip(first_row.fields, *(row.fields for row in rows), strict=False)
        if any(others) and all(_DATA_VALUE.fullmatch(other) for other in others if other)
    ]
    texts = [value for value in values if value.strip() and value != null_marker]
    has_evidence = min(len(values), len(rows)) >= min_count
    if texts and has_evidence and not any(map(_DATA_VALUE.match, texts)):
        line = first_row.first_line
        raise ProcessFailed(
            f"{name}, line {line}: The value {texts[0]!r} may be a unit or part of the header. On "
            f'<Load>, set dataLine="{first_row.last_line + 1}" to skip the line, dataLine="{line}" '
            f'to load it, or headerLine="{line}".'
        )
