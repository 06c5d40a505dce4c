"""Raises an alert when the settings files become invalid."""

import hashlib
import logging

from orchestrator.alerts.messages import raise_alert
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.store.alerts import Alert
from orchestrator.store.store import Store

log = logging.getLogger(__name__)


class SettingsMonitor:
    """Logs each settings error once, and raises an alert for it.

    The error would otherwise go unnoticed until the service restarts.
    """

    def __init__(self, settings: SettingsReloader, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._reported_message: str | None = None

    def run_once(self) -> None:
        project, message = self._settings.current, self._settings.error_message
        if message and message != self._reported_message:
            log.error("%s", message)
            digest = hashlib.sha256(f"{project.settings_files} {message}".encode()).hexdigest()
            title = "The settings are invalid, and are not all applied"
            hint = "Correct the settings, and check them with: orchestrator doctor"
            alert = Alert(f"settings {digest}", None, title, message, hint)
            with self._store.write_transaction() as (connection, now):
                raise_alert(connection, project, alert, now)
        self._reported_message = message
