"""Applies the attributes of <Processes> and <Sequence> to each process that supports them."""

from collections.abc import Mapping
from typing import Any

from orchestrator.config.project import Project
from orchestrator.model.kinds import get_kind_traits
from orchestrator.model.names import normalize_name, split_name

_SQL_ONLY_ATTRIBUTES = ("transaction", "infer", "targetGroup")
_LOCATION_ATTRIBUTES = ("connection", "targetGroup")


def merge_defaults(outer: Mapping[str, Any], inner: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults `inner` over `outer`. A connection also overrides a target group."""
    excluded = _LOCATION_ATTRIBUTES if any(name in inner for name in _LOCATION_ATTRIBUTES) else ()
    return {name: value for name, value in outer.items() if name not in excluded} | dict(inner)


def apply_defaults(
    attributes: dict[str, Any], defaults: Mapping[str, Any], kind: str, body: str, project: Project
) -> dict[str, Any]:
    """Return `attributes` merged over `defaults`, omitting defaults invalid for this process."""
    traits = get_kind_traits(kind)
    procedure_parts = split_name(body) if traits.calls_procedure else []
    excluded: list[str] = []
    if not traits.runs_sql:
        excluded += _SQL_ONLY_ATTRIBUTES
    if traits.is_transfer or (traits.is_sql_script and defaults.get("transaction")):
        # A script runs in a transaction anyway, unless it controls transactions itself.
        excluded.append("transaction")
    if len(procedure_parts) > 2:
        excluded.append("targetGroup")
    if traits.runs_project_code or traits.reads_files:
        excluded.append("credentials")
    has_location = any(name in attributes for name in _LOCATION_ATTRIBUTES)
    if has_location or _has_connection_prefix(procedure_parts, project):
        excluded += _LOCATION_ATTRIBUTES
    merged = {name: value for name, value in defaults.items() if name not in excluded} | attributes
    if "targetGroup" not in merged and "maxParallelism" not in attributes:
        merged.pop("maxParallelism", None)
    return merged


def _has_connection_prefix(parts: list[str], project: Project) -> bool:
    """Return whether `parts` is a three-part procedure name that starts with a connection name.

    An example is `crm.dbo.usp_Load`, if `crm` is a connection.
    """
    return len(parts) == 3 and normalize_name(parts[0]) in map(normalize_name, project.connections)
