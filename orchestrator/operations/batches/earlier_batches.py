"""Rejects a batch that could lose or duplicate rows of another batch in its group."""

from collections.abc import Sequence
from dataclasses import replace

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.selection import list_state_selectors
from orchestrator.model.batch import BatchContext
from orchestrator.model.errors import PreconditionError
from orchestrator.model.job import BatchJob, flatten_jobs
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import ProcessStatus
from orchestrator.operations.batches import watermark_checks
from orchestrator.operations.batches.later_batches import (
    merge_later_runs,
)
from orchestrator.operations.batches.parameters import ParameterUsage
from orchestrator.operations.batches.superseding import is_superseded
from orchestrator.operations.batches.tagged_rows import TaggedRowChecker, prefetch_tag_parameters
from orchestrator.operations.batches.transferred_rows import check_refresh_cannot_double_rows
from orchestrator.operations.batches.unknown_outcomes import (
    check_lost_executions_have_ended,
    check_rows_are_not_duplicated,
)
from orchestrator.operations.batches.watermark_advances import WatermarkAdvanceFinder
from orchestrator.state.batch_graph import BatchGraph, load_batch_graph
from orchestrator.store import batch_jobs, batches, processes
from orchestrator.store.batches import Batch
from orchestrator.store.clock import get_store_time
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.processes import StoredProcess
from orchestrator.store.store import Store


