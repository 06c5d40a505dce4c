"""Loads the graph of all groups with the current writes of its resources."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.databases.scopes import build_scopes
from orchestrator.databases.target_groups import filter_members
from orchestrator.graph.write_history import WriteHistory
from orchestrator.model.names import normalize_name
from orchestrator.model.targets import Target
from orchestrator.store import processes, resource_writes
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.processes import StoredProcess
from orchestrator.store.queries.freshness import load_latest_targets


class ProjectHistory(NamedTuple):
    history: WriteHistory
    #: The names of all processes, including the retired ones, by id.
    process_names: dict[int, str]


def load_project_history(connection: Connection, project: Project) -> ProjectHistory:
    all_processes = processes.load_processes(connection)
    active = [process for process in all_processes if not process.is_retired]
    history = WriteHistory(
        get_graph([process.definition for process in active], build_scopes(project)),
        [process.id for process in active],
        (index for index, process in enumerate(active) if process.is_enabled),
        resource_writes.load_current_writes(connection, project.environment),
        load_group_members(connection, project, active),
    )
    return ProjectHistory(history, {p.id: p.definition.name for p in all_processes})


def load_group_members(
    connection: Connection, project: Project, stored_processes: Sequence[StoredProcess]
) -> dict[str, list[Target]]:
    """Return the members of each target group that `stored_processes` use, by the group's key.

    They come from the settings and from the group's latest listing, so no server is queried.
    """
    process_ids = defaultdict(list)
    for process in stored_processes:
        if process.definition.target_group:
            process_ids[process.definition.scope_key].append(process.id)
    return {
        key: filter_members(project, group, load_latest_targets(connection, process_ids[key]))
        for name, group in project.target_groups.items()
        if (key := normalize_name(name)) in process_ids
    }
