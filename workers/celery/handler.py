"""A handler in a Celery pool process, which claims and records executions in the store itself."""

import logging
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from redis import RedisError

from orchestrator.broker.broker import Broker
from orchestrator.config.project import Project
from orchestrator.model.batch import BatchContext, BatchRun
from orchestrator.model.errors import (
    IncompatibleVersionError,
    OrchestratorError,
    PreconditionError,
    StoreUnavailableError,
)
from orchestrator.model.execution import (
    ClaimedExecution,
    ExecutionUpdate,
    OrphanedExecution,
    UpdateResult,
)
from orchestrator.store import batches, execution_claims, lost_executions, schema
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.retry import retry_while_unavailable
from orchestrator.store.store import Store
from orchestrator.system.identity import get_parent_program_name, get_program_name
from workers.handler import Handler

log = logging.getLogger(__name__)

_MAX_CACHED_RUN_COUNT = 100


class CeleryHandler:
    """Handles Celery task messages.

    Create the instance in the pool process, because threads do not survive a fork.
    """

    def __init__(self, project: Project, store: Store, broker: Broker) -> None:
        self._store = store
        self._lease_seconds = project.lease_seconds
        #: The monotonic time since which the store has rejected every heartbeat.
        self._rejected_since: float | None = None
        self._broker = broker
        self._worker_name = get_parent_program_name()
        self._redis: Any = broker.redis.connection_pool.make_connection()
        self._has_unread_reply = False
        self._handler = Handler(project, self._record_heartbeat)
        #: For each run, this handler's id in the Handler table, and the batch's context.
        self._runs: dict[BatchRun, tuple[int, BatchContext]] = {}

    def prepare_resources(self, kinds: Iterable[str]) -> None:
        """Connect to the store and prepare the runners of `kinds`, without blocking."""
        self._handler.prepare_runners(kinds)
        threading.Thread(target=self._prepare_connection, daemon=True).start()

    def handle_message(
        self, run: BatchRun, execution_id: int, process_id: int
    ) -> ExecutionUpdate | None:
        """Claim and run `execution_id`, and return its final update.

        Return None if the execution was not claimed.
        """
        try:
            claim = retry_while_unavailable(
                lambda: self._claim_execution(run, execution_id, process_id),
                rejection_timeout_seconds=0,
                on_error=_log_retry,
            )
        except IncompatibleVersionError:
            # The worker logs this and shuts down at its next heartbeat.
            return None
        except PreconditionError as error:
            log.error("Execution %d cannot be claimed. %s", execution_id, error)
            return None
        if claim is None:
            self._terminate_orphan(run, execution_id)
            return None
        self._rejected_since = None
        update = self._handler.run_claim(claim)
        try:
            # A dropped result would leave an unknown outcome, so retry until the outage ends.
            result = retry_while_unavailable(
                lambda: self._record_update(update),
                rejection_timeout_seconds=self._lease_seconds,
                on_error=_log_retry,
            )
        except PreconditionError as error:
            log.error(
                "Execution %d ended %s, which cannot be recorded. %s",
                execution_id,
                update.status,
                error,
            )
            return update
        if result is UpdateResult.OWNERSHIP_LOST:
            log.warning("Execution %d was marked Lost, so its result is discarded.", execution_id)
        self._wake_coordinator()
        return update

    def close(self) -> None:
        self._handler.close()
        self._store.disconnect()

    def _prepare_connection(self) -> None:
        """Run the statements of a first claim, so that both ends have them in their caches."""
        with suppress(OrchestratorError), self._store.connect() as connection:
            schema.check_compatibility(self._store, connection)
            # No row has the id 0.
            batches.find_batch(connection, 0)
            execution_claims.claim_execution(connection, 0, 0, 0, 0)

    def _claim_execution(
        self, run: BatchRun, execution_id: int, process_id: int
    ) -> ClaimedExecution | None:
        with self._store.connect() as connection:
            if run not in self._runs:
                schema.check_compatibility(self._store, connection)
                batch = batches.find_batch(connection, run.batch_id)
                if batch is None or batch.end or run.run_number > batch.run_number:
                    return None
                if len(self._runs) >= _MAX_CACHED_RUN_COUNT:
                    del self._runs[next(iter(self._runs))]
                context = batches.load_context(connection, run.batch_id)
                handler_id = execution_claims.add_handler(
                    connection, batch.id, get_program_name(), self._worker_name
                )
                self._runs[run] = handler_id, context
            handler_id, context = self._runs[run]
            start_and_spec = execution_claims.claim_execution(
                connection, run.batch_id, execution_id, process_id, handler_id
            )
        if start_and_spec is None:
            return None
        start, spec = start_and_spec
        return ClaimedExecution(execution_id, handler_id, run, start, context, spec)

    def _wake_coordinator(self) -> None:
        """Publish a wake-up message for the coordinator, without waiting for the Redis reply.

        The coordinator also polls, so a lost message only causes a delay.
        """
        try:
            if self._has_unread_reply:
                self._redis.read_response()
            self._redis.send_command("PUBLISH", self._broker.wake_channel, "")
            self._has_unread_reply = True
        except RedisError:
            self._redis.disconnect()
            self._has_unread_reply = False

    def _terminate_orphan(self, run: BatchRun, execution_id: int) -> None:
        """Terminate the work that the lost execution `execution_id` left running on its server.

        The leader requests this by publishing `execution_id` again.
        """
        with suppress(PreconditionError):
            with self._store.connect() as connection:
                lost_execution = lost_executions.find_unconfirmed_execution(
                    connection, run.batch_id, execution_id
                )
                if lost_execution is None:
                    return
                spec, token, is_stop_requested = lost_execution
                context = batches.load_context(connection, run.batch_id)
            lock_id = spec.get_lock_id(context.installation_id)
            self._handler.terminate_orphan(
                OrphanedExecution(spec, execution_id, lock_id, token, is_stop_requested)
            )

    def _record_heartbeat(self, update: ExecutionUpdate) -> UpdateResult:
        """Record the heartbeat `update`, and return the store's result.

        Return OWNERSHIP_LOST once the store has rejected heartbeats for a full lease duration.
        """
        try:
            result = self._record_update(update)
        except StoreUnavailableError:
            raise
        except PreconditionError as error:
            if self._rejected_since is None:
                self._rejected_since = time.monotonic()
                log.error("Execution %d cannot send heartbeats. %s", update.execution_id, error)
            if time.monotonic() - self._rejected_since < self._lease_seconds:
                raise
            return UpdateResult.OWNERSHIP_LOST
        self._rejected_since = None
        return result

    @retry_on_deadlock
    def _record_update(self, update: ExecutionUpdate) -> UpdateResult:
        store, needs_transaction = self._store, execution_claims.is_transaction_required(update)
        with store.transaction() if needs_transaction else store.connect() as connection:
            return execution_claims.record_update(connection, update)


def _log_retry(error: PreconditionError) -> None:
    log.warning("%s Trying again.", error)
