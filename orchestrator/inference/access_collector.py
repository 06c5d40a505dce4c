"""The result of an analysis, and the collector that builds it from the resolver's output."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.name_resolution import NameResolver
from orchestrator.inference.names import ObjectName, ResolutionContext
from orchestrator.inference.row_changes import RowChangeTracker
from orchestrator.inference.summary import NameParts, SqlAction, StepFlag, SummaryStep
from orchestrator.inference.view_sources import ViewSources
from orchestrator.model.names import quote_name_part

_ROW_ACTIONS = (
    *(SqlAction.INSERT, SqlAction.UPDATE, SqlAction.DELETE, SqlAction.REFRESH),
    *(SqlAction.TRUNCATE, SqlAction.TRUNCATE_CASCADE),
)


class UnresolvedStatement(NamedTuple):
    """A statement whose table access cannot be determined."""

    #: The routine, view or trigger that contains the statement, or None for the top-level script.
    object_name: str | None
    #: The line number in the text that contains the statement.
    line: int
    statement: str
    #: A predicate that completes the sentence "The statement ...".
    reason: str


class UnknownTable(NamedTuple):
    """A use of a table that a complete catalog does not have."""

    #: The name as the statement has it.
    name: str
    #: The qualified names that `name` may refer to.
    candidates: tuple[str, ...]
    #: As in `UnresolvedStatement`, and so is `line`.
    object_name: str | None
    line: int
    #: The statement follows a branch, and so may not run.
    is_conditional: bool


class TableAccess(NamedTuple):
    """The objects that a script or routine reads, writes and indexes."""

    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    #: Tables that are indexed or analyzed, and not written.
    indexes: tuple[str, ...] = ()
    unresolved_statements: tuple[UnresolvedStatement, ...] = ()
    #: "script", or the kind of object; None for an object that was not found.
    kind: str | None = "script"
    #: See `RowChangeTracker`.
    clears: tuple[str, ...] = ()
    accumulates: tuple[str, ...] = ()
    keeps_rows: bool = True
    #: The tables that have a foreign key to a written table, and are not written themselves.
    referencing_tables: tuple[str, ...] = ()
    dropped_views: tuple[str, ...] = ()
    #: The sequence objects that are read or written.
    number_generators: tuple[str, ...] = ()
    #: The views, routines and synonyms that a routine creates, and the tables of its new triggers.
    runtime_definitions: tuple[str, ...] = ()
    #: What `dropped_views` read. `ProcessAnalyzer` sets it, only for a process of a sequence.
    dropped_view_sources: tuple[str, ...] = ()
    file_reads: tuple[str, ...] = ()
    #: Those of `reads` that only a CREATE VIEW names, so that no row of theirs is read.
    view_sources: tuple[str, ...] = ()
    #: Those of `writes` that are created or dropped.
    defines: tuple[str, ...] = ()
    #: Each of `writes`, with each action on it.
    write_actions: tuple[tuple[SqlAction, str], ...] = ()
    unknown_tables: tuple[UnknownTable, ...] = ()
    #: The parameters of a procedure that have no default.
    required_parameters: tuple[str, ...] = ()
    #: See `SqlAction.UNTRACKED_DDL`.
    has_untracked_ddl: bool = False
    #: Those of `writes` that are read before their first write.
    early_reads: tuple[str, ...] = ()
    #: The compiled routines that are called and are volatile.
    volatile_calls: tuple[str, ...] = ()
    #: Those of `clears` that a successful run may not have emptied.
    uncertain_clears: tuple[str, ...] = ()
    #: See `RowChangeTracker.moved_tables`.
    moves: tuple[str, ...] = ()
    #: See `RowChangeTracker.drained_tables`.
    drains: tuple[str, ...] = ()

    def list_written_objects(self, *actions: SqlAction) -> list[str]:
        return list(dict.fromkeys(name for action, name in self.write_actions if action in actions))

    def list_changed_tables(self) -> list[str]:
        """Return the tables whose rows are changed by a statement that is not DDL."""
        return self.list_written_objects(*_ROW_ACTIONS)

    def union(self, other: TableAccess) -> TableAccess:
        """Return the combined access of `self` and `other`, for SQL that may behave as either."""
        names = {
            field: tuple(sorted({*getattr(self, field), *getattr(other, field)}))
            for field in (
                "reads",
                "writes",
                "indexes",
                "clears",
                "accumulates",
                "referencing_tables",
                "dropped_views",
                "number_generators",
                "runtime_definitions",
                "dropped_view_sources",
                "file_reads",
                "defines",
                "write_actions",
                "required_parameters",
                "early_reads",
                "volatile_calls",
                "uncertain_clears",
                "moves",
                "drains",
            )
        }
        row_reads = {n for a in (self, other) for n in set(a.reads).difference(a.view_sources)}
        return self._replace(
            view_sources=tuple(name for name in names["reads"] if name not in row_reads),
            unresolved_statements=tuple(
                dict.fromkeys((*self.unresolved_statements, *other.unresolved_statements))
            ),
            unknown_tables=tuple(dict.fromkeys((*self.unknown_tables, *other.unknown_tables))),
            keeps_rows=self.keeps_rows and other.keeps_rows,
            has_untracked_ddl=self.has_untracked_ddl or other.has_untracked_ddl,
            **names,  # type: ignore[arg-type]
        )


class AccessCollector:
    def __init__(self, name_resolver: NameResolver) -> None:
        self._name_resolver = name_resolver
        self._reads: dict[ObjectName, str] = {}
        self._writes: dict[ObjectName, str] = {}
        self._indexes: dict[ObjectName, str] = {}
        self._referencing_tables: dict[ObjectName, str] = {}
        self._row_read_keys: set[ObjectName] = set()
        #: The steps that are being resolved are those of a view that the SQL creates.
        self.is_in_view_definition = False
        self.has_untracked_ddl = False
        self.dropped_views: set[str] = set()
        self.file_reads: set[str] = set()
        self.number_generators: set[str] = set()
        self.runtime_definitions: set[str] = set()
        self.volatile_calls: set[str] = set()
        self._early_reads: set[str] = set()
        self._unresolved_statements: dict[UnresolvedStatement, None] = {}
        self._write_actions: set[tuple[SqlAction, ObjectName]] = set()
        self._unknown_tables: dict[UnknownTable, None] = {}
        self.row_changes = RowChangeTracker()
        self._deferred_accesses: list[tuple[ObjectName | None, SummaryStep, ResolutionContext]] = []

    def add_access(self, action: SqlAction, name: ObjectName) -> None:
        if self._name_resolver.is_temporary(name):
            return
        if action is SqlAction.READ:
            self._add_read(name.key, str(name))
        else:
            names = self._indexes if action is SqlAction.INDEX else self._writes
            if names is self._writes and name.key not in names and name.key in self._row_read_keys:
                self._early_reads.add(str(name))
            names.setdefault(name.key, str(name))
            if names is self._writes:
                self._write_actions.add((action, name.key))

    def add_unknown_table(
        self,
        owner: ObjectName | None,
        step: SummaryStep,
        names: Sequence[ObjectName],
        *,
        is_conditional: bool,
    ) -> None:
        """Record that `step` uses one of `names`, none of which is in the catalog."""
        catalog = self._name_resolver.catalog
        if (
            catalog.is_complete(names[0].database)
            and not self._name_resolver.is_temporary(names[0])
            and names[0].database.casefold()
            != (catalog.naming.global_temporary_location[0] or None)
            and not step.statement.upper().startswith("ALTER TABLE IF EXISTS")
        ):
            candidates, object_name = tuple(map(str, names)), str(owner) if owner else None
            self._unknown_tables[
                UnknownTable(
                    ".".join(step.name), candidates, object_name, step.line, is_conditional
                )
            ] = None

    def add_linked_server_read(self, parts: NameParts) -> None:
        """Record a read of the four-part name `parts`, which no catalog describes."""
        name = ".".join(part and quote_name_part(part) for part in parts)
        self._add_read(ObjectName("", "", name).key, name)

    def add_file_write(self, path: str) -> None:
        key = ObjectName("", "", path).key
        self._writes.setdefault(key, path)
        self._write_actions.add((SqlAction.WRITE_FILE, key))

    def add_referencing_table(self, name: ObjectName) -> None:
        self._referencing_tables.setdefault(name.key, str(name))

    def add_view_sources(self, sources: ViewSources) -> None:
        for key, name in sources.reads:
            self._add_read(key, name)
        self.row_changes.add_reads(sources.table_keys)

    def add_row_change(self, table: ObjectName, step: SummaryStep, *, is_conditional: bool) -> None:
        if not self._name_resolver.is_temporary(table):
            self.row_changes.add_use(table, step, is_conditional=is_conditional)

    def add_unresolved_statement(
        self, owner: ObjectName | None, step: SummaryStep, reason: str
    ) -> None:
        self._unresolved_statements[
            UnresolvedStatement(str(owner) if owner else None, step.line, step.statement, reason)
        ] = None

    def add_deferred_access(
        self, owner: ObjectName | None, step: SummaryStep, context: ResolutionContext
    ) -> None:
        """Record a step that names an index or trigger without its table.

        The table is resolved in `build_access`, because a later statement may create it.
        """
        self._deferred_accesses.append((owner, step, context))

    def build_access(self, kind: str | None) -> TableAccess:
        for owner, step, context in self._deferred_accesses:
            self._resolve_deferred_access(owner, step, context)
        indexes = {key: name for key, name in self._indexes.items() if key not in self._writes}
        reads, writes, indexed = (
            tuple(sorted(names.values())) for names in (self._reads, self._writes, indexes)
        )
        row_changes = self.row_changes
        return TableAccess(
            reads,
            writes,
            indexed,
            tuple(self._unresolved_statements),
            kind,
            row_changes.cleared_tables,
            row_changes.accumulated_tables,
            row_changes.keeps_rows,
            tuple(
                sorted(n for key, n in self._referencing_tables.items() if key not in self._writes)
            ),
            tuple(sorted(self.dropped_views)),
            tuple(sorted(self.number_generators)),
            tuple(sorted(self.runtime_definitions)),
            file_reads=tuple(sorted(self.file_reads)),
            view_sources=tuple(
                sorted(self._reads[key] for key in self._reads.keys() - self._row_read_keys)
            ),
            defines=tuple(
                sorted(
                    {
                        self._writes[key]
                        for action, key in self._write_actions
                        if action in (SqlAction.DEFINE, SqlAction.DROP)
                    }
                )
            ),
            write_actions=tuple(sorted((a, self._writes[key]) for a, key in self._write_actions)),
            unknown_tables=tuple(self._unknown_tables),
            has_untracked_ddl=self.has_untracked_ddl,
            early_reads=tuple(sorted(self._early_reads)),
            volatile_calls=tuple(sorted(self.volatile_calls)),
            uncertain_clears=row_changes.uncertainly_cleared_tables,
            moves=row_changes.moved_tables,
            drains=row_changes.drained_tables,
        )

    def _add_read(self, key: ObjectName, name: str) -> None:
        self._reads.setdefault(key, name)
        if not self.is_in_view_definition:
            self._row_read_keys.add(key)

    def _resolve_deferred_access(
        self, owner: ObjectName | None, step: SummaryStep, context: ResolutionContext
    ) -> None:
        kind = ObjectKind(step.kind)
        entries = self._name_resolver.find_entries(step.name, context, (kind,))
        for entry in entries:
            if entry.table:
                self.add_access(
                    SqlAction.INDEX if kind is ObjectKind.INDEX else SqlAction.ALTER, entry.table
                )
        is_absent = step.flag is StepFlag.OPTIONAL and self._name_resolver.catalog.is_complete(
            context.database
        )
        if not entries and not is_absent:
            noun = "policy" if "SECURITY POLICY" in step.statement.upper() else kind
            self.add_unresolved_statement(
                owner, step, f"names the {noun} {step.name[-1]}, whose table is not known"
            )
