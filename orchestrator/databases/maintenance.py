"""The interface for refreshing a table's statistics and defragmenting its indexes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import URL

from orchestrator.databases.session import Session
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.maintenance import IndexAction, TableName

#: The lock timeout of a statement behind which other sessions may queue.
LOCK_TIMEOUT_SECONDS = 5
#: A smaller index can appear fragmented even after a rebuild, and is cheap to read anyway.
MIN_PAGE_COUNT = 16


class MaintenanceUnavailableError(ProcessFailed):
    """Maintenance requires a login permission or a server feature that is missing.

    Maintenance would fail in the same way for every other execution.
    """


class MaintainedTable(NamedTuple):
    """A declared output that has been resolved to a table."""

    declared_name: TableName
    id: int
    schema: str
    name: str
    #: The dialect-specific names that `refresh_statistics` updates. Empty if none is stale.
    stale_statistics: Sequence[str] = ()


class IndexInfo(NamedTuple):
    """An index, or one partition of an index."""

    id: int
    name: str
    page_count: int
    partition: int | None = None

    @property
    def label(self) -> str:
        return f"{self.name} (partition {self.partition})" if self.partition else self.name


class WriterExecution(NamedTuple):
    """The execution that wrote the tables, when the maintainer uses a different session."""

    execution_id: int
    duration_seconds: float


def is_stale(change_count: float, row_count: float) -> bool:
    """Return whether `change_count` exceeds the default threshold of PostgreSQL's autoanalyze."""
    return change_count > 50 + row_count / 10


def match_table_names(
    declared_names: Sequence[TableName], schema: str, name: str, is_default_schema: bool
) -> list[TableName]:
    """Return the `declared_names` that refer to the table `schema`.`name`, ignoring case.

    A name without a schema matches only if `is_default_schema` is true.
    """
    schemas = (schema.casefold(), "" if is_default_schema else None)
    return [
        declared_name
        for declared_name in declared_names
        if declared_name.name.casefold() == name.casefold()
        and declared_name.schema.casefold() in schemas
    ]


class TableMaintainer(ABC):
    """Maintains tables through one session. Every method raises ProcessFailed for a SQL error."""

    def __init__(self, session: Session, url: URL) -> None:
        self.session = session
        self.url = url

    @abstractmethod
    def find_tables(
        self, names: Sequence[TableName], writer: WriterExecution | None, *, with_statistics: bool
    ) -> list[MaintainedTable]:
        """Resolve `names` to tables, omitting the names that match no table.

        If `with_statistics` is true, also find the stale statistics of each table. `writer` is
        the execution that wrote the tables, or None if it used the maintainer's session.

        This runs after every load, so an implementation should use one query.
        """

    @abstractmethod
    def refresh_statistics(self, table: MaintainedTable) -> None:
        """Update the stale statistics of `table`."""

    @contextmanager
    def lock_table(self, table: MaintainedTable) -> Iterator[None]:
        """Lock `table` against maintenance by other handlers, for the `with` block.

        Only a dialect in which concurrent maintenance could fail needs to override this.
        """
        yield

    def list_indexes(self, table: MaintainedTable) -> list[IndexInfo]:
        """Return the indexes of `table` whose fragmentation can be measured."""
        return []

    def measure_fragmentation(self, table: MaintainedTable, index: IndexInfo) -> float:
        """Return the fragmentation of `index`, in percent."""
        raise NotImplementedError("list_indexes requires an override of measure_fragmentation")

    def defragment_index(
        self, table: MaintainedTable, index: IndexInfo, action: IndexAction
    ) -> IndexAction:
        """Apply `action` to `index`, and return the action that was performed, which may differ."""
        raise NotImplementedError("list_indexes requires an override of defragment_index")

    def clean_up_rebuild(self, table: MaintainedTable) -> None:
        """Drop the objects that an interrupted `defragment_index` left on `table`."""
        return