class EarlierBatchChecker:
    """Checks a new or restarted batch for conflicts with the other batches of `group`.

    The constructor may query databases, so call it before taking the write lock.
    """

    def __init__(
        self,
        project: Project,
        store: Store,
        group: str,
        *,
        is_selection: bool = False,
        is_full_refresh: bool = False,
    ) -> None:
        self._group = group
        self._usage = usage = ParameterUsage(project)
        self._advance_finder = WatermarkAdvanceFinder()
        with store.connect() as connection:
            earlier = batches.list_current_batches(connection, group)
            advances = self._advance_finder.find_advances(connection, earlier)
            unfinished_ids = [batch.id for batch in earlier if batch.is_unfinished]
            failed_ids = batch_jobs.find_failed_process_ids(connection, unfinished_ids)
            may_check_tags = is_selection or len(unfinished_ids) > 1
            runs = batch_jobs.load_runs(connection, unfinished_ids) if may_check_tags else {}
            needs_all_processes = advances or runs or is_full_refresh
            current = processes.load_processes(
                connection, group, None if needs_all_processes else failed_ids
            )
        scopes = build_scopes(project)
        watermark_checks.prefetch_parameters(advances, current, scopes, usage)
        for process in current:
            if is_full_refresh or (process.watermark is None and process.id in failed_ids):
                usage.get_parameter_names(process.definition)
        if runs:
            pending_ids = {
                process_id
                for process_id, process_runs in runs.items()
                if any(run.status is not ProcessStatus.DONE for run in process_runs)
            }
            pending_ids = _include_replacement_processes(pending_ids, set(), current)
            prefetch_tag_parameters(pending_ids, current, scopes, usage)
        usage.disable_loading()

    def check_new_batch(
        self,
        connection: Connection,
        batch_id: int,
        current: Sequence[StoredProcess],
        process_jobs: Sequence[BatchJob],
        context: BatchContext,
    ) -> None:
        earlier = self._list_other_batches(connection, batch_id)
        selected_ids = {job.process_id for job in process_jobs if job.is_selected}
        unselected_ids = {process.id for process in current} - selected_ids
        for batch in earlier:
            if batch.is_unfinished:
                merged = _load_merged_batch(connection, batch)
                self._check_unfinished_batch(
                    connection, batch, merged, current, selected_ids, context
                )
                if not is_superseded(connection, batch, unselected_ids):
                    self._check_tagged_rows(batch, merged, current, selected_ids)
        advances = self._advance_finder.find_advances(connection, earlier)
        pending_ids = {job.process_id for job in process_jobs if job.is_pending}
        # Skipping the extract leaves a Done batch current, but supersedes an unfinished one.
        process_ids_by_advance = {
            advance: selected_ids if advance.batch.is_unfinished else pending_ids
            for advance in sorted(advances, key=lambda advance: not advance.batch.is_unfinished)
        }
        watermark_checks.check_staged_rows_are_loaded(
            connection, process_ids_by_advance, current, context.scopes, self._usage
        )
        if context.is_full_refresh:
            graph = get_graph([process.definition for process in current], context.scopes)
            transfers = [
                index
                for index, process in enumerate(current)
                if process.id in pending_ids and process.definition.is_incremental_transfer
            ]
            check_refresh_cannot_double_rows(graph, transfers, self._usage.is_known_parameter_user)

    def check_restart(
        self,
        connection: Connection,
        batch_id: int,
        current: Sequence[StoredProcess],
        process_jobs: Sequence[BatchJob],
        context: BatchContext,
    ) -> None:
        others = self._list_other_batches(connection, batch_id)
        restarted = batches.find_batch(connection, batch_id)
        started_at = restarted.run_start if restarted and restarted.superseded_by is None else None
        pending_ids = {job.process_id for job in process_jobs if job.is_pending}
        for batch in others:
            # A batch that last started earlier was checked when this one started.
            if batch.is_unfinished and (started_at is None or batch.run_start > started_at):
                merged = _load_merged_batch(connection, batch)
                self._check_tagged_rows(batch, merged, current, pending_ids)
        advances = self._advance_finder.find_advances(connection, others)
        watermark_checks.check_staged_rows_are_loaded(
            connection, dict.fromkeys(advances, pending_ids), current, context.scopes, self._usage
        )

    def find_retained_batch_ids(
        self,
        connection: Connection,
        batch_id: int,
        process_jobs: Sequence[BatchJob],
        scopes: DatabaseScopes,
    ) -> set[int]:
        """Return the ids of the finished batches that new batch `batch_id` must not supersede.

        The staged rows of an extract that `process_jobs` skips must be checked when it next runs.
        A batch whose rows have been loaded is not retained, because retention may purge the runs
        that loaded them. Call this after storing `process_jobs`.
        """
        skipped_ids = {job.process_id for job in process_jobs if job.is_skipped and job.is_selected}
        if not skipped_ids:
            return set()
        earlier = self._list_other_batches(connection, batch_id)
        finished = [batch for batch in earlier if not batch.is_unfinished]
        advances = self._advance_finder.find_advances(connection, finished)
        advances = [advance for advance in advances if advance.process_id in skipped_ids]
        current = processes.load_processes(connection, self._group) if advances else []
        return {
            advance.batch.id
            for advance in advances
            if watermark_checks.has_unloaded_rows(connection, advance, current, scopes, self._usage)
        }

    def _list_other_batches(self, connection: Connection, batch_id: int) -> list[Batch]:
        current_batches = batches.list_current_batches(connection, self._group)
        return [batch for batch in current_batches if batch.id != batch_id]

    def _check_tagged_rows(
        self,
        batch: Batch,
        merged: BatchGraph,
        current: Sequence[StoredProcess],
        process_ids: set[int],
    ) -> None:
        pending_ids = {job.process_id for job in merged.jobs if job.is_pending}
        pending_ids = _include_replacement_processes(
            pending_ids, {job.process_id for job in merged.jobs}, current
        )
        checker = TaggedRowChecker(current, merged.context.scopes, self._usage)
        checker.check_other_batch(batch, pending_ids, process_ids)

    def _check_unfinished_batch(
        self,
        connection: Connection,
        batch: Batch,
        merged: BatchGraph,
        current: Sequence[StoredProcess],
        selected_ids: set[int],
        context: BatchContext,
    ) -> None:
        process_jobs, graph, batch_context = merged
        if context.is_backfill and batch.origin != BatchOrigin.BACKFILL:
            pending = [index for index, job in enumerate(process_jobs) if job.is_pending]
            needed = {
                process_jobs[index].process_id
                for index in (*pending, *graph.get_ancestors(pending))
            }
            if needed & selected_ids:
                raise PreconditionError(
                    f"Batch {batch.id} ended {batch.status}, and a backfill could overwrite its "
                    "inputs. Finish it with `orchestrator restart`, or discard it with --abandon."
                )
        jobs = flatten_jobs(process_jobs)
        check_lost_executions_have_ended(
            connection, batch.id, jobs, get_store_time(connection), "--abandon"
        )
        # With the current definitions, since a fix may have made a process safe to repeat.
        definitions = {process.id: process.definition for process in current}
        jobs = [
            job
            if job.definition is (definition := definitions[job.process_id])
            else replace(job, definition=definition)
            for job in jobs
            if job.process_id in selected_ids
        ]
        # A manual selection repeats the failed run, where the next regular batch has new work.
        # So does a state selector, which matches the failed process until it succeeds.
        is_rerun = bool(list_state_selectors(definitions.values(), context.selection)) or (
            context.is_partial
            and (sorted(context.selection), sorted(context.exclusion))
            != (sorted(batch_context.selection), sorted(batch_context.exclusion))
            and not (context.parameters.has_unexpanded_overrides or context.follow_on_depth)
        )
        check_rows_are_not_duplicated(
            connection, batch.id, jobs, context, self._usage, is_rerun=is_rerun
        )


def _load_merged_batch(connection: Connection, batch: Batch) -> BatchGraph:
    """Return the jobs, graph and context of `batch`, with later batches' runs merged in.

    A restart of `batch` would begin from this state.
    """
    stored = load_batch_graph(connection, batch.id)
    merge_later_runs(connection, batch, stored.jobs, stored.context)
    return stored


def _include_replacement_processes(
    pending_ids: set[int], batch_process_ids: set[int], current: Sequence[StoredProcess]
) -> set[int]:
    """Return `pending_ids`, plus the new processes' ids if a pending process is retired.

    A process is new if it is in `current` and not in `batch_process_ids`. A restart may run
    it in place of the retired process.
    """
    current_ids = {process.id for process in current}
    if pending_ids <= current_ids:
        return pending_ids
    return pending_ids | (current_ids - batch_process_ids)
