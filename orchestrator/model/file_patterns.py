"""File patterns: globs with `{name}`, `{name:FORMAT}` and `{name-1}` placeholders."""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple
lazy import glob

from orchestrator.model.errors import InvalidInputError
from orchestrator.model.formatting import format_suggestion

_PLACEHOLDER_PATTERN = re.compile(
    r"\{(?P<name>[A-Za-z_]\w*)(?P<offset>[+-][0-9]+)?(?::(?P<format>[^{}]*))?\}"
)
#: Other text in braces is literal, as in the name of a file that contains a GUID.
_MALFORMED_PLACEHOLDER_PATTERN = re.compile(r"\{\s*batch_(?:date|start|id)\b[^{}]*\}?", re.I)
_DIRECTIVE_PATTERN = re.compile(r"%-?(.?)")
_DATE_DIRECTIVES = frozenset("aAbBdFGjmuUVwWyY%")
_TIME_DIRECTIVES = frozenset("fHIMpSz")
#: The directives whose text does not start with a digit.
_TEXT_DIRECTIVES = frozenset("aAbBpz%")
_ISO_DATE_PATTERN = re.compile(r"(?:[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{8})(?P<time>[T ].+)?")
_SAMPLE_BUILT_IN_VALUES = {"batch_date": "2000-01-01", "batch_id": "1"}
_SAMPLE_TIMESTAMP = "2000-01-01T00:00:00"


class ExpandedPattern(NamedTuple):
    """A file pattern whose placeholders have been replaced."""

    #: The wildcards in the parameters' values are escaped.
    glob: str
    #: The same text without the escapes, for messages.
    display_text: str


def expand_file_pattern(pattern: str, parameters: Mapping[str, str]) -> ExpandedPattern:
    """Replace each placeholder in `pattern` with its value from `parameters`.

    Raise InvalidInputError if a parameter is missing, or if a placeholder has a format or an
    offset that does not apply to the parameter's value.
    """

    def get_text(match: re.Match[str]) -> str:
        if (name := match["name"]) not in parameters:
            raise InvalidInputError(
                f"uses {match[0]}, but no parameter has that name."
                + format_suggestion(name, parameters.keys())
            )
        return _format_value(match, parameters[name])

    return ExpandedPattern(
        _PLACEHOLDER_PATTERN.sub(lambda match: glob.escape(get_text(match)), pattern),
        _PLACEHOLDER_PATTERN.sub(get_text, pattern),
    )


def find_pattern_errors(pattern: str) -> list[str]:
    """Return the errors in `pattern` that do not depend on a batch's parameter values.

    Each error is a message suffix, which omits the name of the XML element.
    """
    messages = [
        f"has the invalid placeholder {text}. Write {{name}}, {{name:%Y%m%d}} or {{name-1}}."
        for text in _MALFORMED_PLACEHOLDER_PATTERN.findall(_PLACEHOLDER_PATTERN.sub("", pattern))
    ]
    for match in _PLACEHOLDER_PATTERN.finditer(pattern):
        try:
            value = _SAMPLE_BUILT_IN_VALUES.get(match["name"].lower(), _SAMPLE_TIMESTAMP)
            _format_value(match, value)
        except InvalidInputError as error:
            messages.append(str(error))
    return messages


def get_placeholder_names(pattern: str) -> list[str]:
    """Return the names of the parameters that `pattern` uses."""
    return [match["name"] for match in _PLACEHOLDER_PATTERN.finditer(pattern)]


def replace_placeholders_with_wildcards(pattern: str) -> str:
    """Return a glob that matches at least the paths that `pattern` can match, with any values."""

    def get_directive_wildcard(directive: re.Match[str]) -> str:
        return "?*" if directive[1] in _TEXT_DIRECTIVES else "[0-9]*"

    def get_wildcard(match: re.Match[str]) -> str:
        if match["format"]:
            return _DIRECTIVE_PATTERN.sub(get_directive_wildcard, match["format"])
        is_numeric = match["offset"] or match["name"].lower() in _SAMPLE_BUILT_IN_VALUES
        return "[0-9]*" if is_numeric else "**"

    return _PLACEHOLDER_PATTERN.sub(get_wildcard, pattern)


def _format_value(placeholder: re.Match[str], value: str) -> str:
    """Return the parameter value `value` with the offset and the format of `placeholder`."""
    name, offset, date_format = placeholder.group("name", "offset", "format")
    if offset is None and date_format is None:
        return value
    iso_date = _ISO_DATE_PATTERN.fullmatch(value)
    try:
        timestamp = datetime.fromisoformat(value if iso_date else "")
        timestamp += timedelta(days=int(offset or 0))
    except ValueError:
        raise InvalidInputError(
            f"uses {placeholder[0]}, but '{name}' is '{value}', not a date such as 2026-01-31. "
            "Only a date can have a format or an offset."
        ) from None
    except OverflowError:
        raise InvalidInputError(f"uses {placeholder[0]}, whose offset is out of range.") from None
    time_text = (iso_date and iso_date["time"]) or ""
    if date_format is None:
        return timestamp.strftime("%F" if value[4] == "-" else "%Y%m%d") + time_text
    _check_date_format(placeholder, has_time=bool(time_text))
    return timestamp.strftime(date_format)


def _check_date_format(placeholder: re.Match[str], has_time: bool) -> None:
    """Raise InvalidInputError unless the format of `placeholder` has only valid directives."""
    directives = _DIRECTIVE_PATTERN.findall(placeholder["format"])
    if not directives or not set(directives) <= _DATE_DIRECTIVES | _TIME_DIRECTIVES:
        raise InvalidInputError(
            f"uses {placeholder[0]}, whose format is invalid. Use strftime directives, such as "
            "%Y%m%d."
        )
    if not has_time and (time_directives := _TIME_DIRECTIVES.intersection(directives)):
        raise InvalidInputError(
            f"uses {placeholder[0]}, but %{min(time_directives)} is part of a time, and "
            f"'{placeholder['name']}' is a date. The month is %m, and the day is %d."
        )
