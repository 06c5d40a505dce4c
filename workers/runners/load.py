"""Loads CSV, Parquet and JSON Lines files into an output table."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.databases.results import Column, ValueType
from orchestrator.databases.targets import resolve_connection
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.file_patterns import get_placeholder_names
from orchestrator.model.kinds import LoadOptions
from orchestrator.model.process import Definition, WriteMode
from orchestrator.transfer.files.data_file import DataFile
from orchestrator.transfer.files.engine import Engine
from orchestrator.transfer.files.formats import open_data_file
from orchestrator.transfer.files.history import FileHistory, LoadPlan
from orchestrator.transfer.files.inferred_columns import InferredColumns
from orchestrator.transfer.files.schema import FILE_COLUMN, SchemaBuilder, TableSchema
from orchestrator.transfer.files.source import FileSource
from orchestrator.transfer.files.versions import FileChangedError, MatchedFiles
from orchestrator.transfer.merge import WriteCounts
from workers.context import ExecutionContext
from workers.file_listing import list_matching_files
from workers.runners.transfer_base import TransferRunnerBase, open_sink, write_and_commit
from workers.sql.output_table import OutputTableSink, StoredRows

_MAX_LISTED_FILE_COUNT = 20


class LoadRunner(TransferRunnerBase):
    def execute_sql(self, context: ExecutionContext) -> None:
        try:
            with open_sink(context) as (session, sink), ExitStack() as cleanup:
                load = _FileLoad(context, sink, cleanup)
                load.read_files()
                write_and_commit(context, session, load.store_rows)
        except OSError as error:
            raise ProcessFailed(f"The files of <Load> cannot be read: {error}.") from None

    @classmethod
    def get_parameter_names(cls, definition: Definition, project: Project) -> set[str]:
        return set(get_placeholder_names(definition.file_pattern))


class _ValidatedFiles(NamedTuple):
    """The files `names`, as validated against `schema`."""

    #: The plan's `loaded_names` and `compared_names`.
    names: tuple[list[str], list[str]]
    schema: TableSchema
    #: None if neither the files nor the table have a column.
    source: FileSource | None
    row_counts: dict[str, int]


class _FileLoad:
    """One run of a <Load>."""

    def __init__(
        self, context: ExecutionContext, sink: OutputTableSink, cleanup: ExitStack
    ) -> None:
        self._context, self._sink, self._cleanup = context, sink, cleanup
        self._options = context.definition.get_options(LoadOptions)
        self._listing = list_matching_files(context, self._options.file, "Load")
        self._files = MatchedFiles(
            context.project.root, self._listing.statuses, context.raise_if_stopped
        )
        self._inferred_columns = InferredColumns(sink.table)
        self._validated: _ValidatedFiles | None = None

    def read_files(self) -> None:
        """Validate the files that the table lacks, before the transaction begins."""
        schema, _, plan = self._plan_load()
        self._validate_files(plan, schema)

    def store_rows(self) -> StoredRows:
        """Store the rows and the history in the open transaction."""
        sink = self._sink
        sink.table.use_database()
        sink.table.acquire_lock()
        # Another execution may have loaded files, or altered the table, since `read_files`.
        schema, history, plan = self._plan_load()
        validated = self._validate_files(plan, schema)
        history.update_earlier_rows(plan)
        stored_rows = StoredRows()
        if validated.source:
            with self._detect_changes(plan), history.protect_later_rows(plan, sink.output.key):
                stored_rows = sink.store_rows(validated.source)
            source_columns = validated.source.get_columns()
            if types := self._inferred_columns.save_columns(schema, source_columns):
                pairs = (f"{key} {value_type or 'undecided'}" for key, value_type in types.items())
                self._context.say(f"Column types for {sink.table.name}: {', '.join(pairs)}")
        else:
            sink.progress.log_final_counts(WriteCounts(0, 0))
        history.save_entries(plan, validated.row_counts)
        self._report_files(validated.row_counts)
        return stored_rows

    @cached_property
    def _engine(self) -> Engine:
        return self._cleanup.enter_context(closing(Engine()))

    def _plan_load(self) -> tuple[TableSchema, FileHistory, LoadPlan]:
        schema = self._inferred_columns.load_schema()
        history = FileHistory(self._sink.table, schema, self._files)
        if not self._files.versions and not self._allows_no_match(history):
            raise ProcessFailed(
                f"No file matches {self._listing.display_text}. Correct 'file' on <Load>, or wait "
                "for the file with <WaitFor>."
            )
        plan = history.plan_load(
            self._sink.output.mode,
            self._options.on_change,
            is_full_refresh=self._context.batch_context.is_full_refresh,
        )
        return schema, history, plan

    def _allows_no_match(self, history: FileHistory) -> bool:
        has_wildcard = any(character in self._options.file for character in "*?[")
        is_incremental = self._sink.output.mode is not WriteMode.REPLACE
        return is_incremental and has_wildcard and history.has_loaded_files

    def _validate_files(self, plan: LoadPlan, schema: TableSchema) -> _ValidatedFiles:
        validated, names = self._validated, (plan.loaded_names, plan.compared_names)
        if validated is None or (validated.names, validated.schema) != (names, schema):
            validated = _ValidatedFiles(names, schema, None, {})
            if plan.loaded_names:
                with (
                    self._detect_changes(plan),
                    self._context.register_cancel(self._engine.interrupt_query),
                    self._compute_digests_concurrently(plan.loaded_names),
                ):
                    validated = self._parse_files(plan, schema)
        self._validated = validated
        return validated

    def _open_file(self, name: str) -> DataFile:
        raise_if_stopped = self._context.raise_if_stopped
        raise_if_stopped()
        return open_data_file(name, self._files.root, self._engine, self._options, raise_if_stopped)

    def _parse_files(self, plan: LoadPlan, schema: TableSchema) -> _ValidatedFiles:
        context, sink = self._context, self._sink
        names = plan.loaded_names, plan.compared_names
        builder = SchemaBuilder(sink.table, schema, sink.output, self._options)
        row_counts, total_count = {}, 0
        for name in plan.loaded_names:
            builder.add_file(self._open_file(name))
            row_counts[name] = builder.files[-1].row_count
            total_count += row_counts[name]
            sink.progress.report_rows_read(total_count)
        for name in plan.compared_names:
            builder.add_compared_file(self._open_file(name))
        if not (columns := builder.build_columns()):
            return _ValidatedFiles(names, schema, None, row_counts)
        if schema.file_column_name or (not schema.columns and sink.output.has_metadata_columns):
            columns[FILE_COLUMN] = Column(FILE_COLUMN, ValueType.TEXT)
        database, _ = resolve_connection(context.project, sink.output.connection)
        source = FileSource(
            builder.files, columns, sink.progress, sink.output.batch_size, database.bulk_formats
        )
        if sink.output.mode is WriteMode.MERGE:
            source.keep_latest_rows(sink.output.key, builder.compared_files, self._files.versions)
        return _ValidatedFiles(names, schema, source, row_counts)

    @contextmanager
    def _compute_digests_concurrently(self, names: list[str]) -> Iterator[None]:
        pool = ThreadPoolExecutor(1)
        try:
            digests = pool.map(self._files.compute_digest, names)
            yield
            list(digests)
        finally:
            pool.shutdown(cancel_futures=True)

    @contextmanager
    def _detect_changes(self, plan: LoadPlan) -> Iterator[None]:
        """Fail if a file has changed after the block. That also explains any error of the block."""
        names = [*plan.loaded_names, *plan.compared_names]
        try:
            try:
                yield
            except ProcessFailed, OSError:
                self._context.raise_if_stopped()
                self._files.check_unchanged(names)
                raise
            self._files.check_unchanged(names)
        except FileChangedError:
            self._context.reports.set_transient_error(True)
            raise

    def _report_files(self, row_counts: dict[str, int]) -> None:
        say = self._context.say
        for name, row_count in list(row_counts.items())[:_MAX_LISTED_FILE_COUNT]:
            say(f"Rows in {name}: {row_count:,}")
        say(
            f"Files for {self._sink.table.name}: {len(row_counts):,} loaded, of "
            f"{len(self._files.versions):,} that match {self._listing.display_text}"
        )
