"""Builds a batch's context: the settings and parameters that are fixed when the batch starts."""

from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from orchestrator.config.data_locations import get_database_digests, get_location_digests
from orchestrator.config.project import Project
from orchestrator.config.python_sources import get_source_digests
from orchestrator.databases.scopes import build_scopes
from orchestrator.model.batch import BatchContext
from orchestrator.model.job import BatchJob
from orchestrator.model.names import normalize_name
from orchestrator.model.parameters import BatchParameters, get_parameter_key
from orchestrator.model.schedules import BatchOrigin
from orchestrator.operations.batches.parameters import ResolvedOverrides, resolve_overrides
from orchestrator.operations.batches.request import MANUAL_TRIGGER, BatchRequest, BatchTrigger
from orchestrator.store import lease, pending_log
from orchestrator.store.clock import get_store_time
from orchestrator.store.processes import StoredProcess
from orchestrator.store.queries import executions as execution_queries


def build_context(
    connection: Connection,
    project: Project,
    request: BatchRequest,
    trigger: BatchTrigger,
    overrides: ResolvedOverrides,
    batch_id: int,
    now: datetime,
) -> BatchContext:
    """Return the context of a new batch.

    A follow-on batch inherits its parent batch's overrides, and ignores `overrides`.
    """
    parent = trigger.parent_context
    if parent:
        overrides = ResolvedOverrides(
            parent.parameters.overrides, parent.parameters.overrides_by_process
        )
    parameters = BatchParameters(
        {get_parameter_key(name): value for name, value in project.parameters.items()},
        overrides.for_all_processes,
        overrides.by_process,
        built_in={
            "batch_id": str(batch_id),
            "batch_start": now.isoformat(timespec="microseconds"),
            "batch_date": get_batch_date(project, request, now).isoformat(),
        },
        has_unexpanded_overrides=(
            parent.parameters.has_unexpanded_overrides
            if parent
            else trigger.origin is BatchOrigin.SCHEDULE
        ),
    )
    latest_execution_id = execution_queries.get_latest_execution_id(connection)
    return BatchContext(
        parameters,
        **get_batch_settings(connection, project),
        due_at=(trigger.due_at or now).isoformat(),
        selection=list(request.selection),
        exclusion=list(request.exclusion),
        is_backfill=trigger.origin is BatchOrigin.BACKFILL,
        is_full_refresh=request.full_refresh,
        skips_unchanged=_should_skip_unchanged(project, request, parent),
        follow_on_depth=parent.follow_on_depth + 1 if parent else 0,
        first_execution_id=latest_execution_id + 1,
        merged_execution_id=latest_execution_id,
    )


def _should_skip_unchanged(
    project: Project, request: BatchRequest, parent: BatchContext | None
) -> bool:
    if parent:
        return parent.skips_unchanged
    return project.skip_unchanged if request.skip_unchanged is None else request.skip_unchanged


def build_dry_run_context(
    connection: Connection,
    project: Project,
    request: BatchRequest,
    processes: Sequence[StoredProcess],
    trigger: BatchTrigger = MANUAL_TRIGGER,
) -> BatchContext:
    """Return the context that `request` would get now, with 0 as its batch id."""
    definitions = [process.definition for process in processes]
    overrides = resolve_overrides(project, request.overrides, definitions)
    now = get_store_time(connection)
    return build_context(connection, project, request, trigger, overrides, 0, now)


def get_batch_date(project: Project, request: BatchRequest, now: datetime) -> date:
    return request.batch_date or now.astimezone(project.tzinfo).date()


def get_batch_settings(connection: Connection, project: Project) -> dict[str, Any]:
    """Return the context fields that come from the settings. A restart refreshes these."""
    logging_keys = set(map(normalize_name, pending_log.list_logging_connections(connection)))
    return {
        "scopes": build_scopes(project),
        "logging_connections": [
            name for name in project.connections if normalize_name(name) in logging_keys
        ],
        "retry": project.retry,
        "installation_id": lease.get_installation_id(connection),
        "environment": project.environment,
        "pools": project.pools,
        "location_digests": get_location_digests(project),
        "database_digests": get_database_digests(project),
    }


def compute_source_digests(project: Project, jobs: Sequence[BatchJob]) -> dict[str, str]:
    """Return the digests of the Python files that the unfinished `jobs` run, by path.

    Paths are relative to `project.root`. A file that is a declared output of one of `jobs`
    is omitted.
    """
    digests = get_source_digests(project.root, (job.definition for job in jobs if job.is_pending))
    if not digests:
        return digests
    # A file that the batch itself writes is expected to change.
    output_paths = {Path(output.name) for job in jobs for output in job.definition.outputs}
    return {name: digest for name, digest in digests.items() if Path(name) not in output_paths}
