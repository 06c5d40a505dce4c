"""The coordinator service fires schedules, and `schedules` previews them."""

import signal
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.support.batches import YEARLY_SCHEDULE, list_batches, read_dates, simulate_downtime
from tests.support.dashboard import Dashboard
from tests.support.process_xml import build_command, build_process
from tests.support.project import ProjectFixture
from tests.support.waiting import wait_until


def list_schedule_runs(project):
    return project.run_query(
        "SELECT Outcome, BatchId FROM sprockit.ScheduleRun WHERE Outcome <> 'Missed' "
        "ORDER BY ScheduleRunId"
    )


def test_after_downtime_two_coordinators_start_one_catch_up_batch(any_store):
    project = any_store
    project.write_settings(
        YEARLY_SCHEDULE + 'timezone = "Asia/Tokyo"\nparameters = { tag = "${TAG}" }'
    )
    project.environment["TAG"] = "7"
    project.configure(
        build_process(
            "a", build_command("echo $SPROCKIT_PARAM_BATCH_DATE $SPROCKIT_PARAM_TAG >> dates")
        )
    )
    simulate_downtime(project)

    services = [project.start("coordinator") for _ in range(2)]

    wait_until(lambda: list_batches(project) == [("default", "Schedule", "Done")])
    for service in services:
        service.wait_for_output("has started")
        service.process.send_signal(signal.SIGTERM)
        assert service.wait() == 0
    assert list_schedule_runs(project) == [("Started", 1)]
    assert read_dates(project) == [f"{(datetime.now(UTC) + timedelta(hours=9)).year}-01-01 7"]
    assert project.run_json("schedules")[0]["last"]["batch_id"] == 1


def test_a_run_is_skipped_with_an_alert_while_the_previous_batch_is_running(local, webhook):
    local.write_settings(f'{YEARLY_SCHEDULE}[alerts]\nurls = ["{webhook.url}"]')
    local.configure(build_process("a"))
    local.block_steps("a")
    simulate_downtime(local)
    local.start("coordinator")
    local.wait_until_steps_start("a")

    local.run_query("UPDATE sprockit.ScheduleRun SET DueDateTime = '2020-01-01 00:00:00.000000'")
    simulate_downtime(local)

    assert "Batch 1 of group 'default' is still running" in webhook.wait_for_message("was skipped")
    assert list_schedule_runs(local) == [("Started", 1), ("Skipped", None)]
    assert "Skipped" in local.run("schedules").stdout


def test_a_manual_batch_replaces_a_catch_up_run(local):
    local.write_settings(YEARLY_SCHEDULE)
    local.configure(build_process("a"))
    local.run("submit-batch", "--date", f"{datetime.now(UTC).year}-01-01")
    simulate_downtime(local)

    local.start("coordinator")

    wait_until(lambda: list_schedule_runs(local) == [("Skipped", 1)])
    assert local.trace.starts == ["a"]


