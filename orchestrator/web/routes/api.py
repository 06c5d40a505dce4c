"""The JSON API. A report route returns the document that its command prints with --json.

Operation ids are public, so each route states its own.
"""

from http import HTTPStatus
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response, Security
from fastapi.security import HTTPBearer

from orchestrator.model.status import BatchStatus
from orchestrator.operations.admin.alerts import list_alerts
from orchestrator.operations.admin.properties import list_properties
from orchestrator.operations.lookup import BatchSelector
from orchestrator.operations.reports import batch_status
from orchestrator.operations.reports.batch_list import list_batches
from orchestrator.operations.reports.cluster import list_pools, list_workers
from orchestrator.operations.reports.database_activity import list_current_waits
from orchestrator.operations.reports.freshness import list_freshness
from orchestrator.operations.reports.lineage import trace_lineage
from orchestrator.operations.reports.process_detail import list_processes
from orchestrator.operations.reports.schedules import list_schedules
from orchestrator.operations.reports.wait_reasons import explain_process_wait
from orchestrator.operations.responses import admin, analysis, batches, definitions, executions
from orchestrator.operations.responses.freshness import FreshnessResponse, serialize_freshness
from orchestrator.web.dependencies import (
    SCHEDULE_PREVIEW_COUNT,
    AppStateDependency,
    BatchId,
    PageNumber,
    get_app_state,
)
from orchestrator.web.rendering import render_json
from orchestrator.web.request_models import (
    ControlRequest,
    RestartRequest,
    RewindRequest,
    SkipRequest,
    StopRequest,
    SubmitRequest,
)

PageSize = Annotated[int, Query(ge=1, le=1000)]

router = APIRouter(
    prefix="/api",
    # This only documents the scheme in OpenAPI. The middleware enforces it.
    dependencies=[Security(HTTPBearer(auto_error=False))],
    responses={"4XX": {"model": admin.ErrorResponse}, "503": {"model": admin.ErrorResponse}},
)


@router.get("/batches", operation_id="batches", response_model=list[batches.ListedBatchResponse])
def get_batches(
    app_state: AppStateDependency,
    group: str | None = None,
    status: BatchStatus | None = None,
    page: PageNumber = 1,
    size: PageSize = 100,
) -> Response:
    """List the batches, newest first."""
    rows = list_batches(app_state.store, group, status and status.value, page, size).rows
    return render_json(list(map(batches.serialize_listed_batch, rows)))


@router.post(
    "/batches",
    operation_id="submit",
    status_code=HTTPStatus.CREATED,
    response_model=batches.SubmitResponse,
    responses={"200": {"model": batches.SubmitPreviewResponse, "description": "A dry run"}},
)
def submit_batch(
    request: Request, app_state: AppStateDependency, body: SubmitRequest | None = None
) -> Response:
    """Start a batch, and return its id without waiting for the batch to end."""
    body = body or SubmitRequest()
    if body.dry_run:
        return render_json(body.preview_batch(app_state))
    batch_id = body.start_batch(app_state, body.describe_actor(request, "API"))
    document = batches.SubmitResponse(batch={"id": batch_id, "status": BatchStatus.RUNNING})
    response = render_json(document, HTTPStatus.CREATED)
    response.headers["Location"] = f"/api/batches/{batch_id}"
    return response


@router.get(
    "/batches/{batch_id}", operation_id="status", response_model=batches.BatchStatusResponse
)
def get_batch_status(app_state: AppStateDependency, batch_id: BatchId) -> Response:
    """Return a batch and its processes, as `orchestrator status --json` prints them."""
    report = batch_status.build_batch_report(app_state.project, app_state.store, batch_id)
    return render_json(batches.serialize_batch_report(report))


@router.get(
    "/batches/{batch_id}/executions",
    operation_id="executions",
    response_model=list[executions.ExecutionResponse],
)
def get_executions(app_state: AppStateDependency, batch_id: BatchId) -> Response:
    """List every execution in a batch."""
    rows = batch_status.list_executions(app_state.store, BatchSelector(batch_id=batch_id))
    return render_json(list(map(executions.serialize_execution, rows)))


@router.get(
    "/batches/{batch_id}/events",
    operation_id="events",
    response_model=list[executions.EventResponse],
)
def get_events(app_state: AppStateDependency, batch_id: BatchId) -> Response:
    """List the events that processes logged in a batch, and the actions of users on it."""
    rows = batch_status.list_events(app_state.store, BatchSelector(batch_id=batch_id))
    return render_json(list(map(executions.serialize_event, rows)))


@router.get(
    "/batches/{batch_id}/logs",
    operation_id="logs",
    response_model=list[executions.ExecutionLogResponse],
)
def get_logs(
    app_state: AppStateDependency, batch_id: BatchId, process: str, target: str | None = None
) -> Response:
    """List each execution of a process, with its output."""
    selector = BatchSelector(batch_id=batch_id)
    logs = batch_status.list_process_logs(app_state.store, selector, process, target)
    return render_json([executions.serialize_execution_log(*log) for log in logs])


