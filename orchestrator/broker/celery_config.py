"""The Celery settings that workers and Flower share."""

import os
import time

import kombu
from celery import Celery
from kombu.exceptions import KombuError

from orchestrator.broker.broker import Broker
from orchestrator.broker.redis_connection import REDIS_ERRORS, SOCKET_TIMEOUT_SECONDS
from orchestrator.model.process import DEFAULT_QUEUE

BROKER_ERRORS = (*REDIS_ERRORS, KombuError)


class _HealthCheckedConnection(kombu.Connection):
    """A Kombu connection that replaces a dead subscription even outside a worker, as in Flower."""

    _next_check_at = 0.0

    def heartbeat_check(self, rate: int = 2) -> None:
        if time.monotonic() >= self._next_check_at:
            self._next_check_at = time.monotonic() + SOCKET_TIMEOUT_SECONDS
            self.transport.cycle.maybe_check_subclient_health()  # type: ignore[attr-defined]


def create_celery_app(broker: Broker) -> Celery:
    # These variables override Celery's settings, and may be meant for another program.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    app = Celery("orchestrator", broker=broker.server.url, fixups=[])
    app.conf.update(
        accept_content=["json"],
        task_default_queue=DEFAULT_QUEUE,
        task_ignore_result=True,
        task_publish_retry=False,
        # The claim in the store assigns an execution to a handler, so redelivery is not needed.
        task_acks_late=False,
        # With early acks this cancels nothing. If it is unset, Celery warns at each
        # reconnection.
        worker_cancel_long_running_tasks_on_connection_loss=True,
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_disable_rate_limits=True,
        worker_send_task_events=True,
        broker_use_ssl=broker.server.tls or False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        # A primary that is demoted to a replica answers with a channel error.
        broker_channel_error_retry=True,
        broker_transport_options={
            "global_keyprefix": broker.key_prefix,
            "socket_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_connect_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_keepalive": True,
            # The socket's timeout does not cover BRPOP and subscriptions, which are polled.
            "health_check_interval": SOCKET_TIMEOUT_SECONDS,
            # Emulation costs two round trips per message, and the coordinator
            # republishes lost messages.
            "ack_emulation": False,
            # Each level is one more list to poll, and the coordinator does the ordering.
            "priority_steps": [0],
        },
    )
    app.amqp.Connection = _HealthCheckedConnection
    return app
