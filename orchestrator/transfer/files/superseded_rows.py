"""Finds the rows of a merge whose key is also in a later file."""

from collections.abc import Mapping, Sequence

from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.transfer.errors import prefix_errors
from orchestrator.transfer.files.data_file import DataFile
from orchestrator.transfer.files.versions import FileVersion


def exclude_superseded_rows(
    files: Sequence[DataFile],
    key_expressions: Sequence[Sequence[str]],
    versions: Mapping[str, FileVersion],
) -> dict[int, int]:
    """Exclude each row whose key is in a later one of `files`, which are sorted by name.

    `key_expressions` has the expressions for the key of each file. Return the number of excluded
    rows by file index. Raise ProcessFailed if the later file has an earlier modification time.
    """
    engine = files[0].engine
    # One column for each part of the key is several times faster to join than a list.
    key_names = [f"key{index}" for index in range(len(key_expressions[0]))]
    engine.run_query(
        "CREATE OR REPLACE TABLE row_keys (file_index INT, row_index BIGINT, "
        f"{', '.join(f'{name} VARCHAR' for name in key_names)})"
    )
    for index, (file, expressions) in enumerate(zip(files, key_expressions, strict=True)):
        with prefix_errors(file.name):
            engine.run_query(
                f"INSERT INTO row_keys SELECT {index}, row_number() OVER () - 1, "
                f"{', '.join(expressions)} FROM {file.from_sql}"
            )
    key_sql = ", ".join(key_names)
    engine.run_query(
        "CREATE OR REPLACE TABLE superseded_rows AS SELECT file_index, row_index, last_index "
        f"FROM row_keys JOIN (SELECT {key_sql}, max(file_index) AS last_index FROM row_keys "
        f"GROUP BY ALL HAVING min(file_index) < last_index) USING ({key_sql}) "
        "WHERE file_index < last_index; DROP TABLE row_keys"
    )
    row_counts: dict[int, int] = {}
    for index, last_index, row_index, row_count in engine.run_query(
        "SELECT file_index, last_index, min(row_index), count(*) FROM superseded_rows "
        "GROUP BY ALL ORDER BY ALL"
    ):
        file, last_name = files[index], files[last_index].name
        if versions[last_name].mtime_ns < versions[file.name].mtime_ns:
            raise ProcessFailed(
                f"{file.locate_row(row_index)}: The row's key is also in {last_name}, which has a "
                "later name but an earlier modification time, so either row may be the current "
                "one. Rename or touch the files so that both orders agree, or move the obsolete "
                "file out of the pattern."
            )
        row_counts[index] = row_counts.get(index, 0) + row_count
    for index in row_counts:
        files[index].exclude_rows(
            f"SELECT row_index FROM superseded_rows WHERE file_index = {index}"
        )
    return row_counts
