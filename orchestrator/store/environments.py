"""Binds a store, with its watermarks and batches, to one ORCHESTRATOR_ENV."""

from sqlalchemy import Connection, select, update

from orchestrator.model.batch import BatchContext
from orchestrator.model.records import decode_record
from orchestrator.store import batches
from orchestrator.store.tables import batch, lease

#: The stored value for an unset ORCHESTRATOR_ENV.
NO_ENVIRONMENT = ""


def find_owner_environments(connection: Connection) -> set[str]:
    """Return the environments whose state the store holds. The set is empty before the first batch.

    There can be several only in a store of format 0001 that has been upgraded.
    """
    owner = connection.scalar(select(lease.c.Environment))
    if owner is not None:
        return {owner}
    return {
        batches.load_context(connection, batch.id).environment or NO_ENVIRONMENT
        for batch in batches.list_current_batches(connection)
    }


def has_run_batch(connection: Connection, environment: str | None) -> bool:
    """Return whether the store belongs to `environment`, or has a batch from `environment`."""
    if (environment or NO_ENVIRONMENT) in find_owner_environments(connection):
        return True
    contexts = connection.scalars(select(batch.c.Context))
    return any(decode_record(text, BatchContext).environment == environment for text in contexts)


def set_owner_environment(connection: Connection, environment: str | None) -> None:
    connection.execute(update(lease).values(Environment=environment or NO_ENVIRONMENT))
