"""Records the resources that a batch's executions have written."""

from datetime import datetime

from sqlalchemy import Connection

from orchestrator.graph.dag import Graph
from orchestrator.graph.target_resources import TargetResolver
from orchestrator.model.execution import Effect
from orchestrator.model.job import BatchJob
from orchestrator.model.resource_writes import OUTCOME_BY_EFFECT, ResourceWrite, WriteOutcome
from orchestrator.model.status import ExecutionStatus
from orchestrator.store import resource_writes
from orchestrator.store.executions import ExecutionProgress


class WriteRecorder:
    """Collects the writes of the executions that one tick closes, and inserts them together."""

    def __init__(
        self, batch_id: int, process_jobs: list[BatchJob], graph: Graph, environment: str | None
    ) -> None:
        self._batch_id = batch_id
        self._graph = graph
        self._environment = environment
        self._index_by_process_id = {job.process_id: i for i, job in enumerate(process_jobs)}
        self._resolver = TargetResolver(graph.scopes)
        self._writes: list[ResourceWrite] = []

    def add_success(
        self, connection: Connection, job: BatchJob, progress: ExecutionProgress, now: datetime
    ) -> None:
        """Add the writes of `progress`, which is Done or Skipped."""
        if progress.status == ExecutionStatus.DONE:
            self._add_writes(connection, job, progress, WriteOutcome.COMPLETE, now)
        elif progress.saved_seconds is not None:
            self._add_writes(connection, job, progress, WriteOutcome.UNCHANGED, now)

    def add_failure(
        self,
        connection: Connection,
        job: BatchJob,
        progress: ExecutionProgress,
        effect: Effect,
        now: datetime,
    ) -> None:
        """Add the writes of the failed `progress`. Call it before the state of `job` changes."""
        if outcome := OUTCOME_BY_EFFECT.get(effect):
            # A recovery attempt runs no work, and the in-doubt execution already has Partial rows.
            if outcome is WriteOutcome.COMPLETE or job.state.in_doubt_execution is None:
                self._add_writes(connection, job, progress, outcome, now)
        elif in_doubt := job.state.in_doubt_execution:
            resource_writes.delete_writes(connection, job.process_id, in_doubt.execution_id)

    def save_writes(self, connection: Connection) -> None:
        resource_writes.add_writes(connection, self._writes)
        self._writes.clear()

    def _add_writes(
        self,
        connection: Connection,
        job: BatchJob,
        progress: ExecutionProgress,
        outcome: WriteOutcome,
        now: datetime,
    ) -> None:
        start, end = progress.start, progress.end or now
        if in_doubt := job.state.in_doubt_execution:
            start = resource_writes.find_execution_start(connection, in_doubt.execution_id)
        process = self._index_by_process_id[job.process_id]
        self._writes += (
            ResourceWrite(
                resource.key,
                resource.name,
                job.process_id,
                progress.execution_id,
                self._batch_id,
                job.target.name if job.target else None,
                self._environment,
                start or end,
                end,
                outcome,
            )
            for resource in self._resolver.list_written_resources(self._graph, process, job.target)
        )
