"""The column types of an output table that is created from a SQL Server result."""

from uuid import UUID

import pytest

from tests.support.output_tables import build_output_table_process
from tests.support.process_xml import build_process, build_sql

GUID = "00112233-4455-6677-8899-AABBCCDDEEFF"
VALUES_BY_TYPE = {
    "bit": "1",
    "tinyint": "255",
    "smallint": "-32768",
    "int": "2147483647",
    "bigint": "9007199254740993",
    "numeric(9, 2)": "1234567.89",
    "numeric(38, 0)": "9" * 38,
    "money": "'922337203685477.5807'",
    "smallmoney": "-214748.3647",
    "real": "0.1",
    "float": "0.1",
    "char(5)": "'é'",
    "varchar(7)": "'€ '",
    "varchar(max)": "REPLICATE(CAST('ab' AS VARCHAR(MAX)), 5000)",
    "nchar(5)": "N'Ж'",
    "nvarchar(7)": "N'😀'",
    "nvarchar(max)": "N'Ж'",
    "xml": "N'<a>Ж</a>'",
    "binary(3)": "0x01",
    "varbinary(4)": "0x0100",
    "varbinary(max)": "0x02",
    "image": "0x03",
    "uniqueidentifier": f"'{GUID}'",
    "date": "'0001-01-01'",
    "smalldatetime": "'2079-06-06T23:59:00'",
    "datetime": "'1753-01-01T23:59:59.997'",
    "datetime2(0)": "'2026-01-02T03:04:05'",
    "datetime2(7)": "'2026-01-02T03:04:05.1234567'",
    "time(3)": "'03:04:05.123'",
    "time(7)": "'03:04:05.1234567'",
    "datetimeoffset(2)": "'2026-01-02T03:04:05.12-03:30'",
}
#: The first result's type and value, the second result's, and the type that holds both.
WIDENINGS = [
    ("varchar(3)", "'abc'", "varchar(6)", "'abcdef'", "varchar(6)"),
    ("varchar(3)", "'abc'", "varchar(6)", "'ab'", "varchar(3)"),
    ("varchar(3)", "'abc'", "varchar(6)", "'abc  '", "varchar(6)"),
    ("varchar(3)", "'abc'", "nvarchar(3)", "N'Жук'", "nvarchar(3)"),
    ("char(3)", "'abc'", "varchar(2)", "'ab'", "varchar(3)"),
    ("nvarchar(1)", "N'a'", "nvarchar(max)", "N'😀'", "nvarchar(max)"),
    ("binary(2)", "0x0102", "varbinary(1)", "0x01", "varbinary(2)"),
    ("tinyint", "1", "int", "-1", "int"),
    ("numeric(3, 2)", "1.25", "numeric(5, 1)", "1234.5", "decimal(6, 2)"),
    ("smallmoney", "1.25", "money", "300000", "decimal(19, 4)"),
    ("real", "0.5", "float", "0.1", "float"),
    (
        "datetime",
        "'2026-01-02T03:04:05.997'",
        "datetime2(5)",
        "'2026-01-02T03:04:05.00001'",
        "datetime2(5)",
    ),
    (
        "smalldatetime",
        "'2026-01-02T03:04:00'",
        "datetime2(0)",
        "'2026-01-02T03:04:45'",
        "datetime2(0)",
    ),
    ("time(0)", "'03:04:05'", "time(3)", "'03:04:05.678'", "time(3)"),
]


@pytest.fixture
def sqlserver_url(local, create_database):
    url = create_database("sqlserver")
    local.write_settings(source=url, sink=url)
    return url


def build_select(typed_values):
    casts = (f"CAST({value} AS {name}) AS c{n}" for n, (name, value) in enumerate(typed_values))
    return f"SELECT {', '.join(casts)}"


def read_column_types(project, url, table):
    return project.run_query(
        "SELECT name, TYPE_NAME(user_type_id), max_length, precision, scale FROM sys.columns "
        f"WHERE object_id = OBJECT_ID('{table}') AND name LIKE 'c%' ORDER BY column_id",
        url,
    )


def create_table(project, url, table, types):
    columns = ", ".join(f"c{index} {name} NULL" for index, name in enumerate(types))
    project.run_query(f"CREATE TABLE {table} ({columns})", url)


def store_result(project, script, **attributes):
    project.configure(build_output_table_process(script, **attributes))
    return project.run("submit-batch")


def test_a_created_table_has_the_types_and_values_of_its_source(local, sqlserver_url):
    create_table(local, sqlserver_url, "origin", VALUES_BY_TYPE)
    local.run_query(
        f"INSERT origin {build_select(VALUES_BY_TYPE.items())}; INSERT origin (c0) VALUES (NULL)",
        sqlserver_url,
    )

    store_result(local, "SELECT * FROM origin")

    assert read_column_types(local, sqlserver_url, "results") == read_column_types(
        local, sqlserver_url, "origin"
    )
    names = ", ".join(f"c{index}" for index in range(len(VALUES_BY_TYPE)))
    stored_rows, source_rows = (
        local.run_query(f"SELECT {names} FROM {table} ORDER BY c0", sqlserver_url)
        for table in ("results", "origin")
    )
    assert stored_rows == source_rows


