"""Finds the objects that each view selects from directly, for the lineage."""

from collections.abc import Iterable, Iterator

from orchestrator.databases.catalog import ObjectKind
from orchestrator.inference.catalog import RELATIONS, ROUTINES, Catalog, CatalogEntry, MemoryCatalog
from orchestrator.inference.frames import CallFrame, build_body_frame
from orchestrator.inference.name_resolution import NameResolver
from orchestrator.inference.summary import SqlAction
from orchestrator.inference.table_access import analyze_object
from orchestrator.model.names import split_name


class ViewLineageCollector:
    """Collects the direct sources of the views among the names that processes read."""

    def __init__(self) -> None:
        #: By scope key and qualified name. The set is empty if the object is not a view.
        self.sources: dict[str, dict[str, set[str]]] = {}
        self._visited_names: dict[tuple[str, Catalog], set[str]] = {}

    def add_reads(self, scope_key: str, catalog: Catalog, names: Iterable[str]) -> None:
        visited_names = self._visited_names.setdefault((scope_key, catalog), set())
        if not (new_names := set(names) - visited_names):
            return
        visited_names |= new_names
        resolver = NameResolver(
            catalog, MemoryCatalog(catalog.dialect, catalog.summary_cache, catalog.default_database)
        )
        for name in new_names:
            # The members of a target group can have different views, so their sources are merged.
            sources = self.sources.setdefault(scope_key, {}).setdefault(name, set())
            if len(parts := tuple(split_name(name))) <= 3:
                for entry in resolver.find_entries(parts, resolver.create_context(), RELATIONS):
                    if entry.kind is ObjectKind.VIEW:
                        sources.update(set(_iterate_sources(entry, resolver)) - {name})

    def add_sources(self, other: ViewLineageCollector) -> None:
        for scope_key, sources_by_view in other.sources.items():
            for view, sources in sources_by_view.items():
                self.sources.setdefault(scope_key, {}).setdefault(view, set()).update(sources)


def _iterate_sources(view: CatalogEntry, resolver: NameResolver) -> Iterator[str]:
    """Yield the names that `view` uses. A function or a synonym also yields what it reads."""
    context = build_body_frame(view, CallFrame(resolver.create_context()), resolver).context
    for step in view.definition.body:
        if step.action not in (SqlAction.READ, SqlAction.CALL):
            continue
        if len(step.name) > 3:
            yield ".".join(step.name)
            continue
        is_read = step.action is SqlAction.READ
        kinds = RELATIONS if is_read else (*ROUTINES, ObjectKind.SYNONYM)
        entries = resolver.find_entries(step.name, context, kinds)
        if is_read and not entries:
            yield from map(str, resolver.list_candidate_names(step.name, context))
        for entry in entries:
            yield str(entry.name)
            if entry.kind in (*ROUTINES, ObjectKind.SYNONYM):
                yield from analyze_object(str(entry.name), resolver.catalog).reads
