"""Expands a summary through views, routines, synonyms and triggers, without recursion."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple
from weakref import WeakKeyDictionary

from orchestrator.databases.catalog import LinkKind, ObjectKind
from orchestrator.inference.access_collector import AccessCollector
from orchestrator.inference.cascades import (
    ROW_CHANGES,
    apply_write_to_view,
    get_cascade_step,
    get_fired_triggers,
)
from orchestrator.inference.catalog import (
    RELATIONS,
    ROUTINES,
    Catalog,
    CatalogEntry,
    ChainedCatalog,
    MemoryCatalog,
)
from orchestrator.inference.frames import CallFrame, build_body_frame
from orchestrator.inference.name_resolution import NameResolver
from orchestrator.inference.names import ObjectName, ResolutionContext, is_logging_routine
from orchestrator.inference.summary import (
    ALWAYS_CALLED,
    STRICT,
    FlowEvent,
    SqlAction,
    StepFlag,
    Summary,
    SummaryStep,
)
from orchestrator.inference.view_sources import ViewSources, resolve_view_sources

#: A generator of subtasks. `run_task` completes each subtask before it resumes the generator.
Task = Iterator["Task"]

_READING_ACTIONS = (SqlAction.READ, SqlAction.INDEX)
_EXPANDED_KINDS = (*ROUTINES, ObjectKind.VIEW, ObjectKind.SYNONYM, ObjectKind.TRIGGER)
_VIEW_EXPANDING_ACTIONS = (
    SqlAction.READ,
    SqlAction.INDEX,
    SqlAction.TRUNCATE,
    SqlAction.TRUNCATE_CASCADE,
    *ROW_CHANGES,
)
_view_sources: WeakKeyDictionary[Catalog, dict[CatalogEntry, ViewSources | None]] = (
    WeakKeyDictionary()
)


class _ExitState(NamedTuple):
    """The effect of a body on its caller."""

    context: ResolutionContext
    temporary_names: frozenset[str]
    has_rollback: bool


def run_task(task: Task) -> None:
    stack = [task]
    while stack:
        if (subtask := next(stack[-1], None)) is None:
            stack.pop()
        else:
            stack.append(subtask)


class AccessResolver:
    def __init__(self, catalog: Catalog) -> None:
        self._created = created_catalog = MemoryCatalog(
            catalog.dialect, catalog.summary_cache, catalog.default_database
        )
        self._base_catalog = catalog
        self._view_sources = _view_sources.setdefault(catalog, {})
        self._catalog = ChainedCatalog(created_catalog, catalog)
        self.name_resolver = NameResolver(self._catalog, created_catalog)
        self.collector = AccessCollector(self.name_resolver)
        #: None for a body that is being resolved.
        self._body_exit_states: dict[object, _ExitState | None] = {}
        self._visited: set[object] = set()
        #: The number of conditional steps that enclose the current one.
        self._condition_depth = 0

    def resolve_steps(self, summary: Summary, frame: CallFrame) -> Task:
        temporary_names = {step.name for step in summary if step.flag is StepFlag.TEMPORARY}
        for step in summary:
            self._condition_depth += step.is_conditional
            if step.action is SqlAction.UNRESOLVED:
                self.collector.add_unresolved_statement(frame.owner, step, step.details[0])
            elif step.action in (SqlAction.USE, SqlAction.SEARCH_PATH):
                frame.context = self.name_resolver.switch_context(frame.context, step)
            elif step.action is SqlAction.READ_FILE:
                self.collector.file_reads.update(step.details)
            elif step.action is SqlAction.WRITE_FILE:
                self.collector.add_file_write(step.details[0])
            elif step.action is SqlAction.UNTRACKED_DDL:
                self.collector.has_untracked_ddl = True
            elif step.action is SqlAction.END_TRANSACTION:
                self.name_resolver.end_transaction()
            elif step.action is SqlAction.FLOW:
                self.collector.row_changes.add_flow_event(FlowEvent(step.kind))
            elif step.flag is StepFlag.ALTERNATIVES:
                for batch in self.collector.row_changes.iterate_alternatives(step.body):
                    yield self.resolve_steps((batch,), frame)
            elif step.action is SqlAction.BATCH:
                yield self.resolve_steps(
                    step.body, CallFrame(frame.context.clear_module_schema(), frame.owner)
                )
            elif len(step.name) > 3 and step.action is SqlAction.READ:
                self.collector.add_linked_server_read(step.name)
            elif len(step.name) > 3:
                self.collector.add_unresolved_statement(
                    frame.owner, step, "reaches a linked server"
                )
            elif step.action is SqlAction.CALL:
                yield self._resolve_call(step, frame)
            elif step.action is SqlAction.INDEX_BY_NAME:
                self.collector.add_deferred_access(frame.owner, step, frame.context)
            elif step.action in (SqlAction.DEFINE, SqlAction.RENAME, SqlAction.LINK):
                yield self._resolve_definition(step, frame)
            elif not self.name_resolver.is_system_table(step.name, frame.context):
                yield self._resolve_object_reference(
                    step, frame, may_be_temporary=step.name in temporary_names
                )
            self._condition_depth -= step.is_conditional

    def expand_entry(self, entry: CatalogEntry, step: SummaryStep, frame: CallFrame) -> Task:
        """Apply `step` to the objects that the view, routine or synonym `entry` references."""
        if entry.kind is not ObjectKind.SYNONYM or not entry.definition.target:
            write_action = step.action if step.action in ROW_CHANGES else None
            moves_rows = step.flag is StepFlag.MOVES_ROWS
            yield self._resolve_body(entry, frame, write_action, moves_rows=moves_rows)
        elif self._mark_visited(entry, step.action, step.details, step.flag):
            base_step = step._replace(name=entry.definition.target)
            yield self.resolve_steps(
                (base_step,),
                CallFrame(self.name_resolver.create_context(entry.name.database), frame.owner),
            )

    def _resolve_body(
        self,
        entry: CatalogEntry,
        caller: CallFrame,
        write_action: SqlAction | None = None,
        *,
        moves_rows: bool = False,
    ) -> Task:
        name_resolver, definition = self.name_resolver, entry.definition
        frame = build_body_frame(entry, caller, name_resolver)
        row_changes = self.collector.row_changes
        key = (
            entry,
            frame.context,
            frame.session_context,
            name_resolver.temporary_names,
            write_action,
            moves_rows,
            self.collector.is_in_view_definition,
            row_changes.uncertain_keys,
        )
        if key not in self._body_exit_states:
            self._body_exit_states[key] = None
            body = (
                apply_write_to_view(definition.body, write_action, moves_rows=moves_rows)
                if write_action
                else definition.body
            )
            rollback_count = row_changes.rollback_count
            # A statement that has no rows fires no trigger, and calls no function of a view.
            is_optional = entry.kind in (ObjectKind.TRIGGER, *RELATIONS) and not write_action
            is_optional |= STRICT in definition.details
            with row_changes.enter_optional_code() if is_optional else nullcontext():
                yield self.resolve_steps(body, frame)
            self._body_exit_states[key] = _ExitState(
                frame.context,
                name_resolver.temporary_names,
                row_changes.rollback_count > rollback_count,
            )
        elif (exit_state := self._body_exit_states[key]) and exit_state.has_rollback:
            row_changes.add_flow_event(FlowEvent.ROLLBACK)
        if exit_state := self._body_exit_states[key]:
            name_resolver.temporary_names = exit_state.temporary_names
            if frame.shares_path:
                caller.context = exit_state.context

    def _resolve_call(self, step: SummaryStep, frame: CallFrame) -> Task:
        if is_logging_routine(step.name):
            return
        entries = self.name_resolver.find_entries(
            step.name, frame.context, (*ROUTINES, ObjectKind.SYNONYM)
        )
        is_function = step.kind == ObjectKind.FUNCTION
        is_built_in = is_function and self._catalog.naming.is_system_object(step.name)
        if not entries and not is_built_in and step.flag is not StepFlag.OPTIONAL:
            reason = f"calls the unknown {step.kind} {'.'.join(step.name)}"
            self.collector.add_unresolved_statement(frame.owner, step, reason)
        row_changes = self.collector.row_changes
        # A query calls a function once for each row, and it may have none.
        is_optional = is_function and ALWAYS_CALLED not in step.details
        for entry in row_changes.iterate_alternatives(entries):
            # An entry with no line number and no body is compiled code from an extension.
            if entry.definition.line or entry.definition.body:
                self.collector.add_access(SqlAction.READ, entry.name)
            elif entry.is_volatile:
                self.collector.volatile_calls.add(str(entry.name))
            with row_changes.enter_optional_code() if is_optional else nullcontext():
                yield self.expand_entry(entry, step, frame)

    def _resolve_definition(self, step: SummaryStep, frame: CallFrame) -> Task:
        old_entries = []
        if step.action is SqlAction.RENAME:
            old_entries = self.name_resolver.find_rename_sources(step, frame.context)
            for entry in old_entries:
                self.collector.add_row_change(entry.name, step, is_conditional=True)
        # Declare once, or a recursive routine that creates an object would add entries without end.
        is_new = self._mark_visited(step, frame.context, self.name_resolver.temporary_names)
        if is_new or step.flag is StepFlag.TEMPORARY:
            for entry in (*old_entries, *self.name_resolver.declare_object(step, frame.context)):
                if entry.kind is not ObjectKind.INDEX:
                    self.collector.add_access(SqlAction.DEFINE, entry.table or entry.name)
                if frame.owner and entry.kind in _EXPANDED_KINDS:
                    self.collector.runtime_definitions.add(str(entry.table or entry.name))
        if step.kind in RELATIONS:
            was_in_view_definition = self.collector.is_in_view_definition
            self.collector.is_in_view_definition |= step.kind == ObjectKind.VIEW
            # Defining a view does not run its query.
            with self.collector.row_changes.enter_optional_code():
                yield self.resolve_steps(step.body, frame)
            self.collector.is_in_view_definition = was_in_view_definition

    def _resolve_object_reference(
        self, step: SummaryStep, frame: CallFrame, *, may_be_temporary: bool
    ) -> Task:
        kinds = ROUTINES if step.kind in ROUTINES else RELATIONS
        entries = self.name_resolver.find_entries(step.name, frame.context, kinds)
        may_be_absent = (step.action is SqlAction.DROP and may_be_temporary) or (
            step.action is SqlAction.ALTER and step.flag is StepFlag.OPTIONAL
        )
        if not (entries or may_be_absent):
            yield self._resolve_unknown_reference(step, frame)
        for entry in entries:
            if step.action is SqlAction.DROP:
                self.name_resolver.drop_temporary_object(entry.name)
                if entry.kind in (ObjectKind.VIEW, ObjectKind.MATERIALIZED_VIEW):
                    self.collector.dropped_views.add(str(entry.name))
            if entry.kind is ObjectKind.SEQUENCE:
                self.collector.number_generators.add(str(entry.name))
            if entry.kind is ObjectKind.VIEW and step.action is SqlAction.READ:
                yield self._record_view_reads(entry, step, frame)
            elif (
                entry.kind in (ObjectKind.VIEW, ObjectKind.SYNONYM)
                and step.action in _VIEW_EXPANDING_ACTIONS
            ):
                yield self._resolve_view_reference(entry, step, frame)
            else:
                yield self._record_table_use(entry.name, step, frame)
                if step.action is SqlAction.REFRESH:
                    yield self._resolve_body(entry, frame)

    def _record_view_reads(self, root: CatalogEntry, step: SummaryStep, frame: CallFrame) -> Task:
        """Record the reads of the view `root`, using cached view sources where they are valid."""
        # Not kept across reads, since a function beneath a view follows the current search path.
        visited: set[CatalogEntry] = set()
        stack = [root]
        while stack:
            if (view := stack.pop()) in visited:
                continue
            visited.add(view)
            if sources := self._get_view_sources(view):
                self.collector.add_view_sources(sources)
                stack += reversed(sources.views)
            else:
                yield self._resolve_view_reference(view, step, frame)

    def _get_view_sources(self, view: CatalogEntry) -> ViewSources | None:
        """Return the cached sources of `view`, or None if the view must be resolved in full.

        The cache is not used if the analyzed SQL creates an object with the name of `view` or of a
        source.
        """
        created_names = self._created.object_names
        if view not in self._view_sources:
            if view.name.name.casefold() in created_names:
                return None
            self._view_sources[view] = resolve_view_sources(view, self._base_catalog)
        sources = self._view_sources[view]
        return sources if sources and created_names.isdisjoint(sources.object_names) else None

    def _resolve_view_reference(
        self, view: CatalogEntry, step: SummaryStep, frame: CallFrame
    ) -> Task:
        self.collector.add_access(
            step.action if step.action is SqlAction.INDEX else SqlAction.READ, view.name
        )
        for trigger in get_fired_triggers(step, self._catalog.get_triggers(view.name)):
            yield self._resolve_body(trigger, frame)
            if trigger.definition.flag is StepFlag.INSTEAD:
                if step.flag is StepFlag.MOVES_ROWS:
                    # The trigger's own statements do not show that their rows are transferred.
                    self.collector.add_row_change(view.name, step, is_conditional=True)
                step = step._replace(action=SqlAction.READ)
        yield self.expand_entry(view, step, frame)

    def _resolve_unknown_reference(self, step: SummaryStep, frame: CallFrame) -> Task:
        names, display_name = (
            self.name_resolver.list_candidate_names(step.name, frame.context),
            ".".join(step.name),
        )
        if step.action is SqlAction.REFRESH:
            reason = f"refreshes the unknown materialized view {display_name}"
            self.collector.add_unresolved_statement(frame.owner, step, reason)
        elif step.action is not SqlAction.DROP:
            if catalog_error := self._catalog.get_catalog_error(names[0].database):
                self.collector.add_unresolved_statement(
                    frame.owner, step, f"uses {display_name}, which may be a view: {catalog_error}"
                )
            elif step.kind not in ROUTINES:
                self.collector.add_unknown_table(
                    frame.owner, step, names, is_conditional=self._condition_depth > 0
                )
        elif step.flag is StepFlag.OPTIONAL:
            # DROP IF EXISTS precedes a CREATE, so it refers to the schema that CREATE will use.
            names = self.name_resolver.list_candidate_names(
                step.name, frame.context.clear_module_schema()
            )[:1]
        elif step.kind not in ROUTINES:
            self.collector.add_unknown_table(
                frame.owner, step, names, is_conditional=self._condition_depth > 0
            )
        yield from (self._record_table_use(name, step, frame) for name in names)

    def _record_table_use(self, table: ObjectName, step: SummaryStep, frame: CallFrame) -> Task:
        catalog = self._catalog
        self.collector.add_access(step.action, table)
        triggers, links = catalog.get_triggers(table), catalog.get_links(table)
        row_changes = self.collector.row_changes
        # A trigger, a rule or a policy may keep rows that the statement deletes.
        is_intercepted = step.flag is StepFlag.ALL_ROWS and get_fired_triggers(step, triggers)
        with row_changes.enter_optional_code() if is_intercepted else nullcontext():
            self.collector.add_row_change(table, step, is_conditional=self._condition_depth > 0)
        if step.action is SqlAction.TRUNCATE_CASCADE and not (
            catalog.is_complete(table.database) or catalog.find_entries(table)
        ):
            self.collector.add_unresolved_statement(
                frame.owner, step, "cascades to tables that are not known"
            )
        state = (
            frame.context,
            frame.session_context,
            self.name_resolver.temporary_names,
            len(triggers),
            len(links),
            row_changes.uncertain_keys if triggers or links else None,
        )
        if self._mark_visited(table.key, step.action, step.flag, step.details, state):
            yield from (
                self._resolve_body(trigger, frame) for trigger in get_fired_triggers(step, triggers)
            )
            for link in links:
                if link.kind is LinkKind.FOREIGN_KEY and step.action not in _READING_ACTIONS:
                    self.collector.add_referencing_table(link.other_table)
                if cascade_step := get_cascade_step(step, link):
                    yield self._record_table_use(link.other_table, cascade_step, frame)

    def _mark_visited(self, *key: object) -> bool:
        """Add `key` to the visited set, and return whether it was not yet in the set."""
        key = (*key, self.collector.is_in_view_definition)
        is_new = key not in self._visited
        self._visited.add(key)
        return is_new
