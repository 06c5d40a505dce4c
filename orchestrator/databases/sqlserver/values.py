"""Converts a parameter's text to a SQL Server value that no language setting affects."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation

from orchestrator.databases.sqlserver.encoding import count_utf16_units
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.parameters import is_batch_start, parse_boolean

_INTEGERS = ("tinyint", "smallint", "int", "bigint")
_DECIMALS = ("decimal", "numeric", "money", "smallmoney")
_TIMESTAMPS = ("date", "smalldatetime", "datetime", "datetime2", "datetimeoffset")
_TEMPORALS = (*_TIMESTAMPS, "time")
_FRACTION = re.compile(r"[.,](\d+)")
_DEFAULT_TIME_SCALE, _MONEY_SCALE = 7, 4


def convert_parameter(name: str, type_sql: str, parameters: Mapping[str, str]) -> object:
    """Return the value of parameter `name` for a variable of `type_sql`.

    `batch_start` is truncated to the type's precision instead of being rejected, since its
    fractional seconds are generated and not user input.
    """
    text = parameters[name]
    type_name, sizes = _parse_type(type_sql)
    if type_name in _TIMESTAMPS and is_batch_start(text, parameters):
        text = _truncate_timestamp(type_name, sizes[0] if sizes else _DEFAULT_TIME_SCALE, text)
    return convert_text(name, type_sql, text)


def convert_text(name: str, type_sql: str, text: str) -> object:
    """Return `text` as a value of `type_sql`, or raise ProcessFailed if the conversion is lossy.

    The server would convert '' to 0, truncate or round a value, and may read 01-02 as 1 February.
    """
    type_name, sizes = _parse_type(type_sql)
    message = f"Parameter '{name}' is {type_sql}, and cannot take {text[:100]!r}"
    try:
        value = _parse_text(type_name, text)
    except ValueError, InvalidOperation:
        is_timestamp = type_name in _TIMESTAMPS
        hint = " Write it in ISO 8601, as in 2026-01-31T23:59:00." if is_timestamp else ""
        raise ProcessFailed(f"{message}.{hint}") from None
    if type_name in _DECIMALS:
        is_exact = len(_get_fraction_digits(str(value))) <= (sizes[-1] if sizes else _MONEY_SCALE)
    elif type_name in _TEMPORALS:
        scale = sizes[0] if sizes else _DEFAULT_TIME_SCALE
        is_exact = _is_exact_temporal(type_name, scale, str(value))
    else:
        units = len(value) if isinstance(value, bytes) else count_utf16_units(text)
        is_exact = not sizes or units <= sizes[0]
    if not is_exact:
        raise ProcessFailed(f"{message} without truncating or rounding it.")
    return value


def _parse_type(type_sql: str) -> tuple[str, list[int]]:
    type_name, _, arguments = type_sql.partition("(")
    return type_name.lower(), list(map(int, re.findall(r"\d+", arguments)))


def _parse_text(type_name: str, text: str) -> object:
    if type_name in _INTEGERS:
        return int(text)
    if type_name in _DECIMALS:
        return format(Decimal(text), "f")
    if type_name in ("float", "real"):
        return float(text)
    if type_name == "bit":
        return parse_boolean(text)
    if type_name in ("binary", "varbinary", "timestamp"):
        return bytes.fromhex(text.lower().removeprefix("0x"))
    if type_name in _TIMESTAMPS:
        return _convert_timestamp(type_name, text)
    return text


def _convert_timestamp(type_name: str, text: str) -> str:
    """Return the timestamp `text` in ISO 8601, keeping all significant fractional digits."""
    # SQL Server itself writes a space before the offset.
    text = re.sub(r" (?=[+-]\d\d:\d\d$)", "", text.strip())
    parsed = datetime.fromisoformat(text)
    if parsed.tzinfo and type_name != "datetimeoffset":
        parsed = parsed.astimezone(UTC).replace(tzinfo=None)
    whole_seconds = parsed.isoformat(timespec="seconds")
    # Taken from the text, because Python keeps six decimals and SQL Server seven.
    fraction = f".{decimals}" if (decimals := _get_fraction_digits(text)) else ""
    timestamp = whole_seconds[:19] + fraction + whole_seconds[19:]
    return timestamp.removesuffix("T00:00:00") if type_name == "date" else timestamp


def _is_exact_temporal(type_name: str, scale: int, value: str) -> bool:
    decimals = _get_fraction_digits(value)
    if type_name == "date":
        return "T" not in value
    if type_name == "smalldatetime":
        return not decimals and value.endswith(":00")
    if type_name == "datetime":
        # `datetime` has a resolution of 1/300 s, so its milliseconds end in 0, 3 or 7.
        return len(decimals) <= 3 and decimals[2:] in ("", "3", "7")
    return len(decimals) <= scale


def _truncate_timestamp(type_name: str, scale: int, text: str) -> str:
    """Return the UTC timestamp `text`, truncated to the precision of `type_name` and `scale`."""
    lengths = {"date": 10, "smalldatetime": 16, "datetime": 22}
    length = lengths.get(type_name, min(20 + scale, 26))
    return text[:length].removesuffix(".") + ("" if type_name == "date" else "+00:00")


def _get_fraction_digits(text: str) -> str:
    match = _FRACTION.search(text)
    return match[1].rstrip("0") if match else ""
