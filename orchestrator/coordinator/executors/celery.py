"""Dispatches to Celery workers through Redis. A message is a hint, and may be lost or repeated."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Sequence

from redis.client import PubSub
from sqlalchemy import Connection

from orchestrator.broker.broker import Broker, get_queue_suffix
from orchestrator.broker.redis_connection import (
    REDIS_ERRORS,
    SOCKET_TIMEOUT_SECONDS,
    describe_broker_error,
)
from orchestrator.config.project import Project
from orchestrator.coordinator.executors.base import Executor, Reservation
from orchestrator.state.worker_slots import WorkerSlots
from orchestrator.store import execution_claims, services
from orchestrator.store.services import ServiceRecord, ServiceType

log = logging.getLogger(__name__)

_RECONNECT_DELAY_SECONDS = 0.5


class CeleryExecutor(Executor):
    def __init__(self, project: Project, broker: Broker) -> None:
        self._lease_seconds = project.lease_seconds
        self._broker = broker
        #: None while the broker cannot be reached.
        self._subscription: PubSub | None = None
        self._is_closed = False
        self._workers: dict[str, ServiceRecord] | None = None
        #: By execution id. Cleared if messages may have been lost, so that all are republished.
        self._published_at: dict[int, float] = {}
        self._queue_suffix = ""
        #: When the subscription last received anything, and when an unanswered PING was sent.
        self._received_at = 0.0
        self._pinged_at: float | None = None
        if error := self._connect():
            self._handle_disconnect(error)

    @property
    def is_disconnected(self) -> bool:
        return self._subscription is None

    def wait_for_updates(self, timeout_seconds: float) -> bool:
        if (subscription := self._subscription) is None:
            time.sleep(timeout_seconds)
            return False
        try:
            if subscription.get_message(timeout=timeout_seconds) is None:
                self._check_subscription(subscription)
                return False
            self._received_at, self._pinged_at = time.monotonic(), None
            # One tick handles all pending wake-ups.
            while subscription.get_message():
                pass
        except REDIS_ERRORS as error:
            self._handle_disconnect(error)
        return True

    def load_worker_slots(self, connection: Connection) -> WorkerSlots:
        workers = services.load_live_services(connection, ServiceType.WORKER, self._lease_seconds)
        if workers != self._workers:
            if not workers:
                log.warning("No worker is running. Start one with `orchestrator worker`.")
            # A worker that has exited may have consumed a message.
            self._published_at.clear()
        self._workers = workers
        if (queue_suffix := get_queue_suffix(connection)) != self._queue_suffix:
            self._queue_suffix = queue_suffix
            self._published_at.clear()
        expiry_time = time.monotonic() - self._lease_seconds
        while (
            self._published_at
            and self._published_at[oldest := next(iter(self._published_at))] < expiry_time
        ):
            del self._published_at[oldest]
        return WorkerSlots(
            {} if self.is_disconnected else workers,
            execution_claims.load_worker_by_execution_id(connection),
        )

    def is_republish_due(self, execution_id: int, interval_seconds: float) -> bool:
        published_at = self._published_at.get(execution_id)
        return published_at is None or time.monotonic() - published_at >= interval_seconds

    def dispatch_reservations(self, reservations: Sequence[Reservation]) -> None:
        if self._subscription is None:
            return
        messages_by_queue = defaultdict(list)
        for reservation in reservations:
            execution_id, spec = reservation.execution_id, reservation.spec
            queue = spec.definition.queue + self._queue_suffix
            message = self._broker.build_task_message(
                queue, reservation.run, execution_id, reservation.process_id, spec.label
            )
            messages_by_queue[queue].append(message)
            self._published_at.pop(execution_id, None)
            self._published_at[execution_id] = time.monotonic()
        try:
            for queue, messages in messages_by_queue.items():
                self._broker.redis.lpush(self._broker.key_prefix + queue, *messages)
        except REDIS_ERRORS as error:
            self._handle_disconnect(error)

    def close(self) -> None:
        self._is_closed = True
        self._disconnect()

    def _check_subscription(self, subscription: PubSub) -> None:
        """Send a PING on an idle subscription, and raise TimeoutError if it gets no reply."""
        now = time.monotonic()
        if self._pinged_at is None:
            if now - self._received_at >= SOCKET_TIMEOUT_SECONDS:
                subscription.ping()
                self._pinged_at = now
        elif now - self._pinged_at >= SOCKET_TIMEOUT_SECONDS:
            raise TimeoutError(f"Redis did not answer a PING in {SOCKET_TIMEOUT_SECONDS} s.")

    def _connect(self) -> Exception | None:
        subscription = self._broker.redis.pubsub()
        try:
            self._broker.server.probe_writes()
            subscription.subscribe(self._broker.wake_channel)
        except REDIS_ERRORS as error:
            subscription.close()
            return error
        self._received_at, self._pinged_at = time.monotonic(), None
        self._subscription = subscription
        return None

    def _disconnect(self) -> None:
        subscription, self._subscription = self._subscription, None
        if subscription is not None:
            subscription.close()
            self._broker.redis.connection_pool.disconnect()

    def _handle_disconnect(self, error: Exception) -> None:
        log.warning(
            "The broker cannot be reached, so nothing new can start: %s",
            describe_broker_error(error),
        )
        self._disconnect()
        self._published_at.clear()
        # In a thread, since each attempt on a frozen Redis would delay results, stops and timeouts.
        threading.Thread(target=self._reconnect, daemon=True).start()

    def _reconnect(self) -> None:
        while not self._is_closed:
            time.sleep(_RECONNECT_DELAY_SECONDS)
            if self._connect() is None:
                log.warning("The broker is back.")
                return
