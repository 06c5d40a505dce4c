"""Decides which files a load reads, from the record of the files that its table has received."""

import re
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import NamedTuple, Self

from orchestrator.databases.results import Column
from orchestrator.databases.table import DestinationTable
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import format_names
from orchestrator.model.process import WriteMode
from orchestrator.model.records import Record
from orchestrator.transfer.files.decoding import is_compressed
from orchestrator.transfer.files.schema import FILE_COLUMN, TableSchema
from orchestrator.transfer.files.versions import FileVersion, MatchedFiles, build_sort_key
from orchestrator.transfer.metadata import get_column_key
from orchestrator.transfer.state import TransferState

_MAX_NAMES_PER_STATEMENT = 500
_YEAR_FIRST_DATE = re.compile(r"(?<!\d)20\d\d[-_/]?[01]\d[-_/]?[0-3]\d")


class LoadedFile(Record, frozen=True):
    version: FileVersion
    digest: str
    #: The number of rows that the file has added to the table.
    row_count: int


class _FileOrder(NamedTuple):
    """The properties that show whether one file of a merge is later than another."""

    sort_key: tuple[str, str]
    mtime_ns: int
    is_dated: bool

    def is_later_than(self, other: Self) -> bool:
        # Names without a date may be in no order, so the modification times must agree.
        return self.sort_key > other.sort_key and (
            self.mtime_ns >= other.mtime_ns or (self.is_dated and other.is_dated)
        )


@dataclass
class LoadPlan:
    """The changes that bring a table up to date with the matched files."""

    #: The files whose rows are stored.
    loaded_names: list[str] = field(default_factory=list)
    #: Those of `loaded_names` whose earlier rows are deleted.
    replaced_names: list[str] = field(default_factory=list)
    #: The former name of each file that was moved, by its new name, in the order of renaming.
    former_names: dict[str, str] = field(default_factory=dict)
    #: Unchanged files that a merge reads only for their keys, which supersede earlier files' rows.
    compared_names: list[str] = field(default_factory=list)
    #: Loaded files that no longer match, and that are later than one of `loaded_names`.
    protected_names: list[str] = field(default_factory=list)
    #: The entries of the history without the effect of `loaded_names`, by file name.
    entries: dict[str, LoadedFile] = field(default_factory=dict)


