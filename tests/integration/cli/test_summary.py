"""The summary of a batch shows the warnings that its processes have logged."""

from tests.support.process_xml import build_command, build_process


def test_the_summary_shows_a_logged_warning(local):
    local.configure(
        build_process("load", build_command("orchestrator log-event '3 rows rejected' --warning"))
    )

    assert "1 warning:\n  load: 3 rows rejected" in local.run("submit-batch").stdout
    assert local.run_json("status")["batch"]["warning_count"] == 1


def test_the_summary_limits_the_warnings_that_it_lists(local):
    local.write_file(
        "job.py",
        "import orchestrator\n"
        "def run():\n"
        "    for n in range(12): orchestrator.log_event(f'row {n}', is_warning=True)",
    )
    local.configure(build_process("load", "<Python>job:run</Python>"))

    summary = local.run("submit-batch").stdout

    assert "12 warnings:" in summary
    assert "To see them all: orchestrator events" in summary
    assert summary.count("load: row") == 10
