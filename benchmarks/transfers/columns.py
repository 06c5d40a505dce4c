"""The columns of the generated tables, and the SQL that generates and checks their values."""

from typing import NamedTuple

KEY = "id"


class GeneratedColumn(NamedTuple):
    name: str
    postgresql_type: str
    sql_server_type: str
    #: PostgreSQL SQL for the value, in which `{hash}` is a pseudorandom non-negative integer.
    expression: str


_TIMESTAMP = "'2020-01-01 00:00:00' + {hash} * interval '100 milliseconds'"
_VALUE_COLUMNS = (
    GeneratedColumn("quantity", "integer", "INT", "{hash} % 100000"),
    GeneratedColumn("price", "numeric(12, 2)", "DECIMAL(12, 2)", "{hash} % 10000000 * 0.01"),
    GeneratedColumn("weight", "double precision", "FLOAT", "{hash} / 1024::float8"),
    GeneratedColumn("customer", "varchar(40)", "NVARCHAR(40)", "'Customer ' || {hash} % 1000000"),
    GeneratedColumn(
        "note",
        "text",
        "NVARCHAR(100)",
        "CASE WHEN {hash} % 10 > 0 THEN 'Café, ' || md5({hash}::text) END",
    ),
    GeneratedColumn("is_paid", "boolean", "BIT", "{hash} % 2 = 0"),
    GeneratedColumn("due_on", "date", "DATE", "date '2020-01-01' + {hash} % 3650"),
    GeneratedColumn("created_at", "timestamp", "DATETIME2(6)", f"timestamp {_TIMESTAMP}"),
    GeneratedColumn("shipped_at", "timestamptz", "DATETIMEOFFSET(6)", f"timestamptz {_TIMESTAMP}"),
)

COLUMN_COUNTS = {"narrow": 10, "wide": 60}


class TableLayout:
    """A key, followed by columns that cycle through the types of `_VALUE_COLUMNS`."""

    def __init__(self, column_count: int) -> None:
        self.columns = [GeneratedColumn(KEY, "bigint", "BIGINT", KEY)]
        for index in range(column_count - 1):
            column = _VALUE_COLUMNS[index % len(_VALUE_COLUMNS)]
            self.columns.append(column._replace(name=f"{column.name}_{index + 1}"))

    def build_generator_query(self, ids: range, seed: int = 0) -> str:
        """Return a query that generates a row for each of `ids`. The values depend on `seed`."""
        values = []
        for index, column in enumerate(self.columns):
            hash_sql = f"(hashint8({KEY} * 1000 + {seed * 100 + index}) & 2147483647)"
            expression = column.expression.format(hash=hash_sql)
            values.append(f"({expression})::{column.postgresql_type} AS {column.name}")
        series = f"generate_series({ids.start}::bigint, {ids.stop - 1}, {ids.step})"
        return f"SELECT {', '.join(values)} FROM {series} AS {KEY}"

    def build_checksum_query(self, from_sql: str) -> str:
        """Return a query for the row count and an order-independent checksum of `from_sql`.

        The values are cast to the source's types, because each engine chooses its own.
        """
        values = ", ".join(f"{column.name}::{column.postgresql_type}" for column in self.columns)
        return f"SELECT count(*), sum(hash_record_extended(ROW({values}), 0)) FROM {from_sql}"

    def build_create_table(self, name: str, *, is_sql_server: bool = False) -> str:
        definitions = (
            f"{column.name} {column.sql_server_type if is_sql_server else column.postgresql_type}"
            for column in self.columns
        )
        return f"CREATE TABLE {name} ({', '.join(definitions)})"
