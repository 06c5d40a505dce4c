"""Submits a batch: resolves the request, plans the batch, and stores the plan."""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.graph.dag import Graph
from orchestrator.model.batch import BatchContext
from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.model.execution_log import Event
from orchestrator.model.formatting import format_names
from orchestrator.model.job import BatchJob
from orchestrator.model.properties import Properties
from orchestrator.operations.batches.abandoned import (
    GroupBusyError,
    find_abandoned_batch,
    stop_abandoned_batch,
)
from orchestrator.operations.batches.backfill_checks import check_backfill_has_no_watermark
from orchestrator.operations.batches.context import (
    build_context,
    compute_source_digests,
    get_batch_date,
)
from orchestrator.operations.batches.earlier_batches import EarlierBatchChecker
from orchestrator.operations.batches.jobs import (
    build_selected_jobs,
    build_validated_graph,
    set_deadlines,
)
from orchestrator.operations.batches.parameters import ResolvedOverrides, resolve_overrides
from orchestrator.operations.batches.preconditions import (
    check_files_are_current,
    check_preconditions,
    describe_unloaded_files,
)
from orchestrator.operations.batches.request import (
    DEFAULT_REQUEST,
    MANUAL_TRIGGER,
    BatchRequest,
    BatchTrigger,
)
from orchestrator.operations.batches.state_selectors import resolve_state_selectors
from orchestrator.operations.batches.superseding import supersede_covered_batches
from orchestrator.operations.batches.user_actions import apply_queued_definitions, log_user_action
from orchestrator.operations.definitions.configure import refresh_inference
from orchestrator.operations.lookup import find_group
from orchestrator.operations.store_owner import check_store_owner
from orchestrator.state.orphans import terminate_local_orphans
from orchestrator.store import (
    batch_jobs,
    batches,
    deadlines,
    environments,
    execution_log,
    follow_ons,
    lease,
    processes,
    properties,
    services,
)
from orchestrator.store.batches import Batch
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.store import Store
from orchestrator.system.identity import get_user_name
lazy from orchestrator.operations.environment_isolation import check_changed_connections

log = logging.getLogger(__name__)


class TriggerConsumedError(Exception):
    """Another program has already started or rejected the batch for this trigger."""


class Submission(NamedTuple):
    """A request with the inputs that are loaded before the store is locked."""

    request: BatchRequest
    trigger: BatchTrigger
    group: str
    overrides: ResolvedOverrides
    #: None with `request.abandon`.
    earlier_batches: EarlierBatchChecker | None


class BatchPlan(NamedTuple):
    """The contents of a new batch that has passed its checks."""

    context: BatchContext
    jobs: list[BatchJob]
    graph: Graph


def start_batch(
    project: Project,
    store: Store,
    request: BatchRequest = DEFAULT_REQUEST,
    *,
    trigger: BatchTrigger = MANUAL_TRIGGER,
    check_jobs: Callable[[Sequence[BatchJob]], None] | None = None,
) -> Batch:
    """Create and return a running batch.

    Unless `request.detach` is set, the caller must coordinate the batch, because no other
    coordinator may be running. `check_jobs` is called with the planned jobs under the write lock,
    and can raise to prevent the batch.
    """
    warnings = apply_queued_definitions(project, store)
    with store.connect() as connection:
        group = _check_request(connection, project, request)
        if unloaded_warning := describe_unloaded_files(connection, project):
            log.warning("%s", unloaded_warning)
            warnings.append(unloaded_warning)
        has_abandoned_batch = find_abandoned_batch(connection, project, group) is not None
    # These steps precede the transaction, because they may block on the user's databases.
    if project.inherited_store:
        check_changed_connections(project, store)
    inference = refresh_inference(project, store, group)
    warnings += inference.warnings
    overrides = _resolve_overrides(project, store, request, group)
    if has_abandoned_batch:
        if check_jobs:
            # The stop is not rolled back if `check_jobs` raises later.
            check_jobs(preview_batch(project, store, request))
        stop_abandoned_batch(project, store, group)
    terminate_local_orphans(store)
    submission = _build_submission(project, store, request, trigger, group, overrides)
    return _create_batch(
        project, store, submission, warnings, inference.verified_catalogs, check_jobs
    )


