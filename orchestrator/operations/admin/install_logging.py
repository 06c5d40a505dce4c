"""Installs the logging routines in a database whose procedures call them."""

from orchestrator.config.project import Project
from orchestrator.databases.targets import get_default_target
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.names import normalize_name
from orchestrator.model.targets import Target
from orchestrator.operations.lookup import preview_targets
from orchestrator.store import pending_log, routines
from orchestrator.store.deadlocks import retry_on_deadlock
from orchestrator.store.store import Store


@retry_on_deadlock
def install_logging(
    project: Project, store: Store, name: str, *, replace: bool = False
) -> list[str]:
    """Install or update the logging routines, and return the routine names.

    `name` is a connection or a target group.
    """
    if normalize_name(name) in map(normalize_name, project.target_groups):
        members, _ = preview_targets(project, name)
        if not members:
            raise InvalidInputError(f"Target group '{name}' has no members.")
        for member in members:
            routine_names = _install_routines_on_target(project, member, replace)
        return routine_names
    routine_names = _install_routines_on_target(project, get_default_target(project, name), replace)
    with store.write_transaction() as (connection, _):
        pending_log.add_logging_connection(connection, project.resolve_connection_name(name))
    return routine_names


def _install_routines_on_target(project: Project, target: Target, replace: bool) -> list[str]:
    with Store(project, target) as target_store:
        if target_store.database.routines_directory is None:
            raise InvalidInputError(
                f"'{target.name}' is not on SQL Server or PostgreSQL, so it has no procedures."
            )
        with target_store.transaction() as connection:
            target_store.database.lock_store_schema(connection)
            return routines.install_routines(
                target_store.database, connection, routines.LOGGING_ROUTINES, replace=replace
            )
