"""Builds the jobs of a batch, with their dependency graph and their deadlines."""

from collections.abc import Sequence, Set
from datetime import UTC, datetime, time, timedelta, tzinfo

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.config.variables import expand_variables
from orchestrator.graph.dag import Graph
from orchestrator.graph.selection import select_processes
from orchestrator.graph.validation import validate_graph
from orchestrator.graph.work_tables import list_work_table_uses
from orchestrator.model.batch import BatchContext
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import format_names, format_suggestion
from orchestrator.model.job import DISABLED_REASON, UNSELECTED_REASON, BatchJob, JobState
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.parameters import BatchParameters, Parameters, parse_boolean
from orchestrator.store import deadlines
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.processes import StoredProcess


def build_job(
    process: StoredProcess, context: BatchContext, *, is_selected: bool = True
) -> BatchJob:
    return BatchJob(
        process_id=process.id,
        version=process.version,
        definition=process.definition,
        log_level=process.log_level,
        skip_reason=(
            _get_skip_reason(process, context.parameters) if is_selected else UNSELECTED_REASON
        ),
        average_seconds=process.average_seconds,
        state=JobState(watermark=None if context.is_backfill else process.watermark),
    )


def build_selected_jobs(
    processes: Sequence[StoredProcess], context: BatchContext, process_ids: Set[int] | None = None
) -> list[BatchJob]:
    """Return the jobs for the selectors of `context`, or for all `processes` if it has none.

    `process_ids` is the result of the selectors, and is required if one is a state selector.
    Unselected ancestors become skipped jobs, which preserve transitive dependencies.
    """
    if not context.is_partial:
        return [build_job(process, context) for process in processes]
    graph = get_graph([process.definition for process in processes], context.scopes)
    selected_indexes = (
        select_processes(graph, context.selection, context.exclusion)
        if process_ids is None
        else {index for index, process in enumerate(processes) if process.id in process_ids}
    )
    _check_work_tables_are_filled(graph, selected_indexes)
    return [
        build_job(processes[index], context, is_selected=index in selected_indexes)
        for index in sorted(selected_indexes | graph.get_ancestors(selected_indexes))
    ]


def _check_work_tables_are_filled(graph: Graph, selected_indexes: Set[int]) -> None:
    for index in sorted(selected_indexes):
        for table, producers, overwriters in list_work_table_uses(graph, index):
            if missing := [
                graph.definitions[p].name for p in producers if p not in selected_indexes
            ]:
                raise InvalidInputError(
                    f"'{graph.definitions[index].name}' needs {table.name} as it is at that point "
                    f"of its sequence, but '{graph.definitions[overwriters[-1]].name}' also writes "
                    f"that table. Select {format_names(missing)} too."
                )


def build_validated_graph(jobs: Sequence[BatchJob], scopes: DatabaseScopes) -> Graph:
    """Return the dependency graph of `jobs`. Raise if it is invalid.

    `configure` has validated a graph too, but the settings or the set of processes may differ.
    """
    graph = get_graph([job.definition for job in jobs], scopes)
    if errors := validate_graph(graph):
        raise InvalidInputError("\n".join(error.message for error in errors))
    return graph


def set_deadlines(
    connection: Connection,
    project: Project,
    batch_id: int,
    jobs: Sequence[BatchJob],
    context: BatchContext,
) -> None:
    """Replace the batch's stored deadlines with those of `jobs`. A backfill has none."""
    deadlines.replace_deadlines(connection, batch_id, compute_deadlines(project, jobs, context))


def compute_deadlines(
    project: Project, jobs: Sequence[BatchJob], context: BatchContext
) -> dict[int, datetime]:
    """Return the time by which each of `jobs` should be Done, by process id, if it has one."""
    batch_due_at = datetime.fromisoformat(context.due_at)
    return {
        job.process_id: get_next_time_of_day(time.fromisoformat(text), batch_due_at, project.tzinfo)
        for job in jobs
        if (text := job.definition.deadline) and not (job.is_skipped or context.is_backfill)
    }


def get_next_time_of_day(time_of_day: time, after: datetime, timezone: tzinfo) -> datetime:
    """Return, in UTC, the first occurrence of `time_of_day` in `timezone` after `after`."""
    first_date = after.astimezone(timezone).date()
    dates = (first_date + timedelta(offset) for offset in range(3))
    candidates = (datetime.combine(day, time_of_day, timezone).astimezone(UTC) for day in dates)
    return next(candidate for candidate in candidates if candidate > after)


def _get_skip_reason(process: StoredProcess, parameters: BatchParameters) -> str | None:
    """Return why the configuration skips `process`, or None if it runs."""
    definition = process.definition
    if not process.is_enabled:
        return DISABLED_REASON
    if not definition.traits.is_runnable:
        return "Skipped: this process only orders other processes."
    if (condition := definition.when) is None:
        return None
    values = Parameters(definition, parameters, expand_variables)
    subject = f"Process '{definition.name}' runs when parameter '{condition}' is true, but"
    if condition not in values:
        hint = (
            format_suggestion(condition, values)
            or f" Set it in [parameters], or with --param {condition}=1."
        )
        raise InvalidInputError(f"{subject} that parameter has no value.{hint}")
    try:
        return None if parse_boolean(values[condition]) else f"Skipped: '{condition}' is false."
    except ValueError as error:
        raise InvalidInputError(f"{subject} its value {error}.") from None
