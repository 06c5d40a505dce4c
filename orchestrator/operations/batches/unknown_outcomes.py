"""Finds failed jobs with unknown outcomes, and rejects work that conflicts with them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from sqlalchemy import Connection

from orchestrator.model.batch import BatchContext
from orchestrator.model.errors import PreconditionError
from orchestrator.model.execution import Effect
from orchestrator.model.formatting import format_names
from orchestrator.model.job import BatchJob
from orchestrator.model.parameters import WATERMARK
from orchestrator.model.status import FAILED_STATUSES, ProcessStatus
from orchestrator.scheduling.retries import needs_user_decision
from orchestrator.store import outcomes
from orchestrator.store.outcomes import StoredOutcome
lazy from orchestrator.operations.batches.parameters import ParameterUsage

Outcomes = Mapping[int, StoredOutcome]


def load_outcomes(connection: Connection, jobs: Sequence[BatchJob]) -> Outcomes:
    """Return the outcome of each Errored or Stopped job's last execution, by execution id."""
    failed = (job.state for job in jobs if job.state.status in FAILED_STATUSES and not job.targets)
    return outcomes.load_outcomes(
        connection, filter(None, (state.execution_id for state in failed))
    )


def find_unknown_outcome_jobs(
    failures: Outcomes, jobs: Sequence[BatchJob], context: BatchContext
) -> set[int]:
    """Return the indexes of the `jobs` that need `rewind` or `skip` before a restart.

    `failures` has the outcome of each failed job's last execution, by execution id.
    """
    return {
        index
        for index, job, outcome in _iterate_job_outcomes(failures, jobs)
        if job.state.in_doubt_execution is None
        and (
            outcome.could_overlap
            or needs_user_decision(job.definition, context, outcome.effect, outcome.has_logged_rows)
        )
    }


def find_possibly_running_jobs(
    failures: Outcomes, jobs: Sequence[BatchJob], now: datetime
) -> dict[int, str]:
    """Return the handler name of each lost job that may still be running, by job index.

    A lost job may be running until its host confirms termination. The job is omitted once
    its timeout has elapsed at `now`, so that a permanently unavailable host does not block
    every later batch.
    """
    return {
        index: outcome.handler
        for index, job, outcome in _iterate_job_outcomes(failures, jobs)
        if outcome.could_overlap
        and outcome.effect is Effect.UNKNOWN
        and (now - outcome.start).total_seconds() < job.definition.timeout_seconds
    }


def check_lost_executions_have_ended(
    connection: Connection, batch_id: int, jobs: Sequence[BatchJob], now: datetime, option: str
) -> None:
    if running := find_possibly_running_jobs(load_outcomes(connection, jobs), jobs, now):
        labels = [f"{jobs[index].name} (on {handler})" for index, handler in running.items()]
        raise PreconditionError(
            f"Lost work of batch {batch_id} may still be running: {format_names(labels)}. A worker "
            f"started on that machine will end it. If you know that it has ended, use {option}."
        )


def check_rows_are_not_duplicated(
    connection: Connection,
    batch_id: int,
    jobs: Sequence[BatchJob],
    context: BatchContext,
    usage: ParameterUsage,
    *,
    is_rerun: bool,
) -> None:
    """Raise if a new run of `jobs` could duplicate rows that batch `batch_id` has loaded.

    A failed incremental process keeps its old watermark, even if it has committed rows.
    """
    if in_doubt := [
        job.name
        for job in jobs
        if job.state.in_doubt_execution and job.state.status is not ProcessStatus.DONE
    ]:
        raise PreconditionError(
            f"The commit outcome of {format_names(in_doubt)} in batch {batch_id} is unknown, so a "
            "new batch could load the same rows twice. Run `orchestrator restart` to query the "
            "server, or start regardless with `orchestrator submit-batch --abandon`."
        )
    failures = load_outcomes(connection, jobs)
    unknown_indexes = find_unknown_outcome_jobs(failures, jobs, context)
    if incremental := [
        job.name
        for index, job, outcome in _iterate_job_outcomes(failures, jobs)
        if index in unknown_indexes and _is_incremental(job, outcome, usage)
    ]:
        raise PreconditionError(
            f"In batch {batch_id}, {format_names(incremental)} may have committed rows without "
            "moving its watermark, so a new batch could load them twice. Remove those rows and "
            "`orchestrator rewind` it, or set its watermark past them and `orchestrator skip` it. "
            "To start regardless, use `orchestrator submit-batch --abandon`."
        )
    if is_rerun and (
        repeated := [
            job.name
            for index, job, outcome in _iterate_job_outcomes(failures, jobs)
            if index in unknown_indexes and outcome.effect is not Effect.COMPLETE
        ]
    ):
        raise PreconditionError(
            f"In batch {batch_id}, {format_names(repeated)} may have committed rows, so this "
            "selection could load them twice. Check what it did, and `orchestrator rewind` or "
            "`orchestrator skip` it first."
        )


def _is_incremental(job: BatchJob, outcome: StoredOutcome, usage: ParameterUsage) -> bool:
    return (
        job.state.watermark is not None
        or outcome.has_logged_watermark
        or usage.is_known_parameter_user(job.definition, WATERMARK)
    )


def _iterate_job_outcomes(
    failures: Outcomes, jobs: Sequence[BatchJob]
) -> Iterator[tuple[int, BatchJob, StoredOutcome]]:
    for index, job in enumerate(jobs):
        if not job.targets and (outcome := failures.get(job.state.execution_id or 0)):
            yield index, job, outcome
