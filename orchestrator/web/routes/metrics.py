"""The health check and the Prometheus metrics. Each request reads the store again."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

from fastapi import APIRouter, Response
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from orchestrator.model.errors import PreconditionError
from orchestrator.model.status import BatchStatus, ProcessStatus
from orchestrator.operations.admin.health import check_store
from orchestrator.operations.reports.batch_list import (
    count_processes_by_status,
    list_group_overviews,
)
from orchestrator.operations.reports.cluster import build_coordination_report, list_workers
from orchestrator.operations.reports.freshness import list_monitored_freshness
from orchestrator.operations.responses.admin import HealthResponse
from orchestrator.web.dependencies import AppState, AppStateDependency
from orchestrator.web.rendering import render_json

router = APIRouter()


@router.get(
    "/healthz",
    operation_id="health_healthz_get",
    response_model=HealthResponse,
    responses={"503": {"model": HealthResponse}},
)
def check_health(app_state: AppStateDependency) -> Response:
    """Report whether the store is reachable. This needs no token, so it gives no details."""
    try:
        check_store(app_state.store)
    except PreconditionError:
        return render_json(HealthResponse(status="unavailable"), HTTPStatus.SERVICE_UNAVAILABLE)
    return render_json(HealthResponse(status="ok"))


@router.get("/metrics", operation_id="metrics_metrics_get", response_class=Response)
def get_metrics(app_state: AppStateDependency) -> Response:
    """Return gauges in the Prometheus text format."""
    registry = CollectorRegistry()
    _register_group_gauges(registry, app_state)
    _register_cluster_gauges(registry, app_state)
    _register_resource_gauges(registry, app_state)
    return Response(generate_latest(registry), media_type="text/plain; version=0.0.4")


def _create_gauge(
    registry: CollectorRegistry, name: str, description: str, labels: Iterable[str] = ()
) -> Gauge:
    return Gauge(f"orchestrator_{name}", description, labels, registry=registry)


def _register_group_gauges(registry: CollectorRegistry, app_state: AppState) -> None:
    create_status_gauge = partial(_create_gauge, registry, labels=["group", "status"])
    create_group_gauge = partial(_create_gauge, registry, labels=["group"])
    batch_status = create_status_gauge("batch_status", "1 for the status of the group's batch.")
    process_count = create_status_gauge("processes", "Processes in the group's batch.")
    duration = create_group_gauge("batch_duration_seconds", "Elapsed time of the group's batch.")
    last_done = create_group_gauge("last_done_timestamp_seconds", "When a batch last ended Done.")
    next_due = create_group_gauge("next_due_timestamp_seconds", "When a schedule is next due.")
    now = datetime.now(UTC)
    for group in list_group_overviews(app_state.project, app_state.store):
        if batch := group.representative_batch:
            duration.labels(group.name).set(((batch.end or now) - batch.start).total_seconds())
            for status in BatchStatus:
                batch_status.labels(group.name, status).set(status == batch.status)
            status_counts = count_processes_by_status(app_state.store, batch.id)
            for process_status in ProcessStatus:
                count = status_counts.get(process_status, 0)
                process_count.labels(group.name, process_status).set(count)
        for gauge, time in ((last_done, group.last_done_at), (next_due, group.next_due_at)):
            if time:
                gauge.labels(group.name).set(time.timestamp())


def _register_resource_gauges(registry: CollectorRegistry, app_state: AppState) -> None:
    """Register the gauges of the resources that have a `max_age_hours`."""
    create_gauge = partial(_create_gauge, registry, labels=["resource"])
    is_stale = create_gauge("resource_is_stale", "1 while the resource is stale.")
    age = create_gauge("resource_age_seconds", "Time since the resource was written or verified.")
    max_age = create_gauge("resource_max_age_seconds", "The resource's max_age_hours, in seconds.")
    with app_state.store.connect() as connection:
        rows = list_monitored_freshness(connection, app_state.project)
    for row in rows:
        is_stale.labels(row.key).set(row.is_stale)
        for gauge, seconds in ((age, row.age_seconds), (max_age, row.max_age_seconds)):
            if seconds is not None:
                gauge.labels(row.key).set(seconds)


def _register_cluster_gauges(registry: CollectorRegistry, app_state: AppState) -> None:
    workers = list_workers(app_state.project, app_state.store)
    coordination = build_coordination_report(app_state.project, app_state.store)
    slot_counts = [worker.service.slots for worker in workers if worker.service]
    running_count = len(coordination.local_executions)
    running_count += sum(len(worker.running) for worker in workers)
    for name, description, value in (
        ("workers", "Workers that accept work.", len(slot_counts)),
        ("worker_slots", "Handlers on those workers.", sum(slot_counts)),
        ("running_executions", "Executions on workers and on local handlers.", running_count),
        ("coordinators", "Live coordinator services.", len(coordination.service_names)),
        ("has_leader", "1 while a coordinator holds the lease.", bool(coordination.leader)),
    ):
        _create_gauge(registry, name, description).set(value)
