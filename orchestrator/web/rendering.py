"""Renders results as HTML pages or JSON. Templates escape every value."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from orchestrator.model.errors import InvalidInputError, OrchestratorError, StoreUnavailableError
from orchestrator.model.execution_log import describe_transfer_progress
from orchestrator.model.formatting import (
    format_count,
    format_duration,
    format_json,
    format_local_time,
    get_first_line,
)
from orchestrator.model.status import JOB_DISPLAY_STATUSES
from orchestrator.operations.responses.admin import ErrorResponse
from orchestrator.web.auth import AccessLevel, has_write_access
from orchestrator.web.charts import lay_out_columns, lay_out_progress_bar
from orchestrator.web.dependencies import MAX_GRAPH_SIZE, get_app_state
from orchestrator.web.lists import build_list_query
from orchestrator.web.markup import label_cells, link_commands

#: Shown beside each status, so that color is never the only distinction.
_STATUS_SYMBOLS = {
    "Not ready": "○",
    "Ready": "◔",
    "Reserved": "◑",
    "Running": "▸",
    "Done": "✓",
    "Errored": "✕",
    "TimedOut": "✕",
    "Lost": "?",
    "Blocked": "⊘",
    "Stopped": "■",
    "Skipped": "»",
    "To be skipped": "»",
    "No coordinator": "!",
    "Overdue": "!",
    "Late": "!",
    "Stale": "!",
    "Sent": "✓",
    "Failed": "✕",
    "Fresh": "✓",
}
_DATE_PREFIX_LENGTH = len("2000-01-01 ")


def build_url(path: str, /, **parameters: object) -> str:
    """Return `path` with a query string of the non-empty `parameters`.

    Pass process and resource names as `parameters`, because a slash or `..` has no special meaning
    in a query string.
    """
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path


def _truncate_middle(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` characters by replacing its middle with an ellipsis.

    Both ends are kept, because names often differ only there.
    """
    if len(text) <= max_length:
        return text
    prefix_length = max_length // 3
    return f"{text[:prefix_length]}…{text[prefix_length + 1 - max_length :]}"


def _format_number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value == int(value) and abs(value) < 1e15 else f"{value:,.6g}"


_environment = Environment(
    loader=PackageLoader("orchestrator.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(
    build_url=build_url,
    lay_out_columns=lay_out_columns,
    lay_out_progress_bar=lay_out_progress_bar,
    process_statuses=JOB_DISPLAY_STATUSES,
    max_graph_size=MAX_GRAPH_SIZE,
)
_environment.filters.update(
    format_duration=format_duration,
    format_count=format_count,
    format_number=_format_number,
    get_first_line=get_first_line,
    truncate_middle=_truncate_middle,
    label_cells=label_cells,
    link_commands=link_commands,
    describe_transfer_progress=describe_transfer_progress,
    to_symbol=lambda status: _STATUS_SYMBOLS.get(status, "·"),
    to_css_class=lambda status: str(status).lower().replace(" ", "-"),
)


def render_page(
    request: Request, template_name: str, status_code: int = HTTPStatus.OK, /, **context: Any
) -> Response:
    """Render `template_name` with `context` and the variables that every page uses."""
    app_state, now, path = get_app_state(request), datetime.now(UTC), request.scope["path"]
    project = app_state.project
    format_time = partial(format_local_time, timezone=project.tzinfo)
    settings_error = app_state.settings.error_message

    def format_elapsed(start: datetime | None, end: datetime | None) -> str:
        return format_duration(max(0, ((end or now) - start).total_seconds())) if start else ""

    def format_short_time(time: datetime) -> str:
        """Return the local time, without the date if that is today."""
        return format_time(time).removeprefix(format_time(now)[:_DATE_PREFIX_LENGTH])

    def build_page_url(**changed_parameters: object) -> str:
        return build_url(path, **{**request.query_params, **changed_parameters})

    context.setdefault("lists", build_list_query(request))
    html = _environment.get_template(f"{template_name}.html").render(
        now=now,
        timezone=project.tzinfo,
        path=path,
        format_time=format_time,
        format_short_time=format_short_time,
        format_elapsed=format_elapsed,
        build_page_url=build_page_url,
        can_read=request.state.access_level >= AccessLevel.READ,
        can_write=has_write_access(request),
        settings_error=settings_error and app_state.mask_secrets(settings_error),
        environment=project.environment,
        **context,
    )
    return HTMLResponse(html.encode(errors="replace"), status_code)


def render_json(
    document: Mapping[str, object] | Sequence[Mapping[str, object]],
    status_code: int = HTTPStatus.OK,
) -> Response:
    """Return a response with `document` encoded exactly as the commands' JSON output.

    `document` has a type from `operations.responses`.
    """
    return Response(format_json(document), status_code, media_type="application/json")


def render_error(request: Request, status: HTTPStatus, message: str) -> Response:
    if is_api_request(request):
        return render_json(ErrorResponse(error=message), status)
    is_retried = status is HTTPStatus.SERVICE_UNAVAILABLE and request.method == "GET"
    return render_page(
        request, "error", status, title=status.phrase, message=message, is_retried=is_retried
    )


def build_redirect(url: str) -> RedirectResponse:
    return RedirectResponse(url, HTTPStatus.SEE_OTHER)


def is_api_request(request: Request) -> bool:
    return bool(request.scope["path"].startswith(("/api/", "/metrics", "/openapi.json")))


def get_error_status(error: OrchestratorError, request: Request) -> HTTPStatus:
    if isinstance(error, InvalidInputError):
        # The only input of a GET request is the name or id of something to look up.
        return HTTPStatus.NOT_FOUND if request.method == "GET" else HTTPStatus.BAD_REQUEST
    is_outage = isinstance(error, StoreUnavailableError)
    return HTTPStatus.SERVICE_UNAVAILABLE if is_outage else HTTPStatus.CONFLICT
