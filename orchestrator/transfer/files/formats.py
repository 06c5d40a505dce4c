"""Selects the reader for a file."""

from collections.abc import Callable
from pathlib import Path

from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.kinds import LoadOptions
from orchestrator.transfer.files.csv_file import CsvFile
from orchestrator.transfer.files.data_file import DataFile
from orchestrator.transfer.files.decoding import is_compressed
from orchestrator.transfer.files.engine import Engine
from orchestrator.transfer.files.json_file import JsonLinesFile
from orchestrator.transfer.files.parquet_file import ParquetFile

_CLASSES_BY_FORMAT: dict[str, type[DataFile]] = {
    "csv": CsvFile,
    "jsonl": JsonLinesFile,
    "parquet": ParquetFile,
}
_FORMATS_BY_SUFFIX = dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl") | dict.fromkeys(
    (".parquet", ".parq", ".pq"), "parquet"
)
_UNSUPPORTED_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".xml", ".zip", ".tar", ".tgz", ".7z")


def open_data_file(
    name: str,
    root: Path,
    engine: Engine,
    options: LoadOptions,
    raise_if_stopped: Callable[[], None],
) -> DataFile:
    """Open the file `name`, relative to `root`, in the format of `options` or of its suffix."""
    path = root / name
    suffix = (path.with_suffix("") if is_compressed(path) else path).suffix.lower()
    if options.file_format is None and suffix in _UNSUPPORTED_SUFFIXES:
        raise ProcessFailed(
            f"{name}: <Load> cannot read {suffix} files. Provide CSV, Parquet or JSON Lines."
        )
    file_format = options.file_format or _FORMATS_BY_SUFFIX.get(suffix, "csv")
    return _CLASSES_BY_FORMAT[file_format](name, path, engine, options, raise_if_stopped)
