"""Rewinds or skips a process in a batch. Each operation plans in memory, and then saves."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.work_tables import list_work_table_uses
from orchestrator.model.batch import REWIND_ACTION
from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.model.formatting import collapse_whitespace, format_names
from orchestrator.model.job import SKIP_NOTE_PREFIX, BatchJob
from orchestrator.model.log_values import sanitize_text
from orchestrator.model.status import IN_FLIGHT_STATUSES, BatchStatus, ProcessStatus
from orchestrator.operations.batches.conditional_jobs import list_repeated_conditional_jobs
from orchestrator.operations.batches.later_batches import (
    check_rewind_duplicates_no_rows,
    find_later_run_process_ids,
    merge_later_runs,
    save_merge,
)
from orchestrator.operations.batches.parameters import ParameterUsage
from orchestrator.operations.batches.tagged_rows import TaggedRowChecker, prefetch_tag_parameters
from orchestrator.operations.batches.unknown_outcomes import check_lost_executions_have_ended
from orchestrator.operations.batches.user_actions import log_user_action, open_batch_transaction
from orchestrator.operations.lookup import (
    BatchSelector,
    find_batch_to_change,
    find_process_index,
    find_target,
)
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.store import batch_jobs, batches, processes
from orchestrator.store.batches import Batch
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.store import Store
from orchestrator.system.identity import get_user_name

_UNSTARTED_STATUSES = (ProcessStatus.NOT_READY, ProcessStatus.READY, ProcessStatus.BLOCKED)


@dataclass(frozen=True)
class ControlResult:
    """The batch that a stop, rewind or skip acts on, and the names of the affected processes."""

    batch: Batch
    processes: list[str]


@dataclass(frozen=True)
class RewindResult(ControlResult):
    #: The targets of `processes` that will run again.
    targets: list[str]


@dataclass(frozen=True)
class SkipResult(ControlResult):
    #: The jobs that the skipped one had blocked.
    unblocked: list[str]


@retry_on_deadlock
def rewind_process(
    project: Project,
    store: Store,
    selector: BatchSelector,
    name: str,
    target: str | None = None,
    *,
    force: bool = False,
    by: str | None = None,
    dry_run: bool = False,
    check_result: Callable[[RewindResult], None] = lambda _: None,
) -> RewindResult:
    """Reset process `name` and its descendants. Skipped descendants and targets stay skipped.

    `check_result` is called under the write lock, and can raise to prevent the change.
    """
    tag_checker = _prepare_tagged_row_checker(project, store, selector)
    with open_batch_transaction(store, dry_run=dry_run) as (connection, now):
        change = _JobChange(connection, selector, name, target)
        batch, jobs = change.batch, change.active_batch.jobs
        descendants = _find_descendants(connection, change.active_batch, change.process_index)
        rewound_indexes = [change.job_index, *sorted(descendants)]
        affected_indexes = change.include_targets(rewound_indexes)
        affected_jobs = [jobs[index] for index in affected_indexes]
        _check_not_running(connection, batch, affected_jobs, now, force=force)
        check_rewind_duplicates_no_rows(connection, batch, affected_jobs)
        if tag_checker:
            rewound_ids = {job.process_id for job in affected_jobs}
            tag_checker.check_rewind(rewound_ids, find_later_run_process_ids(connection, batch))
        change.job.state.skip_note = change.process_job.state.skip_note = None
        change.reset_jobs(affected_indexes)
        check_result(result := _build_rewind_result(batch, [jobs[i] for i in rewound_indexes]))
        if not dry_run:
            change.save_changes(connection, now)
            if batch.status is BatchStatus.DONE:
                batches.end_batch(connection, batch.id, BatchStatus.STOPPED, batch.end or now)
            log_user_action(connection, batch, f"{REWIND_ACTION} '{change.job.name}'", now, by)
    return result


def _build_rewind_result(batch: Batch, reset_jobs: Sequence[BatchJob]) -> RewindResult:
    rewound_jobs = [job for job in reset_jobs if not job.is_skipped]
    target_jobs = [target_job for job in rewound_jobs for target_job in job.targets]
    return RewindResult(
        batch,
        [job.name for job in rewound_jobs],
        [job.name for job in target_jobs if not job.is_skipped],
    )


@retry_on_deadlock
def skip_process(
    store: Store,
    selector: BatchSelector,
    name: str,
    target: str | None = None,
    reason: str | None = None,
    *,
    force: bool = False,
    by: str | None = None,
    dry_run: bool = False,
    check_result: Callable[[SkipResult], None] = lambda _: None,
) -> SkipResult:
    """Mark process `name`, or its `target`, as skipped in the selected batch.

    The descendants of a skipped process still wait for the ancestors of that process.
    `check_result` is called under the write lock, and can raise to prevent the change.
    """
    # Reports take the note from the last line of the execution's output.
    reason = sanitize_text(collapse_whitespace(reason or "") or "no reason given")
    with open_batch_transaction(store, dry_run=dry_run) as (connection, now):
        change = _JobChange(connection, selector, name, target)
        batch, job, active_batch = change.batch, change.job, change.active_batch
        affected_jobs = [active_batch.jobs[i] for i in change.include_targets([change.job_index])]
        _check_not_running(connection, batch, affected_jobs, now, force=force)
        if ProcessStatus.DONE in (job.state.status, change.process_job.state.status):
            raise InvalidInputError(f"'{job.name}' is already Done in batch {batch.id}.")
        blocked_indexes = _find_blocked_jobs(active_batch)
        job.state.skip_note = f"{SKIP_NOTE_PREFIX}{by or get_user_name()}: {reason}"
        change.reset_jobs([change.job_index])
        unblocked_indexes = sorted(blocked_indexes - _find_blocked_jobs(active_batch))
        if repeated_indexes := list_repeated_conditional_jobs(
            active_batch, (i for i in unblocked_indexes if i < len(active_batch.process_jobs))
        ):
            change.reset_other_jobs(repeated_indexes)
        unblocked_names = [active_batch.jobs[index].name for index in unblocked_indexes]
        check_result(result := SkipResult(batch, [job.name], unblocked_names))
        if not dry_run:
            change.save_changes(connection, now)
            if active_batch.state.statuses[change.job_index] is not ProcessStatus.DONE:
                action = f"'{job.name}' marked to be skipped ({reason})"
                log_user_action(connection, batch, action, now, by)
    return result


class _JobChange:
    """A change to the job that the user has named. Only `save_changes` writes to the store."""

    def __init__(
        self,
        connection: Connection,
        selector: BatchSelector,
        name: str,
        target: str | None,
    ) -> None:
        self.batch = batch = find_batch_to_change(connection, selector)
        if batch.status is BatchStatus.RUNNING and batch.stop_status:
            raise PreconditionError(f"Batch {batch.id} is stopping. Try again when it has stopped.")
        jobs = batch_jobs.load_jobs(connection, batch.id)
        context = batches.load_context(connection, batch.id)
        self._merge = merge_later_runs(connection, batch, jobs, context)
        graph = get_graph([job.definition for job in jobs], context.scopes)
        self.active_batch = ActiveBatch(batch, jobs, graph, self._merge.context)
        names = [job.definition.name for job in jobs]
        self.process_index = find_process_index(names, name, f"batch {batch.id}")
        self.process_job = jobs[self.process_index]
        if not self.process_job.is_selected:
            raise InvalidInputError(
                f"'{names[self.process_index]}' was not selected for batch {batch.id}."
            )
        #: Differs from `process_index` if the user has named a target.
        self.job_index = self.process_index if target is None else self._find_target_index(target)
        self.job = self.active_batch.jobs[self.job_index]
        self._reset_jobs: list[BatchJob] = []

    def include_targets(self, indexes: Sequence[int]) -> list[int]:
        """Return `indexes`, followed by the indexes of those jobs' targets."""
        targets = self.active_batch.state.targets
        return [*indexes, *(target for index in indexes for target in targets.get(index, ()))]

    def reset_jobs(self, indexes: Sequence[int]) -> None:
        """Reset the jobs at `indexes`.

        If the user named a target, also reset the target's process job, unless that job is in
        flight.
        """
        process_status = self.active_batch.state.statuses[self.process_index]
        if self.job_index != self.process_index and process_status not in IN_FLIGHT_STATUSES:
            indexes = [self.process_index, *indexes]
        self._reset_jobs = self.active_batch.reset_jobs(indexes, keep_in_doubt=False)

    def reset_other_jobs(self, indexes: Sequence[int]) -> None:
        """Reset the jobs at `indexes`, in addition to those of `reset_jobs`."""
        self._reset_jobs += self.active_batch.reset_jobs(indexes, keep_in_doubt=False)

    def save_changes(self, connection: Connection, now: datetime) -> None:
        active_batch, batch_id = self.active_batch, self.batch.id
        save_merge(connection, self.batch, active_batch.process_jobs, self._merge)
        named_jobs = [active_batch.jobs[index] for index in {self.process_index, self.job_index}]
        batch_jobs.save_states(connection, batch_id, named_jobs)
        batch_jobs.save_states(connection, batch_id, self._reset_jobs)
        active_batch.save_changes(connection, now)
        active_batch.sync_process_statuses(connection, now)
        batches.mark_changed(connection, batch_id)

    def _find_target_index(self, target_name: str) -> int:
        indexes_by_name = {
            target.name: index
            for index in self.active_batch.state.targets.get(self.process_index, ())
            if (target := self.active_batch.jobs[index].target)
        }
        process_name = self.process_job.definition.name
        return indexes_by_name[find_target(indexes_by_name, target_name, process_name)]


