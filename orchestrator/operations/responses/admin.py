"""Responses that describe the installation: its store, services, schedules and alerts."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, TypedDict

from orchestrator.model.status import WorkerStatus
lazy from orchestrator.operations.admin.alerts import AlertSummary
lazy from orchestrator.operations.admin.doctor import DoctorReport
lazy from orchestrator.operations.admin.properties import Property
lazy from orchestrator.operations.reports.cluster import PoolUsage, WorkerReport
lazy from orchestrator.operations.reports.schedules import SchedulePreview
lazy from orchestrator.store.schedules import ScheduleRun

UpgradeResponse = TypedDict("UpgradeResponse", {"from": str | None, "to": str})


class ErrorResponse(TypedDict):
    error: str


class HealthResponse(TypedDict):
    status: Literal["ok", "unavailable"]


class InitResponse(TypedDict):
    created: Sequence[str]
    updated: Sequence[str]


class AdoptStoreResponse(TypedDict):
    environment: str | None
    store: str


class InstallLoggingResponse(TypedDict):
    installed: Sequence[str]


class PropertyResponse(TypedDict):
    name: str
    value: str
    data_type: str
    description: str


class DoctorCheckResponse(TypedDict):
    name: str
    status: str
    message: str


class DoctorResponse(TypedDict):
    ok: bool
    checks: list[DoctorCheckResponse]


class ReceiverDeliveryResponse(TypedDict):
    name: str
    status: Literal["Sent", "Sending", "Failed"]
    sent: datetime | None
    attempts: int
    error: str | None


class AlertResponse(TypedDict):
    time: datetime
    batch: int | None
    title: str
    cause: str
    remedy: str
    delivery: str
    receivers: list[ReceiverDeliveryResponse]


class AlertTestResponse(TypedDict):
    """The number of receivers that were sent the test message."""

    sent: int


class ScheduleRunResponse(TypedDict):
    due: datetime
    outcome: str
    batch_id: int | None
    batch_status: str | None
    message: str | None


class ScheduleResponse(TypedDict):
    name: str
    cron: str
    group: str
    enabled: bool
    timezone: str
    parameters: Mapping[str, str]
    select: Sequence[str]
    exclude: Sequence[str]
    next: list[datetime]
    last: ScheduleRunResponse | None


class RunningExecutionResponse(TypedDict):
    execution: int
    process: str
    target: str | None
    start: datetime | None


class WorkerResponse(TypedDict):
    name: str
    status: WorkerStatus
    slots: int
    queues: list[str]
    version: str | None
    last_heartbeat: datetime | None
    running: list[RunningExecutionResponse]


class PoolResponse(TypedDict):
    name: str
    size: int
    holders: list[str]
    waiting: int


def serialize_upgrade(old_format: str | None, new_format: str) -> UpgradeResponse:
    return {"from": old_format, "to": new_format}


def serialize_property(store_property: Property) -> PropertyResponse:
    return {
        "name": store_property.name,
        "value": store_property.value,
        "data_type": store_property.data_type,
        "description": store_property.description,
    }


def serialize_diagnosis(diagnosis: DoctorReport) -> DoctorResponse:
    return {
        "ok": not diagnosis.exit_code,
        "checks": [
            {"name": finding.name, "status": finding.status, "message": finding.message}
            for finding in diagnosis.findings
        ],
    }


def serialize_alert(alert: AlertSummary) -> AlertResponse:
    return {
        "time": alert.raised_at,
        "batch": alert.batch_id,
        "title": alert.title,
        "cause": alert.cause,
        "remedy": alert.hint,
        "delivery": alert.delivery_status,
        "receivers": [
            {
                "name": delivery.receiver,
                "status": delivery.status,
                "sent": delivery.sent_at,
                "attempts": delivery.attempt_count,
                "error": delivery.error,
            }
            for delivery in alert.deliveries
        ],
    }


def serialize_schedule(preview: SchedulePreview) -> ScheduleResponse:
    schedule = preview.schedule
    return {
        "name": preview.name,
        "cron": schedule.cron,
        "group": schedule.group,
        "enabled": schedule.enabled,
        "timezone": preview.timezone,
        "parameters": schedule.parameters,
        "select": schedule.select,
        "exclude": schedule.exclude,
        "next": preview.next_times,
        "last": preview.last_run
        and _serialize_schedule_run(preview.last_run, preview.last_batch_status),
    }


def _serialize_schedule_run(run: ScheduleRun, batch_status: str | None) -> ScheduleRunResponse:
    return {
        "due": run.due_at,
        "outcome": run.outcome,
        "batch_id": run.batch_id,
        "batch_status": batch_status,
        "message": run.message,
    }


def serialize_worker(worker: WorkerReport) -> WorkerResponse:
    service = worker.service
    return {
        "name": worker.name,
        "status": worker.status,
        "slots": service.slots if service else 0,
        "queues": sorted(service.queues) if service else [],
        "version": service.version if service else None,
        "last_heartbeat": worker.last_heartbeat,
        "running": [
            {
                "execution": execution.id,
                "process": execution.process,
                "target": execution.target,
                "start": execution.start,
            }
            for execution in worker.running
        ],
    }


def serialize_pool(pool: PoolUsage) -> PoolResponse:
    return {
        "name": pool.name,
        "size": pool.size,
        "holders": pool.holders,
        "waiting": pool.waiting_count,
    }
