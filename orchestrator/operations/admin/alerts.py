"""Lists the latest alerts, and tests their receivers."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Literal, NamedTuple

from orchestrator.alerts.packing import build_test_message
from orchestrator.alerts.receiver import AlertReceiver
from orchestrator.config.project import SETTINGS_FILE, Project
from orchestrator.model.errors import InvalidInputError, PreconditionError
from orchestrator.store import alerts
from orchestrator.store.alerts import StoredAlert
from orchestrator.store.store import Store


class ReceiverDelivery(NamedTuple):
    """The result of the latest attempt to send an alert to one receiver."""

    receiver: str
    status: Literal["Sent", "Sending", "Failed"]
    sent_at: datetime | None
    attempt_count: int
    error: str | None


class AlertSummary(NamedTuple):
    raised_at: datetime
    batch_id: int | None
    title: str
    cause: str
    hint: str
    page_path: str | None
    #: One for each receiver to which delivery has been attempted.
    deliveries: list[ReceiverDelivery]

    @property
    def delivery_status(self) -> str:
        """A summary of `deliveries` on one line, with the first error."""
        count = len(self.deliveries)
        sent_count = sum(delivery.status == "Sent" for delivery in self.deliveries)
        failure = next((delivery for delivery in self.deliveries if delivery.error), None)
        if not sent_count:
            return f"Failed: {failure.error}" if failure else "Not sent"
        if sent_count == count:
            return "Sent"
        detail = f". {failure.receiver} failed: {failure.error}" if failure else ""
        return f"Sent to {sent_count} of {count} receivers{detail}"


def list_alerts(store: Store, count: int, offset: int = 0, search: str = "") -> list[AlertSummary]:
    with store.connect() as connection:
        stored_alerts = alerts.list_latest_alerts(connection, count, offset, search)
    return list(map(_summarize_alert, stored_alerts))


def send_test_alert(project: Project) -> int:
    """Send a test message to each alert receiver, and return the receiver count.

    Raise InvalidInputError if `project` has no receiver, and PreconditionError if any
    delivery fails.
    """
    if not project.alerts:
        raise InvalidInputError(
            f'There is no receiver. Add urls = ["..."] under [alerts] in {SETTINGS_FILE}.'
        )
    receivers = list(map(AlertReceiver, project.alerts))
    _, title, body = build_test_message(project)
    with ThreadPoolExecutor(len(receivers)) as executor:
        errors = executor.map(lambda receiver: receiver.send_message(title, body), receivers)
    failures = [f"Receiver {number}: {error}" for number, error in enumerate(errors, 1) if error]
    if failures:
        raise PreconditionError("\n".join(failures))
    return len(project.alerts)


def _summarize_alert(stored_alert: StoredAlert) -> AlertSummary:
    deliveries = [
        ReceiverDelivery(
            delivery.receiver_name or "Receiver",
            "Sent" if delivery.sent_at else "Failed" if delivery.error else "Sending",
            delivery.sent_at,
            delivery.attempt_count,
            delivery.error,
        )
        for delivery in stored_alert.deliveries.values()
    ]
    deliveries.sort(key=lambda delivery: delivery.receiver)
    alert = stored_alert.alert
    return AlertSummary(
        stored_alert.raised_at,
        alert.batch_id,
        alert.title,
        alert.cause,
        alert.hint,
        alert.page_path,
        deliveries,
    )
