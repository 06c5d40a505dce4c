"""Converts the positional JSON records of format 0001 to the named keys of format 0002.

This module is part of migration 0002. It imports no model class, so that its output is fixed. Each
function takes a decoded record of format 0001, and returns the value to encode. A key that it omits
gets its default, as does a key that a record of format 0001 omits.
"""

import json
from collections.abc import Sequence
from typing import Any

type _Fields = dict[str, Any]

_DEFINITION_LIST_KEYS = {
    "outputs": "name shared index_rebuild_mode",
    "parameters": "name value source",
    "waits": "file query connection every timeout",
    "checks": "name query connection",
}
_INFERRED_KEYS = "reads writes indexes unresolved_statements is_complete is_passive is_missing"
UNTAGGED_ROWS_PREFIX = "rows kept:"


def convert_definition(stored: _Fields) -> _Fields:
    fields = dict(stored)
    for list_key, keys in _DEFINITION_LIST_KEYS.items():
        if list_key in fields:
            fields[list_key] = [_add_keys(keys, values) for values in fields[list_key]]
    if "inferred" in fields:
        fields["inferred"] = _add_keys(_INFERRED_KEYS, fields["inferred"])
    if "output_table" in fields:
        table = _add_keys("connection name replaces batch_size", fields["output_table"])
        if table.pop("replaces", False):
            table["mode"] = "replace"
        # Format 0001 also lists the table as the last output.
        fields["output_table"] = table | {"shared": fields["outputs"].pop()["shared"]}
    if "retry" in fields:
        fields["retry"] = dict(fields["retry"])
    # The default of `fail_on_return_code` is false in format 0001, and true in format 0002.
    procedure_options = {
        "try_catch": fields.pop("try_catch", True),
        "fail_on_return_code": fields.pop("fail_on_return_code", False),
    }
    if fields["kind"] == "Procedure" and not all(procedure_options.values()):
        fields["options"] = {"type": "procedure"} | {
            key: value for key, value in procedure_options.items() if not value
        }
    if package := fields.pop("package", None):
        options = _add_keys("environment logging_level use_32_bit overrides", package)
        overrides = [_add_keys("path value", values) for values in options["overrides"]]
        fields["options"] = {"type": "package", **options, "overrides": overrides}
    return fields


def convert_batch_context(stored: _Fields) -> _Fields:
    parameters = _rename_keys(
        stored["parameters"],
        given="overrides",
        given_by_process="overrides_by_process",
        from_settings="has_unexpanded_overrides",
    )
    scopes = _add_keys("by_name ignored patterns", stored["scopes"])
    scopes["by_name"] = {
        name: _add_keys("database default_schema has_schemas overlaps", values)
        for name, values in scopes["by_name"].items()
    }
    scopes["fallback_schema"] = "dbo"
    return _rename_keys(stored, due="due_at") | {"parameters": parameters, "scopes": scopes}


def convert_execution_spec(stored: Sequence[Any]) -> _Fields:
    definition, watermark, log_level, in_doubt, target, earlier_ids, poll_state, maintenance = (
        stored
    )
    return {
        "definition": convert_definition(json.loads(definition)),
        "watermark": watermark,
        "log_level": log_level,
        "in_doubt_execution": in_doubt and convert_in_doubt_execution(in_doubt),
        "target": target and _convert_target(target),
        "earlier_execution_ids": earlier_ids,
        "poll_state": poll_state and convert_poll_state(poll_state),
        "maintenance": _convert_maintenance_spec(maintenance),
    }


def convert_execution_result(stored: Sequence[Any]) -> _Fields:
    targets, poll_state, delay_seconds = stored
    if poll_state is None:
        return {"type": "targets", "targets": list(map(_convert_target, targets))}
    return {
        "type": "poll",
        "poll_state": convert_poll_state(poll_state),
        "delay_seconds": delay_seconds,
    }


def convert_in_doubt_execution(stored: Sequence[Any]) -> _Fields:
    fields = _add_keys("execution_id recovery_token properties watermark", stored)
    return fields | {"recovery_token": convert_recovery_token(fields["recovery_token"])}


def convert_poll_state(stored: Sequence[Any]) -> _Fields:
    return _add_keys("started_at pending_conditions file_digests", stored)


def convert_recovery_token(text: str) -> _Fields:
    """Return the fields of the token `text`, which format 0001 stores as plain text."""
    server_id = text.removeprefix(UNTAGGED_ROWS_PREFIX)
    return {"server_id": server_id or None, "has_untagged_rows": server_id != text}


def _convert_maintenance_spec(stored: Sequence[Any]) -> _Fields:
    keys = "tables default_rebuild_mode threshold_percent log_level sample_interval_seconds"
    fields = _add_keys(keys, stored)
    table_keys = "database_key schema name rebuild_mode"
    return fields | {"tables": [_add_keys(table_keys, values) for values in fields["tables"]]}


def _convert_target(stored: Sequence[Any]) -> _Fields:
    return _add_keys("connection database", stored)


def _add_keys(keys: str, values: Sequence[Any]) -> _Fields:
    """Return a dictionary that maps the space-separated `keys` to `values`."""
    return dict(zip(keys.split(), values, strict=True))


def _rename_keys(fields: _Fields, **new_keys: str) -> _Fields:
    return {new_keys.get(key, key): value for key, value in fields.items()}
