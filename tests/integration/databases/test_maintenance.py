"""Maintenance of the statistics and indexes of a successful process's outputs."""

import signal
from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlalchemy

from orchestrator.databases import resolve_url
from orchestrator.databases.postgresql.bloat import estimate_bloat_percent
from orchestrator.databases.session import NullListener
from tests.support.process_xml import (
    build_command,
    build_parameters,
    build_process,
    build_python,
    build_sql,
)
from tests.support.project import ProjectFixture
from tests.support.waiting import wait_until

LOAD = "INSERT INTO {} SELECT generate_series(1, 5000)"
#: Records the row estimate that a dependent process sees.
ESTIMATE = "INSERT INTO seen SELECT reltuples FROM pg_class WHERE relname = 't'"
TASKS = "SELECT IndexName, ActionTaken FROM sprockit.IndexMaintenanceTask"
INVALID = "SELECT indexrelid::regclass::text FROM pg_index WHERE NOT indisvalid"
WATERMARK = "<Python>marking:mark</Python>"


def build_table_sql(name, columns="n int"):
    return f"CREATE TABLE {name} ({columns}) WITH (autovacuum_enabled = off);"


def add_warehouse(project, postgresql):
    """Add the connection Dw, whose login owns its database and has no other privileges."""
    project.database = name = postgresql.create_database()
    project.admin = postgresql.build_url(name)
    project.run_query(f"CREATE ROLE {name} LOGIN PASSWORD 'owner-secret'", project.admin)
    project.run_query(f"ALTER DATABASE {name} OWNER TO {name}", project.admin)
    project.url = postgresql.build_url(name, f"{name}:owner-secret")
    project.query_dw = lambda text: project.run_query(text, project.url)
    project.write_settings("lease_seconds = 3", Dw=project.url)
    project.query_dw(build_table_sql("t") + build_table_sql("seen"))
    return project


@pytest.fixture
def warehouse(local, postgresql):
    return add_warehouse(local, postgresql)


def create_bloated_index(project):
    """Create a table with two indexes, one of which is about 80% too large."""
    project.query_dw(
        build_table_sql('"Big One"', "a int, b int")
        + 'INSERT INTO "Big One" SELECT n, n FROM generate_series(1, 50000) n;'
        'CREATE INDEX "bloated; ix" ON "Big One" (a); DELETE FROM "Big One" WHERE a % 5 > 0;'
    )
    project.query_dw('CREATE INDEX healthy ON "Big One" (b)')


def get_index_relfilenodes(project):
    """Return each index's relfilenode, which a rebuild changes."""
    names = "('bloated; ix', 'healthy')"
    return dict(
        project.query_dw(f"SELECT relname, relfilenode FROM pg_class WHERE relname IN {names}")
    )


def list_indexes_rebuilt_by_batch(project, **properties):
    for name, value in properties.items():
        project.run_query(
            f"UPDATE Property SET PropertyValue = '{value}' WHERE PropertyName = '{name}'"
        )
    before = get_index_relfilenodes(project)
    project.run("submit-batch")
    return [name for name, file in get_index_relfilenodes(project).items() if file != before[name]]


def build_load_process(mode, body=None, **attributes):
    output = f'<Outputs><Resource name="Dw.public.big one" indexRebuildMode="{mode}"/></Outputs>'
    return build_process("load", body or build_sql("SELECT 1"), extra=output, **attributes)


def get_warnings(project):
    return [
        text for (text,) in project.run_query("SELECT Message FROM sprockit.Event WHERE IsWarning")
    ]


def get_analyze_count(project, name="t", url=None):
    query = f"SELECT analyze_count FROM pg_stat_user_tables WHERE relname = '{name}'"
    return project.run_query(query, url or project.url)[0][0]


# Indexes


