"""Finds the watermarks and the positions of transfers that a batch has advanced."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.model.schedules import BatchOrigin
from orchestrator.state.batch_graph import load_batch_graph
from orchestrator.store import batch_jobs, processes, watermarks
from orchestrator.store.batches import Batch
from orchestrator.store.queries.transfers import find_row_writer_ids


class WatermarkAdvance(NamedTuple):
    """A watermark advance by process `process_id` in `batch`.

    `batch` may not have run all the descendants of that process.
    """

    batch: Batch
    process_id: int


class WatermarkAdvanceFinder:
    """Finds the watermark advances whose rows may be unloaded.

    An instance can be used both before and after taking the write lock. It caches only values that
    derive from an ended batch's jobs, which cannot change without a new `Batch.revision`.
    """

    def __init__(self) -> None:
        self._ancestor_ids_by_batch: dict[Batch, set[int]] = {}
        self._transfer_ids_by_batch: dict[Batch, set[int]] = {}

    def find_advances(
        self, connection: Connection, earlier: Sequence[Batch]
    ) -> list[WatermarkAdvance]:
        return [
            WatermarkAdvance(batch, process_id)
            for batch in earlier
            for process_id in sorted(self._find_possibly_unloaded_extracts(connection, batch))
        ]

    def _find_possibly_unloaded_extracts(self, connection: Connection, batch: Batch) -> set[int]:
        """Return the ids of the processes whose watermarks `batch` advanced.

        If `batch` is a full batch that ended Done, only the processes with a skipped runnable
        descendant are returned, because the rows of the others have been loaded.
        """
        if batch.is_full_and_done and not batch_jobs.has_skipped_process(connection, batch.id):
            return set()
        if batch.end is None or batch not in self._transfer_ids_by_batch:
            self._transfer_ids_by_batch[batch] = find_advanced_transfer_ids(connection, batch)
        process_ids = set(self._transfer_ids_by_batch[batch])
        # A backfill advances the positions of transfers, but no watermark.
        if batch.origin != BatchOrigin.BACKFILL:
            # This is not cached, because a watermark can be reset with no new revision of `batch`.
            process_ids |= watermarks.find_advanced_process_ids(connection, batch.id)
        if not (process_ids and batch.is_full_and_done):
            return process_ids
        if batch not in self._ancestor_ids_by_batch:
            self._ancestor_ids_by_batch[batch] = _find_skipped_job_ancestors(connection, batch.id)
        return process_ids & self._ancestor_ids_by_batch[batch]


def find_advanced_transfer_ids(connection: Connection, batch: Batch) -> set[int]:
    """Return the ids of the incremental transfers that committed rows in `batch`."""
    writer_ids = find_row_writer_ids(connection, batch.id)
    return writer_ids and writer_ids.intersection(
        process.id
        for process in processes.load_processes(connection, batch.group)
        if process.definition.is_incremental_transfer
    )


def _find_skipped_job_ancestors(connection: Connection, batch_id: int) -> set[int]:
    """Return the ids of the processes that have a skipped runnable descendant in `batch_id`."""
    jobs, graph, _ = load_batch_graph(connection, batch_id)
    skipped = (
        i for i, job in enumerate(jobs) if job.is_skipped and job.definition.traits.is_runnable
    )
    return {jobs[index].process_id for index in graph.get_ancestors(skipped)}
