"""The statistics and index maintenance that a handler performs after an execution."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from orchestrator.model.errors import InvalidInputError
from orchestrator.model.parameters import parse_boolean
from orchestrator.model.records import Record

ANALYZE_STATS = "analyze_stats"


def is_statistics_refresh_enabled(parameters: Mapping[str, str]) -> bool:
    """Return the value of the `analyze_stats` parameter, which is true by default."""
    if ANALYZE_STATS not in parameters:
        return True
    try:
        return parse_boolean(parameters[ANALYZE_STATS])
    except ValueError as error:
        raise InvalidInputError(f"Parameter '{ANALYZE_STATS}' {error}.") from None


class IndexAction(StrEnum):
    """The maintenance action on an index.

    The members correspond, in order, to the `indexRebuildMode` values 0, 1 and 2.
    """

    NONE = "None"
    REORGANIZE = "Reorganize"
    REBUILD = "Rebuild"


class TableName(Record, frozen=True):
    """The name of an output that may be a table. Only its server can confirm that."""

    #: The key of its database in the batch's scopes.
    database_key: str
    #: Empty for the server's default schema.
    schema: str
    name: str
    rebuild_mode: int | None = None


class MaintenanceSpec(Record, frozen=True):
    """The maintenance and sampling settings of an execution, as of its reservation."""

    tables: Sequence[TableName] = ()
    default_rebuild_mode: int = 0
    threshold_percent: float = 100
    log_level: int = 0
    sample_interval_seconds: float | None = None


NO_MAINTENANCE = MaintenanceSpec()
