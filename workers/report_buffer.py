"""Buffers an execution's output, log entries and samples until the store acknowledges them."""

import threading
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from orchestrator.config.secrets import SecretMasker
from orchestrator.model.execution import (
    ClaimedExecution,
    ExecutionResult,
    ExecutionUpdate,
    InDoubtExecution,
)
from orchestrator.model.execution_errors import Failure
from orchestrator.model.execution_log import ExecutionLog, PendingLogEntry
from orchestrator.model.log_values import sanitize_text
from orchestrator.model.output_cursor import format_omission_marker
from orchestrator.model.parameters import WATERMARK, get_parameter_key
from orchestrator.model.run_records import RunRecord
from orchestrator.model.samples import BatchWarning, Observation
from orchestrator.model.status import ExecutionStatus
from workers.effect_tracker import EffectSnapshot

HEAD_BYTES = TAIL_BYTES = 32 * 1024
#: Covers a credential that only its syntax identifies, and whose length is therefore unknown.
_MIN_MARGIN_LENGTH = 500
#: Bounds memory use during a long outage of the store.
_MAX_OBSERVATION_COUNT = 10_000


class OutputBuffer:
    """Keeps the first `HEAD_BYTES` and the last `TAIL_BYTES` of a process's output."""

    def __init__(self) -> None:
        self._head = bytearray()
        self._tail = bytearray()
        self.total_bytes = 0

    def write(self, data: bytes) -> None:
        self.total_bytes += len(data)
        free_bytes = HEAD_BYTES - len(self._head)
        self._head += data[:free_bytes]
        self._tail += data[free_bytes:]
        del self._tail[:-TAIL_BYTES]

    def get_text(self, secrets: SecretMasker) -> str:
        """Return the output with secrets masked, and a marker in place of any omitted part."""
        omitted_bytes = self.total_bytes - len(self._head) - len(self._tail)
        if not omitted_bytes:
            return secrets.mask((self._head + self._tail).decode(errors="replace"))
        head, tail = (
            secrets.mask(part.decode(errors="replace")) for part in (self._head, self._tail)
        )
        # Truncation can leave part of a password, which the masker would not recognize.
        margin = max(secrets.max_secret_length, _MIN_MARGIN_LENGTH)
        marker = format_omission_marker(omitted_bytes + 2 * margin)
        return f"{head[:-margin]}\n{marker}\n{tail[margin:]}"

    def get_last_line(self, secrets: SecretMasker) -> str:
        return self.get_text(secrets).strip().rpartition("\n")[2].rpartition("\r")[2].strip()


