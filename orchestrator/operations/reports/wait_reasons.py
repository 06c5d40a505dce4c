"""Explains why a process is not running, down to the root cause."""

from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.graph.dependency_reasons import explain_dependencies
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.job import UNSELECTED_REASON
from orchestrator.model.names import normalize_name
from orchestrator.model.status import ProcessStatus
from orchestrator.operations.lookup import (
    BatchSelector,
    find_process_index,
    require_batch,
    select_representative_batch,
)
from orchestrator.scheduling.wait_reasons import compute_wait_reasons, describe_wait_reason
from orchestrator.state.snapshot import load_snapshot
from orchestrator.store import lease, processes
from orchestrator.store.queries.executions import ProcessState, list_process_states
from orchestrator.store.queries.latest_runs import find_selecting_batch_id
from orchestrator.store.queries.run_records import load_run_records
from orchestrator.store.store import Store


class WaitChainLink(NamedTuple):
    """An unfinished predecessor of the previous process in the chain."""

    process: str
    status: str
    #: The fields of `DependencyReason`.
    resource: str | None
    reason: str | None


class WaitExplanation(NamedTuple):
    batch_id: int
    process: str
    status: str
    waiting_for: str | None
    #: The path of predecessors from the process to the root cause.
    chain: list[WaitChainLink]
    #: The wait reason, error or skip reason of the last process in the chain.
    cause: str | None


def explain_process_wait(
    project: Project, store: Store, selector: BatchSelector, process_name: str
) -> WaitExplanation:
    """Return an explanation of what process `process_name` waits for.

    Without `selector.batch_id`, the batch is the last started one that selected the process.
    """
    with store.connect() as connection:
        key = normalize_name(process_name)
        if selector == BatchSelector():
            selector = BatchSelector(processes.find_group(connection, key))
        if selector.group and selector.batch_id is None:
            batch_id = find_selecting_batch_id(connection, normalize_name(selector.group), key)
            selector = selector._replace(batch_id=batch_id)
        batch = require_batch(connection, select_representative_batch(connection, selector))
        snapshot = load_snapshot(connection, project, batch, lease.read_lease(connection))
        states_by_id = {state.id: state for state in list_process_states(connection, batch.id)}
    active_batch = snapshot.batches[batch.id]
    jobs, graph = active_batch.process_jobs, active_batch.state.graph
    index = find_process_index([job.name for job in jobs], process_name, f"batch {batch.id}")
    if not jobs[index].is_selected:
        raise InvalidInputError(f"'{jobs[index].name}' was not selected for batch {batch.id}.")

    def get_status(process_index: int) -> str:
        state = states_by_id.get(jobs[process_index].process_id)
        return state.status if state else UNSELECTED_REASON

    reasons = compute_wait_reasons(snapshot.wait_context)
    chain, root_index = [], index
    while root_index in reasons and (predecessor := reasons[root_index].upstream) is not None:
        dependency = explain_dependencies(graph, root_index).get(predecessor, (None, None))
        chain.append(WaitChainLink(jobs[predecessor].name, get_status(predecessor), *dependency))
        root_index = predecessor
    reason, root_job = reasons.get(index), jobs[root_index]
    if reason and reason.cause:
        cause: str | None = f"It waits for {reason.cause}."
    else:
        root_state = states_by_id.get(root_job.process_id)
        error = root_state.error if root_state else None
        cause = root_job.state.skip_note or root_job.skip_reason or error
        if not cause and root_state and root_state.status is ProcessStatus.DONE:
            with store.connect() as connection:
                cause = describe_skip_decisions(connection, root_state)
    statuses = active_batch.state.statuses
    waiting_for = describe_wait_reason(reason, graph, statuses) if reason else None
    return WaitExplanation(batch.id, jobs[index].name, get_status(index), waiting_for, chain, cause)


def describe_skip_decisions(connection: Connection, state: ProcessState) -> str | None:
    """Return why the process ran or was skipped as unchanged, with a line for each target.

    Return None if its batch did not skip unchanged work.
    """
    job_states = state.targets or [state]
    records = load_run_records(connection, [job.execution_id or 0 for job in job_states])
    lines = (
        (f"{job.name}: " if state.targets else "") + record.describe_outcome()
        for job in job_states
        if (record := records.get(job.execution_id or 0)) and record.execution_id
    )
    return "\n".join(lines) or None
