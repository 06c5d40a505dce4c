"""The definition of a process, and its parts."""

from collections.abc import Mapping
from copy import replace
from enum import StrEnum
from typing import Any, NamedTuple

from msgspec import structs

from orchestrator.model.errors import SourceLocation
from orchestrator.model.kinds import (
    CopyOptions,
    KindOptions,
    KindTraits,
    LoadOptions,
    OptionValue,
    PluginOptions,
    get_kind_traits,
)
from orchestrator.model.names import TableReference, normalize_name, quote_name_part, split_name
from orchestrator.model.records import Record

DEFAULT_GROUP = DEFAULT_QUEUE = "default"
DEFAULT_ESTIMATE_SECONDS = 1.0


class RetryPolicy(Record, frozen=True):
    """When to retry a failure. Intervals are in seconds, and `attempts` counts only retries."""

    attempts: int = 2
    initial_interval: float = 1.0
    max_interval: float = 120.0
    multiplier: float = 2.0
    #: A regular expression that the error message must contain.
    on: str | None = None
    safe_to_repeat: bool = False


class RetryOverrides(Record, frozen=True):
    """The fields of `RetryPolicy` that a <Retry> element sets. None keeps the project's value."""

    attempts: int | None = None
    initial_interval: float | None = None
    max_interval: float | None = None
    multiplier: float | None = None
    on: str | None = None


class Output(Record, frozen=True):
    """A resource that a process writes."""

    name: str
    shared: bool = False
    index_rebuild_mode: int | None = None


class TableOutput(Output, frozen=True, kw_only=True):
    """The output that an <OutputTable> implies. It is derived on demand, and never stored."""

    reference: TableReference


class Parameter(Record, frozen=True):
    name: str
    value: str | None = None
    #: The name of another parameter, whose value this one takes.
    source: str | None = None


class RunCondition(StrEnum):
    """The outcome of its predecessors after which a process runs."""

    SUCCESS = "success"
    FAILURE = "failure"
    COMPLETION = "completion"


class WriteMode(StrEnum):
    APPEND = "append"
    REPLACE = "replace"
    MERGE = "merge"


class OutputTable(Record, frozen=True):
    """The table in which a process's result rows are stored."""

    connection: str
    #: `table` or `schema.table`.
    name: str
    mode: WriteMode = WriteMode.APPEND
    #: The names of the columns that identify a row.
    key: tuple[str, ...] = ()
    batch_size: int = 1000
    #: Result columns that a user's table lacks are discarded, and are not an error.
    ignores_extra_columns: bool = False
    shared: bool = False
    #: A table that the orchestrator creates gets the metadata columns.
    has_metadata_columns: bool = True

    @property
    def replaces(self) -> bool:
        return self.mode is WriteMode.REPLACE

    @property
    def output(self) -> TableOutput:
        *schema, table = split_name(self.name)
        separator = "." if schema else ".."
        return TableOutput(
            f"{quote_name_part(self.connection)}{separator}{self.name}",
            self.shared,
            reference=TableReference(normalize_name(self.connection), "".join(schema), table),
        )


class WaitCondition(Record, frozen=True):
    """A <WaitFor> element, with either `file` or `query`. Times are in seconds."""

    file: str | None = None
    query: str | None = None
    #: Where `query` runs. None for the process's own database, or each of its targets.
    connection: str | None = None
    every: float = 60.0
    timeout: float = 14_400.0


class DataCheck(Record, frozen=True):
    """A <Check> element: a query that must return no rows."""

    name: str
    query: str
    #: None for the process's own database, or each of its targets.
    connection: str | None = None


class CheckInputTable(Record, frozen=True):
    """A table that a check's query reads, with that check's `connection`."""

    connection: str | None
    name: str


class CodeSummary(Record, frozen=True):
    """The properties of a process's SQL, with the views, routines and triggers that it uses."""

    #: It does not depend on comments or whitespace.
    digest: str
    #: Why a second run could change something although no table has changed, as a clause.
    hazard: str | None = None
    controls_transactions: bool = False
    #: The tables that the SQL inserts into without restarting any identity column that they have.
    kept_identities: tuple[str, ...] = ()
    #: What the database's own version of a view or a routine also reads, if a script replaces it.
    deployed_reads: tuple[str, ...] = ()


