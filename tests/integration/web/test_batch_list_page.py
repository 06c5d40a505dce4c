"""The dashboard's list of batches."""

from tests.support.dashboard import Dashboard
from tests.support.process_xml import build_process


def test_a_restarted_batch_shows_its_restart_count(local):
    local.configure(build_process("a"))
    local.run("submit-batch")
    local.run("rewind", "a")
    local.run("restart")

    assert "1 restart" in Dashboard(local).get("/").text
