"""Raises an alert for a batch whose ready jobs wait on a queue that no worker serves."""

import logging
import math
from collections.abc import Iterable, Iterator
from itertools import filterfalse

from orchestrator.scheduling.capacity import Capacity
from orchestrator.scheduling.wait_reasons import describe_unserved_queue
from orchestrator.state.active_batch import ActiveBatch

log = logging.getLogger(__name__)

#: Long enough to restart a worker without an alert.
_GRACE_SECONDS = 10


class UnservedQueueMonitor:
    def __init__(self, lease_seconds: float) -> None:
        self._grace_seconds = min(_GRACE_SECONDS, lease_seconds)
        #: By batch id and queue, the monotonic time since which the queue has had no worker.
        self._unserved_since: dict[tuple[int, str], float] = {}

    def find_overdue_queues(
        self, batches: Iterable[ActiveBatch], capacity: Capacity, now: float, *, has_workers: bool
    ) -> Iterator[tuple[ActiveBatch, str]]:
        """Yield (batch, queue) for each queue that has had no worker for the grace period.

        Each pair is yielded only once while the queue remains unserved.
        """
        previous, self._unserved_since = self._unserved_since, {}
        for active in batches:
            for queue in sorted(filterfalse(capacity.serves_queue, active.state.queue.queues)):
                key = active.batch.id, queue
                self._unserved_since[key] = since = previous.get(key, now)
                if key not in previous and has_workers:
                    log.warning("Work is waiting for %s.", describe_unserved_queue(queue))
                if now - since >= self._grace_seconds:
                    self._unserved_since[key] = math.inf
                    yield active, queue
