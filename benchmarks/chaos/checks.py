"""The invariants of a chaos run, checked against the rows that the processes inserted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from benchmarks.chaos.workload import WRITER_PROPERTY, LoadedRow
from benchmarks.graph import WorkloadGraph
from benchmarks.summary import Json


def check_rows(
    graph: WorkloadGraph, batch_ids: Sequence[int], rows: Sequence[LoadedRow]
) -> Iterator[str]:
    """Yield a violation unless each process committed once per batch, after its predecessors."""
    writers = defaultdict(list)
    for row in rows:
        writers[row.batch, row.process].append(row.execution)
        if uncommitted := sorted(
            set(graph.nodes[row.process].needs) - set(row.committed_processes)
        ):
            names = ", ".join(uncommitted)
            yield f"Batch {row.batch}: {row.process} began before {names} had committed."
    for batch_id in batch_ids:
        for name in graph.nodes:
            if not (executions := writers[batch_id, name]):
                yield f"Batch {batch_id}: {name} has no row."
            elif len(executions) > 1:
                yield f"Batch {batch_id}: {name} has {len(executions)} rows, from {executions}."


def check_executions(
    executions: Mapping[int, Sequence[Json]], rows: Sequence[LoadedRow]
) -> Iterator[str]:
    """Yield a violation unless each row matches exactly one Done execution.

    That execution must have logged the id of the row's writer as `WRITER_PROPERTY`.
    """
    logged_writers = defaultdict(list)
    for batch_id, attempts in executions.items():
        for attempt in attempts:
            if attempt["status"] == "Done":
                logged_writers[batch_id, attempt["process"]].append(
                    attempt["properties"].get(WRITER_PROPERTY)
                )
    for row in rows:
        if (writers := logged_writers[row.batch, row.process]) != [str(row.execution)]:
            yield (
                f"Batch {row.batch}: execution {row.execution} wrote {row.process}, "
                f"but its Done executions name {writers}."
            )
