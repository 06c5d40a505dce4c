"""Matches the columns of files to those of the output table, and unites their types."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from orchestrator.databases.results import DATE_TYPES, NUMBER_TYPES, Column, ValueType
from orchestrator.databases.table import DestinationTable
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import format_names, format_suggestion
from orchestrator.model.kinds import LoadOptions
from orchestrator.model.process import OutputTable, WriteMode
from orchestrator.model.records import Record
from orchestrator.transfer.files.data_file import DataFile
from orchestrator.transfer.files.parsing import ColumnParser
from orchestrator.transfer.files.profiling import profile_file
from orchestrator.transfer.files.traits import Trait
from orchestrator.transfer.metadata import METADATA_COLUMNS, get_column_key

FILE_COLUMN = "sprockit_file"
#: The values of each type also fit the later types of its sequence.
_WIDENING_SEQUENCES = (
    (ValueType.INTEGER, ValueType.DECIMAL),
    (ValueType.INTEGER, ValueType.FLOAT),
    (ValueType.DATE, ValueType.TIMESTAMP),
)
_SEPARATORS = re.compile(r"[-_ ]")


class InferredColumn(Record, frozen=True):
    """A column that a load has created. SQLite's column types do not identify dates or booleans."""

    #: None while all values are NULL.
    type: ValueType | None
    #: The column's type in the table. The entry is obsolete if that has been altered.
    native_type: str | None


class TableSchema(NamedTuple):
    """The output table's columns before a load. Keys are from `get_column_key`."""

    columns: Mapping[str, Column]
    inferred_columns: Mapping[str, InferredColumn]

    @property
    def file_column_name(self) -> str | None:
        return column.name if (column := self.columns.get(FILE_COLUMN)) else None

    @property
    def data_keys(self) -> list[str]:
        return [key for key in self.columns if key not in (*METADATA_COLUMNS, FILE_COLUMN)]


class ParsedFile(NamedTuple):
    file: DataFile
    row_count: int
    #: By column key.
    parsers: Mapping[str, ColumnParser]


