"""Finds the processes that the `state:` selectors match."""

from collections.abc import Sequence

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.graph.selection import (
    StateMatches,
    StateSelector,
    list_state_selectors,
    select_processes,
)
from orchestrator.model.names import normalize_name
from orchestrator.operations.batches.context import build_dry_run_context
from orchestrator.operations.batches.request import MANUAL_TRIGGER, BatchRequest, BatchTrigger
from orchestrator.store import processes
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.processes import StoredProcess
from orchestrator.store.store import Store
lazy from orchestrator.operations.definitions.modified import find_modified_process_ids
lazy from orchestrator.state.freshness import find_stale_process_ids
lazy from orchestrator.state.write_history import load_group_members
lazy from orchestrator.store.queries.freshness import has_failed_target, list_failed_process_ids


def resolve_state_selectors(
    project: Project,
    store: Store,
    request: BatchRequest,
    group: str,
    trigger: BatchTrigger = MANUAL_TRIGGER,
) -> BatchRequest:
    """Return `request`, with its `process_ids` set if it has a state selector.

    This may read the users' catalogs, so do not call it under the store's write lock.
    """
    if request.process_ids is not None or not list_state_selectors((), request.all_selectors):
        return request
    with store.connect() as connection:
        group_processes = processes.load_processes(connection, group)
    matches = find_state_matches(project, store, request, group_processes, trigger)
    graph = get_graph([process.definition for process in group_processes], build_scopes(project))
    indexes = select_processes(graph, request.selection, request.exclusion, matches)
    return request._replace(process_ids={group_processes[index].id for index in indexes})


def find_state_matches(
    project: Project,
    store: Store,
    request: BatchRequest,
    group_processes: Sequence[StoredProcess],
    trigger: BatchTrigger = MANUAL_TRIGGER,
) -> StateMatches:
    """Return the matches of each state selector of `request`, as indexes of `group_processes`."""
    matches = {}
    definitions = (process.definition for process in group_processes)
    for selector in list_state_selectors(definitions, request.all_selectors):
        if selector is StateSelector.MODIFIED:
            process_ids = _find_modified_ids(project, store, request, group_processes, trigger)
        else:
            with store.connect() as connection:
                process_ids = (
                    find_stale_process_ids(connection, project)
                    if selector is StateSelector.STALE
                    else _find_failed_ids(connection, project, group_processes)
                )
        matches[selector] = {i for i, p in enumerate(group_processes) if p.id in process_ids}
    return matches


def _find_modified_ids(
    project: Project,
    store: Store,
    request: BatchRequest,
    group_processes: Sequence[StoredProcess],
    trigger: BatchTrigger,
) -> set[int]:
    with store.connect() as connection:
        context = build_dry_run_context(connection, project, request, group_processes, trigger)
    return find_modified_process_ids(project, store, group_processes, context.parameters)


def _find_failed_ids(
    connection: Connection, project: Project, group_processes: Sequence[StoredProcess]
) -> set[int]:
    """Return the ids of the processes that have failed since their last success, on any member."""
    if not group_processes:
        return set()
    group = normalize_name(group_processes[0].definition.group)
    scope_keys = {
        p.id: p.definition.scope_key for p in group_processes if p.definition.target_group
    }
    member_names = {
        key: {member.name for member in members}
        for key, members in load_group_members(connection, project, group_processes).items()
    }
    return (list_failed_process_ids(connection, group) - scope_keys.keys()) | {
        process_id
        for process_id, key in scope_keys.items()
        if has_failed_target(connection, process_id, member_names.get(key, ()))
    }
