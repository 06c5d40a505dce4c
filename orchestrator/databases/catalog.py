"""The objects of a database, and the links that determine which tables a statement accesses."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple


class ObjectKind(StrEnum):
    TABLE = "table"
    VIEW = "view"
    MATERIALIZED_VIEW = "materialized view"
    SEQUENCE = "sequence"
    SYNONYM = "synonym"
    PROCEDURE = "procedure"
    FUNCTION = "function"
    #: Also a rule, a row policy, or a default that calls a function.
    TRIGGER = "trigger"
    INDEX = "index"


class LinkKind(StrEnum):
    """The way in which a change to one table propagates to a related table."""

    PARTITION = "partition"
    INHERITANCE = "inheritance"
    HISTORY = "history"
    FOREIGN_KEY = "foreign key"
    #: A foreign key, from the referencing table to the referenced one.
    REFERS_TO = "refers to"
    DELETE_DELETES = "delete deletes"
    DELETE_UPDATES = "delete updates"
    UPDATE_UPDATES = "update updates"


class CatalogObject(NamedTuple):
    """A table, view, routine or other object in a database's catalog."""

    schema: str
    name: str
    kind: ObjectKind
    #: The CREATE statement, or "" for an object without code. None if the server hides it.
    definition: str | None = ""
    #: The table of a trigger or index, which is in the same schema.
    table: str = ""
    #: An extension or the server installed it, so it is not one of the user's processes.
    is_from_extension: bool = False
    #: Loads the definition on demand, if reading it would wait for locks on the tables that it
    #: uses.
    fetch_definition: Callable[[], str | None] | None = None
    #: A routine whose result can differ between calls with the same arguments.
    is_volatile: bool = False


class CatalogLink(NamedTuple):
    """A relationship through which access to `table` also accesses `other_table`."""

    schema: str
    table: str
    other_schema: str
    other_table: str
    kind: LinkKind
    #: The key columns of `table`.
    columns: tuple[str, ...] = ()


class CatalogListing(NamedTuple):
    """The objects and links of one database."""

    database: str | None
    #: The schemas in which the session resolves an unqualified name.
    search_path: tuple[str, ...]
    objects: Sequence[CatalogObject]
    links: Sequence[CatalogLink]
    #: False if the login may use objects that the catalog hides from it.
    is_complete: bool = True
    #: The schema that `$user` resolves to in a search path, if it exists.
    user_schema: str = ""


def get_foreign_key_link_kinds(on_delete: str, on_update: str) -> list[LinkKind]:
    """Return the link kinds for a foreign key's `on_delete` and `on_update` actions.

    Examples of actions are CASCADE and SET NULL.
    """
    kinds = [LinkKind.FOREIGN_KEY]
    if on_delete == "CASCADE":
        kinds.append(LinkKind.DELETE_DELETES)
    elif on_delete.startswith("SET"):
        kinds.append(LinkKind.DELETE_UPDATES)
    if on_update.startswith(("CASCADE", "SET")):
        kinds.append(LinkKind.UPDATE_UPDATES)
    return kinds
