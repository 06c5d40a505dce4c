"""Computes the free handler slots of the live workers."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from orchestrator.scheduling.capacity import UNLIMITED, Capacity, CeleryCapacity, Queues
from orchestrator.state.active_batch import ActiveBatch
from orchestrator.store.services import ServiceRecord


class WorkerSlots(NamedTuple):
    #: By name. None for the local pool, which starts a handler whenever it needs one.
    workers: Mapping[str, ServiceRecord] | None
    #: The worker of each execution that is known to have been claimed; None once it is lost.
    worker_by_execution_id: dict[int, str | None]

    def compute_capacity(self, batches: Iterable[ActiveBatch]) -> tuple[Capacity, set[int]]:
        """Return the free slots, and the ids of the reservations for which no slot is left."""
        if self.workers is None:
            return UNLIMITED, set()
        free_counts: Counter[Queues] = Counter()
        for service in self.workers.values():
            free_counts[service.queues] += service.slots
        unclaimed = []
        for active in batches:
            for execution_id, job_index in active.job_by_execution_id.items():
                if execution_id not in self.worker_by_execution_id:
                    unclaimed.append((execution_id, active.jobs[job_index].definition.queue))
                elif worker := self.workers.get(self.worker_by_execution_id[execution_id] or ""):
                    free_counts[worker.queues] -= 1
        capacity = CeleryCapacity(free_counts)
        return capacity, {
            execution_id for execution_id, queue in unclaimed if not capacity.acquire_slot(queue)
        }
