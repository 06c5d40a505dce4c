"""Reconciles an unfinished batch with the partial batches that have run since it ended."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.model.batch import BatchContext
from orchestrator.model.errors import PreconditionError
from orchestrator.model.execution import Effect
from orchestrator.model.job import BatchJob, JobState
from orchestrator.model.parameters import BatchParameters
from orchestrator.model.status import BatchStatus, ProcessStatus
from orchestrator.operations.batches.unknown_outcomes import (
    find_unknown_outcome_jobs,
    load_outcomes,
)
from orchestrator.scheduling.later_runs import (
    JobKey,
    LaterRun,
    RunMerger,
    get_job_key,
)
from orchestrator.store import batch_jobs, batches, processes, watermarks
from orchestrator.store.batches import Batch
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.queries import executions as execution_queries


class MergeResult(NamedTuple):
    #: Has the new `merged_execution_id`, so that merging the same runs again cannot undo a rewind.
    context: BatchContext
    #: The names of the jobs that another batch has finished.
    finished_names: Sequence[str] = ()
    has_changes: bool = False


def merge_later_runs(
    connection: Connection,
    batch: Batch,
    process_jobs: Sequence[BatchJob],
    context: BatchContext,
) -> MergeResult:
    """Merge other batches' runs into the unfinished `process_jobs` of `batch`, in place.

    Return a `MergeResult` with the updated `context`. Nothing is merged while `batch` is
    running.
    """
    if batch.status is BatchStatus.RUNNING:
        return MergeResult(context)
    merged_context = context._replace(
        merged_execution_id=execution_queries.get_latest_execution_id(connection)
    )
    has_pending = any(process_job.is_pending for process_job in process_jobs)
    runs = _load_later_runs(connection, batch, context, process_jobs) if has_pending else {}
    if not runs:
        return MergeResult(merged_context)
    graph = get_graph([process_job.definition for process_job in process_jobs], context.scopes)
    current_watermarks = _load_watermarks(connection, batch.group, process_jobs)
    merger = RunMerger(graph, process_jobs, context, runs, current_watermarks)
    merger.merge_runs()
    return MergeResult(merged_context, merger.finished_names, has_changes=True)


def save_merge(
    connection: Connection, batch: Batch, process_jobs: Sequence[BatchJob], merge: MergeResult
) -> None:
    if merge.has_changes:
        batch_jobs.replace_jobs(connection, batch.id, process_jobs, process_jobs, write_all=True)
    batches.save_context(connection, batch.id, merge.context)


def _load_later_runs(
    connection: Connection, batch: Batch, context: BatchContext, process_jobs: Sequence[BatchJob]
) -> dict[JobKey, list[LaterRun]]:
    """Return the runs of each job in other batches since `batch` began, in execution order.

    If a pending job in `process_jobs` has no targets yet, it receives in place the targets that
    another batch has listed.
    """
    runs: defaultdict[JobKey, list[LaterRun]] = defaultdict(list)
    jobs_by_process_id = {
        process_job.process_id: process_job
        for process_job in process_jobs
        if not process_job.is_skipped
    }
    for other in _list_other_batches(connection, batch, context):
        other_context = batches.load_context(connection, other.id)
        changed_parameters = _find_changed_parameters(context.parameters, other_context.parameters)
        jobs = list(
            _match_other_batch_jobs(batch_jobs.load_jobs(connection, other.id), jobs_by_process_id)
        )
        failures = load_outcomes(connection, jobs)
        unknown_indexes = find_unknown_outcome_jobs(failures, jobs, other_context)
        for index, job in enumerate(jobs):
            if (
                execution_id := job.state.execution_id
            ) and execution_id >= context.first_execution_id:
                outcome = failures.get(execution_id)
                is_partial = outcome is not None and outcome.effect in (
                    Effect.PARTIAL,
                    Effect.UNKNOWN,
                )
                has_unknown_outcome = (
                    index in unknown_indexes or job.state.in_doubt_execution is not None
                )
                runs[get_job_key(job)].append(
                    LaterRun(
                        other.id,
                        execution_id,
                        job.state,
                        changed_parameters,
                        has_unknown_outcome,
                        is_partial,
                        context.is_full_refresh and not other_context.is_full_refresh,
                    )
                )
    for job_runs in runs.values():
        job_runs.sort(key=lambda run: run.execution_id)
    return dict(runs)


def _list_other_batches(connection: Connection, batch: Batch, context: BatchContext) -> list[Batch]:
    """Return the ended batches that may have run since `batch` began."""
    # A batch of format 0001 has no `first_execution_id`. No batch with a lower id has run since
    # such a batch began.
    return [
        other
        for other in batches.list_concurrent_batches(connection, batch)
        if other.end and (other.id > batch.id or context.first_execution_id)
    ]


def _match_other_batch_jobs(
    others: Sequence[BatchJob], jobs_by_process_id: Mapping[int, BatchJob]
) -> Iterator[BatchJob]:
    for other in others:
        process_job = jobs_by_process_id.get(other.process_id)
        if process_job is None or other.skip_reason:
            continue
        if other.targets and process_job.is_pending and not process_job.targets:
            if process_job.definition.target_group != other.definition.target_group:
                continue
            process_job.set_targets(
                (job.target, job.average_seconds, JobState(watermark=job.state.watermark))
                for job in other.targets
                if job.target
            )
        yield from other.jobs


def _load_watermarks(
    connection: Connection, group: str, process_jobs: Sequence[BatchJob]
) -> dict[JobKey, str | None]:
    values: dict[JobKey, str | None] = {
        (process.id, None): process.watermark
        for process in processes.load_processes(connection, group)
    }
    for process_job in process_jobs:
        if process_job.targets:
            for target, value in watermarks.load_target_watermarks(
                connection, process_job.process_id
            ).items():
                values[process_job.process_id, target] = value
    return values


def _find_changed_parameters(first: BatchParameters, other: BatchParameters) -> set[str]:
    """Return the keys of the parameters whose values differ between `first` and `other`.

    Only `batch_date` and the `--param` overrides are compared, including per-process overrides.
    """

    def list_overrides(parameters: BatchParameters) -> set[tuple[str, str, str]]:
        by_process = {"": parameters.overrides, **parameters.overrides_by_process}
        overrides = {(k, v, name) for name, values in by_process.items() for k, v in values.items()}
        return {*overrides, ("batch_date", parameters.built_in["batch_date"], "")}

    return {key for key, _, _ in list_overrides(first) ^ list_overrides(other)}


def check_rewind_duplicates_no_rows(
    connection: Connection, batch: Batch, jobs: Sequence[BatchJob]
) -> None:
    """Raise if rewinding `jobs` would reload rows that another batch has since loaded."""
    context = batches.load_context(connection, batch.id)
    concurrent_ids = [other.id for other in _list_other_batches(connection, batch, context)]
    if not concurrent_ids:
        return
    loader_ids = watermarks.find_logging_process_ids(
        connection, concurrent_ids, context.first_execution_id
    )
    loader_ids |= {job.process_id for job in jobs if job.definition.appends_whole_result}
    runs = batch_jobs.load_runs(connection, concurrent_ids)
    for job in jobs:
        for run in runs[job.process_id] if job.process_id in loader_ids else ():
            is_later = (run.execution_id or 0) >= context.first_execution_id
            if job.state.status is run.status is ProcessStatus.DONE and is_later:
                raise PreconditionError(
                    f"Batch {run.batch_id} has run '{job.definition.name}' since batch {batch.id} "
                    "began, so a rewind would load the rows of that run twice. Finish this batch "
                    "with `orchestrator restart`, and then start a new one."
                )


def find_later_run_process_ids(connection: Connection, batch: Batch) -> set[int]:
    """Return the ids of the processes that other batches have run since `batch` began."""
    context = batches.load_context(connection, batch.id)
    other_ids = [other.id for other in _list_other_batches(connection, batch, context)]
    return {
        process_id
        for process_id, runs in batch_jobs.load_runs(connection, other_ids).items()
        if any(run.execution_id and run.execution_id >= context.first_execution_id for run in runs)
    }
