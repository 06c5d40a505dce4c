"""Terminates the lost executions on this host, and records their termination for a safe retry."""

from orchestrator.store import lost_executions
from orchestrator.store.store import Store
from orchestrator.system.identity import get_user_name
lazy from orchestrator.system.process_tree import terminate_lost_execution


def terminate_local_orphans(store: Store) -> None:
    with store.connect() as connection:
        orphans = lost_executions.list_unconfirmed_executions(connection)
    for execution_id, handler_name, seconds_since_start in orphans:
        # Another user's processes can be neither inspected nor signalled.
        is_current_user = handler_name.rpartition(":")[0] == get_user_name()
        if is_current_user and terminate_lost_execution(
            handler_name, execution_id, seconds_since_start
        ):
            with store.connect() as connection:
                lost_executions.confirm_termination(connection, execution_id)
