"""The databases that transfers read and write, and the checksums of their tables."""

from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import URL

from benchmarks import sql_server
from benchmarks.transfers.columns import TableLayout
from tests.support.servers import PostgresqlTestServer


class TableChecksum(NamedTuple):
    row_count: int
    hash_sum: Decimal | None


class PostgresqlDatabase:
    is_sql_server = False

    def __init__(self, server: PostgresqlTestServer) -> None:
        self.server = server
        self.name = server.create_database()
        self.url = server.build_url(self.name)
        # The server ignores the password, but dlt requires one.
        self.libpq_url = server.build_url(self.name, "postgres:unused").replace("+psycopg", "")

    def execute_sql(self, *statements: str) -> None:
        with self.server.connect(self.name) as connection:
            for statement in statements:
                connection.execute(statement)

    def compute_checksum(self, layout: TableLayout, from_sql: str) -> TableChecksum:
        with self.server.connect(self.name) as connection:
            connection.execute("SET jit = off")
            return TableChecksum(
                *connection.execute(layout.build_checksum_query(from_sql)).fetchone()
            )


class SqlServerDatabase:
    is_sql_server = True

    def __init__(self, url: URL, scratch_database: PostgresqlDatabase) -> None:
        """Checksums are computed in `scratch_database`, to be comparable with PostgreSQL's."""
        self._url = url
        self._scratch_database = scratch_database
        self.url = url.render_as_string(hide_password=False)

    def execute_sql(self, *statements: str) -> None:
        sql_server.execute_sql(self._url, *statements)

    def compute_checksum(self, layout: TableLayout, from_sql: str) -> TableChecksum:
        # pyodbc cannot read DATETIMEOFFSET.
        values = ", ".join(
            f"CAST({column.name} AS VARCHAR(40))"
            if column.postgresql_type == "timestamptz"
            else column.name
            for column in layout.columns
        )
        scratch = self._scratch_database
        scratch.execute_sql("DROP TABLE IF EXISTS fetched", layout.build_create_table("fetched"))
        with (
            sql_server.open_connection(self._url) as source,
            scratch.server.connect(scratch.name) as connection,
            connection.cursor().copy("COPY fetched FROM STDIN") as copy,
        ):
            for row in source.execute(f"SELECT {values} FROM {from_sql}"):
                copy.write_row(row)
        return scratch.compute_checksum(layout, "fetched")


type TransferDatabase = PostgresqlDatabase | SqlServerDatabase
