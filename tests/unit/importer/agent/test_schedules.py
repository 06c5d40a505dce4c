"""The settings for a job's schedules."""

import tomllib
from datetime import date

import pytest

from orchestrator.importer.agent.job import AgentJob, JobSchedule
from orchestrator.importer.agent.schedules import describe_schedules
from orchestrator.model.errors import SourceLocation
from orchestrator.scheduling.cron import check_cron

DAILY = JobSchedule("s", freq_type=4, freq_interval=1, active_start_date=20260210)


def describe_schedule(**fields):
    job = AgentJob(SourceLocation("job.sql"), "DW load", schedules=[DAILY._replace(**fields)])
    return list(describe_schedules(job, "sales", date(2027, 1, 1)))


def parse_settings(comment):
    return tomllib.loads(comment.partition("\n")[2])["schedules"]


def repeat_every(minutes, **fields):
    return {"freq_subday_type": 4, "freq_subday_interval": minutes, **fields}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"active_start_time": 13000}, ["30 1 * * *"]),
        ({"freq_interval": 7}, ["0 0 * * 2"]),
        ({"freq_type": 8, "freq_interval": 62}, ["0 0 * * 1-5"]),
        ({"freq_type": 16, "freq_interval": 5, "freq_recurrence_factor": 3}, ["0 0 5 2-11/3 *"]),
        ({"freq_type": 32, "freq_interval": 2, "freq_relative_interval": 4}, ["0 0 * * 1#3"]),
        ({"freq_type": 32, "freq_interval": 6, "freq_relative_interval": 16}, ["0 0 * * 5L"]),
        ({"freq_type": 32, "freq_interval": 8, "freq_relative_interval": 16}, ["0 0 L * *"]),
        ({"freq_type": 32, "freq_interval": 9, "freq_relative_interval": 16}, ["0 0 LW * *"]),
        (repeat_every(15), ["*/15 * * * *"]),
        (repeat_every(90), ["0 */3 * * *", "30 1-22/3 * * *"]),
        (repeat_every(120, active_start_time=220000, active_end_time=10000), ["0 0,22 * * *"]),
        (
            repeat_every(30, active_start_time=80000, active_end_time=180000),
            ["0,30 8-17 * * *", "0 18 * * *"],
        ),
    ],
)
def test_a_schedule_becomes_cron_expressions(fields, expected):
    (comment,) = describe_schedule(**fields)

    expressions = [settings["cron"] for settings in parse_settings(comment).values()]
    assert expressions == expected
    for expression in expressions:
        check_cron(expression)


@pytest.mark.parametrize(
    "fields",
    [
        {"freq_type": 1},
        {"freq_type": 64},
        {"freq_interval": 3},
        {"freq_type": 8, "freq_recurrence_factor": 2},
        {"freq_type": 16, "freq_recurrence_factor": 5},
        {"freq_type": 32, "freq_interval": 9, "freq_relative_interval": 1},
        {"active_start_time": 13015},
        repeat_every(7),
        repeat_every(60, freq_type=8, active_start_time=220000, active_end_time=20000),
    ],
)
def test_a_schedule_without_an_equivalent_is_marked(fields):
    (comment,) = describe_schedule(**fields)

    assert comment.startswith("CHECK: ")


@pytest.mark.parametrize("fields", [{"enabled": 0}, {"active_end_date": 20261231}])
def test_an_inactive_schedule_is_disabled(fields):
    assert parse_settings(describe_schedule(**fields)[0]) == {
        "dw_load": {"cron": "0 0 * * *", "group": "sales", "enabled": False}
    }