class SchemaBuilder:
    """Derives the columns of one load from its files and its output table."""

    def __init__(
        self,
        table: DestinationTable,
        schema: TableSchema,
        output: OutputTable,
        options: LoadOptions,
    ) -> None:
        self._table, self._schema, self._output = table, schema, output
        self._declared_types = {
            get_column_key(name): ValueType(type_name) for name, type_name in options.column_types
        }
        self.files: list[ParsedFile] = []
        #: The files of which a merge needs only the keys.
        self.compared_files: list[ParsedFile] = []
        #: The keys of the files' columns, as an ordered set.
        self._keys: dict[str, None] = {}

    def add_file(self, file: DataFile) -> None:
        """Validate every value of `file`, and add its columns."""
        keys = self._match_columns(file)
        if not file.omits_empty_columns:
            self._check_renamed_columns(file, keys.values())
        parsed = self._parse_file(file, keys)
        for key, parser in parsed.parsers.items():
            if key in self._schema.inferred_columns and key not in self._declared_types:
                if parser.profile.expected_type in NUMBER_TYPES:
                    parser.check_identifiers()
                elif parser.profile.expected_type in DATE_TYPES:
                    parser.check_offsets()
        self._keys |= dict.fromkeys(parsed.parsers)
        self.files.append(parsed)

    def add_compared_file(self, file: DataFile) -> None:
        """Parse the merge key of `file`, whose other columns need not match the table's."""
        parsed = self._parse_file(file, self._match_columns(file))
        keys = set(map(get_column_key, self._output.key))
        parsers = {key: parser for key, parser in parsed.parsers.items() if key in keys}
        self.compared_files.append(parsed._replace(parsers=parsers))

    def build_columns(self) -> dict[str, Column]:
        """Return the columns of all files by key, without the file column."""
        keys, schema = list(self._keys), self._schema
        for key in self._declared_types if keys else ():
            if key not in keys and key not in schema.columns:
                raise ProcessFailed(
                    f"'columnTypes' names '{key}', which is not a column of the files."
                    + format_suggestion(key, keys)
                )
        # A merge would overwrite the values of a column that was left out of a CSV file.
        if self._output.mode is not WriteMode.MERGE or all(
            parsed.file.omits_empty_columns or not parsed.row_count for parsed in self.files
        ):
            keys += (key for key in schema.inferred_columns if key not in keys)
        elif incomplete := [
            (parsed.file.name, key)
            for parsed in self.files
            for key in (*keys, *schema.inferred_columns)
            if key not in parsed.parsers and key in schema.columns and parsed.row_count
        ]:
            raise ProcessFailed(
                "{}: The file has no column '{}', so a merge would replace its values with NULL. "
                "Add the column to the file, or drop it from the table.".format(*incomplete[0])
            )
        return {key: self._build_column(key) for key in keys or schema.data_keys}

    def _parse_file(self, file: DataFile, keys: Mapping[str, str]) -> ParsedFile:
        expected_types = {name: self._get_expected_type(key) for name, key in keys.items()}
        row_count, profiles = profile_file(file, expected_types)
        parsers = {
            key: ColumnParser(file, profile, profiles)
            for profile in profiles
            if (key := keys[profile.column.name]) != FILE_COLUMN
        }
        return ParsedFile(file, row_count, parsers)

    def _match_columns(self, file: DataFile) -> dict[str, str]:
        """Return the key of each column of `file`, by name.

        A name that is not known matches one that differs only in spaces, hyphens and underscores.
        """
        keys = {c.name: get_column_key(self._table.truncate_name(c.name)) for c in file.columns}
        if len(set(keys.values())) < len(keys):
            raise ProcessFailed(f"{file.name}: Two column names are equal after their truncation.")
        known_keys = dict.fromkeys([*self._schema.data_keys, *self._keys])
        unmatched = {_SEPARATORS.sub("", k): k for k in known_keys if k not in keys.values()}
        for name, key in keys.items():
            if key not in known_keys:
                keys[name] = unmatched.pop(_SEPARATORS.sub("", key), key)
        return keys

    def _check_renamed_columns(self, file: DataFile, keys: Collection[str]) -> None:
        missing_keys = [key for key in self._schema.inferred_columns if key not in keys]
        new_keys = [key for key in keys if key not in self._schema.columns]
        if missing_keys and new_keys:
            raise ProcessFailed(
                f"{file.name}: The file lacks the table's columns {format_names(missing_keys)}, "
                f"and has the new columns {format_names(new_keys)}, so a column may have been "
                "renamed. Correct the header, or rename or add the columns in the table."
            )

    def _get_expected_type(self, key: str) -> ValueType | None:
        schema = self._schema
        if key in self._declared_types:
            return self._declared_types[key]
        if key in schema.inferred_columns:
            return schema.inferred_columns[key].type
        if column := schema.columns.get(key):
            return self._table.get_declared_type(column) or ValueType.TEXT
        is_discarded = (
            self._output.ignores_extra_columns and schema.columns and not schema.inferred_columns
        )
        return ValueType.TEXT if is_discarded or key == FILE_COLUMN else None

    def _build_column(self, key: str) -> Column:
        files = (*self.files, *self.compared_files)
        parsers = [parsed.parsers[key] for parsed in files if key in parsed.parsers]
        expected_type = self._get_expected_type(key)
        has_text = any(parser.type is ValueType.TEXT for parser in parsers)
        if any(Trait.MATCHES_FORMAT in parser.profile.traits for parser in parsers) and (
            has_text or any(parser.type in DATE_TYPES for parser in parsers)
        ):
            for parser in parsers:
                parser.check_dates()
        if expected_type is None and has_text:
            return Column(key, ValueType.TEXT)
        types = {parser.resolve_type() for parser in parsers}
        if expected_type is None:
            value_type = _unite_types(types)
            if value_type is ValueType.DECIMAL and self._would_round(key):
                value_type = ValueType.TEXT
            return Column(key, value_type)
        if expected_type in NUMBER_TYPES:
            return self._build_number_column(key, expected_type, types, parsers)
        if ValueType.ZONED in types and expected_type in DATE_TYPES:
            return Column(key, ValueType.ZONED)
        if expected_type is ValueType.ZONED and key in self._schema.columns and any(types):
            return Column(key, ValueType.TIMESTAMP)
        has_time = expected_type is ValueType.DATE and ValueType.TIMESTAMP in types
        return Column(key, ValueType.TIMESTAMP if has_time else expected_type)

    def _build_number_column(
        self,
        key: str,
        expected_type: ValueType,
        types: Collection[ValueType | None],
        parsers: Sequence[ColumnParser],
    ) -> Column:
        """Return a column whose type makes the sink check each value that could be rounded."""
        if expected_type is ValueType.FLOAT:
            is_long = any(
                Trait.LONG in parser.profile.traits
                or parser.profile.column.declared_type in (ValueType.INTEGER, ValueType.DECIMAL)
                for parser in parsers
            )
            is_checked = is_long and key in self._schema.columns
            return Column(key, ValueType.DECIMAL if is_checked else ValueType.FLOAT)
        if ValueType.DECIMAL not in types:
            if ValueType.FLOAT in types:
                return Column(key, ValueType.FLOAT)
            is_new = key not in self._schema.columns
            return Column(key, expected_type if is_new else ValueType.INTEGER)
        scales = [parser.profile.scale for parser in parsers]
        scale = None if None in scales else max(filter(None, scales), default=0)
        return Column(key, ValueType.DECIMAL, scale if key in self._schema.columns else None)

    def _would_round(self, key: str) -> bool:
        """Return whether a new decimal column of the table would change a value of `key`."""
        column = Column(key, ValueType.DECIMAL)
        if not (check := self._table.build_new_column_check(column)):
            return False
        for file, _, parsers in self.files:
            parser = parsers.get(key)
            if parser and (Trait.LONG in parser.profile.traits or not parser.profile.is_parsed):
                sql = f"SELECT {parser.build_value_sql(column.type)} FROM {file.from_sql}"
                for rows in file.engine.read_batches(sql, 10_000):
                    if any(value and check(value) for (value,) in rows):
                        return True
        return False


def _unite_types(types: Iterable[ValueType | None]) -> ValueType | None:
    """Return the narrowest type for values of all `types`. None is the type of NULL."""
    known_types = set(filter(None, types))
    if len(known_types) <= 1:
        return next(iter(known_types), None)
    return next((s[-1] for s in _WIDENING_SEQUENCES if known_types <= set(s)), ValueType.TEXT)
