"""The catalog interface, which describes database objects, and its in-memory implementations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from orchestrator.databases.catalog import LinkKind, ObjectKind
from orchestrator.inference.names import (
    NAMING_RULES,
    DefaultDatabase,
    ObjectName,
    ResolutionContext,
)
from orchestrator.inference.summary import NameParts, SummaryStep
from orchestrator.inference.summary_cache import SummaryCache

ROUTINES = (ObjectKind.PROCEDURE, ObjectKind.FUNCTION)
RELATIONS = (
    ObjectKind.TABLE,
    ObjectKind.VIEW,
    ObjectKind.MATERIALIZED_VIEW,
    ObjectKind.SEQUENCE,
    ObjectKind.SYNONYM,
)
#: The kinds that have a body, which the resolver expands and a process can name.
KINDS_WITH_CODE = (*ROUTINES, ObjectKind.VIEW, ObjectKind.MATERIALIZED_VIEW)


@dataclass(eq=False)
class CatalogEntry:
    name: ObjectName
    kind: ObjectKind
    #: Returns the defining step. It is lazy, because most definitions are never needed.
    load_definition: Callable[[], SummaryStep]
    #: The context of its creation, in which PostgreSQL binds the names in a view.
    context: ResolutionContext
    #: The table of a trigger or an index.
    table: ObjectName | None = None
    #: Created by dynamic SQL or in a block, as a stub for a missing object typically is.
    is_tentative: bool = False
    #: Returns the SQL that defines the object, or all of the script that does. "" if unknown.
    load_text: Callable[[], str] = str
    #: As in `CatalogObject`.
    is_volatile: bool = False

    @cached_property
    def definition(self) -> SummaryStep:
        return self.load_definition()


class TableLink(NamedTuple):
    kind: LinkKind
    other_table: ObjectName
    columns: NameParts


class DefinedObject(NamedTuple):
    """A routine or view, with its name in the form that `analyze_object` accepts."""

    name: str
    kind: ObjectKind


class Catalog(ABC):
    def __init__(
        self, dialect: str, summary_cache: SummaryCache, default_database: DefaultDatabase
    ) -> None:
        self.dialect = dialect
        self.naming = NAMING_RULES[dialect]
        self.summary_cache = summary_cache
        self.default_database = default_database._replace(
            search_path=default_database.search_path or (self.naming.default_schema,)
        )

    @abstractmethod
    def find_entries(self, name: ObjectName) -> Sequence[CatalogEntry]:
        """Return the entries named `name`, or an empty sequence if there is none.

        Overloads and conflicting definitions produce several entries.
        """

    @abstractmethod
    def get_triggers(self, table: ObjectName) -> Sequence[CatalogEntry]: ...

    @abstractmethod
    def get_links(self, table: ObjectName) -> Sequence[TableLink]: ...

    def is_complete(self, database: str) -> bool:
        """Return whether this catalog lists every object that exists in `database`."""
        return False

    def get_catalog_error(self, database: str) -> str | None:
        """Return why the listing of `database` may omit objects, or None."""
        return None

    def get_search_path(self, database: str) -> NameParts:
        """Return the search path of a session that has just switched to `database`."""
        return (self.naming.default_schema,) if database else self.default_database.search_path


class ChainedCatalog(Catalog):
    """An overlay of two catalogs, in which definitions in `first` replace those in `second`.

    With `keeps_replaced`, an object has the definitions of both catalogs.
    """

    def __init__(self, first: Catalog, second: Catalog, *, keeps_replaced: bool = False) -> None:
        super().__init__(second.dialect, second.summary_cache, second.default_database)
        self._first, self._second = first, second
        self._keeps_replaced = keeps_replaced

    def find_entries(self, name: ObjectName) -> Sequence[CatalogEntry]:
        new_entries, old_entries = self._first.find_entries(name), self._second.find_entries(name)
        if not new_entries:
            return old_entries
        return [
            *new_entries,
            *(
                entry
                for entry in old_entries
                if self._keeps_replaced or not self._is_replaced(entry, new_entries, old_entries)
            ),
        ]

    def _is_replaced(
        self,
        entry: CatalogEntry,
        new_entries: Sequence[CatalogEntry],
        old_entries: Sequence[CatalogEntry],
    ) -> bool:
        new_entries = [other for other in new_entries if not other.is_tentative]
        same_category_entries = [
            other for other in new_entries if (other.kind in ROUTINES) == (entry.kind in ROUTINES)
        ]
        if entry.kind not in ROUTINES or not self.naming.has_overloads:
            return bool(same_category_entries)

        def count_overloads(entries: Sequence[CatalogEntry]) -> int:
            arity = entry.definition.details[:1]
            return sum(e.kind in ROUTINES and e.definition.details[:1] == arity for e in entries)

        # Parameter types are not compared, so an overload is replaced only if no other has the same
        # parameter count.
        return count_overloads(old_entries) == 1 and count_overloads(same_category_entries) > 0

    def get_triggers(self, table: ObjectName) -> Sequence[CatalogEntry]:
        new_triggers = self._first.get_triggers(table)
        replaced_keys = {trigger.name.key for trigger in new_triggers}
        return [
            *new_triggers,
            *(
                trigger
                for trigger in self._second.get_triggers(table)
                if self._keeps_replaced or trigger.name.key not in replaced_keys
            ),
        ]

    def get_links(self, table: ObjectName) -> Sequence[TableLink]:
        return [*self._first.get_links(table), *self._second.get_links(table)]

    def is_complete(self, database: str) -> bool:
        return self._first.is_complete(database) or self._second.is_complete(database)

    def get_catalog_error(self, database: str) -> str | None:
        return self._first.get_catalog_error(database) or self._second.get_catalog_error(database)

    def get_search_path(self, database: str) -> NameParts:
        catalog = self._first if self._first.is_complete(database) else self._second
        return catalog.get_search_path(database)


class MemoryCatalog(Catalog):
    def __init__(
        self, dialect: str, summary_cache: SummaryCache, default_database: DefaultDatabase
    ) -> None:
        super().__init__(dialect, summary_cache, default_database)
        self._entries: dict[ObjectName, list[CatalogEntry]] = {}
        self._triggers: dict[ObjectName, list[CatalogEntry]] = {}
        self._links: dict[ObjectName, list[TableLink]] = {}
        #: The case-folded unqualified names of the entries, and of the tables that have links.
        self.object_names: set[str] = set()

    def add_entry(self, entry: CatalogEntry) -> None:
        self.object_names.add(entry.name.name.casefold())
        self._entries.setdefault(entry.name.key, []).append(entry)
        if entry.kind is ObjectKind.TRIGGER and entry.table:
            self._triggers.setdefault(entry.table.key, []).append(entry)

    def add_link(self, table: ObjectName, link: TableLink) -> None:
        self.object_names.add(table.name.casefold())
        self._links.setdefault(table.key, []).append(link)

    def find_entries(self, name: ObjectName) -> Sequence[CatalogEntry]:
        return self._entries.get(name.key, ())

    def get_triggers(self, table: ObjectName) -> Sequence[CatalogEntry]:
        return self._triggers.get(table.key, ())

    def get_links(self, table: ObjectName) -> Sequence[TableLink]:
        return self._links.get(table.key, ())
