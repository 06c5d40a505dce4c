"""Merges the current process definitions into the stored jobs of a batch, for a restart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from orchestrator.graph.dag import Graph
from orchestrator.graph.selection import StateSelector, match_selectors, select_processes
from orchestrator.model.batch import BatchContext
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.job import BatchJob, flatten_jobs
from orchestrator.model.names import normalize_name
from orchestrator.model.parameters import BatchParameters
from orchestrator.model.process import Definition
from orchestrator.model.status import IN_FLIGHT_STATUSES, ProcessStatus
from orchestrator.operations.batches.jobs import build_job
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.processes import StoredProcess


def merge_current_definitions(
    stored_jobs: Mapping[int, BatchJob], processes: Sequence[StoredProcess], context: BatchContext
) -> list[BatchJob]:
    """Return jobs with the definitions of `processes` and the states of `stored_jobs`.

    `stored_jobs` is keyed by process id. Done jobs take their current definitions too, which keeps
    the graph consistent.
    """
    graph = get_graph([process.definition for process in processes], context.scopes)
    selected_indexes = _select_current_processes(graph, stored_jobs, processes, context)
    current_ids = {process.id for process in processes}
    removed_jobs = [job for job in stored_jobs.values() if job.process_id not in current_ids]
    finished_removed_jobs = list(filter(_has_job_started, removed_jobs))
    # An unfinished job that is renamed keeps its state, such as its finished targets.
    rename_candidates = {
        identity: job
        for job in removed_jobs
        if not _has_job_started(job)
        for identity in _list_identity_keys(job.definition)
    }
    # An unfinished process may have been renamed to any new one, and must not be dropped silently.
    added_indexes = _exclude_renames_of_finished_jobs(
        set(range(len(processes)))
        if rename_candidates
        else _find_required_processes(graph, stored_jobs, processes),
        processes,
        finished_removed_jobs,
    )
    renamed_ids: set[int] = set()
    jobs = []
    for index, process in enumerate(processes):
        stored_job = stored_jobs.get(process.id)
        if stored_job is None:
            if index not in added_indexes:
                continue
            stored_job = _claim_renamed_job(process.definition, rename_candidates, renamed_ids)
        is_selected = stored_job.is_selected if stored_job else index in selected_indexes
        job = build_job(process, context, is_selected=is_selected)
        jobs.append(_transfer_state(stored_job, job) if stored_job else job)
    return jobs + finished_removed_jobs


def apply_renames(
    parameters: BatchParameters,
    stored_jobs: Mapping[int, BatchJob],
    processes: Sequence[StoredProcess],
) -> BatchParameters:
    """Return `parameters` with each `--param PROCESS:NAME` under the process's current name."""
    new_keys = {
        normalize_name(stored_jobs[process.id].definition.name): process.key
        for process in processes
        if process.id in stored_jobs
    }
    overrides = parameters.overrides_by_process.items()
    return parameters._replace(
        overrides_by_process={new_keys.get(key, key): values for key, values in overrides}
    )


def has_new_definition(stored_job: BatchJob, job: BatchJob) -> bool:
    """Return whether `job` changes the definition of work that has not started.

    That work is `stored_job` if it has not started, or its remaining targets if it is in flight.
    """
    has_open_targets = bool(stored_job.targets) and stored_job.state.status in IN_FLIGHT_STATUSES
    is_changed = stored_job.definition != job.definition
    return is_changed and (has_open_targets or not _has_job_started(stored_job))


def _select_current_processes(
    graph: Graph,
    stored_jobs: Mapping[int, BatchJob],
    processes: Sequence[StoredProcess],
    context: BatchContext,
) -> set[int]:
    """Return the indexes of the `processes` that the selectors of `context` match now.

    A state selector is not evaluated again, since the batch itself has changed the state. It
    matches the jobs that the batch selected or, in an exclusion, those that it did not select.
    """
    jobs = {index: stored_jobs[p.id] for index, p in enumerate(processes) if p.id in stored_jobs}
    selected = {index for index, job in jobs.items() if job.is_selected}
    matches = dict.fromkeys(StateSelector, selected)
    excluded_matches = dict.fromkeys(StateSelector, jobs.keys() - selected)
    excluded = match_selectors(graph, context.exclusion, excluded_matches, strict=False)
    return select_processes(graph, context.selection, (), matches, strict=False) - excluded


