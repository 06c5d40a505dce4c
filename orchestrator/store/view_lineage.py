"""Stores the direct sources of each database view, once however many processes read the view."""

import json
from collections.abc import Collection, Mapping

from sqlalchemy import Connection, delete, insert, select

from orchestrator.store.tables import view_lineage

#: The names of the sources, by scope key and the name of the view.
ViewSourceNames = Mapping[str, Mapping[str, Collection[str]]]


def load_view_sources(connection: Connection) -> ViewSourceNames:
    rows = connection.execute(select(*view_lineage.c["ScopeKey", "Sources"]))
    return {scope_key: json.loads(text) for scope_key, text in rows}


def save_view_sources(connection: Connection, changes: ViewSourceNames) -> None:
    """Replace the sources of the names in `changes`. A name without sources is deleted.

    The caller must hold the store's write lock.
    """
    stored = load_view_sources(connection) if changes else {}
    for scope_key, changed_views in changes.items():
        old_views = stored.get(scope_key, {})
        views = {v: sorted(names) for v, names in {**old_views, **changed_views}.items() if names}
        if views != old_views:
            connection.execute(delete(view_lineage).where(view_lineage.c.ScopeKey == scope_key))
            text = json.dumps(views, separators=(",", ":"), sort_keys=True)
            connection.execute(insert(view_lineage).values(ScopeKey=scope_key, Sources=text))
