"""Selects the next job among all running batches, which share locks and workers."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import count

from orchestrator.scheduling.batch_state import BatchState
from orchestrator.scheduling.capacity import UNLIMITED, Capacity
from orchestrator.scheduling.lock_requests import build_exclusion_requests
from orchestrator.scheduling.locks import JobReference, LockRequest, LockTable


class Dispatcher:
    """Reserves jobs across batches. Create a new one whenever a batch is added or rebuilt."""

    def __init__(self, states: Mapping[int, BatchState], pools: Mapping[str, int]) -> None:
        self.states = dict(states)
        self.locks = LockTable()
        self._sequence = count(1)
        self._last_served = dict.fromkeys(states, 0)
        requests: defaultdict[int, dict[int, list[LockRequest]]] = defaultdict(dict)
        for job, job_requests in build_exclusion_requests(
            {batch_id: state.graph for batch_id, state in states.items()}
        ).items():
            requests[job.batch_id][job.job_index] = job_requests
        for batch_id, state in states.items():
            state.attach_locks(batch_id, self.locks, pools, requests[batch_id])

    @property
    def in_flight_count(self) -> int:
        return sum(len(state.in_flight) for state in self.states.values())

    def reserve_job(self, now: float, capacity: Capacity = UNLIMITED) -> JobReference | None:
        """Reserve a priority waiter, or else a job of the batch with the fewest jobs in flight."""
        for job in list(self.locks.priority_waiters):
            if self.states[job.batch_id].reserve_priority_waiter(job.job_index, capacity):
                return job
        for batch_id in sorted(self.states, key=self._get_precedence):
            if (job_index := self.states[batch_id].reserve_job(now, capacity)) is not None:
                self._last_served[batch_id] = next(self._sequence)
                return JobReference(batch_id, job_index)
        return None

    def _get_precedence(self, batch_id: int) -> tuple[int, int]:
        return len(self.states[batch_id].in_flight), self._last_served[batch_id]
