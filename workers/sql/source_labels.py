"""Keeps the rows of an output table attached to their source when that source's name changes.

A merge or an incremental copy finds its earlier rows by `sprockit_target`, and in a shared table by
`sprockit_process`. Under a new name it would find none, and store every row again.
"""

from orchestrator.databases.table import DestinationTable
from orchestrator.databases.targets import get_process_target, get_target_address
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.names import normalize_name
from orchestrator.model.process import WriteMode
from orchestrator.model.records import Record
from orchestrator.model.targets import Target
from orchestrator.transfer.metadata import PROCESS, TARGET, get_metadata_names
from orchestrator.transfer.state import TransferState, compute_state_digest
from workers.context import ExecutionContext
lazy from orchestrator.store.processes import load_processes
lazy from orchestrator.store.store import Store


class SourceLabel(Record, frozen=True):
    """The names under which the rows of one source are stored."""

    #: None unless the table is shared by incremental copies.
    process: str | None = None
    target: Target | None = None
    #: The connection on which `process` read the source.
    connection: str | None = None


def get_source_digest(context: ExecutionContext, target: Target | None) -> str:
    """Return a digest of the address of `target`, or else of the process's own database."""
    project = context.project
    address = get_target_address(project, get_process_target(project, context.definition, target))
    return compute_state_digest(address)


def _get_variant_digest(context: ExecutionContext) -> str:
    """Return a digest of what distinguishes two processes with one query, except their names."""
    definition, parameters = context.definition, context.batch_context.parameters
    overrides = parameters.overrides_by_process.get(normalize_name(definition.name), {})
    return compute_state_digest(
        (definition.parameters, sorted(overrides.items()), definition.credentials, definition.group)
    )


def _load_process_keys(context: ExecutionContext) -> set[str]:
    """Return the normalized names and former names of the store's active processes."""
    with Store(context.project, is_read_only=True) as store, store.connect() as connection:
        definitions = [p.definition for p in load_processes(connection) if not p.is_retired]
    return {normalize_name(name) for d in definitions for name in d.all_names}


class SourceLabeler:
    """Records the label of an execution's source, by the source's address."""

    def __init__(self, context: ExecutionContext, table: DestinationTable) -> None:
        definition = context.definition
        assert definition.output_table
        self._context, self._table = context, table
        has_own_rows = definition.output_table.shared and definition.is_incremental_transfer
        self._label = SourceLabel(target=context.target)
        self._source_digest = get_source_digest(context, context.target)
        self._entry_name = self._query_prefix = f"{self._source_digest} "
        if has_own_rows:
            source = get_process_target(context.project, definition, context.target)
            self._label = SourceLabel(definition.name, context.target, source.connection)
            self._query_prefix += f"{compute_state_digest(definition.script)} "
            self._entry_name = self._query_prefix + _get_variant_digest(context)
        self._state = TransferState(table, SourceLabel, "source")
        self._labels = self._state.load_entries()
        self._former_label = self._find_process_label() or self._labels.get(self._entry_name)

    def relabel_rows(self) -> None:
        """Give the current label to the rows that this source stored under another one."""
        table, label = self._table, self._label
        names = get_metadata_names(table.load_columns())
        former = self._former_label
        if not former and label.process and PROCESS in names:
            self._check_undeclared_rename(names[PROCESS])
        if former and former != label and self._is_former_label(former):
            conditions: dict[str, object] = {}
            if former.process and PROCESS in names:
                conditions[names[PROCESS]] = former.process
            if TARGET in names:
                conditions[names[TARGET]] = former.target and former.target.name
            if former.target != label.target and TARGET in names:
                table.update_rows(names[TARGET], label.target and label.target.name, conditions)
                conditions[names[TARGET]] = label.target and label.target.name
            if label.process not in (None, former.process) and PROCESS in names:
                table.update_rows(names[PROCESS], label.process, conditions)
        elif not former and label.target and TARGET in names:
            self._check_rows_have_targets(names[TARGET])

    def save_label(self) -> None:
        """Record the current label. Call this last in the transaction."""
        if self._labels.get(self._entry_name) != self._label:
            obsolete_labels = self._label, self._former_label
            obsolete_names = [n for n, label in self._labels.items() if label in obsolete_labels]
            self._state.save_entries({self._entry_name: self._label}, obsolete_names)

    def _find_process_label(self) -> SourceLabel | None:
        """Return this source's label that has the process's name, or else its latest former one."""
        definition = self._context.definition
        labels = {
            normalize_name(label.process): label
            for name, label in self._labels.items()
            if label.process and self._label.process and name.startswith(self._source_digest)
        }
        keys = map(normalize_name, (definition.name, *reversed(definition.former_names)))
        return next(filter(None, map(labels.get, keys)), None)

    def _check_undeclared_rename(self, column_name: str) -> None:
        """Raise ProcessFailed if an undefined process has appended rows with the same query."""
        context = self._context
        assert context.definition.output_table
        is_merge = context.definition.output_table.mode is WriteMode.MERGE
        if is_merge or context.batch_context.is_full_refresh:
            return
        process_names = [
            label.process
            for name, label in self._labels.items()
            if label.process and name.startswith(self._query_prefix)
        ]
        process_keys = _load_process_keys(context) if process_names else set()
        for name in process_names:
            if normalize_name(name) not in process_keys and self._table.has_matching_row(
                {column_name: name}
            ):
                raise ProcessFailed(
                    f"The table has rows that '{name}' copied with the same query and source, and "
                    "that process is not defined, so they could be copied a second time. If it "
                    f'has been renamed, add renamedFrom="{name}" to this process. Otherwise run '
                    "this process once with `orchestrator submit-batch --full-refresh`."
                )

    def _is_former_label(self, label: SourceLabel) -> bool:
        """Return False if `label` may belong to another source.

        That is so if its connection has moved to another address, or if another process reads the
        same database on another connection, which can have its own login and default schema.
        """
        target, connections = label.target, self._context.project.connections
        if (
            label.process != self._label.process
            and self._label.connection not in (None, label.connection)
            and label.connection in connections
        ):
            return False
        return (
            target is None
            or target.connection not in connections
            or get_source_digest(self._context, target) == self._source_digest
        )

    def _check_rows_have_targets(self, column_name: str) -> None:
        assert self._context.definition.output_table
        has_known_source = self._context.definition.output_table.shared or any(
            label.target is None for label in self._labels.values()
        )
        if not has_known_source and self._table.has_matching_row({column_name: None}):
            raise ProcessFailed(
                f"The table has rows with no {column_name}, which a target could store a second "
                "time. Set that column to the name of their target, or delete them."
            )
