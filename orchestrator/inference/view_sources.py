"""Resolves a view's direct sources once for each catalog, since many processes read each view."""

from typing import NamedTuple

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.cascades import get_fired_triggers
from orchestrator.inference.catalog import RELATIONS, Catalog, CatalogEntry, MemoryCatalog
from orchestrator.inference.frames import CallFrame, build_body_frame
from orchestrator.inference.name_resolution import NameResolver
from orchestrator.inference.names import ObjectName
from orchestrator.inference.summary import SqlAction, SummaryStep


class ViewSources(NamedTuple):
    """The tables and views that one view selects from."""

    #: The key and the qualified name of the view, and of each of its tables.
    reads: tuple[tuple[ObjectName, str], ...]
    table_keys: frozenset[ObjectName]
    views: tuple[CatalogEntry, ...]
    #: The case-folded unqualified names. Creating an object with any of them invalidates this
    #: result.
    object_names: frozenset[str]


def resolve_view_sources(view: CatalogEntry, catalog: Catalog) -> ViewSources | None:
    """Return the tables and views that `view` reads directly, or None.

    Return None if `view` does anything other than read tables and views in `catalog`, or
    if a source is a synonym, has links to other tables, or has a policy or a computed column
    that runs when it is read.
    """
    name_resolver = NameResolver(
        catalog, MemoryCatalog(catalog.dialect, catalog.summary_cache, catalog.default_database)
    )
    context = build_body_frame(
        view, CallFrame(name_resolver.create_context()), name_resolver
    ).context
    sources: list[CatalogEntry] = []
    for step in view.definition.body:
        if step.action is not SqlAction.READ or len(step.name) > 3:
            return None
        if not (entries := name_resolver.find_entries(step.name, context, RELATIONS)):
            return None
        if not name_resolver.is_system_table(step.name, context):
            sources += entries
    if any(
        source.kind is ObjectKind.SYNONYM or catalog.get_links(source.name) for source in sources
    ):
        return None
    read_step = SummaryStep(SqlAction.READ)
    if any(get_fired_triggers(read_step, catalog.get_triggers(source.name)) for source in sources):
        return None
    tables = [entry.name for entry in sources if entry.kind is not ObjectKind.VIEW]
    return ViewSources(
        tuple((name.key, str(name)) for name in (view.name, *tables)),
        frozenset(name.key for name in tables),
        tuple(entry for entry in sources if entry.kind is ObjectKind.VIEW),
        frozenset(entry.name.key.name for entry in (view, *sources)),
    )
