"""Resumes a batch with the current definitions, without repeating Done work."""

from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.graph.dag import Graph
from orchestrator.model.batch import RESTART_ACTION
from orchestrator.model.errors import PreconditionError
from orchestrator.model.job import BatchJob
from orchestrator.model.status import (
    FAILED_STATUSES,
    IN_FLIGHT_STATUSES,
    BatchStatus,
    ProcessStatus,
)
from orchestrator.operations.batches.conditional_jobs import list_repeated_conditional_jobs
from orchestrator.operations.batches.context import compute_source_digests, get_batch_settings
from orchestrator.operations.batches.definition_merge import (
    apply_renames,
    has_new_definition,
    merge_current_definitions,
)
from orchestrator.operations.batches.earlier_batches import EarlierBatchChecker
from orchestrator.operations.batches.jobs import build_validated_graph, set_deadlines
from orchestrator.operations.batches.later_batches import MergeResult, merge_later_runs
from orchestrator.operations.batches.preconditions import (
    check_files_are_current,
    check_preconditions,
)
from orchestrator.operations.batches.superseding import supersede_covered_later_batches
from orchestrator.operations.batches.unknown_outcomes import (
    find_unknown_outcome_jobs,
    load_outcomes,
)
from orchestrator.operations.batches.user_actions import (
    apply_queued_definitions,
    log_user_action,
    open_batch_transaction,
)
from orchestrator.operations.definitions.configure import refresh_inference
from orchestrator.operations.lookup import BatchSelector, find_batch_to_change
from orchestrator.operations.store_owner import check_store_owner
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.store import batch_jobs, batches, lease, processes, properties, watermarks
from orchestrator.store.batches import Batch
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.queries import executions as execution_queries
from orchestrator.store.store import Store

_WAITING_STATUSES = (ProcessStatus.READY, ProcessStatus.NOT_READY)


class RestartResult(NamedTuple):
    """The restarted batch, and the names of the processes that the restart affects."""

    batch: Batch
    #: Unfinished processes that have a newer definition.
    changed: Sequence[str] = ()
    #: New processes on which an unfinished one depends, or which may replace one.
    added: Sequence[str] = ()
    #: Unfinished processes that have been retired or moved to another group.
    dropped: Sequence[str] = ()
    #: Processes that stay Errored, because they may have taken effect.
    unknown_outcome_jobs: Sequence[str] = ()
    #: Done processes that now depend on an unfinished one.
    out_of_order_processes: Sequence[str] = ()
    #: Unstarted processes that no Errored process blocks.
    pending_processes: Sequence[str] = ()
    #: Unstarted targets that no Errored process blocks, if they have been listed already.
    pending_targets: Sequence[str] = ()
    #: Processes that another batch has finished since this one ended.
    finished_by_other_batches: Sequence[str] = ()


class _RestartPlan(NamedTuple):
    """The state of a batch after its restart, in memory."""

    #: By process id.
    stored_jobs: Mapping[int, BatchJob]
    #: Has the current definitions and settings, and its failed jobs are reset.
    active_batch: ActiveBatch
    #: The jobs whose retry state was cleared.
    reset_jobs: Sequence[BatchJob]
    #: The failed jobs that are not reset.
    unknown_outcome_indexes: Collection[int]
    merge: MergeResult


@retry_on_deadlock
def restart_batch(
    project: Project,
    store: Store,
    selector: BatchSelector,
    *,
    by: str | None = None,
    dry_run: bool = False,
    check_result: Callable[[RestartResult], None] = lambda _: None,
) -> RestartResult:
    """Reopen the selected batch, and reset its failed jobs.

    The caller must then coordinate the batch, unless the batch is already Done. `check_result` is
    called under the write lock, before the batch changes, and can raise to prevent the restart.
    """
    if not dry_run:
        apply_queued_definitions(project, store)
    with store.connect() as connection:
        batch = find_batch_to_change(connection, selector)
    # These steps precede the transaction, because they may block on the user's databases.
    verified_catalogs = [] if dry_run else _reinfer_unfinished_processes(project, store, batch)
    earlier_batches = EarlierBatchChecker(project, store, batch.group)
    with open_batch_transaction(store, dry_run=dry_run) as (connection, now):
        # The batch may have changed before the lock was acquired.
        batch = find_batch_to_change(connection, selector)
        if batch.status is BatchStatus.DONE:
            check_result(result := RestartResult(batch))
            return result
        plan = _plan_restart(connection, project, batch, verified_catalogs, earlier_batches)
        check_result(result := _build_result(batch, plan))
        if not dry_run:
            batch = _apply_restart(connection, project, plan, now)
            log_user_action(connection, batch, RESTART_ACTION, now, by)
    return result._replace(batch=batch)


def _reinfer_unfinished_processes(project: Project, store: Store, batch: Batch) -> list[str]:
    """Repeat resource inference for the unfinished processes of `batch`.

    Return the names of the catalogs that were read.
    """
    if batch.status is BatchStatus.DONE:
        return []
    with store.connect() as connection:
        if not processes.has_inferred_process(connection, batch.group):
            return []
        states = execution_queries.list_process_states(connection, batch.id)
    if unfinished_ids := {state.id for state in states if state.status is not ProcessStatus.DONE}:
        return refresh_inference(project, store, batch.group, unfinished_ids).verified_catalogs
    return []