class ReportBuffer:
    """A thread-safe buffer of an execution's output and log, from which updates are built."""

    def __init__(
        self, claim: ClaimedExecution, secrets: SecretMasker, get_time: Callable[[], datetime]
    ) -> None:
        self._claim = claim
        self._secrets = secrets
        self._get_time = get_time
        self._lock = threading.Lock()
        self._output = OutputBuffer()
        self._log = ExecutionLog(
            claim.spec.log_level,
            secrets.mask,
            logs_updates=claim.spec.definition.log_property_updates,
        )
        self._observations: list[Observation] = []
        self._warned_subjects: set[str] = set()
        self._tolerated_errors: list[Failure] = []
        self._has_transient_error = False
        self._run_record: RunRecord | None = None
        #: The output size and the property update count, as of the last update that was built and
        #: the last that was acknowledged.
        self._last_built_counts = self._last_acknowledged_counts = (0, 0)

    @property
    def watermark(self) -> str | None:
        """The watermark that the execution has logged, or None."""
        return self._log.watermark

    @property
    def watermark_time(self) -> datetime | None:
        """The time at which the watermark was logged, or None if no watermark was logged."""
        return self._log.watermark_time

    @property
    def tolerated_errors(self) -> Sequence[Failure]:
        """The errors to record although the work succeeded."""
        return self._tolerated_errors

    @property
    def has_transient_error(self) -> bool:
        return self._has_transient_error

    def set_transient_error(self, is_transient: bool) -> None:
        """Record whether the error that ends the execution is transient."""
        self._has_transient_error = is_transient

    def set_run_record(self, record: RunRecord) -> None:
        self._run_record = record

    def has_property(self, key: str) -> bool:
        with self._lock:
            return key in map(get_parameter_key, self._log.properties)

    def add_tolerated_errors(self, errors: Sequence[Failure]) -> None:
        self._tolerated_errors += errors

    def write_output(self, data: bytes) -> None:
        with self._lock:
            self._output.write(data)

    def get_last_output_line(self) -> str:
        with self._lock:
            return self._output.get_last_line(self._secrets)

    def add_property(self, name: str, value: str | None) -> None:
        with self._lock:
            self._log.add_property(self._get_time(), name, value)

    def add_event(self, message: str | None, row_count: int | None, is_warning: bool) -> None:
        with self._lock:
            self._log.add_event(self._get_time(), message, row_count, is_warning)

    def add_entry(self, entry: PendingLogEntry) -> None:
        with self._lock:
            self._log.add_entry(entry)

    def add_warning(self, message: str) -> None:
        """Add `message` as a warning event, which is kept at any log level."""
        with self._lock:
            self._log.add_warning(self._get_time(), message)

    def add_batch_warning(self, subject: str, reason: str) -> None:
        """Add a warning with `reason`, which the batch records once for each `subject`."""
        if subject not in self._warned_subjects:
            self._warned_subjects.add(subject)
            reason = sanitize_text(self._secrets.mask(reason))
            self.add_observations(BatchWarning(self._get_time(), subject, reason))

    def add_observations(self, *observations: Observation) -> None:
        with self._lock:
            if len(self._observations) < _MAX_OBSERVATION_COUNT:
                self._observations += observations

    def inherit_properties(self, earlier_execution: InDoubtExecution) -> None:
        """Add the properties and the watermark that `earlier_execution` logged."""
        # Any entry that is still to be collected must count as newer.
        epoch = datetime.fromtimestamp(0, UTC)
        with self._lock:
            for name, value in earlier_execution.properties.items():
                self._log.add_property(epoch, name, value)
            self._log.add_property(epoch, WATERMARK, earlier_execution.watermark)

    def build_update(
        self,
        status: ExecutionStatus,
        snapshot: EffectSnapshot,
        end: datetime | None = None,
        failures: Sequence[Failure] = (),
        result: ExecutionResult | None = None,
    ) -> ExecutionUpdate:
        """Return an update with `status`, and all buffered data that is unacknowledged."""
        with self._lock:
            self._last_built_counts = self._output.total_bytes, self._log.property_update_count
            acknowledged_bytes, acknowledged_update_count = self._last_acknowledged_counts
            output = None
            if self._output.total_bytes > acknowledged_bytes:
                output = sanitize_text(self._output.get_text(self._secrets), None)
            has_new_properties = self._log.property_update_count > acknowledged_update_count
            return ExecutionUpdate(
                self._claim.execution_id,
                self._claim.handler_id,
                self._claim.run.batch_id,
                status,
                end=end,
                output=output,
                properties=self._log.properties if has_new_properties else None,
                events=list(self._log.events),
                failures=[
                    failure._replace(message=sanitize_text(self._secrets.mask(failure.message)))
                    for failure in failures
                ],
                watermark=self._log.watermark,
                watermark_time=self._log.watermark_time,
                effect=snapshot.effect,
                recovery_token=snapshot.recovery_token,
                is_fenced=snapshot.is_fenced,
                is_transient=self._has_transient_error,
                result=result,
                observations=list(self._observations),
                run_record=self._run_record if end else None,
            )

    def acknowledge_update(self, update: ExecutionUpdate) -> None:
        """Mark the data in `update` as stored, and discard its events and observations.

        `update` must be the latest result of `build_update`.
        """
        with self._lock:
            self._last_acknowledged_counts = self._last_built_counts
            del self._log.events[: len(update.events)]
            del self._observations[: len(update.observations)]
