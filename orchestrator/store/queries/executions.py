"""Read-only queries for executions, events and the states of a batch's processes."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Table, case, exists, func, select, true

from orchestrator.databases.base import SelectQuery
from orchestrator.model.job import SKIP_NOTE_PREFIX
from orchestrator.model.status import (
    IN_FLIGHT_STATUSES,
    DisplayStatus,
    ExecutionStatus,
    ProcessStatus,
    SkipReason,
)
from orchestrator.model.targets import format_job_label
from orchestrator.store import execution_claims
from orchestrator.store.batch_jobs import IS_SELECTED
from orchestrator.store.property_xml import parse_property_xml
from orchestrator.store.queries.display_status import build_display_status
from orchestrator.store.queries.search import build_search_condition
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import (
    batch_process,
    batch_target,
    error,
    event,
    execution,
    handler,
    process,
)


class Execution(NamedTuple):
    """An execution as reports show it."""

    id: int
    process: str
    target: str | None
    status: str
    start: datetime | None
    end: datetime | None
    error: str | None
    handler: str | None
    #: The value of an `Effect`, or None while the execution is open.
    effect: str | None
    properties: dict[str, str]
    #: A `SkipReason`, if the status is Skipped.
    skip_reason: str | None = None

    @property
    def label(self) -> str:
        return format_job_label(self.process, self.target)

    @property
    def seconds(self) -> float | None:
        return (self.end - self.start).total_seconds() if self.start and self.end else None


class RecordedEvent(NamedTuple):
    """An event, with the execution that logged it."""

    #: The first three fields are None for an event about the batch as a whole.
    execution_id: int | None
    process: str | None
    target: str | None
    time: datetime
    message: str
    row_count: int | None
    is_warning: bool


class ProcessState(NamedTuple):
    """The status of a process, or of one of its targets, in a batch."""

    id: int
    name: str
    status: ProcessStatus
    #: This field and the next three describe the latest execution in the batch.
    execution_id: int | None
    start: datetime | None
    end: datetime | None
    error: str | None
    #: One of `JOB_DISPLAY_STATUSES`.
    display_status: str = ""
    #: A sentence that says why the job was skipped, or will be.
    skip_message: str | None = None
    #: Each has the process's id and the target's name. `start` and `end` then span all targets.
    targets: Sequence[ProcessState] = ()

    @property
    def can_rewind(self) -> bool:
        """Whether the job has a finished run to repeat, or a user's skip to undo."""
        if any(target.can_rewind for target in self.targets):
            return self.status not in IN_FLIGHT_STATUSES
        is_user_skip = (self.skip_message or "").startswith(SKIP_NOTE_PREFIX)
        return is_user_skip or (self.end is not None and self.status not in IN_FLIGHT_STATUSES)

    @property
    def can_skip(self) -> bool:
        is_open = self.status not in (ProcessStatus.DONE, *IN_FLIGHT_STATUSES)
        return is_open and self.display_status != DisplayStatus.TO_BE_SKIPPED


#: The `SkipReason` of an execution, or NULL unless its status is Skipped.
SKIP_REASON = case(
    (execution.c.EndStatus != ExecutionStatus.SKIPPED.value, None),
    (execution.c.SavedSeconds.is_not(None), SkipReason.UNCHANGED.value),
    (execution.c.OutputText.startswith(SKIP_NOTE_PREFIX), SkipReason.USER.value),
    else_=SkipReason.CONFIGURATION.value,
)
_EVENTS = (
    select(event.c.ExecutionId, process.c.FqProcessName, execution.c.Target)
    .add_columns(*event.c["EventDateTime", "Message", "RowsAffected", "IsWarning"])
    .outerjoin_from(event, execution)
    .outerjoin(process)
)


def list_process_states(
    connection: Connection, batch_id: int, process_id: int | None = None
) -> list[ProcessState]:
    """Return the states of the batch's selected processes, in declaration order."""
    columns = batch_target.c
    conditions = [] if process_id is None else [process.c.ProcessId == process_id]
    target_query = (
        _build_state_query(batch_target, columns.Target, batch_id)
        .where(*conditions)
        .order_by(columns.Target)
    )
    targets: dict[int, list[ProcessState]] = {}
    for state in map(_build_process_state, connection.execute(target_query)):
        targets.setdefault(state.id, []).append(state)
    query = _build_state_query(batch_process, process.c.FqProcessName, batch_id).where(
        IS_SELECTED, *conditions
    )
    states = map(
        _build_process_state, connection.execute(query.order_by(batch_process.c.DeclarationOrder))
    )
    return [
        _aggregate_targets(state, targets[state.id]) if state.id in targets else state
        for state in states
    ]


