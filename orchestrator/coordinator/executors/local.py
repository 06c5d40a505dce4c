"""Dispatches to handlers that are child processes of the coordinator.

The coordinator claims their executions and writes their updates, in its one transaction per tick,
because commits and lock waits dominate the cost of a short process on SQLite.
"""

import time
from collections.abc import Sequence, Set
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.coordinator.executors.base import Executor, Reservation
from orchestrator.coordinator.executors.fork_messages import RunRequest
from orchestrator.coordinator.executors.fork_server import ForkServer, take_fork_server
from orchestrator.model.batch import BatchContext, BatchRun
from orchestrator.model.errors import PreconditionError
from orchestrator.model.execution import ExecutionUpdate, UpdateResult
from orchestrator.model.execution_errors import Failure
from orchestrator.model.status import ExecutionStatus
from orchestrator.state.worker_slots import WorkerSlots
from orchestrator.store import execution_claims, executions
from orchestrator.system.identity import get_program_name
from orchestrator.system.polling import DescriptorPoller


class _LocalHandler:
    def __init__(self, project: Project, fork_server: ForkServer) -> None:
        self.fork_server = fork_server
        self.pid, self.pipe = fork_server.fork_handler(project)
        self.execution: RunRequest | None = None
        self.assigned_at = 0.0
        #: The ids of its rows in the Handler table.
        self.id_by_run: dict[BatchRun, int] = {}
        self._sent_context: BatchContext | None = None

    def send_reservation(self, reservation: Reservation, handler_id: int) -> None:
        context = reservation.context
        self.execution = RunRequest(
            reservation.execution_id,
            handler_id,
            reservation.run,
            reservation.reserved_at,
            None if context is self._sent_context else context,
            reservation.spec,
        )
        self.assigned_at, self._sent_context = time.monotonic(), context
        self.send_message(self.execution)

    def send_message(self, message: RunRequest | UpdateResult) -> None:
        # If the handler has died, the next read detects that.
        with suppress(OSError):
            self.pipe.send(message)


class LocalExecutor(Executor):
    handlers_claim = False

    def __init__(self, settings: SettingsReloader) -> None:
        self._settings = settings
        #: The last fork server is in use. Any others have died, and their handlers may
        #: still be running.
        self._fork_servers: list[ForkServer] = []
        self._handlers: dict[int, _LocalHandler] = {}
        self._poller = DescriptorPoller()
        #: The most recently used handler is last and is chosen first, since its caches are warm.
        self._idle_handlers: list[_LocalHandler] = []
        self._chosen_handlers: dict[int, _LocalHandler] = {}
        self._updates: list[tuple[_LocalHandler, ExecutionUpdate]] = []
        self._results: list[tuple[_LocalHandler, UpdateResult]] = []
        self._undispatched_handler_ids: list[int] = []

    @property
    def is_busy(self) -> bool:  # type: ignore[override]
        return bool(self._updates) or len(self._idle_handlers) < len(self._handlers)

    def wait_for_updates(self, timeout_seconds: float) -> bool:
        if self._fork_servers and (fork_server := self._fork_servers[-1]).is_loading:
            fork_server.wait_until_loaded(0 if self.is_busy else timeout_seconds)
            if not fork_server.is_loading:
                return True
            timeout_seconds *= self.is_busy
        for descriptor in self._poller.wait_readable(0 if self._updates else timeout_seconds):
            handler = self._handlers[descriptor]
            try:
                update: ExecutionUpdate = handler.pipe.recv()
            except EOFError, OSError:
                self._reap_handler(descriptor)
                continue
            self._updates.append((handler, update))
            if update.end is not None:
                handler.execution = None
                self._idle_handlers.append(handler)
        return bool(self._updates)

    def load_worker_slots(self, connection: Connection) -> WorkerSlots:
        return WorkerSlots(None, {})

    def is_ready_for(self, kinds: Set[str]) -> bool:
        if not (self._fork_servers and self._fork_servers[-1].is_alive):
            self._replace_fork_server()
        fork_server = self._fork_servers[-1]
        if not (fork_server.is_loading or kinds <= fork_server.kinds):
            fork_server.load_kinds(self._settings.current, kinds)
        return not fork_server.is_loading

    def write_updates(self, connection: Connection) -> None:
        self._results = []
        for handler, update in self._updates:
            result = execution_claims.record_update(connection, update)
            if update.end is None:
                self._results.append((handler, result))
        # This follows the updates, since a finished execution is open until its final
        # update is written.
        executions.release_claims(connection, self._undispatched_handler_ids)

    def choose_handler(self, connection: Connection, run: BatchRun) -> int:
        if not self._idle_handlers:
            self._idle_handlers.append(self._start_handler())
        # The handler stays idle until `add_handler` succeeds, so that a store error cannot leak it.
        handler = self._idle_handlers[-1]
        if run not in handler.id_by_run:
            name = get_program_name(handler.pid)
            handler.id_by_run[run] = execution_claims.add_handler(connection, run.batch_id, name)
        self._chosen_handlers[handler.id_by_run[run]] = self._idle_handlers.pop()
        return handler.id_by_run[run]

    def dispatch_reservations(self, reservations: Sequence[Reservation]) -> None:
        for handler, result in self._results:
            handler.send_message(result)
        self._updates, self._results, self._undispatched_handler_ids = [], [], []
        for reservation in reservations:
            # One without a handler terminates a lost execution's orphans, as only a worker does.
            if (handler_id := reservation.handler_id) is not None:
                self._chosen_handlers.pop(handler_id).send_reservation(reservation, handler_id)

    def handle_rollback(self) -> None:
        # The transaction may have committed, if only the reply to COMMIT was lost.
        self._undispatched_handler_ids += self._chosen_handlers
        for handler in self._chosen_handlers.values():
            handler.id_by_run.clear()
            self._idle_handlers.append(handler)
        self._chosen_handlers.clear()

    def close(self) -> None:
        """Close the pipes, which makes each handler stop its work and exit."""
        for handler in self._handlers.values():
            handler.pipe.close()
        for fork_server in self._fork_servers:
            fork_server.close()

    def _start_handler(self) -> _LocalHandler:
        project = self._settings.current
        try:
            handler = _LocalHandler(project, self._fork_servers[-1])
        except OSError:
            self._replace_fork_server()
            try:
                handler = _LocalHandler(project, self._fork_servers[-1])
            except OSError as error:
                raise PreconditionError(f"No handler can be started. {error}") from None
        self._handlers[handler.pipe.fileno()] = handler
        self._poller.register(handler.pipe.fileno())
        return handler

    def _replace_fork_server(self) -> None:
        kinds = self._fork_servers[-1].kinds if self._fork_servers else frozenset()
        self._fork_servers.append(take_fork_server(self._settings.current, kinds))

    def _reap_handler(self, descriptor: int) -> None:
        handler = self._handlers.pop(descriptor)
        self._poller.unregister(descriptor)
        handler.pipe.close()
        cause = "Its handler died."
        with suppress(OSError):
            cause = f"Its handler died (exit code {handler.fork_server.kill_handler(handler.pid)})."
        if (execution := handler.execution) is None:
            self._idle_handlers.remove(handler)
            return
        update = ExecutionUpdate(
            execution.execution_id,
            execution.handler_id,
            execution.run.batch_id,
            ExecutionStatus.LOST,
            execution.start + timedelta(seconds=time.monotonic() - handler.assigned_at),
            failures=[Failure(cause)],
        )
        self._updates.append((handler, update))