class InferredResources(Record, frozen=True):
    """The resources that a process's SQL uses, according to inference."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    #: The process only indexes these tables, so it runs between their writers and their readers.
    indexes: tuple[str, ...] = ()
    #: Statements that could not be analyzed. The declared resources must cover them.
    unresolved_statements: tuple[str, ...] = ()
    #: The database's catalog was read, so views were expanded to their tables.
    is_complete: bool = True
    #: The process is a view or a function: it never runs, and its readers read its tables.
    is_passive: bool = False
    #: The database had no object of the process's name.
    is_missing: bool = False
    #: The tables that the process always empties.
    clears: tuple[str, ...] = ()
    #: Those of `writes` whose rows the process transfers, as by a rename or DELETE ... RETURNING.
    #: They are not `reads`, since another writer may have to run either before or after.
    moves: tuple[str, ...] = ()
    #: Those of `moves` from which the rows are removed, and not only updated.
    drains: tuple[str, ...] = ()
    #: The tables that a second run may change. None if they are unknown.
    accumulates: tuple[str, ...] | None = None
    #: The process deletes no rows, and updates only tables that it also inserts into.
    keeps_rows: bool = False
    #: The paths of the files that the script's `\copy` commands load.
    file_reads: tuple[str, ...] = ()
    #: Those of `reads` that only a CREATE VIEW names. They must exist, but no row is read.
    view_sources: tuple[str, ...] = ()
    #: Those of `writes` that the process creates or drops.
    defines: tuple[str, ...] = ()
    code: CodeSummary | None = None
    # The remaining fields are recorded only in a sequence.
    #: The tables that have a foreign key to one of `writes`.
    referencing_tables: tuple[str, ...] = ()
    #: The tables and views on which a view that the process drops depends.
    dropped_view_sources: tuple[str, ...] = ()
    #: The database's sequence objects among `reads` and `writes`. A read advances one.
    number_generators: tuple[str, ...] = ()
    #: The objects that a called routine defines, whose later users were analyzed without them.
    runtime_definitions: tuple[str, ...] = ()
    #: The process changes a schema, a type or a sequence object, whose users are not all known.
    changes_untracked_objects: bool = False


class Definition(Record, frozen=True):
    """A process as its file declares it, with the resources inferred from its SQL.

    Two versions of a definition differ only if the declaration or the inferred resources changed.
    """

    name: str
    kind: str
    #: The script, the command, `module:function`, or the name of the object to call.
    body: str = ""
    group: str = DEFAULT_GROUP
    description: str | None = None
    owner: str | None = None
    tags: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    #: The entries of <Outputs>. See also `declared_outputs` and `all_outputs`.
    outputs: tuple[Output, ...] = ()
    after: tuple[str, ...] = ()
    #: The name of the <Sequence> that contains the process, whose order is that of declaration.
    sequence: str | None = None
    run_on: RunCondition = RunCondition.SUCCESS
    #: The process is a barrier of its sequence, whatever its resources.
    is_barrier: bool = False
    parameters: tuple[Parameter, ...] = ()
    #: Other processes can list this process's name as an input or an output, as with a view.
    is_resource: bool = False
    infer: bool = False
    #: The declared resources decide the order, and inferred ones only add to it.
    is_supplemented: bool = False
    #: None until the SQL has been analyzed.
    inferred: InferredResources | None = None
    connection: str | None = None
    target_group: str | None = None
    #: The connection whose login to use.
    credentials: str | None = None
    max_parallelism: int = 0
    queue: str = DEFAULT_QUEUE
    pools: tuple[str, ...] = ()
    output_table: OutputTable | None = None
    waits: tuple[WaitCondition, ...] = ()
    checks: tuple[DataCheck, ...] = ()
    #: A time of day, in ISO 8601.
    deadline: str | None = None
    priority: int = 100
    estimate_seconds: float = DEFAULT_ESTIMATE_SECONDS
    timeout_seconds: float = 43_200.0
    enabled: bool = True
    #: The name of a Boolean parameter. The process is skipped if its value is false.
    when: str | None = None
    log_level: int = 1
    log_property_updates: bool = False
    transaction: bool | None = None
    #: Whether the process depends only on its definition, parameters and resources. If None,
    #: inference decides.
    skip_unchanged: bool | None = None
    #: The options that are specific to `kind`. None if they all have their defaults.
    options: KindOptions | None = None
    #: None if the process has no <Retry> element.
    retry: RetryOverrides | None = None
    #: The name of the process whose watermark and history this one takes over.
    renamed_from: str | None = None
    #: Every earlier name that the process has had in this store.
    former_names: tuple[str, ...] = ()
    #: The tables that `checks` read. None if the checks are not to be analyzed.
    check_reads: tuple[CheckInputTable, ...] | None = None
    #: In a sequence: `output_table`, and the tables that have a foreign key to it.
    output_references: tuple[str, ...] = ()

    @property
    def all_names(self) -> list[str]:
        """The current name, and then `former_names`."""
        return [self.name, *self.former_names]

    @property
    def traits(self) -> KindTraits:
        return get_kind_traits(self.kind)

    def get_options[T: KindOptions](self, options_type: type[T]) -> T:
        """Return `options` if it is an `options_type`, or else the defaults of that type."""
        return self.options if isinstance(self.options, options_type) else options_type()

    @property
    def plugin_options(self) -> Mapping[str, OptionValue]:
        """The converted attributes of a plugin's XML element, by name."""
        return self.get_options(PluginOptions).values

    def get_retry_policy(self, default: RetryPolicy) -> RetryPolicy:
        """Return the retry policy: `default`, overridden by the values of any <Retry> element.

        A <Retry> element also sets `safe_to_repeat`.
        """
        if self.retry is None:
            return default
        fields = structs.asdict(self.retry).items()
        overrides: dict[str, Any] = {name: value for name, value in fields if value is not None}
        return replace(default, safe_to_repeat=True, **overrides)

    @property
    def work_key(self) -> object:
        """A key that is equal for two processes that run the same work in the same database."""
        location = self.connection, self.target_group
        options = self.options if self.traits.is_transfer else self.plugin_options
        return self.kind, self.body, options, self.parameters, location

    @property
    def script(self) -> str:
        """The SQL of a kind that has the trait `is_sql_script`, as inference analyzes it."""
        if table := self.get_options(CopyOptions).table:
            quoted_parts = (
                part and '"' + part.replace('"', '""') + '"' for part in split_name(table)
            )
            return f"SELECT * FROM {'.'.join(quoted_parts)}"
        return self.body

    @property
    def file_pattern(self) -> str:
        """The file pattern of a <Load>, or "" for another kind."""
        return self.get_options(LoadOptions).file

    @property
    def file_inputs(self) -> tuple[str, ...]:
        """The file pattern of a <Load>, or the paths of the files that a script loads."""
        if self.file_pattern:
            return (self.file_pattern,)
        return self.inferred.file_reads if self.inferred else ()

    @property
    def is_incremental_transfer(self) -> bool:
        """Whether the process transfers only the rows or the files that its output table lacks."""
        if self.traits.reads_files:
            return self.output_table is not None and not self.output_table.replaces
        return self.get_options(CopyOptions).cursor is not None

    @property
    def appends_whole_result(self) -> bool:
        """Whether every run appends all the rows of its result to the output table."""
        is_append = self.output_table is not None and self.output_table.mode is WriteMode.APPEND
        return is_append and not self.is_incremental_transfer

    @property
    def scope_key(self) -> str:
        """The key of the `DatabaseScope` that qualifies the process's short names, or ""."""
        if name := self.target_group or self.connection:
            return normalize_name(name)
        return normalize_name(self.body).partition(".")[0] if self.traits.calls_procedure else ""

    @property
    def all_inputs(self) -> tuple[str, ...]:
        """The declared inputs, and those of `binding_inference`."""
        inferred = self.binding_inference
        return (*self.inputs, *inferred.reads, *inferred.indexes) if inferred else self.inputs

    @property
    def declared_outputs(self) -> tuple[Output, ...]:
        """The entries of <Outputs>, and the output table."""
        return (*self.outputs, self.output_table.output) if self.output_table else self.outputs

    @property
    def all_outputs(self) -> tuple[Output, ...]:
        """The declared outputs, and those of `binding_inference`."""
        if inferred := self.binding_inference:
            return (*self.declared_outputs, *map(Output, inferred.writes))
        return self.declared_outputs

    @property
    def needs_analysis(self) -> bool:
        has_ordered_output = bool(self.sequence and self.output_table)
        return self.infer or self.check_reads is not None or has_ordered_output

    @property
    def binding_inference(self) -> InferredResources | None:
        """The inferred resources, if they are treated as declared resources.

        None if `is_supplemented` is true or there is no inference result.
        """
        return None if self.is_supplemented else self.inferred

    @property
    def supplementary_inference(self) -> InferredResources | None:
        """The inferred resources, if the declared dependencies take precedence over them.

        None if `is_supplemented` is false or there is no inference result.
        """
        return self.inferred if self.is_supplemented else None

    @property
    def accumulated_tables(self) -> tuple[str, ...] | None:
        """The tables that a second run may change. None if they are unknown."""
        return self.inferred.accumulates if self.inferred else None

    @property
    def keeps_existing_rows(self) -> bool:
        is_replaced = self.output_table is not None and self.output_table.replaces
        keeps_rows = self.traits.is_transfer or bool(self.inferred and self.inferred.keeps_rows)
        return keeps_rows and not is_replaced

    @property
    def has_exclusive_outputs(self) -> bool:
        """Whether <Outputs> has an entry that is not shared."""
        return any(not output.shared for output in self.outputs)


class Declaration(NamedTuple):
    """A definition with its location. The order of declaration is by file name, then position."""

    definition: Definition
    location: SourceLocation
    position_in_file: int

    @property
    def sort_key(self) -> tuple[str, int]:
        return self.location.file, self.position_in_file
