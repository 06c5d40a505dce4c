"""Counted locks: the one mechanism behind pools, shared outputs, maxParallelism and exclusion."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from enum import IntEnum, auto
from typing import NamedTuple


class LockKind(IntEnum):
    """The kind of a lock. Locks are dictionary keys, and a plain Enum is slow to hash."""

    POOL = auto()
    SHARED_OUTPUT = auto()
    PARALLELISM = auto()
    #: Between the writers of a resource in one batch, and its users in all the others.
    EXCLUSION = auto()


class CountedLock(NamedTuple):
    kind: LockKind
    name: str
    #: The number of slots.
    capacity: int = 1
    #: None for a lock that all batches share.
    batch_id: int | None = None


class LockRequest(NamedTuple):
    lock: CountedLock
    #: Jobs with the same key share one slot. Without a key, a job takes a slot of its own.
    share_key: str | None = None


class JobReference(NamedTuple):
    """A process, or one of its targets, by its index in the state of its batch."""

    batch_id: int
    job_index: int


class LockTable:
    """The lock holders of all running batches.

    A job that is overtaken repeatedly becomes a priority waiter, which counts as a holder against
    every job except earlier priority waiters. The first one therefore waits only for running jobs,
    and none can starve.
    """

    def __init__(self) -> None:
        self._holders: defaultdict[CountedLock, dict[Hashable, set[JobReference]]] = defaultdict(
            dict
        )
        #: In order of registration.
        self.priority_waiters: dict[JobReference, set[LockRequest]] = {}
        #: The id of the batch that last acquired each lock.
        self.last_acquirer: dict[CountedLock, int] = {}
        #: Each listener takes a lock that has changed, and the id of the batch that acquired it, or
        #: None if it was not acquired.
        self.listeners: list[Callable[[CountedLock, int | None], None]] = []

    def is_blocked(
        self, job: JobReference, request: LockRequest, *, yields_to_priority_waiters: bool = True
    ) -> bool:
        holders = self._holders[request.lock]
        if not self.priority_waiters:
            is_new_holder = (request.share_key or job) not in holders
            return len(holders) + is_new_holder > request.lock.capacity
        new_holders: set[Hashable] = {request.share_key or job}
        for waiter, waiter_requests in (
            self.priority_waiters.items() if yields_to_priority_waiters else ()
        ):
            if waiter == job:
                break
            new_holders.update(
                other.share_key or waiter for other in waiter_requests if other.lock == request.lock
            )
        return (
            len(holders) + sum(share_key not in holders for share_key in new_holders)
            > request.lock.capacity
        )

    def get_conflicting_holders(self, request: LockRequest) -> list[JobReference]:
        """Return the holders of the lock that would not share a slot with `request`."""
        holders = self._holders[request.lock].items()
        return sorted(
            job for share_key, jobs in holders if share_key != request.share_key for job in jobs
        )

    def acquire_locks(self, job: JobReference, requests: Sequence[LockRequest]) -> None:
        self.priority_waiters.pop(job, None)
        for lock, share_key in requests:
            self._holders[lock].setdefault(share_key or job, set()).add(job)
            self.last_acquirer[lock] = job.batch_id
        self._notify_listeners(requests, job.batch_id)

    def release_locks(self, job: JobReference, requests: Sequence[LockRequest]) -> None:
        for lock, share_key in requests:
            jobs = self._holders[lock][share_key or job]
            jobs.remove(job)
            if not jobs:
                del self._holders[lock][share_key or job]
        self._notify_listeners(requests)

    def has_priority_waiter(self, batch_id: int, requests: set[LockRequest]) -> bool:
        return any(
            job.batch_id == batch_id and requests & waiter_requests
            for job, waiter_requests in self.priority_waiters.items()
        )

    def remove_priority_waiter(self, job: JobReference) -> None:
        self._notify_listeners(self.priority_waiters.pop(job))

    def _notify_listeners(
        self, requests: Iterable[LockRequest], acquirer_batch_id: int | None = None
    ) -> None:
        for request in requests:
            for listener in self.listeners:
                listener(request.lock, acquirer_batch_id)