def preview_batch(project: Project, store: Store, request: BatchRequest) -> list[BatchJob]:
    """Return the jobs that `start_batch` would create, after the same checks. Change nothing."""
    with store.connect() as connection:
        group = _check_request(connection, project, request)
        find_abandoned_batch(connection, project, group)
    overrides = _resolve_overrides(project, store, request, group)
    submission = _build_submission(project, store, request, MANUAL_TRIGGER, group, overrides)
    with store.write_transaction(dry_run=True) as (connection, now):
        latest_batch = batches.find_latest_batch(connection)
        batch_id = latest_batch.id + 1 if latest_batch else 1
        return plan_batch(connection, project, submission, batch_id, now).jobs


def plan_batch(
    connection: Connection, project: Project, submission: Submission, batch_id: int, now: datetime
) -> BatchPlan:
    """Return the plan of new batch `batch_id`, or raise if it must not start. Write nothing."""
    request, trigger, group, overrides, earlier_batches = submission
    context = build_context(connection, project, request, trigger, overrides, batch_id, now)
    current_processes = processes.load_processes(connection, group)
    jobs = build_selected_jobs(current_processes, context, request.process_ids)
    if context.is_full_refresh and jobs:
        _check_has_incremental_transfer(jobs)
    graph = build_validated_graph(jobs, context.scopes)
    check_preconditions(
        connection, project, group, batch_id, current_processes, jobs, context, earlier_batches
    )
    if context.is_backfill:
        check_backfill_has_no_watermark(
            connection,
            batch_id,
            current_processes,
            jobs,
            context.parameters,
            trigger.watermark_users,
        )
    return BatchPlan(context, jobs, graph)


def _check_has_incremental_transfer(jobs: Sequence[BatchJob]) -> None:
    """Raise InvalidInputError if a full refresh would affect none of `jobs`."""
    if not any(job.definition.is_incremental_transfer and not job.is_skipped for job in jobs):
        raise InvalidInputError(
            "--full-refresh has no effect, because the batch would run no <Copy> with a 'cursor', "
            "and no <Load> that appends or merges. Select one, or omit the option."
        )


def _check_request(connection: Connection, project: Project, request: BatchRequest) -> str:
    """Raise if the project cannot accept `request`. Return the normalized name of its group."""
    check_store_owner(connection, project)
    group = find_group(connection, request.group)
    if request.detach and not services.has_live_coordinator(connection, project.lease_seconds):
        raise PreconditionError(
            "No coordinator service is running, so a detached batch would never start. "
            "Start `orchestrator coordinator`, or omit --detach."
        )
    check_files_are_current(connection, project)
    return group


def _resolve_overrides(
    project: Project, store: Store, request: BatchRequest, group: str
) -> ResolvedOverrides:
    definitions = []
    if request.overrides:
        with store.connect() as connection:
            group_processes = processes.load_processes(connection, group)
        definitions = [process.definition for process in group_processes]
    return resolve_overrides(project, request.overrides, definitions)


def _build_submission(
    project: Project,
    store: Store,
    request: BatchRequest,
    trigger: BatchTrigger,
    group: str,
    overrides: ResolvedOverrides,
) -> Submission:
    request = resolve_state_selectors(project, store, request, group, trigger)
    earlier_batches = None
    if not request.abandon:
        earlier_batches = EarlierBatchChecker(
            project,
            store,
            group,
            is_selection=bool(request.all_selectors),
            is_full_refresh=request.full_refresh,
        )
    return Submission(request, trigger, group, overrides, earlier_batches)


