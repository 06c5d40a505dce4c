"""The actions that a form or the API can request. Each calls one operation, or its dry run."""

from collections.abc import Callable, Sequence

from fastapi import Request
from pydantic import BaseModel, ConfigDict, Field, field_validator

from orchestrator.model.formatting import collapse_whitespace
from orchestrator.model.job import BatchJob
from orchestrator.model.log_values import sanitize_text
from orchestrator.operations.batches.control import rewind_process, skip_process
from orchestrator.operations.batches.request import BatchRequest, BatchTrigger, parse_overrides
from orchestrator.operations.batches.restart import restart_batch
from orchestrator.operations.batches.stop import preview_stop, request_stop
from orchestrator.operations.batches.submit import preview_batch, start_batch
from orchestrator.operations.lookup import BatchSelector
from orchestrator.operations.responses.batches import (
    ControlResponse,
    RestartResponse,
    RewindResponse,
    SkipResponse,
    SubmitPreviewResponse,
    serialize_control_result,
    serialize_restart_result,
    serialize_rewind_result,
    serialize_skip_result,
)
from orchestrator.store.batches import Batch
from orchestrator.web.dependencies import AppState

#: Receives the batch and the planned response under the write lock. It can raise to prevent the
#: action.
PlanCheck = Callable[[Batch, ControlResponse], None]


def accept_plan(*_: object) -> None:
    """Do nothing. This is the check of a request that has no precondition."""


def split_lines(*texts: str) -> list[str]:
    """Return the stripped, non-empty lines of `texts`, which are the values of a text area."""
    return [line.strip() for text in texts for line in text.splitlines() if line.strip()]


class ActionRequest(BaseModel):
    # A request with a misspelled `dry_run` must not start anything.
    model_config = ConfigDict(extra="forbid")

    dry_run: bool = Field(default=False, description="Report the result, but change nothing.")
    by: str | None = Field(
        default=None, max_length=100, description="The name of the person or program that acts."
    )

    def describe_actor(self, request: Request, interface: str) -> str:
        """Return the actor that events record, such as "Dana, through the API, from 10.0.0.7".

        The address is always included, because nothing verifies the name.
        """
        address = request.client.host if request.client else "an unknown address"
        name = collapse_whitespace(sanitize_text(self.by or ""))
        return f"{f'{name}, through ' if name else ''}the {interface}, from {address}"


class SubmitRequest(ActionRequest):
    group: str | None = Field(default=None, description="Optional if there is only one group.")
    select: list[str] = Field(default=[], description="Selectors, as for --select.")
    exclude: list[str] = Field(default=[], description="Selectors, as for --exclude.")
    params: list[str] = Field(
        default=[], description="NAME=VALUE or PROCESS:NAME=VALUE, as for --param."
    )
    full_refresh: bool = Field(
        default=False, description="Make incremental transfers delete their rows and start again."
    )
    skip_unchanged: bool | None = Field(
        default=None, description="Overrides the setting of the same name."
    )
    abandon: bool = Field(
        default=False, description="Start even if the last batch has unresolved work."
    )

    @field_validator("skip_unchanged", mode="before")
    @classmethod
    def _convert_empty_choice(cls, value: object) -> object:
        return None if value == "" else value

    def preview_batch(self, app_state: AppState) -> SubmitPreviewResponse:
        project = app_state.settings.require_latest()
        return _serialize_jobs(preview_batch(project, app_state.store, self._build_batch_request()))

    def start_batch(
        self,
        app_state: AppState,
        actor: str,
        check_plan: Callable[[SubmitPreviewResponse], None] | None = None,
    ) -> int:
        """Start the batch unless `check_plan` raises, and return its id."""
        batch = start_batch(
            app_state.settings.require_latest(),
            app_state.store,
            self._build_batch_request(),
            trigger=BatchTrigger(submitted_by=actor, logs_submitter=True),
            check_jobs=(lambda jobs: check_plan(_serialize_jobs(jobs))) if check_plan else None,
        )
        app_state.supervisor.follow_batch(batch)
        return batch.id

    def _build_batch_request(self) -> BatchRequest:
        return BatchRequest(
            group=self.group or None,
            selection=self.select,
            exclusion=self.exclude,
            overrides=parse_overrides(self.params),
            abandon=self.abandon,
            full_refresh=self.full_refresh,
            skip_unchanged=self.skip_unchanged,
        )


def _serialize_jobs(jobs: Sequence[BatchJob]) -> SubmitPreviewResponse:
    return {"batch": None, "processes": [job.name for job in jobs if not job.is_skipped]}


class RestartRequest(ActionRequest):
    def run_action(
        self, app_state: AppState, batch_id: int, actor: str, check_plan: PlanCheck = accept_plan
    ) -> RestartResponse:
        project, selector = app_state.settings.require_latest(), BatchSelector(batch_id=batch_id)
        had_leader = app_state.supervisor.has_leader(selector)
        result = restart_batch(
            project,
            app_state.store,
            selector,
            by=actor,
            dry_run=self.dry_run,
            check_result=lambda plan: check_plan(plan.batch, serialize_restart_result(plan)),
        )
        if not self.dry_run:
            app_state.supervisor.follow_batch(result.batch, is_owned=not had_leader)
        return serialize_restart_result(result)


class StopRequest(ActionRequest):
    def run_action(
        self, app_state: AppState, batch_id: int, actor: str, check_plan: PlanCheck = accept_plan
    ) -> ControlResponse:
        store, selector = app_state.store, BatchSelector(batch_id=batch_id)
        result = preview_stop(store, selector)
        response = serialize_control_result(result.batch.id, result.processes)
        if not self.dry_run:
            app_state.supervisor.finish_stop(
                request_stop(store, selector, actor, lambda batch: check_plan(batch, response))
            )
        return response


class ProcessActionRequest(ActionRequest):
    process: str
    target: str | None = Field(default=None, description="Only this target of the process.")
    force: bool = Field(default=False, description="Proceed even if lost work may be running.")


class RewindRequest(ProcessActionRequest):
    def run_action(
        self, app_state: AppState, batch_id: int, actor: str, check_plan: PlanCheck = accept_plan
    ) -> RewindResponse:
        result = rewind_process(
            app_state.project,
            app_state.store,
            BatchSelector(batch_id=batch_id),
            self.process,
            self.target or None,
            force=self.force,
            by=actor,
            dry_run=self.dry_run,
            check_result=lambda plan: check_plan(plan.batch, serialize_rewind_result(plan)),
        )
        return serialize_rewind_result(result)


class SkipRequest(ProcessActionRequest):
    reason: str | None = Field(default=None, description="Recorded with the event.")

    def run_action(
        self, app_state: AppState, batch_id: int, actor: str, check_plan: PlanCheck = accept_plan
    ) -> SkipResponse:
        result = skip_process(
            app_state.store,
            BatchSelector(batch_id=batch_id),
            self.process,
            self.target or None,
            self.reason,
            force=self.force,
            by=actor,
            dry_run=self.dry_run,
            check_result=lambda plan: check_plan(plan.batch, serialize_skip_result(plan)),
        )
        return serialize_skip_result(result)


ControlRequest = RestartRequest | StopRequest | RewindRequest | SkipRequest

#: The actions on an existing batch, by the last segment of their URL.
CONTROL_REQUEST_TYPES: dict[str, type[ControlRequest]] = {
    "rewind": RewindRequest,
    "skip": SkipRequest,
    "restart": RestartRequest,
    "stop": StopRequest,
}
