"""The dashboard's pages about batches."""

from collections import Counter
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from orchestrator.model.status import JOB_DISPLAY_STATUSES
from orchestrator.operations.lookup import BatchSelector
from orchestrator.operations.reports.batch_list import (
    list_batches,
    list_latest_events,
    load_batch_header,
    load_batch_request,
)
from orchestrator.operations.reports.batch_status import (
    build_batch_report,
    describe_running_transfers,
)
from orchestrator.operations.reports.database_activity import list_past_waits
from orchestrator.operations.reports.overview import (
    list_group_reports,
    list_unattended_stale_resources,
)
from orchestrator.web.dependencies import (
    AppStateDependency,
    BatchId,
)
from orchestrator.web.lists import ListQueryDependency
from orchestrator.web.rendering import render_page

router = APIRouter(include_in_schema=False)

_BATCH_PAGE_SIZE = 25


@router.get("/")
def show_overview(
    request: Request,
    app_state: AppStateDependency,
    lists: ListQueryDependency,
    group: str = "",
    status: str = "",
) -> Response:
    project, store = app_state.project, app_state.store
    batches = lists.fetch_rows(
        lambda _, page_number, size: list_batches(store, group, status, page_number, size),
        size=_BATCH_PAGE_SIZE,
        is_searchable=False,
    )
    groups = list_group_reports(project, store)
    return render_page(
        request,
        "batches",
        groups=groups,
        stale_resources=list_unattended_stale_resources(project, store, groups),
        batches=batches,
        group=group,
        status=status,
    )


@router.get("/batches/{batch_id}")
def show_batch(
    request: Request,
    app_state: AppStateDependency,
    lists: ListQueryDependency,
    batch_id: BatchId,
    status: str = "",
    blocked_by: str = "",
) -> Response:
    project, store = app_state.project, app_state.store
    report = build_batch_report(project, store, batch_id)
    blocked_names = {
        name
        for failure in report.failures
        if failure.process == blocked_by
        for name in failure.blocked_processes
    }
    processes = [
        process
        for process in report.processes
        if status in ("", process.display_status)
        and (not blocked_by or process.name in blocked_names)
    ]
    processes.sort(key=lambda process: JOB_DISPLAY_STATUSES.index(process.display_status))
    process_list = lists.slice_rows(processes, search_in=["name"])
    # The header takes its values from the report, so that the page is consistent.
    header = load_batch_header(store, batch_id)._replace(
        batch=report.batch,
        status_counts=Counter(process.display_status for process in report.processes),
    )
    return render_page(
        request,
        "batch",
        header=header,
        report=report,
        options=load_batch_request(project, store, batch_id),
        processes=process_list,
        transfers=describe_running_transfers(store, process_list.page.rows),
        status=status,
        blocked_by=blocked_by,
    )


@router.get("/batches/{batch_id}/events")
def show_batch_events(
    request: Request,
    app_state: AppStateDependency,
    lists: ListQueryDependency,
    batch_id: BatchId,
    only_warnings: Annotated[bool, Query(alias="warnings")] = False,
) -> Response:
    store = app_state.store
    header = load_batch_header(store, batch_id)
    events = lists.fetch_rows(
        partial(list_latest_events, store, batch_id, only_warnings=only_warnings)
    )
    return render_page(request, "events", header=header, events=events, only_warnings=only_warnings)


@router.get("/batches/{batch_id}/activity")
def show_batch_activity(
    request: Request, app_state: AppStateDependency, batch_id: BatchId
) -> Response:
    header = load_batch_header(app_state.store, batch_id)
    waits = list_past_waits(app_state.store, BatchSelector(batch_id=batch_id))
    return render_page(request, "batch_activity", header=header, waits=waits)
