"""One generated table, and the files and changes derived from it. Each is built on first use."""

from functools import cached_property
from pathlib import Path

import duckdb

from benchmarks.transfers.columns import KEY, TableLayout
from benchmarks.transfers.databases import PostgresqlDatabase, TableChecksum

SOURCE_TABLE = "orders"
CHANGE_TABLE = "order_changes"


class DataSet:
    """Its tables replace those of the previous data set in `database`."""

    def __init__(
        self, database: PostgresqlDatabase, directory: Path, layout: TableLayout, row_count: int
    ) -> None:
        self.database, self.layout, self.row_count = database, layout, row_count
        self._directory = directory
        self._create_table(SOURCE_TABLE, layout.build_generator_query(range(1, row_count + 1)))

    @cached_property
    def checksum(self) -> TableChecksum:
        return self.database.compute_checksum(self.layout, SOURCE_TABLE)

    @cached_property
    def csv_path(self) -> Path:
        path = self._directory / "orders.csv"
        # PostgreSQL writes a boolean as t or f, which few other programs do.
        values = ", ".join(
            f"{column.name}::text" if column.postgresql_type == "boolean" else column.name
            for column in self.layout.columns
        )
        statement = f"COPY (SELECT {values} FROM {SOURCE_TABLE}) TO STDOUT (FORMAT csv, HEADER)"
        self.database.server.run_client("psql", self.database.name, "-Xqc", statement, "-o", path)
        return path

    @cached_property
    def parquet_path(self) -> Path:
        path = self._directory / "orders.parquet"
        types = {column.name: column.postgresql_type for column in self.layout.columns}
        with duckdb.connect() as connection:
            connection.read_csv(self.csv_path, header=True, columns=types).to_parquet(str(path))
        return path

    @cached_property
    def merged_checksum(self) -> TableChecksum:
        """Create `CHANGE_TABLE`, and return the checksum of the table with those changes merged.

        The changes update every twentieth row, and insert as many.
        """
        updates = self.layout.build_generator_query(range(1, self.row_count + 1, 20), seed=1)
        self._create_table(CHANGE_TABLE, f"{updates} UNION ALL {self.build_new_rows_query(20)}")
        return self.database.compute_checksum(
            self.layout,
            f"(SELECT * FROM {CHANGE_TABLE} UNION ALL SELECT * FROM {SOURCE_TABLE} s WHERE "
            f"NOT EXISTS (SELECT FROM {CHANGE_TABLE} c WHERE c.{KEY} = s.{KEY})) AS merged",
        )

    def build_new_rows_query(self, divisor: int) -> str:
        """Return a query for `row_count / divisor` rows whose ids follow those of the table."""
        first_id = self.row_count + 1
        new_row_count = max(1, self.row_count // divisor)
        return self.layout.build_generator_query(range(first_id, first_id + new_row_count))

    def _create_table(self, name: str, query: str) -> None:
        self.database.execute_sql(
            "SET jit = off",
            f"DROP TABLE IF EXISTS {name}",
            f"CREATE TABLE {name} AS {query}",
            f"ALTER TABLE {name} ADD PRIMARY KEY ({KEY})",
            # Otherwise the first engine to read the table would set its hint bits.
            f"VACUUM (FREEZE, ANALYZE) {name}",
        )