@retry_on_deadlock
def _create_batch(
    project: Project,
    store: Store,
    submission: Submission,
    warnings: Sequence[str],
    verified_catalogs: Sequence[str],
    check_jobs: Callable[[Sequence[BatchJob]], None] | None,
) -> Batch:
    """Allocate a batch id, plan the batch and store the plan, in one transaction."""
    request, trigger = submission.request, submission.trigger
    with store.write_transaction() as (connection, now):
        batch_id = _insert_batch(connection, project, submission, now)
        trigger.record_trigger(connection, batch_id)
        plan = plan_batch(connection, project, submission, batch_id, now)
        if check_jobs:
            check_jobs(plan.jobs)
        context = plan.context._replace(
            verified_catalogs=verified_catalogs,
            source_digests=compute_source_digests(project, plan.jobs),
        )
        batch = _apply_plan(connection, project, batch_id, plan._replace(context=context), now)
        checker = submission.earlier_batches
        retained_ids = (
            checker.find_retained_batch_ids(connection, batch_id, plan.jobs, context.scopes)
            if checker
            else set()
        )
        supersede_covered_batches(
            connection, batch, plan.jobs, retained_ids, abandon=request.abandon
        )
        messages = (*warnings, *_describe_dropped_dependencies(plan))
        events = [Event(now, message, is_warning=True) for message in messages]
        execution_log.add_events(connection, batch_id, None, events)
        if trigger.logs_submitter:
            log_user_action(connection, batch, "Submitted", now, trigger.submitted_by)
        return batch


def _insert_batch(
    connection: Connection, project: Project, submission: Submission, now: datetime
) -> int:
    """Repeat the checks that need the write lock, insert the batch's row and return its id."""
    request, trigger, group = submission.request, submission.trigger, submission.group
    check_store_owner(connection, project)
    environments.set_owner_environment(connection, project.environment)
    if (
        last_batch := batches.find_last_started_batch(connection, group)
    ) and last_batch.end is None:
        raise GroupBusyError(last_batch)
    property_values = properties.load_raw_values(connection)
    # This raises if a value is invalid.
    Properties.from_stored_values(property_values)
    return batches.create_batch(
        connection,
        group,
        now,
        trigger.submitted_by or get_user_name(),
        property_values,
        trigger.origin,
        get_batch_date(project, request, now),
        is_partial=bool(request.all_selectors),
    )


def _apply_plan(
    connection: Connection, project: Project, batch_id: int, plan: BatchPlan, now: datetime
) -> Batch:
    context = plan.context
    batch_jobs.replace_jobs(connection, batch_id, plan.jobs)
    if not context.is_backfill:
        deadlines.supersede_deadlines(connection, batch_id, datetime.fromisoformat(context.due_at))
    set_deadlines(connection, project, batch_id, plan.jobs, context)
    lease.extend_vacant_lease(connection, now, project.lease_seconds)
    batch = batches.save_context(connection, batch_id, context)
    if not (context.is_partial or context.is_backfill):
        _complete_follow_on_requests(connection, batch, context)
    return batch


def _complete_follow_on_requests(
    connection: Connection, batch: Batch, context: BatchContext
) -> None:
    """Complete the pending follow-on requests that full batch `batch` satisfies.

    A request is satisfied if it is for the same group, and its parent batch has the same overrides
    and batch date as `context`.
    """
    for request in follow_ons.list_pending_requests(connection):
        if request.group == batch.group:
            parent_context = batches.load_context(connection, request.batch_id)
            if parent_context.parameters.request_key == context.parameters.request_key:
                follow_ons.complete_request(connection, request, batch.id)


def _describe_dropped_dependencies(plan: BatchPlan) -> list[str]:
    """Return a warning for each dependency that `plan.graph` dropped to break a cycle.

    If two processes each read the other's output, the declaration order determines which
    dependency is dropped.
    """
    return [
        f"'{plan.jobs[reader].name}' reads {resource.name} before "
        f"{format_names([plan.jobs[writer].name for writer in writers])} writes it, since each "
        "uses the other's output. Declare the order with <Inputs> or <After>."
        for writers, (reader,), resource, _ in plan.graph.dropped_barriers
        if resource
    ]
