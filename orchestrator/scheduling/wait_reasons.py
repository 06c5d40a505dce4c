"""Explains why processes are not running."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from orchestrator.graph.barriers import PredecessorMaxTracker
from orchestrator.graph.dag import Graph
from orchestrator.model.formatting import format_names
from orchestrator.model.status import ProcessStatus
from orchestrator.scheduling.capacity import Capacity
from orchestrator.scheduling.dispatcher import Dispatcher
from orchestrator.scheduling.lock_requests import WRITERS
from orchestrator.scheduling.locks import JobReference, LockKind, LockRequest

NOT_READY, READY, RESERVED, RUNNING, DONE, ERRORED, BLOCKED, STOPPED = ProcessStatus
# Each failure costs one traversal of the graph, and a summary shows only the first few.
_MAX_TRACED_FAILURE_COUNT = 50
_MAX_NAMED_HOLDER_COUNT = 3


class WaitContext(NamedTuple):
    dispatcher: Dispatcher
    batch_id: int
    capacity: Capacity
    max_concurrent_handlers: int
    #: What prevents every Ready job from starting, if anything does.
    batch_blocker: str | None
    #: By job index, the causes that concern only that job, such as a backoff.
    job_causes: Mapping[int, str]
    get_job_name: Callable[[JobReference], str]


class WaitReason(NamedTuple):
    #: The unfinished process that this one waits for directly, if any.
    upstream: int | None
    #: The first process of that chain, which waits for no other.
    root: int
    #: What `root` waits for. None if it is running or has failed.
    cause: str | None
    #: Of several chains, the one with the highest urgency is shown.
    urgency: int


def describe_unserved_queue(queue: str) -> str:
    return f"a worker for queue '{queue}': none is running"


def compute_wait_reasons(context: WaitContext) -> dict[int, WaitReason]:
    """Return the wait reason of each process that is not Done."""
    state = context.dispatcher.states[context.batch_id]
    graph, causes = state.graph, _WaitCauseFinder(context)
    reasons: dict[int, WaitReason] = {}
    most_urgent = PredecessorMaxTracker[int](graph, key=lambda other: reasons[other].urgency)
    for process in graph.topological_order:
        status = state.statuses[process]
        upstream = most_urgent.get_maximum(process)
        if status is DONE:
            if upstream is not None and graph.is_order_transitive(process):
                most_urgent.add_value(process, upstream)
            continue
        if status in (NOT_READY, BLOCKED) and upstream is not None:
            reason = reasons[upstream]._replace(upstream=upstream)
        else:
            cause = causes.find_process_cause(process)
            is_routine = cause in (None, causes.handler_limit_cause)
            urgency = 2 if status in (ERRORED, STOPPED) else int(not is_routine)
            reason = WaitReason(None, process, cause, urgency)
        reasons[process] = reason
        most_urgent.add_value(process, process)
    return reasons


def describe_wait_reason(
    reason: WaitReason, graph: Graph, statuses: Sequence[ProcessStatus]
) -> str | None:
    """Return a description of `reason` that completes the phrase "waits for", or None."""
    if reason.upstream is None:
        return reason.cause
    upstream, root = (graph.definitions[process].name for process in (reason.upstream, reason.root))
    if statuses[reason.root] in (ERRORED, STOPPED):
        return f"{root}, which is {statuses[reason.root]}"
    chain = upstream if reason.upstream == reason.root else f"{upstream}, behind {root}"
    return f"{chain}, which waits for {reason.cause}" if reason.cause else chain


def find_blocked_processes(graph: Graph, statuses: Sequence[ProcessStatus]) -> dict[int, list[int]]:
    """Return the Blocked descendants of each Errored process."""
    errored = [process for process in range(len(graph)) if statuses[process] is ERRORED]
    blocked_by_process: dict[int, list[int]] = {process: [] for process in errored}
    for process in errored[:_MAX_TRACED_FAILURE_COUNT]:
        downstream = graph.get_descendants([process])
        blocked_by_process[process] = sorted(p for p in downstream if statuses[p] is BLOCKED)
    return blocked_by_process


class _WaitCauseFinder:
    def __init__(self, context: WaitContext) -> None:
        self._context = context
        self._state = context.dispatcher.states[context.batch_id]
        self._cause_by_request: dict[LockRequest, str | None] = {}
        self.handler_limit_cause = "a free handler"
        self._is_at_handler_limit = (
            context.dispatcher.in_flight_count >= context.max_concurrent_handlers
        )
        if self._is_at_handler_limit:
            self.handler_limit_cause += (
                f": MaxConcurrentHandlers is {context.max_concurrent_handlers}"
            )

    def find_process_cause(self, process: int) -> str | None:
        """Return a description of what `process` waits for, or None if there is no cause.

        For example, the result is None while one of its targets is in flight.
        """
        state = self._state
        targets = state.targets.get(process)
        if targets is None or state.statuses[process] is not RUNNING:
            return self._find_job_cause(process)
        if state.in_flight.isdisjoint(targets):
            return next(filter(None, map(self._find_job_cause, targets)), None)
        return None

    def _find_job_cause(self, job: int) -> str | None:
        context, status = self._context, self._state.statuses[job]
        job_cause = context.job_causes.get(job)
        if status not in (READY, RESERVED, RUNNING):
            return None
        if status is not READY:
            return job_cause or ("a worker to claim it" if status is RESERVED else None)
        if context.batch_blocker or job_cause:
            return context.batch_blocker or job_cause
        entry = self._state.get_queue_entry(job)
        if not context.capacity.serves_queue(entry.queue):
            return describe_unserved_queue(entry.queue)
        for request in entry.lock_requests:
            if request not in self._cause_by_request:
                self._cause_by_request[request] = self._find_lock_cause(
                    JobReference(context.batch_id, job), request
                )
            if cause := self._cause_by_request[request]:
                return cause
        if not (self._is_at_handler_limit or context.capacity.has_free_slot(entry.queue)):
            return f"a free handler on a worker of queue '{entry.queue}'"
        return self.handler_limit_cause

    def _find_lock_cause(self, job: JobReference, request: LockRequest) -> str | None:
        locks, lock = self._context.dispatcher.locks, request.lock
        if not locks.is_blocked(job, request):
            return None
        holders = format_names(
            list(map(self._format_job_name, locks.get_conflicting_holders(request))),
            _MAX_NAMED_HOLDER_COUNT,
        )
        if lock.kind is LockKind.POOL:
            return f"pool '{lock.name}', held by {holders}"
        if lock.kind is LockKind.PARALLELISM:
            return f"its maxParallelism of {lock.capacity}"
        return (
            f"{lock.name}, "
            f"{'in use' if request.share_key == WRITERS else 'being written'} by {holders}"
        )

    def _format_job_name(self, job: JobReference) -> str:
        name = self._context.get_job_name(job)
        return name if job.batch_id == self._context.batch_id else f"{name} of batch {job.batch_id}"
