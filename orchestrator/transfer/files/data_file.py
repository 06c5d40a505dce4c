"""The interface through which a file of any format is queried."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.databases.results import ValueType
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import collapse_whitespace
from orchestrator.model.kinds import LoadOptions
from orchestrator.transfer.errors import prefix_errors
from orchestrator.transfer.files.decoding import convert_to_utf8, decompress_file
from orchestrator.transfer.files.engine import MAX_COLUMN_COUNT, Engine


class FileColumn(NamedTuple):
    """A column of one file."""

    #: In lower case.
    name: str
    #: The DuckDB expression for its value as text.
    sql: str
    #: Set if the format declares the type. `sql` then gives that type's canonical text.
    declared_type: ValueType | None = None
    #: The format declares some values as strings, so digits are not inferred to be numbers.
    is_string: bool = False
    #: The format declares some values as numbers, so a point is always the decimal separator.
    is_number: bool = False
    #: The number of fractional digits, if the format declares it.
    scale: int | None = None


class DataFile(ABC):
    """One file, as a DuckDB relation."""

    #: The FROM clause for the file's rows, in order.
    from_sql: str
    columns: list[FileColumn]
    #: The format omits a column that has no values.
    omits_empty_columns = False

    def __init__(
        self,
        name: str,
        path: Path,
        engine: Engine,
        options: LoadOptions,
        raise_if_stopped: Callable[[], None],
    ) -> None:
        """Read the structure of the file at `path`, which messages and rows identify by `name`."""
        self.name, self.engine, self.options = name, engine, options
        self._raise_if_stopped = raise_if_stopped
        self._has_excluded_rows = False
        self._path = engine.allocate_path()
        with prefix_errors(name):
            decompress_file(path, self._path, raise_if_stopped)
        self._read_structure()

    @abstractmethod
    def _read_structure(self) -> None:
        """Set `from_sql` and `columns`."""

    @abstractmethod
    def locate_row(self, row_index: int) -> str:
        """Return the file's name, and the position of the row at the 0-based `row_index`."""

    def exclude_rows(self, row_indexes_sql: str) -> None:
        """Omit from `from_sql` the rows whose 0-based indexes `row_indexes_sql` selects."""
        self._has_excluded_rows = True
        self.from_sql = (
            f"(FROM (SELECT *, row_number() OVER () - 1 AS row_index FROM {self.from_sql}) "
            f"ANTI JOIN ({row_indexes_sql}) USING (row_index) ORDER BY row_index)"
        )

    def locate_included_row(self, row_index: int) -> str:
        """Call `locate_row` for a `row_index` that does not count the excluded rows."""
        if self._has_excluded_rows:
            suffix_sql = f"ORDER BY row_index LIMIT 1 OFFSET {row_index}"
            ((row_index,),) = self.select_rows(["row_index"], suffix_sql)
        return self.locate_row(row_index)

    def select_rows(self, expressions: Sequence[str], suffix_sql: str = "") -> list[Any]:
        """Return the values of `expressions`, which may be aggregates, for the file's rows."""
        with prefix_errors(self.name):
            return self.engine.run_query(self._build_query(expressions, suffix_sql))

    def scan_rows(self, aggregates: Sequence[str]) -> tuple[int, Sequence[Any]]:
        """Validate the structure of all rows. Return their count, and the `aggregates`."""
        ((row_count, *values),) = self.select_rows(["count(*)", *aggregates])
        return row_count, values

    def find_row(self, condition_sql: str, value_sql: str) -> tuple[str, str]:
        """Return the location and `value_sql` of the first row that meets `condition_sql`."""
        ((row_index, value),) = self.select_rows(
            ["row_number() OVER () - 1", value_sql], f"QUALIFY {condition_sql} LIMIT 1"
        )
        return self.locate_row(row_index), value

    def _build_query(self, expressions: Sequence[str], suffix_sql: str) -> str:
        return f"SELECT {', '.join(expressions)} FROM {self.from_sql} {suffix_sql}"

    def _convert_to_utf8(self) -> None:
        with prefix_errors(self.name):
            self._path = convert_to_utf8(
                self._path,
                self.options.encoding,
                self.engine.allocate_path(),
                self._raise_if_stopped,
            )

    def _format_line(self, line_number: int) -> str:
        return f"{self.name}, line {line_number}"


def normalize_column_name(name: str) -> str:
    return collapse_whitespace(name).lower()


def check_column_names(names: Sequence[str], location: str) -> None:
    """Raise ProcessFailed if the normalized `names` are too many, or have a duplicate."""
    if len(names) > MAX_COLUMN_COUNT:
        raise ProcessFailed(f"{location}: The file has more than {MAX_COLUMN_COUNT:,} columns.")
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ProcessFailed(f"{location}: Two columns are named '{duplicates[0]}'. Rename one.")
