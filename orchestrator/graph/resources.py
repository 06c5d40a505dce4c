"""Resolves the names that processes use to resources, each with its readers and writers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from orchestrator.graph.qualified_names import (
    NameParts,
    NameQualifier,
    find_longer_matches,
    get_qualified_names,
    qualify_name,
)
from orchestrator.model.formatting import format_names
from orchestrator.model.names import (
    DatabaseScopes,
    get_table_key,
    is_path,
    matches_pattern,
    normalize_name,
)
from orchestrator.model.process import Definition
lazy from orchestrator.graph.file_matching import PathGlob


class GraphDiagnostic(NamedTuple):
    """An error in a graph, with the index of the process at which to report it."""

    process: int
    message: str


@dataclass(slots=True)
class Resource:
    """A table, view or file, with the processes that use it."""

    #: The parts of the qualified name.
    parts: NameParts
    #: The name as it was first declared.
    name: str
    #: The key of the resource's database, or None if that is unknown or the resource is a path.
    database_key: str | None = None
    #: By process: the name with which that process declared the resource.
    readers: dict[int, str] = field(default_factory=dict)
    writers: dict[int, str] = field(default_factory=dict)
    # Few resources use the remaining fields, and an empty set for each would double a graph's size.
    #: The writers that can run in any order among themselves, but never concurrently.
    shared_writers: frozenset[int] = frozenset()
    #: The readers that index the resource.
    indexers: frozenset[int] = frozenset()
    #: The readers that only create views of the resource. See `view_definitions`.
    view_creators: frozenset[int] = frozenset()
    #: If there are `view_creators`: the writers that create or drop the resource.
    defining_writers: frozenset[int] = frozenset()
    #: For each view among `readers`: the writers that read that view, which it does not wait for.
    view_readers: dict[int, set[int]] | None = None
    #: The readers and writers over which the declared order takes precedence. See `implicit`.
    implicit_readers: set[int] | None = None
    implicit_writers: set[int] | None = None

    @property
    def explicit_writers(self) -> dict[int, str]:
        writers, omitted = self.writers, self.implicit_writers
        return {p: name for p, name in writers.items() if p not in omitted} if omitted else writers

    @property
    def key(self) -> str:
        return ".".join(self.parts)

    def is_matched_by(self, pattern: str, scopes: DatabaseScopes) -> bool:
        """Return whether the normalized `pattern` matches the full name or a suffix of it.

        `pattern` can name the database by a connection or by the database's own name.
        """
        if matches_pattern(pattern, self.key) or pattern == normalize_name(self.name):
            return True
        if is_path(self.key):
            return False
        pattern_parts = qualify_name(pattern, [""], scopes)[0]
        # An unqualified name is in some database, so `*.dbo.Log` matches `dbo.Log`.
        parts = ("",) * (len(pattern_parts) - len(self.parts)) + self.parts
        return all(map(matches_pattern, pattern_parts, parts[-len(pattern_parts) :], strict=True))


def create_resource(parts: NameParts, name: str, scopes: DatabaseScopes) -> Resource:
    has_database = len(parts) == 3 or (len(parts) == 2 and parts[0] in scopes.by_name)
    return Resource(parts, name, parts[0] if has_database else None)


def find_resources(
    definitions: Sequence[Definition], scopes: DatabaseScopes, ambiguities: list[GraphDiagnostic]
) -> list[Resource]:
    """Return the resources that `definitions` use, except for the ignored ones.

    A diagnostic is appended to `ambiguities` for each short name that matches several resources.
    """
    process_names = get_process_resource_names(definitions, scopes)
    index = _ResourceIndex(definitions, scopes, process_names.values(), ambiguities)
    _add_declared_uses(index, definitions)
    _mark_view_creators(index, definitions)
    _add_file_reads(index, definitions)
    process_resources = [
        (process, resource)
        for process, qualified_names in process_names.items()
        for resource in map(index.find_resource, qualified_names)
        if resource
    ]
    _expand_views(
        [
            _View(process, resource, list(index.resolve_names(inferred.reads, process)))
            for process, resource in process_resources
            if (inferred := definitions[process].binding_inference) and inferred.is_passive
        ]
    )
    for process, resource in process_resources:
        _link_process_resource(resource, process, definitions[process])
    return [resource for resource in index.resources.values() if not is_ignored(resource, scopes)]


def is_ignored(resource: Resource, scopes: DatabaseScopes) -> bool:
    return any(
        resource.is_matched_by(normalize_name(pattern), scopes) for pattern in scopes.ignored
    )


def are_all_ignored(names: Iterable[str], definition: Definition, scopes: DatabaseScopes) -> bool:
    """Return whether `ignore_resources` matches all of `names`, which `definition` uses."""
    return all(
        is_ignored(Resource(get_qualified_names(name, definition, scopes)[0], name), scopes)
        for name in names
    )


def contains_table(
    table_names: Sequence[str], name: str, definition: Definition | None = None
) -> bool:
    """Return whether the declared `name` may refer to one of the inferred `table_names`.

    The names can be qualified differently, so an equal last part is a match, unless another table
    that `definition` uses matches `name` more closely.
    """
    key = get_table_key(name)
    matches = [other for other in table_names if get_table_key(other) == key]
    if not (matches and definition and (inferred := definition.inferred)):
        return bool(matches)
    other_names = [*inferred.reads, *inferred.writes]
    if definition.output_table:
        other_names.append(definition.output_table.name)
    score_match = partial(_score_name_match, name)
    return max(map(score_match, matches)) >= max(map(score_match, other_names), default=(0, False))


def _score_name_match(name: str, other_name: str) -> tuple[int, bool]:
    """Return the number of equal trailing parts, and whether the names are equal."""
    parts, other_parts = (normalize_name(n).split(".")[::-1] for n in (name, other_name))
    return sum(takewhile(bool, map(eq, parts, other_parts, strict=False))), parts == other_parts


def get_process_resource_names(
    definitions: Sequence[Definition], scopes: DatabaseScopes
) -> dict[int, list[NameParts]]:
    """Return the qualified names of each process that is also a resource, such as a view."""
    return {
        process: get_qualified_names(definition.name, definition, scopes)
        for process, definition in enumerate(definitions)
        if definition.is_resource
    }


class _ResourceIndex:
    """Maps the names that `definitions` use to resources, which it creates on first use."""

    def __init__(
        self,
        definitions: Sequence[Definition],
        scopes: DatabaseScopes,
        process_names: Iterable[list[NameParts]],
        ambiguities: list[GraphDiagnostic],
    ) -> None:
        self.resources: dict[NameParts, Resource] = {}
        self._definitions = definitions
        self._scopes = scopes
        self._ambiguities = ambiguities
        qualifier = NameQualifier(scopes)
        self._qualified_names = [
            qualifier.qualify_names(definition, definition.all_inputs, definition.all_outputs)
            for definition in definitions
        ]
        self._matches = find_longer_matches(qualifier.list_all_names().union(*process_names))

    def find_resource(self, parts: NameParts) -> Resource | None:
        """Return the existing resource for the qualified name `parts`, or None."""
        return self.resources.get(self._matches.get(parts, [parts])[0])

    def find_resources(self, names: Iterable[str], process: int) -> Iterator[Resource]:
        """Yield the existing resources for `names`, which `process` uses."""
        for name in names:
            yield from filter(None, map(self.find_resource, self._qualified_names[process][name]))

    def resolve_names(self, names: Iterable[str], process: int) -> Iterator[Resource]:
        for name in names:
            yield from self.resolve_name(name, process)

    def resolve_name(self, name: str, process: int) -> Iterator[Resource]:
        """Yield each resource that `name` refers to when `process` uses it."""
        for parts in self._qualified_names[process][name]:
            candidates = self._matches.get(parts, ())
            if len(candidates) > 1:
                full_names = format_names(sorted(map(".".join, candidates)))
                message = (
                    f"Resource '{name}' of process '{self._definitions[process].name}' could be "
                    f"any of {full_names}. Give its full name."
                )
                self._ambiguities.append(GraphDiagnostic(process, message))
            elif candidates:
                parts = candidates[0]
            if parts not in self.resources:
                self.resources[parts] = create_resource(parts, name, self._scopes)
            yield self.resources[parts]


def _add_declared_uses(index: _ResourceIndex, definitions: Sequence[Definition]) -> None:
    """Add each process to its resources' readers and writers, except for implicit uses."""
    shared_writers: defaultdict[NameParts, list[int]] = defaultdict(list)
    indexers: defaultdict[NameParts, list[int]] = defaultdict(list)
    for process, definition in enumerate(definitions):
        for name in definition.inputs:
            for resource in index.resolve_name(name, process):
                resource.readers[process] = name
        for output in definition.all_outputs:
            for resource in index.resolve_name(output.name, process):
                resource.writers.setdefault(process, output.name)
                if output.shared:
                    shared_writers[resource.parts].append(process)
        if inferred := definition.binding_inference:
            for name in (*inferred.reads, *inferred.indexes):
                for resource in index.resolve_name(name, process):
                    # An inferred read of the process's own output adds no dependency.
                    if process not in resource.writers:
                        resource.readers.setdefault(process, name)
                        if name in inferred.indexes:
                            indexers[resource.parts].append(process)
    for parts, processes in shared_writers.items():
        index.resources[parts].shared_writers = frozenset(processes)
    for parts, processes in indexers.items():
        index.resources[parts].indexers = frozenset(processes)


