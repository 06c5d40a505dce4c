"""An embedded DuckDB with bounded resources and no extension downloads."""

import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

lazy import duckdb

from orchestrator.model.execution_errors import ProcessFailed

MAX_LINE_BYTES = 2_000_000
MAX_COLUMN_COUNT = 2000
#: The options of `read_csv` that disable detection, and that apply `MAX_LINE_BYTES`.
CSV_OPTIONS_SQL = (
    "auto_detect = false, hive_partitioning = false, compression = 'none', "
    f"max_line_size = {MAX_LINE_BYTES}, buffer_size = {4 * MAX_LINE_BYTES}"
)
_MEMORY_LIMIT = "512MB"
_MAX_THREAD_COUNT = 4
_CHUNK_BYTES = 1 << 18


class EngineError(ProcessFailed):
    """DuckDB rejected a statement or a file."""


class Engine:
    """A DuckDB connection, and the temporary directory for its spill files and its inputs."""

    def __init__(self) -> None:
        self._directory = TemporaryDirectory(prefix="sprockit-load-")
        self._file_numbers = count()
        self._connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "memory_limit": _MEMORY_LIMIT,
                "threads": min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT),
                "temp_directory": str(self.allocate_path()),
            }
        )
        self.run_query(
            "SET enable_progress_bar = false; SET enable_external_file_cache = false; "
            "SET read_ahead_depth = 2"
        )

    def allocate_path(self) -> Path:
        """Return an unused path in the temporary directory."""
        return Path(self._directory.name, str(next(self._file_numbers)))

    def run_query(self, sql: str) -> list[tuple[Any, ...]]:
        with _translate_errors():
            return self._connection.execute(sql).fetchall()

    def read_batches(self, sql: str, batch_size: int) -> Iterator[list[tuple[Any, ...]]]:
        """Yield the rows of the query `sql`. Other queries may run between two batches."""
        with _translate_errors(), self._connection.cursor() as cursor:
            cursor.execute(sql)
            while rows := cursor.fetchmany(batch_size):
                yield rows

    def stream_lines(self, sql: str) -> Generator[bytes]:
        """Yield the UTF-8 text of the one-column query `sql`, with a line feed after each value.

        Another thread produces the text meanwhile.
        """
        read_descriptor, write_descriptor = os.pipe()
        options = "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', USE_TMP_FILE false"

        def write_lines() -> None:
            try:
                # Further threads would buffer their rows while the consumer is the slower side.
                self.run_query("SET threads = 1")
                self.run_query(f"COPY ({sql}) TO '/dev/fd/{write_descriptor}' ({options})")
            finally:
                os.close(write_descriptor)

        with ThreadPoolExecutor(1) as pool, os.fdopen(read_descriptor, "rb") as pipe:
            future = pool.submit(write_lines)
            try:
                while chunk := pipe.read(_CHUNK_BYTES):
                    yield chunk
            except BaseException:
                # The writer may be blocked on the full pipe.
                self.interrupt_query()
                while pipe.read(_CHUNK_BYTES):
                    self.interrupt_query()
                raise
            future.result()

    def interrupt_query(self) -> None:
        """End the statement of `run_query`. This is thread-safe."""
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()
        self._directory.cleanup()


def quote_literal(value: object) -> str:
    """Return the text of `value` as a DuckDB string literal, or NULL for None."""
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def build_list_sql(values: Sequence[object]) -> str:
    return f"[{', '.join(map(quote_literal, values))}]"


def build_match_sql(sql: str, pattern: str) -> str:
    """Return the condition that all of the text `sql` matches the regular expression `pattern`."""
    return f"regexp_full_match({sql}, {quote_literal(pattern)})"


def build_text_columns_sql(column_count: int) -> str:
    """Return the option of `read_csv` for the text columns c0, c1 and so on."""
    return "columns = {" + ", ".join(f"c{index}: 'VARCHAR'" for index in range(column_count)) + "}"


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        raise EngineError(str(error).partition("\n")[0]) from None