@pytest.fixture(scope="module")
def threshold_batches(tmp_path_factory, postgresql):
    """The indexes rebuilt by three batches: by default, at a threshold of 90, and at one of 30."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        recording.warehouse = warehouse = add_warehouse(local, postgresql)
        create_bloated_index(warehouse)
        warehouse.configure(build_process("load", build_sql("SELECT 1"), writes=["Big One"]))
        threshold = "DefaultIndexRebuildFragmentationThreshold"

        recording.rebuilt_by_default = list_indexes_rebuilt_by_batch(warehouse)
        recording.rebuilt_at_90 = list_indexes_rebuilt_by_batch(
            warehouse, DefaultIndexRebuildMode=2, **{threshold: 90}
        )
        recording.tasks_at_90 = warehouse.run_query(TASKS)
        recording.rebuilt_at_30 = list_indexes_rebuilt_by_batch(warehouse, **{threshold: 30})
    return recording


@pytest.mark.xdist_group("threshold_batches")
def test_no_index_is_rebuilt_by_default(threshold_batches):
    assert threshold_batches.rebuilt_by_default == []


@pytest.mark.xdist_group("threshold_batches")
def test_only_an_index_above_the_threshold_is_rebuilt(threshold_batches):
    assert threshold_batches.rebuilt_at_90 == []
    assert threshold_batches.tasks_at_90 == []
    assert threshold_batches.rebuilt_at_30 == ["bloated; ix"]


@pytest.mark.xdist_group("threshold_batches")
def test_a_rebuild_is_recorded_with_its_table_and_fragmentation(threshold_batches):
    warehouse = threshold_batches.warehouse

    ((name, percent, error),) = warehouse.run_query(
        "SELECT FqResourceName, Fragmentation, ErrorMessage FROM sprockit.IndexMaintenanceTask"
    )
    assert (name, error) == (f"{warehouse.database}.public.Big One", None)
    assert 70 < percent < 85
    assert warehouse.run_query(TASKS) == [("bloated; ix", "Rebuild")]


@pytest.fixture(scope="module", params=[0, 2])
def output_mode_batch(request, tmp_path_factory, postgresql):
    """A batch whose output has indexRebuildMode 1, at each IndexMaintenanceLogLevel."""
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        warehouse = add_warehouse(local, postgresql)
        create_bloated_index(warehouse)
        warehouse.configure(
            build_load_process(1, build_command("true") + build_parameters(analyze_stats=0))
        )
        rebuilt = list_indexes_rebuilt_by_batch(warehouse, IndexMaintenanceLogLevel=request.param)
    return SimpleNamespace(warehouse=warehouse, log_level=request.param, rebuilt=rebuilt)


@pytest.mark.xdist_group("output_mode_batch")
def test_the_rebuild_mode_of_an_output_is_used(output_mode_batch):
    assert output_mode_batch.rebuilt == ["bloated; ix"]
    assert output_mode_batch.warehouse.query_dw(INVALID) == []


@pytest.mark.xdist_group("output_mode_batch")
def test_the_log_level_selects_the_recorded_tasks(output_mode_batch):
    tasks_by_level = {0: [], 2: [("bloated; ix", "Reorganize"), ("healthy", "None")]}

    tasks = sorted(output_mode_batch.warehouse.run_query(TASKS))

    assert tasks == tasks_by_level[output_mode_batch.log_level]


@pytest.mark.xdist_group("output_mode_batch")
def test_index_maintenance_respects_a_disabled_analyze_stats(output_mode_batch):
    assert get_analyze_count(output_mode_batch.warehouse, "Big One") == 0


def test_an_output_can_opt_out_of_the_default_mode(warehouse):
    create_bloated_index(warehouse)
    warehouse.configure(build_load_process(0))

    assert list_indexes_rebuilt_by_batch(warehouse, DefaultIndexRebuildMode=2) == []


def test_bloat_is_estimated_within_a_few_percent_for_indexes_of_many_shapes(warehouse):
    shapes = [
        "(n)",
        "(few)",
        "(few) WITH (deduplicate_items = off)",
        "(amount)",
        "(few, label) INCLUDE (amount)",
        "(lower(label) DESC) WITH (fillfactor = 50)",
        "(sparse, n)",
        "(wide)",
        "(label) WHERE few < 3",
    ]
    warehouse.query_dw(
        build_table_sql("s", "n int, few int2, amount numeric, label text, sparse int8, wide text")
        + "INSERT INTO s SELECT n, n % 7, n % 9, md5(n::text), nullif(n % 2, 0),"
        "repeat(md5(n::text), 12) FROM generate_series(1, 40000) n;"
        + "".join(f"CREATE INDEX s{n} ON s {shape};" for n, shape in enumerate(shapes))
        + "DELETE FROM s WHERE n % 10 > 3"
    )
    database, url = resolve_url(warehouse.url, warehouse.root, "Dw")
    with closing(database.connect(url, NullListener())) as session:

        def measure_index(index):
            size = "SELECT $1::regclass::oid, pg_relation_size($1::regclass) / 8192"
            ((index_id, pages),) = session.run_query(size, index)
            return estimate_bloat_percent(session, index_id, pages), pages

        for number, shape in enumerate(shapes):
            estimate, pages_before = measure_index(f"s{number}")
            session.run_query(f"REINDEX INDEX s{number}")
            estimate_after_rebuild, pages = measure_index(f"s{number}")
            freed = 100 * (1 - pages / pages_before)
            assert estimate == pytest.approx(freed, abs=max(5, 300 / pages_before)), shape
            assert estimate_after_rebuild < 15, shape


def test_a_failure_is_recorded_and_is_one_warning_for_the_batch(warehouse):
    create_bloated_index(warehouse)
    warehouse.run_query(
        'ALTER TABLE "Big One" OWNER TO postgres; GRANT ALL ON "Big One" TO PUBLIC', warehouse.admin
    )
    warehouse.configure(
        *(build_process(name, build_sql("SELECT 1"), shares=["Big One"]) for name in "ab")
    )

    assert (
        list_indexes_rebuilt_by_batch(
            warehouse, DefaultIndexRebuildMode=2, IndexMaintenanceLogLevel=0
        )
        == []
    )

    assert warehouse.get_attempt_statuses() == ["Done", "Done"]
    (warning,) = get_warnings(warehouse)
    assert warning.startswith("Indexes on connection 'Dw' cannot all be maintained.")
    errors = warehouse.run_query(
        "SELECT IndexName, ErrorMessage FROM sprockit.IndexMaintenanceTask"
    )
    assert [name for name, _ in errors] == ["bloated; ix"] * 2
    assert all("owner" in error or "permission" in error for _, error in errors)


@pytest.fixture
def block_rebuild(postgresql):
    """Return a function that opens a snapshot, for which a concurrent rebuild then waits."""
    connections = []

    def open_snapshot(project):
        create_bloated_index(project)
        connections.append(postgresql.connect(project.database))
        connections[-1].execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        return connections[-1]

    yield open_snapshot
    for connection in connections:
        connection.close()


def test_a_timeout_during_a_rebuild_leaves_the_process_done_and_no_invalid_index(
    warehouse, block_rebuild
):
    block_rebuild(warehouse)
    warehouse.configure(build_load_process(1, timeout=2), build_process("next", after=["load"]))

    assert list_indexes_rebuilt_by_batch(warehouse) == []

    assert warehouse.get_attempt_statuses() == ["Done", "Done"]
    assert get_warnings(warehouse) == [
        "The process's work is done, but its timeout ended the maintenance of its outputs."
    ]
    tasks = warehouse.run_query("SELECT IndexName, ErrorMessage FROM sprockit.IndexMaintenanceTask")
    assert tasks == [("bloated; ix", "It was interrupted.")]
    assert warehouse.query_dw(INVALID) == []


@pytest.fixture(scope="module")
def stopped_rebuild(tmp_path_factory, postgresql):
    """A batch that is stopped while its index rebuild waits for an open snapshot."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        warehouse = add_warehouse(local, postgresql)
        create_bloated_index(warehouse)
        with closing(postgresql.connect(warehouse.database)) as snapshot:
            snapshot.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
            warehouse.configure(build_load_process(1), build_process("next", after=["load"]))
            batch = warehouse.start("submit-batch")
            wait_until(lambda: warehouse.query_dw(INVALID), "the rebuild")
            recording.reader_rows = warehouse.query_dw('SELECT count(*) FROM "Big One" WHERE a = 5')

            warehouse.run("stop")

            recording.exit_code = batch.wait()
            recording.statuses = warehouse.get_statuses()
            recording.invalid_indexes = warehouse.query_dw(INVALID)
    return recording


