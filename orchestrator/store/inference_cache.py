"""Stores the summary of each SQL text, so that only changed text is parsed."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection, delete, insert, select

from orchestrator.store.store import execute_in_chunks, iter_chunks
from orchestrator.store.tables import parsed_sql


def load_summaries(connection: Connection) -> dict[str, str]:
    """Return every stored summary, by the hash of its text."""
    return {row.TextHash: row.Summary for row in connection.execute(select(parsed_sql))}


def save_summaries(
    connection: Connection, cache: Mapping[str, str], used_keys: Collection[str] | None
) -> None:
    """Store the new entries of `cache`. The caller must hold the store's write lock.

    Unless `used_keys` is None, every entry whose key is not in `used_keys` is deleted.
    """
    stored_keys = set(connection.scalars(select(parsed_sql.c.TextHash)))
    retained_keys = cache.keys() if used_keys is None else cache.keys() & used_keys
    rows = [{"TextHash": key, "Summary": cache[key]} for key in retained_keys - stored_keys]
    execute_in_chunks(connection, insert(parsed_sql), rows)
    for chunk in iter_chunks([] if used_keys is None else list(stored_keys - retained_keys)):
        connection.execute(delete(parsed_sql).where(parsed_sql.c.TextHash.in_(chunk)))