def _mark_view_creators(index: _ResourceIndex, definitions: Sequence[Definition]) -> None:
    """Set the `view_creators` and the `defining_writers` of each resource."""
    creators: defaultdict[NameParts, list[int]] = defaultdict(list)
    for process, definition in enumerate(definitions):
        if (inferred := definition.binding_inference) and inferred.view_sources:
            row_reads = set(inferred.reads).difference(inferred.view_sources)
            other_names = (*definition.inputs, *inferred.indexes, *row_reads)
            other_parts = {
                resource.parts for resource in index.find_resources(other_names, process)
            }
            for resource in index.find_resources(inferred.view_sources, process):
                if resource.parts not in other_parts and process not in resource.writers:
                    creators[resource.parts].append(process)
    for parts, processes in creators.items():
        resource = index.resources[parts]
        resource.view_creators = frozenset(processes)
        resource.defining_writers = frozenset(
            writer
            for writer, name in resource.writers.items()
            if (inferred := definitions[writer].inferred)
            and contains_table(inferred.defines, name, definitions[writer])
        )


def _add_file_reads(index: _ResourceIndex, definitions: Sequence[Definition]) -> None:
    """Make each process a reader of its files, and of the declared outputs that may match them."""
    patterns = [(process, path) for process, d in enumerate(definitions) for path in d.file_inputs]
    outputs = [
        (writer, output.name, PathGlob.from_pattern(output.name))
        for writer, definition in enumerate(definitions if patterns else ())
        for output in definition.all_outputs
        if is_path(output.name) or output in definition.outputs
    ]
    for process, pattern in patterns:
        pattern_glob, is_declared = PathGlob.from_pattern(pattern), False
        for writer, name, output_glob in outputs:
            if writer != process and pattern_glob.may_match_output(output_glob):
                is_declared |= normalize_name(name) == normalize_name(pattern)
                for resource in index.resolve_name(name, writer):
                    resource.readers.setdefault(process, name)
        if not is_declared:
            parts = (normalize_name(pattern),)
            resource = index.resources.setdefault(parts, Resource(parts, pattern))
            resource.readers.setdefault(process, pattern)


