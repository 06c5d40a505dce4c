"""Checks that a store accepts writes, without changing it."""

import uuid

from sqlalchemy import insert, select, update

from orchestrator import __version__
from orchestrator.model.errors import PreconditionError
from orchestrator.store import lease
from orchestrator.store.columns import Now
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.store import Store
from orchestrator.store.tables import execution, service


def check_writable(store: Store) -> None:
    """Raise PreconditionError unless the store accepts writes.

    A service calls this at start-up, since it would otherwise retry its first write forever.
    """
    if not is_writable(store):
        raise PreconditionError(f"Cannot use the store ({store.name}). Run `orchestrator doctor`.")


@retry_on_deadlock
def is_writable(store: Store) -> bool:
    """Return whether a transaction with an INSERT, a RETURNING clause and a bound NULL works.

    The transaction is rolled back. The result is False if the transaction ended early without an
    error. The UPDATE statements match no row, so they are harmless outside a transaction. No
    statement consumes an identity value.
    """
    name = f"doctor {uuid.uuid4().hex}"
    with store.transaction(commit=False) as connection:
        lease.renew_lease(connection, name)
        connection.execute(
            insert(service).values(
                ServiceName=name,
                ServiceType="Doctor",
                Slots=0,
                Queues="",
                SoftwareVersion=__version__,
                HeartbeatDateTime=Now(),
            )
        )
        connection.execute(
            update(execution).where(execution.c.ExecutionId == 0), {"ExecutionSpec": None}
        )
        query = select(service.c.ServiceName).where(service.c.ServiceName == name)
        return connection.scalar(query) is not None
