"""Stores alerts and their delivery state. Change them only while holding the store's write lock."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from orchestrator.model.log_values import sanitize_text
from orchestrator.store.queries.search import build_search_condition
from orchestrator.store.store import execute_in_chunks, iter_chunks
from orchestrator.store.tables import alert, alert_delivery


class Alert(NamedTuple):
    """The content of an alert."""

    #: The deduplication key. Only the first alert with a given key is stored.
    key: str
    batch_id: int | None
    title: str
    cause: str
    hint: str
    #: The path of the dashboard's page about the subject, if it has one.
    page_path: str | None = None


class AlertDelivery(NamedTuple):
    """The state of one alert's delivery to one receiver."""

    attempt_count: int
    #: The earliest time of the next attempt.
    not_before: datetime
    sent_at: datetime | None
    error: str | None
    #: The receiver's position in the settings and its URL's scheme, at the time of the attempt.
    receiver_name: str | None = None


class StoredAlert(NamedTuple):
    """An alert that has been raised, with its deliveries."""

    id: int
    raised_at: datetime
    alert: Alert
    #: By receiver.
    deliveries: dict[str, AlertDelivery]


#: In the order of the fields of `AlertDelivery`.
_DELIVERY_COLUMNS = (
    "Attempts",
    "NotBeforeDateTime",
    "SentDateTime",
    "ErrorMessage",
    "ReceiverName",
)
_ALERTS = select(
    *alert.c["AlertId", "RaisedDateTime", "AlertKey", "BatchId", "Title", "Cause", "Remedy"],
    alert.c.PagePath,
)
_OPEN_ALERTS = _ALERTS.where(alert.c.ClosedDateTime.is_(None)).order_by(alert.c.AlertId)


def add_alert(
    connection: Connection, new_alert: Alert, now: datetime, *, needs_delivery: bool
) -> None:
    """Store `new_alert`, unless an alert with its key is already stored."""
    if not has_alert(connection, new_alert.key):
        insert_alerts(connection, [new_alert], now, needs_delivery=needs_delivery)


def insert_alerts(
    connection: Connection, new_alerts: Iterable[Alert], now: datetime, *, needs_delivery: bool
) -> None:
    """Store `new_alerts`, whose keys must not be stored yet."""
    rows = (
        {
            "AlertKey": new_alert.key,
            "BatchId": new_alert.batch_id,
            "RaisedDateTime": now,
            "Title": sanitize_text(new_alert.title),
            "Cause": sanitize_text(new_alert.cause),
            "Remedy": sanitize_text(new_alert.hint),
            "PagePath": new_alert.page_path,
            "ClosedDateTime": None if needs_delivery else now,
        }
        for new_alert in new_alerts
    )
    execute_in_chunks(connection, insert(alert), rows)


def has_alert(connection: Connection, key: str) -> bool:
    return connection.scalar(select(alert.c.AlertId).where(alert.c.AlertKey == key)) is not None


def list_open_alerts(connection: Connection) -> list[StoredAlert]:
    """Return the alerts that some receiver has not received yet, oldest first."""
    return _load_deliveries(connection, connection.execute(_OPEN_ALERTS).all())


def list_latest_alerts(
    connection: Connection, max_count: int, offset: int = 0, search: str = ""
) -> list[StoredAlert]:
    """Return `max_count` alerts that match `search`, after the latest `offset`, oldest first."""
    query = _ALERTS.where(build_search_condition(search, alert.c.Title, alert.c.Cause))
    query = query.order_by(alert.c.AlertId.desc()).offset(offset or None).limit(max_count)
    return _load_deliveries(connection, connection.execute(query).all()[::-1])


def record_delivery(
    connection: Connection, alert_ids: Sequence[int], receiver: str, delivery: AlertDelivery
) -> None:
    """Set the delivery state for `receiver` of each alert in `alert_ids`."""
    delivery_columns = alert_delivery.c
    for chunk in iter_chunks(alert_ids):
        connection.execute(
            delete(alert_delivery).where(
                delivery_columns.AlertId.in_(chunk), delivery_columns.Receiver == receiver
            )
        )
    row = {"Receiver": receiver, **dict(zip(_DELIVERY_COLUMNS, delivery, strict=True))}
    execute_in_chunks(
        connection, insert(alert_delivery), [{**row, "AlertId": alert_id} for alert_id in alert_ids]
    )


def close_alerts(connection: Connection, alert_ids: Collection[int], now: datetime) -> None:
    """Mark the alerts in `alert_ids` as closed at `now`, ending their delivery."""
    for chunk in iter_chunks(list(alert_ids)):
        connection.execute(
            update(alert).where(alert.c.AlertId.in_(chunk)).values(ClosedDateTime=now)
        )


def _load_deliveries(connection: Connection, rows: Sequence[Sequence[Any]]) -> list[StoredAlert]:
    alerts_by_id = {row[0]: StoredAlert(row[0], row[1], Alert(*row[2:]), {}) for row in rows}
    delivery_columns = alert_delivery.c
    query = select(*delivery_columns[("AlertId", "Receiver", *_DELIVERY_COLUMNS)])
    for chunk in iter_chunks(list(alerts_by_id)):
        for alert_id, receiver, *delivery in connection.execute(
            query.where(delivery_columns.AlertId.in_(chunk))
        ):
            alerts_by_id[alert_id].deliveries[receiver] = AlertDelivery(*delivery)
    return list(alerts_by_id.values())
