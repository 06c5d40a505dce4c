"""Reads and validates `orchestrator.toml` and its overlay."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import ValidationError

from orchestrator.config.files import read_text
from orchestrator.config.settings.schema import list_setting_names, validate_settings
from orchestrator.model.errors import (
    Diagnostic,
    InvalidConfigurationError,
    SourceLocation,
)
from orchestrator.model.formatting import format_suggestion
from orchestrator.model.names import normalize_name
from orchestrator.model.process import RetryPolicy
from orchestrator.model.schedules import Schedule
from orchestrator.model.targets import TargetGroup, TargetRule
lazy from orchestrator.scheduling.cron import check_cron

MAX_FILE_BYTES = 10_000_000

#: Settings that no parameter is likely to resemble, each with a pattern for its value.
_TOP_LEVEL_VALUE_PATTERNS = {
    "store": r"(sqlite|postgresql|mssql)(\+\w+)?://",
    "broker": "rediss?://",
    "lease_seconds": "",
    "max_follow_ons": "",
    "skip_unchanged": "",
    "sql_encoding": "",
}

_Tables = Sequence[Mapping[str, Any]]
#: Each error's message, after the key path of the setting to change.
_SettingErrors = Iterator[tuple[list[str], str]]


def read_settings(paths: Sequence[Path]) -> dict[str, Any]:
    """Return the fields of `Project` that `paths` set. A later file overrides an earlier one."""
    texts = {}
    merged: dict[str, Any] = {}
    for path in paths:
        texts[path.name], table = _parse_toml(path)
        merged = _merge_tables(merged, table)
    try:
        settings = defaultdict(dict, validate_settings(merged))
    except ValidationError as error:
        raise InvalidConfigurationError(
            _build_diagnostic(details, texts) for details in error.errors()
        ) from None
    fields = {
        **settings,
        **_parse_schedules(settings["schedules"], texts),
        "connections": {name: entry["url"] for name, entry in settings["connections"].items()},
        "definition_directories": {
            name: entry["definitions"]
            for name, entry in settings["connections"].items()
            if "definitions" in entry
        },
        "target_groups": {
            name: _build_target_group(**table) for name, table in settings["target_groups"].items()
        },
        "retry": RetryPolicy(**settings["retry"]),
        "alerts": tuple(dict.fromkeys(settings["alerts"].get("urls", ()))),
        "dashboard_url": settings["alerts"].get("dashboard_url") or None,
        "ignore_resources": tuple(settings["ignore_resources"]),
    }
    resources = fields.pop("resources", {})
    fields["max_age_hours"] = {name: table["max_age_hours"] for name, table in resources.items()}
    errors = (
        *_validate_target_groups(fields["target_groups"], fields["connections"]),
        *_find_misplaced_settings(merged),
    )
    if errors:
        raise InvalidConfigurationError(
            Diagnostic(_locate_setting(keys, texts), message) for keys, message in errors
        )
    return fields


def has_store_setting(path: Path) -> bool:
    return "store" in _parse_toml(path)[1]


def _build_target_group(include: _Tables, exclude: _Tables = (), **options: bool) -> TargetGroup:
    def build_rules(tables: _Tables) -> tuple[TargetRule, ...]:
        return tuple(TargetRule(t["connection"], tuple(t.get("databases", ()))) for t in tables)

    return TargetGroup(build_rules(include), build_rules(exclude), **options)


def _parse_schedules(tables: Mapping[str, Any], texts: Mapping[str, str]) -> dict[str, Any]:
    """Return the `Project` fields for the valid schedules and for the errors of the others."""
    schedules, diagnostics = {}, []
    for name, table in tables.items():
        try:
            check_cron(table["cron"])
            schedules[name] = Schedule(**table)
        except ValueError as error:
            location = _locate_setting(["schedules", name, "cron"], texts)
            diagnostics.append(Diagnostic(location, f"In schedule '{name}', {error}."))
    return {"schedules": schedules, "schedule_errors": diagnostics}


def _validate_target_groups(
    groups: Mapping[str, TargetGroup], connections: Collection[str]
) -> _SettingErrors:
    keys = set(map(normalize_name, connections))
    for name, group in groups.items():
        if normalize_name(name) in keys:
            yield (
                ["target_groups", name],
                f"'{name}' is also the name of a connection. Rename one of them.",
            )
        for rule in (*group.include, *group.exclude):
            if normalize_name(rule.connection) not in keys:
                message = f"Target group '{name}' names the unknown connection '{rule.connection}'."
                hint = format_suggestion(rule.connection, connections)
                yield ["target_groups", name], message + hint


def _find_misplaced_settings(settings: Mapping[str, Any]) -> _SettingErrors:
    """Yield an error for each top-level setting that is mistakenly under `[parameters]`.

    This happens when a setting is appended to the end of the file.
    """
    for name, value in settings.get("parameters", {}).items():
        if name in _TOP_LEVEL_VALUE_PATTERNS and re.match(
            _TOP_LEVEL_VALUE_PATTERNS[name], str(value)
        ):
            message = f"'{name}' is below [parameters], so it is a parameter and not a setting."
            yield ["parameters", name], f"{message} Move it above the first table, or rename it."


def _parse_toml(path: Path) -> tuple[str, dict[str, Any]]:
    if path.stat().st_size > MAX_FILE_BYTES:
        message = f"A settings file can be at most {MAX_FILE_BYTES // 10**6} MB."
        raise InvalidConfigurationError([Diagnostic(SourceLocation(path.name), message)])
    text = read_text(path, path.name)
    try:
        return text, tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"line (\d+)", str(error))
        location = SourceLocation(path.name, int(line[1]) if line else text.count("\n") + 1)
        message = f"This is not valid TOML: {error}. Check its quotes, brackets and backslashes."
        raise InvalidConfigurationError([Diagnostic(location, message)]) from None
    except RecursionError:
        message = "Arrays or tables are nested too deeply. No setting needs more than five levels."
        raise InvalidConfigurationError([Diagnostic(SourceLocation(path.name), message)]) from None


def _merge_tables(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in overlay.items():
        are_both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge_tables(base[key], value) if are_both_tables else value
    return merged


def _build_diagnostic(error: Mapping[str, Any], texts: Mapping[str, str]) -> Diagnostic:
    keys = list(map(str, error["loc"][: -1 if error["loc"][-1] == "[key]" else None]))
    setting = ".".join(keys)
    if error["type"] == "extra_forbidden":
        valid_names = list_setting_names(keys[:-1])
        hint = (
            format_suggestion(keys[-1], valid_names)
            or f" The settings here are: {', '.join(valid_names)}."
        )
        message = f"There is no setting '{setting}'.{hint}"
    elif error["type"] == "missing":
        message = f"The setting '{setting}' is missing. Add it."
    elif error["type"] == "dict_type":
        message = f"'{setting}' must be a table, written as [{setting}] with its settings below."
    else:
        message = f"Setting '{setting}': {error['msg'].removeprefix('Value error, ')}."
    return Diagnostic(_locate_setting(keys, texts), message)


def _locate_setting(keys: Sequence[str], texts: Mapping[str, str]) -> SourceLocation:
    """Return the source location that matches the longest prefix of the key path `keys`.

    `texts` maps file names to their contents, which are searched because tomllib records
    no positions. If nothing matches, return the first file with no line number.
    """
    best_location, best_depth = SourceLocation(next(iter(texts))), 1
    for file, text in texts.items():
        offset = 0
        for depth, key in enumerate(keys, 1):
            pattern = rf"""^(?!\s*#)[^\n]*?(?<![\w-])({re.escape(key)})["']?\s*[=.\]]"""
            match = re.compile(pattern, re.MULTILINE).search(text, offset)
            if match is None:
                break
            offset = match.start()
            if depth >= best_depth:
                line = text.count("\n", 0, match.start(1)) + 1
                best_location, best_depth = SourceLocation(file, line), depth
    return best_location
