"""Links the resources that are database views to the resources that they select from."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import product

from orchestrator.graph.barriers import Direction
from orchestrator.graph.dag import Graph
from orchestrator.graph.qualified_names import NameParts, qualify_name
from orchestrator.graph.resources import Resource


class ViewLinks:
    """The direct sources of each view in `graph` that no process writes.

    `source_names` has the names of the sources, by scope key and the name of the view. A view that
    a process creates needs no links, because that process reads its sources.
    """

    def __init__(
        self, graph: Graph, source_names: Mapping[str, Mapping[str, Collection[str]]]
    ) -> None:
        self._sources: defaultdict[NameParts, list[Resource]] = defaultdict(list)
        self._views: defaultdict[NameParts, list[Resource]] = defaultdict(list)
        resources = {resource.parts: resource for resource in graph.resources}

        def find_resources(name: str, scope_key: str) -> Iterator[Resource]:
            return filter(None, map(resources.get, qualify_name(name, [scope_key], graph.scopes)))

        for scope_key, names_by_view in source_names.items():
            scope = graph.scopes.by_name.get(scope_key)
            keys = (scope_key, *scope.overlaps) if scope else ("",)
            for key, (view_name, names) in product(keys, names_by_view.items()):
                for view in find_resources(view_name, key):
                    for name in () if view.writers else names:
                        for source in find_resources(name, key):
                            self._sources[view.parts].append(source)
                            self._views[source.parts].append(view)

    def get_neighbors(self, resource: Resource, direction: Direction) -> list[Resource]:
        """Return the sources of the view `resource`, or the views that select from `resource`."""
        links = self._sources if direction is Direction.UPSTREAM else self._views
        return links.get(resource.parts, [])
