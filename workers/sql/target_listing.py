"""Lists the members of a process's target group, for the coordinator to create their jobs."""

from orchestrator.databases.target_groups import list_targets
from orchestrator.databases.targets import resolve_connection
from orchestrator.model.execution import TargetList
from orchestrator.model.execution_errors import ProcessFailed, SkipExecution
from workers.context import ExecutionContext
from workers.sql.output_table import delete_former_member_rows
from workers.sql.sessions import open_locked_session
from workers.timeouts import run_interruptible_call


def list_group_targets(context: ExecutionContext) -> TargetList:
    """Return the group's members, and delete former members' rows from a replace-mode output table.

    An empty group raises SkipExecution if `allow_empty` is set, and ProcessFailed otherwise.
    """
    project, group_name = context.project, context.definition.target_group or ""
    members, _ = run_interruptible_call(context, lambda: list_targets(project, group_name))
    group = project.target_groups[project.resolve_target_group_name(group_name)]
    if not (members or group.allow_empty):
        raise ProcessFailed(
            f"Target group '{group_name}' has no members. See `orchestrator targets {group_name}`, "
            "or set allow_empty = true for it."
        )
    output = context.definition.output_table
    if output and output.replaces:
        database, url = resolve_connection(project, output.connection)
        with open_locked_session(
            context, database, url, context.lock_id, output.connection
        ) as session:
            member_names = {member.name for member in members}
            delete_former_member_rows(context, session.open_table(output.name), member_names)
    if not members:
        raise SkipExecution(f"Skipped: target group '{group_name}' has no members.")
    return TargetList(members)
