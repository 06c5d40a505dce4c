"""Reads a CSV file."""

import csv
import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import msgspec

from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.transfer.files.csv_layout import CsvRecord, detect_layout, read_records
from orchestrator.transfer.files.data_file import (
    DataFile,
    FileColumn,
    check_column_names,
    normalize_column_name,
)
from orchestrator.transfer.files.dates import MONTH_PREFIXES
from orchestrator.transfer.files.decoding import check_text, copy_stream, open_text
from orchestrator.transfer.files.engine import (
    CSV_OPTIONS_SQL,
    MAX_LINE_BYTES,
    EngineError,
    build_match_sql,
    build_text_columns_sql,
    quote_literal,
)
from orchestrator.transfer.files.token_file import (
    build_relation_sql,
    build_unquoted_sql,
    encode_line,
)

_SAMPLE_LINE_COUNT = 200
_TAIL_BYTES = 1 << 16
_TOTAL_LABEL = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?|totale:?|totaal:?", re.I)
_MONTH = rf"(?:{MONTH_PREFIXES})[a-z]*\b"
#: A number, a date or a timestamp, for both `re` and DuckDB.
_TYPED_VALUE = re.compile(
    rf"(?i)\s*(?:[-+(]?[.,]?|{_MONTH}[-./ ]+)\d(?:[-+\d.,:/ 'TZ)]|e[-+]?\d|[ap]m|utc|{_MONTH})*\s*"
)
_MONTH_DATE = re.compile(rf"(?i)[-+\d.,:/ ]*{_MONTH}[-./ ]+\d.*")


