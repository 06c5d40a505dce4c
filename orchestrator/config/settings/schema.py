"""The schema of `orchestrator.toml`: its settings and their valid values.

It uses only pydantic_core, since building Pydantic models would slow every command's start-up.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any
lazy from zoneinfo import ZoneInfo

from pydantic_core import CoreSchema, SchemaValidator
from pydantic_core import core_schema as core

from orchestrator.config.files import parse_encoding
from orchestrator.config.variables import expand_variables
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.log_values import format_log_value
from orchestrator.model.names import normalize_name, parse_label
from orchestrator.model.parameters import QuotedText, check_parameter_name

_YEAR_SECONDS = 365 * 86_400


def _check_timezone(name: str) -> str:
    try:
        ZoneInfo(expand_variables(name))
    except InvalidInputError as error:
        raise ValueError(str(error).rstrip(".")) from None
    except KeyError, ValueError, OSError:
        raise ValueError(f"'{name}' is not a time zone. Use a name such as Europe/London") from None
    return name


def _check_redis_url(url: str) -> str:
    if url and not url.startswith(("redis://", "rediss://", "${")):
        raise ValueError("must start with redis:// or rediss://")
    return url


def _check_alert_url(url: str) -> str:
    if "://" not in url and "${" not in url:
        raise ValueError("must be an Apprise URL, such as mailto://... or slack://...")
    return url


def _check_dashboard_url(url: str) -> str:
    if url and not re.fullmatch(r"(https?://[^/@?#\s]+|\$\{\w+\})[^?#\s]*", url):
        raise ValueError("must be a URL with no login or query, such as https://etl.example.com")
    return url


def _check_distinct_names(table: object) -> object:
    names_by_key: dict[str, str] = {}
    for name in table if isinstance(table, dict) else ():
        if (first_name := names_by_key.setdefault(normalize_name(name), name)) != name:
            raise ValueError(f"'{first_name}' and '{name}' differ only in case. Keep one")
    return table


def _build_text_schema(check: Callable[[str], str]) -> CoreSchema:
    return core.no_info_after_validator_function(check, _TEXT)


def _build_list_schema(item: CoreSchema, min_length: int = 0) -> CoreSchema:
    """Return the schema of a list, for which a single string is also accepted."""
    return core.no_info_before_validator_function(
        lambda value: [value] if isinstance(value, str) else value,
        core.list_schema(item, min_length=min_length),
    )


def _build_mapping_schema(name: CoreSchema, value: CoreSchema) -> CoreSchema:
    return core.no_info_before_validator_function(
        _check_distinct_names, core.dict_schema(name, value)
    )


def _convert_parameter_value(value: object, validate: Callable[[object], str]) -> str:
    text = validate(value if isinstance(value, list | dict) else format_log_value(value))
    return QuotedText(text) if isinstance(value, str) else text


def _build_table_schema(required: Collection[str] = (), /, **settings: CoreSchema) -> CoreSchema:
    fields = {
        name: core.typed_dict_field(schema, required=name in required)
        for name, schema in settings.items()
    }
    return core.typed_dict_schema(fields, extra_behavior="forbid", config={"strict": True})


_TEXT, _NONEMPTY_TEXT, _BOOLEAN = (
    core.str_schema(),
    core.str_schema(min_length=1),
    core.bool_schema(),
)
_TIMEZONE = _build_text_schema(_check_timezone)
_INTERVAL = core.float_schema(ge=0, le=_YEAR_SECONDS)
_PARAMETER_VALUE = core.no_info_wrap_validator_function(_convert_parameter_value, _TEXT)
_CONNECTION = _build_table_schema(["url"], url=_NONEMPTY_TEXT, definitions=_NONEMPTY_TEXT)
_TARGET_RULE = _build_table_schema(
    ["connection"], connection=_TEXT, databases=_build_list_schema(_NONEMPTY_TEXT, 1)
)
_TARGET_GROUP = _build_table_schema(
    ["include"],
    include=core.list_schema(_TARGET_RULE, min_length=1),
    exclude=core.list_schema(_TARGET_RULE),
    allow_empty=_BOOLEAN,
)
_RESOURCE = _build_table_schema(
    ["max_age_hours"], max_age_hours=core.float_schema(gt=0, le=1_000_000)
)
_SCHEDULE = _build_table_schema(
    ["cron"],
    cron=_TEXT,
    group=_TEXT,
    enabled=_BOOLEAN,
    timezone=_TIMEZONE,
    parameters=core.dict_schema(_TEXT, _PARAMETER_VALUE),
    select=_build_list_schema(_TEXT),
    skip_unchanged=_BOOLEAN,
    exclude=_build_list_schema(_TEXT),
)
_SETTINGS = _build_table_schema(
    store=_NONEMPTY_TEXT,
    broker=_build_text_schema(_check_redis_url),
    timezone=_TIMEZONE,
    lease_seconds=core.float_schema(ge=1, le=86_400),
    ignore_resources=_build_list_schema(_NONEMPTY_TEXT),
    skip_unchanged=_BOOLEAN,
    max_follow_ons=core.int_schema(ge=0),
    sql_encoding=_build_text_schema(parse_encoding),
    retry=_build_table_schema(
        attempts=core.int_schema(ge=0, le=10_000),
        initial_interval=_INTERVAL,
        max_interval=_INTERVAL,
        multiplier=core.float_schema(ge=1, le=1000),
        safe_to_repeat=_BOOLEAN,
    ),
    alerts=_build_table_schema(
        urls=_build_list_schema(_build_text_schema(_check_alert_url)),
        dashboard_url=_build_text_schema(_check_dashboard_url),
    ),
    schedules=_build_mapping_schema(core.str_schema(max_length=300), _SCHEDULE),
    connections=_build_mapping_schema(_TEXT, _CONNECTION),
    target_groups=_build_mapping_schema(_TEXT, _TARGET_GROUP),
    resources=_build_mapping_schema(_NONEMPTY_TEXT, _RESOURCE),
    pools=_build_mapping_schema(_build_text_schema(parse_label), core.int_schema(ge=1)),
    parameters=_build_mapping_schema(_build_text_schema(check_parameter_name), _PARAMETER_VALUE),
)


def validate_settings(tables: dict[str, Any]) -> dict[str, Any]:
    """Return the validated settings in `tables`, without defaults.

    Raise Pydantic's ValidationError if a setting is invalid.
    """
    return dict(SchemaValidator(_SETTINGS).validate_python(tables))


def list_setting_names(path: Sequence[str]) -> list[str]:
    """Return the valid keys of the table at the key path `path`."""
    schema: Any = _SETTINGS
    for key in path:
        if "fields" in schema:
            schema = schema["fields"][key]["schema"]
        else:
            schema = schema.get("items_schema") or schema["schema"]["values_schema"]
    return list(schema["fields"])
