"""Distinguishes a store from its copies, which have the same InstallationId."""

import hashlib

from sqlalchemy import Connection

from orchestrator.databases import get_database


def get_instance_id(connection: Connection) -> str:
    """Return an id that is equal for all connections to one running database.

    The id does not depend on the host name or the driver. It changes at a restart or a failover.
    Both events also close every connection, so the id is cached on `connection`.
    """
    if "instance_id" not in connection.info:
        description = get_database(connection.dialect.name).describe_store_instance(connection)
        digest = hashlib.sha256(description.encode())
        connection.info["instance_id"] = digest.hexdigest()[:12]
    return str(connection.info["instance_id"])
