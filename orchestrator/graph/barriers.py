"""A directed graph whose edges are many-to-many barriers, and its traversals."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum, auto
from heapq import heappop, heappush
from typing import Any, NamedTuple

from orchestrator.graph.resources import Resource


class Barrier(NamedTuple):
    """A dependency of every one of `successors` on every one of `predecessors`.

    One barrier replaces `len(predecessors) * len(successors)` edges: a million edges for a
    thousand writers and a thousand readers.
    """

    predecessors: tuple[int, ...]
    successors: tuple[int, ...]
    #: The resource that causes the dependency, if any.
    resource: Resource | None
    #: The cause is a sequence barrier or `runOn`. With no resource either, it is an <After>.
    is_positional: bool = False


class Direction(Enum):
    UPSTREAM = auto()
    DOWNSTREAM = auto()


class BarrierGraph:
    """The dependencies among `process_count` processes, each identified by its index."""

    def __init__(self, process_count: int) -> None:
        self.barriers: list[Barrier] = []
        #: For each process, indexes into `barriers`.
        self.incoming_barriers: list[list[int]] = [[] for _ in range(process_count)]
        self.outgoing_barriers: list[list[int]] = [[] for _ in range(process_count)]

    def __len__(self) -> int:
        return len(self.incoming_barriers)

    def add_barrier(self, barrier: Barrier) -> None:
        index = len(self.barriers)
        for process in barrier.predecessors:
            self.outgoing_barriers[process].append(index)
        for process in barrier.successors:
            self.incoming_barriers[process].append(index)
        self.barriers.append(barrier)

    def remove_last_barrier(self) -> None:
        barrier = self.barriers.pop()
        for process in barrier.predecessors:
            self.outgoing_barriers[process].pop()
        for process in barrier.successors:
            self.incoming_barriers[process].pop()

    def get_roots(self) -> list[int]:
        """Return the processes that have no predecessor."""
        return [process for process, indexes in enumerate(self.incoming_barriers) if not indexes]

    def get_predecessors(self, process: int, *, after_only: bool = False) -> list[int]:
        """Return the indexes of the direct predecessors of `process`, in ascending order.

        If `after_only` is true, use only <After> dependencies, not resource dependencies.
        """
        barriers = self._get_barriers(self.incoming_barriers[process], after_only)
        return sorted({other for barrier in barriers for other in barrier.predecessors})

    def get_successors(self, process: int, *, after_only: bool = False) -> list[int]:
        """Return the indexes of the direct successors of `process`, in ascending order.

        If `after_only` is true, use only <After> dependencies, not resource dependencies.
        """
        barriers = self._get_barriers(self.outgoing_barriers[process], after_only)
        return sorted({other for barrier in barriers for other in barrier.successors})

    def walk_breadth_first(
        self,
        starts: Iterable[int],
        direction: Direction,
        *,
        should_expand: Callable[[int], bool] | None = None,
    ) -> Iterator[int]:
        """Yield each process that is reachable from `starts` once, nearest first.

        One of `starts` is yielded only if a dependency leads to it. A process for which
        `should_expand` returns False is yielded, but the walk does not continue from it.
        """
        is_upstream = direction is Direction.UPSTREAM
        adjacent_barriers = self.incoming_barriers if is_upstream else self.outgoing_barriers
        visited_processes: set[int] = set()
        visited_barriers: set[int] = set()
        queue = deque(starts)
        while queue:
            for index in adjacent_barriers[queue.popleft()]:
                if index in visited_barriers:
                    continue
                visited_barriers.add(index)
                barrier = self.barriers[index]
                for process in barrier.predecessors if is_upstream else barrier.successors:
                    if process not in visited_processes:
                        visited_processes.add(process)
                        yield process
                        if should_expand is None or should_expand(process):
                            queue.append(process)

    def get_ancestors(self, processes: Iterable[int]) -> set[int]:
        return set(self.walk_breadth_first(processes, Direction.UPSTREAM))

    def get_descendants(self, processes: Iterable[int]) -> set[int]:
        return set(self.walk_breadth_first(processes, Direction.DOWNSTREAM))

    def sort_topologically(self, key: Callable[[int], Any] | None = None) -> list[int]:
        """Return the processes, predecessors first, without those on or downstream of a cycle.

        Of the processes whose predecessors are all listed, the next is the one with the lowest
        `key`, or without a `key` the one that has been ready for longest.
        """
        pending_predecessor_counts = [len(barrier.predecessors) for barrier in self.barriers]
        pending_barrier_counts = list(map(len, self.incoming_barriers))

        def release_successors(process: int) -> Iterator[int]:
            for index in self.outgoing_barriers[process]:
                pending_predecessor_counts[index] -= 1
                if not pending_predecessor_counts[index]:
                    for successor in self.barriers[index].successors:
                        pending_barrier_counts[successor] -= 1
                        if not pending_barrier_counts[successor]:
                            yield successor

        if key is None:
            order = self.get_roots()
            for process in order:
                order.extend(release_successors(process))
            return order
        order = []
        ready_heap = sorted((key(process), process) for process in self.get_roots())
        while ready_heap:
            order.append(process := heappop(ready_heap)[1])
            for successor in release_successors(process):
                heappush(ready_heap, (key(successor), successor))
        return order

    def _get_barriers(self, indexes: Iterable[int], after_only: bool) -> Iterable[Barrier]:
        barriers = map(self.barriers.__getitem__, indexes)
        return (
            (b for b in barriers if not (b.resource or b.is_positional)) if after_only else barriers
        )


class PredecessorMaxTracker[T]:
    """Finds the greatest value, by `key`, among each process's direct predecessors.

    Use it in topological order. It keeps one value for each barrier, so a pass over the graph takes
    linear time even where the number of predecessor pairs is quadratic.
    """

    def __init__(self, graph: BarrierGraph, key: Callable[[T], Any]) -> None:
        self._graph = graph
        self._key = key
        self._values_by_barrier: dict[int, T] = {}

    def add_value(self, process: int, value: T) -> None:
        """Record `value` for `process`. Of equal values, the first is kept."""
        values = self._values_by_barrier
        for index in self._graph.outgoing_barriers[process]:
            values[index] = max(values.get(index, value), value, key=self._key)

    def get_maximum(self, process: int) -> T | None:
        """Return the greatest value that was added for a predecessor of `process`, or None."""
        values = self._values_by_barrier
        indexes = self._graph.incoming_barriers[process]
        return max((values[i] for i in indexes if i in values), key=self._key, default=None)
