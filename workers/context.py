"""A runner's view of one execution."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from typing import NamedTuple

from orchestrator.config.project import Project
from orchestrator.config.secrets import SecretMasker
from orchestrator.config.variables import expand_variables
from orchestrator.model.execution import ClaimedExecution, ExecutionUpdate, UpdateResult
from orchestrator.model.log_values import format_log_value, sanitize_text
from orchestrator.model.parameters import Parameters
from orchestrator.model.samples import Observation
from orchestrator.model.status import ExecutionStatus
from orchestrator.store.retry import retry_while_unavailable
from workers.effect_tracker import EffectTracker
from workers.report_buffer import ReportBuffer
lazy from orchestrator.changes.tracker import ChangeTracker
lazy from orchestrator.databases.session import Session


class ExecutionInterruptedError(BaseException):
    """Raised when a runner ends its work after a stop request.

    It derives from BaseException, so that `except Exception` does not catch it.
    """


class SamplingProbe(NamedTuple):
    """A probe that samples an execution's activity on its server."""

    #: The subject of the batch warning if sampling fails.
    warning_subject: str
    read_samples: Callable[[], Sequence[Observation]]


class ProcessCode(NamedTuple):
    digest: str
    #: None if they are unknown, or known only to the process's server.
    parameter_names: Set[str] | None


