"""The interface with which a dialect tells whether a table, a view or a routine has changed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from orchestrator.databases.session import Session

#: The name of a column, and the text that it has in the rows to include.
type RowFilter = tuple[str, str]


class ObjectReference(NamedTuple):
    #: Empty for the session's database, as `schema` is for its default schema.
    database: str
    schema: str
    name: str


class DatabaseObject(NamedTuple):
    """The relation and the routines that have one name."""

    #: The quoted name from which to select rows. Empty for a routine or an absent object.
    relation_sql: str = ""
    #: The relation stores rows, unlike a view.
    is_table: bool = False
    #: The name and the type of each column.
    columns: tuple[tuple[str, str], ...] = ()
    #: The SQL of the view and of each routine.
    code: tuple[str, ...] = ()
    #: The expressions of the defaults and of the computed columns.
    generated_sql: str = ""
    has_identity_column: bool = False
    #: A description of each column's default, which does not depend on the session.
    defaults: str = ""
    #: The SQL or a digest of each trigger that is enabled.
    triggers: tuple[str, ...] = ()
    #: A description of the indexes that can make an insert discard or replace a row.
    unique_indexes: str = ""
    #: A description of the indexes, constraints and other objects that depend on this one.
    dependents: str = ""
    #: `Fingerprinter.read_row_versions` detects every change to the rows.
    has_row_versions: bool = False
    #: `Fingerprinter.begin_transaction` can lock the relation.
    is_lockable: bool = False
    #: The rows are stored outside the database, so a snapshot may not cover them.
    is_external: bool = False
    #: Why the rows cannot be fingerprinted, as a predicate such as "is a sequence".
    unsupported_reason: str | None = None

    @property
    def exists(self) -> bool:
        return bool(self.relation_sql or self.code or self.unsupported_reason)


class RowDigest(NamedTuple):
    row_count: int
    #: Equal only for equal rows, in any order.
    text: str


class Fingerprinter(ABC):
    """Reads fingerprints through `session`, which may be in a process's transaction."""

    #: In a transaction from `begin_transaction`, every statement sees the same committed rows.
    has_snapshots = False
    #: A call of a procedure is one transaction, unless the procedure commits.
    has_atomic_calls = False

    def __init__(self, session: Session) -> None:
        self.session = session

    @abstractmethod
    def inspect_objects(self, references: Sequence[ObjectReference]) -> list[DatabaseObject]:
        """Return the object for each of `references`, without reading any row."""

    def read_row_versions(self, table: DatabaseObject, row_filter: RowFilter | None) -> RowDigest:
        """Return a digest of the identities of the rows, which is cheaper than `read_contents`."""
        raise NotImplementedError("has_row_versions requires an override of read_row_versions")

    @abstractmethod
    def read_contents(self, relation: DatabaseObject, row_filter: RowFilter | None) -> RowDigest:
        """Return a digest of the values of the rows."""

    def begin_transaction(
        self, inputs: Sequence[DatabaseObject], outputs: Sequence[DatabaseObject]
    ) -> None:
        """Begin a transaction that sees no other session's changes to `outputs`."""
        self.session.begin()

    @contextmanager
    def protect_transaction(self) -> Iterator[None]:
        """Keep the open transaction usable after an error in the block, if the server allows it."""
        yield
