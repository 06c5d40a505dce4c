"""Counts the free handler slots of each queue, where workers serve different sets of queues."""

from collections import Counter
from collections.abc import Mapping

Queues = frozenset[str]


class Capacity:
    """Unlimited capacity, as in the local pool, which runs the work of every queue."""

    def serves_queue(self, queue: str) -> bool:
        return True

    def has_free_slot(self, queue: str) -> bool:
        return True

    def acquire_slot(self, queue: str) -> bool:
        """Acquire a handler slot for `queue`. Return False if no slot is free."""
        return True


class CeleryCapacity(Capacity):
    """The free slots of Celery workers.

    To free a slot, a job may be reassigned to another worker that serves the job's queue.
    """

    def __init__(self, free_slots: Mapping[Queues, int]) -> None:
        self._free_counts = dict(free_slots)
        self._assigned_counts: dict[Queues, Counter[str]] = {
            worker_queues: Counter() for worker_queues in free_slots
        }

    def serves_queue(self, queue: str) -> bool:
        return any(queue in worker_queues for worker_queues in self._free_counts)

    def has_free_slot(self, queue: str) -> bool:
        return self._find_free_slot(queue, set()) is not None

    def acquire_slot(self, queue: str) -> bool:
        if (worker_queues := self._find_free_slot(queue, set())) is not None:
            self._assign_slots(queue, worker_queues, 1)
        return worker_queues is not None

    def _find_free_slot(self, queue: str, visited: set[Queues]) -> Queues | None:
        """Return the queues of a worker with a slot for `queue`, or None.

        It reassigns other jobs along an augmenting path, as in bipartite matching.
        """
        for worker_queues, free_count in self._free_counts.items():
            if queue in worker_queues and free_count > 0 and worker_queues not in visited:
                return worker_queues
        for worker_queues, assigned in self._assigned_counts.items():
            if queue in worker_queues and worker_queues not in visited:
                visited.add(worker_queues)
                for other_queue in +assigned:
                    if (alternative := self._find_free_slot(other_queue, visited)) is not None:
                        self._assign_slots(other_queue, worker_queues, -1)
                        self._assign_slots(other_queue, alternative, 1)
                        return worker_queues
        return None

    def _assign_slots(self, queue: str, worker_queues: Queues, slot_count: int) -> None:
        self._assigned_counts[worker_queues][queue] += slot_count
        self._free_counts[worker_queues] -= slot_count


UNLIMITED = Capacity()