def _prepare_tagged_row_checker(
    project: Project, store: Store, selector: BatchSelector
) -> TaggedRowChecker | None:
    """Return a `TaggedRowChecker` with the parameters of the group's processes loaded.

    Return None if no other batch has run a process since the selected batch began. This may
    query databases, so call it before taking the write lock.
    """
    with store.connect() as connection:
        batch = find_batch_to_change(connection, selector)
        if not find_later_run_process_ids(connection, batch):
            return None
        current = processes.load_processes(connection, batch.group)
    scopes, usage = build_scopes(project), ParameterUsage(project)
    prefetch_tag_parameters({process.id for process in current}, current, scopes, usage)
    usage.disable_loading()
    return TaggedRowChecker(current, scopes, usage)


def _find_descendants(connection: Connection, active_batch: ActiveBatch, index: int) -> set[int]:
    """Return the indexes of the descendants of the process at `index`.

    The search follows both the batch's graph and the graph of the current definitions, because a
    restart uses the current definitions. It also includes the processes that must fill a work table
    again, because a later process of their sequence has overwritten it.
    """
    current_definitions = {
        process.id: process.definition
        for process in processes.load_processes(connection, active_batch.batch.group)
    }
    definitions = [
        current_definitions.get(job.process_id, job.definition) for job in active_batch.process_jobs
    ]
    graphs = active_batch.state.graph, get_graph(definitions, active_batch.context.scopes)
    visited: set[int] = set()
    unvisited = {index}
    while unvisited:
        visited |= unvisited
        producers = _find_overwritten_producers(active_batch, unvisited)
        unvisited = (
            producers.union(*(graph.get_descendants(unvisited) for graph in graphs)) - visited
        )
    return visited - {index}


def _find_overwritten_producers(active_batch: ActiveBatch, indexes: Iterable[int]) -> set[int]:
    state = active_batch.state
    return {
        producer
        for index in indexes
        for use in list_work_table_uses(state.graph, index)
        if any(p > index and state.statuses[p] not in _UNSTARTED_STATUSES for p in use.overwriters)
        for producer in use.producers
    }


def _check_not_running(
    connection: Connection, batch: Batch, jobs: Sequence[BatchJob], now: datetime, *, force: bool
) -> None:
    """Raise if one of `jobs` is running or, without `force`, is lost and may still be running."""
    if running_names := [job.name for job in jobs if job.state.status in IN_FLIGHT_STATUSES]:
        raise PreconditionError(
            f"Still running: {format_names(running_names)}. Wait for that work to end, or use "
            "`orchestrator stop`."
        )
    if not force:
        check_lost_executions_have_ended(connection, batch.id, jobs, now, "--force")


def _find_blocked_jobs(active_batch: ActiveBatch) -> set[int]:
    statuses = active_batch.state.statuses
    return {index for index, status in enumerate(statuses) if status is ProcessStatus.BLOCKED}
