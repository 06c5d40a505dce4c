"""The activity pages, with samples that Microsoft's driver reads from a scripted SQL Server."""

import html

from orchestrator.databases.sqlserver.locks import build_context_info
from tests.support.dashboard import Dashboard
from tests.support.process_xml import build_process, build_sql
from tests.support.tds.engine import ScriptedEngine
from tests.support.tds.server import ScriptedSession
from tests.support.tds.tokens import encode_result
from tests.support.waiting import wait_until

OWN_STATEMENT, OTHER_STATEMENT = "DELETE a WHERE n < 5", "UPDATE a SET card = '4111'"
#: Session 51 is the execution's. It waits for 52, which waits for the idle session 53.
SESSION_ROWS = [
    [
        *(51, build_context_info(1, 1), "etl", "", "suspended", OWN_STATEMENT),
        *(52, "LCK_M_X", "KEY: 5:72057594", 2500, 1),
    ],
    [52, None, "bob", "sqlcmd", "suspended", OTHER_STATEMENT, 53, "LCK_M_U", "PAGE: 5:1:9", 9, 0],
    [53, None, "ann", "SSMS", "sleeping", "BEGIN TRAN", None, None, None, None, 0],
]


def test_the_pages_show_a_blocking_chain(local, tds_server):
    ScriptedEngine(tds_server)
    tds_server.add_rule("DELETE a", ScriptedSession.wait_for_cancel)
    tds_server.add_rule("sys.dm_os_waiting_tasks", encode_result([""] * 11, *SESSION_ROWS))
    local.write_settings(
        'target_groups.all.include = [{ connection = "db" }]', db=tds_server.build_url()
    )
    local.configure(
        build_process("purge", build_sql(OWN_STATEMENT), targetGroup="all", infer="false")
    )
    local.run("property", "set", "ProcessManagerPollInterval", 0.2)
    dashboard = Dashboard(local)
    dashboard.submit_batch()

    wait_until(lambda: dashboard.get_json("/api/activity"), "a sample")

    current_page, batch_page = (
        html.unescape(dashboard.get(path).text) for path in ("/activity", "/batches/1/activity")
    )
    for page in (current_page, batch_page):
        expected_texts = ("purge", "LCK_M_X", "KEY: 5:72057594", OWN_STATEMENT, "bob", "card = ?")
        assert [text for text in expected_texts if text not in page] == []
        assert "'4111'" not in page
        assert '"/process?name=purge&batch=1&target=db%2Fdb"' in page
    assert current_page.index("sqlcmd") < current_page.index("SSMS")
