"""The confirmation pages. Each shows the dry run of an action, and its form runs the action."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, Request, Response
from pydantic import ConfigDict

from orchestrator.model.errors import OrchestratorError
from orchestrator.model.run_records import compute_digest
from orchestrator.operations.reports.batch_list import (
    list_batches,
    list_group_names,
    load_batch_header,
)
from orchestrator.operations.responses.batches import ControlResponse
from orchestrator.store.batches import Batch
from orchestrator.web.dependencies import BatchId, get_app_state
from orchestrator.web.lists import ListQuery
from orchestrator.web.rendering import build_redirect, get_error_status, render_page
from orchestrator.web.request_models import (
    CONTROL_REQUEST_TYPES,
    ActionRequest,
    ControlRequest,
    SubmitRequest,
    split_lines,
)

router = APIRouter(include_in_schema=False)

#: Unlike the API, a page also has the fields that search and page its lists.
_FORM_CONFIG = ConfigDict(extra="allow")


class _OutdatedPreviewError(Exception):
    """The preview that the user confirmed is no longer what the action would do."""


class SubmitForm(SubmitRequest):
    model_config = _FORM_CONFIG


@router.get("/submit")
def show_submit_form(request: Request, form: Annotated[SubmitForm, Query()]) -> Response:
    return _handle_submit_action(request, form)


@router.post("/submit")
def post_submit_form(request: Request, form: Annotated[SubmitForm, Form()]) -> Response:
    return _handle_submit_action(request, form)


def _register_control_routes(action: str, request_type: type[ControlRequest]) -> None:
    form_type: Any = type(f"{action.title()}Form", (request_type,), {"model_config": _FORM_CONFIG})

    @router.get(f"/batches/{{batch_id}}/{action}")
    def show_control_form(
        request: Request, batch_id: BatchId, form: Annotated[form_type, Query()]
    ) -> Response:
        return _handle_control_action(request, batch_id, action, form)

    @router.post(f"/batches/{{batch_id}}/{action}")
    def post_control_form(
        request: Request, batch_id: BatchId, form: Annotated[form_type, Form()]
    ) -> Response:
        return _handle_control_action(request, batch_id, action, form)


for _action, _request_type in CONTROL_REQUEST_TYPES.items():
    _register_control_routes(_action, _request_type)


def _handle_submit_action(request: Request, form: SubmitRequest) -> Response:
    app_state = get_app_state(request)
    groups = list_group_names(app_state.store)
    form.group = form.group or next(iter(groups), None)
    form.select, form.exclude, form.params = (
        split_lines(*texts) for texts in (form.select, form.exclude, form.params)
    )

    # This is read before the action, whose transaction inserts a batch.
    latest_batches = list_batches(app_state.store, form.group, None, 1, 1).rows
    latest_ids = [batch.id for batch in latest_batches]

    def run_action(check_precondition: Callable[[object], None]) -> int:
        actor = form.describe_actor(request, "dashboard")
        return form.start_batch(
            app_state, actor, lambda preview: check_precondition((preview, latest_ids))
        )

    return _preview_or_run_action(
        request,
        "submit",
        form,
        preview_action=partial(form.preview_batch, app_state),
        get_precondition=lambda preview: (preview, latest_ids),
        run_action=run_action,
        groups=groups,
        # The preview fails if such a batch still has a coordinator.
        abandoned_ids=[batch.id for batch in latest_batches if batch.end is None],
    )


def _handle_control_action(
    request: Request, batch_id: int, action: str, form: ControlRequest
) -> Response:
    app_state, actor = get_app_state(request), form.describe_actor(request, "dashboard")
    header = load_batch_header(app_state.store, batch_id)
    dry_run_form = form.model_copy(update={"dry_run": True})

    def get_precondition(batch: Batch, preview: ControlResponse) -> object:
        if action == "stop":
            return batch.run_number
        # While a batch runs, the preview of a restart changes as processes finish.
        is_volatile = action == "restart" and not batch.end
        return batch.revision, batch.run_number, is_volatile or preview

    def run_action(check_precondition: Callable[[object], None]) -> int:
        def check_plan(batch: Batch, preview: ControlResponse) -> None:
            check_precondition(get_precondition(batch, preview))

        return form.run_action(app_state, batch_id, actor, check_plan)["batch"]["id"]

    return _preview_or_run_action(
        request,
        "confirm",
        form,
        preview_action=partial(dry_run_form.run_action, app_state, batch_id, actor),
        get_precondition=partial(get_precondition, header.batch),
        run_action=run_action,
        action=action,
        header=header,
    )


def _preview_or_run_action[T](
    request: Request,
    template_name: str,
    form: ActionRequest,
    preview_action: Callable[[], T],
    get_precondition: Callable[[T], object],
    run_action: Callable[[Callable[[object], None]], int],
    **context: Any,
) -> Response:
    """Render the preview of an action, or run a confirmed action and redirect to its batch.

    The form carries a digest of the precondition that the user saw. If the same action has already
    succeeded on that precondition, the request is only redirected. If the precondition has changed
    for another reason, the action does not run, and the new preview is returned with status 409.
    `run_action` must pass the current precondition to its argument before it changes the batch.
    """
    app_state, path = get_app_state(request), request.scope["path"]
    is_post, fields = request.method == "POST", _get_form_fields(form)
    is_confirmed, seen_digest = is_post and not form.dry_run, request.query_params.get("digest")
    action_key = compute_digest(path, seen_digest, fields) if is_confirmed else None

    def check_precondition(precondition: object) -> None:
        if seen_digest != compute_digest(precondition):
            raise _OutdatedPreviewError

    with app_state.completed_actions.lock_action(action_key) as outcome:
        try:
            if is_confirmed and outcome.batch_id is None:
                with suppress(_OutdatedPreviewError):
                    outcome.batch_id = run_action(check_precondition)
            if outcome.batch_id is None:
                preview = preview_action()
                digest = compute_digest(get_precondition(preview))
        except OrchestratorError as error:
            status = get_error_status(error, request) if is_post else HTTPStatus.OK
            context.update(digest=None, error=app_state.mask_secrets(str(error)))
        else:
            if outcome.batch_id:
                return build_redirect(f"/batches/{outcome.batch_id}")
            status = HTTPStatus.CONFLICT if is_confirmed else HTTPStatus.OK
            context.update(digest=digest, error=None, preview=preview, is_stale=is_confirmed)
    list_fields = {**fields, **(form.model_extra or {})}
    # A parameter's value may be a secret.
    lists = (
        ListQuery(path, {**list_fields, "dry_run": "true"}, "post")
        if "params" in fields
        else ListQuery(path, list_fields)
    )
    return render_page(
        request, template_name, status, form=form, fields=fields, lists=lists, **context
    )


def _get_form_fields(form: ActionRequest) -> dict[str, str]:
    """Return the fields of `form` that determine the action's effect, as a form sends them."""
    omitted_names = {"dry_run", "by", *(form.model_extra or ())}
    return {
        name: "\n".join(value) if isinstance(value, list) else str(value)
        for name, value in form.model_dump(exclude=omitted_names, exclude_defaults=True).items()
    }
