"""Read-only queries for the statuses of many processes in many batches."""

from collections.abc import Sequence

from sqlalchemy import Connection, false, select

from orchestrator.store.batch_jobs import IS_SELECTED
from orchestrator.store.queries.display_status import build_display_status
from orchestrator.store.queries.search import build_search_condition
from orchestrator.store.tables import batch_process, execution, process


def list_process_names(
    connection: Connection, group: str, search: str, offset: int, limit: int
) -> list[tuple[int, str]]:
    """Return the ids and names of a page of the active processes of `group`, in key order."""
    query = (
        select(*process.c["ProcessId", "FqProcessName"])
        .where(process.c.ProcessGroup == group, process.c.IsRetired == false())
        .where(build_search_condition(search, process.c.ProcessKey))
        .order_by(process.c.ProcessKey)
    )
    return [(row[0], row[1]) for row in connection.execute(query.offset(offset).limit(limit))]


def load_display_statuses(
    connection: Connection, batch_ids: Sequence[int], process_ids: Sequence[int] | None = None
) -> dict[tuple[int, int], str]:
    """Return the display statuses of the selected processes, by batch id and process id.

    `process_ids` defaults to all processes. Each id is a parameter, so pass at most a page of them.
    """
    query = (
        select(*batch_process.c["BatchId", "ProcessId"], build_display_status(batch_process))
        .outerjoin_from(
            batch_process, execution, execution.c.ExecutionId == batch_process.c.LatestExecutionId
        )
        .where(batch_process.c.BatchId.in_(batch_ids), IS_SELECTED)
    )
    if process_ids is not None:
        query = query.where(batch_process.c.ProcessId.in_(process_ids))
    rows = connection.execute(query).all()
    return {(row[0], row[1]): row[2] for row in rows}
