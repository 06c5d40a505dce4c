"""Output tables through Microsoft's driver, with the types and errors that Babelfish lacks."""

import pytest

from tests.support.process_xml import build_process, build_sql
from tests.support.tds import typed_results as typed
from tests.support.tds.tokens import encode_error, encode_result
from tests.support.transfers import TransferHarness, build_copy

LAST_TIME, LAST_TIMESTAMP = "23:59:59.9999999", "9999-12-31T23:59:59.9999999"
TIMES = typed.encode_typed_result(
    t=typed.build_time(LAST_TIME),
    dt2=typed.build_datetime2(LAST_TIMESTAMP),
    dt=typed.build_datetime(-53690, 299),
    sdt=typed.build_smalldatetime(65535, 1439),
)
COLLATION = "Latin1_General_CS_AS"


def build_column(name, type_name, length=0, scale=0, *, is_identity=0, is_nullable=1):
    """Return a sys.columns row as selected by the output table's metadata query."""
    collation = (1252, COLLATION) if "char" in type_name else (None, None)
    return name, type_name, length, 38, scale, is_identity, is_nullable, *collation, 0


def add_table_rules(server, *columns, exists=True, altered_columns=()):
    """Add rules to `server` that describe the table dbo.results with `columns`.

    If `exists` is false, the table has no columns until a CREATE TABLE request. After an
    ALTER request, it has `altered_columns`.
    """
    metadata = [] if exists else [build_column("sprockit_batch_start", "datetimeoffset", scale=7)]

    def encode_columns(_):
        is_present = exists or server.find_requests("^CREATE TABLE")
        current = altered_columns if server.find_requests("^ALTER") else columns
        return encode_result([""] * 10, *([*current, *metadata] if is_present else ()))

    def encode_indexes(_):
        creations = server.find_requests("^CREATE INDEX")
        return encode_result(["name"], *([r.sql.split()[2].strip("[]")] for r in creations))

    server.add_rule(r"^SELECT DB_NAME\(\)", encode_result(["", ""], ["db", "dbo"]))
    server.add_rule("SCHEMA_ID", encode_result([""], [1]))
    server.add_rule("FROM sys.columns", encode_columns)
    server.add_rule(r"^SELECT COUNT\(\*\) FROM ", encode_result([""], [1]))
    server.add_rule("^SELECT name FROM sys.indexes", encode_indexes)
    server.add_rule(r"ROWCOUNT_BIG\(\)$", encode_result([""], [1]))


def define_process(project, script="EXEC source_rows", *, source="db", sink="db", mode="replace"):
    output = f'<OutputTable connection="{sink}" name="results" mode="{mode}"/>'
    project.configure(
        build_process("collect", build_sql(script), extra=output, connection=source, infer="false")
    )


def test_no_statement_needs_its_parameters_described(local, engine, create_database):
    type_names = {
        "bool": "bit",
        "int8": "bigint",
        "numeric": "decimal",
        "float8": "float",
        "text": "nvarchar",
        "bytea": "varbinary",
        "date": "date",
        "time": "time",
        "timestamp": "datetime2",
        "timestamptz": "datetimeoffset",
        "uuid": "uniqueidentifier",
    }
    server = engine.server
    columns = [build_column(f"c_{source}", name, -1) for source, name in type_names.items()]
    metadata_columns = [
        build_column("sprockit_execution_id", "int"),
        build_column("sprockit_target", "nvarchar"),
    ]
    add_table_rules(server, *columns, *metadata_columns, exists=False)
    local.write_settings(db=server.build_url(), origin=create_database("postgresql"))
    nulls = ", ".join(f"NULL::{name} AS c_{name}" for name in type_names)
    define_process(local, f"SELECT {nulls}", source="origin", mode="append")

    local.run("submit-batch")
    local.run("rewind", "collect")
    local.run("restart")

    statements = server.find_requests("^(CREATE TABLE|DELETE|INSERT)")
    assert server.find_description_requests() == []
    assert [r.sql.split()[0] for r in statements] == ["CREATE", "INSERT", "DELETE", "INSERT"]
    assert statements[-1].values[:-1] == (*[None] * len(type_names), None, 2)


