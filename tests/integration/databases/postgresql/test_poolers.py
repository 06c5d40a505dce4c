"""PgBouncer works in session mode, and is rejected in the modes that share server sessions."""

from contextlib import closing

import pytest

from tests.support.process_xml import build_process, build_sql
from tests.support.project import ProjectFixture
from tests.support.servers import PgBouncer

SHARING_SETTINGS = pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "statement"},
        {"pool_mode": "transaction", "server_round_robin": 1, "default_pool_size": 2},
    ],
    ids=["transaction", "statement", "round robin"],
)


def fill_pool(pooler, database):
    """Open two server sessions to `database` and leave them idle in `pooler`.

    The pooler can then assign either session to a client.
    """
    with pooler.connect(database) as first, pooler.connect(database) as second:
        first.execute("BEGIN")
        second.execute("BEGIN")


@SHARING_SETTINGS
def test_a_store_with_shared_sessions_is_rejected_and_leaks_no_setting(local, postgresql, settings):
    database = postgresql.create_database()
    with PgBouncer(postgresql, **settings) as pooler:
        if "server_round_robin" in settings:
            fill_pool(pooler, database)
        local.write_processes(build_process("load"))

        result = local.run("configure", exit_code=3, ORCHESTRATOR_STORE=pooler.build_url(database))

        assert "PgBouncer" in result.stderr
        with pooler.connect(database) as other_client:
            values = [other_client.execute("SHOW enable_seqscan").fetchone() for _ in range(2)]
        assert values == [("on",), ("on",)]


@SHARING_SETTINGS
def test_a_connection_with_shared_sessions_runs_nothing(local, postgresql, settings):
    database = postgresql.create_database()
    local.run_query("CREATE TABLE sales (id int)", postgresql.build_url(database))
    local.write_settings(MyDb=postgresql.build_url(database))
    local.configure(
        build_process("load", build_sql("INSERT INTO sales VALUES (1)"), connection="MyDb")
    )
    with PgBouncer(postgresql, **settings) as pooler:
        if "server_round_robin" in settings:
            fill_pool(pooler, database)
        local.write_settings(MyDb=pooler.build_url(database))

        batch = local.start("submit-batch")

        assert batch.wait() != 0
        assert "PgBouncer" in batch.output
        assert local.run_query("SELECT * FROM sales", postgresql.build_url(database)) == []
        with postgresql.connect(database) as connection:
            locks = "SELECT 1 FROM pg_locks JOIN pg_database d ON d.oid = database"
            advisory = "locktype = 'advisory' AND datname = current_database()"
            assert connection.execute(f"{locks} WHERE {advisory}").fetchall() == []


def test_session_mode_serves_the_store_and_connections(tmp_path, postgresql):
    store, warehouse = postgresql.create_database(), postgresql.create_database()
    with (
        PgBouncer(postgresql, pool_mode="session") as pooler,
        closing(ProjectFixture(tmp_path / "project", pooler.build_url(store))) as project,
    ):
        project.write_settings(MyDb=pooler.build_url(warehouse))
        project.configure(
            build_process("load", build_sql("CREATE TABLE t AS SELECT 1"), connection="MyDb")
        )

        project.run("submit-batch")

        assert project.run_query("SELECT * FROM t", postgresql.build_url(warehouse)) == [(1,)]


def test_a_full_pool_in_session_mode_is_accepted(local, postgresql):
    database = postgresql.create_database()
    with PgBouncer(postgresql, pool_mode="session", default_pool_size=1) as pooler:
        local.write_settings(MyDb=pooler.build_url(database))

        assert "MyDb" in local.run("doctor").stdout