@pytest.mark.xdist_group("stopped_rebuild")
def test_a_rebuild_blocks_no_reader(stopped_rebuild):
    assert stopped_rebuild.reader_rows == [(1,)]


@pytest.mark.xdist_group("stopped_rebuild")
def test_a_stop_during_a_rebuild_leaves_the_process_done_and_no_invalid_index(stopped_rebuild):
    assert stopped_rebuild.exit_code == 1
    assert stopped_rebuild.statuses == {"load": "Done", "next": "Stopped"}
    assert stopped_rebuild.invalid_indexes == []


def test_a_handler_that_is_lost_during_maintenance_leaves_its_process_done(
    project, postgresql, block_rebuild
):
    snapshot = block_rebuild(add_warehouse(project, postgresql))
    project.write_file(
        "marking.py",
        "import orchestrator\n"
        "def mark(): orchestrator.log_property('SprockitProcessWatermark', 42)",
    )
    project.configure(build_load_process(1, WATERMARK), build_process("next", after=["load"]))
    before = get_index_relfilenodes(project)
    batch = project.start("submit-batch")
    wait_until(lambda: project.query_dw(INVALID), "the rebuild")

    project.get_handler("load").send_signal(signal.SIGKILL)

    assert batch.wait() == 0
    assert project.get_attempt_statuses() == ["Done", "Done"]
    assert project.run_json("watermark", "list")[0]["value"] == "42"
    assert "may not have been maintained" in get_warnings(project)[0]
    snapshot.close()
    wait_until(lambda: not project.query_dw(INVALID), "the server to finish the rebuild")
    assert get_index_relfilenodes(project)["bloated; ix"] != before["bloated; ix"]


