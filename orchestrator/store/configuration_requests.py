"""Reads and completes the process definitions that usp__ConfigureProcess has queued."""

from typing import NamedTuple

from sqlalchemy import Connection, select, update

from orchestrator.databases import get_database
from orchestrator.store.tables import configuration_request

#: The prefix of the source name of a process that was queued, and so has no file.
SOURCE_PREFIX = "usp__ConfigureProcess#"

_ID = configuration_request.c.ConfigurationRequestId


class ConfigurationRequest(NamedTuple):
    """One call of usp__ConfigureProcess."""

    id: int
    requested_by: str
    xml: str

    @property
    def source(self) -> str:
        """The source name of this definition, which is used instead of a file name."""
        # Padded, because the declaration order is the order of the source names.
        return f"{SOURCE_PREFIX}{self.id:06}"


def list_pending_requests(connection: Connection) -> list[ConfigurationRequest]:
    """Return the committed requests that are still pending, oldest first."""
    query = (
        select(_ID, *configuration_request.c["RequestedBy", "ProcessXml"])
        .where(configuration_request.c.Status == "Pending")
        .order_by(_ID)
    )
    query = get_database(connection.dialect.name).skip_uncommitted_rows(
        query, configuration_request
    )
    return list(map(ConfigurationRequest._make, connection.execute(query)))


def complete_request(
    connection: Connection, request: ConfigurationRequest, error: str | None
) -> None:
    """Mark `request` as Rejected if there is an `error`, and otherwise as Applied."""
    values = {"Status": "Rejected" if error else "Applied", "ErrorMessage": error}
    is_request = configuration_request.c.ConfigurationRequestId == request.id
    connection.execute(update(configuration_request).where(is_request).values(values))
