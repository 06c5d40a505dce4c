"""Records the batch of each day of a backfill, so that the backfill can be resumed."""

from datetime import date
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from orchestrator.store.tables import backfill_day


class BackfillKey(NamedTuple):
    """The identity of a backfill, apart from its date range."""

    group: str
    #: A digest of the parameters and the selection. Each signature has its own record of a day.
    signature: str


def find_batch_id(connection: Connection, backfill: BackfillKey, day: date) -> int | None:
    """Return the id of the batch that `backfill` ran for `day`, or None."""
    query = select(backfill_day.c.BatchId).where(*_build_day_conditions(backfill, day, day))
    batch_id: int | None = connection.scalar(query)
    return batch_id


def record_backfill_day(
    connection: Connection, backfill: BackfillKey, day: date, batch_id: int
) -> None:
    row = {"ProcessGroup": backfill.group, "Signature": backfill.signature, "BatchId": batch_id}
    connection.execute(insert(backfill_day), {**row, "BatchDate": day.isoformat()})


def delete_backfill_days(
    connection: Connection, backfill: BackfillKey, first_day: date, last_day: date
) -> None:
    """Delete the backfill's records from `first_day` to `last_day`, inclusive."""
    connection.execute(
        delete(backfill_day).where(*_build_day_conditions(backfill, first_day, last_day))
    )


def _build_day_conditions(
    backfill: BackfillKey, first_day: date, last_day: date
) -> list[ColumnElement[bool]]:
    columns = backfill_day.c
    return [
        columns.ProcessGroup == backfill.group,
        columns.Signature == backfill.signature,
        columns.BatchDate.between(first_day.isoformat(), last_day.isoformat()),
    ]
