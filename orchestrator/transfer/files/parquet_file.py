"""Reads a Parquet file."""

import re

from orchestrator.databases.results import NUMBER_TYPES, ValueType
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.transfer.errors import prefix_errors
from orchestrator.transfer.files.data_file import (
    DataFile,
    FileColumn,
    check_column_names,
    normalize_column_name,
)
from orchestrator.transfer.files.engine import quote_literal

#: By pattern of DuckDB's type name.
_VALUE_TYPES = {
    "BOOLEAN": ValueType.BOOLEAN,
    "U?(TINYINT|SMALLINT|INTEGER)|BIGINT": ValueType.INTEGER,
    r"UBIGINT|U?HUGEINT|DECIMAL\(.*\)": ValueType.DECIMAL,
    "FLOAT|DOUBLE": ValueType.FLOAT,
    "DATE": ValueType.DATE,
    "TIME": ValueType.TIME,
    "TIMESTAMP(_S|_MS)?": ValueType.TIMESTAMP,
    "UUID": ValueType.UUID,
}
_UNREADABLE_MESSAGE = "The file is damaged, or uses a Parquet feature that DuckDB cannot read"
_NESTED_TYPE = re.compile(r".*\]|(STRUCT|MAP|UNION|TUPLE)\(.*|VARIANT", re.DOTALL)


class ParquetFile(DataFile):
    def _read_structure(self) -> None:
        path_sql = quote_literal(self._path)
        # As a TIMESTAMP, an INT96 value would lose its nanoseconds.
        self.from_sql = f"read_parquet({path_sql}, hive_partitioning = false, int96_as = 'struct')"
        try:
            with prefix_errors(f"{self.name}: {_UNREADABLE_MESSAGE}"):
                schema = self.engine.run_query(f"DESCRIBE FROM {self.from_sql}")
                elements = self.engine.run_query(
                    f"SELECT name, coalesce(num_children, 0), type FROM parquet_schema({path_sql})"
                )
        except ProcessFailed as error:
            raise ProcessFailed(str(error).replace(str(self._path), self.name)) from None
        # DESCRIBE would add a suffix to a name that differs from another only in case.
        fields = _list_top_level_fields(elements)
        names = [normalize_column_name(name) for name, _ in fields]
        check_column_names(names, self.name)
        self.from_sql += f" t({', '.join(f'c{index}' for index in range(len(names)))})"
        self.columns = [
            _build_column(name, f"c{index}", type_name, physical_type=fields[index][1])
            for index, (name, (_, type_name, *_)) in enumerate(zip(names, schema, strict=True))
        ]

    def locate_row(self, row_index: int) -> str:
        return f"{self.name}, row {row_index + 1}"


def _list_top_level_fields(elements: list[tuple[str, int, str]]) -> list[tuple[str, str]]:
    """Return the name and physical type of the root's children.

    `elements` has each schema element's name, child count and physical type, in preorder.
    """
    fields, descendant_count = [], 0
    for name, child_count, physical_type in elements[1:]:
        if descendant_count:
            descendant_count -= 1
        else:
            fields.append((name, physical_type))
        descendant_count += child_count
    return fields


def _build_column(name: str, sql: str, type_name: str, physical_type: str) -> FileColumn:
    # A repeated field is a list of structs.
    if physical_type == "INT96" and type_name.endswith(")"):
        return FileColumn(name, f"{sql}.date || ' ' || {sql}.time", is_string=True)
    if _NESTED_TYPE.fullmatch(type_name):
        return FileColumn(name, f"to_json({sql})::VARCHAR", ValueType.TEXT)
    if type_name == "BLOB":
        return FileColumn(name, f"'\\x' || hex({sql})", ValueType.BINARY)
    if type_name == "TIMESTAMP WITH TIME ZONE":
        text_sql = f"make_timestamp(epoch_us({sql}))::VARCHAR || '+00:00'"
        return FileColumn(
            name,
            f"CASE WHEN isfinite({sql}) THEN {text_sql} ELSE {sql}::VARCHAR END",
            ValueType.ZONED,
        )
    if type_name.startswith("TIMESTAMP") and "_NS" in type_name:
        # The values decide whether a timestamp column can hold them.
        return FileColumn(name, f"{sql}::VARCHAR", is_string=True)
    value_type = next(
        (t for pattern, t in _VALUE_TYPES.items() if re.fullmatch(pattern, type_name)),
        ValueType.TEXT,
    )
    is_number = value_type in NUMBER_TYPES
    scale = int(match[1]) if (match := re.fullmatch(r"DECIMAL\(\d+, ?(\d+)\)", type_name)) else None
    return FileColumn(name, f"{sql}::VARCHAR", value_type, is_number=is_number, scale=scale)
