"""A copy with `read_sql` and `to_sql`, into an existing table."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas
from pandas.io.sql import SQLTable
from sqlalchemy import Connection, create_engine

from benchmarks.drivers import read_transfer

_BATCH_SIZE = 50_000


def insert_with_copy(
    table: SQLTable, connection: Connection, names: Sequence[str], rows: Iterable[Sequence[Any]]
) -> None:
    """Insert `rows` with PostgreSQL's COPY. This is a `method` for `to_sql`."""
    statement = f"COPY {table.schema}.{table.name} ({', '.join(names)}) FROM STDIN"
    with connection.connection.cursor() as cursor, cursor.copy(statement) as copy:
        for row in rows:
            copy.write_row(row)


def main(transfer: dict[str, Any]) -> None:
    url = transfer["destination_url"]
    options = {"fast_executemany": True} if url.startswith("mssql") else {}
    schema, name = transfer["output_table"].split(".")
    with (
        create_engine(transfer["source_url"]).connect() as source,
        create_engine(url, **options).begin() as destination,
    ):
        query = f"SELECT * FROM {transfer['source']}"
        for frame in pandas.read_sql(query, source, chunksize=_BATCH_SIZE):
            frame.to_sql(
                name,
                destination,
                schema=schema,
                if_exists="append",
                index=False,
                method=insert_with_copy if transfer["uses_copy"] else None,
            )


if __name__ == "__main__":
    main(read_transfer())
