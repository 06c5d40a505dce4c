"""Recognizes the tables that many processes write as a side effect, such as an audit log."""

import re

from orchestrator.graph.dag import Graph
from orchestrator.graph.implicit import is_cleared_or_moved
from orchestrator.graph.resources import Resource

_BOOKKEEPING_NAME_PATTERN = re.compile(
    r"(?:^|[^a-z])logs?\b|log$|audit|lineage|watermark|cutoff|control|run_?history"
)
#: A table with this fraction of all processes as writers is bookkeeping, whatever its name.
_MIN_BOOKKEEPING_WRITER_FRACTION = 0.3
_MIN_BOOKKEEPING_WRITER_COUNT = 5


def is_bookkeeping_table(graph: Graph, resource: Resource) -> bool:
    """Return whether `resource` appears to be a bookkeeping table.

    Several processes must write `resource` in addition to another output, none may empty it or
    move its rows, and its other readers must have no outputs. It must also have many writers, or
    match `_BOOKKEEPING_NAME_PATTERN`.
    """
    writer_count = sum(len(graph.get_outputs(process)) > 1 for process in resource.writers)
    if writer_count < 2 or any(map(graph.get_outputs, resource.readers.keys() - resource.writers)):
        return False
    if is_cleared_or_moved(resource, graph.definitions):
        return False
    threshold = max(_MIN_BOOKKEEPING_WRITER_COUNT, _MIN_BOOKKEEPING_WRITER_FRACTION * len(graph))
    return writer_count >= threshold or bool(_BOOKKEEPING_NAME_PATTERN.search(resource.parts[-1]))
