"""Copies a table with every common type between each pair of databases, and merges it again."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import product
from typing import NamedTuple
from uuid import UUID

import pytest

from orchestrator.config.project import Project
from orchestrator.databases.targets import resolve_connection
from tests.support.transfers import TransferHarness, build_copy

DIALECTS = ("sqlite", "postgresql", "sqlserver")
#: With this many rows, SQL Server receives a bulk copy, and INSERT statements for the merge.
ROW_COUNT = 60
UNICODE_TEXT = "Zoë's 東京 😀\t\\N"
LONG_DECIMAL = Decimal("-1234567890123456789012345678.0123456789")
UUID_VALUE = UUID("0e984725-c51c-4bf4-9960-e1c80e27aba0")
LAST_TIMESTAMP, LAST_TIME = "9999-12-31 23:59:59.999999", "23:59:59.999999"
ZONED_TEXT = "2027-03-28 01:30:00.123456+05:45"


class TypeCase(NamedTuple):
    source_type: str
    #: The created column's type in each of `DIALECTS`.
    created_types: tuple[str, str, str]
    values: list


INTEGERS = [-(2**63), 2**63 - 1]
FLOATS = [0.1, -1.7976931348623157e308]
TEXTS = [UNICODE_TEXT, "", "x" * 4001]
BINARIES = [b"\0\xff\n", b""]
DATES = [date(1, 1, 1), date(9999, 12, 31)]
TIMESTAMPS = [datetime.fromisoformat(LAST_TIMESTAMP), datetime.fromisoformat("1753-01-01")]
ZONED = [datetime.fromisoformat(ZONED_TEXT), datetime(1970, 1, 1, tzinfo=UTC)]
TIMES = [time.fromisoformat(LAST_TIME), time()]
ROUNDED_TIMESTAMP = datetime.fromisoformat("2027-01-02 03:04:05.997")
NAIVE_TYPE, ZONED_TYPE = "timestamp without time zone", "timestamp with time zone"
CASES = {
    "sqlite": [
        TypeCase("INTEGER", ("INTEGER", "bigint", "bigint"), INTEGERS),
        TypeCase("REAL", ("REAL", "double precision", "float"), FLOATS),
        TypeCase("TEXT", ("TEXT", "text", "nvarchar(max)"), TEXTS),
        TypeCase("BLOB", ("", "bytea", "varbinary(max)"), BINARIES),
        TypeCase("BOOLEAN", ("INTEGER", "boolean", "bit"), [True, False]),
        TypeCase("DATE", ("TEXT", "date", "date"), DATES),
        TypeCase("DATETIME", ("TEXT", NAIVE_TYPE, "datetime2(6)"), TIMESTAMPS),
    ],
    "postgresql": [
        TypeCase("boolean", ("INTEGER", "boolean", "bit"), [True, False]),
        TypeCase("smallint", ("INTEGER", "smallint", "smallint"), [-32768, 32767]),
        TypeCase("bigint", ("INTEGER", "bigint", "bigint"), INTEGERS),
        TypeCase("numeric(9, 2)", ("NUMERIC", "numeric(9,2)", "decimal(9, 2)"), [Decimal("-0.05")]),
        TypeCase("numeric(38, 10)", (None, "numeric(38,10)", "decimal(38, 10)"), [LONG_DECIMAL]),
        TypeCase("numeric", (None, "numeric", "decimal(38, 10)"), [LONG_DECIMAL, Decimal(1)]),
        TypeCase("numeric", (None, "numeric", "decimal(38, 28)"), [Decimal(1) / 3]),
        TypeCase("float8", ("REAL", "double precision", "float"), FLOATS),
        TypeCase("varchar(20)", ("TEXT", "character varying(20)", "nvarchar(20)"), TEXTS[:2]),
        TypeCase("text", ("TEXT", "text", "nvarchar(max)"), TEXTS),
        TypeCase("bytea", ("BLOB", "bytea", "varbinary(max)"), BINARIES),
        TypeCase("date", ("TEXT", "date", "date"), DATES),
        TypeCase("time", ("TEXT", "time without time zone", "time(6)"), TIMES),
        TypeCase("timestamp", ("TEXT", NAIVE_TYPE, "datetime2(6)"), TIMESTAMPS),
        TypeCase("timestamptz", ("TEXT", ZONED_TYPE, "datetimeoffset(6)"), ZONED),
        TypeCase("uuid", ("TEXT", "uuid", "uniqueidentifier"), [UUID_VALUE]),
        TypeCase("jsonb", ("TEXT", "jsonb", "nvarchar(max)"), ['{"a": [1, null]}']),
    ],
    "sqlserver": [
        TypeCase("bit", ("INTEGER", "boolean", "bit"), [True, False]),
        TypeCase("tinyint", ("INTEGER", "bigint", "tinyint"), [0, 255]),
        TypeCase("bigint", ("INTEGER", "bigint", "bigint"), INTEGERS),
        TypeCase("money", ("NUMERIC", "numeric", "money"), [Decimal("-12345.6789")]),
        TypeCase("numeric(38, 10)", (None, "numeric", "numeric(38, 10)"), [LONG_DECIMAL]),
        TypeCase("real", ("REAL", "double precision", "real"), [0.5]),
        TypeCase("float", ("REAL", "double precision", "float"), FLOATS),
        TypeCase("varchar(5)", ("TEXT", "text", "varchar(5)"), ["é€ ", ""]),
        TypeCase("nchar(3)", ("TEXT", "text", "nchar(3)"), ["東京 "]),
        TypeCase("nvarchar(max)", ("TEXT", "text", "nvarchar(max)"), TEXTS),
        TypeCase("varbinary(max)", ("BLOB", "bytea", "varbinary(max)"), BINARIES),
        TypeCase("date", ("TEXT", "date", "date"), DATES),
        TypeCase("time(6)", ("TEXT", "time without time zone", "time(6)"), TIMES),
        TypeCase("datetime", ("TEXT", NAIVE_TYPE, "datetime"), [ROUNDED_TIMESTAMP]),
        TypeCase("datetime2(6)", ("TEXT", NAIVE_TYPE, "datetime2(6)"), TIMESTAMPS),
        TypeCase("datetimeoffset(6)", ("TEXT", ZONED_TYPE, "datetimeoffset(6)"), ZONED),
        TypeCase("uniqueidentifier", ("TEXT", "uuid", "uniqueidentifier"), [UUID_VALUE]),
    ],
}
IDENTITY_TYPES = {
    "sqlite": "INTEGER PRIMARY KEY AUTOINCREMENT",
    "postgresql": "int GENERATED ALWAYS AS IDENTITY",
    "sqlserver": "int IDENTITY",
}
BINARY_LITERALS = {"sqlite": "x'{}'", "postgresql": r"'\x{}'", "sqlserver": "0x{}"}


def format_literal(value, dialect):
    match value:
        case None:
            return "NULL"
        case bytes():
            return BINARY_LITERALS[dialect].format(value.hex())
        case bool():
            return f"'{value:d}'"
        case datetime(microsecond=997_000):
            value = value.isoformat(timespec="milliseconds")
    return "N" * (dialect == "sqlserver" and isinstance(value, str)) + "'{}'".format(
        str(value).replace("'", "''")
    )


def list_edge_values(case):
    """Return the values of the first four rows, which include a NULL."""
    return [*case.values, None, None, None][:4]


def parse_like(value, expected):
    """Return `value`, as any driver returns it, in the type of `expected`."""
    if value is None or expected is None:
        return value
    if isinstance(expected, date | time):
        return type(expected).fromisoformat(str(value))
    return type(expected)(str(value) if isinstance(expected, Decimal | UUID) else value)


@pytest.fixture(scope="module")
def get_database(create_module_database):
    """A function that returns the URL of the source or the sink of a dialect."""
    urls = {}

    def get_url(dialect, role):
        if (dialect, role) not in urls:
            urls[dialect, role] = create_module_database(dialect)
            if role == "source":
                create_source_table(urls[dialect, role], dialect)
        return urls[dialect, role]

    return get_url


def create_source_table(url, dialect):
    cases = CASES[dialect]
    names = ", ".join(f"c{index}" for index in range(len(cases)))
    definitions = ", ".join(f"c{index} {case.source_type}" for index, case in enumerate(cases))
    rows = zip(*map(list_edge_values, cases), strict=True)
    TransferHarness(None, url, url).run_sql(
        f"CREATE TABLE t (id {IDENTITY_TYPES[dialect]}, {definitions})",
        *(
            f"INSERT INTO t ({names}) VALUES ({', '.join(format_literal(v, dialect) for v in row)})"
            for row in rows
        ),
        f"INSERT INTO t (c0) VALUES {', '.join(['(NULL)'] * (ROW_COUNT - 4))}",
    )


def read_table(harness, root, table_name, names):
    """Return the types of the columns `names`, and the table's rows in the order of `id`."""
    database, url = resolve_connection(Project(root, connections=harness.urls), "sink")
    with database.open_internal_session(url) as session:
        types = {c.name: c.native_type for c in session.open_table(table_name).load_columns()}
        expressions = (f"CAST({n} AS text)" if types[n] == "jsonb" else n for n in names)
        rows = session.run_query(
            f"SELECT id, {', '.join(expressions)} FROM {table_name} ORDER BY id"
        )
    # Babelfish has at most six fractional digits, and reports that scale.
    return [types[name].replace("(7)", "(6)") for name in names], rows


