"""The rows of all the files of one load."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from decimal import Decimal

from orchestrator.databases.results import Column, Row, ValueType
from orchestrator.databases.table import DestinationTable
from orchestrator.transfer.errors import prefix_errors
from orchestrator.transfer.files.engine import quote_literal
from orchestrator.transfer.files.schema import FILE_COLUMN, ParsedFile
from orchestrator.transfer.files.superseded_rows import exclude_superseded_rows
from orchestrator.transfer.files.versions import FileVersion, build_sort_key
from orchestrator.transfer.listener import TransferListener
from orchestrator.transfer.metadata import get_column_key
from orchestrator.transfer.sources import InsertPlan, RowSource

#: By type: the DuckDB expression that turns canonical text into the value of a `Row`.
_CAST_TEMPLATES: Mapping[ValueType | None, str] = {
    ValueType.BOOLEAN: "({})::BOOLEAN",
    ValueType.INTEGER: "({})::BIGINT",
    ValueType.FLOAT: "({})::DOUBLE",
    ValueType.BINARY: "unhex(({})[3:])",
}
_TEXT_FORMAT = "postgresql text"
#: The backslash comes first, because the other escape sequences contain one.
_ESCAPES = {"\\": r"\\", "\n": r"\n", "\r": r"\r", "\t": r"\t"}


class FileSource(RowSource):
    """Validated files, which are read again for each insert, so that memory use is constant."""

    def __init__(
        self,
        files: Sequence[ParsedFile],
        columns: Mapping[str, Column],
        listener: TransferListener,
        batch_size: int,
        bulk_formats: Sequence[str],
    ) -> None:
        """Raise ProcessFailed if the notation of a value is ambiguous.

        `columns` are by key, and may include the file column. `bulk_formats` are the destination's.
        """
        self._files = [parsed for parsed in files if parsed.row_count]
        self._columns, self._listener = list(columns.values()), listener
        self._batch_size, self._can_insert_text = batch_size, _TEXT_FORMAT in bulk_formats
        #: For each file, the expression for the canonical text of each column.
        self._expressions = [
            [_build_value_sql(parsed, key, column) for key, column in columns.items()]
            for parsed in self._files
        ]

    def keep_latest_rows(
        self,
        key_names: Sequence[str],
        compared_files: Sequence[ParsedFile],
        versions: Mapping[str, FileVersion],
    ) -> None:
        """Omit each row whose values in the columns `key_names` are also in a later file.

        That may be one of `compared_files`, whose own rows are not part of this source.
        """
        keys = set(map(get_column_key, key_names))
        columns = [column for column in self._columns if column.name in keys]
        files = sorted([*self._files, *compared_files], key=lambda p: build_sort_key(p.file.name))
        # The sink reports a key that is not a column.
        if len(files) < 2 or len(columns) < len(keys):
            return
        key_expressions = [[_build_value_sql(p, c.name, c) for c in columns] for p in files]
        row_counts = exclude_superseded_rows([p.file for p in files], key_expressions, versions)
        excluded_counts = {files[index].file: count for index, count in row_counts.items()}
        self._files = [
            parsed._replace(row_count=parsed.row_count - excluded_counts.get(parsed.file, 0))
            for parsed in self._files
        ]

    def get_columns(self) -> list[Column]:
        return self._columns

    def read_batches(self, indexes: Sequence[int]) -> Iterator[Sequence[Row]]:
        types = [self._columns[index].type for index in indexes]
        for (file, _, _), expressions in zip(self._files, self._expressions, strict=True):
            values_sql = ", ".join(
                _CAST_TEMPLATES.get(value_type, "{}").format(expressions[index])
                for index, value_type in zip(indexes, types, strict=True)
            )
            sql = f"SELECT {values_sql} FROM {file.from_sql}"
            with prefix_errors(file.name):
                for rows in file.engine.read_batches(sql, self._batch_size):
                    yield _parse_decimals(rows, types) if ValueType.DECIMAL in types else rows

    def insert_directly(self, table: DestinationTable, plan: InsertPlan) -> int | None:
        if not self._can_insert_text:
            return None
        with closing(self._stream_text(plan)) as chunks:
            return table.insert_encoded(plan.columns, _TEXT_FORMAT, chunks)

    def locate_row(self, row_index: int) -> str | None:
        for file, row_count, _ in self._files:
            if row_index < row_count:
                return file.locate_included_row(row_index)
            row_index -= row_count
        return None

    def _stream_text(self, plan: InsertPlan) -> Generator[bytes]:
        """Yield the rows in the text format of COPY, which has one line for each row."""
        row_count = 0
        for (file, _, _), expressions in zip(self._files, self._expressions, strict=True):
            fields = [
                _build_escaped_sql(expressions[index])
                if self._columns[index].type in (ValueType.TEXT, ValueType.BINARY)
                else expressions[index]
                for index in plan.indexes
            ]
            fields += (_build_escaped_sql(quote_literal(value)) for value in plan.constants)
            fields_sql = ", ".join(rf"coalesce({field}, '\N')" for field in fields)
            line_sql = f"concat_ws('\t', {fields_sql})"
            stream = file.engine.stream_lines(f"SELECT {line_sql} FROM {file.from_sql}")
            with prefix_errors(file.name), closing(stream):
                for chunk in stream:
                    self._listener.raise_if_stopped()
                    yield chunk
                    row_count += chunk.count(b"\n")
                    self._listener.report_rows_written(row_count)


def _build_value_sql(parsed: ParsedFile, key: str, column: Column) -> str:
    if key == FILE_COLUMN:
        return quote_literal(parsed.file.name)
    parser = parsed.parsers.get(key)
    return parser.build_value_sql(column.type) if parser else "NULL::VARCHAR"


def _build_escaped_sql(sql: str) -> str:
    """Return the expression for the text `sql` as a field of the text format of COPY."""
    for character, escape in _ESCAPES.items():
        sql = f"replace({sql}, '{character}', '{escape}')"
    return sql


def _parse_decimals(rows: Sequence[Row], types: Sequence[ValueType | None]) -> list[Row]:
    """Return `rows` with a Decimal for each text in a column whose type is DECIMAL."""
    columns = (
        [None if text is None else Decimal(text) for text in values]
        if value_type is ValueType.DECIMAL
        else values
        for value_type, values in zip(types, zip(*rows, strict=True), strict=True)
    )
    return list(zip(*columns, strict=True))
