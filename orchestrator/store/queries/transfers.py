"""Read-only queries for the rows that processes have written to output tables."""

from sqlalchemy import Connection, select

from orchestrator.model.execution_log import ROWS_WRITTEN_PROPERTY
from orchestrator.model.status import ExecutionStatus
from orchestrator.store.property_xml import parse_property_xml
from orchestrator.store.tables import batch_process, batch_target, execution


def find_row_writer_ids(connection: Connection, batch_id: int) -> set[int]:
    """Return the ids of the processes that committed at least one output row for `batch_id`."""
    query = select(*execution.c["ProcessId", "ExecutionConfiguration"]).where(
        execution.c.EndStatus == ExecutionStatus.DONE.value,
        execution.c.ExecutionConfiguration.is_not(None),
    )
    queries = [
        query.where(execution.c.BatchId == batch_id),
        # The latest execution can belong to another batch, whose result this batch has adopted.
        *(
            query.join(table, execution.c.ExecutionId == table.c.LatestExecutionId).where(
                table.c.BatchId == batch_id, execution.c.BatchId != batch_id
            )
            for table in (batch_process, batch_target)
        ),
    ]
    return {
        process_id
        for query in queries
        for process_id, xml in connection.execute(query)
        if ROWS_WRITTEN_PROPERTY in xml
        and parse_property_xml(xml).get(ROWS_WRITTEN_PROPERTY, "0") != "0"
    }
