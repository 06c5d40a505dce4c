"""Refreshes the statistics of a process's output tables, and defragments their indexes.

The work has already been committed, so no error here fails the execution.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from sqlalchemy import URL

from orchestrator.databases.base import Database
from orchestrator.databases.maintenance import (
    MIN_PAGE_COUNT,
    IndexInfo,
    MaintainedTable,
    MaintenanceUnavailableError,
    TableMaintainer,
    WriterExecution,
)
from orchestrator.databases.targets import ScopeTarget, find_scope_target, resolve_target
from orchestrator.model.errors import InvalidInputError, OrchestratorError
from orchestrator.model.execution_errors import DatabaseConnectionError, ProcessFailed
from orchestrator.model.log_values import sanitize_text
from orchestrator.model.maintenance import IndexAction, TableName, is_statistics_refresh_enabled
from orchestrator.model.names import MAX_NAME_LENGTH
from orchestrator.model.samples import IndexTask
from orchestrator.model.status import ExecutionStatus
from orchestrator.model.targets import Target
from workers.context import ExecutionContext, ExecutionInterruptedError
from workers.sql.sessions import open_locked_session

#: Distinguishes these sessions' locks from that of the work, which may still be held.
_MAINTENANCE_LOCK_BIT = 1 << 61
_ACTIONS_BY_REBUILD_MODE = list(IndexAction)
_RECONNECT_DELAY_SECONDS = 60
#: Errors that every other execution on the same connection would repeat.
_CONNECTION_WIDE_ERRORS = (MaintenanceUnavailableError, DatabaseConnectionError, InvalidInputError)


def maintain_outputs(
    context: ExecutionContext, reconnect_at_by_target: dict[Target, float]
) -> None:
    """Maintain the execution's output tables, and log any error as a warning.

    `reconnect_at_by_target` maps each unreachable target to the `time.monotonic()` value
    at which to retry the connection. It is updated in place, for one run of a batch.
    """
    context.effects.publish_completion()
    with _log_errors_as_warnings(context, "The outputs were not all maintained."):
        try:
            _maintain_databases(context, reconnect_at_by_target)
        except ExecutionInterruptedError:
            cause = "its timeout" if context.stop_status is ExecutionStatus.TIMED_OUT else "a stop"
            context.reports.add_warning(
                f"The process's work is done, but {cause} ended the maintenance of its outputs."
            )


def _maintain_databases(
    context: ExecutionContext, reconnect_at_by_target: dict[Target, float]
) -> None:
    spec = context.spec.maintenance
    should_analyze = is_statistics_refresh_enabled(context.parameters)
    should_defragment = spec.default_rebuild_mode or any(name.rebuild_mode for name in spec.tables)
    if not (should_analyze or should_defragment):
        return
    names_by_database: defaultdict[ScopeTarget, list[TableName]] = defaultdict(list)
    scopes = context.batch_context.scopes
    for name in spec.tables:
        if output := find_scope_target(
            context.project, context.definition, context.target, scopes, name.database_key
        ):
            names_by_database[output].append(name)
    # The process's database comes first, so that the retained session is released early.
    outputs = sorted(names_by_database, key=lambda output: not output.is_process_database)
    for index, output in enumerate(outputs):
        target = output.target
        is_connected = output.is_process_database and context.retained_session
        if not is_connected and time.monotonic() < reconnect_at_by_target.get(target, 0):
            continue
        with _log_errors_as_warnings(
            context,
            f"The outputs on '{target.name}' were not all maintained.",
            f"Outputs on connection '{target.connection}' cannot be maintained.",
        ):
            credentials = context.definition.credentials if output.is_process_database else None
            database, url = resolve_target(context.project, target, credentials)
            if maintainer_class := database.get_maintainer_class(url):
                run = _MaintenanceRun(
                    context, output, database, url, maintainer_class, should_analyze
                )
                lock_id = context.lock_id ^ _MAINTENANCE_LOCK_BIT ^ (index << 32)
                try:
                    run.maintain_tables(names_by_database[output], lock_id)
                except DatabaseConnectionError as error:
                    # Otherwise every process would wait to connect, or repeat a failed login that
                    # can lock the account.
                    delay = _RECONNECT_DELAY_SECONDS if error.is_transient else math.inf
                    reconnect_at_by_target[target] = time.monotonic() + delay
                    raise


@contextmanager
def _log_errors_as_warnings(
    context: ExecutionContext, message: str, batch_message: str | None = None
) -> Iterator[None]:
    """Log an exception as a warning that starts with `message`.

    For connection and permission errors, log `batch_message` once per batch instead.
    """
    try:
        yield
    except Exception as error:
        if batch_message:
            # A statement that a stop has cancelled did not fail.
            context.raise_if_stopped()
        is_expected = isinstance(error, ProcessFailed | OrchestratorError)
        reason = str(error) if is_expected else f"{type(error).__name__}: {error}"
        if batch_message and isinstance(error, _CONNECTION_WIDE_ERRORS):
            context.reports.add_batch_warning(batch_message, reason)
        else:
            context.reports.add_warning(f"{message} {reason}")


class _MaintenanceRun:
    """The maintenance of an execution's output tables in one database."""

    def __init__(
        self,
        context: ExecutionContext,
        output: ScopeTarget,
        database: Database,
        url: URL,
        maintainer_class: type[TableMaintainer],
        should_analyze: bool,
    ) -> None:
        self._context = context
        self._spec = context.spec.maintenance
        self._output, self._database, self._url = output, database, url
        self._maintainer_class = maintainer_class
        self._should_analyze = should_analyze
        name = output.target.connection
        self._statistics_warning = f"Statistics on connection '{name}' cannot all be refreshed."
        self._index_warning = f"Indexes on connection '{name}' cannot all be maintained."
        #: The tables on which a rebuild has started and not finished.
        self._interrupted_tables: list[MaintainedTable] = []

    def maintain_tables(self, names: Sequence[TableName], lock_id: int) -> None:
        context, due_tables = self._context, None
        if not (self._should_analyze or any(map(self._get_index_action, names))):
            return
        context.raise_if_stopped()
        if self._output.is_process_database and context.retained_session:
            maintainer = self._maintainer_class(context.retained_session, self._url)
            due_tables = self._find_due_tables(maintainer, names, None)
        # Maintenance needs a session whose settings no script has changed.
        context.release_session()
        if due_tables == []:
            return
        try:
            with open_locked_session(
                context, self._database, self._url, lock_id, self._output.target.connection
            ) as session:
                maintainer = self._maintainer_class(session, self._url)
                writer = WriterExecution(context.execution_id, context.elapsed_seconds)
                if due_tables := due_tables or self._find_due_tables(maintainer, names, writer):
                    self._maintain_due_tables(maintainer, due_tables)
        finally:
            self._clean_up_rebuilds()

    def _find_due_tables(
        self,
        maintainer: TableMaintainer,
        names: Sequence[TableName],
        writer: WriterExecution | None,
    ) -> list[MaintainedTable]:
        try:
            tables = maintainer.find_tables(names, writer, with_statistics=self._should_analyze)
        except MaintenanceUnavailableError as error:
            if tables := maintainer.find_tables(names, writer, with_statistics=False):
                self._context.reports.add_batch_warning(self._statistics_warning, str(error))
        # If a table is declared twice, the declaration that has a rebuild mode takes precedence.
        tables.sort(key=lambda table: table.declared_name.rebuild_mode is not None)
        return [
            table
            for table in {(table.schema, table.name): table for table in tables}.values()
            if table.stale_statistics or self._get_index_action(table.declared_name)
        ]

    def _maintain_due_tables(
        self, maintainer: TableMaintainer, tables: Sequence[MaintainedTable]
    ) -> None:
        context = self._context
        # The store then holds Complete, in case this handler is lost.
        context.confirm_ownership()
        # Statistics come first, since dependent processes need them more if time runs out.
        for table in (table for table in tables if table.stale_statistics):
            name = self._format_name(table)
            message = f"The statistics of {name} were not refreshed."
            with (
                _log_errors_as_warnings(context, message, self._statistics_warning),
                maintainer.lock_table(table),
            ):
                context.raise_if_stopped()
                maintainer.refresh_statistics(table)
                context.say(f"Refreshed the statistics of {name}.")
        for table in tables:
            if action := self._get_index_action(table.declared_name):
                with self._record_errors(table, None), maintainer.lock_table(table):
                    with self._record_errors(table, None):
                        maintainer.clean_up_rebuild(table)
                    for index in maintainer.list_indexes(table):
                        self._defragment_index(maintainer, table, index, action)

    def _defragment_index(
        self,
        maintainer: TableMaintainer,
        table: MaintainedTable,
        index: IndexInfo,
        action: IndexAction,
    ) -> None:
        self._context.raise_if_stopped()
        start, percent = self._context.now, None
        with self._record_errors(table, index):
            percent = maintainer.measure_fragmentation(table, index)
        if percent is None:
            return
        if percent <= self._spec.threshold_percent or index.page_count < MIN_PAGE_COUNT:
            if self._spec.log_level >= 2:
                self._record_task(table, index, percent, IndexAction.NONE, start)
            return
        self._interrupted_tables.append(table)
        with self._record_errors(table, index, percent, action):
            action = maintainer.defragment_index(table, index, action)
            self._interrupted_tables.pop()
            self._context.say(f"{action} of {index.label}, at {percent:.0f}% fragmentation: done.")
            if self._spec.log_level >= 1:
                self._record_task(table, index, percent, action, start)

    @contextmanager
    def _record_errors(
        self,
        table: MaintainedTable,
        index: IndexInfo | None,
        percent: float | None = None,
        action: IndexAction = IndexAction.NONE,
    ) -> Iterator[None]:
        """Record an error in the block as a failed task, at any log level, and log a warning."""
        context, start = self._context, self._context.now
        subject = f"Index {index.label}" if index else "The indexes"
        message = f"{subject} of {self._format_name(table)} could not be maintained."
        with _log_errors_as_warnings(context, message, self._index_warning):
            try:
                yield
            except (ProcessFailed, ExecutionInterruptedError) as error:
                if index or isinstance(error, ProcessFailed):
                    reason = "It was interrupted." if context.stop_status else str(error)
                    self._record_task(table, index, percent, action, start, reason)
                raise

    def _record_task(
        self,
        table: MaintainedTable,
        index: IndexInfo | None,
        percent: float | None,
        action: IndexAction,
        start: datetime,
        error_message: str | None = None,
    ) -> None:
        context = self._context
        context.reports.add_observations(
            IndexTask(
                sanitize_text(self._format_name(table), None)[:MAX_NAME_LENGTH],
                index.label if index else None,
                percent,
                action.value,
                start,
                context.now,
                error_message and context.mask_text(error_message),
            )
        )

    def _clean_up_rebuilds(self) -> None:
        """Clean up interrupted index rebuilds.

        This opens a new session, because a stop terminates the maintenance session.
        """
        for table in {table.id: table for table in self._interrupted_tables}.values():
            message = f"A rebuild on {self._format_name(table)} was interrupted."
            with (
                _log_errors_as_warnings(self._context, message),
                self._database.open_internal_session(self._url) as session,
            ):
                self._maintainer_class(session, self._url).clean_up_rebuild(table)

    def _get_index_action(self, name: TableName) -> IndexAction | None:
        mode = self._spec.default_rebuild_mode if name.rebuild_mode is None else name.rebuild_mode
        return _ACTIONS_BY_REBUILD_MODE[mode] if mode else None

    def _format_name(self, table: MaintainedTable) -> str:
        target = self._output.target
        return f"{target.database or target.connection}.{table.schema}.{table.name}"
