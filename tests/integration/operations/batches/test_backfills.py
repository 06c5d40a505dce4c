"""`backfill` runs each date once, and loads no row twice."""

import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.batches import YEARLY_SCHEDULE, list_batches, read_dates, simulate_downtime
from tests.support.process_xml import build_command, build_parameters, build_process
from tests.support.project import COMMAND, ProjectFixture

BACKFILL = "backfill", "--from", "2027-01-01", "--to", "2027-01-03"
EXTRACT = build_command("echo row >> rows; orchestrator log-property SprockitProcessWatermark 9")


def count_rows(project):
    path = project.root / "rows"
    return len(path.read_text().splitlines()) if path.exists() else 0


def test_a_backfill_is_rejected_for_a_stored_watermark(local):
    local.configure(build_process("extract", EXTRACT), build_process("daily"))
    local.run("submit-batch")

    error = local.run(*BACKFILL, exit_code=2).stderr

    assert "extract would load the same rows" in error
    assert "--select" in error
    assert count_rows(local) == 1


def test_a_backfill_is_rejected_for_a_configured_watermark(local):
    local.configure(
        build_process("extract", EXTRACT + build_parameters(SprockitProcessWatermark=0))
    )

    local.run(*BACKFILL, exit_code=2)

    assert count_rows(local) == 0


def test_a_backfill_is_rejected_for_a_function_that_takes_a_watermark(local):
    local.write_file(
        "job.py", "def run(sprockit_process_watermark=0): open('rows', 'a').write('row')"
    )
    local.configure(build_process("extract", "<Python>job:run</Python>"))

    local.run(*BACKFILL, exit_code=2)

    assert count_rows(local) == 0


def test_a_backfill_ends_once_a_process_logs_its_first_watermark(local):
    local.write_file(
        "extract.sh", "echo row >> rows; orchestrator log-property SprockitProcessWatermark 9"
    )
    local.configure(build_process("extract", build_command("sh extract.sh")))

    error = local.run(*BACKFILL, exit_code=2).stderr

    assert "--from 2027-01-02" in error
    assert count_rows(local) == 1


def test_a_backfill_runs_with_a_watermark_override(local):
    local.configure(
        build_process("extract", EXTRACT + build_parameters(SprockitProcessWatermark=0))
    )

    local.run(*BACKFILL, "--param", "extract:SprockitProcessWatermark=0")

    assert count_rows(local) == 3


def test_a_backfill_runs_once_a_watermark_is_no_longer_used(local):
    local.configure(build_process("extract", EXTRACT))
    local.run("submit-batch")
    local.run("watermark", "clear", "extract")
    local.configure(build_process("extract", build_command("echo row >> rows")))

    local.run(*BACKFILL)

    assert count_rows(local) == 4


def test_a_backfill_runs_without_the_incremental_process(local):
    local.configure(build_process("extract", EXTRACT), build_process("daily", after=["extract"]))
    local.run("submit-batch")

    local.run(*BACKFILL, "--select", "daily")

    assert (count_rows(local), local.trace.starts) == (1, 4 * ["daily"])


@pytest.mark.installed
def test_a_backfill_finishes_although_its_output_cannot_be_written(local):
    local.configure(build_process("daily"))

    with open("/dev/full", "w") as full_device:  # noqa: PTH123
        result = subprocess.run(
            [COMMAND, *BACKFILL], env=local.environment, stdout=full_device, stderr=subprocess.PIPE
        )

    assert (result.returncode, result.stderr) == (0, b"")
    assert local.run_query("SELECT Status FROM Batch") == 3 * [("Done",)]


@pytest.fixture(scope="module")
def resumed_backfill(tmp_path_factory):
    """A backfill that fails on its second day and is resumed, then further `backfill` commands."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        # The `installed` mark does not apply to module-scoped fixtures.
        local.fork_server = None
        script = """
            echo $SPROCKIT_PARAM_BATCH_DATE $SPROCKIT_PARAM_SPROCKITPROCESSWATERMARK >> dates
            orchestrator log-property SprockitProcessWatermark $SPROCKIT_PARAM_BATCH_DATE
            orchestrator log-property SprockitFollowOn $SPROCKIT_PARAM_MORE"""
        local.configure(
            build_process(
                "a",
                build_command(script),
                writes=["t"],
                extra=build_parameters(SprockitProcessWatermark="first", more="true"),
            ),
            build_process(
                "b", build_command("[ ! -e fail-$SPROCKIT_PARAM_BATCH_DATE ]"), reads=["t"]
            ),
            build_process("other", group="other"),
        )
        local.run("watermark", "set", "a", "live")
        local.inject_failure("2026-02-28")
        arguments = "backfill", "--group", "default", "--from", "2026-02-27", "--to", "2026-03-01"
        arguments += "--param", "a:SprockitProcessWatermark=first"

        recording.first_days = local.run_json(*arguments, exit_code=1)["days"]
        local.clear_failure("2026-02-28")
        local.run(*arguments)
        local.run(*arguments)
        recording.dates = read_dates(local)
        recording.batches = list_batches(local)
        recording.watermarks = local.run_json("watermark", "list")

        local.run(*arguments[:4], "2026-03-01", *arguments[5:], "--again")
        recording.dates_after_again = read_dates(local)

        local.inject_failure("other")
        local.run("submit-batch", "--group", "other", exit_code=1)
        recording.failed_group_error = local.run(
            "backfill", "--group", "other", *arguments[3:7], exit_code=3
        ).stderr
        recording.reversed_range_error = local.run(*arguments[:6], "2026-01-01", exit_code=2).stderr
    return recording


@pytest.mark.xdist_group("resumed_backfill")
def test_a_backfill_stops_at_a_failed_day(resumed_backfill):
    assert [day["status"] for day in resumed_backfill.first_days] == ["Done", "Errored"]


@pytest.mark.xdist_group("resumed_backfill")
def test_a_resumed_backfill_runs_each_day_once(resumed_backfill):
    assert resumed_backfill.dates == ["2026-02-27 first", "2026-02-28 first", "2026-03-01 first"]
    assert resumed_backfill.batches == [("default", "Backfill", "Done")] * 3


@pytest.mark.xdist_group("resumed_backfill")
def test_a_backfill_preserves_the_watermark(resumed_backfill):
    assert resumed_backfill.watermarks[0]["value"] == "live"


@pytest.mark.xdist_group("resumed_backfill")
def test_the_again_option_repeats_a_done_day(resumed_backfill):
    assert len(resumed_backfill.dates_after_again) == 4


@pytest.mark.xdist_group("resumed_backfill")
def test_a_backfill_is_rejected_after_a_failed_batch_of_its_group(resumed_backfill):
    assert "--abandon" in resumed_backfill.failed_group_error


@pytest.mark.xdist_group("resumed_backfill")
def test_a_reversed_date_range_is_rejected(resumed_backfill):
    assert "--to must" in resumed_backfill.reversed_range_error


def test_a_due_schedule_fires_between_two_days_of_a_backfill(local):
    local.write_settings(YEARLY_SCHEDULE)
    local.configure(build_process("a"))
    local.block_steps("a")
    local.start("coordinator").wait_for_output("leads")
    backfill = local.start("backfill", "--from", "2026-01-01", "--to", "2026-01-02")
    local.wait_until_steps_start("a")
    simulate_downtime(local)

    local.unblock_steps("a")

    assert backfill.wait() == 0
    assert [origin for _, origin, _ in list_batches(local)] == ["Backfill", "Schedule", "Backfill"]