@pytest.mark.parametrize(("source", "sink"), list(product(DIALECTS, repeat=2)))
def test_every_type_keeps_its_values(tmp_path, get_database, source, sink):
    harness = TransferHarness(tmp_path, get_database(source, "source"), get_database(sink, "sink"))
    sink_index, table_name = DIALECTS.index(sink), f"from_{source}"
    # SQLite has no exact type for a long decimal.
    cases = {
        f"c{n}": case
        for n, case in enumerate(CASES[source])
        if case.created_types[sink_index] is not None
    }
    select_sql = f"SELECT id, {', '.join(cases)} FROM t"

    harness.run_transfer(build_copy(select_sql, name=table_name))
    harness.run_transfer(
        build_copy(f"{select_sql} WHERE id < 9", name=table_name, mode="merge", key="id")
    )

    types, rows = read_table(harness, tmp_path, table_name, list(cases))
    ids, *columns = zip(*rows, strict=True)
    assert ids == tuple(range(1, ROW_COUNT + 1))
    assert [
        list(map(parse_like, values, list_edge_values(case), strict=False))
        for values, case in zip(columns, cases.values(), strict=True)
    ] == list(map(list_edge_values, cases.values()))
    assert "0 inserted, 0 updated, of 8 read" in harness.output
    assert types == [case.created_types[sink_index] for case in cases.values()]


@pytest.mark.parametrize("source", ["postgresql", "sqlserver"])
def test_a_long_decimal_is_refused_by_sqlite(tmp_path, get_database, source):
    urls = get_database(source, "source"), get_database("sqlite", "sink")

    error = TransferHarness(tmp_path, *urls).try_transfer(build_copy())

    assert f"would round {LONG_DECIMAL}" in error
