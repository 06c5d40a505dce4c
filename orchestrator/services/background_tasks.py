"""The periodic tasks beside every coordinator: deadlines, freshness, alerts and retention."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.model.errors import PreconditionError
from orchestrator.operations.batches.rejection_alerts import FLUSH_TIMEOUT_SECONDS
from orchestrator.operations.lookup import has_coordinator_service
from orchestrator.services.periodic import PeriodicTasks
from orchestrator.services.tasks.alert_sender import AlertSender
from orchestrator.services.tasks.deadline_monitor import DeadlineMonitor
from orchestrator.services.tasks.freshness_monitor import FreshnessMonitor
from orchestrator.services.tasks.retention import RetentionTask
from orchestrator.store.store import Store


@contextmanager
def run_background_tasks(
    settings: SettingsReloader, store: Store, *, is_permanent: bool
) -> Iterator[PeriodicTasks]:
    """Run the periodic tasks until the `with` block ends, and then send the remaining alerts.

    Unless `is_permanent`, the tasks run only while no permanent coordinator service is running,
    because that service's environment is authoritative.
    """
    alert_sender, tasks = AlertSender(settings, store), PeriodicTasks()

    def run_task_if_responsible(task: Callable[[], None]) -> None:
        if is_permanent or not has_coordinator_service(settings.current, store):
            task()

    for task, interval_seconds in (
        (DeadlineMonitor(settings, store).run_once, 1),
        (FreshnessMonitor(settings, store).run_once, 1),
        (alert_sender.run_once, 1),
        (RetentionTask(store).run_once, 5),
    ):
        tasks.start_periodic_task(partial(run_task_if_responsible, task), interval_seconds)
    try:
        yield tasks
    finally:
        tasks.shut_down()
        with suppress(PreconditionError):
            if settings.current.alerts:
                run_task_if_responsible(partial(alert_sender.flush_alerts, FLUSH_TIMEOUT_SECONDS))
