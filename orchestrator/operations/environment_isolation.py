"""Rejects an environment that has its own store but loads another environment's databases."""

from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import Connection

from orchestrator.config.data_locations import get_database_digests
from orchestrator.config.project import Project
from orchestrator.model.batch import BatchContext
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import format_names
from orchestrator.model.names import normalize_name
from orchestrator.model.parameters import get_parameter_key
from orchestrator.operations.store_owner import describe_environments
from orchestrator.store import batches, processes, watermarks
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.environments import NO_ENVIRONMENT
from orchestrator.store.schema import open_store_read_only
from orchestrator.store.store import Store


def check_changed_connections(project: Project, store: Store) -> None:
    """Raise if the connections of `project` have changed to another environment's databases."""
    with store.connect() as connection:
        latest_batch = batches.find_latest_batch(connection)
        digests = (
            latest_batch and batches.load_context(connection, latest_batch.id).database_digests
        )
    if digests != get_database_digests(project):
        base_project = replace(project, store=project.inherited_store or project.store)
        check_stores_are_separate(
            base_project,
            {base_project.store, *base_project.list_environment_stores()} - {project.store},
        )


def check_stores_are_separate(project: Project, urls: Iterable[str]) -> None:
    """Raise if `project` may load the same databases as one of the stores at `urls`."""
    for url in sorted(urls):
        if other_store := open_store_read_only(replace(project, store=url)):
            with other_store, other_store.connect() as connection:
                check_data_is_separate(connection, project, url)


def check_data_is_separate(connection: Connection, project: Project, store_url: str) -> None:
    """Raise if `project` may load the same databases as the store at `store_url`.

    `connection` is to that store. The check applies only if that store has a batch and a watermark:
    a new store has no watermarks, so `project` would load the same rows again.
    """
    latest_batch = batches.find_latest_batch(connection)
    stored_processes = processes.load_processes(connection)
    has_watermark = watermarks.find_process_ids_with_target_watermarks(connection) or any(
        process.watermark is not None for process in stored_processes
    )
    if latest_batch is None or not has_watermark:
        return
    context = batches.load_context(connection, latest_batch.id)
    graph = get_graph(
        [process.definition for process in stored_processes if not process.is_retired],
        context.scopes,
    )
    written_databases = {resource.parts[0] for resource in graph.resources if resource.writers}
    if reason := _describe_shared_databases(project, context, written_databases):
        settings_file = project.overlay_name or "orchestrator.toml"
        adoption_hint = "run `orchestrator adopt-store`"
        if store_url != project.store or project.inherited_store:
            adoption_hint = f'set store = "{store_url}" in {settings_file}, and {adoption_hint}'
        environment, other_environment = (
            describe_environments([name or NO_ENVIRONMENT])
            for name in (project.environment, context.environment)
        )
        raise InvalidInputError(
            f"A separate store for {environment} could load again the rows that "
            f"{other_environment} has loaded: {reason}. Give it its own databases in "
            f"{settings_file}. If it replaces the other environment, {adoption_hint}. "
            "To start with no state, set `store` to a new file."
        )


def _describe_shared_databases(
    project: Project, other_context: BatchContext, written_databases: set[str]
) -> str | None:
    """Return why `project` may load the same databases as `other_context`, or None."""
    digests = get_database_digests(project)
    other_digests = other_context.database_digests
    if other_digests is None:
        return "its last batch is of a version that did not record its connections"
    shared_connections = [
        name for name, digest in digests.items() if other_digests.get(name) == digest
    ]
    scopes = other_context.scopes.by_name
    if written_connections := [
        name
        for name in shared_connections
        if scopes[normalize_name(name)].database in written_databases
    ]:
        return f"both write to connection {format_names(written_connections)}"
    parameters = other_context.parameters.project
    if len(shared_connections) == len(digests.keys() & other_digests.keys()) and all(
        parameters.get(get_parameter_key(name), value) == value
        for name, value in project.parameters.items()
    ):
        return "they have the same connections and parameters"
    return None
