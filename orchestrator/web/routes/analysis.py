"""The dashboard's pages that analyze batches: graphs, timeline, report, grid and plan."""

from functools import partial
from operator import attrgetter
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, BeforeValidator, Field

from orchestrator.graph.selection import StateSelector, list_state_selectors
from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.operations.batches.request import BatchRequest
from orchestrator.operations.lookup import BatchSelector
from orchestrator.operations.reports.batch_list import (
    list_batches,
    list_group_names,
    load_batch_header,
)
from orchestrator.operations.reports.capacity_plan import build_capacity_plan, load_plan_version
from orchestrator.operations.reports.status_grid import list_grid_rows
from orchestrator.operations.reports.subgraph import (
    Subgraph,
    SubgraphRequest,
    build_batch_subgraph,
    build_group_subgraph,
)
from orchestrator.operations.reports.timing import (
    build_timeline,
    build_timing_report,
    load_batch_medians,
)
from orchestrator.web.auth import has_write_access, require_write_access
from orchestrator.web.curve_layout import lay_out_curve
from orchestrator.web.dependencies import (
    DEFAULT_GRAPH_SIZE,
    AppStateDependency,
    BatchId,
    GraphSize,
)
from orchestrator.web.graph_layout import lay_out_graph
from orchestrator.web.lists import ListQueryDependency
from orchestrator.web.name_labels import shorten_names, wrap_names
from orchestrator.web.rendering import render_page
from orchestrator.web.request_models import split_lines
from orchestrator.web.timeline_layout import (
    TimeWindow,
    build_span_query,
    lay_out_lanes,
    lay_out_runs,
)

router = APIRouter(include_in_schema=False)

#: `.grid-cells` in charts.css has this many columns.
_GRID_BATCH_COUNT = 14
#: In characters.
_NODE_LINE_WIDTH, _EDGE_LABEL_WIDTH = 24, 18
_MAX_HANDLER_COUNT = 10_000
#: If a background computation takes longer, the page says so, and polls for the result.
_RESULT_TIMEOUT_SECONDS = 0.08

Seconds = Annotated[float, Query(ge=0, le=1e9)]
HandlerCount = Annotated[int, Field(ge=1, le=_MAX_HANDLER_COUNT)]


class PlanForm(BaseModel):
    group: str = ""
    handlers: Annotated[HandlerCount | None, BeforeValidator(lambda text: text or None)] = None
    #: One selector per line, as is `exclude`.
    select: str = ""
    exclude: str = ""
    #: None until the form has been submitted.
    skip_unchanged: bool | None = None

    @property
    def may_query_databases(self) -> bool:
        state_selectors = list_state_selectors((), self.build_batch_request().all_selectors)
        return bool(self.skip_unchanged) or StateSelector.MODIFIED in state_selectors

    def build_batch_request(self) -> BatchRequest:
        selection, exclusion = (tuple(split_lines(text)) for text in (self.select, self.exclude))
        return BatchRequest(
            self.group, selection, exclusion=exclusion, skip_unchanged=self.skip_unchanged
        )


class RunReason(NamedTuple):
    process: str
    reason: str


@router.get("/graph")
def show_graph(
    request: Request,
    app_state: AppStateDependency,
    group: str = "",
    search: str = "",
    focus: str = "",
    size: GraphSize = DEFAULT_GRAPH_SIZE,
) -> Response:
    project, store = app_state.project, app_state.store
    groups = list_group_names(store)
    if not (group := group or next(iter(groups), "")):
        return render_page(request, "graph", subgraph=None)
    subgraph = build_group_subgraph(project, store, group, SubgraphRequest(size, search, focus))
    return _render_graph(
        request, "graph", subgraph, groups=groups, group=group, search=search, size=size
    )


@router.get("/batches/{batch_id}/graph")
def show_batch_graph(
    request: Request,
    app_state: AppStateDependency,
    batch_id: BatchId,
    search: str = "",
    focus: str = "",
    size: GraphSize = DEFAULT_GRAPH_SIZE,
) -> Response:
    header = load_batch_header(app_state.store, batch_id)
    subgraph = build_batch_subgraph(app_state.store, batch_id, SubgraphRequest(size, search, focus))
    return _render_graph(request, "batch_graph", subgraph, header=header, search=search, size=size)