class CsvFile(DataFile):
    """A CSV file.

    DuckDB reads RFC 4180 records. If it rejects the file, the `csv` module either finds the invalid
    record, or writes a copy without blank lines and mixed line endings.
    """

    def _read_structure(self) -> None:
        self._convert_to_utf8()
        self._is_rewritten = False
        lines = self._read_sample()
        try:
            self._layout = layout = detect_layout(self.name, lines, self.options)
        except csv.Error as error:
            raise self._build_syntax_error(error) from None
        names = [
            normalize_column_name(name) or f"column{number}"
            for number, name in enumerate(layout.names, 1)
        ]
        check_column_names(names, self.name)
        self.columns = [
            FileColumn(name, self._build_value_sql(f"c{index}")) for index, name in enumerate(names)
        ]
        # DuckDB can drop a space that follows a carriage return.
        has_cr_ending = any(line.endswith("\r") for line in lines)
        if layout.skips_spaces or self.options.footer_row_count or has_cr_ending:
            self._rewrite_records()
        elif layout.data_line <= 2:
            self._set_relation(self._path, has_header=layout.data_line == 2)
        else:
            self._copy_data_lines()

    def locate_row(self, row_index: int) -> str:
        record = next(islice(self._read_data_records(), row_index, None), None)
        return self._format_line(record.first_line) if record else self.name

    def select_rows(self, expressions: Sequence[str], suffix_sql: str = "") -> list[Any]:
        if not self._is_rewritten:
            try:
                return self.engine.run_query(self._build_query(expressions, suffix_sql))
            except EngineError:
                self._raise_if_stopped()
                self._rewrite_records()
        return super().select_rows(expressions, suffix_sql)

    def scan_rows(self, aggregates: Sequence[str]) -> tuple[int, Sequence[Any]]:
        names = self._layout.names
        # The first field of a concatenated file may begin with a byte-order mark.
        tests = [f"c{index} = {quote_literal(name)}" for index, name in enumerate(names) if index]
        is_header_sql = " AND ".join(tests[:3]) or "false"
        is_header_sql += f" AND ends_with(coalesce(c0, ''), {quote_literal(names[0])})"
        row_count, (has_header, *values) = super().scan_rows(
            [f"bool_or({is_header_sql})", *aggregates]
        )
        if has_header:
            location, _ = self.find_row(is_header_sql, "c0")
            raise ProcessFailed(f"{location}: The line repeats the header. Remove the line.")
        if self.options.footer_row_count is None and row_count > 1:
            self._check_last_row(row_count)
        return row_count, values

    def _read_sample(self) -> list[str]:
        first_line = max(self.options.header_line or 0, self.options.data_line or 0)
        with open_text(self._path) as file:
            lines = list(islice(file, first_line + _SAMPLE_LINE_COUNT))
        for number, line in enumerate(lines, 1):
            check_text(line, self._format_line(number))
        if lines and "\0" in lines[0]:
            raise ProcessFailed(
                f"{self._format_line(1)}: The line has NUL characters. Set 'format' on <Load>, or "
                "'encoding', as in encoding=\"utf-16-le\"."
            )
        return lines

    def _build_value_sql(self, sql: str) -> str:
        marker = self.options.null_marker
        return f"nullif({sql}, {quote_literal(marker)})" if marker else sql

    def _set_relation(self, path: Path, *, has_header: bool = False) -> None:
        column_count = len(self.columns)
        first_value_sql = f"coalesce({', '.join(f'c{index}' for index in range(column_count))})"
        # In a file with one column, a line of spaces is valid CSV.
        condition_sql = "trim(c0) <> ''" if column_count == 1 else f"{first_value_sql} IS NOT NULL"
        self.from_sql = (
            f"(FROM read_csv({quote_literal(path)}, {CSV_OPTIONS_SQL}, header = {has_header}, "
            f"delim = {quote_literal(self._layout.delimiter)}, quote = '\"', escape = '\"', "
            f"strict_mode = true, "
            f"{build_text_columns_sql(column_count)}) WHERE {condition_sql})"
        )

    def _copy_data_lines(self) -> None:
        path = self.engine.allocate_path()
        with (
            open_text(self._path) as file,
            path.open("w", encoding="utf-8", errors="surrogateescape", newline="") as output,
        ):
            deque(islice(file, self._layout.data_line - 1), maxlen=0)
            copy_stream(file, output, self._raise_if_stopped)
        self._set_relation(path)

    def _read_data_records(self, *, is_strict: bool = False) -> Iterator[CsvRecord]:
        layout = self._layout
        with open_text(self._path) as file:
            try:
                for record in read_records(
                    islice(file, layout.data_line - 1, None),
                    layout.delimiter,
                    layout.data_line,
                    skipinitialspace=layout.skips_spaces,
                    strict=is_strict,
                ):
                    self._raise_if_stopped()
                    yield record
            except csv.Error as error:
                raise self._build_syntax_error(error) from None

    def _rewrite_records(self) -> None:
        """Validate each record, and query a copy that has only the data records."""
        path, column_count = self.engine.allocate_path(), len(self.columns)
        footer: deque[CsvRecord] = deque()
        with path.open("wb") as output:
            for record in self._read_data_records(is_strict=True):
                footer.append(record)
                if len(footer) > (self.options.footer_row_count or 0):
                    output.write(self._encode_record(footer.popleft()))
        self._is_rewritten = True
        values_sql = ", ".join(
            f"{build_unquoted_sql(f'token_file.c{index + 1}')} AS c{index}"
            for index in range(column_count)
        )
        relation_sql = build_relation_sql(path, column_count)
        self.from_sql = f"(SELECT {values_sql} FROM {relation_sql} token_file)"

    def _encode_record(self, record: CsvRecord) -> bytes:
        self._check_record(record)
        fields = record.fields[: len(self.columns)]
        line = encode_line(msgspec.json.encode(field or None) for field in fields)
        if len(line) > MAX_LINE_BYTES:
            raise ProcessFailed(
                f"{self._format_line(record.first_line)}: The row is longer than "
                f"{MAX_LINE_BYTES:,} bytes."
            )
        return line

    def _check_record(self, record: CsvRecord) -> None:
        location = self._format_line(record.first_line)
        check_text("".join(record.fields), location)
        field_count, column_count = len(record.fields), len(self.columns)
        if field_count < column_count:
            raise ProcessFailed(
                f"{location}, column '{self.columns[field_count].name}': The row ends after "
                f"{field_count} of {column_count} fields. Correct the row, or set 'footerRows' on "
                "<Load> if it is a footer."
            )
        if any(field.strip() for field in record.fields[column_count:]):
            raise ProcessFailed(
                f"{location}, column {column_count + 1}: The row has {field_count} fields, and the "
                f"header has {column_count}. Quote each value that contains "
                f"{self._layout.delimiter!r}, or set 'delimiter' or 'headerLine' on <Load>."
            )

    def _check_last_row(self, row_count: int) -> None:
        with self._path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            # `str.splitlines` would also split a value, as at a form feed or U+2028.
            lines = [line.decode(errors="replace") for line in file.read().splitlines()]
        delimiter = self._layout.delimiter
        last_line = next(filter(None, (s.strip(f'{delimiter}" ') for s in reversed(lines))), "")
        label = last_line.partition(delimiter)[0].strip('" ')
        if _TOTAL_LABEL.fullmatch(label):
            raise ProcessFailed(
                f"{self.locate_row(row_count - 1)}: The last row begins with {label!r}, so it may "
                'be a total. On <Load>, set footerRows="1" to skip it, or footerRows="0" to '
                "load it."
            )
        if self._has_padded_footer(lines, row_count):
            raise ProcessFailed(
                f"{self.locate_row(row_count - 1)}: The last row has only the text {label!r}, so "
                "it may be a footer. On <Load>, set 'footerRows' to the number of rows to skip, "
                'or footerRows="0" to load it.'
            )

    def _has_padded_footer(self, lines: Sequence[str], row_count: int) -> bool:
        """Return whether the file's last `lines` end with rows that have only one text.

        Such rows are a footer if they follow a blank line, or are the only text of a typed column.
        """
        delimiter, footer_count, column_index = self._layout.delimiter, 0, 0
        # A line with an odd number of quotes is a part of a longer record.
        tail = list(takewhile(lambda line: line.count('"') % 2 == 0, reversed(lines)))[::-1]
        records = list(read_records(tail, delimiter))
        while records and records[-1].value_count == 1 and footer_count < row_count - 1:
            footer = records.pop()
            if len(self.columns) == 1 or _is_typed_row(footer, records):
                break
            footer_count, column_index = footer_count + 1, footer.width - 1
            # In a file with a blank line after each row, the preceding row follows one too.
            if len(records) > 1 and records[-1].last_line + 1 < footer.first_line:
                if records[-2].last_line + 1 == records[-1].first_line:
                    return True
                break
        if not footer_count or column_index >= len(self.columns):
            return False
        sql = self.columns[column_index].sql
        is_typed_sql = build_match_sql(sql, _TYPED_VALUE.pattern)
        if not _has_month_names(records, column_index):
            is_typed_sql += f" AND NOT {build_match_sql(sql, _MONTH_DATE.pattern)}"
        ((typed_count, text_count),) = self.select_rows(
            [f"count_if({is_typed_sql})", f"count_if(NOT ({is_typed_sql}))"]
        )
        return bool(typed_count) and 0 < text_count <= footer_count

    def _build_syntax_error(self, error: csv.Error) -> ProcessFailed:
        message, line_number = error.args
        return ProcessFailed(
            f"{self._format_line(line_number)}: The row is not valid CSV ({message}). Close each "
            "quoted value, and double each quote inside one."
        )


def _is_typed_row(record: CsvRecord, earlier_records: Sequence[CsvRecord]) -> bool:
    """Return whether the only value of `record` is a number, a date or a timestamp.

    A date with a month name, such as March 2024, is text unless its column has others.
    """
    value = record.fields[record.width - 1]
    return bool(_TYPED_VALUE.fullmatch(value)) and (
        not _MONTH_DATE.fullmatch(value) or _has_month_names(earlier_records, record.width - 1)
    )


def _has_month_names(records: Sequence[CsvRecord], column_index: int) -> bool:
    values = (record.fields[column_index] for record in records if record.width > column_index)
    return any(map(_MONTH_DATE.fullmatch, values))
