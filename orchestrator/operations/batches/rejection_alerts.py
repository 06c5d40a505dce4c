"""Creates and sends the alert for a rejected batch, even without a coordinator."""

import uuid
from contextlib import suppress

from orchestrator.alerts.messages import format_group_owners, raise_alert
from orchestrator.alerts.notifier import Notifier
from orchestrator.config.project import Project
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.model.errors import OrchestratorError, PreconditionError
from orchestrator.operations.lookup import has_coordinator_service
from orchestrator.store.alerts import Alert
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.store import Store

#: How long a program that is about to exit waits for its alerts to be sent.
FLUSH_TIMEOUT_SECONDS = 10


def report_rejection(
    project: Project, store: Store, group: str | None, hint: str, error: OrchestratorError
) -> None:
    """Store and send an alert that an unattended command's batch of `group` was rejected.

    `error` is the cause of the rejection, and `hint` is the suggested action.
    """
    with suppress(PreconditionError):
        with store.connect() as connection:
            title = f"A batch was rejected{format_group_owners(connection, group)}"
        alert = Alert(f"rejected {uuid.uuid4()}", None, title, str(error), hint)
        _save_alert(project, store, alert)
        send_pending_alerts(project, store)


def send_pending_alerts(project: Project, store: Store) -> None:
    """Send the open alerts from this program, unless a coordinator service will send them."""
    if project.alerts and not has_coordinator_service(project, store):
        Notifier(SettingsReloader(project), store).flush_alerts(FLUSH_TIMEOUT_SECONDS)


@retry_on_deadlock
def _save_alert(project: Project, store: Store, alert: Alert) -> None:
    with store.write_transaction() as (connection, now):
        raise_alert(connection, project, alert, now)
