"""The interface that each kind of process implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from orchestrator.config.project import Project
from orchestrator.model.execution import InDoubtExecution, OrphanedExecution
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.process import Definition
from workers.context import ExecutionContext


class Runner(ABC):
    """Runs the executions of one kind. A handler creates an instance for each run of a batch."""

    #: The runner runs the process's checks itself, before it commits.
    runs_checks = False

    @classmethod
    def preload_modules(cls, project: Project) -> None:
        """Import the modules that `run` needs, before handlers are forked.

        An override must not open connections.
        """
        return

    def prepare_resources(self, project: Project, log_address: str) -> None:
        """Start what the first `run` will need, without blocking. That run may come much later.

        This is called only for the built-in kinds.
        """
        return

    @abstractmethod
    def run(self, attempt: ExecutionContext, /) -> None:
        """Run the process of `attempt`, and raise ProcessFailed if it fails.

        When `attempt.stop_status` is set, end the work and call `attempt.raise_if_stopped`.
        """

    def recover_outcome(
        self, context: ExecutionContext, earlier_execution: InDoubtExecution
    ) -> None:
        """Check that the work of `earlier_execution` succeeded, or raise ProcessFailed.

        A runner that records a recovery token must override this.
        """
        raise ProcessFailed(
            "This kind of process cannot query the outcome of execution "
            f"{earlier_execution.execution_id}."
        )

    def get_logging_connections(self, context: ExecutionContext) -> Sequence[str]:
        """Return the connections on which other sessions may have logged for the execution."""
        return context.batch_context.logging_connections

    @classmethod
    def terminate_orphan(cls, project: Project, orphan: OrphanedExecution) -> None:
        """Terminate the remote work that the lost execution `orphan` has left running."""
        return

    @classmethod
    def get_parameter_names(cls, definition: Definition, project: Project) -> set[str] | None:
        """Return the names of the process's parameters, or None if they are unknown.

        The names are used to validate `--param`.
        """
        return None

    def close(self) -> None:
        """Release the resources that were retained between executions."""
        return