@pytest.mark.parametrize(
    ("source_types", "expected_types"),
    [
        (["text", "ntext"], [("varchar", -1), ("nvarchar", -1)]),
        (["char(5000)", "nchar(2000)"], [("varchar", 5000), ("nvarchar", 4000)]),
    ],
    ids=["legacy", "wider than a row"],
)
def test_types_that_a_table_may_reject_are_replaced(
    local, sqlserver_url, source_types, expected_types
):
    store_result(local, build_select((name, "'é'") for name in source_types))

    assert [
        row[1:3] for row in read_column_types(local, sqlserver_url, "results")
    ] == expected_types


def test_a_later_value_that_does_not_fit_widens_its_column(local, sqlserver_url):
    scripts = [build_select(case[start : start + 2] for case in WIDENINGS) for start in (0, 2)]
    create_table(local, sqlserver_url, "expected", [case[4] for case in WIDENINGS])

    for script in scripts:
        store_result(local, script)

    assert read_column_types(local, sqlserver_url, "results") == read_column_types(
        local, sqlserver_url, "expected"
    )
    names = ", ".join(f"c{index}" for index in range(len(WIDENINGS)))
    assert local.run_query(
        f"SELECT {names} FROM results ORDER BY sprockit_batch_id", sqlserver_url
    ) == [local.run_query(script, sqlserver_url)[0] for script in scripts]


def test_concurrent_targets_each_keep_their_own_length(local, sqlserver_url):
    labels = {"master": "a", "msdb": "bbb", "tempdb": "ccccc"}
    rule = f'{{ connection = "sink", databases = {list(labels)} }}'
    local.write_settings(f"[target_groups.all]\ninclude = [{rule}]", sink=sqlserver_url)
    script = " ELSE ".join(
        f"IF DB_NAME() = '{name}' SELECT CAST('{label}' AS CHAR({len(label)})) AS label"
        for name, label in labels.items()
    )
    output = '<OutputTable connection="sink" name="results" mode="replace"/>'
    local.configure(
        build_process("collect", build_sql(script), extra=output, targetGroup="all", infer="false")
    )

    local.run("submit-batch")

    rows = local.run_query("SELECT label FROM results ORDER BY label", sqlserver_url)
    assert rows == [(label,) for label in labels.values()]


def test_a_parameter_may_be_longer_in_a_later_batch(local, sqlserver_url):
    local.configure(build_output_table_process("SELECT :label AS label"))
    labels = ["a", "é" * 5000]

    for label in labels:
        local.run("submit-batch", "--param", f"label={label}")

    rows = local.run_query("SELECT label FROM results ORDER BY sprockit_batch_id", sqlserver_url)
    assert rows == [(label,) for label in labels]


def test_a_result_from_postgresql_widens_a_column_too(local, create_database, sqlserver_url):
    store_result(local, "SELECT CAST('a' AS CHAR(1)) AS s, CAST(1 AS TINYINT) AS n, 'b' AS f")
    local.write_settings(source=create_database("postgresql"), sink=sqlserver_url)

    store_result(local, "SELECT 'Жук' AS s, 5000000000 AS n, 0.123456789::float8 AS f")

    assert local.run_query("SELECT s, n, f FROM results ORDER BY n", sqlserver_url) == [
        ("a", 1, "b"),
        ("Жук", 5_000_000_000, "0.123456789"),
    ]


def test_a_table_with_the_widest_types_accepts_narrower_types_without_being_altered(
    local, create_database
):
    """Check that storing a SQL Server result does not alter columns of wider types.

    The table is created from a PostgreSQL result, which gives it the column types that
    earlier versions used.
    """
    url = create_database("sqlserver")
    local.write_settings(source=create_database("postgresql"), sink=url)
    store_result(local, "SELECT 1 AS c0, 'a' AS c1, 'b' AS c2, 1.5::numeric(9, 4) AS c3")
    original_types = read_column_types(local, url, "results")
    local.write_settings(source=url, sink=url)
    values = {"tinyint": 2, "char(2)": "'x'", "uniqueidentifier": f"'{GUID}'", "money": 2.5}

    store_result(local, build_select(values.items()), mode="replace")

    assert read_column_types(local, url, "results") == original_types
    assert local.run_query("SELECT c0, c1, c2, c3 FROM results", url) == [(2, "x ", GUID, 2.5)]


def test_a_uniqueidentifier_is_a_uuid_in_postgresql(local, create_database):
    sink = create_database("postgresql")
    local.write_settings(source=create_database("sqlserver"), sink=sink)

    store_result(local, f"SELECT CAST('{GUID}' AS UNIQUEIDENTIFIER) AS id")

    assert local.run_query("SELECT id FROM results", sink) == [(UUID(GUID),)]


def test_an_integer_that_a_float_column_would_round_fails(local, create_database):
    url = create_database("postgresql")
    local.write_settings(source=url, sink=url)
    store_result(local, "SELECT 0.5::float8 AS x")
    local.configure(build_output_table_process("SELECT 9007199254740993 AS x"))

    assert "would round 9007199254740993" in local.run("submit-batch", exit_code=1).stdout
