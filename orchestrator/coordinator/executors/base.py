"""The interface through which reservations reach handlers, in a fleet or in the local pool."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.model.batch import BatchContext, BatchRun
from orchestrator.model.execution import ExecutionSpec
from orchestrator.state.worker_slots import WorkerSlots


class Reservation(NamedTuple):
    """A reserved execution, with everything that is needed to dispatch it."""

    execution_id: int
    process_id: int
    handler_id: int | None
    run: BatchRun
    reserved_at: datetime
    context: BatchContext
    spec: ExecutionSpec


class Executor(ABC):
    """Dispatches reservations. A method that takes a connection runs inside a transaction."""

    #: Whether handlers that depend on this program are still working.
    is_busy = False
    #: If False, an execution is Running as soon as it is reserved.
    handlers_claim = True

    @property
    def is_disconnected(self) -> bool:
        """Whether the executor has lost its connection to all handlers."""
        return False

    @abstractmethod
    def wait_for_updates(self, timeout_seconds: float) -> bool:
        """Return True as soon as a handler has an update, or False after `timeout_seconds`."""

    @abstractmethod
    def load_worker_slots(self, connection: Connection) -> WorkerSlots: ...

    @abstractmethod
    def dispatch_reservations(self, reservations: Sequence[Reservation]) -> None:
        """Send `reservations` to handlers, after their transaction has committed."""

    @abstractmethod
    def close(self) -> None: ...

    def write_updates(self, connection: Connection) -> None:
        """Write the updates of handlers that have no connection to the store."""
        return

    def is_ready_for(self, kinds: Set[str]) -> bool:
        """Return whether handlers are ready to run the process kinds `kinds`.

        After a False result, `wait_for_updates` returns as soon as the handlers are ready.
        """
        return True

    def choose_handler(self, connection: Connection, run: BatchRun) -> int | None:
        """Return the handler id for the next reservation, or None if a handler will claim it."""
        return None

    def is_republish_due(self, execution_id: int, interval_seconds: float) -> bool:
        """Return whether to republish the unclaimed reservation `execution_id`.

        Its message may have been lost if it was not published in the last `interval_seconds`.
        """
        return False

    def handle_rollback(self) -> None:
        """Undo the in-memory changes of a transaction that has failed."""
        return
