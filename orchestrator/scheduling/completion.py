"""Tracks when the processes that have `runOn` may start."""

from collections.abc import Sequence

from orchestrator.graph.dag import Graph
from orchestrator.model.status import ProcessStatus


class CompletionTracker:
    """Counts the predecessors of each process that have not completed.

    A process completes when it ends. A Blocked process, or a Done one whose order is transitive,
    completes when all its predecessors have, so that a process with `runOn` never runs beside one
    of its ancestors.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._predecessor_counts = [len(barrier.predecessors) for barrier in graph.barriers]
        self._barrier_counts = list(map(len, graph.incoming_barriers))
        self._completed: set[int] = set()

    def complete_process(self, process: int, statuses: Sequence[ProcessStatus]) -> list[int]:
        """Record that `process` has ended, and return the processes with `runOn` that may start.

        `statuses` must already show the processes that `process` blocks.
        """
        graph, released, stack = self._graph, [], [process]
        if self._barrier_counts[process] and self._completes_last(process, statuses[process]):
            return []
        while stack:
            if (completed := stack.pop()) in self._completed:
                continue
            self._completed.add(completed)
            for index in graph.outgoing_barriers[completed]:
                self._predecessor_counts[index] -= 1
                for successor in (
                    () if self._predecessor_counts[index] else graph.barriers[index].successors
                ):
                    self._barrier_counts[successor] -= 1
                    if self._barrier_counts[successor]:
                        continue
                    if self._completes_last(successor, statuses[successor]):
                        stack.append(successor)
                    elif successor in graph.conditional_processes:
                        released.append(successor)
        return released

    def _completes_last(self, process: int, status: ProcessStatus) -> bool:
        """Return whether `process` will not run, and completes after all its predecessors."""
        is_done = status is ProcessStatus.DONE and self._graph.is_order_transitive(process)
        return is_done or status is ProcessStatus.BLOCKED
