"""Orders the ready jobs of one batch, and defers those that wait for a lock or a backoff."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from orchestrator.scheduling.capacity import Capacity
from orchestrator.scheduling.locks import CountedLock, JobReference, LockRequest, LockTable


class QueueEntry(NamedTuple):
    """The queue and locks that a job needs in order to start. Entries sort in start order."""

    rank: int
    job_index: int
    queue: str
    lock_requests: Sequence[LockRequest]
    #: False for the targets of a process that already holds locks, since yielding could deadlock.
    yields_to_priority_waiters: bool


class ReadyQueue:
    """A priority queue in which a job that is blocked on a lock delays no other job.

    A blocked job is examined again only when that lock changes. It becomes a priority waiter only
    after it has been overtaken on every lock that blocks it, so a lock that is merely held for a
    long time never keeps the job's other locks idle.
    """

    def __init__(
        self, batch_id: int, locks: LockTable, get_entry: Callable[[int], QueueEntry]
    ) -> None:
        self._batch_id = batch_id
        self._locks = locks
        self._get_entry = get_entry
        self._candidates: defaultdict[str, list[QueueEntry]] = defaultdict(list)
        self._delayed: list[tuple[float, QueueEntry]] = []
        #: Grouped so that if the first entry of a heap is blocked, then all of them are.
        self._waiting: dict[CountedLock, dict[tuple[LockRequest, str, bool], list[QueueEntry]]] = {}
        self._woken_by: dict[int, LockRequest] = {}
        self._overtaken_requests: dict[int, set[LockRequest]] = {}
        self._held_requests: dict[int, Sequence[LockRequest]] = {}
        self._yielded_jobs: set[int] = set()
        locks.listeners.append(self._wake_waiters)

    @property
    def queues(self) -> set[str]:
        """The names of the queues that have a candidate job."""
        return {queue for queue, entries in self._candidates.items() if entries}

    @property
    def next_due_at(self) -> float | None:
        return self._delayed[0][0] if self._delayed else None

    def add_job(self, job_index: int, not_before: float | None = None) -> None:
        entry = self._get_entry(job_index)
        if not_before is None:
            heappush(self._candidates[entry.queue], entry)
        else:
            heappush(self._delayed, (not_before, entry))

    def clear(self) -> None:
        self._candidates.clear()
        self._delayed.clear()
        self._waiting.clear()
        self._woken_by.clear()
        self._overtaken_requests.clear()
        for job in [job for job in self._locks.priority_waiters if job.batch_id == self._batch_id]:
            self._locks.remove_priority_waiter(job)

    def advance_time(self, now: float) -> None:
        while self._delayed and self._delayed[0][0] <= now:
            _, entry = heappop(self._delayed)
            heappush(self._candidates[entry.queue], entry)

    def pop_job(self, capacity: Capacity) -> int | None:
        """Dequeue the first job that can start, acquire its locks, and return its index.

        Jobs are examined in start order. Return None if no job can start within `capacity`.
        """
        while heads := [
            entries[0]
            for queue, entries in self._candidates.items()
            if entries and capacity.has_free_slot(queue)
        ]:
            entry = heappop(self._candidates[min(heads).queue])
            if not entry.lock_requests or self._try_acquire_locks(entry):
                return entry.job_index
        return None

    def admit_priority_waiter(self, job_index: int, capacity: Capacity) -> bool:
        """Acquire the locks of priority waiter `job_index` if it can start.

        Return whether the locks were acquired.
        """
        entry, job = self._get_entry(job_index), JobReference(self._batch_id, job_index)
        has_free_slot = capacity.has_free_slot(entry.queue)
        # The job yields only once to a busy queue, whose other jobs could otherwise starve it.
        if not capacity.serves_queue(entry.queue) or not (
            has_free_slot or job_index in self._yielded_jobs
        ):
            self._yielded_jobs.add(job_index)
            self._locks.remove_priority_waiter(job)
            self.add_job(job_index)
        elif blocked_requests := self._list_blocked_requests(entry):
            if self._locks.priority_waiters[job].isdisjoint(blocked_requests):
                self._locks.priority_waiters[job].update(blocked_requests)
        elif has_free_slot:
            self.acquire_locks(job_index)
            return True
        return False

    def acquire_locks(self, job_index: int) -> None:
        self._acquire_entry_locks(self._get_entry(job_index))

    def release_locks(self, job_index: int) -> None:
        if requests := self._held_requests.pop(job_index, None):
            self._locks.release_locks(JobReference(self._batch_id, job_index), requests)

    def _acquire_entry_locks(self, entry: QueueEntry) -> None:
        job_index, requests = entry.job_index, entry.lock_requests
        self._overtaken_requests.pop(job_index, None)
        self._held_requests[job_index] = requests
        self._locks.acquire_locks(JobReference(self._batch_id, job_index), requests)

    def _try_acquire_locks(self, entry: QueueEntry) -> bool:
        woken_by = self._woken_by.pop(entry.job_index, None)
        blocked_requests = self._list_blocked_requests(entry)
        if not blocked_requests:
            self._acquire_entry_locks(entry)
            return True
        overtaken = self._overtaken_requests.setdefault(entry.job_index, set())
        # A job does not count as overtaken if a job of the same batch acquired the lock, since that
        # follows the batch's start order.
        if woken_by and (
            woken_by not in blocked_requests
            or self._locks.last_acquirer.get(woken_by.lock) != self._batch_id
        ):
            overtaken.add(woken_by)
        untried = [request for request in blocked_requests if request not in overtaken]
        if untried or self._locks.has_priority_waiter(self._batch_id, overtaken):
            request = (untried or blocked_requests)[0]
            waiters_by_key = self._waiting.setdefault(request.lock, {})
            heappush(
                waiters_by_key.setdefault(
                    (request, entry.queue, entry.yields_to_priority_waiters), []
                ),
                entry,
            )
        else:
            self._locks.priority_waiters[JobReference(self._batch_id, entry.job_index)] = set(
                overtaken
            )
        if woken_by:
            self._wake_waiters(woken_by.lock, None)
        return False

    def _list_blocked_requests(self, entry: QueueEntry) -> list[LockRequest]:
        return [request for request in entry.lock_requests if self._is_blocked(entry, request)]

    def _is_blocked(self, entry: QueueEntry, request: LockRequest) -> bool:
        job = JobReference(self._batch_id, entry.job_index)
        return self._locks.is_blocked(
            job, request, yields_to_priority_waiters=entry.yields_to_priority_waiters
        )

    def _wake_waiters(self, lock: CountedLock, acquirer_batch_id: int | None) -> None:
        """Requeue the first waiter of each heap that waits for `lock`.

        A waiter is requeued only if it is no longer blocked, or if another batch has just acquired
        `lock`.
        """
        for (request, queue, _), waiters in self._waiting.get(lock, {}).items():
            if waiters and (
                acquirer_batch_id not in (None, self._batch_id)
                or not self._is_blocked(waiters[0], request)
            ):
                entry = heappop(waiters)
                self._woken_by[entry.job_index] = request
                heappush(self._candidates[queue], entry)
