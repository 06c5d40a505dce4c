"""Sends the store's compiled statements to PostgreSQL in libpq's pipeline mode.

A statement that has no result waits in a queue, and shares a round trip with the next one that has.
psycopg's own pipeline mode costs as much processor time as it saves in round trips.
"""

from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

import psycopg
from psycopg import generators, pq
from psycopg.abc import Buffer, PQGen
from psycopg.adapt import PyFormat, Transformer
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from orchestrator.databases.store_requests import RequestSender

_DIALECT = PGDialect_psycopg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
#: A queue is sent as soon as it has this many requests.
_MAX_QUEUE_LENGTH = 1000


class _Request(NamedTuple):
    sql: str
    values: Sequence[Buffer | None]


class PipelinedRequestSender(RequestSender):
    """Prepares each statement at its first use. Call `send_queue` before any other request."""

    def __init__(self, driver_connection: psycopg.Connection[Any]) -> None:
        super().__init__(driver_connection, _DIALECT)
        self._server = driver_connection.pgconn
        self._transformer = Transformer(driver_connection)
        self._queue: list[_Request] = []
        self._statement_names: dict[str, bytes] = {}
        self._statement_numbers = count()

    def fetch_rows(self, sql: str, parameters: Sequence[Any]) -> Sequence[Sequence[Any]]:
        result = self._execute_statement(sql, parameters)
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def execute_write(self, sql: str, parameters: Sequence[Any]) -> int:
        return self._execute_statement(sql, parameters).command_tuples or 0

    def queue_writes(self, sql: str, parameter_sets: Sequence[Sequence[Any]]) -> None:
        is_autocommit = (
            not self._queue and self._server.transaction_status == pq.TransactionStatus.IDLE
        )
        self._queue += [self._build_request(sql, parameters) for parameters in parameter_sets]
        if is_autocommit or len(self._queue) >= _MAX_QUEUE_LENGTH:
            self.send_queue()

    def begin_transaction(self, begin_sql: str) -> None:
        self._queue.append(_Request(begin_sql, ()))

    def commit_transaction(self) -> None:
        self._execute_statement("COMMIT", ())

    def roll_back_transaction(self, rollback_sql: str) -> None:
        self._queue.clear()
        if self._server.transaction_status != pq.TransactionStatus.IDLE:
            super().roll_back_transaction(rollback_sql)

    def defer_log_flush(self) -> None:
        self.queue_writes("SET LOCAL synchronous_commit = off", [()])

    def send_queue(self) -> None:
        if self._queue:
            self._exchange_queue()

    def forget_prepared_statements(self) -> None:
        self._statement_names.clear()

    def _build_request(self, sql: str, parameters: Sequence[Any]) -> _Request:
        formats = [PyFormat.TEXT] * len(parameters)
        return _Request(sql, self._transformer.dump_sequence(parameters, formats))

    def _execute_statement(self, sql: str, parameters: Sequence[Any]) -> pq.abc.PGresult:
        self._queue.append(self._build_request(sql, parameters))
        return self._exchange_queue()

    def _exchange_queue(self) -> pq.abc.PGresult:
        """Send the queued requests, and return the last result or raise the first error."""
        requests, self._queue = self._queue, []
        new_names = {
            sql: f"sprockit_{next(self._statement_numbers)}".encode()
            for sql, _ in requests
            if sql not in self._statement_names
        }
        try:
            results: list[pq.abc.PGresult] = self._driver_connection.wait(
                self._run_pipeline(requests, new_names)
            )
        except BaseException:
            # Some results may be unread, so the connection cannot serve another request.
            self._driver_connection.close()
            raise
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        self._statement_names |= new_names
        return results[-1]

    def _run_pipeline(
        self, requests: Sequence[_Request], new_names: dict[str, bytes]
    ) -> PQGen[list[pq.abc.PGresult]]:
        server = self._server
        server.enter_pipeline_mode()
        unprepared_names = dict(new_names)
        for sql, values in requests:
            name = new_names.get(sql) or self._statement_names[sql]
            if unprepared_names.pop(sql, None):
                server.send_prepare(name, sql.encode())
            server.send_query_prepared(name, values)
        server.pipeline_sync()
        yield from generators.send(server)
        results = []
        for _ in range(len(new_names) + len(requests)):
            results += yield from generators.fetch_many(server)
        # The reply to the pipeline's synchronization point.
        yield from generators.fetch_many(server)
        server.exit_pipeline_mode()
        return results
