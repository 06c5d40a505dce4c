"""The dashboard's pages about processes, resources and the installation."""

import os
from functools import partial

from fastapi import APIRouter, Request, Response

from orchestrator.operations.admin.alerts import AlertSummary, list_alerts
from orchestrator.operations.admin.properties import list_properties
from orchestrator.operations.reports.batch_list import list_latest_events
from orchestrator.operations.reports.cluster import (
    build_coordination_report,
    list_pools,
    list_workers,
)
from orchestrator.operations.reports.database_activity import list_current_waits
from orchestrator.operations.reports.freshness import list_freshness
from orchestrator.operations.reports.lineage import (
    AmbiguousResourceError,
    list_resources,
    trace_lineage,
)
from orchestrator.operations.reports.pagination import Page, fetch_page
from orchestrator.operations.reports.process_detail import (
    build_process_report,
    list_processes,
    load_outputs,
)
from orchestrator.operations.reports.schedules import list_schedule_blockers, list_schedules
from orchestrator.web.definition_view import build_definition_view
from orchestrator.web.dependencies import (
    SCHEDULE_PREVIEW_COUNT,
    AppStateDependency,
    OptionalBatchId,
)
from orchestrator.web.lists import ListQueryDependency
from orchestrator.web.rendering import render_page
from orchestrator.web.request_models import CONTROL_REQUEST_TYPES, SubmitRequest

router = APIRouter(include_in_schema=False)

_ATTEMPT_PAGE_SIZE = 10
_FLOWER_URL_VARIABLE = "ORCHESTRATOR_FLOWER_URL"
_DEFAULT_FLOWER_URL = "http://127.0.0.1:5555/"


@router.get("/processes")
def show_processes(
    request: Request, app_state: AppStateDependency, lists: ListQueryDependency
) -> Response:
    processes = lists.fetch_rows(partial(list_processes, app_state.store))
    return render_page(request, "processes", processes=processes)


@router.get("/process")
def show_process(
    request: Request,
    app_state: AppStateDependency,
    lists: ListQueryDependency,
    name: str,
    batch: OptionalBatchId = None,
    target: str | None = None,
) -> Response:
    project, store = app_state.project, app_state.store
    report = build_process_report(project, store, name, batch, target)
    detail, events = report.batch_detail, None
    attempts = lists.slice_rows(
        detail.executions if detail else [],
        "attempts",
        search_in=["target", "status", "error"],
        size=_ATTEMPT_PAGE_SIZE,
    )
    if detail:
        fetch_events = partial(
            list_latest_events, store, detail.batch_id, process_id=report.process.id
        )
        events = lists.fetch_rows(fetch_events, "events")
    current_view, batch_view = (
        build_definition_view(project, definition)
        for definition in (report.current_definition, report.definition)
    )
    return render_page(
        request,
        "process",
        report=report,
        attempts=attempts,
        outputs=load_outputs(store, attempts.page.rows),
        events=events,
        current_view=current_view,
        batch_view=None if batch_view == current_view else batch_view,
        target=target,
    )


@router.get("/resources")
def show_resources(request: Request, app_state: AppStateDependency, search: str = "") -> Response:
    listing = list_resources(app_state.project, app_state.store, search)
    return render_page(request, "resources", listing=listing, ambiguous_name=None)


@router.get("/resource")
def show_resource(request: Request, app_state: AppStateDependency, name: str) -> Response:
    try:
        lineage = trace_lineage(app_state.project, app_state.store, name)
    except AmbiguousResourceError as error:
        # Other pages link to a resource by its declared name, which several databases can have.
        return render_page(request, "resources", listing=error.listing, ambiguous_name=name)
    return render_page(request, "resource", lineage=lineage)


@router.get("/freshness")
def show_freshness(
    request: Request, app_state: AppStateDependency, stale: bool = False
) -> Response:
    resources = list_freshness(app_state.project, app_state.store, only_stale=stale)
    stale_first = sorted(resources, key=lambda resource: not resource.is_stale)
    return render_page(request, "freshness", resources=stale_first, only_stale=stale)


@router.get("/workers")
def show_workers(request: Request, app_state: AppStateDependency) -> Response:
    project, store = app_state.project, app_state.store
    default_flower_url = _DEFAULT_FLOWER_URL if project.broker else None
    return render_page(
        request,
        "workers",
        workers=list_workers(project, store),
        coordination=build_coordination_report(project, store),
        pools=list_pools(project, store),
        has_broker=bool(project.broker),
        flower_url=os.environ.get(_FLOWER_URL_VARIABLE) or default_flower_url,
    )


@router.get("/activity")
def show_activity(request: Request, app_state: AppStateDependency) -> Response:
    return render_page(request, "activity", waits=list_current_waits(app_state.store))


@router.get("/schedules")
def show_schedules(request: Request, app_state: AppStateDependency) -> Response:
    project, store = app_state.project, app_state.store
    previews = list_schedules(project, store, SCHEDULE_PREVIEW_COUNT, None)
    return render_page(
        request,
        "schedules",
        schedules=previews,
        blockers=list_schedule_blockers(project, store),
    )


@router.get("/alerts")
def show_alerts(
    request: Request, app_state: AppStateDependency, lists: ListQueryDependency
) -> Response:
    def fetch_alerts(search: str, page_number: int, size: int) -> Page[AlertSummary]:
        return fetch_page(
            lambda offset, limit: list_alerts(app_state.store, limit, offset, search)[::-1],
            page_number,
            size,
        )

    return render_page(request, "alerts", alerts=lists.fetch_rows(fetch_alerts))


@router.get("/properties")
def show_properties(request: Request, app_state: AppStateDependency) -> Response:
    return render_page(request, "properties", properties=list_properties(app_state.store))


@router.get("/docs")
def show_api_reference(request: Request) -> Response:
    request_types = {"submit": SubmitRequest, **CONTROL_REQUEST_TYPES}
    return render_page(request, "docs", openapi=request.app.openapi(), request_types=request_types)
