"""The base of runners whose work runs in one database session."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from orchestrator.config.project import Project
from orchestrator.databases.target_groups import TargetMatcher
from orchestrator.databases.targets import describe_connection, get_process_target
from orchestrator.model.errors import InvalidInputError
from orchestrator.model.execution import InDoubtExecution, OrphanedExecution
from orchestrator.model.execution_errors import ProcessFailed, SkipExecution
from workers.context import ExecutionContext
from workers.runners.base import Runner
from workers.sql.sessions import resolve_process_database
from workers.sql.transactions import resolve_in_doubt
lazy from workers.sql.preload import preload_databases


class SqlRunnerBase(Runner):
    """Adds target exclusion, in-doubt resolution and orphan termination to `execute_sql`."""

    runs_checks = True

    @classmethod
    def preload_modules(cls, project: Project) -> None:
        preload_databases(project)

    def run(self, context: ExecutionContext) -> None:
        project, group_name = context.project, context.definition.target_group
        if group_name and context.target:
            group = project.target_groups[project.resolve_target_group_name(group_name)]
            if context.target in TargetMatcher(project, group.exclude):
                raise SkipExecution(
                    f"Skipped: target group '{group_name}' now excludes this target."
                )
        self.execute_sql(context)

    @abstractmethod
    def execute_sql(self, context: ExecutionContext) -> None:
        """Open a session, and run the process's SQL in it with `run_and_commit`."""

    def recover_outcome(
        self, context: ExecutionContext, earlier_execution: InDoubtExecution
    ) -> None:
        resolve_in_doubt(context, earlier_execution)

    def get_logging_connections(self, context: ExecutionContext) -> Sequence[str]:
        """Return the connections on which other sessions may have logged for the execution.

        If the process's database supports the logging routines or is a file, only the process's own
        connection is considered.
        """
        names, project = super().get_logging_connections(context), context.project
        if not names or (context.definition.target_group and context.target is None):
            return []
        if not context.definition.traits.runs_sql:
            return []
        with suppress(InvalidInputError):
            process_connection = project.resolve_connection_name(
                get_process_target(project, context.definition, context.target).connection
            )
            database = describe_connection(project, process_connection).database
            if database.routines_directory or not database.has_logins:
                return [name for name in names if name == process_connection]
        return names

    @classmethod
    def terminate_orphan(cls, project: Project, orphan: OrphanedExecution) -> None:
        definition, target = orphan.spec.definition, orphan.spec.target
        if target or not definition.target_group:
            database, url = resolve_process_database(project, definition, target)
            with suppress(ProcessFailed), database.open_internal_session(url) as session:
                session.terminate_lock_holder(orphan.lock_id, orphan.execution_id)