def test_a_created_table_has_the_types_that_the_server_reports(project, engine):
    result = typed.encode_typed_result(
        id=typed.build_identity(7),
        version=typed.build_rowversion(258),
        t=typed.build_time(LAST_TIME),
    )
    engine.server.add_rule("source_rows", result)
    columns = build_column("id", "int"), build_column("version", "binary", 8)
    add_table_rules(engine.server, *columns, build_column("t", "time", scale=7), exists=False)
    define_process(project)

    project.run("submit-batch")

    (creation,) = engine.server.find_requests("^CREATE TABLE")
    assert "([id] int NULL, [version] binary(8) NULL, [t] time(7) NULL, " in creation.sql
    assert engine.server.find_requests("^INSERT")[0].values[:3] == (7, (258).to_bytes(8), LAST_TIME)


def test_times_keep_every_digit(project, engine):
    engine.server.add_rule("source_rows", TIMES)
    types = [("t", "time", 7), ("dt2", "datetime2", 7), ("dt", "datetime", 3)]
    columns = (build_column(name, type_name, scale=scale) for name, type_name, scale in types)
    add_table_rules(engine.server, *columns, build_column("sdt", "smalldatetime"))
    define_process(project)

    project.run("submit-batch")

    assert engine.server.find_requests("^INSERT")[0].values == (
        LAST_TIME,
        LAST_TIMESTAMP,
        "1753-01-01T00:00:00.997000",
        "2079-06-06T23:59:00",
    )


@pytest.mark.parametrize(
    ("dialect", "expected"),
    [
        ("sqlite", (LAST_TIME, LAST_TIMESTAMP.replace("T", " "))),
        ("postgresql", ("23:59:59.999999", "9999-12-31 23:59:59.999999")),
    ],
)
def test_the_last_instant_of_a_day_stays_in_that_day(
    local, engine, create_database, dialect, expected
):
    sink = create_database(dialect)
    engine.server.add_rule("source_rows", TIMES)
    local.write_settings(db=engine.server.build_url(), sink=sink)
    define_process(local, sink="sink")

    local.run("submit-batch")

    assert local.run_query("SELECT CAST(t AS text), CAST(dt2 AS text) FROM results", sink) == [
        expected
    ]


def test_a_longer_literal_widens_its_column_and_preserves_the_column_options(project, engine):
    server = engine.server
    narrow, wide = (build_column("label", "varchar", length, is_nullable=0) for length in (3, 6))
    execution = build_column("sprockit_execution_id", "int")
    add_table_rules(server, narrow, execution, exists=False, altered_columns=[wide, execution])
    define_process(project)

    for label in ("abc", "abcdef"):
        server.add_rule("source_rows", typed.encode_typed_result(label=typed.build_varchar(label)))
        project.run("submit-batch")

    assert [request.sql for request in server.find_requests("^ALTER")] == [
        f"ALTER TABLE [dbo].[results] ALTER COLUMN [label] varchar(6) COLLATE {COLLATION} NOT NULL"
    ]


def test_a_column_that_cannot_be_widened_fails_before_any_row_changes(project, engine):
    server = engine.server
    add_table_rules(server, build_column("label", "varchar", 3), exists=False)
    server.add_rule("source_rows", typed.encode_typed_result(label=typed.build_varchar("abcdef")))
    server.add_rule("^ALTER", encode_error("An object depends on the column.", 5074))
    define_process(project)

    output = project.run("submit-batch", exit_code=1).stdout

    assert "widening column 'label' from varchar(3) to varchar(6) failed" in output
    assert server.find_requests("^(DELETE|INSERT)") == []


@pytest.fixture
def identity_server(engine):
    engine.server.add_rule("source_rows", encode_result(["id"], [101]))
    add_table_rules(engine.server, build_column("id", "int", is_identity=1))
    return engine.server


@pytest.mark.parametrize("insert_fails", [False, True])
def test_identity_insert_is_on_only_for_the_insert(project, identity_server, insert_fails):
    if insert_fails:
        identity_server.add_rule("^INSERT", encode_error("Duplicate key.", 2627))
    define_process(project)

    project.run("submit-batch", exit_code=int(insert_fails))

    requests = identity_server.find_requests("^(SET IDENTITY_)?INSERT")
    # A setting that is made in a procedure call ends with the call.
    assert [(request.sql, request.procedure) for request in requests] == [
        ("SET IDENTITY_INSERT [dbo].[results] ON", None),
        ("INSERT [dbo].[results] ([id]) VALUES (@P1)", "sp_prepexec"),
        ("SET IDENTITY_INSERT [dbo].[results] OFF", None),
    ]


def test_identity_insert_without_permission_names_the_permission(project, identity_server):
    identity_server.add_rule("^SET IDENTITY_INSERT", encode_error("Cannot find the object.", 1088))
    define_process(project)

    assert "'id' needs the ALTER permission" in project.run("submit-batch", exit_code=1).stdout
    assert identity_server.find_requests("^INSERT") == []


