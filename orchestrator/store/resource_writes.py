"""Stores the writes of resources. Readers load only the rows that are not superseded."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, delete, false, insert, select, true, update

from orchestrator.model.resource_writes import ResourceWrite, WriteOutcome
from orchestrator.store import compiled_statements
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import batch_process, execution, resource_write

#: In the order of the fields of `ResourceWrite`.
_COLUMN_NAMES = (
    *("ResourceKey", "FqResourceName", "ProcessId", "ExecutionId", "BatchId", "Target"),
    *("Environment", "StartDateTime", "EndDateTime", "Outcome"),
)
_INSERT = insert(resource_write).inline()
_IS_CURRENT = resource_write.c.IsSuperseded == false()


def add_writes(connection: Connection, writes: Sequence[ResourceWrite]) -> None:
    rows = [
        dict(zip(_COLUMN_NAMES, write, strict=True))
        | {"Outcome": write.outcome.value, "IsSuperseded": False}
        for write in writes
    ]
    compiled_statements.execute_many(connection, _INSERT, rows)


def delete_writes(connection: Connection, process_id: int, execution_id: int) -> None:
    """Delete the writes of `execution_id`, which has been found to have changed nothing.

    They may have superseded earlier Partial writes, so those of `process_id` become current until
    the next `mark_superseded`.
    """
    columns = resource_write.c
    is_of_process = columns.ProcessId == process_id
    connection.execute(
        update(resource_write)
        .where(columns.IsSuperseded == true(), is_of_process)
        .where(columns.Outcome == WriteOutcome.PARTIAL.value)
        .values(IsSuperseded=False)
    )
    connection.execute(
        delete(resource_write).where(
            _IS_CURRENT, is_of_process, columns.ExecutionId == execution_id
        )
    )


def find_execution_start(connection: Connection, execution_id: int) -> datetime | None:
    query = select(execution.c.StartDateTime).where(execution.c.ExecutionId == execution_id)
    start: datetime | None = connection.scalar(query)
    return start


def mark_superseded(connection: Connection, batch_id: int | None = None) -> None:
    """Mark the superseded writes of the processes in `batch_id`, or of all processes.

    A write supersedes only earlier writes of the same resource, process, target and environment. A
    Complete write supersedes all of those, and another write those that have its own outcome.
    """
    columns = resource_write.c
    query = select(
        *columns["ExecutionId", "ResourceWriteId", "Outcome"],
        *columns["ResourceKey", "ProcessId", "Target", "Environment"],
    ).where(_IS_CURRENT)
    if batch_id is not None:
        process_ids = select(batch_process.c.ProcessId).where(batch_process.c.BatchId == batch_id)
        query = query.where(columns.ProcessId.in_(process_ids))
    later_writes: set[tuple[object, ...]] = set()
    superseded_ids = []
    for _, write_id, outcome, *key in sorted(map(tuple, connection.execute(query)), reverse=True):
        if (outcome, *key) in later_writes or (WriteOutcome.COMPLETE, *key) in later_writes:
            superseded_ids.append(write_id)
        later_writes.add((outcome, *key))
    for chunk in iter_chunks(superseded_ids):
        connection.execute(
            update(resource_write)
            .where(columns.ResourceWriteId.in_(chunk))
            .values(IsSuperseded=True)
        )


def load_current_writes(connection: Connection, environment: str | None) -> list[ResourceWrite]:
    """Return the writes in `environment` that are not superseded."""
    is_in_environment: ColumnElement[bool] = resource_write.c.Environment == (environment or None)
    query = select(*resource_write.c[_COLUMN_NAMES]).where(_IS_CURRENT, is_in_environment)
    return [
        ResourceWrite._make((*row[:-1], WriteOutcome(row[-1]))) for row in connection.execute(query)
    ]
