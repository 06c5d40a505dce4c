"""The part of a Celery worker that consumes messages and registers the worker in the store."""

import logging
import time
from collections.abc import Sequence, Set
from contextlib import suppress
from typing import Any

from celery import bootsteps
from celery.worker import consumer, state
from celery.worker.state import maybe_shutdown

from orchestrator.broker.broker import get_queue_suffix
from orchestrator.broker.celery_config import BROKER_ERRORS
from orchestrator.broker.redis_connection import RedisEndpoint, describe_broker_error
from orchestrator.config.project import Project
from orchestrator.model.errors import IncompatibleVersionError, OrchestratorError
from orchestrator.state.orphans import terminate_local_orphans
from orchestrator.store import properties, schema, services
from orchestrator.store.services import ServiceType
from orchestrator.store.store import Store
from orchestrator.system.identity import get_program_name

log = logging.getLogger(__name__)

_MAX_HEARTBEAT_INTERVAL_SECONDS = 1.0
_RECONNECT_INTERVAL_SECONDS = 1


class ResilientConsumer(consumer.Consumer):
    """A consumer that survives broker outages and malformed messages."""

    connection_errors: tuple[type[Exception], ...]

    def __init__(self, *arguments: Any, server: RedisEndpoint, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._server = server
        # The transport raises these for a malformed message, which would end the worker.
        self.connection_errors += (ValueError, LookupError, TypeError, AttributeError)

        # Otherwise a handler that dies during start-up ends the worker, and is not replaced.
        self.restart_count = 0
        self._has_entered_event_loop = False

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        self._has_entered_event_loop = True

    def on_close(self) -> None:
        """Discard the messages of a lost connection, unless the event loop has not started yet.

        Before the event loop starts there are no messages, and Celery's flush of the pool would
        crash on a dead handler.
        """
        if self._has_entered_event_loop:
            super().on_close()

    def on_send_event_buffered(self) -> Any:
        """Ignore the notification that an event was buffered.

        Flower's events are sent when the buffer is full, or with a heartbeat.
        """

    def ensure_connected(self, conn: Any) -> Any:
        """Reconnect at a fixed interval, since Celery's back-off grows to half a minute."""
        self.first_connection_attempt = False
        logged_causes = set()
        while True:
            try:
                self._server.probe_writes()
                return conn.ensure_connection(max_retries=0)
            except BROKER_ERRORS as error:
                if (cause := describe_broker_error(error)) not in logged_causes:
                    logged_causes.add(cause)
                    log.warning(
                        "The broker cannot be reached. Trying again until it is back: %s", cause
                    )
            maybe_shutdown()
            time.sleep(_RECONNECT_INTERVAL_SECONDS)

    def select_queues(self, names: Set[str]) -> None:
        """Consume from only the queues in `names`."""
        current_names = set(self.app.amqp.queues.consume_from)
        for name in names - current_names:
            self.add_task_queue(name)
        for name in current_names - names:
            self.cancel_task_queue(name)


def build_registration_step(
    project: Project, store: Store, queues: Sequence[str], *, is_pool_resizable: bool
) -> type[Any]:
    """Return the bootstep that sends the worker's heartbeats.

    With `is_pool_resizable`, the pool grows to the property MaxConcurrentHandlers.
    """
    name = get_program_name()

    class RegistrationStep(bootsteps.StartStopStep):
        """Registers this worker's slots for as long as it consumes messages."""

        requires = ("celery.worker.consumer.tasks:Tasks",)
        timer: Any = None
        has_failed = False

        def start(self, parent: Any) -> None:
            self.send_heartbeat(parent)
            slot_count, queue_names = parent.pool.num_processes, ", ".join(queues)
            log.info("Worker %s is ready, with %d handlers for: %s.", name, slot_count, queue_names)
            interval_seconds = min(_MAX_HEARTBEAT_INTERVAL_SECONDS, project.lease_seconds / 3)
            self.timer = parent.timer.call_repeatedly(
                interval_seconds, self.send_heartbeat, (parent,)
            )

        def stop(self, parent: Any) -> None:
            if self.timer is not None:
                self.timer.cancel()
                self.timer = None
                with suppress(OrchestratorError), store.connect() as connection:
                    services.delete_service(connection, name)

        shutdown = stop

        def send_heartbeat(self, consumer: Any) -> None:
            consumer._flush_events()
            slot_count = consumer.pool.num_processes
            try:
                with store.connect() as connection:
                    schema.check_compatibility(store, connection)
                    services.record_heartbeat(
                        connection, name, ServiceType.WORKER, slot_count, queues
                    )
                    # The suffix changes when the store's server restarts or fails over.
                    queue_suffix = get_queue_suffix(connection)
                self.has_failed = False
                consumer.select_queues({queue + queue_suffix for queue in queues})
                terminate_local_orphans(store)
                if is_pool_resizable:
                    with store.connect() as connection:
                        slot_count = properties.load_properties(connection).max_concurrent_handlers
            except IncompatibleVersionError as error:
                log.error("%s", error)
                # As after a SIGTERM, the worker finishes its work, and exits with this code.
                state.should_stop = error.exit_code  # type: ignore[assignment]
            except OrchestratorError as error:
                if not self.has_failed:
                    log.warning("The worker's heartbeat failed. %s", error)
                self.has_failed = True
            if (missing_slot_count := slot_count - consumer.pool.num_processes) > 0:
                consumer.pool.grow(missing_slot_count)
                consumer._update_prefetch_count(missing_slot_count)

    return RegistrationStep