class FileHistory:
    """The files that one table has received, as of the instance's construction."""

    def __init__(self, table: DestinationTable, schema: TableSchema, files: MatchedFiles) -> None:
        self._table, self._schema, self._files = table, schema, files
        self._state = TransferState(table, LoadedFile, "file")
        self._stored_entries = self._state.load_entries()
        self.has_rows = bool(schema.columns) and table.has_matching_row({})
        self.entries = self._stored_entries
        if not schema.columns or (
            not self.has_rows and any(entry.row_count for entry in self.entries.values())
        ):
            self.entries = {}

    @property
    def has_loaded_files(self) -> bool:
        """Whether the table has ever received a file, even if it has since been emptied."""
        return bool(self._schema.columns and self._stored_entries) or (
            self.has_rows and self._schema.file_column_name is not None
        )

    def plan_load(self, mode: WriteMode, on_change: str, *, is_full_refresh: bool) -> LoadPlan:
        """Compare the matched files with the history. `on_change` is the attribute of <Load>."""
        files = self._files
        if not files.versions:
            return LoadPlan(entries=dict(self._stored_entries))
        if mode is WriteMode.REPLACE:
            return LoadPlan(list(files.versions))
        plan = LoadPlan(entries=dict(self.entries))
        self._find_respelled_files(plan)
        changed_names = self._find_changed_files(plan)
        new_names = [name for name in files.versions if name not in plan.entries]
        self._find_moved_files(plan, new_names, changed_names)
        for name, row_count in self._count_rows_by_file(
            [name for name in new_names if name not in plan.entries]
        ).items():
            plan.entries[name] = self._build_entry(name, row_count)
        changed_names = [
            name
            for name in changed_names
            if name in plan.entries and plan.entries[name].version != files.versions[name]
        ]
        if is_full_refresh:
            plan.loaded_names = list(files.versions)
            if mode is WriteMode.APPEND or self._schema.file_column_name:
                plan.replaced_names = [name for name in files.versions if name in plan.entries]
                self._check_replaceable(plan, "--full-refresh")
            return plan
        plan.loaded_names = sorted({*changed_names, *(files.versions.keys() - plan.entries.keys())})
        changed_names = [name for name in changed_names if plan.entries[name].row_count]
        if mode is WriteMode.MERGE:
            self._add_later_files(plan)
        elif changed_names and on_change == "replace":
            plan.replaced_names = changed_names
            self._check_replaceable(plan, 'onChange="replace"')
        elif changed_names and on_change == "fail":
            raise ProcessFailed(
                f"The contents of {format_names(changed_names)} have changed since the load into "
                f'{self._table.name}. On <Load>, set onChange="replace" to replace the rows of a '
                'changed file, or onChange="append" to add its rows to the earlier ones.'
            )
        return plan

    def update_earlier_rows(self, plan: LoadPlan) -> None:
        """Rename the rows of moved files, and delete the rows of replaced files."""
        table, column_name = self._table, self._schema.file_column_name
        if column_name is None:
            if plan.replaced_names:
                table.delete_rows({})
            return
        for name, former_name in plan.former_names.items():
            table.update_rows(column_name, name, {column_name: former_name})
        for names in batched(plan.replaced_names, _MAX_NAMES_PER_STATEMENT, strict=False):
            table.delete_rows({column_name: list(names)})

    @contextmanager
    def protect_later_rows(self, plan: LoadPlan, key_names: Sequence[str]) -> Iterator[None]:
        """Raise ProcessFailed if the block may overwrite a row with that of an earlier file.

        Only the rows of `plan.protected_names` are checked. `key_names` are the merge's key.
        """
        table, columns = self._table, self._schema.columns
        keys = [get_column_key(table.truncate_name(name)) for name in key_names]
        if not plan.protected_names:
            yield
            return
        if not columns.keys() >= {*keys, FILE_COLUMN}:
            raise _build_overwrite_error(plan.loaded_names, plan.protected_names)
        stage_columns = [columns[key] for key in dict.fromkeys([*keys, FILE_COLUMN])]
        stage, file_name = (
            table.create_staging_table("protected", stage_columns),
            columns[FILE_COLUMN].name,
        )
        for names in batched(plan.protected_names, _MAX_NAMES_PER_STATEMENT, strict=False):
            condition_sql, values = table.build_condition_sql({file_name: list(names)})
            table.session.execute_dml(
                f"INSERT INTO {stage.full_name} SELECT {table.join_names(stage_columns)} "
                f"FROM {table.full_name} WHERE {condition_sql}",
                *values,
            )
        stage.prepare_join([columns[key] for key in keys])
        yield
        file_sqls = [f"{alias}.{table.quote_name(file_name)}" for alias in "ts"]
        file_sqls += [table.get_exact_sql(sql, Column(file_name)) for sql in file_sqls]
        quoted_keys = (table.quote_name(columns[key].name) for key in keys)
        for name, protected_name, *_ in table.session.run_query(
            f"SELECT DISTINCT {', '.join(file_sqls)} FROM {table.full_name} t "
            f"JOIN {stage.full_name} s ON {' AND '.join(f't.{k} = s.{k}' for k in quoted_keys)}"
        ):
            if (
                name in plan.loaded_names
                and protected_name in plan.protected_names
                and self._get_order(plan, protected_name).is_later_than(self._get_order(plan, name))
            ):
                raise _build_overwrite_error([name], [protected_name])

    def save_entries(self, plan: LoadPlan, row_counts: Mapping[str, int]) -> None:
        """Store the history that results from `plan`. `row_counts` are by the files to record."""
        entries, replaced_names = dict(plan.entries), set(plan.replaced_names)
        for name, row_count in row_counts.items():
            is_added = name in entries and name not in replaced_names
            if is_added and entries[name].version == self._files.versions[name]:
                continue
            earlier_count = entries[name].row_count if is_added else 0
            entries[name] = self._build_entry(name, earlier_count + row_count)
        changed_entries = {n: e for n, e in entries.items() if self._stored_entries.get(n) != e}
        deleted_names = self._stored_entries.keys() - entries.keys()
        if changed_entries or deleted_names:
            self._state.save_entries(changed_entries, deleted_names)

    def _build_entry(self, name: str, row_count: int) -> LoadedFile:
        return LoadedFile(self._files.versions[name], self._files.compute_digest(name), row_count)

    def _add_later_files(self, plan: LoadPlan) -> None:
        """Compare, or else protect, each loaded file that follows one of `loaded_names`."""
        versions, loaded_names = self._files.versions, set(plan.loaded_names)
        if not loaded_names:
            return
        plan.loaded_names.sort(key=build_sort_key)
        orders = [self._get_order(plan, name) for name in plan.loaded_names]
        for name, entry in plan.entries.items():
            if name in loaded_names or not entry.row_count:
                continue
            if (order := self._get_order(plan, name)).sort_key < orders[0].sort_key:
                continue
            if name in versions:
                plan.compared_names.append(name)
            elif any(map(order.is_later_than, orders)):
                plan.protected_names.append(name)

    def _get_order(self, plan: LoadPlan, name: str) -> _FileOrder:
        """Return the order of the last loaded version of `name`, or else of its current one."""
        entry = self.entries.get(plan.former_names.get(name, name))
        version = entry.version if entry else self._files.versions[name]
        return _FileOrder(
            build_sort_key(name), version.mtime_ns, bool(_YEAR_FIRST_DATE.search(name))
        )

    def _find_respelled_files(self, plan: LoadPlan) -> None:
        """Transfer the entry of each file that is now matched by another path to the same file."""
        root, versions = self._files.root, self._files.versions
        new_names = {(root / name).resolve(): name for name in versions if name not in plan.entries}
        base_names = {path.name for path in new_names}
        for former_name in [name for name in plan.entries if new_names and name not in versions]:
            path = root / former_name
            if (path.name in base_names or path.is_symlink()) and (
                name := new_names.pop(path.resolve(), None)
            ):
                plan.entries[name] = plan.entries.pop(former_name)
                plan.former_names[name] = former_name

    def _find_changed_files(self, plan: LoadPlan) -> list[str]:
        """Return the files that have new contents. Update the entries of touched files."""
        changed_names = []
        for name, version in self._files.versions.items():
            if (entry := plan.entries.get(name)) and entry.version != version:
                if self._files.compute_digest(name) == entry.digest:
                    plan.entries[name] = entry._replace(version=version)
                else:
                    changed_names.append(name)
        return changed_names

    def _find_moved_files(
        self, plan: LoadPlan, new_names: Collection[str], changed_names: Collection[str]
    ) -> None:
        """Transfer the entry of each moved or compressed file to its name among `new_names`."""
        files = self._files
        names_by_metadata: dict[tuple[int, int], list[str]] = {}
        for name, entry in plan.entries.items() if new_names else ():
            metadata = entry.version.size, entry.version.mtime_ns
            names_by_metadata.setdefault(metadata, []).append(name)
        pending_names = deque(new_names)
        while pending_names:
            name = pending_names.popleft()
            version = files.versions[name]
            same_names = names_by_metadata.get((version.size, version.mtime_ns), ())
            candidates = [(former_name, files.compute_digest) for former_name in same_names]
            if is_compressed(path := Path(name)):
                candidates.append((str(path.with_suffix("")), files.compute_decompressed_digest))
            for former_name, compute_digest in candidates:
                former = None if former_name in plan.former_names else plan.entries.get(former_name)
                is_overwritten = former_name in changed_names
                if (
                    former
                    and (is_overwritten or not (files.root / former_name).exists())
                    and former.digest == compute_digest(name)
                ):
                    del plan.entries[former_name]
                    plan.entries[name] = self._build_entry(name, former.row_count)
                    plan.former_names[name] = former_name
                    # In a rotation, the file that now has the former name was moved too.
                    if is_overwritten:
                        pending_names.append(former_name)
                    break

    def _count_rows_by_file(self, names: Collection[str]) -> dict[str, int]:
        """Return the row count of each of `names` that the table's file column has."""
        table, column_name = self._table, self._schema.file_column_name
        if not (column_name and self.has_rows):
            return {}
        counts: dict[str, int] = {}
        for batch in batched(names, _MAX_NAMES_PER_STATEMENT, strict=False):
            batch_counts = table.count_rows_by_text(column_name, {column_name: list(batch)})
            counts |= {name: batch_counts[name] for name in batch if name in batch_counts}
        return counts

    def _check_replaceable(self, plan: LoadPlan, cause: str) -> None:
        """Raise ProcessFailed unless the rows of `plan.replaced_names` can be identified."""
        table, column_name = self._table, self._schema.file_column_name
        if not self.has_rows or (plan.entries and not plan.replaced_names):
            return
        row_count = sum(plan.entries[name].row_count for name in plan.replaced_names)
        if column_name is None:
            is_identifiable = table.count_rows({}) == row_count
        else:
            # The column may have been added after the files were loaded.
            former_names = [plan.former_names.get(name, name) for name in plan.replaced_names]
            is_identifiable = not table.has_matching_row({column_name: None}) or (
                sum(self._count_rows_by_file(former_names).values()) >= row_count
            )
        if not is_identifiable:
            raise ProcessFailed(
                f"{cause} cannot distinguish the rows of the reloaded files from the other rows of "
                f"{table.name}, because they do not name their file in a column {FILE_COLUMN}. "
                "To load all matching files again, empty the table."
            )


def _build_overwrite_error(names: Sequence[str], protected_names: Sequence[str]) -> ProcessFailed:
    return ProcessFailed(
        f"Merging {format_names(names)} could overwrite newer rows from "
        f"{format_names(protected_names)}, which 'file' on <Load> does not match. Make it match "
        "those files too, or use --full-refresh to overwrite the rows."
    )
