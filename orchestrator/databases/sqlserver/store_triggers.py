"""Finds the triggers that SQL Server does not allow together with the store's OUTPUT clauses."""

from orchestrator.databases.base import STORE_SCHEMA
from orchestrator.databases.query import RunQuery
from orchestrator.model.formatting import format_names

TRIGGER_FORBIDS_OUTPUT = 334
#: The table and the action of each store statement that has an OUTPUT clause.
OUTPUT_TARGETS = frozenset(
    {
        ("Batch", "INSERT"),
        ("Execution", "INSERT"),
        ("Execution", "UPDATE"),
        ("Handler", "INSERT"),
        ("Lease", "UPDATE"),
    }
)
_TRIGGERS_SQL = (
    "SELECT t.name, OBJECT_NAME(t.parent_id), e.type_desc FROM sys.triggers t "
    "JOIN sys.trigger_events e ON e.object_id = t.object_id "
    f"WHERE t.is_disabled = 0 AND OBJECT_SCHEMA_NAME(t.parent_id) = '{STORE_SCHEMA}'"
)


def describe_conflicting_triggers(run_query: RunQuery) -> str | None:
    """Return a message that names the enabled triggers on `OUTPUT_TARGETS`, or None."""
    targets = {(table.lower(), action) for table, action in OUTPUT_TARGETS}
    triggers = sorted(
        f"{STORE_SCHEMA}.{name} ({action} on {table})"
        for name, table, action in run_query(_TRIGGERS_SQL)
        if (table.lower(), action) in targets
    )
    if not triggers:
        return None
    return (
        "SQL Server rejects the store's OUTPUT clauses while these triggers are enabled: "
        f"{format_names(triggers)}. Disable or drop them."
    )
