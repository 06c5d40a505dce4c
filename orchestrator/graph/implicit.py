"""Adds the implicit uses of resources to a graph.

An implicit use is inferred in addition to the declared uses, or comes from a <Check>.
Implicit uses add dependencies between processes that the declarations do not order, and
never make a graph invalid.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from copy import replace
from typing import NamedTuple

from orchestrator.graph.barriers import Barrier
from orchestrator.graph.qualified_names import NameParts, NameQualifier, find_longer_matches
from orchestrator.graph.resources import Resource, contains_table, create_resource, is_ignored
from orchestrator.model.names import DatabaseScopes, normalize_name
from orchestrator.model.process import Definition


class _ImplicitUse(NamedTuple):
    """The same use of one name by each of `processes`."""

    processes: list[int]
    name: str
    parts: NameParts
    is_write: bool
    is_check: bool


def add_implicit_uses(
    resources: list[Resource], definitions: Sequence[Definition], scopes: DatabaseScopes
) -> list[list[Barrier]]:
    """Add the implicit uses to `resources`, and return their barriers in priority tiers.

    The first tier is for tables that are emptied and reloaded, which are unusable before
    their writer has run. The second is for other resources, and the third is for reads by
    <Check> elements. Return an empty list if `definitions` have no implicit use.
    """
    uses = _group_uses(definitions, scopes)
    if not uses:
        return []
    updaters: defaultdict[NameParts, set[int]] = defaultdict(set)
    body_users: defaultdict[NameParts, set[int]] = defaultdict(set)
    for use, resource in _resolve_uses(uses, resources, scopes):
        _add_use(resource, use)
        if not use.is_check:
            body_users[resource.parts].update(use.processes)
            if resource.implicit_writers and not use.is_write:
                updaters[resource.parts] |= resource.implicit_writers.intersection(use.processes)
    cleared_barriers: list[Barrier] = []
    other_barriers: list[Barrier] = []
    check_barriers: list[Barrier] = []
    for resource in resources:
        if resource.implicit_readers or resource.implicit_writers:
            check_readers = (resource.implicit_readers or set()) - body_users[resource.parts]
            tier = cleared_barriers if is_cleared(resource, definitions) else other_barriers
            tier += _build_barriers(resource, definitions, updaters[resource.parts], check_readers)
            if check_readers and resource.writers:
                writers = tuple(sorted(resource.writers))
                check_barriers.append(Barrier(writers, tuple(sorted(check_readers)), resource))
    return [cleared_barriers, other_barriers, check_barriers]


def _group_uses(definitions: Sequence[Definition], scopes: DatabaseScopes) -> list[_ImplicitUse]:
    """Return the implicit uses in `definitions`, grouped by name and type of access.

    Writes come first, since a process that both writes and reads a resource counts only as a
    writer.
    """
    qualifier = NameQualifier(scopes)
    writers, readers, check_readers = (
        defaultdict[tuple[str, NameParts], list[int]](list) for _ in range(3)
    )
    for process, definition in enumerate(definitions):
        accesses = []
        if inferred := definition.supplementary_inference:
            accesses.append((readers, inferred.reads + inferred.indexes, definition))
            accesses.append((writers, inferred.writes, definition))
        for read in definition.check_reads or ():
            context = definition
            if read.connection:
                context = replace(definition, connection=read.connection, target_group=None)
            accesses.append((check_readers, (read.name,), context))
        for users, names, context in accesses:
            qualified_names = qualifier.qualify_names(context, names)
            for name in names:
                for parts in qualified_names[name]:
                    users[name, parts].append(process)
    return [
        _ImplicitUse(processes, name, parts, users is writers, users is check_readers)
        for users in (writers, readers, check_readers)
        for (name, parts), processes in users.items()
    ]


def _resolve_uses(
    uses: Sequence[_ImplicitUse], resources: list[Resource], scopes: DatabaseScopes
) -> Iterator[tuple[_ImplicitUse, Resource]]:
    """Yield a (use, resource) pair for each resource that each of `uses` refers to.

    Newly created resources are appended to `resources`, unless they are ignored.
    """
    resources_by_parts = {resource.parts: resource for resource in resources}
    matches = find_longer_matches({*resources_by_parts, *(use.parts for use in uses)})
    # A declared short name is an alias of every table that it could refer to.
    aliases = defaultdict(list)
    for short_name, candidates in matches.items():
        for parts in candidates if short_name in resources_by_parts else ():
            aliases[parts].append(resources_by_parts[short_name])
    for use in uses:
        for parts in matches.get(use.parts, [use.parts]):
            if parts not in resources_by_parts:
                resources_by_parts[parts] = create_resource(parts, use.name, scopes)
                if not is_ignored(resources_by_parts[parts], scopes):
                    resources.append(resources_by_parts[parts])
            for resource in (resources_by_parts[parts], *aliases[parts]):
                yield use, resource


def _add_use(resource: Resource, use: _ImplicitUse) -> None:
    if resource.implicit_writers and not use.is_check:
        # A short name can stand for two tables of one writer, and only that name matches both.
        for process in resource.implicit_writers.intersection(use.processes):
            if normalize_name(resource.writers[process]) != normalize_name(use.name):
                resource.writers[process] = resource.name
    users = resource.writers if use.is_write else resource.readers
    if new_users := [p for p in use.processes if p not in users and p not in resource.writers]:
        users.update(dict.fromkeys(new_users, use.name))
        if use.is_write:
            resource.implicit_writers = {*(resource.implicit_writers or ()), *new_users}
        else:
            resource.implicit_readers = {*(resource.implicit_readers or ()), *new_users}


def _build_barriers(
    resource: Resource,
    definitions: Sequence[Definition],
    updaters: set[int],
    check_readers: set[int],
) -> Iterator[Barrier]:
    """Yield the barriers for the implicit uses of `resource`.

    Reads by `check_readers` are excluded. `updaters` are the implicit writers that also
    read `resource`. They are ordered after its other writers, except those that move its rows. An
    updater that drains it keeps the declared order, since a later writer may delete those rows.
    """
    writers = tuple(sorted(resource.writers))
    readers = resource.readers.keys() - resource.writers.keys() - check_readers
    implicit_readers = readers.intersection(resource.implicit_readers or ())
    if writers and implicit_readers:
        yield Barrier(writers, tuple(sorted(implicit_readers)), resource)
    if resource.implicit_writers and (declared_readers := readers - implicit_readers):
        implicit_writers = tuple(sorted(resource.implicit_writers))
        yield Barrier(implicit_writers, tuple(sorted(declared_readers)), resource)
    names = resource.writers
    successors = tuple(p for p in sorted(updaters) if not is_drained_by(names[p], definitions[p]))
    if successors:
        others = (p for p in writers if p not in updaters)
        if loaders := tuple(p for p in others if not _is_moved_by(names[p], definitions[p])):
            yield Barrier(loaders, successors, resource)


def is_cleared(resource: Resource, definitions: Sequence[Definition]) -> bool:
    """Return whether any writer of `resource` always empties it."""
    return any(is_cleared_by(name, definitions[p]) for p, name in resource.writers.items())


def is_cleared_or_moved(resource: Resource, definitions: Sequence[Definition]) -> bool:
    """Return whether any writer of `resource` always empties it, or moves its rows."""
    return is_cleared(resource, definitions) or any(
        _is_moved_by(name, definitions[p]) for p, name in resource.writers.items()
    )


def is_cleared_by(name: str, definition: Definition) -> bool:
    table, inferred = definition.output_table, definition.inferred
    if table and table.replaces and name == table.output.name:
        return True
    return inferred is not None and contains_table(inferred.clears, name, definition)


def has_unknown_access(definition: Definition) -> bool:
    """Return whether `definition` may read or write tables that inference has not found."""
    return definition.inferred is None or bool(definition.inferred.unresolved_statements)


def is_read_by(name: str, definition: Definition) -> bool:
    """Return whether the SQL of `definition` is known to read the table `name`."""
    inferred = definition.inferred
    return inferred is not None and contains_table(
        inferred.reads + inferred.moves, name, definition
    )


def _is_moved_by(name: str, definition: Definition) -> bool:
    inferred = definition.inferred
    return inferred is not None and contains_table(inferred.moves, name, definition)


def is_drained_by(name: str, definition: Definition) -> bool:
    inferred = definition.inferred
    return inferred is not None and contains_table(inferred.drains, name, definition)


def may_be_read_by(name: str, definition: Definition) -> bool:
    """Return whether `definition` may read its output table `name`.

    If some of its reads are unknown, it may also read a table that its SQL empties, and each entry
    of <Outputs> that is not shared.
    """
    if is_read_by(name, definition):
        return True
    cleared_names = definition.inferred.clears if definition.inferred else ()
    return has_unknown_access(definition) and (
        contains_table(cleared_names, name)
        or any(output.name == name and not output.shared for output in definition.outputs)
    )
