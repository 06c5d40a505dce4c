"""Computes the locks that each job must hold while it runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from orchestrator.graph.dag import Graph
from orchestrator.graph.qualified_names import NameParts, find_longer_matches
from orchestrator.graph.resources import get_process_resource_names
from orchestrator.scheduling.locks import CountedLock, JobReference, LockKind, LockRequest
from orchestrator.scheduling.ready_queue import QueueEntry


class QueueEntryFactory:
    """Builds the queue entries of one batch.

    A process holds its resource locks from the start of its first target to the end of
    its last target. Each target acquires its own pool slots.
    """

    def __init__(
        self,
        batch_id: int,
        graph: Graph,
        process_by_job: Sequence[int],
        ranks: Sequence[int],
        pools: Mapping[str, int],
        exclusions: Mapping[int, Sequence[LockRequest]],
    ) -> None:
        self._batch_id = batch_id
        self._graph = graph
        self._process_by_job = process_by_job
        self._ranks = ranks
        self._pools = pools
        self._exclusions = exclusions
        self._requests_by_pools: dict[Sequence[str], list[LockRequest]] = {}

    def build_entry(self, job_index: int) -> QueueEntry:
        """Return the queue entry of the process or target at `job_index`."""
        process = self._process_by_job[job_index]
        definition = self._graph.definitions[process]
        requests = [
            LockRequest(CountedLock(LockKind.SHARED_OUTPUT, name, batch_id=self._batch_id))
            for name in self._graph.shared_outputs.get(process, ())
        ]
        requests += self._exclusions.get(process, ())
        yields_to_priority_waiters = job_index == process or not requests
        if job_index != process:
            parallelism_lock = CountedLock(
                LockKind.PARALLELISM, definition.name, definition.max_parallelism, self._batch_id
            )
            requests = [LockRequest(parallelism_lock)] if parallelism_lock.capacity else []
        if definition.pools and (job_index != process or not definition.target_group):
            requests += self._get_pool_requests(definition.pools)
        return QueueEntry(
            self._ranks[process], job_index, definition.queue, requests, yields_to_priority_waiters
        )

    def _get_pool_requests(self, names: Sequence[str]) -> list[LockRequest]:
        if names not in self._requests_by_pools:
            self._requests_by_pools[names] = [
                LockRequest(CountedLock(LockKind.POOL, name, self._pools.get(name, 1)))
                for name in names
            ]
        return self._requests_by_pools[names]


WRITERS, OTHERS = "writers", "others"


def build_exclusion_requests(graphs: Mapping[int, Graph]) -> dict[JobReference, list[LockRequest]]:
    """Return, by job, the lock requests that serialize conflicting resource uses across batches.

    There is one lock per resource and writing batch. The lock is shared either by that batch's
    writers, or by the readers and writers in all other batches.
    """
    if len(graphs) < 2:
        return {}
    readers, writers, views_by_resource, names = _collect_resource_users(graphs)
    requests: defaultdict[JobReference, list[LockRequest]] = defaultdict(list)
    for key, all_writers in writers.items():
        users = all_writers.union(
            *(readers[name] for name in _include_views(key, views_by_resource))
        )
        for batch_id in sorted({job.batch_id for job in all_writers}):
            if others := [job for job in users if job.batch_id != batch_id]:
                lock = CountedLock(LockKind.EXCLUSION, names[key], batch_id=batch_id)
                for job in others:
                    requests[job].append(LockRequest(lock, OTHERS))
                for job in all_writers:
                    if job.batch_id == batch_id:
                        requests[job].append(LockRequest(lock, WRITERS))
    return requests


_JobsByResource = defaultdict[NameParts, set[JobReference]]
_ViewsByResource = defaultdict[NameParts, set[NameParts]]


def _collect_resource_users(
    graphs: Mapping[int, Graph],
) -> tuple[_JobsByResource, _JobsByResource, _ViewsByResource, dict[NameParts, str]]:
    """Return four mappings by resource: readers, writers, views and unique names.

    They cover all `graphs`. Only a resource that has a writer has a unique name.
    """
    resource_names = {
        JobReference(batch_id, process): names
        for batch_id, graph in graphs.items()
        for process, names in get_process_resource_names(graph.definitions, graph.scopes).items()
    }
    declared = {resource.parts for graph in graphs.values() for resource in graph.resources}
    # A short name that its own group could not qualify may refer to any matching qualified
    # name in another group.
    matches = find_longer_matches(declared.union(*resource_names.values()))
    readers: _JobsByResource = defaultdict(set)
    writers: _JobsByResource = defaultdict(set)
    views_by_resource: _ViewsByResource = defaultdict(set)
    for batch_id, graph in graphs.items():
        for resource in graph.resources:
            for key in matches.get(resource.parts, [resource.parts]):
                if resource.writers:
                    writers[key].update(
                        JobReference(batch_id, process) for process in resource.writers
                    )
                for process in resource.readers:
                    readers[key].add(JobReference(batch_id, process))
                    for name in resource_names.get(JobReference(batch_id, process), ()):
                        views_by_resource[key].update(matches.get(name, [name]))
    return readers, writers, views_by_resource, {key: ".".join(key) for key in writers}


def _include_views(key: NameParts, views_by_resource: _ViewsByResource) -> set[NameParts]:
    names, stack = {key}, [key]
    while stack:
        views = views_by_resource[stack.pop()] - names
        names |= views
        stack += views
    return names
