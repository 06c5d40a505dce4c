"""A PostgreSQL database in which each node creates a view."""

from collections.abc import Callable

from benchmarks.errors import EngineError
from benchmarks.graph import WorkloadGraph, WorkloadNode
from tests.support.servers import PostgresqlTestServer

_VIEWS_WITH_SOURCES = """
SELECT view.relname::text, ARRAY(
    SELECT refobjid::regclass::text FROM pg_depend
    WHERE classid = rule.tableoid AND objid = rule.oid AND refobjid <> view.oid
)
FROM pg_class AS view JOIN pg_rewrite AS rule ON rule.ev_class = view.oid
WHERE view.relkind = 'v' AND view.relnamespace = 'public'::regnamespace"""


class ViewWarehouse:
    def __init__(self, server: PostgresqlTestServer, graph: WorkloadGraph) -> None:
        self._server = server
        self._graph = graph
        self.port = server.port
        self.database = server.create_database()
        self.url = server.build_url(self.database)
        #: View names, by node name.
        self.views = graph.build_identifiers()

    def build_query(self, node: WorkloadNode, format_reference: Callable[[str], str] = str) -> str:
        """Return a query on the views of `node`'s predecessors, which fails if any is missing."""
        selects = [
            f"SELECT one FROM {format_reference(self.views[predecessor])}"
            for predecessor in node.needs
        ]
        return " UNION ALL ".join(selects) or "SELECT 1 AS one"

    def check_views(self) -> None:
        """Raise EngineError unless each view has the expected sources.

        The sources prove that the nodes ran in dependency order.
        """
        with self._server.connect(self.database) as connection:
            sources = dict(connection.execute(_VIEWS_WITH_SOURCES).fetchall())
        for name, view in self.views.items():
            if view not in sources:
                raise EngineError(f"Node {name} created no view.")
            if set(sources[view]) != {
                self.views[predecessor] for predecessor in self._graph.nodes[name].needs
            }:
                raise EngineError(f"The view of {name} does not select from its predecessors.")
