"""Loads the effects of ended executions, which determine whether they may be repeated."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, case, exists, select

from orchestrator.model.execution import Effect
from orchestrator.store.executions import COULD_OVERLAP
from orchestrator.store.store import iter_chunks
from orchestrator.store.tables import event, execution, handler


class StoredOutcome(NamedTuple):
    """The stored effect of an ended execution, with the data that determines it."""

    batch_id: int
    effect: Effect
    #: Whether the execution was lost, may still be running, and can be terminated only from
    #: its own machine.
    could_overlap: bool
    has_logged_rows: bool
    has_logged_watermark: bool
    handler: str
    start: datetime


_HAS_LOGGED_ROWS = exists().where(
    event.c.BatchId == execution.c.BatchId,
    event.c.ExecutionId == execution.c.ExecutionId,
    event.c.RowsAffected > 0,
)
_OUTCOMES = (
    select(*execution.c["ExecutionId", "BatchId", "Effect"], COULD_OVERLAP)
    .add_columns(
        *(
            case((condition, 1), else_=0)
            for condition in (_HAS_LOGGED_ROWS, execution.c.Watermark > "")
        )
    )
    .add_columns(handler.c.HandlerName, execution.c.StartDateTime)
    .join_from(execution, handler)
    .where(execution.c.EndDateTime.is_not(None))
)


def load_outcomes(connection: Connection, execution_ids: Iterable[int]) -> dict[int, StoredOutcome]:
    """Return the outcome of each execution that has started and ended, by id."""
    return {
        execution_id: StoredOutcome(
            batch_id, Effect(effect), bool(overlap), bool(rows), bool(watermark), name, start
        )
        for chunk in iter_chunks(execution_ids)
        for execution_id, batch_id, effect, overlap, rows, watermark, name, start in (
            connection.execute(_OUTCOMES.where(execution.c.ExecutionId.in_(chunk)))
        )
    }
