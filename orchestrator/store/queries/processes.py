"""Read-only queries for the configured processes, and for the history of one process."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, false, func, select

from orchestrator.model.process import Definition
from orchestrator.model.records import decode_record
from orchestrator.store.definition_cache import get_definition
from orchestrator.store.property_xml import parse_property_xml
from orchestrator.store.queries.display_status import build_display_status
from orchestrator.store.queries.executions import IS_WHOLE_SUCCESS
from orchestrator.store.queries.search import build_search_condition
from orchestrator.store.tables import batch_process, execution, process, process_definition


class ListedProcess(NamedTuple):
    """A process as process lists show it."""

    id: int
    name: str
    group: str
    kind: str
    #: The display status in the process's latest batch.
    status: str
    is_enabled: bool
    is_retired: bool
    average_seconds: float | None
    file: str
    line: int
    description: str | None
    owner: str | None
    tags: tuple[str, ...]


class SuccessfulExecution(NamedTuple):
    """The times and logged properties of a successful execution."""

    batch: int
    start: datetime
    end: datetime
    properties: dict[str, str]


_LISTED_PROCESSES = (
    select(
        *process.c["ProcessId", "FqProcessName", "ProcessGroup", "ProcessType"],
        build_display_status(process),
        *process.c["IsEnabled", "IsRetired", "AvgDuration", "SourceFile", "SourceLine"],
        process_definition.c.Definition,
    )
    .join_from(
        process,
        process_definition,
        (process_definition.c.ProcessId == process.c.ProcessId)
        & (process_definition.c.DefinitionVersion == process.c.DefinitionVersion),
    )
    .outerjoin(execution, execution.c.ExecutionId == process.c.LatestExecutionId)
)


def list_processes(
    connection: Connection, search: str, offset: int, limit: int
) -> list[ListedProcess]:
    """Return a page of the active processes whose key contains `search`, in key order."""
    is_match = build_search_condition(search, process.c.ProcessKey)
    query = _LISTED_PROCESSES.where(process.c.IsRetired == false(), is_match)
    query = query.order_by(process.c.ProcessKey).offset(offset).limit(limit)
    return list(map(_build_listed_process, connection.execute(query)))


def find_process(connection: Connection, key: str) -> ListedProcess | None:
    """Return the process whose normalized name is `key`, even if it is retired, or None."""
    rows = connection.execute(_LISTED_PROCESSES.where(process.c.ProcessKey == key)).all()
    return _build_listed_process(rows[0]) if rows else None


def find_latest_batch_id(connection: Connection, process_id: int) -> int | None:
    """Return the id of the last batch in which the process was executed or skipped, or None."""
    query = select(execution.c.BatchId).where(execution.c.ProcessId == process_id)
    batch_id: int | None = connection.scalar(
        query.order_by(execution.c.ExecutionId.desc()).limit(1)
    )
    return batch_id


def is_in_batch(connection: Connection, batch_id: int, process_id: int) -> bool:
    conditions = batch_process.c.BatchId == batch_id, batch_process.c.ProcessId == process_id
    return bool(
        connection.scalar(select(func.count()).select_from(batch_process).where(*conditions))
    )


def list_successes(
    connection: Connection, process_id: int, max_count: int
) -> list[SuccessfulExecution]:
    """Return the process's latest `max_count` successful executions, newest first."""
    query = (
        select(*execution.c["BatchId", "StartDateTime", "EndDateTime", "ExecutionConfiguration"])
        .where(execution.c.ProcessId == process_id, execution.c.ExecutionResult.is_(None))
        .where(IS_WHOLE_SUCCESS)
        .order_by(execution.c.ExecutionId.desc())
        .limit(max_count)
    )
    return [
        SuccessfulExecution._make((*row[:-1], parse_property_xml(row[-1])))
        for row in connection.execute(query)
    ]


def load_definition(connection: Connection, process_id: int, batch_id: int | None) -> Definition:
    """Return the definition of `process_id` that batch `batch_id` uses.

    Return the current definition if `batch_id` is None, or if that batch does not
    contain the process.
    """
    batch_version = select(batch_process.c.DefinitionVersion).where(
        batch_process.c.BatchId == (batch_id or 0), batch_process.c.ProcessId == process_id
    )
    version = func.coalesce(batch_version.scalar_subquery(), process.c.DefinitionVersion)
    query = (
        select(process_definition.c.Definition)
        .join_from(process_definition, process)
        .where(process.c.ProcessId == process_id, process_definition.c.DefinitionVersion == version)
    )
    return decode_record(connection.execute(query).scalar_one(), Definition)


def _build_listed_process(row: Row[*tuple[Any, ...]]) -> ListedProcess:
    definition = get_definition(row.Definition)
    return ListedProcess._make(
        (*row[:-1], definition.description, definition.owner, definition.tags)
    )
