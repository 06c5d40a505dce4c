"""An ExecutionContext with an injected clock and an in-memory store."""

from datetime import UTC, datetime
from pathlib import Path

from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.model.batch import BatchContext, BatchRun
from orchestrator.model.execution import (
    ClaimedExecution,
    ExecutionSpec,
    InDoubtExecution,
    UpdateResult,
)
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.names import DatabaseScopes
from orchestrator.model.parameters import BatchParameters
from orchestrator.model.process import Definition, RetryPolicy
from workers.context import ExecutionContext

START_TIME = datetime(2026, 1, 31, tzinfo=UTC)
SQL_DEFINITION = Definition("load", ProcessKind.SQL)
PLUGIN_DEFINITION = Definition("load", "Plugin")
PROJECT = Project(Path("/nonexistent"))
SECRETS = SecretMasker(PROJECT)


def build_batch_context(parameters, start, **fields):
    return BatchContext(
        parameters, DatabaseScopes(), (), RetryPolicy(), "", None, {}, start.isoformat(), **fields
    )


class ExecutionHarness:
    """Holds `context`, its clock, and the columns that its heartbeats have stored."""

    def __init__(self, definition=SQL_DEFINITION, token=None, project=PROJECT, **spec_fields):
        """Build the context. With `token`, it is a recovery attempt for execution 1."""
        earlier_execution = token and InDoubtExecution(1, token, {"Rows": "5"}, "42")
        spec = ExecutionSpec(definition, None, 1, earlier_execution, **spec_fields)
        batch_context = build_batch_context(BatchParameters({}, {}, {}, {}), START_TIME)
        claim = ClaimedExecution(2, 1, BatchRun(1, 1), START_TIME, batch_context, spec)
        self.seconds = 0.0
        #: The store's reply to the next heartbeats, or an exception to raise.
        self.reply = UpdateResult.ACCEPTED
        self.updates = []
        self.stored_effect, self.stored_token = spec.initial_effect, token
        self.context = ExecutionContext(
            claim, project, SECRETS, "", self._record_update, lambda: self.seconds
        )
        self.effects = self.context.effects

    def expire_timeout(self):
        self.seconds = max(self.seconds, self.context.definition.timeout_seconds)
        self.context.enforce_stop()

    def _record_update(self, update):
        if isinstance(self.reply, Exception):
            raise self.reply
        if self.reply is not UpdateResult.OWNERSHIP_LOST:
            self.updates.append(update)
            self.stored_effect = update.effect or self.stored_effect
            if update.recovery_token is not None:
                self.stored_token = update.recovery_token
        return self.reply
