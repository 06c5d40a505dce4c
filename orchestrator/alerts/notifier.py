"""Sends alerts, with one thread per receiver."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from sqlalchemy import Connection

from orchestrator.alerts.packing import build_messages
from orchestrator.alerts.receiver import SEND_TIMEOUT_SECONDS, AlertReceiver, format_receiver_name
from orchestrator.config.secrets import SecretMasker
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.model.errors import PreconditionError
from orchestrator.store import alerts
from orchestrator.store.alerts import AlertDelivery, StoredAlert
from orchestrator.store.clock import get_store_time
from orchestrator.store.retry import retry_while_unavailable
from orchestrator.store.store import Store

log = logging.getLogger(__name__)

#: A burst is sent after this long without a new alert, or once it has lasted this long.
_DEBOUNCE_INTERVAL, _MAX_BURST_DURATION = timedelta(seconds=2), timedelta(seconds=10)
#: After this, a sender that has recorded no result is assumed to have died.
_CLAIM_DURATION = timedelta(seconds=SEND_TIMEOUT_SECONDS + 30)
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 2, 900
_MAX_ALERT_AGE = timedelta(days=1)
_POLL_INTERVAL_SECONDS = 0.1


class Notifier:
    def __init__(self, settings: SettingsReloader, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._threads: dict[str, threading.Thread] = {}

    def run_once(self, *, skip_debounce: bool = False) -> None:
        """Start the deliveries that are due.

        With `skip_debounce`, do not wait for the current burst of alerts to end.
        """
        templates = {
            get_receiver_id(template): template for template in self._settings.current.alerts
        }
        if not templates:
            return
        with self._store.connect() as connection:
            open_alerts = alerts.list_open_alerts(connection)
            if not open_alerts:
                return
            now = get_store_time(connection)
            finished_ids = [
                stored.id
                for stored in open_alerts
                if _is_delivery_finished(stored, list(templates), now)
            ]
            alerts.close_alerts(connection, finished_ids, now)
        for number, (receiver_id, template) in enumerate(templates.items(), 1):
            due = _list_due_alerts(open_alerts, receiver_id, now)
            is_busy = receiver_id in self._threads and self._threads[receiver_id].is_alive()
            if due and not is_busy and (skip_debounce or _is_burst_complete(due, now)):
                arguments = template, format_receiver_name(number, template)
                thread = threading.Thread(target=self._deliver_alerts, args=arguments, daemon=True)
                self._threads[receiver_id] = thread
                thread.start()

    def flush_alerts(self, timeout_seconds: float) -> None:
        """Send alerts for up to `timeout_seconds`. The next coordinator sends the rest."""
        deadline = time.monotonic() + timeout_seconds
        while True:
            # A receiver that was busy with an earlier message may have another one due.
            was_sending = self._is_sending()
            self.run_once(skip_debounce=True)
            if not (was_sending or self._is_sending()) or time.monotonic() >= deadline:
                break
            time.sleep(_POLL_INTERVAL_SECONDS)
        self.run_once()

    def _is_sending(self) -> bool:
        return any(thread.is_alive() for thread in list(self._threads.values()))

    def _deliver_alerts(self, template: str, receiver_name: str) -> None:
        receiver_id = get_receiver_id(template)
        with suppress(PreconditionError):
            with self._store.write_transaction() as (connection, now):
                due = _list_due_alerts(alerts.list_open_alerts(connection), receiver_id, now)
                ids = [stored.id for stored in due]
                deliveries = (
                    stored.deliveries[receiver_id]
                    for stored in due
                    if receiver_id in stored.deliveries
                )
                attempt_count = 1 + max(
                    (delivery.attempt_count for delivery in deliveries), default=0
                )
                claim = AlertDelivery(
                    attempt_count, now + _CLAIM_DURATION, None, None, receiver_name
                )
                alerts.record_delivery(connection, ids, receiver_id, claim)
            client = AlertReceiver(template)
            for count, title, body in build_messages(
                self._settings.current, [stored.alert for stored in due], client.can_fit
            ):
                if error := client.send_message(title, body):
                    self._record_failure(ids, receiver_id, claim, error)
                    break
                self._record_success(ids[:count], ids[count:], receiver_id, claim)
                del ids[:count]

    def _record_failure(
        self, ids: list[int], receiver_id: str, claim: AlertDelivery, error: str
    ) -> None:
        error = SecretMasker(self._settings.current).mask(error)
        log.warning("An alert could not be sent, and will be tried again: %s", error)
        backoff_seconds = min(
            _INITIAL_BACKOFF_SECONDS * 2 ** min(claim.attempt_count - 1, 20), _MAX_BACKOFF_SECONDS
        )

        def write_record(connection: Connection, now: datetime) -> None:
            failure = claim._replace(
                not_before=now + timedelta(seconds=backoff_seconds), error=error
            )
            alerts.record_delivery(connection, ids, receiver_id, failure)

        self._commit_with_retries(write_record)

    def _record_success(
        self, sent_ids: list[int], pending_ids: list[int], receiver_id: str, claim: AlertDelivery
    ) -> None:
        """Record `sent_ids` as sent, and renew the claim on `pending_ids` for the next message."""

        def write_record(connection: Connection, now: datetime) -> None:
            success = claim._replace(not_before=now, sent_at=now)
            alerts.record_delivery(connection, sent_ids, receiver_id, success)
            renewed_claim = claim._replace(not_before=now + _CLAIM_DURATION)
            alerts.record_delivery(connection, pending_ids, receiver_id, renewed_claim)

        self._commit_with_retries(write_record)

    def _commit_with_retries(self, write_record: Callable[[Connection, datetime], None]) -> None:
        """Commit a delivery record, retrying in an outage so that no message is sent twice."""

        def commit_record() -> None:
            with self._store.write_transaction() as (connection, now):
                write_record(connection, now)

        retry_while_unavailable(commit_record, interval_seconds=1)


def get_receiver_id(template: str) -> str:
    """Return the id under which a receiver is stored: a hash of its URL `template`.

    The URL itself is not stored, since it may be a secret.
    """
    return hashlib.sha256(template.encode()).hexdigest()[:16]


def _list_due_alerts(
    open_alerts: Sequence[StoredAlert], receiver_id: str, now: datetime
) -> list[StoredAlert]:
    return [
        stored
        for stored in open_alerts
        if (last := stored.deliveries.get(receiver_id)) is None
        or (last.sent_at is None and last.not_before <= now)
    ]


def _is_burst_complete(burst: Sequence[StoredAlert], now: datetime) -> bool:
    return (
        now - burst[-1].raised_at >= _DEBOUNCE_INTERVAL
        or now - burst[0].raised_at >= _MAX_BURST_DURATION
    )


def _is_delivery_finished(stored: StoredAlert, receiver_ids: Sequence[str], now: datetime) -> bool:
    deliveries = [stored.deliveries.get(receiver_id) for receiver_id in receiver_ids]
    is_old = now - stored.raised_at >= _MAX_ALERT_AGE
    return all(delivery and (delivery.sent_at or is_old) for delivery in deliveries)
