"""Gives each job of a batch what its handler needs in order to skip it as unchanged."""

from datetime import datetime

from sqlalchemy import Connection

from orchestrator.model.batch import BatchContext
from orchestrator.model.job import BatchJob
from orchestrator.model.run_records import RunRecord, SkipSpec
from orchestrator.scheduling.recent_fingerprints import RecentFingerprints
from orchestrator.store.queries.run_records import LatestAttempt, load_latest_attempts

#: The history to read for each target, which allows for retries and for former members.
_ATTEMPTS_PER_TARGET = 3


class SkipSpecBuilder:
    """Builds the specs of one batch. It holds only caches, so a new leader can start another."""

    def __init__(self, batch_id: int | None, context: BatchContext) -> None:
        """`batch_id` is None for a batch that has not been submitted."""
        self._batch_id, self._context = batch_id, context
        self._recent = RecentFingerprints()
        self._attempts_by_fan_out: dict[int, dict[str | None, LatestAttempt]] = {}

    def build_spec(
        self, connection: Connection, job: BatchJob, target_count: int, now: datetime
    ) -> SkipSpec | None:
        """Return the spec of `job`, whose process has `target_count` targets, at its reservation.

        Return None for a retry, since an error in taking a fingerprint may have caused it.
        """
        definition = job.definition
        if (
            job.state.retry_count
            or job.state.in_doubt_execution
            or (definition.target_group and not job.target)
        ):
            return None
        # A process that waits for data must see what arrived meanwhile.
        reads = definition.inferred.reads if definition.inferred and not definition.waits else ()
        recent = self._recent.start_execution(
            (job.process_id, job.target_number), reads, now.timestamp()
        )
        attempt = self._find_latest_attempt(connection, job, target_count)
        reason = None
        if attempt and not attempt.has_succeeded:
            reason = "its last execution did not succeed"
        elif attempt and self._batch_id and attempt.batch_id >= self._batch_id:
            reason = "it was rewound"
        elif self._context.is_full_refresh and definition.is_incremental_transfer:
            reason = "the batch is a full refresh"
        return SkipSpec(attempt and attempt.record, reason, recent)

    def apply_end(self, job: BatchJob, record: RunRecord | None, *, has_run: bool) -> None:
        """Apply the end of an execution of `job`, with any status."""
        record = None if job.definition.waits else record
        self._recent.end_execution((job.process_id, job.target_number), record, has_run=has_run)

    def _find_latest_attempt(
        self, connection: Connection, job: BatchJob, target_count: int
    ) -> LatestAttempt | None:
        if job.target is None:
            return load_latest_attempts(connection, job.process_id, 1).get(None)
        if job.process_id not in self._attempts_by_fan_out:
            self._attempts_by_fan_out[job.process_id] = load_latest_attempts(
                connection, job.process_id, target_count * _ATTEMPTS_PER_TARGET
            )
        return self._attempts_by_fan_out[job.process_id].get(job.target.name)
