"""Defines Sprockit's views. They hold no data, so a migration drops and recreates them."""

from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    CreateView,
    DropView,
    Select,
    false,
    func,
    select,
    true,
)

from orchestrator.databases.base import STORE_SCHEMA
from orchestrator.model.status import ProcessStatus
from orchestrator.store.batch_jobs import IS_SELECTED
from orchestrator.store.columns import unquoted
from orchestrator.store.tables import batch, batch_process, dependency, execution, process, resource


def create_views(connection: Connection) -> None:
    for view in _build_views():
        connection.execute(view)


def drop_views(connection: Connection) -> None:
    for view in _build_views():
        connection.execute(DropView(view.table, if_exists=True))


def _build_views() -> list[CreateView]:
    queries = {
        "uvw_Process": _build_process_query(),
        "uvw_Resource": _build_resource_query(),
        "uvw_Batch": _build_batch_query(),
        "uvw_ProcessDependency": _build_dependency_query(),
        "Reservation": select(
            *execution.c["ProcessId", "Target", "ExecutionId", "HandlerId"]
        ).where(execution.c.EndDateTime.is_(None)),
    }
    return [
        CreateView(query, unquoted(name), schema=STORE_SCHEMA) for name, query in queries.items()
    ]


def _label_columns(**columns: ColumnElement[Any]) -> list[ColumnElement[Any]]:
    return [value.label(unquoted(name)) for name, value in columns.items()]


def _build_process_query() -> Select[*tuple[Any, ...]]:
    latest = _label_columns(
        LatestStartDateTime=execution.c.StartDateTime,
        LatestEndDateTime=execution.c.EndDateTime,
        LatestEndStatus=execution.c.EndStatus,
        LatestErrorMessage=execution.c.ErrorMessage,
    )
    return (
        select(process, *latest)
        .outerjoin(execution, execution.c.ExecutionId == process.c.LatestExecutionId)
        .where(process.c.IsRetired == false())
    )


def _build_resource_query() -> Select[*tuple[Any, ...]]:
    return select(resource, process.c.FqProcessName, process.c.ProcessGroup).join(process)


def _build_batch_query() -> Select[*tuple[Any, ...]]:
    def count_processes(*conditions: ColumnElement[bool]) -> ColumnElement[int]:
        is_in_batch = (batch_process.c.BatchId == batch.c.BatchId) & IS_SELECTED
        return select(func.count()).where(is_in_batch, *conditions).scalar_subquery()

    status = batch_process.c.Status
    return select(
        *batch.c[
            "BatchId",
            "ProcessGroup",
            "Status",
            "StartDateTime",
            "EndDateTime",
            "SubmittedBy",
            "Origin",
            "BatchDate",
        ],
        *_label_columns(
            ProcessCount=count_processes(),
            DoneCount=count_processes(status == ProcessStatus.DONE.value),
            ErroredCount=count_processes(status == ProcessStatus.ERRORED.value),
            BlockedCount=count_processes(status == ProcessStatus.BLOCKED.value),
        ),
    )


def _build_dependency_query() -> Select[*tuple[Any, ...]]:
    incoming, outgoing = dependency.alias("barrier_in"), dependency.alias("barrier_out")
    predecessor, successor = process.alias("predecessor"), process.alias("successor")
    is_same_barrier = (incoming.c.ProcessGroup == outgoing.c.ProcessGroup) & (
        incoming.c.BarrierNumber == outgoing.c.BarrierNumber
    )
    return (
        select(
            *_label_columns(
                PredecessorId=predecessor.c.ProcessId,
                PredecessorFqName=predecessor.c.FqProcessName,
                PredecessorStatus=predecessor.c.Status,
                SuccessorId=successor.c.ProcessId,
                SuccessorFqName=successor.c.FqProcessName,
                SuccessorStatus=successor.c.Status,
            )
        )
        .select_from(incoming)
        .join(outgoing, is_same_barrier)
        .join(predecessor, predecessor.c.ProcessId == incoming.c.ProcessId)
        .join(successor, successor.c.ProcessId == outgoing.c.ProcessId)
        .where(incoming.c.IsPredecessor == true(), outgoing.c.IsPredecessor == false())
        .distinct()
    )
