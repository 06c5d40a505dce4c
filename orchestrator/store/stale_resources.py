"""Stores which resources have stayed stale since their alert. Change it under the write lock."""

from collections.abc import Collection
from hashlib import sha256

from sqlalchemy import Connection, delete, insert, select

from orchestrator.store.store import execute_in_chunks, iter_chunks
from orchestrator.store.tables import stale_resource


def compute_digest(resource_key: str) -> str:
    """Return the digest of `resource_key`, which may itself be too long for an index."""
    return sha256(resource_key.encode()).hexdigest()


def load_digests(connection: Connection) -> set[str]:
    return set(connection.scalars(select(stale_resource.c.ResourceDigest)))


def add_digests(connection: Connection, digests: Collection[str]) -> None:
    execute_in_chunks(connection, insert(stale_resource), ({"ResourceDigest": d} for d in digests))


def delete_digests(connection: Connection, digests: Collection[str]) -> None:
    for chunk in iter_chunks(digests):
        connection.execute(delete(stale_resource).where(stale_resource.c.ResourceDigest.in_(chunk)))
