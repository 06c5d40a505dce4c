"""Finds the expired selections that retention can purge before a full batch has followed them."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import Connection

from orchestrator.model.schedules import BatchOrigin
from orchestrator.model.status import BatchStatus
from orchestrator.operations.batches.watermark_advances import WatermarkAdvanceFinder
from orchestrator.store import batch_jobs, batches, processes
from orchestrator.store.batches import Batch
from orchestrator.store.queries.latest_runs import LatestBatches, load_latest_batches


def supersede_obsolete_selections(connection: Connection, before: datetime) -> set[int]:
    """Return the ids of the selections that ended before `before` and that nothing reads.

    Each is marked as superseded, so that no new batch loads it while it is being purged.
    """
    expired = batches.list_expired_selections(connection, before)
    if not expired:
        return set()
    history, obsolete_ids = _RunHistory(connection), set[int]()
    for group in {batch.group for batch in expired}:
        latest = batches.find_latest_batch(connection, group)
        last_started = batches.find_last_started_batch(connection, group)
        assert latest
        unresolved = list(history.iter_unresolved_batches(group))
        obsolete = [
            batch
            for batch in expired
            if batch.group == group
            and batch.id not in (latest.id, last_started and last_started.id)
            and batch.origin != BatchOrigin.BACKFILL
            and all(_has_ended_before(batch, other.id, other.start) for other in unresolved)
            and not history.has_latest_run(batch)
        ]
        current_ids = [batch.id for batch in obsolete if batch.superseded_by is None]
        batches.mark_superseded(connection, current_ids, latest.id)
        obsolete_ids.update(batch.id for batch in obsolete)
    return obsolete_ids


class _RunHistory:
    """Compares batches with the latest runs of the processes that are not retired."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._active_ids = {p.id for p in processes.load_processes(connection) if not p.is_retired}
        self._latest_batches: dict[int, LatestBatches] = {}

    def iter_unresolved_batches(self, group: str) -> Iterator[Batch]:
        """Yield the batches whose restart or watermark check reads the runs of later batches."""
        finder = WatermarkAdvanceFinder()
        for batch in batches.list_current_batches(self._connection, group):
            if batch.status is not BatchStatus.DONE:
                yield batch
                continue
            advances = finder.find_advances(self._connection, [batch])
            if not self._have_succeeded_since(batch, [advance.process_id for advance in advances]):
                yield batch

    def has_latest_run(self, batch: Batch) -> bool:
        """Return whether the `state:` selectors or `skip_unchanged` may read a run of `batch`."""
        runs = batch_jobs.load_runs(self._connection, [batch.id])
        skipped_ids = [process_id for process_id, (run,) in runs.items() if run.is_skipped]
        return not self._have_succeeded_since(batch, list(runs.keys() - skipped_ids)) or any(
            latest.execution_batch_id == batch.id for latest in self._get_latest(skipped_ids)
        )

    def _have_succeeded_since(self, batch: Batch, process_ids: Sequence[int]) -> bool:
        return all(
            latest.success_batch_id
            and latest.success_batch_start
            and _has_ended_before(batch, latest.success_batch_id, latest.success_batch_start)
            for latest in self._get_latest(process_ids)
        )

    def _get_latest(self, process_ids: Sequence[int]) -> list[LatestBatches]:
        active_ids = self._active_ids.intersection(process_ids)
        missing_ids = active_ids - self._latest_batches.keys()
        self._latest_batches |= load_latest_batches(self._connection, missing_ids)
        return [self._latest_batches[process_id] for process_id in active_ids]


def _has_ended_before(batch: Batch, other_id: int, other_start: datetime) -> bool:
    """Return whether `batch`, including its restarts, had ended when batch `other_id` started."""
    return batch.id < other_id and batch.end is not None and batch.end <= other_start
