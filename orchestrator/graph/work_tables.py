"""Finds the processes of a sequence that need a table as it is at their own position."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from orchestrator.graph.dag import Graph
from orchestrator.graph.implicit import is_cleared_by, may_be_read_by
from orchestrator.graph.qualified_names import NameParts
from orchestrator.graph.resources import Resource

#: By sequence key and table: the sorted writers, and those of them that empty the table.
type _WriterIndex = dict[tuple[str, NameParts], tuple[list[int], list[int]]]

_writer_indexes: WeakKeyDictionary[Graph, _WriterIndex] = WeakKeyDictionary()


class WorkTableUse(NamedTuple):
    """A process's use of a table that its sequence fills, and changes again elsewhere."""

    table: Resource
    #: The earlier processes that produce the contents, from the last one that empties the table.
    producers: list[int]
    #: The other processes that replace those contents.
    overwriters: list[int]


def list_work_table_uses(graph: Graph, process: int) -> Iterator[WorkTableUse]:
    """Yield the tables for which `process` cannot rely on the contents that a past batch left."""
    if (key := graph.sequences.keys.get(process)) is None:
        return
    if graph not in _writer_indexes:
        _writer_indexes[graph] = _index_writers(graph)
    for table in (*graph.get_inputs(process), *graph.get_outputs(process)):
        writers, clearers = _writer_indexes[graph].get((key, table.parts), ([], []))
        index = bisect_right(clearers, process) - 1
        if index < 0 or (start := clearers[index]) == process:
            continue
        overwriters = clearers[:index] + clearers[index + 1 :]
        if process not in table.writers:
            overwriters += sorted({*writers[bisect_right(writers, process) :]}.difference(clearers))
        if overwriters:
            producers = writers[bisect_left(writers, start) : bisect_left(writers, process)]
            yield WorkTableUse(table, producers, overwriters)


def find_refills(graph: Graph, producer: int, table: Resource) -> list[int]:
    """Return the later processes of the sequence of `producer` that empty `table` unread."""
    keys, definitions = graph.sequences.keys, graph.definitions
    if (key := keys.get(producer)) is None:
        return []
    return sorted(
        writer
        for writer, name in table.writers.items()
        if writer > producer
        and keys.get(writer) == key
        and is_cleared_by(name, definitions[writer])
        and not may_be_read_by(name, definitions[writer])
    )


def _index_writers(graph: Graph) -> _WriterIndex:
    index: _WriterIndex = defaultdict(lambda: ([], []))
    for table in graph.resources:
        for writer, name in sorted(table.writers.items()):
            if key := graph.sequences.keys.get(writer):
                writers, clearers = index[key, table.parts]
                writers.append(writer)
                if is_cleared_by(name, graph.definitions[writer]):
                    clearers.append(writer)
    return index
