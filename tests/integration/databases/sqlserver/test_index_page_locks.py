"""SQL Server cannot reorganize an index that has ALLOW_PAGE_LOCKS = OFF."""

import re

import pytest

from tests.support.process_xml import build_command, build_process
from tests.support.tds.tokens import encode_result

ENTERPRISE_EDITION, STANDARD_EDITION = 3, 2


@pytest.fixture
def run_maintenance(local, tds_server):
    """Return a function that runs a batch with a given `edition` and `rebuild_mode`.

    That function returns the ALTER INDEX commands that the server received, and the
    (ActionTaken, ErrorMessage) row of the batch's index maintenance task.
    """

    def run_batch(edition, rebuild_mode):
        table_row = 9, "dbo", "t", "dbo", *[None] * 5
        tds_server.add_rule("sp_getapplock", encode_result("a", (0,)))
        tds_server.add_rule(r"sys\.tables", encode_result("abcdefghi", table_row))
        tds_server.add_rule("physical_stats", encode_result("abcdefg", (1, "pk", 500, 1, 80, 1, 0)))
        tds_server.add_rule("no_recompute FROM", encode_result("ab", (edition, 0)))
        local.write_settings(db=tds_server.build_url())
        local.configure(build_process("load", build_command("true"), writes=["db.dbo.t"]))
        local.run("property", "set", "DefaultIndexRebuildMode", rebuild_mode)
        local.run("property", "set", "IndexMaintenanceLogLevel", 1)
        local.run("submit-batch")
        requests = tds_server.find_requests("ALTER INDEX")
        (task,) = local.run_query("SELECT ActionTaken, ErrorMessage FROM IndexMaintenanceTask")
        return [re.search("ALTER INDEX .*", request.sql)[0] for request in requests], task

    return run_batch


def test_mode_1_rebuilds_the_index_online(run_maintenance):
    (statement,), task = run_maintenance(ENTERPRISE_EDITION, 1)

    assert statement.startswith("ALTER INDEX [pk] ON [dbo].[t] REBUILD WITH (ONLINE = ON")
    assert statement.endswith("MAXDOP = 1)")
    assert task == ("Rebuild", None)


def test_mode_1_never_rebuilds_the_index_offline(run_maintenance):
    statements, (_, error) = run_maintenance(STANDARD_EDITION, 1)

    assert statements == []
    assert "ALLOW_PAGE_LOCKS = OFF" in error


def test_mode_2_rebuilds_the_index_offline(run_maintenance):
    assert run_maintenance(STANDARD_EDITION, 2) == (
        ["ALTER INDEX [pk] ON [dbo].[t] REBUILD"],
        ("Rebuild", None),
    )
