"""Connections to a store that is busy, read-only or unreachable."""

from contextlib import ExitStack

from orchestrator.store import (
    lease,
)
from tests.support.servers import find_free_port


def test_a_read_only_login_can_report_and_gets_the_permission_error_of_a_write(fleet, postgresql):
    fleet.run("upgrade")
    database = fleet.store.rpartition("/")[2]
    fleet.run_query(f"CREATE ROLE {database} LOGIN PASSWORD 'reader' IN ROLE pg_read_all_data")
    reader_url = postgresql.build_url(database, login=f"{database}:reader")

    fleet.run("status", ORCHESTRATOR_STORE=reader_url)

    result = fleet.run(
        "property", "set", "BatchTimeout", 1, exit_code=3, ORCHESTRATOR_STORE=reader_url
    )
    assert "permission denied" in result.stderr


def test_an_unreachable_store_exits_with_3_and_shows_no_password(local):
    url = f"postgresql://etl:hunter2@127.0.0.1:{find_free_port()}/etl"

    message = local.run("status", exit_code=3, ORCHESTRATOR_STORE=url).stderr

    assert "127.0.0.1/etl" in message
    assert "hunter2" not in message


def test_a_connection_is_available_while_many_others_are_in_use(store):
    with ExitStack() as cleanup:
        connections = [cleanup.enter_context(store.connect()) for _ in range(20)]

        assert lease.read_lease(connections[-1]).leader is None
