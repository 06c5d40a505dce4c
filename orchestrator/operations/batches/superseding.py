"""Marks the batches that a new or restarted batch supersedes."""

from collections.abc import Sequence, Set

from sqlalchemy import Connection

from orchestrator.model.job import BatchJob
from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import ProcessStatus
from orchestrator.operations.batches.watermark_advances import find_advanced_transfer_ids
from orchestrator.store import batch_jobs, batches, processes, watermarks
from orchestrator.store.batch_jobs import ProcessRun
from orchestrator.store.batches import Batch


def supersede_covered_batches(
    connection: Connection,
    batch: Batch,
    process_jobs: Sequence[BatchJob],
    retained_ids: Set[int],
    *,
    abandon: bool,
) -> None:
    """Mark the earlier batches of the group that new batch `batch` supersedes.

    An earlier batch is superseded if `batch` selects all of its processes. A backfill batch
    supersedes only other backfill batches. With `abandon`, every earlier batch is superseded.
    The batches in `retained_ids` are never superseded.
    """
    earlier = [b for b in batches.list_current_batches(connection, batch.group) if b.id != batch.id]
    if not abandon and batch.origin == BatchOrigin.BACKFILL:
        earlier = [other for other in earlier if other.origin == BatchOrigin.BACKFILL]
    if not abandon and batch.is_partial:
        selected_ids = {job.process_id for job in process_jobs if job.is_selected}
        unselected_ids = {
            p.id for p in processes.load_processes(connection, batch.group)
        } - selected_ids
        earlier = [other for other in earlier if is_superseded(connection, other, unselected_ids)]
    superseded_ids = [other.id for other in earlier if other.id not in retained_ids]
    batches.mark_superseded(connection, superseded_ids, batch.id)


def is_superseded(connection: Connection, batch: Batch, unselected_ids: Set[int]) -> bool:
    """Return whether a new batch of all processes except `unselected_ids` supersedes `batch`."""
    return not unselected_ids or (
        batch.is_partial and unselected_ids.isdisjoint(batch_jobs.load_runs(connection, [batch.id]))
    )


def supersede_covered_later_batches(
    connection: Connection, batch: Batch, process_jobs: Sequence[BatchJob]
) -> None:
    """Mark the later unfinished batches that the restart of `batch` supersedes.

    A later batch is superseded if each of its unfinished processes is pending in
    `process_jobs`, and each watermark that it advanced comes from a successful execution
    that `process_jobs` already records.
    """
    jobs_by_process_id = {job.process_id: job for job in process_jobs}

    def is_run_covered(process_id: int, run: ProcessRun, *, has_advanced: bool) -> bool:
        job = jobs_by_process_id.get(process_id)
        if run.status is not ProcessStatus.DONE:
            return job is not None and job.is_pending and not has_advanced
        return not has_advanced or (job is not None and job.state.execution_id == run.execution_id)

    for other in batches.list_current_batches(connection, batch.group):
        if other.id > batch.id and other.is_unfinished:
            advanced_ids = watermarks.find_advanced_process_ids(connection, other.id)
            advanced_ids |= find_advanced_transfer_ids(connection, other)
            if all(
                is_run_covered(process_id, run, has_advanced=process_id in advanced_ids)
                for process_id, (run,) in batch_jobs.load_runs(connection, [other.id]).items()
            ):
                batches.mark_superseded(connection, [other.id], batch.id)
