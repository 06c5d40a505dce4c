"""Sends the open alerts to their receivers."""

from orchestrator.alerts.notifier import Notifier
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.store import alerts, clock
from orchestrator.store.store import Store


class AlertSender:
    """Sends the open alerts through a `Notifier`.

    Nothing is sent while a clock step is unconfirmed, because the step could expire an
    alert early.
    """

    def __init__(self, settings: SettingsReloader, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._notifier = Notifier(settings, store)

    def run_once(self) -> None:
        if not self._settings.current.alerts:
            return
        with self._store.connect() as connection:
            now = self._store.clock.read_time(connection)
            if self._store.clock.has_unconfirmed_step or not alerts.list_open_alerts(connection):
                return
            clock.reset_future_alert_times(connection, now)
        self._notifier.run_once()

    def flush_alerts(self, timeout_seconds: float) -> None:
        self._notifier.flush_alerts(timeout_seconds)
