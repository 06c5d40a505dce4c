"""The columns that record which execution wrote each row of an output table."""

from collections.abc import Iterable

from orchestrator.databases.results import Column
from orchestrator.model.parameters import get_parameter_key

BATCH, PROCESS, TARGET, EXECUTION, BATCH_START = METADATA_COLUMNS = (
    "sprockit_batch_id",
    "sprockit_process",
    "sprockit_target",
    "sprockit_execution_id",
    # Ids start at 1 in every store, and repeat in a restored or copied one. The batch's start
    # time is unique.
    "sprockit_batch_start",
)
_METADATA_KEYS = {get_parameter_key(name): name for name in METADATA_COLUMNS}


def get_column_key(name: str) -> str:
    """Return the lookup key for the column `name`.

    The key is case-insensitive. For a metadata column, it also ignores underscores.
    """
    return _METADATA_KEYS.get(get_parameter_key(name), name.lower())


def get_metadata_names(columns: Iterable[Column]) -> dict[str, str]:
    """Return the name of each metadata column among `columns`, by key."""
    names = {get_column_key(column.name): column.name for column in columns}
    return {key: names[key] for key in METADATA_COLUMNS if key in names}
