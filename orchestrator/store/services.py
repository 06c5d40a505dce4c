"""Stores the heartbeats of workers and coordinator services."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import Connection, delete, insert, select, update

from orchestrator import __version__
from orchestrator.store.clock import get_store_time
from orchestrator.store.columns import Now
from orchestrator.store.tables import service

_RETENTION_PERIOD = timedelta(days=1)


class ServiceType(StrEnum):
    COORDINATOR = "Coordinator"
    WORKER = "Worker"


class ServiceRecord(NamedTuple):
    """The capacity and the software version that a service reports."""

    slots: int
    queues: frozenset[str]
    version: str


def record_heartbeat(
    connection: Connection,
    name: str,
    service_type: ServiceType,
    slots: int = 0,
    queues: Iterable[str] = (),
) -> None:
    """Update the service's heartbeat. Its first heartbeat also deletes long-expired services."""
    values = {"HeartbeatDateTime": Now(), "Slots": slots, "Queues": " ".join(sorted(queues))}
    if connection.execute(
        update(service).where(service.c.ServiceName == name).values(values)
    ).rowcount:
        return
    now = get_store_time(connection)
    connection.execute(delete(service).where(service.c.HeartbeatDateTime < now - _RETENTION_PERIOD))
    connection.execute(
        insert(service).values(
            ServiceName=name, ServiceType=service_type.value, SoftwareVersion=__version__, **values
        )
    )


def delete_service(connection: Connection, name: str) -> None:
    connection.execute(delete(service).where(service.c.ServiceName == name))


def load_live_services(
    connection: Connection, service_type: ServiceType, lease_seconds: float
) -> dict[str, ServiceRecord]:
    """Return the services whose heartbeat is within `lease_seconds` of now, by name."""
    query = select(service, Now().label("now")).where(service.c.ServiceType == service_type.value)
    return {
        row.ServiceName: ServiceRecord(
            row.Slots, frozenset(row.Queues.split()), row.SoftwareVersion
        )
        for row in connection.execute(query)
        # A heartbeat that far in the future predates a backward step of the clock.
        if abs(row.now - row.HeartbeatDateTime).total_seconds() < lease_seconds
    }


def load_last_heartbeats(connection: Connection, service_type: ServiceType) -> dict[str, datetime]:
    """Return the last heartbeat of each service that has not shut down, by name.

    A service is omitted once `_RETENTION_PERIOD` has passed since that heartbeat.
    """
    query = select(service, Now().label("now")).where(service.c.ServiceType == service_type.value)
    return {
        row.ServiceName: row.HeartbeatDateTime
        for row in connection.execute(query)
        if row.now - row.HeartbeatDateTime < _RETENTION_PERIOD
    }


def has_live_coordinator(connection: Connection, lease_seconds: float) -> bool:
    return bool(load_live_services(connection, ServiceType.COORDINATOR, lease_seconds))
