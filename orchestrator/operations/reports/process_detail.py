"""The report of one process: its definition, its executions in one batch, and its trends."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.names import normalize_name
from orchestrator.model.process import Definition
from orchestrator.model.status import ProcessStatus
from orchestrator.operations.lookup import BatchSelector, require_batch
from orchestrator.operations.reports.batch_status import attach_outputs
from orchestrator.operations.reports.pagination import Page, fetch_page
from orchestrator.operations.reports.wait_reasons import (
    WaitExplanation,
    describe_skip_decisions,
    explain_process_wait,
)
from orchestrator.store import batches
from orchestrator.store.queries import executions as execution_queries
from orchestrator.store.queries import processes as process_queries
from orchestrator.store.queries.executions import Execution, ProcessState
from orchestrator.store.queries.processes import ListedProcess, SuccessfulExecution
from orchestrator.store.store import Store

_TREND_BATCH_COUNT = 40
_MAX_TARGET_SAMPLE_COUNT = 2000

_SuccessesByBatch = Mapping[int, Sequence[SuccessfulExecution]]


class ProcessBatchDetail(NamedTuple):
    """The state and history of a process in one batch."""

    batch_id: int
    #: The batch can be restarted, rewound and stopped.
    is_changeable: bool
    state: ProcessState
    #: Newest first.
    executions: list[Execution]
    #: Why it ran or was skipped, if the batch skips unchanged work.
    skip_decisions: str | None


class ProcessReport(NamedTuple):
    process: ListedProcess
    #: The version that the batch uses, or the current version if there is no batch.
    definition: Definition
    current_definition: Definition
    batch_detail: ProcessBatchDetail | None
    wait_explanation: WaitExplanation | None
    #: Seconds by batch id, oldest first.
    duration_trend: dict[int, float]
    #: For each numeric property, its value by batch id. The values of targets are summed.
    property_trends: dict[str, dict[int, float]]


def list_processes(
    store: Store, search: str, page_number: int, page_size: int
) -> Page[ListedProcess]:
    with store.connect() as connection:
        fetch_rows = partial(process_queries.list_processes, connection, search)
        return fetch_page(fetch_rows, page_number, page_size)


def build_process_report(
    project: Project,
    store: Store,
    process_name: str,
    batch_id: int | None,
    target: str | None = None,
) -> ProcessReport:
    """Return the report of process `process_name` in batch `batch_id`.

    `batch_id` defaults to the latest batch that contains the process.
    """
    with store.connect() as connection:
        process = process_queries.find_process(connection, normalize_name(process_name))
        if process is None:
            raise InvalidInputError(f"There is no process '{process_name}'.")
        batch_id = batch_id or _find_latest_batch_id(connection, process)
        batch_detail = None
        if batch_id:
            batch_detail = _load_batch_detail(connection, process.id, batch_id, target)
        definition = process_queries.load_definition(connection, process.id, batch_id)
        current_definition = process_queries.load_definition(connection, process.id, None)
        successes_by_batch = _load_successes_by_batch(
            connection, process.id, has_targets=bool(definition.target_group)
        )
    wait_explanation = None
    if batch_detail and batch_detail.state.status is not ProcessStatus.DONE:
        selector = BatchSelector(batch_id=batch_id)
        wait_explanation = explain_process_wait(project, store, selector, definition.name)
    return ProcessReport(
        process,
        definition,
        current_definition,
        batch_detail,
        wait_explanation,
        _compute_duration_trend(successes_by_batch),
        _compute_property_trends(successes_by_batch),
    )


def _find_latest_batch_id(connection: Connection, process: ListedProcess) -> int | None:
    last_batch = batches.find_last_started_batch(connection, process.group)
    if last_batch and process_queries.is_in_batch(connection, last_batch.id, process.id):
        return last_batch.id
    return process_queries.find_latest_batch_id(connection, process.id)


def _load_batch_detail(
    connection: Connection,
    process_id: int,
    batch_id: int,
    target: str | None,
) -> ProcessBatchDetail | None:
    """Return the detail of `process_id` in batch `batch_id`, or None if not in that batch."""
    batch = require_batch(connection, BatchSelector(batch_id=batch_id))
    states = execution_queries.list_process_states(connection, batch_id, process_id)
    if not states:
        return None
    executions = execution_queries.list_executions(connection, batch_id, process_id=process_id)
    state = states[0]
    target_state = state._replace(targets=[t for t in state.targets if t.name == target])
    return ProcessBatchDetail(
        batch_id,
        batches.is_changeable(connection, batch),
        state,
        [execution for execution in reversed(executions) if target in (None, execution.target)],
        describe_skip_decisions(connection, target_state) if target or not state.targets else None,
    )


def load_outputs(store: Store, executions: Sequence[Execution]) -> list[tuple[Execution, str]]:
    with store.connect() as connection:
        return attach_outputs(connection, executions)


def _load_successes_by_batch(
    connection: Connection, process_id: int, *, has_targets: bool
) -> _SuccessesByBatch:
    """Return the recent successful executions of `process_id`, by ascending batch id."""
    limit = _MAX_TARGET_SAMPLE_COUNT if has_targets else _TREND_BATCH_COUNT
    successes = process_queries.list_successes(connection, process_id, limit)
    successes_by_batch = defaultdict(list)
    for success in successes:
        # After a rewind, only the latest success counts.
        if has_targets or success.batch not in successes_by_batch:
            successes_by_batch[success.batch].append(success)
    if len(successes) == _MAX_TARGET_SAMPLE_COUNT:
        # The limit may have excluded some targets of the oldest batch.
        del successes_by_batch[successes[-1].batch]
    batch_ids = sorted(successes_by_batch)[-_TREND_BATCH_COUNT:]
    return {batch_id: successes_by_batch[batch_id] for batch_id in batch_ids}


def _compute_duration_trend(successes_by_batch: _SuccessesByBatch) -> dict[int, float]:
    trend = {}
    for batch_id, successes in successes_by_batch.items():
        first_start = min(success.start for success in successes)
        last_end = max(success.end for success in successes)
        trend[batch_id] = (last_end - first_start).total_seconds()
    return trend


def _compute_property_trends(successes_by_batch: _SuccessesByBatch) -> dict[str, dict[int, float]]:
    trends: dict[str, dict[int, float]] = {}
    for batch_id, successes in successes_by_batch.items():
        for name, text in (entry for success in successes for entry in success.properties.items()):
            with suppress(ValueError):
                if math.isfinite(total := trends.get(name, {}).get(batch_id, 0) + float(text)):
                    trends.setdefault(name, {})[batch_id] = total
    return trends
