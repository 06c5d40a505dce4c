"""The catalog of a running database."""

from collections.abc import Sequence
from functools import partial

from orchestrator.databases.base import REQUEST_TIMEOUT_SECONDS
from orchestrator.databases.catalog import CatalogListing, CatalogObject, ObjectKind
from orchestrator.databases.session import Session
from orchestrator.databases.timeouts import enforce_request_timeout
from orchestrator.inference.catalog import (
    KINDS_WITH_CODE,
    Catalog,
    CatalogEntry,
    DefinedObject,
    MemoryCatalog,
    TableLink,
)
from orchestrator.inference.names import DefaultDatabase, ObjectName, ResolutionContext
from orchestrator.inference.summary import NameParts, SqlAction, SummaryStep
from orchestrator.inference.summary_cache import SummaryCache
from orchestrator.model.errors import PreconditionError
from orchestrator.model.execution_errors import ProcessFailed

_HIDDEN_DEFINITION_REASON = "is encrypted, is not SQL, or may not be seen by this login"


class DefinitionReadError(PreconditionError):
    """A definition that is fetched on demand could not be read."""


class LiveCatalog(Catalog):
    """A catalog that reads object definitions from a database through `session`.

    The session must stay open during analysis, because other databases are loaded on demand.
    """

    def __init__(self, session: Session, dialect: str, summary_cache: SummaryCache) -> None:
        """Load the default database's listing. Raise ProcessFailed if it cannot be read."""
        self.session = session
        self._listing = listing = self._read_listing(None)
        default_database = DefaultDatabase(
            listing.database, listing.search_path, listing.user_schema
        )
        super().__init__(dialect, summary_cache, default_database)
        self._catalog_errors: dict[str, str] = {}
        self._fetched_definitions: dict[CatalogObject, str | None] = {}
        self._databases = {"": self._build_database_catalog("", listing)}

    def list_objects(self) -> list[DefinedObject]:
        """Return the user-defined routines and views in the session's default database."""
        return sorted(
            {
                DefinedObject(
                    str(ObjectName("", listed_object.schema, listed_object.name)),
                    listed_object.kind,
                )
                for listed_object in self._listing.objects
                if listed_object.kind in KINDS_WITH_CODE and not listed_object.is_from_extension
                if listed_object.schema.casefold() != "sprockit"
            }
        )

    def list_code_objects(self) -> list[CatalogObject]:
        """Return the routines and triggers of the default database, apart from built-in ones."""
        kinds = (ObjectKind.PROCEDURE, ObjectKind.FUNCTION, ObjectKind.TRIGGER)
        return [o for o in self._listing.objects if o.kind in kinds and o.definition != ""]

    def find_entries(self, name: ObjectName) -> Sequence[CatalogEntry]:
        return self._get_database_catalog(name.database).find_entries(name)

    def get_triggers(self, table: ObjectName) -> Sequence[CatalogEntry]:
        return self._get_database_catalog(table.database).get_triggers(table)

    def get_links(self, table: ObjectName) -> Sequence[TableLink]:
        return self._get_database_catalog(table.database).get_links(table)

    def is_complete(self, database: str) -> bool:
        return self.get_catalog_error(database) is None

    def get_catalog_error(self, database: str) -> str | None:
        self._get_database_catalog(database)
        return self._catalog_errors.get(database.casefold())

    def get_search_path(self, database: str) -> NameParts:
        return self._get_database_catalog(database).default_database.search_path

    def _read_listing(self, database: str | None) -> CatalogListing:
        with enforce_request_timeout(self.session, REQUEST_TIMEOUT_SECONDS):
            return self.session.read_catalog(database)

    def _get_database_catalog(self, database: str) -> MemoryCatalog:
        key = database.casefold()
        if key not in self._databases:
            listing = CatalogListing(database, (), (), ())
            # The current contents of tempdb do not predict its contents when the SQL runs.
            if key != self.naming.global_temporary_location[0]:
                try:
                    listing = self._read_listing(database)
                except ProcessFailed as error:
                    message = error.failures[0].message.rstrip(".")
                    self._catalog_errors[key] = f"its database cannot be listed ({message})"
            self._databases[key] = self._build_database_catalog(
                listing.database or database, listing
            )
        return self._databases[key]

    def _build_database_catalog(self, database: str, listing: CatalogListing) -> MemoryCatalog:
        if not listing.is_complete:
            self._catalog_errors[database.casefold()] = "this login lacks VIEW DEFINITION"
        catalog = MemoryCatalog(
            self.dialect, self.summary_cache, DefaultDatabase(database, listing.search_path)
        )
        context = ResolutionContext(database, catalog.default_database.search_path)
        for listed_object in listing.objects:
            name = ObjectName(database, listed_object.schema, listed_object.name)
            table = name._replace(name=listed_object.table) if listed_object.table else None
            catalog.add_entry(
                CatalogEntry(
                    name,
                    listed_object.kind,
                    partial(self._parse_definition, listed_object),
                    context,
                    table,
                    load_text=partial(self._get_text, listed_object),
                    is_volatile=listed_object.is_volatile,
                )
            )
        for link in listing.links:
            other_table = ObjectName(database, link.other_schema, link.other_table)
            columns = tuple(column.casefold() for column in link.columns)
            catalog.add_link(
                ObjectName(database, link.schema, link.table),
                TableLink(link.kind, other_table, columns),
            )
        return catalog

    def read_definition(self, listed_object: CatalogObject) -> str | None:
        if listed_object.fetch_definition is None:
            return listed_object.definition
        try:
            if listed_object not in self._fetched_definitions:
                with enforce_request_timeout(self.session, REQUEST_TIMEOUT_SECONDS):
                    self._fetched_definitions[listed_object] = listed_object.fetch_definition()
            return self._fetched_definitions[listed_object]
        except ProcessFailed as error:
            name = f"{listed_object.schema}.{listed_object.name}"
            raise DefinitionReadError(
                f"Reading the definition of {name} failed: {error}"
            ) from error

    def _get_text(self, listed_object: CatalogObject) -> str:
        return self.read_definition(listed_object) or ""

    def _parse_definition(self, listed_object: CatalogObject) -> SummaryStep:
        definition = self.read_definition(listed_object)
        if definition == "":
            return SummaryStep(SqlAction.DEFINE)
        summary = self.summary_cache.get_summary(definition or "", self.dialect)
        unresolved_steps = tuple(step for step in summary if step.action is SqlAction.UNRESOLVED)
        for step in summary:
            if step.action is SqlAction.DEFINE:
                return step._replace(body=step.body + unresolved_steps)
        hidden_step = SummaryStep(
            SqlAction.UNRESOLVED,
            line=1,
            statement=f"CREATE {listed_object.kind.upper()} {listed_object.name}",
            details=(_HIDDEN_DEFINITION_REASON,),
        )
        return SummaryStep(SqlAction.DEFINE, body=unresolved_steps or (hidden_step,))