# Statistics


def test_only_stale_statistics_are_refreshed_before_a_dependent_starts(warehouse):
    warehouse.query_dw(LOAD.format("t") + "; CREATE VIEW v AS SELECT * FROM t")
    warehouse.query_dw("ANALYZE t")
    other_outputs = ["v", "no_such_table", "exports/t.csv", "t.csv", "Elsewhere.dbo.t"]
    warehouse.configure(
        # A DELETE changes no page count, so only the session's unflushed counters show it.
        build_process(
            "load", build_sql("DELETE FROM t WHERE n > 1000"), writes=["T", *other_outputs]
        ),
        build_process("read", build_sql(ESTIMATE), reads=["t"]),
    )

    warehouse.run("submit-batch")

    assert warehouse.query_dw("SELECT n FROM seen") == [(1000,)]
    assert get_warnings(warehouse) == []
    warehouse.query_dw("ANALYZE t")
    before = get_analyze_count(warehouse)
    warehouse.run("submit-batch")
    assert get_analyze_count(warehouse) == before


@pytest.fixture(scope="module")
def analyze_stats_batches(tmp_path_factory, postgresql):
    """The results of submitting a process that declares analyze_stats=true.

    `--param` sets analyze_stats to 0 and then to an invalid value. Then the settings file
    sets it to 0.
    """
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        warehouse = add_warehouse(local, postgresql)
        warehouse.query_dw(f"CREATE PROCEDURE fill() LANGUAGE sql AS $$ {LOAD.format('t')} $$")
        warehouse.configure(
            build_process("Dw.public.fill", build_parameters(Analyze_Stats="true"), writes=["t"])
        )

        warehouse.run("submit-batch", "--param", "analyze_stats=0")
        recording.overridden_count = get_analyze_count(warehouse)
        recording.overridden_warnings = get_warnings(warehouse)

        recording.rejection = warehouse.run(
            "submit-batch", "--param", "analyze_stats=maybe", exit_code=2
        ).stderr
        recording.batch_count_rows = warehouse.run_query("SELECT count(*) FROM sprockit.Batch")

        warehouse.write_settings('[parameters]\nanalyze_stats = "0"', Dw=warehouse.url)
        warehouse.run("submit-batch")
        recording.final_count = get_analyze_count(warehouse)
    return recording


@pytest.mark.xdist_group("analyze_stats_batches")
def test_a_batch_parameter_overrides_the_analyze_stats_of_a_process(analyze_stats_batches):
    assert analyze_stats_batches.overridden_count == 0
    assert analyze_stats_batches.overridden_warnings == []


@pytest.mark.xdist_group("analyze_stats_batches")
def test_an_invalid_analyze_stats_starts_no_batch(analyze_stats_batches):
    assert (
        "Parameter 'analyze_stats' must be true, false, 1 or 0." in analyze_stats_batches.rejection
    )
    assert analyze_stats_batches.batch_count_rows == [(1,)]


@pytest.mark.xdist_group("analyze_stats_batches")
def test_the_analyze_stats_of_a_process_overrides_the_settings(analyze_stats_batches):
    assert analyze_stats_batches.final_count == 1


