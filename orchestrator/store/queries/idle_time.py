"""Measures how long restarted batches were idle between their runs."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import Connection, func, select

from orchestrator.model.batch import RESTART_ACTION
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import batch, event, execution

_RESTART_TIME = event.c.EventDateTime
_RESTARTS = (
    select(event.c.BatchId, batch.c.StartDateTime, _RESTART_TIME)
    .add_columns(func.max(execution.c.EndDateTime))
    .add_columns(func.count(execution.c.ExecutionId) - func.count(execution.c.EndDateTime))
    .join_from(event, batch, batch.c.BatchId == event.c.BatchId)
    .outerjoin(
        execution,
        (execution.c.BatchId == event.c.BatchId)
        & (execution.c.StartDateTime < _RESTART_TIME)
        # A user can skip a process while its batch is idle, and that execution has no handler.
        & execution.c.HandlerId.is_not(None),
    )
    .where(event.c.ExecutionId.is_(None), event.c.Message.like(f"{RESTART_ACTION} %"))
    .group_by(event.c.BatchId, batch.c.StartDateTime, _RESTART_TIME)
    .order_by(_RESTART_TIME)
)


def load_idle_seconds(connection: Connection, batch_ids: Iterable[int]) -> dict[int, float]:
    """Return the total time from the end of each run's work to the next restart, by batch id."""
    idle_seconds = defaultdict[int, float](float)
    run_starts: dict[int, datetime] = {}
    for chunk in iter_chunks(batch_ids):
        rows = connection.execute(_RESTARTS.where(event.c.BatchId.in_(chunk)))
        for batch_id, start, restart_time, last_end, open_count in rows:
            idle_since = max(run_starts.get(batch_id, start), last_end or start)
            if not open_count:
                idle_seconds[batch_id] += max(0, (restart_time - idle_since).total_seconds())
            run_starts[batch_id] = restart_time
    return idle_seconds