@router.get("/batches/{batch_id}/timeline")
def show_batch_timeline(
    request: Request,
    app_state: AppStateDependency,
    lists: ListQueryDependency,
    batch_id: BatchId,
    start: Seconds = 0,
    length: Seconds = 0,
) -> Response:
    header = load_batch_header(app_state.store, batch_id)
    batch, search = header.batch, lists.get_search()
    timeline = build_timeline(app_state.store, batch, header.now)
    batch_seconds = ((batch.end or header.now) - batch.start).total_seconds()
    window = TimeWindow.clamp_to_batch(batch_seconds, start, length)
    spans = (span for lane in timeline.spans_by_handler.values() for span in lane)
    searched_spans = sorted(spans, key=attrgetter("start")) if search else []
    return render_page(
        request,
        "timeline",
        header=header,
        window=window,
        lanes=lay_out_lanes(timeline, window, search),
        runs=lay_out_runs(timeline, window),
        segments=timeline.critical_path,
        search=search,
        matches=lists.slice_rows(searched_spans, search_in=["process", "target"]),
        build_span_query=partial(build_span_query, batch_start=batch.start, now=header.now),
    )


@router.get("/batches/{batch_id}/report")
def show_batch_report(
    request: Request, app_state: AppStateDependency, batch_id: BatchId
) -> Response:
    store = app_state.store
    header = load_batch_header(store, batch_id)
    medians = app_state.medians.get_result(
        header.batch.run, partial(load_batch_medians, store, header.batch), _RESULT_TIMEOUT_SECONDS
    )
    report = medians and build_timing_report(store, BatchSelector(batch_id=batch_id), medians.value)
    return render_page(request, "report", header=header, report=report)


@router.get("/grid")
def show_grid(
    request: Request, app_state: AppStateDependency, lists: ListQueryDependency, group: str = ""
) -> Response:
    store = app_state.store
    groups = list_group_names(store)
    if not (group := group or next(iter(groups), "")):
        return render_page(request, "grid", group=None)
    batches = lists.fetch_rows(
        lambda _, page_number, size: list_batches(store, group, None, page_number, size),
        "batches",
        _GRID_BATCH_COUNT,
    )
    batch_ids = [batch.id for batch in batches.page.rows]
    processes = lists.fetch_rows(partial(list_grid_rows, store, group, batch_ids))
    return render_page(
        request, "grid", groups=groups, group=group, batches=batches, processes=processes
    )


@router.get("/plan")
def show_plan(
    request: Request, app_state: AppStateDependency, form: Annotated[PlanForm, Query()]
) -> Response:
    project, store = app_state.project, app_state.store
    if form.skip_unchanged is None:
        form.skip_unchanged = project.skip_unchanged and has_write_access(request)
    if form.may_query_databases:
        require_write_access(request)
    groups = list_group_names(store)
    form.group = form.group or next(iter(groups), "")
    render_plan = partial(
        render_page, request, "plan", groups=groups, form=form, max_handler_count=_MAX_HANDLER_COUNT
    )
    if not groups:
        return render_plan()
    batch_request = form.build_batch_request()
    try:
        result = app_state.plans.get_result(
            (batch_request, form.handlers, load_plan_version(project, store, form.group)),
            partial(build_capacity_plan, project, store, batch_request, form.handlers),
            _RESULT_TIMEOUT_SECONDS,
        )
    except (InvalidInputError, PreconditionError) as error:
        return render_plan(plan=None, error=app_state.mask_secrets(str(error)))
    if result is None:
        return render_plan(plan=None, error=None)
    plan = result.value
    return render_plan(
        plan=plan,
        error=None,
        simulated_at=result.started_at,
        curve=lay_out_curve(plan.seconds_by_handler_count),
        run_reasons=list(map(RunReason._make, plan.run_reasons.items())),
        mask_secrets=app_state.mask_secrets,
    )


def _render_graph(
    request: Request, template_name: str, subgraph: Subgraph, **context: object
) -> Response:
    name_lines = wrap_names([node.name for node in subgraph.nodes], _NODE_LINE_WIDTH)
    layout = lay_out_graph(
        subgraph.nodes,
        {indexes: edge.kind for indexes, edge in subgraph.edges.items()},
        max(map(len, name_lines.values()), default=1),
    )
    resource_names = {subgraph.edges[indexes].resource or "" for indexes in layout.label_positions}
    focus_edges_first = sorted(
        subgraph.edges.values(),
        key=lambda edge: subgraph.focus_name not in (edge.predecessor, edge.successor),
    )
    return render_page(
        request,
        template_name,
        subgraph=subgraph,
        layout=layout,
        name_lines=name_lines,
        resource_labels=shorten_names(resource_names, _EDGE_LABEL_WIDTH),
        edges=focus_edges_first,
        **context,
    )
