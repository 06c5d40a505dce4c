"""Storing a process's result in an <OutputTable>."""

import time
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest

from tests.support.output_tables import build_output_table_process
from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture

NUMBER = "12345678901234567890.0123456789"
TYPED_QUERIES = {
    "postgresql": f"""
        SELECT {NUMBER}::numeric(30, 10) AS d, '2026-03-29 01:30:00.123456+05:30'::timestamptz AS z,
            '\\x00ff0a'::bytea AS b, E'é\\t\\\\N\\n''😀' AS s,
            9007199254740993 AS i, '2026-01-02'::date AS day
        UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL""",
    "sqlserver": f"""
        SELECT CAST({NUMBER} AS DECIMAL(30, 10)) AS d,
            CAST('2026-03-29 01:30:00.123456 +05:30' AS DATETIMEOFFSET) AS z,
            CAST(0x00ff0a AS VARBINARY(9)) AS b, CAST(N'é\t\\N\n''😀' AS NVARCHAR(20)) AS s,
            CAST(9007199254740993 AS BIGINT) AS i, CAST('2026-01-02' AS DATE) AS day
        UNION ALL SELECT NULL, NULL, NULL, NULL, NULL, NULL""",
}


@pytest.fixture(params=["same", "separate"])
def database_urls(request, local, create_database):
    source = create_database("postgresql")
    sink = source if request.param == "same" else create_database("postgresql")
    local.write_settings(source=source, sink=sink)
    return source, sink


@pytest.mark.parametrize(
    "dialects",
    [
        "postgresql-postgresql",
        "postgresql-sqlite",
        "postgresql-sqlserver",
        "sqlserver-sqlserver",
        pytest.param("sqlserver-postgresql", id="postgresql-from-sqlserver"),
    ],
)
def test_values_of_each_type_are_preserved(local, create_database, dialects):
    origin, destination = dialects.split("-")
    sink = create_database(destination)
    local.write_settings(source=create_database(origin), sink=sink)
    # A SQLite number has at most 17 significant digits.
    number = "1234567.0123456789" if destination == "sqlite" else NUMBER
    script = TYPED_QUERIES[origin].replace(NUMBER, number)
    local.configure(build_output_table_process(script + "; SELECT 'second' AS other", batchSize=1))

    local.run("submit-batch")

    rows = local.run_query("SELECT d, z, b, s, i, day FROM results", sink)
    assert (None,) * 6 in rows
    ((d, z, b, s, i, day),) = [row for row in rows if row[0]]
    if destination == "sqlite":
        d, z, day = Decimal(str(d)), datetime.fromisoformat(z), date.fromisoformat(day)
    assert (d, bytes(b), s, i) == (Decimal(number), b"\0\xff\n", "é\t\\N\n'😀", 2**53 + 1)
    assert (z, day) == (datetime(2026, 3, 28, 20, 0, 0, 123456, UTC), date(2026, 1, 2))


def test_postgresql_types_are_preserved_under_any_date_style(local, create_database):
    source, sink = create_database("postgresql"), create_database("postgresql")
    local.run_query(
        f"ALTER DATABASE {source.rpartition('/')[2]} SET DateStyle = 'SQL, DMY'", source
    )
    local.run_query("CREATE TYPE mood AS ENUM ('ok')", source)
    local.write_settings(source=source, sink=sink)
    values = """'2026-01-02'::date a, 'infinity'::timestamp b, '{1,NULL}'::int[] c,
        '{"k": 1.10}'::jsonb d, '1 mon -2 days'::interval e, 'ok'::mood f,
        'ab'::char(3) g, B'101' h, 'NaN'::float8 i"""
    local.configure(build_output_table_process(f"SELECT pg_sleep(0); SELECT {values}"))

    local.run("submit-batch")

    assert local.run_query(
        "SELECT (a, b, c, d, e, f, g, h, i)::text, pg_typeof(c)::text FROM results", sink
    ) == [
        (
            '(2026-01-02,infinity,"{1,NULL}","{""k"": 1.10}","1 mon -2 days",ok,"ab ",101,NaN)',
            "integer[]",
        )
    ]


