"""Finds the failures that delayed a process, which a restart has since cleared."""

from collections.abc import Sequence

from sqlalchemy import Connection

from orchestrator.model.names import normalize_name
from orchestrator.model.status import ExecutionStatus
from orchestrator.state.batch_graph import load_batch_graph
from orchestrator.store.batches import Batch
from orchestrator.store.deadlines import Deadline
from orchestrator.store.queries.executions import Execution, list_executions

_FAILURE_STATUSES = (ExecutionStatus.ERRORED, ExecutionStatus.TIMED_OUT, ExecutionStatus.LOST)


def find_failures_before_restart(
    connection: Connection, batch: Batch, deadlines: Sequence[Deadline]
) -> dict[int, Execution]:
    """Return a failed execution of each deadline's process or of an ancestor, by process id.

    Only the last execution of each job before the latest restart of `batch` counts.
    """
    if batch.run_number == 1:
        return {}
    last_executions = {
        execution.label: execution
        for execution in list_executions(connection, batch.id)
        if execution.start and execution.start < batch.run_start
    }
    jobs, graph, _ = load_batch_graph(connection, batch.id)
    indexes = {normalize_name(job.name): index for index, job in enumerate(jobs)}
    process_ids = {deadline.process_id for deadline in deadlines}
    failures: dict[int, Execution] = {}
    visited_indexes: set[int] = set()
    for execution in last_executions.values():
        index = indexes.get(normalize_name(execution.process))
        if (
            execution.status in _FAILURE_STATUSES
            and index is not None
            and index not in visited_indexes
        ):
            delayed_indexes = {index, *graph.get_descendants([index])} - visited_indexes
            visited_indexes |= delayed_indexes
            delayed_ids = {jobs[delayed].process_id for delayed in delayed_indexes}
            failures |= dict.fromkeys(delayed_ids & process_ids, execution)
    return failures