def _plan_restart(
    connection: Connection,
    project: Project,
    batch: Batch,
    verified_catalogs: Sequence[str],
    earlier_batches: EarlierBatchChecker,
) -> _RestartPlan:
    """Return the plan for restarting `batch`, or raise if it must not restart. Write nothing."""
    is_running = batch.status is BatchStatus.RUNNING
    if is_running and batch.stop_status and not lease.read_lease(connection).has_expired:
        raise PreconditionError(f"Batch {batch.id} is stopping. Restart it when it has stopped.")
    check_store_owner(connection, project)
    check_files_are_current(connection, project)
    # This raises if a property's value is invalid.
    properties.load_properties(connection)

    stored_jobs = {job.process_id: job for job in batch_jobs.load_jobs(connection, batch.id)}
    current_processes = processes.load_processes(connection, batch.group)
    context = batches.load_context(connection, batch.id)
    context = context._replace(
        **get_batch_settings(connection, project),
        parameters=apply_renames(context.parameters, stored_jobs, current_processes),
    )
    jobs = merge_current_definitions(stored_jobs, current_processes, context)
    graph = build_validated_graph(jobs, context.scopes)
    merge = merge_later_runs(connection, batch, jobs, context)
    context = merge.context._replace(
        verified_catalogs=verified_catalogs, source_digests=compute_source_digests(project, jobs)
    )
    check_preconditions(
        connection,
        project,
        batch.group,
        batch.id,
        current_processes,
        jobs,
        context,
        None if is_running else earlier_batches,
        is_restart=True,
    )

    active_batch = ActiveBatch(batch, jobs, graph, context)
    outcomes = load_outcomes(connection, active_batch.jobs)
    unknown_outcome_indexes = find_unknown_outcome_jobs(outcomes, active_batch.jobs, context)
    failed_indexes = [
        index
        for index, job in enumerate(active_batch.jobs)
        if job.state.status in FAILED_STATUSES and index not in unknown_outcome_indexes
    ]
    finished_names = set(merge.finished_names)
    resumed_processes = (
        index
        for index, job in enumerate(jobs)
        if job.state.status is not ProcessStatus.DONE
        or any(other.name in finished_names for other in job.jobs)
    )
    failed_indexes += list_repeated_conditional_jobs(active_batch, resumed_processes)
    reset_jobs = active_batch.reset_jobs(failed_indexes, keep_in_doubt=True)
    return _RestartPlan(stored_jobs, active_batch, reset_jobs, unknown_outcome_indexes, merge)


def _apply_restart(
    connection: Connection, project: Project, plan: _RestartPlan, now: datetime
) -> Batch:
    active_batch = plan.active_batch
    batch, jobs, context = active_batch.batch, active_batch.process_jobs, active_batch.context
    if not context.is_backfill:
        _restore_target_watermarks(connection, plan.stored_jobs, jobs)
    stored_jobs = list(plan.stored_jobs.values())
    batch_jobs.replace_jobs(
        connection, batch.id, jobs, stored_jobs, write_all=plan.merge.has_changes
    )
    batch_jobs.save_states(connection, batch.id, plan.reset_jobs)
    batches.save_context(connection, batch.id, context)
    supersede_covered_later_batches(connection, batch, jobs)
    set_deadlines(connection, project, batch.id, jobs, context)
    active_batch.save_changes(connection, now)
    lease.extend_vacant_lease(connection, now, project.lease_seconds)
    return batches.reopen_batch(connection, batch.id, now)


def _restore_target_watermarks(
    connection: Connection, stored_jobs: Mapping[int, BatchJob], jobs: Sequence[BatchJob]
) -> None:
    """Restore the targets' watermarks to the values that they had at the start of the batch.

    This applies only to the `jobs` whose targets will be listed again.
    """
    for job in jobs:
        if (stored_job := stored_jobs.get(job.process_id)) and not job.targets:
            for target_job in stored_job.targets:
                target_name = target_job.target and target_job.target.name
                watermark = target_job.state.watermark
                watermarks.set_watermark(connection, job.process_id, target_name, watermark)


def _build_result(batch: Batch, plan: _RestartPlan) -> RestartResult:
    stored_jobs, active_batch = plan.stored_jobs, plan.active_batch
    process_jobs, state = active_batch.process_jobs, active_batch.state
    process_ids = {job.process_id for job in process_jobs}
    process_statuses = [state.statuses[process_index] for process_index in state.process_by_job]
    waiting_jobs = [
        job
        for index, job in enumerate(active_batch.jobs)
        if state.statuses[index] in _WAITING_STATUSES
        and process_statuses[index] in (*_WAITING_STATUSES, *IN_FLIGHT_STATUSES)
        and not job.is_skipped
    ]
    return RestartResult(
        batch,
        changed=[
            job.name
            for job in process_jobs
            if job.process_id in stored_jobs
            and has_new_definition(stored_jobs[job.process_id], job)
        ],
        added=[job.name for job in process_jobs if job.process_id not in stored_jobs],
        dropped=[job.name for job in stored_jobs.values() if job.process_id not in process_ids],
        unknown_outcome_jobs=[
            active_batch.jobs[index].name
            for index in sorted(plan.unknown_outcome_indexes)
            if process_statuses[index] is not ProcessStatus.DONE
        ],
        out_of_order_processes=_list_out_of_order_processes(state.graph, process_jobs),
        pending_processes=[job.name for job in waiting_jobs if not job.target],
        pending_targets=[job.name for job in waiting_jobs if job.target],
        finished_by_other_batches=plan.merge.finished_names,
    )


def _list_out_of_order_processes(graph: Graph, jobs: Sequence[BatchJob]) -> list[str]:
    """Return the names of the Done `jobs` that depend on an unfinished job."""
    is_done = [job.state.status is ProcessStatus.DONE for job in jobs]
    unfinished_indexes = (
        index for index, job in enumerate(jobs) if not (is_done[index] or job.is_skipped)
    )
    return [
        jobs[index].name
        for index in sorted(graph.get_descendants(unfinished_indexes))
        if is_done[index] and not jobs[index].is_skipped
    ]
