"""Builds the SQL that classifies and normalizes the text of dates and times."""

import re

from orchestrator.databases.results import ValueType
from orchestrator.transfer.files.engine import build_list_sql, build_match_sql, quote_literal
from orchestrator.transfer.files.traits import Trait, build_traits_sql

MONTH_PREFIXES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
#: The groups are the clock, the fraction, AM or PM, and the offset. A fraction that a
#: microsecond column would round does not match.
_TIME = (
    r"(\d\d?:\d\d(?::\d\d)?)(?:[.,](\d{1,6})0*)? ?([AP]M)? ?"
    r"(Z|UTC|GMT|[-+](?:0\d|1[0-5])(?::?[0-5]\d)?)?"
)
_TIME_SUFFIX = rf"(?i)(?:T|,? +){_TIME}$"
_CLOCK_FORMATS = ["%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p"]
_YEAR_FIRST = r"\d{4}(-\d\d?-\d\d?|/\d\d?/\d\d?|\.\d\d\.\d\d)"
_YEAR_LAST = r"\d\d?(-\d\d?-|/\d\d?/|\.\d\d?\.)\d{4}"
_MONTH_NAME = r"(\d\d?[-./ ]+[A-Za-z]{3,9}|[A-Za-z]{3,9}[-./ ]+\d\d?)[-.,/ ]+\d{4}"
_MONTH_NAME_FORMATS = ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
_TWO_DIGIT_YEAR = r"(\d\d?/\d\d?/|\d\d\.\d\d\.|\d\d-\d\d-|\d\d?[- ][A-Za-z]{3}[- ])\d\d"
_TWO_DIGIT_YEAR_FORMATS = ["%d %m %y", "%m %d %y", "%y %m %d", "%d %b %y"]
_TIME_DIRECTIVES = re.compile(r"[T, ]*%-?[HI].*")


class DateText:
    """The expressions for the parts of one trimmed text that may be a date or a timestamp."""

    def __init__(self, sql: str, date_format: str | None, *, is_date_expected: bool) -> None:
        """`is_date_expected` also allows the form 20240131, which is otherwise a number."""
        self._sql, self._has_format = sql, date_format is not None
        self._date = date = f"regexp_replace({sql}, {quote_literal(_TIME_SUFFIX)}, '')"
        self._parts = f"regexp_replace({date}, '[-.,/ ]+', ' ', 'g')"
        self._time = _TimeText(sql, _TIME_SUFFIX)
        self._day_first = self._parse_parts(_YEAR_LAST, ["%d %m %Y"])
        self._month_first = self._parse_parts(_YEAR_LAST, ["%m %d %Y"])
        #: The value if all of the text matches a `date_format` that has a time.
        self._timestamp = "NULL::TIMESTAMP"
        self._has_format_offset = bool(date_format and "%z" in date_format)
        dates = [self._parse_parts(_MONTH_NAME, _MONTH_NAME_FORMATS)]
        if is_date_expected and not date_format:
            dates.append(self._parse_parts(r"\d{8}", ["%Y%m%d"]))
        dates.append(self._parse_parts(_YEAR_FIRST, ["%Y %m %d"]))
        #: The condition that the text matches `date_format`.
        self.matches_format_sql = "false"
        if date_format:
            self._day_first = self._month_first = "NULL::TIMESTAMP"
            if (date_only_format := _TIME_DIRECTIVES.sub("", date_format)) != date_format:
                self._timestamp = _build_parse_sql(sql, date_format)
            self.matches_format_sql = f"{self._timestamp} IS NOT NULL"
            if date_only_format:
                dates.insert(0, _build_parse_sql(date, date_only_format))
                self.matches_format_sql += f" OR {dates[0]} IS NOT NULL"
        #: The date if its order does not depend on other values.
        self._fixed_date = f"coalesce({', '.join(dates)})"

    def build_traits_sql(self) -> str:
        day_first, month_first, time = self._day_first, self._month_first, self._time
        is_timestamp = f"{self._timestamp} IS NOT NULL"
        has_time = f"{self._date} <> {self._sql}"
        is_valid = (
            f"({is_timestamp} OR coalesce({self._fixed_date}, {day_first}, {month_first}) "
            f"IS NOT NULL AND (NOT {has_time} OR {time.clock_sql} IS NOT NULL))"
        )
        has_offset = f"if({is_timestamp}, {self._has_format_offset}, {time.offset_sql} <> '')"
        valid_traits_sql = build_traits_sql(
            {
                Trait.VALID_DATE: "true",
                Trait.MATCHES_FORMAT: self.matches_format_sql,
                Trait.REQUIRES_DAY_FIRST: f"{day_first} IS NOT NULL AND {month_first} IS NULL",
                Trait.REQUIRES_MONTH_FIRST: f"{day_first} IS NULL AND {month_first} IS NOT NULL",
                Trait.AMBIGUOUS_DATE: f"{day_first} <> {month_first}",
                Trait.HAS_TIME: f"{is_timestamp} OR {has_time}",
                Trait.HAS_OFFSET: has_offset,
                Trait.LACKS_OFFSET: f"NOT {has_offset}",
            }
        )
        short_date = self._parse_parts(_TWO_DIGIT_YEAR, _TWO_DIGIT_YEAR_FORMATS)
        has_syntax = build_match_sql(self._date, f"{_YEAR_FIRST}|{_YEAR_LAST}|{_TWO_DIGIT_YEAR}")
        return (
            f"CASE WHEN {is_valid} THEN {valid_traits_sql} "
            f"WHEN NOT {self._has_format} AND {short_date} IS NOT NULL "
            f"THEN {Trait.TWO_DIGIT_YEAR:d} WHEN {has_syntax} THEN {Trait.NOT_DATE:d} "
            f"ELSE {Trait.NOT_DATE | Trait.NOT_DATE_SYNTAX:d} END"
        )

    def build_value_sql(self, value_type: ValueType, *, is_day_first: bool) -> str:
        """Return the expression for the ISO text of a valid value."""
        ordered_date = self._day_first if is_day_first else self._month_first
        date_sql = f"strftime(coalesce({self._fixed_date}, {ordered_date}), '%Y-%m-%d')"
        if value_type is ValueType.DATE:
            return date_sql
        offset = "+00:00" if self._has_format_offset else ""
        return (
            f"coalesce({self._timestamp}::VARCHAR || '{offset}', {date_sql} || ' ' || "
            f"coalesce({self._time.build_value_sql()}, '00:00:00'))"
        )

    def _parse_parts(self, pattern: str, formats: list[str]) -> str:
        return (
            f"CASE WHEN {build_match_sql(self._date, pattern)} "
            f"THEN try_strptime({self._parts}, {build_list_sql(formats)}) END"
        )


