"""Qualifies resource names with a database and schema, and matches short names to full names."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from sys import intern

from orchestrator.model.names import (
    DatabaseScopes,
    TableReference,
    is_path,
    matches_pattern,
    normalize_name,
    normalize_name_part,
    split_name,
)
from orchestrator.model.process import Definition, Output, TableOutput

#: The normalized parts of a name. A full name has a database, a schema and a table. A path has one.
NameParts = tuple[str, ...]


class NameQualifier:
    """Caches `get_qualified_names`, for the many processes that use one name in one database."""

    def __init__(self, scopes: DatabaseScopes) -> None:
        self._scopes = scopes
        self._caches: defaultdict[tuple[str, ...], dict[str, list[NameParts]]] = defaultdict(dict)

    def qualify_names(
        self, definition: Definition, names: Iterable[str], outputs: Iterable[Output] = ()
    ) -> Mapping[str, list[NameParts]]:
        """Return a mapping that includes the qualified names for each of `names` and `outputs`."""
        scope_keys = _get_scope_keys(definition, self._scopes)
        cache = self._caches[scope_keys]
        for output in outputs:
            if output.name not in cache:
                reference = output.reference if isinstance(output, TableOutput) else None
                cache[output.name] = qualify_name(output.name, scope_keys, self._scopes, reference)
        for name in names:
            if name not in cache:
                cache[name] = qualify_name(name, scope_keys, self._scopes)
        return cache

    def list_all_names(self) -> set[NameParts]:
        """Return every qualified name that `qualify_names` has produced."""
        return {
            parts for cache in self._caches.values() for names in cache.values() for parts in names
        }


def get_qualified_names(
    name: str, definition: Definition, scopes: DatabaseScopes
) -> list[NameParts]:
    """Return the resources that `name` can refer to in the database of `definition`."""
    return qualify_name(name, _get_scope_keys(definition, scopes), scopes)


def iterate_possible_names(
    names: Iterable[str], definition: Definition, scopes: DatabaseScopes
) -> Iterator[NameParts]:
    """Yield the possible resource names of each of `names`, which `definition` uses."""
    for name in names:
        for parts in get_qualified_names(name, definition, scopes):
            # A process with no connection may have declared a shorter name.
            yield from (parts, parts[1:], parts[2:], parts[::2])


def _get_scope_keys(definition: Definition, scopes: DatabaseScopes) -> tuple[str, ...]:
    """Return the keys of the scopes that qualify the short names of `definition`.

    A target group has several scope keys, since other processes can refer to its tables
    through other connections or groups.
    """
    key = definition.scope_key
    return (key, *scope.overlaps) if (scope := scopes.by_name.get(key)) else ("",)


def qualify_name(
    name: str,
    scope_keys: Sequence[str],
    scopes: DatabaseScopes,
    reference: TableReference | None = None,
) -> list[NameParts]:
    """Return the qualified names that `name` can refer to in the scopes `scope_keys`.

    There is usually one. There are more if the database is a member of target groups, or if
    several servers have a database of that name. If `reference` is given, it supplies the
    parts of `name`, which is then not parsed.
    """
    if is_path(name):
        return [(normalize_name(name),)]
    parts = tuple(map(normalize_name_part, reference)) if reference else _split_key(name, scopes)
    qualified_names = [_qualify_parts(parts, scope_key, scopes) for scope_key in scope_keys]
    if len(parts) == 3:
        qualified_names += (
            (scopes.by_name[other_key].database, *qualified_names[0][1:])
            for other_key in _find_overlapping_keys(parts[0], scopes)
        )
    return list(dict.fromkeys(qualified_names)) if len(qualified_names) > 1 else qualified_names


def find_longer_matches(names: Collection[NameParts]) -> dict[NameParts, list[NameParts]]:
    """Return, for each short name in `names`, the longer ones that it could refer to."""
    short_names = {parts for parts in names if len(parts) < 3}
    by_suffix: defaultdict[NameParts, list[NameParts]] = defaultdict(list)
    by_database_and_table: defaultdict[NameParts, list[NameParts]] = defaultdict(list)
    matches = {}
    for parts in sorted(names, key=len, reverse=True):
        if len(parts) < 3 and (longer := by_suffix.get(parts) or by_database_and_table.get(parts)):
            matches[parts] = longer
        elif len(parts) <= 3:
            for start in range(1, len(parts)):
                if parts[start:] in short_names:
                    by_suffix[parts[start:]].append(parts)
            if len(parts) == 3 and parts[::2] in short_names:
                by_database_and_table[parts[::2]].append(parts)
    return matches


def _split_key(name: str, scopes: DatabaseScopes) -> NameParts:
    """Return the normalized parts of `name`.

    A dot inside quotes also separates parts, unless `name` is a three-part name whose database is
    in `scopes`.
    """
    parts = tuple(normalize_name(name).split("."))
    if len(parts) > 3:
        quoted_parts = tuple(map(normalize_name_part, split_name(name)))
        if len(quoted_parts) == 3 and quoted_parts[0] in scopes.by_name:
            return quoted_parts
    return parts


def _qualify_parts(parts: NameParts, scope_key: str, scopes: DatabaseScopes) -> NameParts:
    """Return `parts`, qualified with the database and schema of the scope `scope_key`.

    A database or schema that cannot be determined is omitted.
    """
    reference = scopes.locate_table(parts, scope_key)
    if reference is None:
        return parts
    database, schema, table = reference
    if scope := scopes.by_name.get(database):
        database, schema = scope.database, schema or scope.default_schema or ""
    if not schema and len(parts) < 3:
        return database, table
    return intern(database), intern(schema or scopes.fallback_schema), table


def _find_overlapping_keys(database_key: str, scopes: DatabaseScopes) -> list[str]:
    """Return the keys of the other scopes that may include the database `database_key`."""
    scope = scopes.by_name.get(database_key)
    group_keys = (
        group_key
        for group_key, patterns in scopes.patterns.items()
        if any(matches_pattern(pattern, database_key) for pattern in patterns)
    )
    return [*(scope.overlaps if scope else ()), *group_keys]
