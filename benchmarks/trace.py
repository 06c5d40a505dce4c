"""The start and end times that the nodes record, and their validation."""

import json
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from benchmarks.errors import EngineError
from benchmarks.graph import WorkloadGraph


class TraceEntry(NamedTuple):
    name: str
    start: float
    end: float


def write_trace(path: Path, entries: Iterable[TraceEntry]) -> None:
    """Write a trace for an engine whose nodes cannot record their own."""
    path.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))


class TaskTrace:
    def __init__(self, path: Path) -> None:
        lines = path.read_text().splitlines() if path.exists() else []
        self._entries = [TraceEntry(*json.loads(line)) for line in lines]

    @property
    def span_seconds(self) -> float:
        """The seconds from the earliest node start time to the latest node end time."""
        return max(e.end for e in self._entries) - min(e.start for e in self._entries)

    def validate(self, graph: WorkloadGraph, handler_count: int) -> None:
        """Raise EngineError unless each node ran exactly once, after its predecessors.

        Also raise if more than `handler_count` nodes ran concurrently.
        """
        self._check_run_counts(graph)
        self._check_order(graph)
        if (peak := self._get_peak_concurrency()) > handler_count:
            raise EngineError(f"{peak} nodes ran at once on {handler_count} handlers.")

    def _check_run_counts(self, graph: WorkloadGraph) -> None:
        run_counts = Counter(entry.name for entry in self._entries)
        for name in graph.nodes:
            if run_counts[name] != 1:
                raise EngineError(f"{name} ran {run_counts[name]} times.")

    def _check_order(self, graph: WorkloadGraph) -> None:
        end_times = {entry.name: entry.end for entry in self._entries}
        for entry in self._entries:
            for predecessor in graph.nodes[entry.name].needs:
                if entry.start < end_times[predecessor]:
                    raise EngineError(f"{entry.name} started before {predecessor} ended.")

    def _get_peak_concurrency(self) -> int:
        changes = sorted(change for e in self._entries for change in ((e.start, 1), (e.end, -1)))
        return max(accumulate(step for _, step in changes))
