"""Creates the SQLite store of an environment whose settings name no store of its own."""

from contextlib import suppress
from dataclasses import replace

from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.properties import VERSION_PROPERTY
from orchestrator.operations.admin.properties import set_property
from orchestrator.operations.definitions.configure import configure_processes
from orchestrator.operations.environment_isolation import (
    check_data_is_separate,
    check_stores_are_separate,
)
from orchestrator.store import environments, processes, properties
from orchestrator.store.schema import open_store, open_store_read_only


def select_store(project: Project) -> Project:
    """Return `project` with the store that its environment should use.

    The inherited store is kept if this environment has already run a batch in it. Otherwise the
    result uses a new store, which starts with the inherited store's properties and process files,
    and no run state.
    """
    property_values, paths = {}, []
    if inherited_store := open_store_read_only(project):
        with inherited_store, inherited_store.connect() as connection:
            if environments.has_run_batch(connection, project.environment):
                return project
            check_data_is_separate(connection, project, project.store)
            property_values = properties.load_raw_values(connection)
            paths = [project.root / name for name in processes.load_fingerprints(connection)]
    check_stores_are_separate(project, project.list_environment_stores())
    separate_project = replace(project, store=project.new_store or project.store, new_store=None)
    if paths:
        with open_store(separate_project) as store:
            for name in property_values.keys() - {VERSION_PROPERTY.name}:
                with suppress(InvalidInputError):
                    set_property(separate_project, store, name, property_values[name])
            # The user's next `configure` reports any error in the files.
            with suppress(InvalidInputError):
                configure_processes(separate_project, store, paths)
    return separate_project
