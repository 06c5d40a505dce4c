"""The sources of rows: the common interface, and the results of SQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple, Self

from orchestrator.databases.results import Column, Row, Spool
from orchestrator.databases.script import Statement
from orchestrator.databases.session import Session
from orchestrator.databases.table import DestinationTable
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.transfer.listener import TransferListener


class SourceQueryError(ProcessFailed):
    """The source's query failed during the insert, so the destination is not the cause."""

    def add_prefix(self, prefix: str) -> ProcessFailed:
        return self


class InsertPlan(NamedTuple):
    """The columns of one insert, and the origin of their values."""

    #: The destination's columns: one for each of `indexes`, and then one for each of `constants`.
    columns: Sequence[Column]
    #: The indexes of the source's columns.
    indexes: Sequence[int]
    #: The values that are the same in every row.
    constants: Sequence[object]


class RowSource(ABC):
    """A result that can be stored in a table. As a context manager, it closes itself."""

    @abstractmethod
    def get_columns(self) -> list[Column]: ...

    @abstractmethod
    def read_batches(self, indexes: Sequence[int]) -> Iterator[Sequence[Row]]:
        """Return batches of tuples, with the values of the columns at `indexes`.

        Every call yields the same rows. Iterating must not use a session, which may be inserting.
        """

    def insert_directly(self, table: DestinationTable, plan: InsertPlan) -> int | None:
        """Insert all rows into `table` without decoding them, and return their count.

        Return None, with nothing inserted, if the rows must be read with `read_batches` instead.
        """
        return None

    def locate_row(self, row_index: int) -> str | None:
        """Return the origin of the row at the 0-based `row_index`, such as a file and a line."""
        return None

    def close(self) -> None:
        return

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class SpooledResult(RowSource):
    """The first result set of any SQL, buffered in a temporary file."""

    def __init__(self, listener: TransferListener, batch_size: int) -> None:
        self._spool = Spool(batch_size, listener.report_rows_read)

    def capture_rows(self, session: Session, run_sql: Callable[[], None]) -> None:
        """Call `run_sql`, and keep the first result set that `session` receives."""
        with session.capture_result(self._spool):
            run_sql()

    def get_columns(self) -> list[Column]:
        if self._spool.columns is None:
            raise ProcessFailed("The process returned no result set to store.")
        return self._spool.infer_columns()

    def read_batches(self, indexes: Sequence[int]) -> Iterator[Sequence[Row]]:
        batches = self._spool.read_batches()
        if list(indexes) == list(range(len(self._spool.columns or ()))):
            return batches
        if len(indexes) == 1:
            return ([(row[indexes[0]],) for row in rows] for rows in batches)
        return (list(map(itemgetter(*indexes), rows)) for rows in batches)

    def close(self) -> None:
        self._spool.close()


class Query(NamedTuple):
    """One SELECT statement, with the session that runs it."""

    session: Session
    statement: Statement
    parameters: Mapping[str, str]

    def spool_result(self, listener: TransferListener, batch_size: int) -> SpooledResult:
        result = SpooledResult(listener, batch_size)
        try:
            result.capture_rows(
                self.session,
                lambda: self.session.execute_statement(self.statement, self.parameters),
            )
        except BaseException:
            result.close()
            raise
        return result


class _DirectResult(RowSource):
    """A query's result, which is spooled only if its rows must be decoded."""

    def __init__(
        self, query: Query, columns: list[Column], listener: TransferListener, batch_size: int
    ) -> None:
        self._query, self._columns = query, columns
        self._listener, self._batch_size = listener, batch_size
        self._spooled_result: SpooledResult | None = None

    def get_columns(self) -> list[Column]:
        return self._columns

    def close(self) -> None:
        if self._spooled_result:
            self._spooled_result.close()


class StagedResult(_DirectResult):
    """A query's result in a temporary table, for a destination in the same session.

    The query has finished before the destination changes, so it may read the destination.
    """

    def __init__(
        self, query: Query, columns: list[Column], listener: TransferListener, batch_size: int
    ) -> None:
        """Run `query` in the open transaction. `columns` are from `describe_query`."""
        self._table_name, columns = query.session.stage_query(
            query.statement, query.parameters, columns
        )
        super().__init__(query, columns, listener, batch_size)

    def read_batches(self, indexes: Sequence[int]) -> Iterator[Sequence[Row]]:
        sql = f"SELECT {', '.join(f'c{index}' for index in indexes)} FROM {self._table_name}"
        query = Query(self._query.session, Statement(sql, 0), {})
        self.close()
        self._spooled_result = query.spool_result(self._listener, self._batch_size)
        return self._spooled_result.read_batches(range(len(indexes)))

    def insert_directly(self, table: DestinationTable, plan: InsertPlan) -> int | None:
        if (expressions := _list_assignments(table, self._columns, plan)) is None:
            return None
        table.insert_selected(plan.columns, expressions, plan.constants, self._table_name)
        # The server's count omits any rows that a trigger has redirected.
        return int(self._query.session.run_query(f"SELECT COUNT(*) FROM {self._table_name}")[0][0])


class StreamedResult(_DirectResult):
    """A query whose rows pass between two servers of one dialect, in that dialect's bulk format.

    The query runs once: during the insert, or earlier if its values must be inspected.
    """

    def read_batches(self, indexes: Sequence[int]) -> Iterator[Sequence[Row]]:
        if self._spooled_result is None:
            self._spooled_result = self._query.spool_result(self._listener, self._batch_size)
        return self._spooled_result.read_batches(indexes)

    def insert_directly(self, table: DestinationTable, plan: InsertPlan) -> int | None:
        if self._spooled_result or _list_assignments(table, self._columns, plan) is None:
            return None
        session, statement, parameters = self._query
        stream = session.stream_query(statement, parameters, self._columns, *plan)
        row_count = 0

        def read_chunks() -> Iterator[bytes]:
            nonlocal row_count
            try:
                for chunk, row_count in stream.chunks:
                    self._listener.raise_if_stopped()
                    self._listener.report_rows_written(row_count)
                    yield chunk
            except ProcessFailed as error:
                raise SourceQueryError(*error.failures) from None

        # The destination's statement timeout must not include the wait for the first rows.
        chunks = read_chunks()
        first_chunk = next(chunks)
        table.insert_encoded(plan.columns, stream.data_format, chain([first_chunk], chunks))
        return row_count


def _list_assignments(
    table: DestinationTable, columns: Sequence[Column], plan: InsertPlan
) -> list[str] | None:
    """Return the expression for each of the source's `columns` in `plan`, which are named c0 on.

    Return None if the server might convert a value differently from `insert_rows`.
    """
    expressions = [
        table.get_assignment_sql(f"c{index}", columns[index], column)
        for index, column in zip(plan.indexes, plan.columns, strict=False)
    ]
    return None if None in expressions else list(filter(None, expressions))