def count_processes_by_status(connection: Connection, batch_id: int) -> dict[str, int]:
    status = batch_process.c.Status
    query = (
        select(status, func.count())
        .where(batch_process.c.BatchId == batch_id, IS_SELECTED)
        .group_by(status)
    )
    return {row[0]: row[1] for row in connection.execute(query)}


def count_processes_by_display_status(connection: Connection, batch_id: int) -> dict[str, int]:
    # SQL Server cannot group by an expression that has a subquery.
    statuses = (
        select(build_display_status(batch_process).label("status"))
        .outerjoin_from(
            batch_process, execution, execution.c.ExecutionId == batch_process.c.LatestExecutionId
        )
        .where(batch_process.c.BatchId == batch_id, IS_SELECTED)
        .subquery("statuses")
    )
    query = select(statuses.c.status, func.count()).group_by(statuses.c.status)
    return {row[0]: row[1] for row in connection.execute(query)}


def list_executions(
    connection: Connection, batch_id: int, *, after: int = 0, process_id: int | None = None
) -> list[Execution]:
    """Return the batch's executions whose id exceeds `after`, in id order."""
    conditions = [execution.c.BatchId == batch_id, execution.c.ExecutionId > after]
    if process_id is not None:
        conditions.append(execution.c.ProcessId == process_id)
    return _query_executions(connection, *conditions)


def load_executions(connection: Connection, execution_ids: Sequence[int]) -> Iterator[Execution]:
    for chunk in iter_chunks(execution_ids):
        yield from _query_executions(connection, execution.c.ExecutionId.in_(chunk))


def get_latest_execution_id(connection: Connection) -> int:
    """Return the highest execution id, or 0 if there is no execution."""
    return connection.scalar(select(func.max(execution.c.ExecutionId))) or 0


def list_open_execution_ids(connection: Connection, batch_id: int) -> list[int]:
    is_open = execution.c.EndDateTime.is_(None) & (execution.c.BatchId == batch_id)
    return list(connection.scalars(select(execution.c.ExecutionId).where(is_open)))


def list_events(
    connection: Connection,
    batch_id: int,
    *,
    process_id: int | None = None,
    only_warnings: bool = False,
    search: str = "",
    newest_first: bool = False,
    offset: int = 0,
    limit: int | None = None,
) -> list[RecordedEvent]:
    """Return the batch's events in time order, or with `newest_first` in reverse storage order."""
    is_match = build_search_condition(search, event.c.Message, process.c.ProcessKey)
    query = _EVENTS.where(event.c.BatchId == batch_id, is_match)
    if process_id is not None:
        query = query.where(execution.c.ProcessId == process_id)
    if only_warnings:
        query = query.where(event.c.IsWarning == true())
    # The newest-first order uses the indexed id, so that a page does not sort all the
    # batch's events.
    order = [event.c.EventId.desc()] if newest_first else event.c["EventDateTime", "EventId"]
    query = query.order_by(*order).offset(offset or None).limit(limit)
    return list(map(RecordedEvent._make, connection.execute(query)))


def load_tolerated_errors(connection: Connection, batch_id: int) -> dict[int, list[str]]:
    """Return the error messages of the batch's Done executions, by execution id."""
    query = (
        select(error.c.ExecutionId, error.c.ErrorMessage)
        .join_from(error, execution)
        .where(execution.c.BatchId == batch_id, execution.c.EndStatus == ExecutionStatus.DONE.value)
        .order_by(error.c.ErrorId)
    )
    messages: dict[int, list[str]] = {}
    for execution_id, message in connection.execute(query):
        messages.setdefault(execution_id, []).append(message)
    return messages


def load_outputs(connection: Connection, execution_ids: Iterable[int]) -> dict[int, str]:
    """Return the output text of each execution, by id."""
    query = select(*execution.c["ExecutionId", "OutputText"])
    return {
        execution_id: output or ""
        for chunk in iter_chunks(execution_ids)
        for execution_id, output in connection.execute(
            query.where(execution.c.ExecutionId.in_(chunk))
        )
    }