class _TimeText:
    """The expressions for the groups of `_TIME` in one text."""

    def __init__(self, sql: str, pattern: str) -> None:
        clock, self._fraction, meridiem, self.offset_sql = (
            f"upper(regexp_extract({sql}, {quote_literal(pattern)}, {group}))"
            for group in range(1, 5)
        )
        # A fraction of a minute is not supported.
        self.clock_sql = (
            f"CASE WHEN {self._fraction} = '' OR strlen({clock}) > 5 "
            f"THEN try_strptime({clock} || {meridiem}, {build_list_sql(_CLOCK_FORMATS)}) END"
        )

    def build_value_sql(self) -> str:
        offset = self.offset_sql
        return (
            f"strftime({self.clock_sql}, '%H:%M:%S') || rtrim('.' || {self._fraction}, '.') || "
            f"CASE WHEN {offset} = '' THEN '' WHEN {offset} IN ('Z', 'UTC', 'GMT') THEN '+00:00' "
            f"ELSE {offset}[:3] || ':' || if(strlen({offset}) > 3, {offset}[-2:], '00') END"
        )


def build_is_time_sql(sql: str) -> str:
    """Return the condition that the trimmed text `sql` is a time of day without an offset."""
    time = _TimeText(sql, f"(?i)^{_TIME}$")
    return f"({time.clock_sql} IS NOT NULL AND {time.offset_sql} = '')"


def build_time_sql(sql: str) -> str:
    """Return the expression for the ISO text of the time of day in the trimmed text `sql`."""
    return _TimeText(sql, f"(?i)^{_TIME}$").build_value_sql()


def _build_parse_sql(sql: str, date_format: str) -> str:
    """Return the expression for the timestamp `sql` in `date_format`, in UTC if it has an offset.

    `strptime` accepts too few digits, as in the year 24, or 202411 for %Y%m%d. In any format,
    it also accepts the word `epoch` as 1970-01-01.
    """
    format_sql = quote_literal(date_format)
    # A file may have both short and full month names.
    formats = [date_format.replace("%B", "%b"), date_format.replace("%b", "%B")]
    formats_sql = format_sql if formats[0] == formats[1] else build_list_sql(formats)
    value_sql = f"make_timestamp(epoch_us(try_strptime({sql}, {formats_sql})))"
    has_year_sql = f"year({value_sql}) >= 1000 OR contains({sql}, '0001')"
    condition_sql = f"({has_year_sql}) AND NOT contains(lower({sql}), 'epoch')"
    if re.fullmatch(r"(%[YymdHMS])+", date_format):
        condition_sql = f"strftime({value_sql}, {format_sql}) = {sql}"
    return f"CASE WHEN {condition_sql} THEN {value_sql} END"
