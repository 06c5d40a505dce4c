"""Raises one alert each time that a resource with `max_age_hours` becomes stale."""

from collections.abc import Mapping, Set
from datetime import datetime, timedelta
from uuid import uuid4

from orchestrator.alerts.messages import format_owners
from orchestrator.alerts.pages import FRESHNESS_PAGE
from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.operations.reports.freshness import list_monitored_freshness
from orchestrator.services.throttle import CpuThrottle
from orchestrator.state.freshness import ResourceFreshness, StaleCause, StaleRule
from orchestrator.store import alerts, stale_resources
from orchestrator.store.alerts import Alert
from orchestrator.store.clock import get_store_time
from orchestrator.store.queries.freshness import list_pending_process_ids, load_creation_times
from orchestrator.store.store import Store

_MIN_INTERVAL_SECONDS = 5
_HINT = "List the stale resources with: orchestrator freshness --stale"


class FreshnessMonitor:
    """Checks the resources, less often the longer a check takes."""

    def __init__(self, settings: SettingsReloader, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._throttle = CpuThrottle(_MIN_INTERVAL_SECONDS)

    def run_once(self) -> None:
        project = self._settings.current
        if project.max_age_hours and self._throttle.is_due:
            with self._throttle.measure_run():
                raise_stale_alerts(project, self._store)


def raise_stale_alerts(project: Project, store: Store) -> None:
    """Raise an alert for each resource that has become stale since the last call.

    The alerts are stored in one transaction, so that a receiver gets them as one burst.
    """
    with store.connect() as connection:
        alerted_digests = stale_resources.load_digests(connection)
        # Read on both sides of the writes, since a batch may end or start in between.
        pending_ids = list_pending_process_ids(connection)
        stale_rows = {
            stale_resources.compute_digest(row.key): row
            for row in list_monitored_freshness(connection, project)
            if row.is_stale
        }
        new_rows = {d: row for d, row in stale_rows.items() if d not in alerted_digests}
        if new_rows:
            pending_ids |= list_pending_process_ids(connection)
        creation_times = load_creation_times(connection) if new_rows else {}
        now = get_store_time(connection)
    new_alerts = {
        digest: alert
        for digest, row in new_rows.items()
        if (alert := _build_alert(row, pending_ids, creation_times, now))
    }
    fresh_digests = alerted_digests - stale_rows.keys()
    if not (new_alerts or fresh_digests):
        return
    masker = SecretMasker(project)
    with store.write_transaction() as (connection, now):
        # Another coordinator may have raised some of the alerts meanwhile.
        for digest in stale_resources.load_digests(connection):
            new_alerts.pop(digest, None)
        stale_resources.delete_digests(connection, fresh_digests)
        stale_resources.add_digests(connection, new_alerts)
        masked_alerts = (a._replace(cause=masker.mask(a.cause)) for a in new_alerts.values())
        alerts.insert_alerts(connection, masked_alerts, now, needs_delivery=bool(project.alerts))


def _build_alert(
    row: ResourceFreshness,
    pending_ids: Set[int],
    creation_times: Mapping[int, datetime],
    now: datetime,
) -> Alert | None:
    """Return the alert for the stale `row`, or None if none of its causes needs one yet."""

    def needs_alert(cause: StaleCause) -> bool:
        is_pending = not pending_ids.isdisjoint(cause.process_ids)
        if cause.rule is StaleRule.NEVER_WRITTEN:
            created_at = min(creation_times.get(i, now) for i in cause.process_ids)
            # A running batch may just have found a new member of a target group.
            is_new_member = is_pending and cause.summary.target is not None
            max_age = timedelta(seconds=row.max_age_seconds or 0)
            return now - created_at >= max_age and not is_new_member
        return not (cause.rule is StaleRule.NEWER_INPUT and is_pending)

    if (cause := next(filter(needs_alert, row.causes), None)) is None:
        return None
    title = f"{row.name} is stale{format_owners([row.owner])}"
    return Alert(f"stale {uuid4().hex}", None, title, cause.reason, _HINT, FRESHNESS_PAGE)
