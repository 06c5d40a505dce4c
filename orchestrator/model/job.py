"""The jobs of a batch: its processes, and the targets of each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from orchestrator.model.execution import ExecutionSpec, InDoubtExecution, PollState
from orchestrator.model.maintenance import NO_MAINTENANCE, MaintenanceSpec
from orchestrator.model.process import Definition
from orchestrator.model.run_records import SkipSpec
from orchestrator.model.status import ProcessStatus
from orchestrator.model.targets import Target, format_job_label

#: Stored jobs are compared with this text and the next, so changing either needs a migration.
DISABLED_REASON = "Skipped: the process is disabled."
#: The skip reason of a process that is in the batch only to order others. Reports omit it.
UNSELECTED_REASON = "Not selected"
#: The start of the note of a job that a user has skipped.
SKIP_NOTE_PREFIX = "Skipped by "
#: The skip reason of a process with runOn="failure" whose predecessors have all succeeded.
NO_FAILURE_REASON = "Skipped: no process before it has failed."


@dataclass(slots=True)
class JobState:
    """The mutable state of a job. A restart keeps it, and refreshes the job's other fields."""

    status: ProcessStatus = ProcessStatus.NOT_READY
    execution_id: int | None = None
    #: The watermark at the start of the batch.
    watermark: str | None = None
    #: Which user skipped the job, and why.
    skip_note: str | None = None
    retry_count: int = 0
    #: The end of the job's back-off.
    not_before: datetime | None = None
    in_doubt_execution: InDoubtExecution | None = None
    #: Recorded only if the process has an output table.
    earlier_execution_ids: Sequence[int] = ()
    poll_state: PollState | None = None


@dataclass(slots=True)
class BatchJob:
    """A process, or one target of a process, in a batch."""

    process_id: int
    version: int
    definition: Definition
    log_level: int
    #: Why the configuration skips the job, if it does.
    skip_reason: str | None
    average_seconds: float | None
    state: JobState
    target: Target | None = None
    #: 0 for a process. Its targets are numbered from 1.
    target_number: int = 0
    #: Empty until the target group has been listed.
    targets: Sequence[BatchJob] = ()
    #: This field and the next are set at each reservation.
    maintenance: MaintenanceSpec = NO_MAINTENANCE
    skip_spec: SkipSpec | None = None

    @property
    def name(self) -> str:
        return format_job_label(self.definition.name, self.target and self.target.name)

    @property
    def jobs(self) -> Sequence[BatchJob]:
        """The jobs that run the work: the targets, or else this job itself."""
        return self.targets or [self]

    @property
    def execution_spec(self) -> ExecutionSpec:
        """The input of the job's next execution."""
        state = self.state
        return ExecutionSpec(
            self.definition,
            state.watermark,
            self.log_level,
            state.in_doubt_execution,
            self.target,
            state.earlier_execution_ids,
            state.poll_state,
            self.maintenance,
            self.skip_spec,
        )

    @property
    def is_selected(self) -> bool:
        return self.skip_reason != UNSELECTED_REASON

    @property
    def is_skipped(self) -> bool:
        return bool(self.skip_reason or self.state.skip_note)

    @property
    def is_pending(self) -> bool:
        """Whether the job has work that has not succeeded yet."""
        return self.state.status is not ProcessStatus.DONE and not self.is_skipped

    @property
    def pending_conditions(self) -> str | None:
        """A description of the <WaitFor> conditions unmet at the last poll, or None."""
        poll_state = self.state.poll_state
        return poll_state.pending_conditions or None if poll_state else None

    def set_targets(self, targets: Iterable[tuple[Target, float | None, JobState]]) -> None:
        """Replace `self.targets` with one job for each tuple in `targets`.

        Each tuple is (target, expected duration in seconds or None, job state).
        """
        self.targets = [
            replace(
                self,
                skip_reason=None,
                average_seconds=expected_seconds,
                state=state,
                target=target,
                target_number=target_number,
                targets=(),
            )
            for target_number, (target, expected_seconds, state) in enumerate(targets, 1)
        ]


def flatten_jobs(process_jobs: Sequence[BatchJob]) -> list[BatchJob]:
    """Return `process_jobs` and then all their targets, which is a batch's job index order."""
    return [*process_jobs, *(target for job in process_jobs for target in job.targets)]
