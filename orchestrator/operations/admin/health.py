"""Health checks of the store and the services, cheap enough to run every few seconds."""

import re
from datetime import timedelta

from sqlalchemy import Connection

from orchestrator.config.project import Project
from orchestrator.model.errors import PreconditionError
from orchestrator.model.formatting import format_names
from orchestrator.model.names import normalize_name
from orchestrator.store import batches, lease, schedules, services
from orchestrator.store.clock import get_store_time
from orchestrator.store.schema import open_store_read_only
from orchestrator.store.services import ServiceType
from orchestrator.store.store import Store
from orchestrator.system.identity import get_host_name
lazy from orchestrator.system.process_tree import is_process_running

#: A coordinator advances each schedule's position every ten seconds, except during its submission.
_MAX_SCHEDULE_LAG = timedelta(minutes=2)


def check_store(store: Store) -> None:
    """Raise if the store cannot be read."""
    with store.connect() as connection:
        lease.read_lease(connection)


def list_healthy_services(project: Project, service: str) -> list[str]:
    """Return the names of this host's live services of type `service`. Raise if there are none.

    A worker sends heartbeats only while it consumes messages, so this also checks the broker.
    """
    service_type = ServiceType[service.upper()]
    store = open_store_read_only(project)
    if store is None:
        raise PreconditionError(f"There is no store yet, so no {service} runs. Check `store`.")
    with store, store.connect() as connection:
        live_names = services.load_live_services(connection, service_type, project.lease_seconds)
        is_coordinator = service_type is ServiceType.COORDINATOR
        stalled_names = _find_stalled_schedules(connection, project) if is_coordinator else []
    host = get_host_name()
    # A coordinator's name has a random suffix after the process id.
    local_name_pattern = re.compile(rf"@{re.escape(host)}:(\d+)(?: \(\w+\))?$")
    # The row of a killed service stays live for `lease_seconds`.
    names = [
        name
        for name in live_names
        if (match := local_name_pattern.search(name)) and is_process_running(int(match[1]))
    ]
    if not names:
        raise PreconditionError(
            f"No {service} on {host} is running and has sent a heartbeat in the last "
            f"{project.lease_seconds:g} s. Read its log, or run `orchestrator doctor`."
        )
    if stalled_names:
        raise PreconditionError(
            f"These schedules have stalled for over {_MAX_SCHEDULE_LAG.seconds} s: "
            f"{format_names(stalled_names)}. Read the coordinator's log, or run "
            "`orchestrator doctor`."
        )
    return names


def _find_stalled_schedules(connection: Connection, project: Project) -> list[str]:
    """Return the names of the enabled schedules that have stalled.

    A schedule has stalled if the time up to which its due times have been handled is more
    than `_MAX_SCHEDULE_LAG` ago, unless its group has a batch that is running or that ended
    within that period.
    """
    threshold = get_store_time(connection) - _MAX_SCHEDULE_LAG
    names = []
    for name, position in schedules.load_positions(connection).items():
        schedule = project.schedules.get(name)
        if schedule and schedule.enabled and position < threshold:
            last_batch = batches.find_last_started_batch(connection, normalize_name(schedule.group))
            if last_batch is None or (last_batch.end and last_batch.end < threshold):
                names.append(name)
    return names
