"""The part of a PostgreSQL session that reads and writes the rows of a transfer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from psycopg import pq
from psycopg.errors import Diagnostic

from orchestrator.databases.postgresql import source_queries
from orchestrator.databases.postgresql.libpq_session import LibpqSession, has_non_void_column
from orchestrator.databases.postgresql.parameters import bind_parameters
from orchestrator.databases.postgresql.results import (
    UNAMBIGUOUS_OUTPUT,
    build_columns,
)
from orchestrator.databases.postgresql.table import PostgresqlTable
from orchestrator.databases.results import Column, Row
from orchestrator.databases.script import Statement
from orchestrator.databases.session import (
    RowStream,
    build_statement_error,
)
from orchestrator.model.execution_errors import Failure, ProcessFailed

_STREAM_CHUNK_BYTES = 64 * 1024


class TransferSession(LibpqSession):
    def open_table(self, name: str) -> PostgresqlTable:
        return PostgresqlTable(self, name)

    def copy_rows(self, sql: str, batches: Iterable[Sequence[Row]]) -> None:
        with (
            self._translate_errors(sql),
            self._connection.cursor().copy(self._encode_text(sql)) as copy,
        ):
            for rows in batches:
                for row in rows:
                    copy.write_row(row)

    def copy_chunks(self, sql: str, chunks: Iterable[bytes]) -> int:
        server, cursor = self._connection.pgconn, self._connection.cursor()
        with self._translate_errors(sql), cursor.copy(self._encode_text(sql)) as copy:
            for chunk in chunks:
                copy.write(chunk)
                # libpq would otherwise buffer without limit while the server is the slower side.
                while server.flush():
                    self._wait_for_socket(or_writable=True)
        return cursor.rowcount

    def begin_read_committed(self) -> None:
        self.run_query("BEGIN ISOLATION LEVEL READ COMMITTED")

    def set_read_only(self) -> None:
        self.run_query(source_queries.SET_READ_ONLY)

    def resolve_table_name(self, name: str) -> str:
        return self.open_table(name).full_name

    def load_primary_key(self, table_name: str) -> list[str]:
        rows = self.run_query(source_queries.PRIMARY_KEY, self.resolve_table_name(table_name))
        return [name for (name,) in rows]

    def list_open_transactions(self) -> frozenset[str] | None:
        ((transaction_ids,),) = self.run_query(source_queries.OPEN_TRANSACTIONS)
        return None if transaction_ids is None else frozenset(transaction_ids)

    def describe_query(
        self, statement: Statement, parameters: Mapping[str, str]
    ) -> list[Column] | None:
        sql, _, type_oids, _ = bind_parameters(self._describe_parameters, statement, parameters)
        result = self._describe_statement(sql, type_oids)
        if isinstance(result, Diagnostic):
            return None
        columns = build_columns(result)
        return columns if columns and has_non_void_column(result) else None

    def can_stage_query(self, statement: Statement, parameters: Mapping[str, str]) -> bool:
        # No column can have a pseudo-type or an undetermined collation, and a login may lack TEMP.
        self.run_query("BEGIN")
        failure = self._create_result_table(statement, parameters, "", "WITH NO DATA")
        self.run_query("ROLLBACK")
        return failure is None

    def stage_query(
        self, statement: Statement, parameters: Mapping[str, str], columns: list[Column]
    ) -> tuple[str, list[Column]]:
        self.run_query(UNAMBIGUOUS_OUTPUT)
        aliases = ", ".join(f"c{index}" for index in range(len(columns)))
        if failure := self._create_result_table(statement, parameters, f"({aliases})", ""):
            raise build_statement_error(statement, parameters, failure)
        return "pg_temp.sprockit_result", columns

    def _create_result_table(
        self, statement: Statement, parameters: Mapping[str, str], aliases: str, suffix: str
    ) -> Failure | None:
        sql, values, oids, _ = bind_parameters(self._describe_parameters, statement, parameters)
        sql = f"CREATE TEMP TABLE sprockit_result {aliases} ON COMMIT DROP AS {sql}\n{suffix}"
        return self._run_statement(sql, values, statement.line, type_oids=oids)

    def can_stream_to(self, data_formats: Sequence[str]) -> bool:
        return "postgresql binary" in data_formats

    def stream_query(
        self,
        statement: Statement,
        parameters: Mapping[str, str],
        source_columns: Sequence[Column],
        table_columns: Sequence[Column],
        indexes: Sequence[int],
        constants: Sequence[object],
    ) -> RowStream:
        self.run_query(UNAMBIGUOUS_OUTPUT)
        query_sql = self._inline_parameters(statement, parameters)
        data_format, sql = source_queries.build_copy_sql(
            query_sql, source_columns, table_columns, indexes, map(self._quote_literal, constants)
        )
        return RowStream(data_format, self._read_copy_chunks(sql, statement, parameters))

    def _inline_parameters(self, statement: Statement, parameters: Mapping[str, str]) -> str:
        """Return the SQL of `statement` with a typed literal for each parameter, as COPY needs."""
        bound = bind_parameters(self._describe_parameters, statement, parameters)
        type_oids = self._describe_parameters(bound.sql, bound.type_oids) if bound.values else []
        if isinstance(type_oids, Diagnostic):
            raise ProcessFailed(self._build_failure(type_oids, statement.line, bound.sql))
        literals = [
            f"CAST({self._quote_literal(value)} AS "
            f"{self.run_query('SELECT format_type($1::oid, -1)', oid)[0][0]})"
            for value, oid in zip(bound.values, type_oids, strict=True)
        ]
        return statement.replace_placeholders(
            {token: literals[index] for token, index in bound.value_indexes.items()}
        )

    def _quote_literal(self, value: object) -> str:
        if value is None:
            return "NULL"
        return pq.Escaping(self._connection.pgconn).escape_literal(str(value).encode()).decode()

    def _read_copy_chunks(
        self, sql: str, statement: Statement, parameters: Mapping[str, str]
    ) -> Iterator[tuple[bytes, int]]:
        server, buffer, row_count = self._connection.pgconn, bytearray(), 0
        read_row = server.get_copy_data
        with self._translate_errors(sql):
            server.send_query_params(self._encode_text(sql), [])
            while result := self._wait_for_result():
                if result.status == pq.ExecStatus.FATAL_ERROR:
                    failure = self._build_failure(Diagnostic(result), statement.line, sql)
                    raise build_statement_error(statement, parameters, failure)
                if result.status == pq.ExecStatus.COMMAND_OK:
                    yield bytes(buffer), result.command_tuples or 0
                while result.status == pq.ExecStatus.COPY_OUT:
                    size, row = read_row(1)
                    if size > 0:
                        buffer += row
                        row_count += 1
                        continue
                    # All the data that has arrived has been read.
                    if size < 0:
                        break
                    if len(buffer) >= _STREAM_CHUNK_BYTES:
                        yield bytes(buffer), row_count
                        buffer.clear()
                    self._wait_for_socket()
