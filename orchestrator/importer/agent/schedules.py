"""Converts a job's schedules to `[schedules]` settings that give the same times."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date

from orchestrator.importer.agent.job import NO_END_DATE, AgentJob, JobSchedule
from orchestrator.importer.loads import CHECK_PREFIX

_DAILY, _WEEKLY, _MONTHLY, _MONTHLY_RELATIVE = 4, 8, 16, 32
_UNTIMED_DESCRIPTIONS = {
    1: "runs only once",
    64: "runs when Agent starts",
    128: "runs when the CPU is idle",
}
_SECONDS_BY_SUBDAY_TYPE = {2: 1, 4: 60, 8: 3600}
#: By `freq_relative_interval`: the suffix of a weekday, and the day of the month.
_RELATIVE_DAYS = {1: ("#1", "1"), 2: ("#2", "2"), 4: ("#3", "3"), 8: ("#4", "4"), 16: ("L", "L")}
_ANY_DAY, _ANY_WEEKDAY, _LAST = 8, 9, 16
_DAY_SECONDS = 86_400
_MAX_EXPRESSION_COUNT = 4


class _NoCronError(Exception):
    """No cron expression gives the same times. The message completes "The schedule ..."."""


def describe_schedules(job: AgentJob, group: str, today: date) -> Iterator[str]:
    """Yield the comments that give the settings for the schedules of `job`."""
    key_prefix = re.sub(r"[^a-z0-9]+", "_", job.job_name.lower()).strip("_") or "job"
    table_count = 0
    for schedule in job.schedules:
        subject = f"The schedule '{schedule.name}'"
        try:
            expressions = list_cron_expressions(schedule)
        except _NoCronError as error:
            yield f"{CHECK_PREFIX}{subject} {error}, so no [schedules] setting has the same times."
            continue
        start_date, end_date = schedule.active_start_date, schedule.active_end_date
        today_number = int(today.strftime("%Y%m%d"))
        is_active = job.enabled and schedule.enabled and start_date <= today_number <= end_date
        lines = [
            f"For the schedule '{schedule.name}', add this to orchestrator.toml. The times are "
            "the server's local times, so set `timezone` to its time zone."
        ]
        for expression in expressions:
            table_count += 1
            suffix = f"_{table_count}" if table_count > 1 else ""
            lines += f"[schedules.{key_prefix}{suffix}]", f'cron = "{expression}"'
            lines.append(f"group = {json.dumps(group)}")
            if not is_active:
                lines.append("enabled = false")
        yield "\n".join((*lines, ""))
        if start_date > today_number:
            yield f"{CHECK_PREFIX}{subject} starts on {start_date}. Enable it on that date."
        if end_date != NO_END_DATE:
            yield f"{CHECK_PREFIX}{subject} ends on {end_date}, and a setting has no end date."


def list_cron_expressions(schedule: JobSchedule) -> list[str]:
    days = _format_days(schedule)
    times = _list_times(schedule)
    if times[-1] >= _DAY_SECONDS and days != "* * *":
        raise _NoCronError("continues past midnight on only some days")
    if any(time % 60 for time in times):
        raise _NoCronError("has times that are not whole minutes")
    minutes_by_hour: defaultdict[int, list[int]] = defaultdict(list)
    for time in sorted(time % _DAY_SECONDS for time in times):
        minutes_by_hour[time // 3600].append(time // 60 % 60)
    hours_by_minutes: defaultdict[str, list[int]] = defaultdict(list)
    for hour, minutes in minutes_by_hour.items():
        hours_by_minutes[_format_field(minutes, range(60))].append(hour)
    if len(hours_by_minutes) > _MAX_EXPRESSION_COUNT:
        raise _NoCronError("repeats at different minutes of each hour")
    return [
        f"{minutes} {_format_field(hours, range(24))} {days}"
        for minutes, hours in hours_by_minutes.items()
    ]


def _list_times(schedule: JobSchedule) -> range:
    """Return the times of one day, in seconds. The last ones can be after the next midnight."""
    start, end = map(_convert_time, (schedule.active_start_time, schedule.active_end_time))
    unit_seconds = _SECONDS_BY_SUBDAY_TYPE.get(schedule.freq_subday_type)
    if unit_seconds is None:
        return range(start, start + 1)
    if schedule.freq_subday_interval < 1:
        raise _NoCronError("has an invalid interval")
    if end < start:
        end += _DAY_SECONDS
    return range(start, end + 1, unit_seconds * schedule.freq_subday_interval)


def _convert_time(time: int) -> int:
    hour, minute, second = time // 10_000, time // 100 % 100, time % 100
    if not (0 <= hour < 24 and minute < 60 and second < 60):
        raise _NoCronError("has an invalid time")
    return hour * 3600 + minute * 60 + second


def _format_days(schedule: JobSchedule) -> str:
    """Return the day, month and weekday fields of a cron expression for `schedule`."""
    frequency, interval = schedule.freq_type, schedule.freq_interval
    if frequency == _DAILY:
        if interval == 7:
            return f"* * {_get_start_date(schedule).isoweekday() % 7}"
        if interval != 1:
            raise _NoCronError(f"runs every {interval} days")
        return "* * *"
    if frequency == _WEEKLY and 0 < interval < 128:
        if schedule.freq_recurrence_factor > 1:
            raise _NoCronError(f"runs every {schedule.freq_recurrence_factor} weeks")
        return f"* * {_format_field((day for day in range(7) if interval >> day & 1), range(7))}"
    if frequency == _MONTHLY and 1 <= interval <= 31:
        return f"{interval} {_format_months(schedule)} *"
    if frequency == _MONTHLY_RELATIVE and schedule.freq_relative_interval in _RELATIVE_DAYS:
        weekday_suffix, day = _RELATIVE_DAYS[schedule.freq_relative_interval]
        if 1 <= interval <= 7:
            return f"* {_format_months(schedule)} {interval - 1}{weekday_suffix}"
        if interval == _ANY_DAY:
            return f"{day} {_format_months(schedule)} *"
        if (interval, schedule.freq_relative_interval) == (_ANY_WEEKDAY, _LAST):
            return f"LW {_format_months(schedule)} *"
        raise _NoCronError("counts the weekdays or the weekend days of a month")
    raise _NoCronError(_UNTIMED_DESCRIPTIONS.get(frequency, "has an invalid frequency"))


def _format_months(schedule: JobSchedule) -> str:
    if (month_count := schedule.freq_recurrence_factor) <= 1:
        return "*"
    if 12 % month_count:
        raise _NoCronError(f"runs every {month_count} months")
    first_month = (_get_start_date(schedule).month - 1) % month_count + 1
    return _format_field(range(first_month, 13, month_count), range(1, 13))


def _get_start_date(schedule: JobSchedule) -> date:
    try:
        return date.fromisoformat(str(schedule.active_start_date))
    except ValueError:
        raise _NoCronError("counts from a start date that it does not state") from None


def _format_field(values: Iterable[int], all_values: range) -> str:
    """Return a cron field for the ascending `values`."""
    numbers = list(values)
    if len(numbers) > 2:
        first, last, step = numbers[0], numbers[-1], numbers[1] - numbers[0]
        if numbers == list(range(first, last + 1, step)):
            span = "*" if numbers == list(all_values[::step]) else f"{first}-{last}"
            return span if step == 1 else f"{span}/{step}"
    return ",".join(map(str, numbers))