class _View(NamedTuple):
    process: int
    resource: Resource
    base_tables: list[Resource]


def _expand_views(views: Sequence[_View]) -> None:
    """Make each view's readers read its base tables.

    A reader that also writes a base table then creates no cycle through the view.
    """
    direct_readers: defaultdict[int, set[int]] = defaultdict(set)
    for view in views:
        direct_readers[view.process].update(view.resource.readers)
    for process, view_resource, base_tables in views:
        readers: set[int] = set()
        stack = [process]
        while stack:
            new_readers = direct_readers[stack.pop()] - readers
            readers |= new_readers
            stack += (reader for reader in new_readers if reader in direct_readers)
        for table in base_tables:
            if table is not view_resource and (name := table.readers.get(process)):
                for reader in sorted(readers - table.writers.keys() - direct_readers.keys()):
                    table.readers.setdefault(reader, name)
                table.view_readers = table.view_readers or {}
                table.view_readers[process] = readers & table.writers.keys()


def _link_process_resource(resource: Resource, process: int, definition: Definition) -> None:
    """Order `process` after the writers and before the readers of `resource`.

    `resource` is the resource that has the same name as `process`.
    """
    if process not in resource.writers:
        if resource.writers:
            resource.readers[process] = definition.name
        if definition.inputs or definition.after or definition.traits.is_runnable:
            resource.writers[process] = definition.name