def _find_required_processes(
    graph: Graph, stored_jobs: Mapping[int, BatchJob], processes: Sequence[StoredProcess]
) -> set[int]:
    """Return the indexes of the `processes` on which an unstarted stored job depends."""
    return graph.get_ancestors(
        index
        for index, process in enumerate(processes)
        if process.id in stored_jobs and not _has_job_started(stored_jobs[process.id])
    )


def _exclude_renames_of_finished_jobs(
    indexes: set[int], processes: Sequence[StoredProcess], finished_jobs: Sequence[BatchJob]
) -> set[int]:
    """Return `indexes` without the processes that may be renames of `finished_jobs`."""
    if not finished_jobs:
        return indexes
    work_keys = {job.definition.work_key for job in finished_jobs}
    output_keys = {key for job in finished_jobs for key in _iter_exclusive_outputs(job.definition)}
    return {
        index
        for index in indexes
        if (definition := processes[index].definition).work_key not in work_keys
        and output_keys.isdisjoint(normalize_name(output.name) for output in definition.all_outputs)
    }


def _claim_renamed_job(
    definition: Definition, candidates: Mapping[object, BatchJob], claimed_ids: set[int]
) -> BatchJob | None:
    """Return a copy of the job in `candidates` that matches `definition`, or None.

    `candidates` is keyed by identity key. The first match whose process id is not in
    `claimed_ids` is used, and its process id is added to `claimed_ids`.
    """
    for job in filter(None, map(candidates.get, _list_identity_keys(definition))):
        if job.process_id not in claimed_ids:
            claimed_ids.add(job.process_id)
            return replace(job, state=replace(job.state))
    return None


def _transfer_state(stored_job: BatchJob, job: BatchJob) -> BatchJob:
    """Return `job` with the state of `stored_job`, or else `stored_job` unchanged.

    Targets that were listed for one target group must never run the SQL of another target group. If
    the target group has changed, `stored_job` is therefore kept if it has started, or if it is
    skipped and has targets. Otherwise InvalidInputError is raised if any target's status is not
    `NOT_READY`.
    """
    _check_outcome_is_queryable(stored_job, job.definition)
    job.state = stored_job.state
    stored_group, new_group = stored_job.definition.target_group, job.definition.target_group
    if not (stored_group or new_group):
        return job
    if normalize_name(stored_group or "") == normalize_name(new_group or ""):
        job.set_targets(
            (target_job.target, target_job.average_seconds, target_job.state)
            for target_job in stored_job.targets
            if target_job.target
        )
    elif _has_job_started(stored_job) or (stored_job.targets and stored_job.is_skipped):
        return stored_job
    elif any(target.state.status is not ProcessStatus.NOT_READY for target in stored_job.targets):
        raise InvalidInputError(
            f"'{stored_job.name}' has started on the targets of '{stored_group}', and its "
            "targetGroup has changed since. Change it back, or first `rewind` the process to run "
            "it from the start, or `skip` it."
        )
    else:
        job.state.earlier_execution_ids = tuple(
            execution_id
            for earlier_job in flatten_jobs([stored_job])
            for execution_id in earlier_job.state.earlier_execution_ids
        )
    return job


def _check_outcome_is_queryable(stored_job: BatchJob, definition: Definition) -> None:
    """Raise if `stored_job` has an in-doubt commit and its kind or connection has changed.

    With the new `definition`, the original server could not be queried for the commit outcome.
    """
    stored = stored_job.definition
    is_moved = (stored.kind, stored.connection) != (definition.kind, definition.connection)
    if is_moved and any(job.is_pending and job.state.in_doubt_execution for job in stored_job.jobs):
        raise InvalidInputError(
            f"The commit outcome of '{stored_job.name}' is unknown, and its kind or connection has "
            "changed since, so the server cannot be queried. Change it back, or check its data and "
            "then `rewind` or `skip` it."
        )


def _list_identity_keys(definition: Definition) -> list[object]:
    """Return the keys that survive a rename: the work key, and then the exclusive outputs."""
    return [definition.work_key, *_iter_exclusive_outputs(definition)]


def _iter_exclusive_outputs(definition: Definition) -> Iterator[str]:
    return (normalize_name(output.name) for output in definition.all_outputs if not output.shared)


def _has_job_started(job: BatchJob) -> bool:
    return job.state.status in (ProcessStatus.DONE, *IN_FLIGHT_STATUSES)
