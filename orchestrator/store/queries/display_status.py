"""The status that reports show for a batch or a job, where the stored status would mislead."""

from typing import Any

from sqlalchemy import ColumnElement, Table, case, exists

from orchestrator.model.status import BatchStatus, DisplayStatus, ExecutionStatus, ProcessStatus
from orchestrator.store.lease import Lease
from orchestrator.store.tables import batch_target, execution

_SKIPPED = ExecutionStatus.SKIPPED.value
_target, _target_execution = batch_target.alias("run_target"), execution.alias("target_execution")
#: A target of the execution's process has done work in the execution's batch.
_HAS_TARGET_RUN = exists().where(
    _target.c.BatchId == execution.c.BatchId,
    _target.c.ProcessId == execution.c.ProcessId,
    _target_execution.c.ExecutionId == _target.c.LatestExecutionId,
    _target_execution.c.EndStatus != _SKIPPED,
)
_WAITING_STATUSES = (ProcessStatus.NOT_READY.value, ProcessStatus.READY.value)
_UNSTARTED_STATUSES = (*_WAITING_STATUSES, ProcessStatus.BLOCKED.value, ProcessStatus.STOPPED.value)


def get_batch_display_status(status: str, current_lease: Lease) -> str:
    is_abandoned = status == BatchStatus.RUNNING and current_lease.has_expired
    return DisplayStatus.NO_COORDINATOR if is_abandoned else status


def build_display_status(job_table: Table) -> ColumnElement[Any]:
    """Return the display status of a row of `job_table`: BatchProcess, BatchTarget or Process.

    The query must outer join the row's latest execution.
    """
    status, end_status = job_table.c.Status, execution.c.EndStatus
    is_skipped = (status == ProcessStatus.DONE.value) & (end_status == _SKIPPED)
    if job_table is not batch_target:
        is_skipped &= (execution.c.TargetNumber == 0) | ~_HAS_TARGET_RUN
    # The coordinator may not have read the claim yet.
    is_claimed = (status == ProcessStatus.RESERVED.value) & (
        end_status != ExecutionStatus.RESERVED.value
    )
    # A user's skip is shown even while the job cannot start. A disabled job can stay Blocked.
    pending_statuses = {"SkipNote": _UNSTARTED_STATUSES, "SkipReason": _WAITING_STATUSES}
    return case(
        (is_skipped, DisplayStatus.SKIPPED.value),
        (is_claimed, ProcessStatus.RUNNING.value),
        *(
            (
                status.in_(statuses) & job_table.c[name].is_not(None),
                DisplayStatus.TO_BE_SKIPPED.value,
            )
            for name, statuses in pending_statuses.items()
            if name in job_table.c
        ),
        else_=status,
    )
