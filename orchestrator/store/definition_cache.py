"""Caches decoded definitions and their graphs within an OS process.

A batch's checks, leader, forecasts and averages then share one copy. Both caches are keyed by
content, so no entry can be stale.
"""

import threading
from collections import deque
from collections.abc import Sequence
from hashlib import blake2b
from weakref import ref

from orchestrator.graph.dag import Graph
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.process import Definition
from orchestrator.model.records import decode_record

#: Larger than any project, so that only superseded versions can fill the cache.
_MAX_DEFINITION_COUNT = 600_000

_definitions: dict[bytes, Definition] = {}
#: Every graph that is still referenced, by a caller or by `_latest_graphs`.
_graphs: set[ref[Graph]] = set()
_latest_graphs: deque[Graph] = deque(maxlen=1)
_graph_lock = threading.Lock()


def set_graph_cache_size(graph_count: int) -> None:
    """Set the cache to hold strong references to the latest `graph_count` graphs.

    This is for a program that alternates between several graphs.
    """
    global _latest_graphs
    _latest_graphs = deque(_latest_graphs, graph_count)


def get_definition(text: str) -> Definition:
    """Return the definition that the stored JSON `text` encodes."""
    key = blake2b(text.encode(), digest_size=16).digest()
    if (definition := _definitions.get(key)) is None:
        if len(_definitions) >= _MAX_DEFINITION_COUNT:
            _definitions.clear()
        _definitions[key] = definition = decode_record(text, Definition, intern_strings=True)
    return definition


def get_graph(definitions: Sequence[Definition], scopes: DatabaseScopes) -> Graph:
    """Return the shared graph of `definitions` and `scopes`. The caller must not modify it.

    The lookup is fast for definitions from `get_definition`, which compare by identity.
    """
    with _graph_lock:
        for reference in _graphs.copy():
            graph = reference()
            if graph is not None and graph.definitions == definitions and graph.scopes == scopes:
                return graph
        _latest_graphs.appendleft(graph := Graph(definitions, scopes))
        _graphs.add(ref(graph, _graphs.discard))
        return graph
