"""Orders the processes of a <Sequence>, so that they give the result of running one by one.

A later process waits for an earlier one if either writes what the other reads or writes. A process
whose position may matter for any other reason is a sequence barrier: it waits for every earlier
process of its sequence, and every later one waits for it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from orchestrator.graph.barriers import Barrier
from orchestrator.graph.qualified_names import NameParts, iterate_possible_names
from orchestrator.graph.resources import Resource
from orchestrator.model.names import DatabaseScopes, is_path, normalize_name
from orchestrator.model.process import Definition, RunCondition


class _Access(Enum):
    READ = auto()
    SHARED_WRITE = auto()
    WRITE = auto()


@dataclass(slots=True)
class _AccessGroup:
    """Consecutive users of a resource that need no order among themselves."""

    access: _Access
    #: The group before this one.
    predecessors: Sequence[int]
    members: list[int] = field(default_factory=list)


class SequenceIndex:
    """The sequences among `definitions`, which are in order of declaration."""

    def __init__(self, definitions: Sequence[Definition]) -> None:
        self._definitions = definitions
        #: The key of each process's sequence, for the processes that have one.
        self.keys = {
            process: normalize_name(definition.sequence)
            for process, definition in enumerate(definitions)
            if definition.sequence
        }
        #: For each sequence barrier, a predicate that says why it is one. See `build_barriers`.
        self.barrier_reasons: dict[int, str] = {}

    def omit_internal_dependencies(self, barriers: Iterable[Barrier]) -> list[Barrier]:
        """Return `barriers` without the dependencies between two processes of one sequence."""
        if not self.keys:
            return list(barriers)
        remaining = []
        for barrier in barriers:
            shared_keys = {self.keys.get(process) for process in barrier.predecessors} - {None}
            successors_by_key: defaultdict[str | None, list[int]] = defaultdict(list)
            for process in barrier.successors:
                key = self.keys.get(process)
                successors_by_key[key if key in shared_keys else None].append(process)
            for key, successors in successors_by_key.items():
                if predecessors := tuple(
                    p for p in barrier.predecessors if key is None or self.keys.get(p) != key
                ):
                    remaining.append(Barrier(predecessors, tuple(successors), barrier.resource))
        return remaining

    def build_barriers(
        self, resources: Sequence[Resource], scopes: DatabaseScopes
    ) -> list[Barrier]:
        """Return the dependencies within each sequence, and fill `barrier_reasons`."""
        if not self.keys:
            return []
        resources_by_parts = {resource.parts: resource for resource in resources}
        accesses = self._list_accesses(resources_by_parts, scopes)
        members_by_key: defaultdict[str, list[int]] = defaultdict(list)
        runtime_definitions: defaultdict[str, set[NameParts]] = defaultdict(set)
        for process, key in self.keys.items():
            definition = self._definitions[process]
            members_by_key[key].append(process)
            written = [
                resources_by_parts[p] for p, a in accesses[process].items() if a is not _Access.READ
            ]
            if reason := _find_barrier_reason(definition, process, written):
                self.barrier_reasons[process] = reason
            elif used := runtime_definitions[key].intersection(accesses[process]):
                name = resources_by_parts[min(used)].name
                self.barrier_reasons[process] = f"uses {name}, which an earlier procedure defines"
            if inferred := definition.inferred:
                runtime_definitions[key].update(
                    iterate_possible_names(inferred.runtime_definitions, definition, scopes)
                )
        return [
            barrier
            for members in members_by_key.values()
            for barrier in self._order_members(members, accesses, resources_by_parts)
        ]

    def _list_accesses(
        self, resources: Mapping[NameParts, Resource], scopes: DatabaseScopes
    ) -> dict[int, dict[NameParts, _Access]]:
        accesses: dict[int, dict[NameParts, _Access]] = {process: {} for process in self.keys}
        for process in self.keys:
            for parts in _list_indirect_reads(self._definitions[process], scopes):
                if parts in resources:
                    accesses[process][parts] = _Access.READ
        for parts, resource in resources.items():
            for process in resource.readers.keys() & self.keys.keys():
                # A unique index changes the outcome of a later insert.
                is_write = process in resource.indexers
                accesses[process][parts] = _Access.WRITE if is_write else _Access.READ
            for process in resource.writers.keys() & self.keys.keys():
                is_shared = process in resource.shared_writers and process not in resource.readers
                accesses[process][parts] = _Access.SHARED_WRITE if is_shared else _Access.WRITE
        for process, process_accesses in accesses.items():
            definition = self._definitions[process]
            names = definition.inferred.number_generators if definition.inferred else ()
            for parts in process_accesses.keys() & iterate_possible_names(
                names, definition, scopes
            ):
                process_accesses[parts] = _Access.WRITE
        return accesses

    def _order_members(
        self,
        members: Sequence[int],
        accesses: Mapping[int, Mapping[NameParts, _Access]],
        resources: Mapping[NameParts, Resource],
    ) -> Iterator[Barrier]:
        last_barrier: tuple[int, ...] = ()
        segment: list[int] = []
        for process in (*members, None):
            if process is not None and process not in self.barrier_reasons:
                segment.append(process)
                continue
            yield from _order_by_resources(segment, accesses, resources)
            if last_barrier and segment:
                yield Barrier(last_barrier, tuple(segment), None, is_positional=True)
            if process is not None:
                if predecessors := tuple(segment) or last_barrier:
                    yield Barrier(predecessors, (process,), None, is_positional=True)
                last_barrier, segment = (process,), []


def _order_by_resources(
    processes: Sequence[int],
    accesses: Mapping[int, Mapping[NameParts, _Access]],
    resources: Mapping[NameParts, Resource],
) -> Iterator[Barrier]:
    """Yield one barrier for each change in the way that `processes` access a resource."""
    groups: defaultdict[NameParts, list[_AccessGroup]] = defaultdict(list)
    for process in processes:
        for parts, access in accesses[process].items():
            history = groups[parts]
            if not history or access is _Access.WRITE or history[-1].access is not access:
                history.append(_AccessGroup(access, history[-1].members if history else ()))
            history[-1].members.append(process)
    for parts, history in groups.items():
        for group in history[1:]:
            yield Barrier(tuple(group.predecessors), tuple(group.members), resources[parts])


def _list_indirect_reads(definition: Definition, scopes: DatabaseScopes) -> Iterator[NameParts]:
    """Yield the tables that a foreign key or a dropped view links to an output of `definition`.

    Counting these as reads orders the writers of the two objects, whichever comes first.
    """
    if inferred := definition.inferred:
        names = (*inferred.referencing_tables, *inferred.dropped_view_sources)
        yield from iterate_possible_names(names, definition, scopes)
    if table := definition.output_table:
        location = definition._replace(connection=table.connection, target_group=None)
        yield from iterate_possible_names(definition.output_references, location, scopes)


def _find_barrier_reason(
    definition: Definition, process: int, written_resources: Sequence[Resource]
) -> str | None:
    inferred = definition.inferred
    if definition.run_on is not RunCondition.SUCCESS:
        return f'has runOn="{definition.run_on}"'
    if definition.is_barrier:
        return 'has barrier="true"'
    if not definition.traits.is_runnable or (inferred and inferred.is_passive):
        return None
    if definition.infer and not (inferred and inferred.is_complete):
        if inferred or not definition.declared_outputs:
            return "has SQL that could not be read with its database's catalog"
    elif inferred and inferred.unresolved_statements and not definition.has_exclusive_outputs:
        return "has SQL that cannot be analyzed"
    if inferred and inferred.changes_untracked_objects:
        return "changes a schema, a type, a sequence object or another object that holds no rows"
    if inferred and any(map(is_path, inferred.writes)) and not definition.has_exclusive_outputs:
        return "writes a file, which another process may name by a different path"
    # A procedure counts as the writer of its own name.
    own_name = definition.name if definition.is_resource else None
    if all(resource.writers.get(process) == own_name is not None for resource in written_resources):
        return "writes no resource"
    return None
