"""Qualified object names, and each dialect's rules for resolving an unqualified name."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from orchestrator.inference.summary import NameParts

_LOGGING_ROUTINES = ("usp__log", "usp_setproperty", "tvf_parsepropertyvalue")
_LEGACY_SYSTEM_VIEWS = frozenset(
    f"sys{name}"
    for name in (
        *("objects", "columns", "indexes", "types", "comments", "databases", "processes"),
        *("users", "logins", "constraints", "depends", "files", "foreignkeys", "references"),
    )
)


class NamingRules(NamedTuple):
    """The rules of name resolution, which are the only dialect differences after parsing."""

    default_schema: str
    #: Takes a schema, which may be empty, and a name, both in lower case.
    is_reserved: Callable[[str, str], bool]
    temporary_schema: str | None = None
    #: The name prefix of a global temporary table, and the database and schema that hold one.
    global_temporary_prefix: str | None = None
    global_temporary_location: tuple[str, str] = ("", "")
    #: Routines can be overloaded, and a call is resolved across the whole search path.
    has_overloads: bool = False
    #: Names in a view or routine are resolved from its schema, regardless of the caller.
    resolves_from_module_schema: bool = False
    #: The name suffixes of the sequences that a serial or identity column creates implicitly.
    implicit_sequence_suffixes: tuple[str, ...] = ()

    def is_system_object(self, parts: NameParts) -> bool:
        return self.is_reserved(*_split_schema_and_name(parts))


NAMING_RULES = {
    "tsql": NamingRules(
        "dbo",
        lambda schema, name: (
            schema in ("sys", "information_schema")
            or (schema in ("", "dbo") and (name in _LEGACY_SYSTEM_VIEWS or name == "spt_values"))
        ),
        global_temporary_prefix="##",
        global_temporary_location=("tempdb", "dbo"),
        resolves_from_module_schema=True,
    ),
    "postgres": NamingRules(
        "public",
        lambda schema, name: (
            schema in ("pg_catalog", "information_schema")
            or (not schema and name.startswith("pg_"))
        ),
        temporary_schema="pg_temp",
        has_overloads=True,
        implicit_sequence_suffixes=("_seq",),
    ),
    "sqlite": NamingRules(
        "main", lambda _, name: name.startswith(("sqlite_", "pragma_")), temporary_schema="temp"
    ),
}


class ObjectName(NamedTuple):
    #: Empty for the connection's default database.
    database: str
    schema: str
    name: str

    @property
    def key(self) -> ObjectName:
        """The case-folded name. Resources are case-insensitive, regardless of the collation."""
        return _fold_case(self)

    def __str__(self) -> str:
        return ".".join(map(_quote_identifier, self if self.database else self[1:]))


@lru_cache(maxsize=4096)
def _fold_case(name: ObjectName) -> ObjectName:
    return ObjectName._make(map(str.casefold, name))


def _quote_identifier(part: str) -> str:
    needs_no_quotes = part == part.strip() and not any(character in part for character in ".[\"'`")
    return part if needs_no_quotes else '"' + part.replace('"', '""') + '"'


class DefaultDatabase(NamedTuple):
    """The database and search path with which a new session starts."""

    database: str | None = None
    #: Empty for the dialect's default schema.
    search_path: NameParts = ()
    #: The schema that `$user` expands to in a search path.
    user_schema: str = ""


class ResolutionContext(NamedTuple):
    """The session state that determines how the names in a statement are resolved."""

    database: str
    search_path: NameParts
    #: In T-SQL, a module's schema precedes the search path, except in CREATE statements.
    module_schema: str = ""
    #: False in a view, whose names were bound before the session created any temporary table.
    sees_temporary: bool = True

    def clear_module_schema(self) -> ResolutionContext:
        return self._replace(module_schema="")


def is_logging_routine(parts: NameParts) -> bool:
    schema, name = _split_schema_and_name(parts)
    return schema == "sprockit" and name.startswith(_LOGGING_ROUTINES)


def _split_schema_and_name(parts: NameParts) -> tuple[str, str]:
    schema, name = ("", *parts)[-2:]
    return schema.casefold(), name.casefold()