def test_sqlite_stores_a_result_in_the_database_of_the_work(local):
    url = f"sqlite:///{local.root}/w.db"
    local.write_settings(source=url, sink=url)
    script = "CREATE TABLE t (v); INSERT INTO t VALUES (1), (2.5), ('3'), (x'04') RETURNING v"
    local.configure(build_output_table_process(script))

    local.run("submit-batch")

    assert local.run_query("SELECT v FROM results", url) == [(1,), (2.5,), ("3",), (b"\4",)]


@pytest.fixture(scope="module")
def decimal_batches(tmp_path_factory, create_module_database):
    """A batch that stores a procedure's decimal, and one whose decimal has a larger scale."""
    recording = SimpleNamespace()
    url = create_module_database("sqlserver")
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.run_query(
            "CREATE PROCEDURE dbo.p AS BEGIN PRINT 'a'; SELECT 1.25 AS v; SELECT 2 AS w END", url
        )
        local.write_settings(source=url, sink=url)
        local.configure(
            build_process("source.dbo.p", '<OutputTable connection="sink" name="audit.results"/>')
        )
        local.run("submit-batch")
        recording.procedure_rows = local.run_query("SELECT v FROM audit.results", url)

        local.configure(build_output_table_process("SELECT 1.125 AS v", table="audit.results"))
        recording.summary = local.run("submit-batch", exit_code=1).stdout
        recording.final_rows = local.run_query("SELECT v FROM audit.results", url)
    return recording


@pytest.mark.xdist_group("sqlserver")
def test_a_procedures_first_result_is_stored(decimal_batches):
    assert decimal_batches.procedure_rows == [(Decimal("1.25"),)]


@pytest.mark.xdist_group("sqlserver")
def test_a_decimal_is_never_rounded(decimal_batches):
    assert "would round 1.125" in decimal_batches.summary
    assert decimal_batches.final_rows == [(Decimal("1.25"),)]


def test_an_existing_table_gets_only_its_columns(local, database_urls):
    _, sink = database_urls
    local.run_query('CREATE TABLE "Results" (id serial, "A" text, SprockitBatchId int)', sink)
    local.configure(
        build_output_table_process("SELECT 1 AS a, 2 AS b", table="Results", extraColumns="ignore")
    )

    local.run("submit-batch")

    assert local.run_query('SELECT * FROM "Results"', sink) == [(1, "1", 1)]


@pytest.fixture(scope="module", params=["same", "separate"])
def repeated_load(request, tmp_path_factory, create_module_database):
    """The stored IDs after a retry, a rewind and a new batch, and a retry without ID columns."""
    source = create_module_database("postgresql")
    sink = source if request.param == "same" else create_module_database("postgresql")
    recording = SimpleNamespace(is_same_database=source == sink)
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.write_settings(source=source, sink=sink)
        # The first commit is rejected, which comes after that of rows in another database.
        local.run_query(
            """CREATE SEQUENCE tries; CREATE TABLE t (n int);
            CREATE FUNCTION reject_row() RETURNS trigger LANGUAGE plpgsql AS
                $$ BEGIN ASSERT nextval('tries') > 1; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER once AFTER INSERT ON t INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION reject_row()""",
            source,
        )
        local.configure(
            build_output_table_process(
                "INSERT INTO t VALUES (1) RETURNING n", '<Retry initialInterval="0"/>'
            )
        )

        def load_stored_ids():
            return local.run_query(
                "SELECT sprockit_batch_id, sprockit_execution_id FROM results", sink
            )

        local.run("submit-batch")
        recording.attempt_statuses = local.get_attempt_statuses()
        recording.ids_after_retry = load_stored_ids()

        local.run("rewind", "collect")
        local.run("restart")
        recording.ids_after_rewind = load_stored_ids()

        local.run("submit-batch")
        recording.ids_after_new_batch = load_stored_ids()

        local.run_query("DROP TABLE results; CREATE TABLE results (n int)", sink)
        local.run_query("ALTER SEQUENCE tries RESTART", source)
        recording.untagged_batch = local.run("submit-batch", exit_code=None)
        if not recording.is_same_database:
            recording.untagged_restart = local.run("restart", exit_code=None)
        recording.untagged_rows = local.run_query("SELECT n FROM results", sink)
    return recording


@pytest.mark.xdist_group("repeated_load")
def test_a_retry_leaves_no_duplicates(repeated_load):
    assert repeated_load.attempt_statuses == ["Errored", "Done"]
    assert repeated_load.ids_after_retry == [(1, 2)]