def test_a_functions_unflushed_changes_to_an_unqualified_output_are_detected(warehouse):
    warehouse.query_dw(
        "CREATE SCHEMA sales;" + build_table_sql("sales.orders") + LOAD.format("sales.orders")
    )
    warehouse.query_dw("ANALYZE sales.orders")
    warehouse.write_file(
        "pooled.py",
        "import psycopg\n"
        f"kept = psycopg.connect({warehouse.url.replace('+psycopg', '')!r}, autocommit=True)\n"
        "def load():\n"
        "    kept.execute('SELECT count(*) FROM sales.orders')\n"
        "    kept.execute('DELETE FROM sales.orders WHERE n > 1000')\n",
    )
    warehouse.query_dw("ANALYZE sales.orders")
    estimate = build_sql(ESTIMATE.replace("'t'", "'orders'"))
    warehouse.configure(
        build_process("load", build_python("pooled:load"), writes=["orders"]),
        build_process("read", estimate, reads=["Dw.Sales.Orders"]),
    )

    warehouse.run("submit-batch")

    assert warehouse.query_dw("SELECT n FROM seen") == [(1000,)]


def test_each_target_and_the_output_table_are_refreshed_in_their_own_databases(
    warehouse, create_database
):
    urls = {name: create_database("postgresql") for name in ("one", "two")}
    for url in urls.values():
        warehouse.run_query(
            "CREATE TABLE t (n int) PARTITION BY HASH (n);"
            "CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
            url,
        )
    group = '[target_groups.both]\ninclude = [{ connection = "one" }, { connection = "two" }]'
    warehouse.write_settings(group, Dw=warehouse.url, **urls)
    script = build_sql(LOAD.format("t") + "; SELECT n FROM t")
    output = '<OutputTable connection="Dw" name="gathered"/>'
    # Serially, because PostgreSQL loses the changes that commit during another session's ANALYZE.
    warehouse.configure(
        build_process(
            "load", script, writes=["t"], extra=output, targetGroup="both", maxParallelism=1
        )
    )

    warehouse.run("submit-batch")

    assert [get_analyze_count(warehouse, "t", url) for url in urls.values()] == [1, 1]
    assert warehouse.query_dw("SELECT reltuples FROM pg_class WHERE relname = 'gathered'") == [
        (10000,)
    ]
    assert get_warnings(warehouse) == []


@pytest.fixture(scope="module")
def unreachable_outputs(tmp_path_factory, postgresql):
    """A batch whose output tables are in databases that cannot be opened.

    One connection has an invalid password, and the other names a missing SQLite file.
    """
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        recording.warehouse = warehouse = add_warehouse(local, postgresql)
        url = sqlalchemy.make_url(warehouse.url).set(password="wrong-secret")
        warehouse.write_settings(
            Dw=url.render_as_string(hide_password=False), lite="sqlite:///absent.db"
        )
        warehouse.configure(
            build_process("a", writes=["Dw.public.t"]),
            build_process("b", writes=["Dw.seen", "lite.t"], after=["a"]),
        )

        warehouse.run("submit-batch")
        recording.server_log = (postgresql.directory / "log").read_text()
    return recording


@pytest.mark.xdist_group("unreachable_outputs")
def test_a_rejected_login_is_tried_once(unreachable_outputs):
    warehouse = unreachable_outputs.warehouse

    (warning,) = get_warnings(warehouse)
    assert warning.startswith("Outputs on connection 'Dw' cannot be maintained. Cannot connect")
    rejection = f'password authentication failed for user "{warehouse.database}"'
    assert unreachable_outputs.server_log.count(rejection) == 1


@pytest.mark.xdist_group("unreachable_outputs")
def test_a_missing_database_file_is_not_created(unreachable_outputs):
    assert not (unreachable_outputs.warehouse.root / "absent.db").exists()


def test_sqlite_statistics_are_refreshed_when_the_row_count_changes(local):
    url = f"sqlite:///{local.root}/dw.db"
    local.write_settings(dw=url)
    local.run_query("CREATE TABLE t (n INT PRIMARY KEY)", url)
    fill = (
        "WITH s(n) AS (SELECT 1 UNION SELECT n + 1 FROM s LIMIT 500) REPLACE INTO t SELECT n FROM s"
    )
    local.configure(build_process("load", build_sql(fill), writes=["t"]))

    local.run("submit-batch")
    assert local.run_query("SELECT tbl, stat FROM sqlite_stat1", url) == [("t", "500 1")]

    local.run("submit-batch")
    assert "Refreshed" not in local.run("logs", "load").stdout