def list_target_names(connection: Connection, process_id: int) -> list[str]:
    """Return the names of the targets that the process has had in any batch."""
    query = select(batch_target.c.Target).where(batch_target.c.ProcessId == process_id).distinct()
    return sorted(connection.scalars(query))


#: The execution is Done and, if it ran on a target, so is its process.
IS_WHOLE_SUCCESS = (execution.c.EndStatus == ExecutionStatus.DONE.value) & (
    (execution.c.TargetNumber == 0)
    | exists().where(
        batch_process.c.BatchId == execution.c.BatchId,
        batch_process.c.ProcessId == execution.c.ProcessId,
        batch_process.c.Status == ProcessStatus.DONE.value,
    )
)


def load_running_executions_by_worker(connection: Connection) -> dict[str | None, list[Execution]]:
    """Return the claimed open executions by worker name, which is None for local handlers."""
    workers = execution_claims.load_worker_by_execution_id(connection)
    executions_by_worker: dict[str | None, list[Execution]] = {}
    for running_execution in load_executions(connection, list(workers)):
        executions_by_worker.setdefault(workers[running_execution.id], []).append(running_execution)
    return executions_by_worker


def _build_state_query(job_table: Table, name: ColumnElement[Any], batch_id: int) -> SelectQuery:
    skip_messages = (
        *(job_table.c[column] for column in ("SkipNote", "SkipReason") if column in job_table.c),
        case((execution.c.EndStatus == ExecutionStatus.SKIPPED.value, execution.c.OutputText)),
    )
    return (
        select(job_table.c.ProcessId, name, job_table.c.Status)
        .add_columns(*execution.c["ExecutionId", "StartDateTime", "EndDateTime"])
        .add_columns(execution.c.ErrorMessage, build_display_status(job_table))
        .add_columns(func.coalesce(*skip_messages))
        .join_from(job_table, process)
        .outerjoin(execution, execution.c.ExecutionId == job_table.c.LatestExecutionId)
        .where(job_table.c.BatchId == batch_id)
    )


def _build_process_state(row: Row[*tuple[Any, ...]]) -> ProcessState:
    process_id, name, status, *execution_fields, display_status, skip_text = row
    if display_status == ProcessStatus.RUNNING:
        status = display_status
    # The output of a skipped execution ends with the reason.
    is_skipped = display_status in (DisplayStatus.SKIPPED, DisplayStatus.TO_BE_SKIPPED)
    skip_message = skip_text.strip().rpartition("\n")[2] if is_skipped and skip_text else None
    return ProcessState._make(
        (
            process_id,
            name,
            ProcessStatus(status),
            *execution_fields,
            display_status,
            skip_message,
            (),
        )
    )


def _aggregate_targets(state: ProcessState, targets: list[ProcessState]) -> ProcessState:
    """Return `state` with `targets`, their combined time span, and a summary of their errors."""
    failed_targets = [target for target in targets if target.status is ProcessStatus.ERRORED]
    has_ended = state.status in (ProcessStatus.DONE, ProcessStatus.ERRORED, ProcessStatus.STOPPED)
    error = None
    if failed_targets and state.status is not ProcessStatus.DONE:
        error = f"{len(failed_targets):,} of {len(targets):,} targets failed. "
        error += f"{failed_targets[0].name}: {failed_targets[0].error}"
    return state._replace(
        start=min((target.start for target in targets if target.start), default=None),
        end=max((target.end for target in targets if target.end and has_ended), default=None),
        error=error,
        targets=targets,
    )


def _query_executions(connection: Connection, *conditions: ColumnElement[Any]) -> list[Execution]:
    """Return the executions that meet `conditions`, except polls and target listings."""
    query = (
        select(
            execution.c.ExecutionId,
            process.c.FqProcessName,
            *execution.c["Target", "EndStatus", "StartDateTime", "EndDateTime", "ErrorMessage"],
            handler.c.HandlerName,
            case((execution.c.EndDateTime.is_not(None), execution.c.Effect)),
            execution.c.ExecutionConfiguration,
            SKIP_REASON,
        )
        .join_from(execution, process)
        .outerjoin(handler, handler.c.HandlerId == execution.c.HandlerId)
        .where(*conditions, execution.c.ExecutionResult.is_(None))
        .order_by(execution.c.ExecutionId)
    )
    return [
        Execution._make((*row[:-2], parse_property_xml(row[-2]), row[-1]))
        for row in connection.execute(query)
    ]
