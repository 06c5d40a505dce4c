"""Keeps AvgDuration and BranchWeight in the Process table current."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import tzinfo

from sqlalchemy import Connection

from orchestrator.graph.dag import Graph
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.properties import Properties
from orchestrator.scheduling.durations import (
    DurationSample,
    compute_rolling_average,
    estimate_fan_out_seconds,
    get_expected_seconds,
)
from orchestrator.store import processes
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.definition_cache import get_graph
from orchestrator.store.processes import StoredProcess
from orchestrator.store.queries import durations as duration_queries
from orchestrator.store.store import Store

_MAX_ATTEMPT_COUNT = 3


class AverageUpdateQueue:
    """The groups whose batches have ended since their averages were updated."""

    def __init__(self) -> None:
        self._scopes_by_group: dict[str, DatabaseScopes] = {}
        self._attempt_counts: Counter[str] = Counter()

    def add_group(self, group: str, scopes: DatabaseScopes) -> None:
        self._scopes_by_group[group] = scopes
        self._attempt_counts[group] = 0

    def update_groups(self, store: Store, properties: Properties, timezone: tzinfo) -> None:
        """Update the average durations of each pending group.

        After `_MAX_ATTEMPT_COUNT` failed attempts, a group is dropped until its next batch ends.
        """
        for group, scopes in list(self._scopes_by_group.items()):
            self._attempt_counts[group] += 1
            if self._attempt_counts[group] <= _MAX_ATTEMPT_COUNT:
                update_averages(store, group, scopes, properties, timezone)
            del self._scopes_by_group[group]


@retry_on_deadlock
def update_averages(
    store: Store, group: str, scopes: DatabaseScopes, properties: Properties, timezone: tzinfo
) -> None:
    """Recompute the average durations and branch weights of the processes of `group`.

    The history is read before the write lock is acquired.
    """
    with store.connect() as connection:
        current = processes.load_processes(connection, group)
        averages = {
            process_id: average
            for process_id, samples in _load_samples(
                connection, group, current, properties.average_count
            )
            if (average := compute_rolling_average(samples, properties.average_days, timezone))
            is not None
        }
    with store.write_transaction() as (connection, _):
        processes.set_column(connection, "AvgDuration", averages)
        # Loaded again, since `configure` may have changed the graph meanwhile.
        current = processes.load_processes(connection, group)
        graph = get_graph([process.definition for process in current], scopes)
        save_branch_weights(connection, current, graph)


def _load_samples(
    connection: Connection, group: str, group_processes: Sequence[StoredProcess], sample_count: int
) -> Iterator[tuple[int, list[DurationSample]]]:
    limits = {
        process.id: process.definition.max_parallelism
        for process in group_processes
        if process.definition.target_group
    }
    for process_id, samples in duration_queries.load_latest_durations(
        connection, group, sample_count
    ).items():
        if process_id not in limits:
            yield process_id, samples
    for process_id, limit in limits.items():
        fan_outs = duration_queries.list_fan_out_durations(connection, process_id, sample_count)
        yield (
            process_id,
            [
                DurationSample(batch_start, estimate_fan_out_seconds(target_seconds, limit))
                for batch_start, target_seconds in fan_outs
            ],
        )


def compute_branch_weights(group_processes: Sequence[StoredProcess], graph: Graph) -> list[float]:
    return graph.compute_branch_weights(
        [
            get_expected_seconds(process.definition, process.average_seconds)
            if process.is_enabled
            else 0
            for process in group_processes
        ]
    )


def save_branch_weights(
    connection: Connection, group_processes: Sequence[StoredProcess], graph: Graph
) -> None:
    weights = zip(group_processes, compute_branch_weights(group_processes, graph), strict=True)
    processes.set_column(
        connection, "BranchWeight", {process.id: weight for process, weight in weights}
    )