@router.get(
    "/batches/{batch_id}/why",
    operation_id="why_waiting",
    response_model=analysis.WaitExplanationResponse,
)
def explain_wait(app_state: AppStateDependency, batch_id: BatchId, process: str) -> Response:
    """Explain what a process waits for, down to the root cause."""
    selector = BatchSelector(batch_id=batch_id)
    explanation = explain_process_wait(app_state.project, app_state.store, selector, process)
    return render_json(analysis.serialize_wait_explanation(explanation))


@router.post(
    "/batches/{batch_id}/stop", operation_id="stop", response_model=batches.ControlResponse
)
def stop_batch(request: Request, batch_id: BatchId, body: StopRequest | None = None) -> Response:
    """Terminate a batch's running executions and start no more. This does not wait for them."""
    return _run_control_action(request, batch_id, body or StopRequest())


@router.post(
    "/batches/{batch_id}/restart", operation_id="restart", response_model=batches.RestartResponse
)
def restart_batch(
    request: Request, batch_id: BatchId, body: RestartRequest | None = None
) -> Response:
    """Resume a batch without repeating its Done processes."""
    return _run_control_action(request, batch_id, body or RestartRequest())


@router.post(
    "/batches/{batch_id}/rewind", operation_id="rewind", response_model=batches.RewindResponse
)
def rewind_process(request: Request, batch_id: BatchId, body: RewindRequest) -> Response:
    """Mark a process and its descendants to run again."""
    return _run_control_action(request, batch_id, body)


@router.post("/batches/{batch_id}/skip", operation_id="skip", response_model=batches.SkipResponse)
def skip_process(request: Request, batch_id: BatchId, body: SkipRequest) -> Response:
    """Skip a process in this batch, so that its successors can run."""
    return _run_control_action(request, batch_id, body)


@router.get(
    "/processes", operation_id="processes", response_model=list[definitions.ListedProcessResponse]
)
def get_processes(
    app_state: AppStateDependency, search: str = "", page: PageNumber = 1, size: PageSize = 100
) -> Response:
    """List the configured processes, sorted by name."""
    rows = list_processes(app_state.store, search, page, size).rows
    return render_json(list(map(definitions.serialize_listed_process, rows)))


@router.get("/lineage", operation_id="lineage_of", response_model=analysis.LineageResponse)
def get_lineage(app_state: AppStateDependency, name: str) -> Response:
    """Return everything upstream and downstream of a resource or a process."""
    lineage = trace_lineage(app_state.project, app_state.store, name)
    return render_json(analysis.serialize_lineage(lineage))


@router.get("/freshness", operation_id="freshness", response_model=list[FreshnessResponse])
def get_freshness(
    app_state: AppStateDependency, pattern: str | None = None, stale: bool = False
) -> Response:
    """List when each resource was last written, and whether it is stale."""
    rows = list_freshness(app_state.project, app_state.store, pattern, only_stale=stale)
    return render_json(list(map(serialize_freshness, rows)))


@router.get("/workers", operation_id="workers", response_model=list[admin.WorkerResponse])
def get_workers(app_state: AppStateDependency) -> Response:
    """List the workers, with their slots and running executions."""
    workers = list_workers(app_state.project, app_state.store)
    return render_json(list(map(admin.serialize_worker, workers)))


@router.get("/pools", operation_id="pools", response_model=list[admin.PoolResponse])
def get_pools(app_state: AppStateDependency) -> Response:
    """List each pool's size, its holders and its number of waiting processes."""
    pools = list_pools(app_state.project, app_state.store)
    return render_json(list(map(admin.serialize_pool, pools)))


@router.get(
    "/activity",
    operation_id="current_activity",
    response_model=list[executions.CurrentWaitResponse],
)
def get_activity(app_state: AppStateDependency) -> Response:
    """List the current database waits, and the sessions that block them."""
    waits = list_current_waits(app_state.store)
    return render_json(list(map(executions.serialize_current_wait, waits)))


@router.get("/schedules", operation_id="schedules", response_model=list[admin.ScheduleResponse])
def get_schedules(app_state: AppStateDependency) -> Response:
    """List each schedule's next due times, and the outcome of its last run."""
    previews = list_schedules(app_state.project, app_state.store, SCHEDULE_PREVIEW_COUNT, None)
    return render_json(list(map(admin.serialize_schedule, previews)))


@router.get("/alerts", operation_id="alerts", response_model=list[admin.AlertResponse])
def get_alerts(app_state: AppStateDependency, size: PageSize = 50) -> Response:
    """List the latest alerts, with their delivery status."""
    return render_json(list(map(admin.serialize_alert, list_alerts(app_state.store, size))))


@router.get("/properties", operation_id="properties", response_model=list[admin.PropertyResponse])
def get_properties(app_state: AppStateDependency) -> Response:
    """List the Sprockit properties."""
    return render_json(list(map(admin.serialize_property, list_properties(app_state.store))))


def _run_control_action(request: Request, batch_id: int, body: ControlRequest) -> Response:
    actor = body.describe_actor(request, "API")
    return render_json(body.run_action(get_app_state(request), batch_id, actor))
