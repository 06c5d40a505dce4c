"""A store and its copy share a Redis, and each has its own queues."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.process_xml import build_process
from tests.support.project import ProjectFixture
from tests.support.servers import PostgresqlTestServer
from tests.support.silent_proxy import HangInjectionProxy


def copy_store(request, url):
    if url.startswith("sqlite"):
        path = url.removeprefix("sqlite:///")
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM INTO ?", [f"{path}.copy"])
        return f"{url}.copy"
    server = request.getfixturevalue("postgresql")
    database = server.create_database()
    server.run_script(database, server.run_client("pg_dump", url.rpartition("/")[2]))
    return server.build_url(database)


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_workers_of_a_store_copy_consume_no_messages_of_the_original_store(
    request, tmp_path, create_database, redis_server, dialect
):
    with closing(
        ProjectFixture(tmp_path / "production", create_database(dialect), redis_server.url)
    ) as project:
        project.write_processes(*(build_process(f"load{index}") for index in range(6)))
        project.run("configure")
        # A message that the copy takes is not sent again before the batch times out.
        project.run("property", "set", "ProcessManagerPollInterval", 60)
        project.write_settings("lease_seconds = 60")
        copy_url = copy_store(request, project.store)
        with closing(ProjectFixture(tmp_path / "staging", copy_url, redis_server.url)) as staging:
            staging.start_workers(1, "--concurrency", 1)
            project.start_workers(1, "--concurrency", 1)

            assert project.start("submit-batch").process.wait(30) == 0

            assert project.get_attempt_statuses() == ["Done"] * 6


def test_a_worker_may_reach_the_store_by_another_address(fleet, postgresql):
    fleet.write_processes(build_process("load"))
    fleet.run("configure")
    with HangInjectionProxy(postgresql.port) as proxy:
        database = fleet.store.rpartition("/")[2]
        url = f"postgresql://postgres@localhost:{proxy.port}/{database}?hostaddr=127.0.0.1"
        fleet.start("worker", "--concurrency", 1, ORCHESTRATOR_STORE=url)

        fleet.run("submit-batch")


def test_a_running_fleet_follows_a_failover_of_the_store(tmp_path, postgresql, redis_server):
    database = postgresql.create_database()
    with PostgresqlTestServer() as standby, HangInjectionProxy(postgresql.port) as proxy:
        url = f"postgresql+psycopg://postgres@127.0.0.1:{proxy.port}/{database}"
        with closing(ProjectFixture(tmp_path / "project", url, redis_server.url)) as project:
            project.write_processes(build_process("load"))
            project.run("configure")
            project.start_workers(1, "--concurrency", 1)
            project.start("coordinator").wait_for_output("leads")
            dump = postgresql.run_client("pg_dump", database, "--create")
            standby.run_script("postgres", dump)

            proxy.backend_port = standby.port
            proxy.close_connections()

            project.run("submit-batch")
            assert project.run_query(
                "SELECT Status FROM sprockit.Batch", standby.build_url(database)
            ) == [("Done",)]
