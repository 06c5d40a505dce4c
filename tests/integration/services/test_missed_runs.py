"""Due times that pass while no coordinator runs."""

import shlex
from datetime import UTC, datetime, timedelta

from tests.support.process_xml import build_command, build_process
from tests.support.waiting import wait_until


def prepare_downtime(project, day_count):
    """Configure a daily schedule that has missed its last `day_count` due times.

    Return the dates of those due times, oldest first.
    """
    last_due = (datetime.now(UTC) - timedelta(hours=2)).replace(minute=0)
    project.write_settings(
        f'timezone = "UTC"\n[schedules.nightly]\ncron = "0 {last_due.hour} * * *"'
    )
    project.configure(build_process("a", build_command("echo $SPROCKIT_PARAM_BATCH_DATE >> dates")))
    position = last_due - timedelta(days=day_count, minutes=-1)
    project.run_query(
        f"INSERT INTO Schedule VALUES ('nightly', '{position:%Y-%m-%d %H:%M}:00.000000')"
    )
    return [str(last_due.date() - timedelta(days)) for days in reversed(range(day_count))]


def run_backfill_from_alert(project):
    project.start("coordinator")
    wait_until(
        lambda: project.run_query(
            "SELECT 1 FROM Batch WHERE Origin = 'Schedule' AND Status = 'Done'"
        )
    )
    (alert,) = project.run_json("alerts")
    project.run(*shlex.split(alert["remedy"].partition("orchestrator ")[2]))
    return sorted((project.root / "dates").read_text().split())


def test_missed_runs_are_recorded_and_the_alert_gives_their_backfill(local):
    dates = prepare_downtime(local, 3)

    assert run_backfill_from_alert(local) == dates
    outcomes = local.run_query("SELECT Outcome FROM ScheduleRun ORDER BY DueDateTime")
    assert outcomes == [("Missed",), ("Missed",), ("Started",)]


def test_the_backfill_omits_a_date_that_was_loaded_manually(local):
    dates = prepare_downtime(local, 3)
    local.run("submit-batch", "--date", dates[0])

    assert run_backfill_from_alert(local) == dates


def test_a_run_is_not_repeated_after_the_clock_was_behind(local):
    prepare_downtime(local, 1)
    local.start("coordinator")
    wait_until(lambda: local.run_query("SELECT 1 FROM Batch WHERE Status = 'Done'"))

    # The position to which a schedule is reset while the clock is three days behind.
    local.run_query("UPDATE Schedule SET CheckedDateTime = datetime('now', '-3 days')")

    wait_until(
        lambda: local.run_query(
            "SELECT 1 FROM Schedule WHERE CheckedDateTime > date('now', '-1 day')"
        )
    )
    assert local.run_query("SELECT Outcome FROM ScheduleRun") == [("Started",)]