@pytest.fixture
def harness(tmp_path, engine):
    return TransferHarness(tmp_path, engine.server.build_url(), engine.server.build_url())


@pytest.mark.parametrize(("code_page", "read_count"), [(1252, 0), (1251, 1)])
def test_staged_text_is_read_only_if_its_code_page_differs(harness, engine, code_page, read_count):
    server = engine.server
    add_table_rules(server, build_column("label", "varchar", 9))
    server.add_rule("TOP 0|^SELECT c0", typed.encode_typed_result(label=typed.build_varchar("abc")))
    server.add_rule("tempdb.sys.columns", encode_result(["", ""], ["c0", code_page]))

    harness.run_transfer(build_copy(name="results"))

    assert len(server.find_requests("^SELECT c0")) == read_count
    assert len(server.find_requests("^INSERT .* FROM #sprockit_result")) == 1


def test_rowversions_are_staged_as_binary_values(harness, engine):
    server = engine.server
    add_table_rules(server, build_column("a", "binary", 8), build_column("b", "binary", 8))
    version = typed.build_rowversion(1)
    server.add_rule("TOP 0", typed.encode_typed_result(a=version, b=version))

    harness.run_transfer(build_copy(name="results"))

    (request,) = server.find_requests("INTO #sprockit_result")
    assert "CAST([a] AS binary(8)) AS c0, CAST([b] AS binary(8)) AS c1 INTO" in request.sql


def test_an_ordered_result_is_inserted_in_its_order(harness, engine):
    add_table_rules(engine.server, build_column("n", "int"))
    engine.server.add_rule("source_rows", encode_result(["n"], [2], [1]))

    harness.run_transfer(build_copy("SELECT n FROM source_rows ORDER BY n DESC", name="results"))

    assert [request.values for request in engine.server.find_requests("^INSERT")] == [(2, 1)]


@pytest.mark.parametrize(("is_shared", "expected"), [(False, ["IF", "DELETE"]), (True, ["DELETE"])])
def test_a_table_with_one_writer_is_locked_before_it_changes(harness, engine, is_shared, expected):
    add_table_rules(engine.server, build_column("n", "int"))
    engine.server.add_rule("TOP 0", encode_result(["n"]))

    harness.run_transfer(build_copy(name="results", mode="replace", shared=is_shared))

    requests = engine.server.find_requests("TableIsMemoryOptimized|^DELETE")
    assert [request.sql.split()[0] for request in requests] == expected


def test_a_rowversion_cursor_resumes_at_the_oldest_open_transaction(tmp_path, engine):
    server = engine.server
    harness = TransferHarness(tmp_path, server.build_url(), f"sqlite:///{tmp_path}/sink.db")
    newest, oldest_open = typed.build_rowversion(0x900), typed.build_rowversion(0x700)
    server.add_rule("source_rows", typed.encode_typed_result(version=newest))
    server.add_rule(
        "AS maximum", typed.encode_typed_result(maximum=newest, has_null=typed.build_identity(0))
    )
    server.add_rule("MIN_ACTIVE_ROWVERSION", typed.encode_typed_result(bound=oldest_open))

    for _ in range(2):
        harness.run_transfer(build_copy("source_rows", "version", overlap=1))

    assert "[version] >= 0x0000000000000700" in server.find_requests(r"^SELECT \* ")[-1].sql
    assert harness.read_rows("version") == [((0x900).to_bytes(8),)]


@pytest.mark.parametrize(
    ("byte_count", "expected"), [(6, ["DROP", "ALTER", "CREATE"]), (-1, ["DROP", "ALTER"])]
)
def test_a_managed_index_is_dropped_while_its_column_is_widened(
    harness, engine, byte_count, expected
):
    server, index_name = engine.server, f"ix_sprockit_{'0' * 12}_{'0' * 8}"
    narrow, wide = (build_column("label", "varchar", length) for length in (3, byte_count))
    add_table_rules(server, narrow, exists=False, altered_columns=[wide])
    server.add_rule("source_rows", typed.encode_typed_result(label=typed.build_varchar("abcdef")))
    server.add_rule("sys.index_columns", encode_result(["", ""], [index_name, "label"]))

    harness.run_transfer(build_copy("SELECT * FROM source_rows ORDER BY 1", name="results"))

    requests = server.find_requests(f"^ALTER|{index_name}")
    assert [request.sql.split()[0] for request in requests] == expected
