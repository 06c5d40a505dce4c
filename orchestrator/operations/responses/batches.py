"""Responses that describe, list, start or control batches."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict

lazy from orchestrator.operations.batches.control import RewindResult, SkipResult
lazy from orchestrator.operations.batches.restart import RestartResult
lazy from orchestrator.operations.reports.batch_status import BatchReport
lazy from orchestrator.store.queries.batches import ListedBatch
lazy from orchestrator.store.queries.executions import ProcessState


class BatchResponse(TypedDict):
    id: int
    status: str
    group: str
    origin: str
    date: str
    start: datetime
    end: datetime | None
    expected_end: datetime | None
    coordinator: str | None
    warning_count: int
    saved_seconds: float


class TargetStatusResponse(TypedDict):
    name: str
    status: str
    display_status: str


class ProcessStatusResponse(TypedDict):
    name: str
    status: str
    display_status: str
    waiting_for: str | None
    start: datetime | None
    end: datetime | None
    expected_end: datetime | None
    overdue_seconds: float | None
    skip_message: str | None
    error: str | None
    tolerated_errors: Sequence[str]
    targets: list[TargetStatusResponse]


class BatchStatusResponse(TypedDict):
    """A batch and its processes. `batch` is null if no batch has run yet."""

    batch: BatchResponse | None
    processes: list[ProcessStatusResponse]


class FollowedBatchResponse(BatchStatusResponse):
    """The status of one batch, and the ids of all batches that the command followed."""

    followed: Sequence[int]


class ListedBatchResponse(TypedDict):
    id: int
    group: str
    status: str
    origin: str
    submitted_by: str
    date: str
    start: datetime
    end: datetime | None
    runs: int
    is_partial: bool


class BackfillDayResponse(TypedDict):
    date: str
    batch: int
    status: str


class BackfillResponse(TypedDict):
    days: list[BackfillDayResponse]


class BatchIdResponse(TypedDict):
    id: int


class StartedBatchResponse(BatchIdResponse):
    status: str


class SubmitResponse(TypedDict):
    batch: StartedBatchResponse


class SubmitPreviewResponse(TypedDict):
    """The processes that a new batch would run."""

    batch: None
    processes: Sequence[str]


class ControlResponse(TypedDict):
    """A batch, and the processes that the action runs, terminates or skips."""

    batch: BatchIdResponse
    processes: Sequence[str]


class RestartResponse(ControlResponse):
    changed: Sequence[str]
    added: Sequence[str]
    dropped: Sequence[str]
    outcome_unknown: Sequence[str]
    ran_too_early: Sequence[str]
    targets: Sequence[str]
    done_elsewhere: Sequence[str]


class RewindResponse(ControlResponse):
    targets: Sequence[str]


class SkipResponse(ControlResponse):
    unblocked: Sequence[str]


def serialize_batch_report(report: BatchReport | None) -> BatchStatusResponse:
    if report is None:
        return {"batch": None, "processes": []}
    batch = report.batch
    return {
        "batch": {
            "id": batch.id,
            "status": batch.status,
            "group": batch.group,
            "origin": batch.origin,
            "date": batch.date,
            "start": batch.start,
            "end": batch.end,
            "expected_end": report.forecast and report.forecast.end,
            "coordinator": report.coordinator,
            "warning_count": report.warning_count,
            "saved_seconds": report.saved_seconds,
        },
        "processes": [_serialize_process_state(report, state) for state in report.processes],
    }


def _serialize_process_state(report: BatchReport, state: ProcessState) -> ProcessStatusResponse:
    return {
        "name": state.name,
        "status": state.status,
        "display_status": state.display_status,
        "waiting_for": report.waiting_for.get(state.id),
        "start": state.start,
        "end": state.end,
        "expected_end": report.get_expected_end(state.name),
        "overdue_seconds": report.overdue_seconds.get(state.name),
        "skip_message": state.skip_message,
        "error": state.error,
        "tolerated_errors": report.get_tolerated_errors(state),
        "targets": [
            {"name": target.name, "status": target.status, "display_status": target.display_status}
            for target in state.targets
        ],
    }


def serialize_followed_batches(
    report: BatchReport, batch_ids: Sequence[int]
) -> FollowedBatchResponse:
    return {**serialize_batch_report(report), "followed": batch_ids}


def serialize_listed_batch(batch: ListedBatch) -> ListedBatchResponse:
    return {
        "id": batch.id,
        "group": batch.group,
        "status": batch.status,
        "origin": batch.origin,
        "submitted_by": batch.submitted_by,
        "date": batch.date,
        "start": batch.start,
        "end": batch.end,
        "runs": batch.run_count,
        "is_partial": batch.is_partial,
    }


def serialize_control_result(batch_id: int, processes: Sequence[str]) -> ControlResponse:
    return {"batch": {"id": batch_id}, "processes": processes}


def serialize_restart_result(result: RestartResult) -> RestartResponse:
    return {
        **serialize_control_result(result.batch.id, result.pending_processes),
        "changed": result.changed,
        "added": result.added,
        "dropped": result.dropped,
        "outcome_unknown": result.unknown_outcome_jobs,
        "ran_too_early": result.out_of_order_processes,
        "targets": result.pending_targets,
        "done_elsewhere": result.finished_by_other_batches,
    }


def serialize_rewind_result(result: RewindResult) -> RewindResponse:
    response = serialize_control_result(result.batch.id, result.processes)
    return {**response, "targets": result.targets}


def serialize_skip_result(result: SkipResult) -> SkipResponse:
    response = serialize_control_result(result.batch.id, result.processes)
    return {**response, "unblocked": result.unblocked}
