"""Transfers a store to another ORCHESTRATOR_ENV."""

from orchestrator.config.project import Project
from orchestrator.model.errors import PreconditionError
from orchestrator.store import batches, environments
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.schema import open_store


@retry_on_deadlock
def adopt_store(project: Project) -> str:
    """Transfer the configured store to the environment of `project`. Return the store's name."""
    with open_store(project, create=False) as store, store.write_transaction() as (connection, _):
        if running_batches := batches.list_running_batches(connection):
            raise PreconditionError(
                f"Batch {running_batches[0].id} is running. Wait for it to end."
            )
        environments.set_owner_environment(connection, project.environment)
    return store.name
