"""The state machine of one batch."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from orchestrator.graph.dag import Graph
from orchestrator.model.process import RunCondition
from orchestrator.model.status import IN_FLIGHT_STATUSES, PROCESS_TRANSITIONS, ProcessStatus
from orchestrator.scheduling.capacity import UNLIMITED, Capacity
from orchestrator.scheduling.completion import CompletionTracker
from orchestrator.scheduling.durations import compute_start_ranks
from orchestrator.scheduling.lock_requests import QueueEntryFactory
from orchestrator.scheduling.locks import LockRequest, LockTable
from orchestrator.scheduling.ready_queue import QueueEntry, ReadyQueue

NOT_READY, READY, RESERVED, RUNNING, DONE, ERRORED, BLOCKED, STOPPED = ProcessStatus


class IllegalTransitionError(Exception):
    """A status transition that `PROCESS_TRANSITIONS` forbids.

    This always indicates a bug in the caller: no external event can cause it.
    """


class BatchState:
    """Holds the status of each job, and decides which starts next.

    An event costs in proportion to what it changes. Ready, Blocked and Not ready are derived from
    the other statuses, so a state can be rebuilt from its statuses at any time.

    A job is identified by its index: the graph's processes come first, and then the targets that
    have been listed. `target_processes` gives the process of each target. A process is Running,
    without a handler, for as long as any of its targets is unfinished.
    """

    def __init__(
        self,
        graph: Graph,
        expected_seconds: Sequence[float],
        statuses: Sequence[ProcessStatus],
        skipped_jobs: Collection[int] = (),
        not_before: Mapping[int, float] | None = None,
        target_processes: Sequence[int] = (),
    ) -> None:
        self.graph = graph
        self.statuses = list(statuses)
        #: The number of processes with each status. Targets are not counted.
        self.counts = Counter(statuses[: len(graph)])
        #: The process that each job is, or is a target of.
        self.process_by_job = [*range(len(graph)), *target_processes]
        self.targets: dict[int, list[int]] = {}
        for job, process in enumerate(target_processes, len(graph)):
            self.targets.setdefault(process, []).append(job)
        #: The jobs that hold a handler.
        self.in_flight = {
            job
            for job, s in enumerate(statuses)
            if s in IN_FLIGHT_STATUSES and job not in self.targets
        }
        self._ranks = compute_start_ranks(graph, expected_seconds)
        self._skipped_jobs = set(skipped_jobs)
        self._not_before = dict(not_before or {})
        self._pending_target_counts: dict[int, int] = {}
        self._is_stopping = False
        self._changed_jobs: dict[int, None] = {}
        self._newly_skipped_jobs: list[int] = []
        self.attach_locks(0, LockTable(), {}, {})

    def attach_locks(
        self,
        batch_id: int,
        locks: LockTable,
        pools: Mapping[str, int],
        exclusions: Mapping[int, Sequence[LockRequest]],
    ) -> None:
        """Attach the shared lock table `locks`, and acquire the locks of the in-flight jobs."""
        self._entry_factory = QueueEntryFactory(
            batch_id, self.graph, self.process_by_job, self._ranks, pools, exclusions
        )
        self.queue = ReadyQueue(batch_id, locks, self._entry_factory.build_entry)
        for job, status in enumerate(self.statuses):
            if status in IN_FLIGHT_STATUSES:
                self.queue.acquire_locks(job)
        self._recompute_statuses()

    def get_queue_entry(self, job: int) -> QueueEntry:
        return self._entry_factory.build_entry(job)

    @property
    def is_finished(self) -> bool:
        """Whether no job is running and none can start."""
        return not (self.counts[READY] or self.counts[RESERVED] or self.counts[RUNNING])

    @property
    def is_complete(self) -> bool:
        return self.counts[DONE] == len(self.graph)

    def reserve_job(self, now: float = 0, capacity: Capacity = UNLIMITED) -> int | None:
        """Reserve and return the next job for a free handler, or None if no job can start."""
        self.queue.advance_time(now)
        while (job := self.queue.pop_job(capacity)) is not None:
            if self._start_job(job, capacity):
                return job
        return None

    def reserve_priority_waiter(self, job: int, capacity: Capacity) -> bool:
        return self.queue.admit_priority_waiter(job, capacity) and self._start_job(job, capacity)

    def mark_started(self, job: int) -> None:
        """Record that a handler has claimed `job`. It is idempotent."""
        if self.statuses[job] is not RUNNING:
            self._set_status(job, RUNNING)

    def add_targets(self, process: int, target_count: int) -> None:
        """Add `target_count` targets to `process`. They get the next job indexes."""
        self.mark_started(process)
        self.in_flight.remove(process)
        self.targets[process] = list(range(len(self.statuses), len(self.statuses) + target_count))
        self.statuses += [NOT_READY] * target_count
        self.process_by_job += [process] * target_count
        self._run_targets(process)

    def withdraw_job(self, job: int) -> None:
        """Return `job` to the ready queue, because no handler has started its reservation."""
        self._set_status(job, STOPPED if self._is_stopping else READY)
        self._release_job(job)
        is_target = self.process_by_job[job] != job
        if self._is_stopping:
            if is_target:
                self._decrement_pending_targets(self.process_by_job[job])
        elif job in self._skipped_jobs or (not is_target and self._pending_barrier_counts[job]):
            # A restart changed the definitions while the job was reserved.
            self._recompute_statuses()
        else:
            self.queue.add_job(job, self._not_before.get(job))

    def schedule_retry(self, job: int, not_before: float) -> None:
        """Requeue `job` to start at or after `not_before`, and release its handler and locks."""
        self._not_before[job] = not_before
        self.withdraw_job(job)

    def mark_ended(self, job: int, status: ProcessStatus) -> None:
        self.mark_started(job)
        self._set_status(job, status)
        self._release_job(job)
        if (process := self.process_by_job[job]) != job:
            self._decrement_pending_targets(process)
        elif status is DONE:
            self._mark_ready(self._release_successors(job))
        else:
            self._block_descendants(job)
            self._mark_ready(self._release_conditional_processes(job))

    def stop_jobs(self) -> None:
        """Stop the jobs that have not started. In-flight jobs must still end or be withdrawn."""
        self._is_stopping = True
        self.queue.clear()
        for job, status in enumerate(self.statuses):
            if status in (NOT_READY, READY):
                self._set_status(job, STOPPED)
        self._resume_targets()

    def reset_jobs(self, jobs: Iterable[int], skipped_jobs: Collection[int] | None = None) -> None:
        """Reset `jobs` to Not ready, and replace the set of `skipped_jobs` if it is given."""
        if skipped_jobs is not None:
            self._skipped_jobs = set(skipped_jobs)
        for job in jobs:
            self._not_before.pop(job, None)
            if self.statuses[job] is not NOT_READY:
                self._set_status(job, NOT_READY)
        self._is_stopping = False
        self._recompute_statuses()

    def pop_changes(self) -> tuple[list[int], list[int]]:
        """Return and clear two lists: the jobs whose status changed, and the newly skipped jobs."""
        changes = list(self._changed_jobs), self._newly_skipped_jobs
        self._changed_jobs, self._newly_skipped_jobs = {}, []
        return changes

    def _start_job(self, job: int, capacity: Capacity) -> bool:
        """Reserve `job`. Return False if it needs no handler, because its targets are listed."""
        self._not_before.pop(job, None)
        self._set_status(job, RESERVED)
        if job in self.targets:
            self._set_status(job, RUNNING)
            self._run_targets(job)
            return False
        self.in_flight.add(job)
        return capacity.acquire_slot(self.graph.definitions[self.process_by_job[job]].queue)

    def _release_job(self, job: int) -> None:
        self.in_flight.discard(job)
        self.queue.release_locks(job)

    def _resume_targets(self) -> None:
        for process in self.targets:
            if self.statuses[process] is RUNNING:
                self._run_targets(process)

    def _run_targets(self, process: int) -> None:
        jobs = self.targets[process]
        if self._is_stopping:
            for job in jobs:
                if self.statuses[job] is NOT_READY:
                    self._set_status(job, STOPPED)
        self._mark_ready(list(jobs))
        pending_count = sum(self.statuses[job] in (READY, RESERVED, RUNNING) for job in jobs)
        self._pending_target_counts[process] = pending_count
        self._decrement_pending_targets(process, 0)

    def _decrement_pending_targets(self, process: int, finished_count: int = 1) -> None:
        self._pending_target_counts[process] -= finished_count
        if not self._pending_target_counts[process]:
            end_statuses = {self.statuses[job] for job in self.targets[process]}
            self.mark_ended(
                process, next((s for s in (ERRORED, STOPPED) if s in end_statuses), DONE)
            )

    def _recompute_statuses(self) -> None:
        statuses, graph = self.statuses, self.graph
        self.queue.clear()
        self._blocked_barriers: set[int] = set()
        #: The conditional processes that have an ancestor which did not succeed.
        self._after_failure: set[int] = set()
        self._completions = CompletionTracker(graph) if graph.conditional_processes else None
        #: The Done processes that release their successors only when their predecessors are Done.
        self._deferred_processes = deferred = {
            p for p in range(len(graph)) if statuses[p] is DONE and graph.is_order_transitive(p)
        }
        self._pending_predecessor_counts = [
            sum(statuses[p] is not DONE or p in deferred for p in barrier.predecessors)
            for barrier in graph.barriers
        ]
        self._pending_barrier_counts = [
            sum(
                self._pending_predecessor_counts[barrier_index] > 0
                for barrier_index in barrier_indexes
            )
            for barrier_indexes in graph.incoming_barriers
        ]
        derived_statuses = {
            job: status for job, status in enumerate(statuses) if status in (READY, BLOCKED)
        }
        unchanged_jobs = derived_statuses.keys() - self._changed_jobs.keys()
        for job in derived_statuses:
            self._set_status(job, NOT_READY)
        for process in range(len(graph)):
            if statuses[process] in (ERRORED, STOPPED):
                self._block_descendants(process)
        released = [p for p, count in enumerate(self._pending_barrier_counts) if not count]
        for process in range(len(graph)) if self._completions else ():
            if statuses[process] in (DONE, ERRORED, STOPPED):
                released += self._release_conditional_processes(process)
        self._mark_ready(released)
        self._resume_targets()
        for job in unchanged_jobs:
            if statuses[job] is derived_statuses[job]:
                del self._changed_jobs[job]

    def _mark_ready(self, jobs: list[int]) -> None:
        for job in jobs:
            if job in self._deferred_processes and not self._pending_barrier_counts[job]:
                jobs.extend(self._release_successors(job))
            if self.statuses[job] is not NOT_READY:
                continue
            self._set_status(job, READY)
            if job in self._skipped_jobs or self._lacks_required_failure(job):
                self._set_status(job, DONE)
                self._newly_skipped_jobs.append(job)
                if self.process_by_job[job] == job:
                    jobs.extend(self._release_successors(job))
            else:
                self.queue.add_job(job, self._not_before.get(job))

    def _release_successors(self, process: int) -> list[int]:
        """Count `process` as Done, and return the successors that now have no pending barrier."""
        if self._pending_barrier_counts[process] and self.graph.is_order_transitive(process):
            self._deferred_processes.add(process)
            return self._release_conditional_processes(process)
        self._deferred_processes.discard(process)
        released = []
        for barrier_index in self.graph.outgoing_barriers[process]:
            self._pending_predecessor_counts[barrier_index] -= 1
            if not self._pending_predecessor_counts[barrier_index]:
                for successor in self.graph.barriers[barrier_index].successors:
                    self._pending_barrier_counts[successor] -= 1
                    if not self._pending_barrier_counts[successor]:
                        released.append(successor)
        return [*released, *self._release_conditional_processes(process)]

    def _release_conditional_processes(self, process: int) -> list[int]:
        """Count `process` as ended, and return the conditional processes that may now start."""
        return (
            self._completions.complete_process(process, self.statuses) if self._completions else []
        )

    def _lacks_required_failure(self, job: int) -> bool:
        return (
            job in self.graph.conditional_processes
            and self.graph.definitions[job].run_on is RunCondition.FAILURE
            and job not in self._after_failure
        )

    def _block_descendants(self, failed_process: int) -> None:
        stack = [failed_process]
        while stack:
            for barrier_index in self.graph.outgoing_barriers[stack.pop()]:
                if barrier_index in self._blocked_barriers:
                    continue
                self._blocked_barriers.add(barrier_index)
                for successor in self.graph.barriers[barrier_index].successors:
                    if successor in self.graph.conditional_processes:
                        # It runs despite the failure, but does not release its own successors.
                        self._after_failure.add(successor)
                        stack.append(successor)
                    elif self.statuses[successor] is NOT_READY:
                        self._set_status(successor, BLOCKED)
                        stack.append(successor)
                    elif self.graph.is_order_transitive(successor):
                        stack.append(successor)

    def _set_status(self, job: int, status: ProcessStatus) -> None:
        old_status, process = self.statuses[job], self.process_by_job[job]
        if status not in PROCESS_TRANSITIONS[old_status]:
            name = self.graph.definitions[process].name
            raise IllegalTransitionError(f"'{name}' cannot go from {old_status} to {status}")
        self.statuses[job] = status
        if process == job:
            self.counts[old_status] -= 1
            self.counts[status] += 1
        self._changed_jobs[job] = None
