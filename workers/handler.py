"""Runs one execution at a time, with threads for its timeout, heartbeats and sampling."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker, find_literal_secrets, find_option_secrets
from orchestrator.config.settings_reloader import SettingsReloader
from orchestrator.model.errors import OrchestratorError, PreconditionError
from orchestrator.model.execution import (
    ClaimedExecution,
    ExecutionUpdate,
    OrphanedExecution,
    UpdateResult,
)
from orchestrator.model.execution_errors import ProcessFailed
from orchestrator.model.kinds import ProcessKind
from orchestrator.model.names import normalize_name
from orchestrator.model.parameters import iter_declared_values
from orchestrator.model.status import ExecutionStatus
from workers.context import ExecutionContext
from workers.log_collection import collect_logs
from workers.log_server import LogServer
from workers.outcome import ExecutionOutcome, run_execution
from workers.run_records import record_success
from workers.runner_cache import BatchRunners, RunnerCache, load_runner_class
from workers.sql.sampling import SAMPLER_TICK_SECONDS, ExecutionSampler
lazy from workers.sql.maintenance import maintain_outputs

log = logging.getLogger(__name__)

_STOP_CHECK_INTERVAL_SECONDS = 0.1
_MAX_HEARTBEAT_INTERVAL_SECONDS = 1.0


def preload_runners(project: Project, kinds: Iterable[str]) -> None:
    """Import the modules for `kinds` in the process from which handlers are forked."""
    for kind in kinds:
        # A handler reports any error when it runs an execution of that kind.
        with suppress(Exception):
            load_runner_class(kind).preload_modules(project)


class Handler:
    """Runs claimed executions. `record_heartbeat` writes an update to the store."""

    def __init__(
        self, project: Project, record_heartbeat: Callable[[ExecutionUpdate], UpdateResult]
    ) -> None:
        self._settings = SettingsReloader(project, ignores_schedules=True)
        self._project = project
        self._secrets = SecretMasker(project)
        self._record_heartbeat = record_heartbeat
        self._runner_cache = RunnerCache()
        self._runners = BatchRunners()
        self._context: ExecutionContext | None = None
        self._log_server = LogServer(lambda: self._context)
        self._is_running = threading.Event()
        heartbeat_interval = min(_MAX_HEARTBEAT_INTERVAL_SECONDS, project.lease_seconds / 5)
        # One thread for each task, so that an unresponsive store cannot delay a timeout.
        for interval_and_task in (
            (_STOP_CHECK_INTERVAL_SECONDS, self._supervise_execution),
            (heartbeat_interval, ExecutionContext.send_heartbeat),
            (SAMPLER_TICK_SECONDS, ExecutionSampler().sample_if_due),
        ):
            threading.Thread(target=self._repeat_task, args=interval_and_task, daemon=True).start()

    def prepare_runners(self, kinds: Iterable[str]) -> None:
        """Start what the first execution of each built-in kind in `kinds` will need.

        A plugin's import can exceed the 4 s after which Celery kills a new pool process.
        """
        for kind in (kind for kind in kinds if kind in ProcessKind):
            # An execution of that kind meets any error again, and reports it.
            with suppress(Exception):
                self._runner_cache.prepare_runner(kind, self._project, self._log_server.address)

    def run_claim(self, claim: ClaimedExecution) -> ExecutionUpdate:
        """Run the execution of `claim`, and return its final update for the caller to record."""
        if claim.run != self._runners.run:
            self._switch_to_batch(claim)
        self._runners.last_used_at = time.monotonic()
        self._log_server.ensure_listening()
        self._context = context = ExecutionContext(
            claim,
            self._project,
            self._get_secret_masker(claim),
            self._log_server.address,
            self._record_heartbeat,
        )
        self._is_running.set()
        outcome = run_execution(context, self._runners.get_runner)
        end = context.now
        try:
            if runner := self._runners.find_runner(context.definition.kind):
                collect_logs(context, runner)
        except ProcessFailed as error:
            outcome = ExecutionOutcome(ExecutionStatus.ERRORED, error.failures)
        if outcome.status is ExecutionStatus.DONE:
            record_success(context)
        if context.change_tracker:
            context.change_tracker.close(is_stopped=context.stop_status is not None)
        if outcome.status is ExecutionStatus.DONE and context.needs_maintenance:
            maintain_outputs(context, self._runners.reconnect_at_by_target)
            end = context.now
        context.release_session()
        context.disable_heartbeats()
        self._context = None
        self._is_running.clear()
        snapshot = context.effects.get_final_snapshot()
        return context.reports.build_update(
            outcome.status, snapshot, end, outcome.failures, outcome.result
        )

    def terminate_orphan(self, orphan: OrphanedExecution) -> None:
        """Terminate the remote work of the lost execution `orphan`, if that is possible."""
        try:
            runner_class = load_runner_class(orphan.spec.definition.kind)
            runner_class.terminate_orphan(self._settings.latest, orphan)
        except OrchestratorError, ProcessFailed:
            pass
        except Exception as error:
            log.warning(
                "Lost execution %d could not be terminated: %s: %s",
                orphan.execution_id,
                type(error).__name__,
                self._secrets.mask(str(error)),
            )

    def close(self) -> None:
        self._runner_cache.close()
        self._log_server.close()

    def _switch_to_batch(self, claim: ClaimedExecution) -> None:
        """Select the batch's runners and reload the settings, so that a new run sees any edits."""
        group = normalize_name(claim.spec.definition.group)
        self._runners = self._runner_cache.get_runners(group, claim.run)
        self._project = self._settings.latest
        self._secrets = SecretMasker(self._project)

    def _get_secret_masker(self, claim: ClaimedExecution) -> SecretMasker:
        """Return a masker for the project's secrets and for any that the execution adds."""
        definition = claim.spec.definition
        literals = find_literal_secrets(iter_declared_values(definition, claim.context.parameters))
        literals += find_option_secrets(definition)
        return SecretMasker(self._project, literals) if literals else self._secrets

    def _repeat_task(
        self, interval_seconds: float, task: Callable[[ExecutionContext], None]
    ) -> None:
        while self._is_running.wait():
            time.sleep(interval_seconds)
            if context := self._context:
                try:
                    task(context)
                except PreconditionError:
                    # The work continues, and its result is recorded when the store is available.
                    pass
                except Exception as error:
                    log.warning(
                        "Execution %d: %s", context.execution_id, context.secrets.mask(str(error))
                    )

    def _supervise_execution(self, context: ExecutionContext) -> None:
        context.enforce_stop()
        self._log_server.ensure_listening()