class ExecutionContext:
    """The inputs, the logging methods and the stop state of one execution.

    Plugins receive it as `attempt`. They rely on `definition`, `parameters`, `execution_id`, `say`,
    `log_property`, `log_event`, `stop_status` and `raise_if_stopped`, so those names are fixed.
    """

    def __init__(
        self,
        claim: ClaimedExecution,
        project: Project,
        secrets: SecretMasker,
        log_address: str,
        record_update: Callable[[ExecutionUpdate], UpdateResult],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """Initialize the context of a claimed execution.

        `record_update` writes a heartbeat to the store. `clock` returns monotonic seconds.
        """
        self.claim = claim
        self.spec = spec = claim.spec
        self.batch_context = claim.context
        self.project = project
        self.secrets = secrets
        self.definition = spec.definition
        self.target = spec.target
        self.execution_id = claim.execution_id
        self.parameters = Parameters(
            spec.definition,
            claim.context.parameters,
            expand_variables,
            spec.watermark,
            claim.execution_id,
            project.parameters,
        )
        #: The socket to which the process's programs send log entries.
        self.log_address = log_address
        earlier_execution = spec.in_doubt_execution
        self.effects = EffectTracker(
            spec.initial_effect,
            earlier_execution.recovery_token if earlier_execution else None,
            self.confirm_ownership,
        )
        self.reports = ReportBuffer(claim, secrets, lambda: self.now)
        #: None until the work is about to start, and in an execution that runs none.
        self.code: ProcessCode | None = None
        #: None unless the batch skips unchanged work.
        self.change_tracker: ChangeTracker | None = None
        self._record_update = record_update
        self._clock = clock
        self._started_at = clock()
        self._stop_status: ExecutionStatus | None = None
        self._has_lost_ownership = False
        self._heartbeat_lock = threading.Lock()
        self._is_heartbeat_enabled = True
        self._cancel_callbacks: tuple[Callable[[], None], ...] = ()
        self._cancel_lock = threading.Lock()
        self._probe: SamplingProbe | None = None
        #: Whether generated SQL is writing the process's result to its output table.
        self.is_storing_rows = False
        self._declared_parameter_keys: Set[str] | None = None
        self._needs_maintenance = bool(spec.maintenance.tables)
        self._retained_session: tuple[Session, ExitStack] | None = None

    # Logging

    def say(self, line: str) -> None:
        """Add `line` to the execution's output."""
        self.reports.write_output(f"{line}\n".encode(errors="replace"))

    def log_property(self, name: str, value: object) -> None:
        self.reports.add_property(name, format_log_value(value))

    def log_event(self, msg: object, rows: int | None = None, is_warning: bool = False) -> None:
        self.reports.add_event(format_log_value(msg), rows, is_warning)

    def mask_text(self, text: str) -> str:
        """Return `text` with secrets masked, in a form that the store accepts."""
        return sanitize_text(self.secrets.mask(text))

    # Time

    @property
    def elapsed_seconds(self) -> float:
        return self._clock() - self._started_at

    @property
    def now(self) -> datetime:
        """The current time on the store's clock, computed without a query."""
        return self.claim.start + timedelta(seconds=self.elapsed_seconds)

    # Stopping

    @property
    def stop_status(self) -> ExecutionStatus | None:
        """The status with which a stop ends the execution, or None if no stop is requested."""
        return self._stop_status

    def raise_if_stopped(self) -> None:
        if self._stop_status:
            raise ExecutionInterruptedError

    def request_stop(self, status: ExecutionStatus) -> None:
        """Make the execution end with `status`, unless a stop has already been requested."""
        self._stop_status = self._stop_status or status

    def enforce_stop(self) -> None:
        """Request a stop if the timeout has expired, and cancel any blocking call after a stop.

        Call it repeatedly, since a cancel that arrives between two statements has no effect.
        """
        if self.elapsed_seconds >= self.definition.timeout_seconds:
            self.request_stop(ExecutionStatus.TIMED_OUT)
        if self._stop_status:
            with self._cancel_lock:
                for cancel in self._cancel_callbacks:
                    cancel()

    @contextmanager
    def register_cancel(self, cancel: Callable[[], None]) -> Iterator[None]:
        """Register `cancel` for the duration of the block.

        After a stop request, another thread calls `cancel` repeatedly until the block exits. It
        also calls those of enclosing blocks, because a stream can block in either session.
        """
        outer_callbacks = self._cancel_callbacks
        self._cancel_callbacks = (cancel, *outer_callbacks)
        try:
            yield
        finally:
            with self._cancel_lock:
                self._cancel_callbacks = outer_callbacks

    # Heartbeats

    @property
    def has_lost_ownership(self) -> bool:
        """Whether the execution has been marked Lost, so that the store ignores its updates."""
        return self._has_lost_ownership

    def send_heartbeat(self) -> None:
        """Send the buffered reports in a heartbeat. Request a stop unless the store accepts it."""
        with self._heartbeat_lock:
            if not self._is_heartbeat_enabled:
                return
            snapshot = self.effects.get_heartbeat_snapshot()
            update = self.reports.build_update(ExecutionStatus.RUNNING, snapshot)
            if (result := self._record_update(update)) is not UpdateResult.ACCEPTED:
                self._has_lost_ownership = result is UpdateResult.OWNERSHIP_LOST
                self.request_stop(ExecutionStatus.STOPPED)
            self.reports.acknowledge_update(update)

    def disable_heartbeats(self) -> None:
        """Wait for any heartbeat in progress and send no more, so that the final update is last."""
        with self._heartbeat_lock:
            self._is_heartbeat_enabled = False

    def confirm_ownership(self) -> None:
        """Block until the store accepts a heartbeat.

        Raise ExecutionInterruptedError if a stop has been requested.
        """

        def send_unless_stopped() -> None:
            self.raise_if_stopped()
            self.send_heartbeat()

        retry_while_unavailable(send_unless_stopped)
        self.raise_if_stopped()

    # State that the runner leaves for sampling, log collection and maintenance

    @property
    def lock_id(self) -> int:
        """The id of the database server lock that every attempt at this job acquires."""
        return self.spec.get_lock_id(self.batch_context.installation_id)

    @property
    def probe(self) -> SamplingProbe | None:
        return self._probe

    @contextmanager
    def register_probe(self, probe: SamplingProbe | None) -> Iterator[None]:
        outer_probe, self._probe = self._probe, probe
        try:
            yield
        finally:
            self._probe = outer_probe

    @contextmanager
    def mark_storing_rows(self) -> Iterator[None]:
        self.is_storing_rows = True
        try:
            yield
        finally:
            self.is_storing_rows = False

    @property
    def declared_parameter_keys(self) -> Set[str] | None:
        """The parameter keys that the procedure or package declares, or None if not yet read."""
        return self._declared_parameter_keys

    def set_declared_parameter_keys(self, keys: Set[str]) -> None:
        self._declared_parameter_keys = keys

    @property
    def needs_maintenance(self) -> bool:
        """Whether the outputs may be tables, which are maintained after the work."""
        return self._needs_maintenance

    def skip_maintenance(self) -> None:
        self._needs_maintenance = False

    @property
    def retained_session(self) -> Session | None:
        """The work's session, kept open to inspect the outputs, or None if none is kept."""
        return self._retained_session[0] if self._retained_session else None

    def retain_session(self, session: Session, cleanup: ExitStack) -> None:
        """Keep `session` open until `release_session`, which closes `cleanup`."""
        self._retained_session = session, cleanup

    def release_session(self) -> None:
        if self._retained_session:
            (_, cleanup), self._retained_session = self._retained_session, None
            cleanup.close()
