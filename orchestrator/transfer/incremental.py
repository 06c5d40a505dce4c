"""Builds the query of an incremental copy, from the state of its output table and its source."""

import time
from collections.abc import Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import Any

from orchestrator.databases.base import Database
from orchestrator.databases.results import Column, Row, Spool, ValueType
from orchestrator.databases.script import Statement
from orchestrator.databases.table import Conditions, DestinationTable
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.formatting import format_suggestion
from orchestrator.model.log_values import format_log_value
from orchestrator.transfer.checkpoints import Checkpoint, Observation, Position
from orchestrator.transfer.sources import Query
from orchestrator.transfer.state import compute_state_digest

_UNORDERED_TYPES = (ValueType.BOOLEAN, ValueType.TIME, ValueType.UUID)
#: Most open transactions end within this time, which spares the next run from reading their range.
_TRANSACTION_WAIT_SECONDS = 0.5
_TRANSACTION_POLL_SECONDS = 0.05


class CursorQuery:
    """A source query and its cursor column."""

    def __init__(
        self, query: Query, database: Database, cursor_name: str, *, is_merge: bool
    ) -> None:
        self._query, self._database, self._is_merge = query, database, is_merge
        self._parameters: dict[str, Any] = {
            name: query.parameters[name]
            for token in query.statement.placeholders
            if (name := token.text[1:]) in query.parameters
        }
        self._parts = database.split_query(query.statement)
        columns, _ = self._fetch_result("*", "1 = 0")
        self.column_names = tuple(column.name for column in columns)
        # A merge reads every row again to fill in a new column. An append updates no row.
        merged_names = self.column_names if is_merge else ()
        identity = query.statement.text, self._parameters, cursor_name.lower(), merged_names
        self.digest = compute_state_digest(identity)
        self._cursor = _find_cursor(columns, cursor_name)
        self._cursor_sql = query.session.quote_name(self._cursor.name)
        #: The SQL for each lower bound. A row is read if it reaches any of them, or there is none.
        self._bounds: list[str] = []
        #: The median id of a table that has too few rows to restrict the query.
        self._median_id: int | None = None

    @property
    def is_restricted(self) -> bool:
        return bool(self._bounds)

    def restrict_to_new_rows(
        self, checkpoint: Checkpoint, table: DestinationTable, scope: Conditions, overlap: int
    ) -> None:
        """Limit the query to the rows from `checkpoint.floor`, or from the table's newest rows.

        The bound from the `overlap` newest rows of `table` in `scope` makes the copy follow the
        table if its rows are deleted or restored, whatever the checkpoint says.
        """
        if (floor := checkpoint.floor) is None:
            return
        cursor_key = table.truncate_name(self._cursor.name).lower()
        names = [c.name for c in table.load_columns() if c.name.lower() == cursor_key]
        value = table.load_nth_greatest_value(names[0], overlap, scope) if names else None
        if names and value is None and floor.type is ValueType.INTEGER:
            median = table.load_nth_greatest_value(
                names[0], table.count_rows(scope) // 2 + 1, scope
            )
            self._median_id = median if isinstance(median, int) else None
        if isinstance(value, datetime) and bool(value.tzinfo) != (floor.type is ValueType.ZONED):
            value = value.replace(tzinfo=None if value.tzinfo else UTC)
        overlap_start = Position.from_value(value, floor.type)
        if overlap_start and overlap_start.type is floor.type:
            self._bounds = list(map(self._bind_position, dict.fromkeys([floor, overlap_start])))

    def observe_source(self) -> Observation:
        """Return the greatest cursor value, and the transactions that may commit lesser ones.

        Raise ProcessFailed if the source has rows that the query would never copy.
        """
        cursor, session = self._cursor_sql, self._query.session
        _, ((maximum, has_null),) = self._fetch_result(
            f"MAX({cursor}) AS maximum, "
            f"MAX(CASE WHEN {cursor} IS NULL THEN 1 ELSE 0 END) AS has_null",
            self._build_condition(),
        )
        if has_null and int(has_null) and not self._is_merge:
            raise ProcessFailed(
                f"The source has rows in which the cursor '{self._cursor.name}' is NULL, so an "
                'append cannot tell whether they are new. Use mode="merge" with a key, or copy a '
                "query that replaces the NULLs, as with COALESCE."
            )
        if maximum is None and self._bounds:
            self._check_source_is_empty()
        has_ids = isinstance(maximum, int) and self._median_id is not None
        if has_ids and maximum < self._median_id and not self._is_merge:
            # New rows would be taken for the copied rows that have their ids.
            raise self._build_reset_error(maximum)
        if isinstance(maximum, bytes) and (bound := session.read_min_active_rowversion()):
            return Observation(
                Position.from_value(min(maximum, bound), None), time.time(), frozenset()
            )
        position = Position.from_value(maximum, self._cursor.apply_declared_type().type)
        return Observation(position, time.time(), self._wait_for_open_transactions())

    def build_query(self) -> Query:
        if not self._bounds:
            return self._query
        statement = self._build_statement("*", self._build_condition())
        return Query(self._query.session, statement, self._parameters)

    def _check_source_is_empty(self) -> None:
        _, ((maximum,),) = self._fetch_result(f"MAX({self._cursor_sql}) AS maximum", "1 = 1")
        if maximum is not None:
            raise self._build_reset_error(maximum)

    def _build_reset_error(self, maximum: object) -> ProcessFailed:
        return ProcessFailed(
            f"The greatest '{self._cursor.name}' in the source is {format_log_value(maximum)}, "
            "far below the values that have been copied, so new rows would be missed. If the "
            "source has been reset or restored, run `orchestrator submit-batch --full-refresh`."
        )

    def _wait_for_open_transactions(self) -> frozenset[str] | None:
        """Return the transactions that are open now, and that do not end within a short time."""
        session, deadline = self._query.session, time.monotonic() + _TRANSACTION_WAIT_SECONDS
        transactions = session.list_open_transactions()
        while transactions and time.monotonic() < deadline:
            time.sleep(_TRANSACTION_POLL_SECONDS)
            transactions &= session.list_open_transactions() or frozenset()
        return transactions

    def _bind_position(self, position: Position) -> str:
        if isinstance(value := position.value, int):
            return str(value)
        name = f"sprockit_position_{len(self._parameters)}"
        sql, self._parameters[name] = self._database.bind_cursor_value(f":{name}", value)
        return sql

    def _build_condition(self) -> str:
        cursor = self._cursor_sql
        tests = [*(f"{cursor} >= {bound}" for bound in self._bounds), f"{cursor} IS NULL"]
        return " OR ".join(tests) if self._bounds else "1 = 1"

    def _build_statement(self, select_list: str, condition: str) -> Statement:
        sql = self._parts.build_outer_query(select_list, f"WHERE {condition}")
        (statement,) = self._database.split_script(sql)
        return statement._replace(line=self._query.statement.line)

    def _fetch_result(self, select_list: str, condition: str) -> tuple[list[Column], list[Row]]:
        session = self._query.session
        with closing(Spool(batch_size=10)) as spool:
            with session.capture_result(spool):
                session.execute_statement(
                    self._build_statement(select_list, condition), self._parameters
                )
            return spool.infer_columns(), [row for rows in spool.read_batches() for row in rows]


def _find_cursor(columns: Sequence[Column], name: str) -> Column:
    matches = [column for column in columns if column.name.lower() == name.lower()]
    if not matches:
        suggestion = format_suggestion(name, [column.name for column in columns])
        raise ProcessFailed(f"The source has no column '{name}' to use as the cursor.{suggestion}")
    if (cursor := matches[0]).type in _UNORDERED_TYPES:
        raise ProcessFailed(
            f"The cursor '{name}' has {cursor.type} values, which do not increase. Use an id, a "
            "timestamp or a rowversion."
        )
    return cursor