@pytest.mark.xdist_group("repeated_load")
def test_a_rewind_leaves_no_duplicates(repeated_load):
    assert repeated_load.ids_after_rewind == [(1, 3)]


@pytest.mark.xdist_group("repeated_load")
def test_a_new_batch_appends(repeated_load):
    assert sorted(repeated_load.ids_after_new_batch) == [(1, 3), (2, 4)]


@pytest.mark.xdist_group("repeated_load")
def test_a_table_without_id_columns_is_retried_only_in_the_database_of_the_work(repeated_load):
    batch = repeated_load.untagged_batch

    if repeated_load.is_same_database:
        assert batch.exit_code == 0, batch.output
    else:
        assert (batch.exit_code, repeated_load.untagged_restart.exit_code) == (1, 1)
        assert "`rewind` or `skip`" in batch.stdout
    assert repeated_load.untagged_rows == [(1,)]


def test_a_failed_replace_keeps_the_old_rows_and_rolls_back_the_work(local, database_urls):
    source, sink = database_urls
    local.run_query(
        "CREATE TABLE results (n int CHECK (n < 5)); INSERT INTO results VALUES (0)", sink
    )
    local.run_query("CREATE TABLE t AS SELECT generate_series(1, 5) AS n", source)
    local.configure(
        build_output_table_process("DELETE FROM t RETURNING n", mode="replace", batchSize=2)
    )

    assert "check constraint" in local.run("submit-batch", exit_code=1).stdout
    assert local.run_query("SELECT n FROM results", sink) == [(0,)]

    local.run_query("DELETE FROM t WHERE n > 2", source)
    local.run("restart")
    assert local.run_query("SELECT n FROM results", sink) == [(1,), (2,)]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("CREATE TABLE t (n)", "returned no result set"),
        ("CREATE TABLE t (n); SELECT 1 AS a, 2 AS A", "two columns called 'a'"),
        ("CREATE TABLE t (n); SELECT 1 AS other", "none of the result's columns"),
    ],
)
def test_a_result_that_cannot_be_stored_rolls_back_the_work(local, script, cause):
    source, sink = (f"sqlite:///{local.root}/{name}.db" for name in "ab")
    local.run_query("CREATE TABLE results (a)", sink)
    local.write_settings(source=source, sink=sink)
    local.configure(build_output_table_process(script))

    assert cause in local.run("submit-batch", exit_code=1).stdout
    assert local.run_query("SELECT name FROM sqlite_master", source) == []


def test_a_created_table_rejects_a_value_that_it_would_narrow(local, database_urls):
    local.configure(build_output_table_process("SELECT current_date AS at, 1.5::float4 AS x"))
    local.run("submit-batch")
    local.configure(
        build_output_table_process("SELECT current_date AS at, 16777217.125::float8 AS x")
    )
    local.run("submit-batch")
    local.configure(build_output_table_process("SELECT now() AS at, 1 AS x"))

    assert "differ from the table's in: at." in local.run("submit-batch", exit_code=1).stdout
    assert local.run_query("SELECT x FROM results", database_urls[1]) == [(1.5,), (16777217.125,)]


def test_a_million_rows_are_stored_in_constant_memory(fleet, create_database):
    sink = create_database("postgresql")
    fleet.write_settings(source=create_database("postgresql"), sink=sink)
    script = "SELECT n, md5(n::text) AS text FROM generate_series(1, :count::int) n"
    fleet.write_processes(build_output_table_process(script, mode="replace"))
    fleet.run("configure")
    fleet.start_workers(1, "--concurrency", 1)

    def measure_peak_memory(count):
        batch = fleet.start("submit-batch", "--param", f"count={count}")
        peak = 0
        while batch.process.poll() is None:
            peak = max(peak, handler.memory_info().rss)
            time.sleep(0.02)
        assert batch.wait() == 0
        return peak

    fleet.run("submit-batch", "--param", "count=1")
    handler = fleet.get_handler("collect")
    baseline_bytes = measure_peak_memory(20_000)

    # The rows themselves would take over 150 MB.
    assert measure_peak_memory(1_000_000) - baseline_bytes < 15_000_000
    assert fleet.run_query("SELECT count(*), sum(n) FROM results", sink) == [
        (10**6, 500_000_500_000)
    ]