@pytest.fixture(scope="module")
def reloaded_settings(tmp_path_factory):
    """A service whose settings enable one schedule and add another, and then become invalid."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        local.write_settings(YEARLY_SCHEDULE + "enabled = false")
        local.configure(build_process("a"))
        simulate_downtime(local)
        service = local.start("coordinator")

        def get_position(name):
            query = f"SELECT CheckedDateTime FROM sprockit.Schedule WHERE ScheduleName = '{name}'"
            return "".join(row[0] for row in local.run_query(query))

        wait_until(lambda: get_position("nightly") > "2021")
        local.write_settings(
            YEARLY_SCHEDULE + YEARLY_SCHEDULE.replace("nightly", "orphan") + 'group = "none"'
        )
        wait_until(lambda: get_position("orphan"))
        recording.runs_after_reload = list_schedule_runs(local)

        local.write_settings('[schedules.nightly]\ncron = "0 25 * * *"')
        service.wait_for_output("Keeping the last valid settings. orchestrator.toml:2")
        simulate_downtime(local, "orphan")
        simulate_downtime(local)

        def has_recorded_both_runs():
            outcomes = {outcome for outcome, _ in list_schedule_runs(local)}
            return {"Refused", "Started"} <= outcomes

        wait_until(has_recorded_both_runs)
        recording.runs = list_schedule_runs(local)
        recording.output = service.output
        titles = local.run_query("SELECT Title FROM sprockit.Alert")
        recording.alert_titles = sorted(title for (title,) in titles if "missed" not in title)
    return recording


@pytest.mark.xdist_group("reloaded_settings")
def test_a_schedule_that_a_reload_enables_or_adds_starts_no_catch_up_run(reloaded_settings):
    assert reloaded_settings.runs_after_reload == []


@pytest.mark.xdist_group("reloaded_settings")
def test_the_last_valid_schedules_fire_while_the_settings_are_invalid(reloaded_settings):
    assert sorted(reloaded_settings.runs) == [("Refused", None), ("Started", 1)]


@pytest.mark.xdist_group("reloaded_settings")
def test_invalid_settings_are_logged_once(reloaded_settings):
    assert reloaded_settings.output.count("Keeping the last valid") == 1


@pytest.mark.xdist_group("reloaded_settings")
def test_a_refused_run_and_invalid_settings_each_raise_one_alert(reloaded_settings):
    assert [title[:27] for title in reloaded_settings.alert_titles] == [
        "Schedule 'orphan' was refus",
        "The settings are invalid, a",
    ]


@pytest.fixture(scope="module")
def schedule_preview(tmp_path_factory):
    """The output of `schedules` and `doctor` for a schedule that has no coordinator."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        # The `installed` mark does not apply to module-scoped fixtures.
        local.fork_server = None
        local.write_settings('timezone = "Europe/London"\n[schedules.nightly]\ncron = "30 1 * * *"')

        recording.result = local.run("schedules", "--after", "2027-03-27")
        recording.doctor_output = local.run("doctor", exit_code=3).stdout
    return recording


@pytest.mark.xdist_group("schedule_preview")
def test_the_preview_shows_a_dst_transition(schedule_preview):
    result = schedule_preview.result

    assert [line[12:] for line in result.stdout.splitlines()[1:]] == [
        *("2027-03-27 01:30 GMT", "2027-03-28 02:00 BST", "2027-03-29 01:30 BST")
    ]


@pytest.mark.xdist_group("schedule_preview")
def test_a_schedule_without_a_coordinator_is_reported(schedule_preview):
    assert "no schedule will fire" in schedule_preview.result.stderr
    assert "no schedule fires" in schedule_preview.doctor_output


def test_the_preview_names_a_schedule_whose_group_has_no_process(local):
    local.write_settings(
        YEARLY_SCHEDULE + YEARLY_SCHEDULE.replace("nightly", "orphan") + 'group = "gone"\n'
    )
    local.configure(build_process("a"))
    message = "No process is in the group of: orphan."

    assert message in local.run("schedules").stderr
    assert message in Dashboard(local).get("/schedules").text
    assert message in local.run("doctor", exit_code=3).stdout


@pytest.fixture(scope="module")
def mixed_schedules(tmp_path_factory):
    """A coordinator with an invalid schedule, and two valid ones that are due at the same time."""
    recording = SimpleNamespace()
    with closing(ProjectFixture(tmp_path_factory.mktemp("project"))) as local:
        valid_settings = (
            YEARLY_SCHEDULE.replace("nightly", "part") + 'select = "a"\n' + YEARLY_SCHEDULE
        )
        local.write_settings(valid_settings)
        local.configure(build_process("a"), build_process("b"))
        local.write_settings(valid_settings + '[schedules.bad]\ncron = "0 25 * * *"')
        simulate_downtime(local)
        simulate_downtime(local, "part")

        local.start("coordinator")

        wait_until(lambda: sorted(local.trace.ends) == ["a", "a", "b"])
        recording.trace = local.trace
        recording.alerts = local.run_json("alerts")
        recording.schedules_output = local.run("schedules", exit_code=2).stdout
    return recording


@pytest.mark.xdist_group("mixed_schedules")
def test_simultaneous_schedules_both_run(mixed_schedules):
    assert sorted(mixed_schedules.trace.ends) == ["a", "a", "b"]


@pytest.mark.xdist_group("mixed_schedules")
def test_an_invalid_cron_is_alerted(mixed_schedules):
    assert "In schedule 'bad'" in mixed_schedules.alerts[0]["cause"]


@pytest.mark.xdist_group("mixed_schedules")
def test_an_invalid_cron_hides_no_other_schedule(mixed_schedules):
    assert "nightly" in mixed_schedules.schedules_output
