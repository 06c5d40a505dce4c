"""Reads a SQLite catalog in two queries."""

from orchestrator.databases.catalog import (
    CatalogLink,
    CatalogListing,
    CatalogObject,
    ObjectKind,
    get_foreign_key_link_kinds,
)
from orchestrator.databases.query import RunQuery

_OBJECTS = """
    SELECT name, type, CASE WHEN type IN ('view', 'trigger') THEN sql ELSE '' END,
        CASE WHEN type IN ('index', 'trigger') THEN tbl_name ELSE '' END
    FROM sqlite_master
"""
_FOREIGN_KEYS = """
    SELECT k."table", t.name, k.on_delete, k.on_update, k."to"
    FROM sqlite_master t, pragma_foreign_key_list(t.name) k WHERE t.type = 'table'
"""


def read_listing(run_query: RunQuery) -> CatalogListing:
    objects = [
        CatalogObject("main", name, ObjectKind(kind), definition, table)
        for name, kind, definition, table in run_query(_OBJECTS)
    ]
    links = [
        CatalogLink("main", parent, "main", child, kind, (column,) if column else ())
        for parent, child, on_delete, on_update, column in run_query(_FOREIGN_KEYS)
        for kind in get_foreign_key_link_kinds(on_delete, on_update)
    ]
    return CatalogListing(None, ("main",), objects, links)
