"""Resolves names as a database session does, and tracks the objects that the session creates."""

from collections.abc import Container
from dataclasses import replace

from orchestrator.databases.catalog import LinkKind, ObjectKind
from orchestrator.inference.catalog import (
    RELATIONS,
    ROUTINES,
    Catalog,
    CatalogEntry,
    MemoryCatalog,
    TableLink,
)
from orchestrator.inference.names import ObjectName, ResolutionContext
from orchestrator.inference.summary import UNTIL_COMMIT, NameParts, SqlAction, StepFlag, SummaryStep

_SKIPPED_SCHEMAS = ("", "pg_catalog", "pg_temp")


class NameResolver:
    def __init__(self, catalog: Catalog, created_catalog: MemoryCatalog) -> None:
        """Create a resolver. `catalog` must include the entries added to `created_catalog`."""
        self.catalog = catalog
        self._created_catalog = created_catalog
        self._temporary_schema = catalog.naming.temporary_schema
        #: The names of the temporary tables and views, which shadow permanent ones.
        self.temporary_names: frozenset[str] = frozenset()
        #: The temporary tables that the end of the current transaction drops.
        self._transaction_tables: set[ObjectName] = set()

    def create_context(self, database: str = "") -> ResolutionContext:
        return ResolutionContext(database, self.catalog.get_search_path(database))

    def switch_context(self, context: ResolutionContext, step: SummaryStep) -> ResolutionContext:
        """Return the context after `step`, which is a USE or a change of search path."""
        if step.action is SqlAction.USE:
            return self.create_context(self._normalize_database_name(step.name[0]))
        if not step.name:
            return self.create_context()
        expanded_schemas = (
            self.catalog.default_database.user_schema if s == "$user" else s for s in step.name
        )
        schemas = tuple(schema for schema in expanded_schemas if schema not in _SKIPPED_SCHEMAS)
        return ResolutionContext("", schemas or ("pg_catalog",))

    def is_temporary(self, name: ObjectName) -> bool:
        return name.schema.casefold() == self._temporary_schema

    def list_candidate_names(
        self, parts: NameParts, context: ResolutionContext
    ) -> list[ObjectName]:
        """Return the qualified names that `parts` may refer to, in the server's search order."""
        database, schema, name = ("", "", *parts)[-3:]
        if (prefix := self.catalog.naming.global_temporary_prefix) and name.startswith(prefix):
            return [ObjectName(*self.catalog.naming.global_temporary_location, name)]
        if database and (database := self._normalize_database_name(database)) != context.database:
            context = self.create_context(database)
        elif parts[:-2]:
            context = context.clear_module_schema()
        schemas = (schema,) if schema else (context.module_schema, *context.search_path)
        return [
            ObjectName(context.database, schema_name, name)
            for schema_name in dict.fromkeys(schemas)
            if schema_name
        ]

    def find_entries(
        self, parts: NameParts, context: ResolutionContext, kinds: Container[ObjectKind]
    ) -> list[CatalogEntry]:
        names = self.list_candidate_names(parts, context)
        is_call = ObjectKind.FUNCTION in kinds and ObjectKind.TABLE not in kinds
        is_shadowed = len(parts) == 1 and parts[0].casefold() in self.temporary_names
        if is_shadowed and context.sees_temporary and not is_call:
            names.insert(0, ObjectName("", str(self._temporary_schema), parts[0]))
        entries: list[CatalogEntry] = []
        for name in names:
            entries += (entry for entry in self.catalog.find_entries(name) if entry.kind in kinds)
            # PostgreSQL resolves an overloaded function across the whole search path.
            if entries and not (is_call and self.catalog.naming.has_overloads):
                break
        return entries

    def is_system_table(self, parts: NameParts, context: ResolutionContext) -> bool:
        """Return whether `parts` is a system table, and not a user's table such as pg_notes."""
        has_system_name = self.catalog.naming.is_system_object(parts)
        return has_system_name and not (
            len(parts) == 1 and self.find_entries(parts, context, RELATIONS)
        )

    def resolve_tables(self, parts: NameParts, context: ResolutionContext) -> list[ObjectName]:
        """Return the table that `parts` resolves to, or all candidates if the catalog has none."""
        entries = self.find_entries(parts, context, RELATIONS)
        return [entries[0].name] if entries else self.list_candidate_names(parts, context)

    def declare_object(self, step: SummaryStep, context: ResolutionContext) -> list[CatalogEntry]:
        """Apply a DEFINE, RENAME or LINK step, and return the entries that it creates."""
        if step.action is SqlAction.LINK:
            for table in self.resolve_tables(step.name, context):
                for other_table in self.resolve_tables(step.target, context):
                    self._created_catalog.add_link(
                        table, TableLink(LinkKind(step.kind), other_table, step.details)
                    )
            return []
        entries = (
            self._build_renamed_entries(step, context)
            if step.action is SqlAction.RENAME
            else self._build_defined_entries(step, context)
        )
        for entry in entries:
            self._created_catalog.add_entry(entry)
            if self.is_temporary(entry.name) and entry.kind in RELATIONS:
                self.temporary_names |= {entry.name.name.casefold()}
                if UNTIL_COMMIT in entry.definition.details:
                    self._transaction_tables.add(entry.name)
        return entries

    def _build_defined_entries(
        self, step: SummaryStep, context: ResolutionContext
    ) -> list[CatalogEntry]:
        kind = ObjectKind(step.kind)
        if kind in (ObjectKind.TRIGGER, ObjectKind.INDEX):
            return [
                CatalogEntry(
                    self.list_candidate_names(step.name, context.clear_module_schema())[0]
                    if step.flag is StepFlag.OWN_SCHEMA
                    else table._replace(name=step.name[-1]),
                    kind,
                    lambda: step,
                    context,
                    table,
                )
                for table in self.resolve_tables(step.target, context)
            ]
        name = self.list_candidate_names(step.name, context.clear_module_schema())[0]
        if step.flag is StepFlag.TEMPORARY:
            name = name._replace(schema=str(self._temporary_schema))
        return [CatalogEntry(name, kind, lambda: step, context)]

    def find_rename_sources(
        self, step: SummaryStep, context: ResolutionContext
    ) -> list[CatalogEntry]:
        names = self.list_candidate_names(step.name, context)
        if step.flag is StepFlag.OPTIONAL and names[0].key.database != context.database.casefold():
            # The name is that of a column, since sp_rename cannot reach another database.
            return []
        return self.find_entries(step.name, context, (*RELATIONS, *ROUTINES)) or [
            CatalogEntry(name, ObjectKind.TABLE, lambda: step, context) for name in names
        ]

    def drop_temporary_object(self, dropped_name: ObjectName) -> None:
        """Stop tracking `dropped_name` if it is temporary.

        A permanent object stays in the catalog, because its DROP may be in a branch that is not
        taken.
        """
        if self.is_temporary(dropped_name):
            self.temporary_names -= {dropped_name.name.casefold()}

    def end_transaction(self) -> None:
        self.temporary_names -= {name.name.casefold() for name in self._transaction_tables}

    def _build_renamed_entries(
        self, step: SummaryStep, context: ResolutionContext
    ) -> list[CatalogEntry]:
        schema, name = step.target
        return [
            replace(
                entry,
                name=ObjectName(
                    entry.name.database, schema or entry.name.schema, name or entry.name.name
                ),
            )
            for entry in self.find_rename_sources(step, context)
        ]

    def _normalize_database_name(self, name: str) -> str:
        return (
            ""
            if name.casefold() == (self.catalog.default_database.database or "").casefold()
            else name
        )
